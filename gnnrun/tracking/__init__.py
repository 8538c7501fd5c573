"""All calls to Weights & Biases."""

from gnnrun.tracking.tracker import Tracker, WandbConfig

__all__ = ["Tracker", "WandbConfig"]
