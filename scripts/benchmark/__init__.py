"""Times gnnrun beside DGL's and PyG's own layers: ``make bench``."""
