"""The split by time: training on the past, validation and testing on the future."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gnnrun.diagnostics import emit_info
from gnnrun.errors import ConfigError, DataError, pluralize
from gnnrun.splits.base import NO_SPLIT, TEST, TRAIN, VAL, SplitInput, Splitter
from gnnrun.storage.graph_data import SPLITS


@dataclass(frozen=True, kw_only=True)
class TemporalSplitter(Splitter):
    """Splits in the order of ``SplitInput.time``. Examples with equal times share a split.

    ``start_times``, if set, are the starts of validation and the test, and override a given split.
    ``label_delay`` is how long after its time a label becomes known. All are in ticks.
    """

    start_times: Sequence[int] = ()
    label_delay: int = 0

    def compute_split_codes(self, examples: SplitInput) -> np.ndarray:
        time, eligible, starts = examples.time, examples.is_eligible, self.start_times
        assert time is not None
        if starts:
            if len(starts) != 2 or starts[0] >= starts[1]:
                raise ConfigError("dataset.split_times must be two times, the earlier one first.")
            split = np.where(eligible, np.searchsorted(starts, time, side="right"), NO_SPLIT)
        else:
            if examples.given_split is not None:
                given = np.where(eligible, examples.given_split, NO_SPLIT)
                _validate_time_order(time, given)
                examples = replace(examples, given_split=given)
            split = super().compute_split_codes(examples)
        return np.where(find_late_labels(time, split, self.label_delay), NO_SPLIT, split)

    def assign_splits(self, examples: SplitInput, fractions: Sequence[float]) -> np.ndarray:
        time = examples.time
        assert time is not None
        distinct, counts = np.unique(time, return_counts=True)
        if any(fractions) and len(distinct) <= np.count_nonzero(fractions):
            times = pluralize(len(distinct), "distinct time/times")
            raise DataError(f"The examples have {times}, too few to split by.")
        tail_fraction = np.cumsum(counts[::-1])[::-1] / len(time)
        split, start = np.full(len(time), TRAIN), len(distinct)
        for index in reversed(np.flatnonzero(fractions).tolist()):
            nearest = np.abs(tail_fraction - sum(fractions[index:])).argmin()
            # Each split keeps at least one distinct time.
            start = int(np.clip(nearest, 1 + np.count_nonzero(fractions[:index]), start - 1))
            split[(split == TRAIN) & (time >= distinct[start])] = index + 1
        return split


def find_late_labels(time: np.ndarray, split: np.ndarray, delay: int) -> np.ndarray:
    """Return a [K] mask of the examples whose labels are unknown when a later split begins.

    Such a label describes the period of the later split, which would leak through the weights.
    """
    is_late = np.zeros(len(time), dtype=bool)
    for code in (TRAIN, VAL):
        is_member, later_times = split == code, time[split > code]
        if is_member.any() and len(later_times):
            is_late |= is_member & (time > later_times.min() - delay)
            if is_late[is_member].all():
                raise DataError(
                    f"With this dataset.label_delay, no {SPLITS[code]} label is known before the "
                    "next split begins. Give that split more time with dataset.split_times=[T1,T2]."
                )
    if is_late.any():
        template = (
            "example/examples is/are in no split, as its/their label/labels is/are not yet known "
            "when the next split begins (dataset.label_delay)."
        )
        emit_info("late_labels", pluralize(is_late.sum(), template), "dataset.label_delay")
    return is_late


def _validate_time_order(time: np.ndarray, split: np.ndarray) -> None:
    for code in (VAL, TEST):
        earlier_times = time[(split >= TRAIN) & (split < code)]
        if len(earlier_times) and (time[split == code] <= earlier_times.max()).any():
            raise DataError(
                f"The tables' split does not follow time: some {SPLITS[code]} rows are no later "
                "than those before them. Set dataset.split_times, or remove the split column."
            )
