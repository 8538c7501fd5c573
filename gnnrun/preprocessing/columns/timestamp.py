"""The encoder of dates and times."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gnnrun.io.lookup import find_indices
from gnnrun.preprocessing.columns.base import (
    IMPUTED_VALUES,
    ColumnEncoder,
    ColumnProfile,
    EncodedColumn,
)
from gnnrun.preprocessing.columns.categorical import make_one_hot
from gnnrun.preprocessing.columns.column import Column
from gnnrun.preprocessing.columns.date_parser import (
    NUMERIC_FORMATS,
    ORDER_FORMATS,
    TEXT_FORMATS,
    DateParser,
    is_named_like_date,
)
from gnnrun.preprocessing.columns.options import ColumnOptions

DAY = 86_400  # seconds
# The seconds that the training times must span for a cycle to be encoded. Over a shorter span it
# only duplicates the trend, and does not generalize to later times.
MIN_CYCLE_SPANS = {"weekday": 6 * DAY, "month": 330 * DAY, "hour": 0.9 * DAY}
TREND_MARGIN = 0.25  # how far the trend extrapolates, as a fraction of the training span


@dataclass(frozen=True, kw_only=True)
class TimestampEncoder(ColumnEncoder):
    """Encodes a standardized trend, and the weekday, month and hour one-hot where they vary."""

    column_type = "date"
    formats: list[str]  # of the dates that could be read in several ways; see `DateParser`
    earliest: float  # the trend is clipped to these two, in seconds since 1970
    latest: float
    mean: float
    scale: float
    cycles: dict[str, list[int]]  # the values of each cycle that occur in training
    flag_missing: bool

    @classmethod
    def fit(cls, profile: ColumnProfile) -> ColumnEncoder | None:
        formats = infer_column_formats(profile.column, profile.train_mask, profile.options)
        if formats is None or (profile.has_id_name and NUMERIC_FORMATS.keys() & formats):
            return None
        seconds = _parse_seconds(profile.column, formats, profile.options)[profile.train_mask]
        has_missing, seconds = bool(np.isnan(seconds).any()), seconds[~np.isnan(seconds)]
        if np.ptp(seconds) == 0 and not has_missing:
            return profile.drop_column("constant")

        low, high = _compute_inlier_range(seconds)
        earliest, latest = low - TREND_MARGIN * (high - low), high + TREND_MARGIN * (high - low)
        trend = seconds.clip(earliest, latest)
        cycles = {
            cycle: values
            for cycle, min_span in MIN_CYCLE_SPANS.items()
            if high - low >= min_span
            and len(values := np.unique(_extract_cycle(seconds, cycle)).tolist()) > 1
        }
        return cls(
            name=profile.name,
            width=1 + has_missing + sum(map(len, cycles.values())),
            formats=list(formats),
            earliest=earliest,
            latest=latest,
            mean=float(trend.mean()),
            scale=float(trend.std()) if high > low else 1.0,
            cycles=cycles,
            flag_missing=has_missing,
        )

    def parse_seconds(self, column: Column, options: ColumnOptions) -> np.ndarray:
        """Return the [N] float64 seconds since 1970 of ``column``, NaN where missing."""
        return _parse_seconds(column, tuple(self.formats), options)

    def transform(self, column: Column, options: ColumnOptions) -> EncodedColumn:
        seconds = self.parse_seconds(column, options)
        is_missing = np.isnan(seconds)
        trend = (seconds.clip(self.earliest, self.latest) - self.mean) / self.scale
        blocks = [sparse.csr_array(np.where(is_missing, 0, trend)[:, None])]
        if self.flag_missing:
            blocks.append(sparse.csr_array(is_missing[:, None]))
        row_indices = np.flatnonzero(~is_missing)
        for cycle in filter(self.cycles.get, MIN_CYCLE_SPANS):
            levels = pa.array(self.cycles[cycle])
            indices = find_indices(pa.array(_extract_cycle(seconds[row_indices], cycle)), levels)
            blocks.append(make_one_hot(row_indices, indices, (len(seconds), len(levels))))
        features = sparse.hstack(blocks, format="csr", dtype=np.float32)
        return EncodedColumn(features, {IMPUTED_VALUES: int(is_missing.sum())})

    def describe(self) -> str:
        text = f"date, as {', '.join(['a trend', *self.cycles])}"
        for order, date_format in ORDER_FORMATS.items():
            if date_format in self.formats:
                return f"{text}; {order.replace('_', ' ')}, which dataset.date_order changes"
        if NUMERIC_FORMATS.keys() & self.formats:
            return f"{text}; read as {self.formats[0]}, and dataset.numeric takes it as a number"
        return f"{text}; dataset.categorical takes each as a name"


def infer_column_formats(
    column: Column, mask: np.ndarray, options: ColumnOptions
) -> tuple[str, ...] | None:
    """Return `DateParser.infer_formats` for a column that is not declared to hold times.

    Numbers are dates only if the column is named like one, or they begin with YYYYMMDD.
    """
    mask = mask & ~column.is_missing
    if column.is_list or not mask.any():
        return None
    candidates = [*TEXT_FORMATS, *NUMERIC_FORMATS]
    if not is_named_like_date(column.name):
        candidates = [f for f in candidates if f in TEXT_FORMATS or f.startswith("%Y%m%d")]
        # Most columns are numbers, and skip the parser here.
        if column.has_numeric_dtype:
            if pc.max(column.values).as_py() < 19_000_101:
                return None
        elif column.match_regex(r"^(19|20)\d{6}|\d([-/:年 a-z]|, )|\..*\.")[mask].mean() < 0.5:
            return None
    return DateParser(column, options).infer_formats(candidates, mask)


def _parse_seconds(column: Column, formats: tuple[str, ...], options: ColumnOptions) -> np.ndarray:
    timestamps = DateParser(column, options).parse_timestamps(formats)
    return (timestamps - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _compute_inlier_range(seconds: np.ndarray) -> tuple[float, float]:
    """Return the first and the last time, ignoring sentinels such as 9999-12-31."""
    low, high = np.quantile(np.unique(seconds), (0.25, 0.75), method="nearest")
    tolerance = 10 * (high - low) or np.inf
    inliers = seconds[(seconds >= low - tolerance) & (seconds <= high + tolerance)]
    return float(inliers.min()), float(inliers.max())


def _extract_cycle(seconds: np.ndarray, cycle: str) -> np.ndarray:
    """Return each time's weekday (Monday is 0), month (January is 0) or hour."""
    seconds = np.floor(seconds).astype(np.int64)
    if cycle == "weekday":
        return (seconds // DAY + 3) % 7  # 1970 began on a Thursday
    if cycle == "month":
        return seconds.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64) % 12
    return seconds // 3600 % 24
