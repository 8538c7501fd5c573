"""Neighbour sampling, with time and excluded edges as arguments."""
