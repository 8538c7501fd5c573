"""Turns graphs with examples into batches."""

from gnnrun.loaders.loader import Loader
from gnnrun.loaders.presets import FullLoader, NeighborLoader, TemporalLoader

__all__ = ["FullLoader", "Loader", "NeighborLoader", "TemporalLoader"]
