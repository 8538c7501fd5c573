"""Steps that several built-in datasets share."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from gnnrun.preprocessing.tables.pipeline import from_tables
from gnnrun.splits import split_stratified
from gnnrun.storage.graph_data import Dataset, Split


def make_table_loader(read_tables: Callable[[dict[str, Any]], Any]) -> Callable[..., Dataset]:
    """Return a function with the signature of `from_tables`, for published tables.

    ``read_tables`` takes the settings, and returns the ``nodes``, ``edges`` or ``examples`` that
    replace theirs. The dataset lists no sources, since its files can be downloaded again.
    """

    @wraps(from_tables)
    def load_dataset(*arguments: Any, **settings: Any) -> Dataset:
        return replace(from_tables(*arguments, **settings | read_tables(settings)), sources=())

    return load_dataset


def split_off_validation(
    train: np.ndarray, test: np.ndarray, strata: np.ndarray, fraction: float, seed: int
) -> dict[Split, np.ndarray]:
    """Return each split's nodes, with ``fraction`` of each stratum of ``train`` for validation."""
    is_validation = split_stratified(strata, (fraction,), seed) > 0
    nodes: dict[Split, np.ndarray] = {"train": train[~is_validation], "test": test}
    return nodes | {"val": train[is_validation]} if fraction else nodes
