"""Detects a new table whose numbers are in other units than training's, such as 45.2 for 45.2%."""

from dataclasses import dataclass

import numpy as np

from gnnrun.errors import DataError
from gnnrun.preprocessing.columns.column import Column

MIN_VALUE_COUNT = 20  # for the quantiles to be compared
UNIT_FACTOR = 8  # a change of units is a factor of 10 or more, less a margin for sampling error


@dataclass(frozen=True)
class ValueRange:
    """Statistics of a column. Quantiles are of the absolute values, without the zeros."""

    low: float
    high: float
    p05: float
    median: float
    p95: float
    is_integer: bool
    count: int  # of the nonzero values

    @staticmethod
    def from_values(values: np.ndarray) -> "ValueRange | None":
        """Return the statistics of ``values``, or None if all of them are zero or NaN."""
        values = values[~np.isnan(values)]
        magnitudes = np.abs(values[values != 0])
        if not len(magnitudes):
            return None
        p05, median, p95 = np.quantile(magnitudes, (0.05, 0.5, 0.95)).tolist()
        low, high = float(values.min()), float(values.max())
        return ValueRange(low, high, p05, median, p95, not (magnitudes % 1).any(), len(magnitudes))

    def validate_values(self, column: Column, values: np.ndarray, is_heavy_tailed: bool) -> int:
        """Compare ``values`` [N, D] of ``column`` with this range, which is training's.

        Returns:
            The number of rows that are far outside the range, and are accepted.

        Raises:
            DataError: If the values seem to be in other units.
        """
        if self.count < MIN_VALUE_COUNT:
            return 0
        table = column.table
        is_outlier = (np.abs(values) > UNIT_FACTOR * max(-self.low, self.high)).any(1)
        if not table.independent_rows and len(values) > 1:
            self._raise_on_other_units(table.name, column.name, values, is_heavy_tailed)
            return int(is_outlier.sum())
        for row in np.flatnonzero(is_outlier | (values.shape[1] >= MIN_VALUE_COUNT)).tolist():
            location = table.locate_row(row)
            self._raise_on_other_units(location, column.name, values[row], is_heavy_tailed)
        overall = ValueRange.from_values(values) if len(values) >= MIN_VALUE_COUNT else None
        if overall is not None and self._has_other_units(overall, is_heavy_tailed):
            return len(values)
        return int(is_outlier.sum())

    def _raise_on_other_units(
        self, location: str, name: str, values: np.ndarray, is_heavy_tailed: bool
    ) -> None:
        new = ValueRange.from_values(values)
        if new is not None and self._has_other_units(new, is_heavy_tailed):
            span = f"runs from {new.low:.4g} to" if new.low < new.high else "is"
            raise DataError(
                f"{location}: {name!r} {span} {new.high:.4g}, and in training it ran from "
                f"{self.low:.4g} to {self.high:.4g}. Give it in training's units.",
                advice="If it is right, set dataset.check_ranges=false.",
                setting="dataset.check_ranges",
            )

    def _has_other_units(self, new: "ValueRange", is_heavy_tailed: bool) -> bool:
        if new.count < MIN_VALUE_COUNT:  # a few values may all be small, or all be in a heavy tail
            return not is_heavy_tailed and new.p05 > UNIT_FACTOR * max(-self.low, self.high)
        if new.median > UNIT_FACTOR * self.median:
            return new.median > 2 * self.p95
        if self.is_integer and new.is_integer and self.low <= new.low:
            return False  # small counts, such as those of new accounts
        return new.median < self.median / UNIT_FACTOR and new.median < self.p05 / 2
