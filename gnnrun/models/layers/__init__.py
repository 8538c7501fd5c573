"""One layer in each file. A layer maps a graph and its source embeddings to target embeddings."""
