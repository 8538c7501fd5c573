"""Detects the columns that leak the label. Only the training labels are consulted."""

from collections.abc import Callable, Container
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from gnnrun.io.lookup import factorize_column
from gnnrun.preprocessing.columns.base import ColumnEncoder, ColumnProfile, DroppedColumn
from gnnrun.preprocessing.columns.numerical import NumericalEncoder
from gnnrun.preprocessing.columns.parsing import DIGITS, normalize_text

MIN_ROWS = 30  # labelled rows, so that a match is no coincidence
MIN_MINORITY_ROWS = 10  # of them outside the largest class
MAX_ORDINAL_VALUES = 32  # a number with no more distinct values is a rating or a code
MIN_VALUE_ROWS = 5  # on average, so that a category has one class by no coincidence
PRECHECK_ROWS = 200  # a sample that clears nearly every column

LABEL_COPY = "a copy of the label"
LABEL_THRESHOLD = "a threshold on it gives the label"

Rule = Callable[[np.ndarray, np.ndarray], bool]


class LeakageDetector:
    """Compares columns with the training labels.

    Args:
        label_mask: [N] the rows with a training label.
        y: [N] class indices, or [N] or [N, C] floats with NaN where missing.
        exempt_names: The columns that are never dropped.
    """

    def __init__(
        self, label_mask: np.ndarray, y: np.ndarray, exempt_names: Container[str | None]
    ) -> None:
        self.label_mask, self.exempt_names = label_mask, exempt_names
        self.is_float = y.dtype.kind == "f"
        self.targets = y.reshape(len(y), -1).astype(np.float64)  # [N, C]

    def check_column(self, profile: ColumnProfile, encoder: ColumnEncoder) -> ColumnEncoder:
        """Return ``encoder``, or a `DroppedColumn` if the column is the label in another form."""
        if not encoder.width or profile.name in self.exempt_names:
            return encoder
        indices = np.flatnonzero(self.label_mask & profile.observed_mask)
        if reason := self._find_leak(profile, encoder, indices):
            return DroppedColumn(
                name=profile.name, reason=reason, setting="include", leaks_label=True
            )
        if not isinstance(encoder, NumericalEncoder):
            return encoder
        # A measurement may determine the label legitimately, so it is kept and reported.
        x = profile.column.parse_numbers(number_format=encoder.number_format)[indices]
        rule = _is_threshold_separable if self.is_float else _is_interval_separable
        return replace(encoder, separates_classes=self._matches_any_target(rule, x, indices))

    def _find_leak(
        self, profile: ColumnProfile, encoder: ColumnEncoder, indices: np.ndarray
    ) -> str | None:
        """Return how the column leaks the label at the row ``indices``, or None."""
        column, is_observed = profile.column, profile.observed_mask[self.label_mask]
        # A cancellation date, for example, is present only for those who cancelled.
        if not is_observed.all() and self._matches_any_target(
            _is_bijection, is_observed.astype(np.float64), self.label_mask
        ):
            return "whether it is empty gives the label"
        if len(indices) < MIN_ROWS:
            return None
        if profile.has_zero_padded_codes:  # a rating from 01 to 10
            digit_indices = indices[column.match_regex(DIGITS)[indices]]
            digits = column.unique_values.take(column.codes[digit_indices])
            if self._is_thresholded_rating(np.asarray(digits.cast(pa.float64())), digit_indices):
                return LABEL_THRESHOLD
        if isinstance(encoder, NumericalEncoder):
            x = column.parse_numbers(number_format=encoder.number_format)[indices]
            rules = [_is_linear, _is_bijection] if self.is_float else [_is_bijection]
            if any(self._matches_any_target(rule, x, indices) for rule in rules):
                return LABEL_COPY
            if self._matches_any_target(_is_bijection, (x == 0).astype(np.float64), indices):
                return LABEL_THRESHOLD if x.min() >= 0 else "whether it is 0 gives the label"
            return LABEL_THRESHOLD if self._is_thresholded_rating(x, indices) else None
        if column.has_vector_dtype and encoder.width > self.targets.shape[1] + 1:
            return None  # an embedding, which is slow to compare
        codes = factorize_column(normalize_text(column.unique_values))[0][column.codes[indices]]
        is_copy = _matches_rule(_is_bijection, codes, self._label_combinations[indices])
        is_copy = is_copy or self._matches_any_target(_is_bijection, codes, indices)
        if is_copy:
            return LABEL_COPY
        # A status, for example, is "closed" or "cancelled" only for those who left.
        has_few_values = len(np.unique(codes)) <= min(
            MAX_ORDINAL_VALUES, len(codes) / MIN_VALUE_ROWS
        )
        if has_few_values and self.targets.shape[1] == 1:
            is_refinement = self._matches_any_target(_is_binary_function, codes, indices)
            return "each of its values has one class" if is_refinement else None
        return None

    def _is_thresholded_rating(self, x: np.ndarray, indices: np.ndarray) -> bool:
        is_separable = self._matches_any_target(_is_threshold_separable, x, indices)
        return is_separable and len(np.unique(x)) <= MAX_ORDINAL_VALUES

    def _matches_any_target(self, rule: Rule, x: np.ndarray, indices: np.ndarray) -> bool:
        return any(_matches_rule(rule, x, target) for target in self.targets[indices].T)

    @cached_property
    def _label_combinations(self) -> np.ndarray:
        """[N] a code for each combination of the C targets."""
        codes = np.full(len(self.targets), np.nan)
        targets = np.nan_to_num(self.targets[self.label_mask], nan=-np.inf)
        codes[self.label_mask] = np.unique(targets, axis=0, return_inverse=True)[1].ravel()
        return codes


def _matches_rule(rule: Rule, x: np.ndarray, y: np.ndarray) -> bool:
    """Return whether ``rule`` holds between ``x`` [K] and ``y`` [K], on enough rows to count."""
    x, y = x[~np.isnan(y)], y[~np.isnan(y)]
    step = len(y) // PRECHECK_ROWS + 1
    if len(y) < MIN_ROWS or (np.ptp(y[::step]) > 0 and not rule(x[::step], y[::step])):
        return False
    class_sizes = np.unique(y, return_counts=True)[1]
    # Any column is a bijection of, and has intervals for, labels that never repeat.
    if rule is not _is_linear and len(y) < 3 * len(class_sizes):
        return False
    return len(y) - int(class_sizes.max()) >= MIN_MINORITY_ROWS and rule(x, y)


def _is_bijection(x: np.ndarray, y: np.ndarray) -> bool:
    return len(np.unique(x)) == len(np.unique(y)) == len(np.unique(x + 1j * y))


def _is_binary_function(x: np.ndarray, y: np.ndarray) -> bool:
    """Return whether ``y`` has two classes, and each value of ``x`` occurs with only one."""
    return len(np.unique(y)) == 2 and len(np.unique(x)) == len(np.unique(x + 1j * y))


def _is_linear(x: np.ndarray, y: np.ndarray) -> bool:
    """Return whether ``y`` is ``x`` in other units, up to rounding."""
    return bool(x.std() > 0 and y.std() > 0 and abs(np.corrcoef(x, y)[0, 1]) > 1 - 1e-6)


def _is_threshold_separable(x: np.ndarray, y: np.ndarray) -> bool:
    """Return whether ``y`` has two classes, which one threshold on ``x`` separates."""
    return len(np.unique(y)) == 2 and _is_interval_separable(x, y)


def _is_interval_separable(x: np.ndarray, y: np.ndarray) -> bool:
    """Return whether each class of ``y`` has one interval of ``x``, which no other class enters."""
    order = x.argsort()
    changes = np.diff(y[order]) != 0
    return bool(changes.sum() == len(np.unique(y)) - 1 and np.diff(x[order])[changes].all())
