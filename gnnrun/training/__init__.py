"""The one training loop, with its optimizer, checkpoint and progress display."""
