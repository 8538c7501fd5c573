"""The representation of time: an int64 count of ticks, whose length the run stores."""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pyarrow as pa

# Every time is strictly between these two, so no difference of times overflows.
ALWAYS = -(2**62)  # the time of a row that has none
NEVER = 2**62

UnixUnit = Literal["s", "ms", "us", "ns"]
UNITS_PER_SECOND: dict[UnixUnit, int] = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
UNIX_SECONDS = (3e8, 4.1e9)  # numbers from 1979 to 2099, in any of the units, are Unix times


@dataclass(frozen=True)
class TimeFormat:
    """How the time columns of a run are written, and how their values map to ticks.

    Attributes:
        dates: Whether the columns hold dates, counted in seconds since 1970 (UTC), or numbers.
        ticks_per_unit: Ticks in one second if ``dates``, else in 1 of the numbers. A power of ten.
        unit: The unit of a Unix time ("s" for dates), or None for other numbers.
        formats: The formats of the dates that could be read in several ways, such as "%d-%m-%Y".
        bounds: The smallest and the largest number in training, to detect another unit.
    """

    dates: bool
    ticks_per_unit: int
    unit: UnixUnit | None = None
    formats: tuple[str, ...] = ()
    bounds: tuple[float, float] | None = None

    @staticmethod
    def from_numbers(values: np.ndarray) -> "TimeFormat":
        """Return the format of the numeric times ``values`` [K].

        The tick is the finest at which they stay exact in a float64, and at most 1.
        """
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
        digits = max(0, math.floor(math.log10(2**53 / max(-low, high, 1))))
        units = (u for u in UNITS_PER_SECOND if 2 * is_unix_time(values, u).sum() > len(values))
        return TimeFormat(False, 10**digits, next(units, None), bounds=(low, high))

    def to_ticks(self, units: float | str) -> int:
        """Convert a time or a duration from units to ticks, rounding up."""
        return math.ceil(Decimal(str(units)) * self.ticks_per_unit)

    def to_units(self, ticks: Any) -> Any:
        """Convert an integer, an array or a tensor from ticks to float64 units."""
        return (ticks.double() if hasattr(ticks, "double") else ticks) / self.ticks_per_unit

    def format_time(self, ticks: int) -> str:
        """Return ``ticks`` for a message: in ISO 8601 if the unit is known, else as a number."""
        if self.unit is None:
            return f"{(Decimal(int(ticks)) / self.ticks_per_unit).normalize():f}"
        seconds = int(ticks) // (self.ticks_per_unit * UNITS_PER_SECOND[self.unit])
        return str(np.datetime64(seconds, "s")).removesuffix("T00:00:00")

    def to_arrow(self, ticks: np.ndarray) -> pa.Array:
        """Return ``ticks`` [K] as an output column of UTC timestamps, or of numbers."""
        if not self.dates:
            return pa.array(ticks if self.ticks_per_unit == 1 else self.to_units(ticks))
        if (ticks % self.ticks_per_unit).any():
            return pa.array(ticks, pa.timestamp("us" if self.ticks_per_unit == 10**6 else "ns"))
        return pa.array(ticks // self.ticks_per_unit, pa.timestamp("s"))


def is_unix_time(values: np.ndarray, unit: UnixUnit) -> np.ndarray:
    """Return the [K] mask of the ``values`` that are plausible Unix times in ``unit``."""
    low, high = (seconds * UNITS_PER_SECOND[unit] for seconds in UNIX_SECONDS)
    return (values >= low) & (values < high)
