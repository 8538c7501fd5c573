"""Applies a trained run to its training data, or to new tables."""
