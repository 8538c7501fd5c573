"""Infer a file's split from its path, and split names into words."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from gnnrun.preprocessing.settings import File, TableSettings

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")


def infer_splits_from_paths(entries: list[File], settings: TableSettings) -> list[File]:
    """Return ``entries`` with a split for paths that differ only in `train`, `valid` and `test`.

    A single such file gets no split, since it holds all the data.
    """
    groups: dict[tuple[str, ...], dict[int, str]] = defaultdict(dict)
    for index, entry in enumerate(entries):
        if isinstance(entry.path, str | Path) and not settings.literal:
            path = Path(os.path.abspath(entry.path))
            words = split_words(entry.sheet or path.name.partition(".")[0])
            if not _SPLITS.keys() & words:  # as in train/edges.csv
                words += split_words(path.parent.name)
            if len(splits := {_SPLITS[word] for word in words if word in _SPLITS}) == 1:
                groups[tuple(word for word in words if word not in _SPLITS)][index] = splits.pop()
    implied = {i: s for g in groups.values() if len(set(g.values())) > 1 for i, s in g.items()}
    return [
        replace(e, implied_split=implied[i]) if i in implied else e for i, e in enumerate(entries)
    ]


def split_words(name: str) -> list[str]:
    """Return the lower-case words of ``name``, such as `user` and `id` for `userId`."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
