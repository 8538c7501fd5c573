"""All code that decides which examples are held out. It runs before any column is fitted.

To add a splitter, subclass `Splitter`, implement `Splitter.assign_splits`, and return it from
``_select_splitter`` in ``gnnrun/preprocessing/tables/splitting.py``. A setting for it goes in
`TableSettings`, ``configs/dataset/tables.yaml`` and ``ADDED_SETTINGS`` in ``runs/migrations.py``.
"""

from gnnrun.splits.base import (
    HELD_OUT_FRACTION,
    NO_SPLIT,
    TEST,
    TRAIN,
    VAL,
    SplitInput,
    Splitter,
)
from gnnrun.splits.nodes import build_transductive_dataset, hide_held_out_nodes
from gnnrun.splits.stratified import GraphSplitter, RandomSplitter, split_stratified
from gnnrun.splits.temporal import TemporalSplitter

__all__ = [
    "HELD_OUT_FRACTION",
    "NO_SPLIT",
    "TEST",
    "TRAIN",
    "VAL",
    "GraphSplitter",
    "RandomSplitter",
    "SplitInput",
    "Splitter",
    "TemporalSplitter",
    "build_transductive_dataset",
    "hide_held_out_nodes",
    "split_stratified",
]
