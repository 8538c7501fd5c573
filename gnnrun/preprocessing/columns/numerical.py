"""Encoders of numbers, booleans and fixed-length lists of numbers."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gnnrun.preprocessing.columns.base import (
    IMPUTED_VALUES,
    ColumnEncoder,
    ColumnProfile,
    EncodedColumn,
)
from gnnrun.preprocessing.columns.column import MIN_TYPE_FRACTION, Column, NumberFormat
from gnnrun.preprocessing.columns.options import ColumnOptions
from gnnrun.preprocessing.columns.parsing import INTERVAL
from gnnrun.preprocessing.columns.value_range import ValueRange
from gnnrun.storage.features import MAX_SPARSE_DENSITY

OUTLIERS = "out_of_range_values", "Values are far from those of training in"
MIN_LABEL_CORRELATION = 0.5  # for a heavy-tailed column to stay linear
_RANGE_ADVICE = "Fix the value, or set dataset.check_ranges=false."


@dataclass(frozen=True, kw_only=True)
class ScaledEncoder(ColumnEncoder):
    """Standardizes each of D components: (x - mean) / scale.

    A heavy-tailed component is first replaced by asinh(x / asinh_scale).
    """

    asinh_scale: list[float]  # 0 for a component that stays linear
    mean: list[float]
    scale: list[float]
    fill_value: list[float]  # the feature of a missing value
    flag_missing: bool  # whether one more feature marks the missing values
    range: ValueRange | None = None  # in training
    kept_linear: bool = False  # heavy-tailed, but the label is linear in it

    @property
    def is_heavy_tailed(self) -> bool:
        return any(self.asinh_scale) or self.kept_linear

    @classmethod
    def fit_values(cls, profile: ColumnProfile, values: np.ndarray, **fields: Any) -> ColumnEncoder:
        """Fit on the training rows of ``values`` [N, D]. ``fields`` are those of a subclass."""
        values = values[profile.train_mask]
        has_missing = bool(np.isnan(values).any())
        if not has_missing and (values == values[0]).all():
            return profile.drop_column("constant")
        fields |= _fit_scaling(values, profile.options.scale)
        return cls(
            name=profile.name,
            width=values.shape[1] + has_missing,
            flag_missing=has_missing,
            range=ValueRange.from_values(values),
            **fields,
        )

    def transform_values(
        self, column: Column, values: np.ndarray, options: ColumnOptions
    ) -> EncodedColumn:
        """Scale and impute ``values`` [N, D], which are parsed from ``column``."""
        outlier_count = 0
        if options.check_ranges and self.range:
            outlier_count = self.range.validate_values(column, values, self.is_heavy_tailed)
        asinh_scale = np.array(self.asinh_scale)
        uses_asinh = asinh_scale > 0
        values[:, uses_asinh] = np.arcsinh(values[:, uses_asinh] / asinh_scale[uses_asinh])
        is_missing = np.isnan(values)
        values = np.where(is_missing, self.fill_value, (values - self.mean) / self.scale)
        overflows = (np.abs(values) > 1e15).any(1)
        column.raise_on_invalid_rows(overflows, "far beyond the values seen in training.")
        if self.flag_missing:
            values = np.column_stack([values, is_missing.any(1)])
        counts = {IMPUTED_VALUES: int(is_missing.any(1).sum()), OUTLIERS: outlier_count}
        return EncodedColumn(values.astype(np.float32), counts)

    def to_additive(self) -> "ScaledEncoder":
        """Return an encoder whose features can be summed: x over its typical magnitude, or 0."""
        asinh_scale, scale = np.array(self.asinh_scale), np.hypot(self.mean, self.scale)
        uses_asinh = asinh_scale > 0
        scale[uses_asinh] = asinh_scale[uses_asinh] * np.cosh(scale[uses_asinh])
        return replace(self, range=None, **_make_linear_fields(scale.tolist()))


@dataclass(frozen=True, kw_only=True)
class NumericalEncoder(ScaledEncoder):
    """Encodes one number for each row."""

    column_type = "number"
    number_format: NumberFormat = field(default_factory=NumberFormat)
    separates_classes: bool = False  # each class of the training labels has one interval of it

    @classmethod
    def fit(cls, profile: ColumnProfile) -> ColumnEncoder | None:
        column, mask = profile.column, profile.observed_mask
        if column.is_duration[~column.is_missing].all():
            number_format = NumberFormat(is_duration=True)
            values = _parse_numbers(column, number_format)
            return cls.fit_values(profile, values, number_format=number_format)
        is_numeric = profile.has_explicit_type or _is_numeric(column, mask)
        if not is_numeric or profile.has_zero_padded_codes:
            return None
        integer = r"^-?\d+(\.0)?$"
        if profile.has_id_name and column.match_regex(integer)[mask].mean() >= MIN_TYPE_FRACTION:
            return profile.drop_column("id-like", "include")
        number_format = column.infer_number_format()
        values = _parse_numbers(column, number_format)
        return cls.fit_values(profile, values, number_format=number_format)

    def refit_for_label(
        self, profile: ColumnProfile, label_mask: np.ndarray, y: np.ndarray
    ) -> "NumericalEncoder":
        """Drop the asinh if a numeric label correlates better with the raw values.

        A flight's arrival delay is linear in its departure delay, also far out in the tail.
        ``label_mask`` [N] selects the training labels among ``y`` [N] or [N, C].
        """
        if not any(self.asinh_scale) or y.dtype.kind != "f":
            return self
        x = profile.column.parse_numbers(number_format=self.number_format)
        for target in y.reshape(len(y), -1).T:
            mask = label_mask & ~np.isnan(x) & ~np.isnan(target)
            if len(np.unique(target[mask])) <= 2 or len(np.unique(x[mask])) <= 2:
                continue
            variables = target[mask], x[mask], np.arcsinh(x[mask] / self.asinh_scale[0])
            _, raw_correlation, asinh_correlation = np.abs(np.corrcoef(variables)[0])
            if raw_correlation > max(asinh_correlation, MIN_LABEL_CORRELATION):
                train_x = x[profile.train_mask]
                mean, std = float(np.nanmean(train_x)), float(np.nanstd(train_x))
                return replace(self, asinh_scale=[0.0], mean=[mean], scale=[std], kept_linear=True)
        return self

    def transform(self, column: Column, options: ColumnOptions) -> EncodedColumn:
        values = _parse_numbers(column, self.number_format)
        if options.check_ranges:
            self._validate_type(column, values[:, 0])
        return self.transform_values(column, values, options)

    def _validate_type(self, column: Column, values: np.ndarray) -> None:
        """Accept true and false only if training had no numbers but 0 and 1."""
        stats = self.range
        if stats and not (stats.is_integer and stats.low >= 0 and stats.high <= 1):
            problem = "and training had numbers here."
            column.raise_on_invalid_rows(column.is_boolean, problem, _RANGE_ADVICE)

    def describe(self) -> str:
        text = "duration in seconds" if self.number_format.is_duration else "number"
        text += ", heavy-tailed" if self.is_heavy_tailed else ""
        advice = "; it separates the classes alone, and dataset.exclude leaves it out"
        return text + (advice if self.separates_classes else "")


@dataclass(frozen=True, kw_only=True)
class BooleanEncoder(NumericalEncoder):
    """Encodes true and false, or yes and no, as 1 and 0."""

    column_type = "boolean"

    @classmethod
    def fit(cls, profile: ColumnProfile) -> ColumnEncoder | None:
        if not profile.column.is_boolean[profile.observed_mask].all():
            return None
        return cls.fit_values(profile, _parse_numbers(profile.column, NumberFormat()))

    def _validate_type(self, column: Column, values: np.ndarray) -> None:
        invalid = (values != 0) & (values != 1) & ~np.isnan(values)
        problem = "and training had only true and false here."
        column.raise_on_invalid_rows(invalid, problem, _RANGE_ADVICE)

    def describe(self) -> str:
        return "boolean"


@dataclass(frozen=True, kw_only=True)
class EmbeddingEncoder(ScaledEncoder):
    """Encodes lists of numbers that have one length."""

    column_type = "vector"
    normalize: bool = False  # whether each row is first scaled to sum to 1

    @classmethod
    def fit(cls, profile: ColumnProfile) -> ColumnEncoder | None:
        column, mask = profile.column, profile.observed_mask
        if column.is_vector[mask].mean() < MIN_TYPE_FRACTION:
            return None
        if not column.has_vector_dtype and column.match_regex(INTERVAL)[mask].any():
            return None
        if not column.get_modal_length(mask):
            return profile.drop_column("lists of differing lengths", "tags")
        return cls.fit_values(profile, column.parse_vectors())

    def transform(self, column: Column, options: ColumnOptions) -> EncodedColumn:
        values = column.parse_vectors(len(self.mean))
        if self.normalize:
            sums = np.nansum(values, axis=1, keepdims=True)
            values /= np.where(sums == 0, 1, sums)
        return self.transform_values(column, values, options)

    def describe(self) -> str:
        text = f"vector of {len(self.mean)}" + (", heavy-tailed" if self.is_heavy_tailed else "")
        may_be_tags = self.range and self.range.is_integer and self.range.high > 1
        return text + ("; dataset.tags takes its numbers as names" if may_be_tags else "")


def make_passthrough_encoder(name: str, width: int, normalize: bool = False) -> ColumnEncoder:
    """Return an encoder that keeps the ``width`` numbers of the list column ``name`` unscaled.

    With ``normalize``, each row is scaled to sum to 1. Built-in data sets use it for new tables.
    """
    return EmbeddingEncoder(name=name, normalize=normalize, **_make_linear_fields([1.0] * width))


def _make_linear_fields(scale: list[float]) -> dict[str, Any]:
    """Return the fields of a `ScaledEncoder` that only divides by ``scale``."""
    zeros = {name: [0.0] * len(scale) for name in ("asinh_scale", "mean", "fill_value")}
    return zeros | {"width": len(scale), "scale": scale, "flag_missing": False}


def _is_numeric(column: Column, mask: np.ndarray) -> bool:
    if column.is_number[mask].mean() >= MIN_TYPE_FRACTION:
        return True
    # A few words among many numbers, such as "pending" in a third of the rows, are errors too.
    number_count = len(np.unique(column.codes[mask & column.is_number]))
    return number_count > 20 and len(np.unique(column.codes[mask & ~column.is_number])) <= 3


def _parse_numbers(column: Column, number_format: NumberFormat) -> np.ndarray:
    advice = f"Fix the value, or list {column.name!r} in dataset.categorical or dataset.exclude."
    return column.parse_numbers(advice, number_format)[:, None]


def _fit_scaling(values: np.ndarray, standardize: bool) -> dict[str, list[float]]:
    """Return the asinh_scale, mean, scale and fill_value of each component of ``values`` [N, D]."""
    dim = values.shape[1]
    (asinh_scale, mean, fill_value), scale = np.zeros((3, dim)), np.ones(dim)
    nonzero = values[np.nan_to_num(values) != 0]
    is_sparse = dim > 1 and 0 < len(nonzero) < MAX_SPARSE_DENSITY * values.size
    for index, component in enumerate(values.T):
        x = component[~np.isnan(component)]
        if not len(x):
            continue
        if not standardize or np.isin(x, (0, 1)).all():
            fill_value[index] = x.mean()
        elif not is_sparse:
            asinh_scale[index] = _fit_asinh_scale(x)
            x = np.arcsinh(x / asinh_scale[index]) if asinh_scale[index] else x
            mean[index], scale[index] = x.mean(), (x.std() or 1) if x.max() > x.min() else 1
    if standardize and is_sparse:  # one factor for all components, which preserves the zeros
        scale[:] = np.sqrt(np.mean(nonzero**2)) or 1
    fields = {"asinh_scale": asinh_scale, "mean": mean, "scale": scale, "fill_value": fill_value}
    return {name: array.tolist() for name, array in fields.items()}


def _fit_asinh_scale(x: np.ndarray) -> float:
    """Return the magnitude above which a heavy tail is compressed, or 0 if ``x`` has none."""
    low, high = np.quantile(x, (0.25, 0.75))
    has_three_values = ((x != x.min()) & (x != x.max())).any()
    if has_three_values and x.std() > 1.5 * (high - low):
        return max(float(np.quantile(np.abs(x[x != 0]), 0.1)), 1e-200)
    return 0
