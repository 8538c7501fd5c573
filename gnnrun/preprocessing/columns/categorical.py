"""Encoders of categories: one for each row, or a list of tags."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gnnrun.io.lookup import factorize_column, find_indices
from gnnrun.io.table import as_text, match_regex
from gnnrun.preprocessing.columns.base import ColumnEncoder, ColumnProfile, EncodedColumn
from gnnrun.preprocessing.columns.column import MIN_TYPE_FRACTION, Column
from gnnrun.preprocessing.columns.options import ColumnOptions
from gnnrun.preprocessing.columns.parsing import (
    INTERVAL,
    MISSING,
    ZERO_PADDED,
    normalize_text,
    strip_leading_zeros,
)

MAX_LEVELS = 16_384  # of one column; the most frequent are kept
MAX_SINGLETON_LEVELS = 1_024  # beyond this many, a level must occur twice
MIN_LIST_FRACTION = 0.05  # fewer lists than this among single values count as typos

UNKNOWN_CATEGORIES = "unknown_categories", "New or rare categories count as none in"
UNKNOWN_TAGS = "unknown_tags", "New or rare tags are left out in"

_ANY_SEPARATOR = r"[\s,;|]"
_INTEGER_LIST = r"^[\[({]?[\d\s,;|]*[\])}]?$"
_LAKHS = r"^\d\d?(,\d\d)+,\d{3}$"  # 1,23,456 is one number in India


@dataclass(frozen=True, kw_only=True)
class CategoricalEncoder(ColumnEncoder):
    """One-hot encodes a column, ignoring case and a final period. New values are zeros."""

    column_type = "category"
    levels: list[str]
    ignores_zeros: bool = False  # 2139 is the level 02139, unless only zeros tell two levels apart
    ignores_period: bool = False  # "Acme Inc." is the level "acme inc"

    @classmethod
    def fit(cls, profile: ColumnProfile) -> ColumnEncoder:
        if not profile.is_included and (profile.has_id_name or profile.has_high_cardinality):
            setting = "include or dataset.numeric" if profile.has_zero_padded_codes else "include"
            return profile.drop_column("id-like", setting)
        column = profile.column
        values = pc.utf8_rtrim(normalize_text(column.unique_values), ".")
        values = values.take(column.codes[profile.train_mask])
        unique_values = pc.unique(values)
        if len(unique_values) == 1:
            return profile.drop_column("constant")
        levels = _select_levels(values)
        ignores_zeros = len(pc.unique(strip_leading_zeros(unique_values))) == len(unique_values)
        return cls(
            name=profile.name,
            width=len(levels),
            levels=levels,
            ignores_zeros=ignores_zeros,
            ignores_period=True,
        )

    def transform(self, column: Column, options: ColumnOptions) -> EncodedColumn:
        values, levels = normalize_text(column.unique_values), pa.array(self.levels, pa.string())
        if self.ignores_period:
            values = pc.utf8_rtrim(values, ".")
        if self.ignores_zeros:
            values, levels = strip_leading_zeros(values), strip_leading_zeros(levels)
        indices = find_indices(values, levels)[column.codes]
        features = make_one_hot(np.arange(len(indices)), indices, (len(indices), self.width))
        return EncodedColumn(features, {UNKNOWN_CATEGORIES: int((indices < 0).sum())})

    def describe(self) -> str:
        has_codes = match_regex(pa.array(self.levels), ZERO_PADDED).any()
        advice = "; dataset.numeric takes them as numbers" if has_codes else ""
        return f"category, {self.width:,} levels{advice}"


@dataclass(frozen=True, kw_only=True)
class MultiCategoricalEncoder(ColumnEncoder):
    """Multi-hot encodes a column of tags."""

    column_type = "tags"
    levels: list[str]
    separator: str  # a regular expression

    @classmethod
    def fit(cls, profile: ColumnProfile) -> ColumnEncoder | None:
        separator = _infer_separator(profile)
        if separator is None:
            return None
        row_indices, tags = _split_tags(profile.column, separator)
        tags = tags.filter(profile.train_mask[row_indices])
        if not (profile.has_explicit_type or profile.column.is_list or _has_tags(profile, tags)):
            return None
        if not len(tags):
            return profile.drop_column("empty")
        levels = _select_levels(tags)
        return cls(name=profile.name, width=len(levels), levels=levels, separator=separator)

    def transform(self, column: Column, options: ColumnOptions) -> EncodedColumn:
        row_indices, tags = _split_tags(column, self.separator)
        indices = find_indices(tags, self.levels)
        features = make_one_hot(row_indices, indices, (column.table.row_count, self.width))
        return EncodedColumn(features, {UNKNOWN_TAGS: len(np.unique(row_indices[indices < 0]))})

    def describe(self) -> str:
        return f"{self.width:,} tags; dataset.categorical takes each value as one category"


def make_one_hot(
    row_indices: np.ndarray, level_indices: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    """Return a ``shape`` matrix with a 1 at each row and level index. Levels of -1 are skipped."""
    is_known = level_indices >= 0
    entries = np.ones(is_known.sum(), dtype=bool), (row_indices[is_known], level_indices[is_known])
    return sparse.csr_array(entries, shape=shape).astype(np.float32)


def _select_levels(values: pa.Array) -> list[str]:
    """Return the most frequent of ``values``, sorted."""
    counts = pa.Table.from_struct_array(pc.value_counts(values))
    ranked = counts.sort_by([("counts", "descending"), ("values", "ascending")])
    repeated_count = int((np.asarray(ranked["counts"]) > 1).sum())
    level_count = min(max(repeated_count, MAX_SINGLETON_LEVELS), MAX_LEVELS)
    return sorted(ranked["values"][:level_count].to_pylist())


def _infer_separator(profile: ColumnProfile) -> str | None:
    """Return the pattern that separates the column's tags, or None if it holds no lists."""
    column, mask, is_explicit = profile.column, profile.observed_mask, profile.has_explicit_type
    if column.has_numeric_dtype or column.has_vector_dtype:
        has_tags = is_explicit or (column.has_vector_dtype and _has_token_ids(column, mask))
        return _ANY_SEPARATOR if has_tags else None
    if not (is_explicit or column.is_list or column.has_separator.any()):
        return None
    if column.match_regex(_INTEGER_LIST)[mask].mean() >= MIN_TYPE_FRACTION:
        return _ANY_SEPARATOR if is_explicit or _has_token_ids(column, mask) else None
    if not is_explicit and (column.is_number | column.is_vector)[mask].mean() >= MIN_TYPE_FRACTION:
        return None
    if column.is_list or column.match_regex("[|;]")[mask].mean() >= MIN_LIST_FRACTION:
        return "[|;]"
    has_commas = column.match_regex(",")[mask].mean() >= MIN_LIST_FRACTION
    if has_commas or column.match_regex(r"^\[.*\]$")[mask].all():
        return "[,|;]"
    return _ANY_SEPARATOR if is_explicit or _has_space_separated_tags(profile) else None


def _has_token_ids(column: Column, mask: np.ndarray) -> bool:
    """Return whether the values are lists of integers whose lengths vary, unlike a vector's."""
    if (column.get_modal_length(mask) or 0) > 1 or np.ptp(column.list_lengths[mask]) == 0:
        return False
    if column.has_vector_dtype:
        items = pc.list_flatten(column.values.filter(mask)).cast(pa.float64(), safe=False)
        return bool((np.asarray(items) == np.asarray(items).round()).all())
    # Most values such as "128,349" could be numbers, so those that can't be decide.
    is_list = column.match_regex(_INTEGER_LIST) & ~column.matches_decimal
    is_list &= ~column.match_regex(_LAKHS)
    return is_list[mask].sum() >= max(2, MIN_LIST_FRACTION * mask.sum())


def _has_space_separated_tags(profile: ColumnProfile) -> bool:
    """Return whether the values are free combinations of a small vocabulary of words.

    A tag both precedes and follows others. The words of "New York" or "dark red" do only one of
    those, and sentences have a larger vocabulary or repeat a word.
    """
    word_lists = pc.utf8_split_whitespace(pc.utf8_lower(profile.unique_values))
    word_codes, vocabulary = factorize_column(pc.list_flatten(word_lists))
    if len(vocabulary) >= min(len(word_lists), MAX_SINGLETON_LEVELS):
        return False
    value_indices = np.asarray(pc.list_parent_indices(word_lists))
    is_bigram = np.diff(value_indices) == 0
    free_words = np.intersect1d(word_codes[:-1][is_bigram], word_codes[1:][is_bigram])
    distinct_count = len(np.unique(value_indices * len(vocabulary) + word_codes))
    return 3 * len(free_words) >= len(vocabulary) and distinct_count >= 0.99 * len(word_codes)


def _split_tags(column: Column, separator: str) -> tuple[np.ndarray, pa.Array]:
    """Return the row index and the normalized text of every tag in ``column``."""
    if column.is_list:
        lists = column.values.combine_chunks()
    else:
        text = pc.replace_substring_regex(column.unique_values, r"(?s)^[\[{](.*)[\]}]$", r"\1")
        # Python and JSON separate a list's items with commas, whatever the training file used.
        text = pc.replace_substring_regex(text, r"""['"],\s*['"]""", "|")
        text = pc.if_else(pc.is_in(column.lowercase_values, MISSING), "", text)
        lists = pc.split_pattern_regex(text, separator).take(column.codes)
    codes, unique_tags = factorize_column(as_text(pc.list_flatten(lists)))
    tags = normalize_text(pc.utf8_trim(unique_tags, " \t\r\n'\"")).take(codes)
    is_nonempty = np.asarray(pc.not_equal(tags, ""))
    return np.asarray(pc.list_parent_indices(lists))[is_nonempty], tags.filter(is_nonempty)


def _has_tags(profile: ColumnProfile, tags: pa.Array) -> bool:
    """Return whether the split ``tags`` are tags, and not clauses or the parts of one name."""
    column, mask = profile.column, profile.observed_mask
    if not len(tags) or column.match_regex(INTERVAL)[mask].any():
        return False
    if match_regex(tags, r"^\d+$").mean() >= MIN_TYPE_FRACTION:
        return True
    codes, unique_tags = factorize_column(tags)
    if np.asarray(pc.count_substring_regex(unique_tags, r"\S+"))[codes].mean() > 3:
        return False
    if column.match_regex(r"\||^\[.*\]$")[mask].mean() >= MIN_LIST_FRACTION:
        return True
    # "Doe, Jane" and "Portland, OR" have two parts in every row, whereas the number of tags varies.
    is_two_part_name = column.match_regex("^[^,;]*,[^,;]*$")[mask].all()
    return (np.bincount(codes)[codes] > 1).mean() >= 0.5 and not is_two_part_name
