"""The base class of column encoders, their input and output, and the encoder of unused columns."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa
from scipy import sparse

from gnnrun.preprocessing.columns.column import Column
from gnnrun.preprocessing.columns.options import ColumnOptions

_INDEX_NAME = re.compile(r"Unnamed: \d+|__index_level_\d+__|index|level_0", re.IGNORECASE)
_ENTITIES = "user|customer|client|account|member|patient|item|product|order|node|session|row"
_ID_NAME = re.compile(rf"(?i:(^|[\W_]|{_ENTITIES})(id|idx|uuid|guid)$|^id[\W_])|[a-z]I[dD]$")


def is_named_like_id(name: str) -> bool:
    """Return whether the column ``name`` is like ``user_id`` or ``accountId``."""
    return bool(_ID_NAME.search(name))


@dataclass(frozen=True)
class ColumnProfile:
    """The input of `ColumnEncoder.fit`: a column, its training rows and the user's settings.

    Attributes:
        column: All N rows of the column, the held-out ones included.
        train_mask: [N] the rows on which statistics may be fitted.
        options: The ``dataset.*`` settings.
        is_excluded: Whether the column is listed in ``dataset.exclude``.
        is_included: Whether it is listed in ``dataset.include``, or has an explicit type.
        has_explicit_type: Whether a setting such as ``dataset.numeric`` lists it.
    """

    column: Column
    train_mask: np.ndarray
    options: ColumnOptions
    is_excluded: bool = False
    is_included: bool = False
    has_explicit_type: bool = False

    @property
    def name(self) -> str:
        return self.column.name

    @cached_property
    def observed_mask(self) -> np.ndarray:
        """[N] the training rows whose value is not missing."""
        return self.train_mask & ~self.column.is_missing

    @cached_property
    def unique_values(self) -> pa.Array:
        """The distinct values of the observed rows, as text."""
        counts = np.bincount(self.column.codes[self.observed_mask])
        return self.column.unique_values.take(np.flatnonzero(counts))

    @property
    def has_id_name(self) -> bool:
        return is_named_like_id(self.name) and not self.is_included

    @cached_property
    def has_zero_padded_codes(self) -> bool:
        """Whether leading zeros mark the integers as categories, and no setting overrides that."""
        return not self.has_explicit_type and self.column.has_leading_zeros(self.observed_mask)

    @property
    def has_high_cardinality(self) -> bool:
        """Whether the observed values rarely repeat."""
        row_count = self.observed_mask.sum()
        return len(self.unique_values) > max(row_count / 2, min(10, row_count - 1))

    def drop_column(self, reason: str, setting: str | None = None) -> "DroppedColumn":
        """Return the encoder that omits this column for ``reason``, unless ``setting`` lists it."""
        return DroppedColumn(name=self.name, reason=reason, setting=setting)


@dataclass(frozen=True)
class EncodedColumn:
    """The output of `ColumnEncoder.transform`.

    Attributes:
        features: [N, width] float32, dense or sparse.
        warning_counts: The number of affected rows for each warning. A key is a diagnostic code
            and a message, such as `IMPUTED_VALUES`.
    """

    features: np.ndarray | sparse.csr_array
    warning_counts: dict[tuple[str, str], int] = field(default_factory=dict)


IMPUTED_VALUES = "imputed_values", "Missing values were imputed in"


@dataclass(frozen=True, kw_only=True)
class ColumnEncoder(ABC):
    """A fitted transformer from one column to ``width`` features.

    To add a column type:

    1. Subclass this as a ``@dataclass(frozen=True, kw_only=True)`` with a new ``column_type``.
       Its fields are the fitted state, and must be JSON values, since ``run.json`` stores them.
    2. Implement `fit`, `transform` and `describe`. `CategoricalEncoder` is a short example.
    3. Insert the class in `COLUMN_ENCODERS`, before any encoder that would accept its columns.

    Attributes:
        column_type: The name of the type, which ``run.json`` stores under "role".
        name: The name of the column.
        width: The number of features that `transform` returns.
    """

    column_type: ClassVar[str]
    name: str
    width: int

    @classmethod
    @abstractmethod
    def fit(cls, profile: ColumnProfile) -> "ColumnEncoder | None":
        """Fit an encoder on the rows in ``profile.train_mask``.

        Returns:
            The fitted encoder; None if the column is of another type; or the result of
            ``profile.drop_column`` if it is of this type and has no information.
        """

    @abstractmethod
    def transform(self, column: Column, options: ColumnOptions) -> EncodedColumn:
        """Encode every row of ``column``, from the training table or a new one.

        A row's features must depend only on its value and the fitted state. Reject a value with
        ``column.raise_on_invalid_rows``, which names its file and line.
        """

    @abstractmethod
    def describe(self) -> str:
        """Return the type for ``inspect`` and, after a semicolon, the setting that changes it."""


@dataclass(frozen=True, kw_only=True)
class DroppedColumn(ColumnEncoder):
    """A column that gives no features."""

    column_type = "unused"
    width: int = 0
    reason: str
    setting: str | None = None  # the dataset setting that keeps the column
    leaks_label: bool = False

    @classmethod
    def fit(cls, profile: ColumnProfile) -> ColumnEncoder | None:
        if profile.is_excluded or not profile.observed_mask.any():
            return profile.drop_column("excluded" if profile.is_excluded else "empty")
        if _INDEX_NAME.fullmatch(profile.name) and not profile.is_included:
            reason = "an index with no name" if profile.name.startswith("Unnamed") else "an index"
            return profile.drop_column(reason, "include")
        return None

    def transform(self, column: Column, options: ColumnOptions) -> EncodedColumn:
        return EncodedColumn(np.zeros((column.table.row_count, 0), dtype=np.float32))

    def describe(self) -> str:
        return f"{self.reason}; dataset.{self.setting} uses it" if self.setting else self.reason
