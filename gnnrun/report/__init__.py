"""Compare runs from their directories, ranking them on the validation split."""
