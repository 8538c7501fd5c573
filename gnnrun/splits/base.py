"""The interface of a splitter, and the handling of a split that the data gives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gnnrun.errors import DataError

NO_SPLIT, TRAIN, VAL, TEST = -1, 0, 1, 2  # split codes; an example with NO_SPLIT is not scored
HELD_OUT_FRACTION = 0.2


@dataclass(frozen=True)
class SplitInput:
    """What a splitter may know of K candidate examples. It holds no feature."""

    is_eligible: np.ndarray  # [K] mask of those that can be scored, such as the labelled ones
    given_split: np.ndarray | None = None  # [K] the split codes that the data gives
    strata: np.ndarray | None = None  # [K] classes whose proportions each split keeps
    groups: np.ndarray | None = None  # [K] keys of examples that must share a split
    graph_index: np.ndarray | None = None  # [K]
    time: np.ndarray | None = None  # [K] in ticks
    links: np.ndarray | None = None  # [K, 3] source, relation and destination

    def select_examples(self, index: np.ndarray) -> "SplitInput":
        """Return the examples that ``index``, a mask or indices, selects."""
        arrays = {name: array for name, array in vars(self).items() if array is not None}
        return SplitInput(**{name: array[index] for name, array in arrays.items()})


@dataclass(frozen=True, kw_only=True)
class Splitter(ABC):
    """Assigns examples to the training, validation and test splits.

    ``validation`` and ``test`` are fractions of the examples; None means ``default_fraction``.
    """

    default_fraction: ClassVar[float] = HELD_OUT_FRACTION
    validation: float | None = None
    test: float | None = None

    def compute_split_codes(self, examples: SplitInput) -> np.ndarray:
        """Return the [K] split codes of ``examples``.

        A given split is kept. If it has no validation example, the fraction ``validation`` of its
        training examples become them.
        """
        if examples.given_split is None:
            split, is_unassigned = (
                np.full(len(examples.is_eligible), NO_SPLIT),
                examples.is_eligible,
            )
            requested = self.validation, self.test
            fractions = [self.default_fraction if f is None else f for f in requested]
        elif (examples.given_split == VAL).any():
            return examples.given_split
        elif self.validation is None:
            raise DataError(
                "The val split is empty. Mark some rows as val, or set dataset.validation=0.2 "
                "to take that fraction of the training rows (0 trains with no validation)."
            )
        else:
            split, fractions = examples.given_split.copy(), [self.validation, 0.0]
            is_unassigned = examples.is_eligible & (split == TRAIN)
        split[is_unassigned] = self.assign_splits(
            examples.select_examples(is_unassigned), fractions
        )
        return split

    @abstractmethod
    def assign_splits(self, examples: SplitInput, fractions: Sequence[float]) -> np.ndarray:
        """Return `TRAIN`, `VAL` or `TEST` for each of ``examples``, all of which are eligible.

        ``fractions`` are the sizes of the validation and test splits. Either may be 0.
        """
