"""Infers the type of the label from the training rows, and encodes it as targets."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from gnnrun.diagnostics import emit_warning
from gnnrun.errors import DataError, suggest_names, truncate_list
from gnnrun.io.table import Table
from gnnrun.preprocessing.columns.column import MIN_TYPE_FRACTION, Column, make_decimal_finder
from gnnrun.preprocessing.columns.label_inference import (
    find_unlabelled_rows,
    has_vectors,
    infer_label_kind,
    is_binary_list,
    parse_label_numbers,
)
from gnnrun.preprocessing.columns.label_names import (
    collect_names,
    factorize_classes,
    get_class_key,
    make_indicators,
)
from gnnrun.preprocessing.columns.options import ColumnOptions
from gnnrun.preprocessing.columns.parsing import find_duplicate_spellings, normalize_text
from gnnrun.storage.schema import Labels

MAX_CLASSES = 10_000


class LabelEncoder:
    """Encodes the columns of ``table`` that ``options.label`` names. `Labels` is its fitted state.

    Attributes:
        is_labelled: [N] whether any label column has a value in the row.
    """

    def __init__(self, table: Table, options: ColumnOptions) -> None:
        self.options, self.columns = options, []
        get_table_decimals = make_decimal_finder(table)
        for name in options.get_list("label"):
            column_name = table.find_column(name)
            if column_name is None:
                hint = suggest_names(name, (other for other in table.columns if other[:1] != "\0"))
                raise DataError(f"{table.name} has no label column {name!r}. {hint}")
            self.columns.append(Column(table, column_name, options.decimal, get_table_decimals))
        self.first_column = self.columns[0]
        self._has_label = {c.name: ~find_unlabelled_rows(c, options) for c in self.columns}
        self.is_labelled = np.logical_or.reduce(list(self._has_label.values()))

    def validate_unlabelled_values(self) -> None:
        """Raise if a value of ``dataset.unlabelled`` is in no row, since it is probably a typo."""
        for value in self.options.get_list("unlabelled"):
            texts = pa.concat_arrays([column.unique_values for column in self.columns])
            present = set(normalize_text(texts).to_pylist())
            if normalize_text(pa.array([value]))[0].as_py() not in present:
                hint = suggest_names(value, present)
                raise DataError(f"dataset.unlabelled: no label is {value!r}. {hint}")

    def get_strata(self) -> np.ndarray:
        """Return the [N] strata of a random split: the class index, or 0 without classes."""
        if self.is_labelled.any() and self._infer_kind(self.is_labelled) == "class":
            return factorize_classes(self.first_column, self.is_labelled)[0]
        return np.zeros(len(self.is_labelled), dtype=np.int64)

    def fit(self, train_mask: np.ndarray, types: Sequence[str]) -> Labels:
        """Infer the label's kind, names and scale from the rows in ``train_mask`` [N].

        ``types`` are the node types that have labels.
        """
        mask = train_mask & self.is_labelled
        if not mask.any():
            raise DataError("The train split has no labelled example.")
        column, kind = self.first_column, self._infer_kind(mask)
        if kind == "number":
            return self._fit_numbers(mask, tuple(types))
        if kind == "class":
            names = factorize_classes(column, mask)[1]
            if len(names) < 2:
                raise DataError(f"Every training label is {names[0]!r}; there is nothing to learn.")
        elif len(self.columns) > 1:
            names = [column.name for column in self.columns]
        elif has_vectors(column, mask) and is_binary_list(column)[mask].all():
            names = self._make_indexed_names(mask)
        elif not (names := collect_names(column, mask)):
            raise DataError("Every training label is an empty list; there is nothing to learn.")
        if len(names) > MAX_CLASSES:
            raise DataError(f"{column.name!r} has more than the limit of {MAX_CLASSES:,} classes.")
        if self.options.label_kind == "auto" and (spellings := find_duplicate_spellings(names)):
            raise DataError(
                f"{column.table.name} has the labels {spellings[0]!r} and {spellings[1]!r}. Spell "
                f"them alike, or set dataset.label_kind={kind} if they differ."
            )
        return Labels("class" if kind == "class" else "multilabel", tuple(names), tuple(types))

    def transform(self, labels: Labels) -> Tensor:
        """Return y for every row, in the form that `Labels` describes; arbitrary if unlabelled.

        A label that ``labels.names`` lacks is reported as a diagnostic.
        """
        expected_count = 1 if labels.kind == "class" else len(labels.names)
        if len(self.columns) not in (1, expected_count):
            raise DataError(
                f"dataset.label names {len(self.columns)} columns, and the model has "
                f"{expected_count}."
            )
        unknown: list[str] = []
        if labels.kind == "number":
            y = self._parse_numbers(self.is_labelled, labels.names)
        elif labels.kind == "class":
            y, unknown = self._encode_classes(labels.names)
        elif len(self.columns) > 1 or self._has_binary_lists(labels.names):
            y = self._parse_binary_labels(labels.names)
        else:
            y = make_indicators(self.first_column, labels.names)
            unknown = collect_names(self.first_column, self.is_labelled, known=labels.names)
        if unknown:
            message = (
                f"No training example has the label {truncate_list(list(map(repr, unknown)))}."
            )
            emit_warning("unknown_labels", message)
        dtype = {"class": torch.long, "multilabel": torch.float32, "number": torch.float64}
        return torch.from_numpy(y).to(dtype[labels.kind])

    def get_input_mask(self, labels: Labels) -> np.ndarray:
        """Return the [N] mask of the rows whose label the model can take as an input."""
        y = self.transform(labels).numpy()
        return self.is_labelled & (y < len(labels.names) if labels.kind == "class" else True)

    def transform_examples(self, labels: Labels) -> Tensor:
        """Return the result of `transform` for scoring, and raise if no class is the model's."""
        y = self.transform(labels)
        is_known = y[self.is_labelled] < len(labels.names)
        if labels.kind == "class" and len(is_known) and not is_known.any():
            names = factorize_classes(self.first_column, self.is_labelled)[1]
            raise DataError(
                f"The labels ({truncate_list(list(map(repr, names)))}) are none of the model's "
                f"classes ({truncate_list(list(map(repr, labels.names)))}). "
                "Name them as in training."
            )
        return y

    def _infer_kind(self, mask: np.ndarray) -> str:
        kind = self.options.label_kind
        if kind == "class" and len(self.columns) > 1:
            raise DataError("dataset.label_kind=class takes one label column, not several.")
        if kind != "auto":
            return kind
        if len(self.columns) == 1:
            return infer_label_kind(self.first_column, mask, self.options)
        values = self._parse_numbers(mask, [column.name for column in self.columns])
        return "multilabel" if _is_binary(values).all() else "number"

    def _make_indexed_names(self, mask: np.ndarray) -> list[str]:
        """Return a name for each index of the label's lists."""
        length = self.first_column.get_modal_length(mask) or 0
        return [f"{self.first_column.name}_{index}" for index in range(length)]

    def _fit_numbers(self, mask: np.ndarray, types: tuple[str, ...]) -> Labels:
        names = [column.name for column in self.columns]
        if len(names) == 1 and has_vectors(self.first_column, mask):
            names = self._make_indexed_names(mask)
        values = self._parse_numbers(mask, names)[mask]
        if values.ndim == 1:
            mean, std = float(values.mean()), float(values.std()) or 1.0
            return Labels("number", tuple(names), types, mean, std)
        for index in np.flatnonzero(np.isnan(values).all(0)):
            raise DataError(f"The label {names[index]!r} has no value in the train split.")
        means = tuple(np.nanmean(values, axis=0).tolist())
        stds = tuple(std or 1.0 for std in np.nanstd(values, axis=0).tolist())
        return Labels("number", tuple(names), types, means, stds)

    def _order_columns(self, names: Sequence[str]) -> list[Column]:
        """Return the label columns in the order of ``names``, if those are their names."""
        by_name = {column.name.casefold(): column for column in self.columns}
        if by_name.keys() == {name.casefold() for name in names} and len(by_name) == len(names):
            return [by_name[name.casefold()] for name in names]
        return self.columns

    def _parse_numbers(self, mask: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Return [N] for one name or [N, C] for several; NaN if missing or outside ``mask``."""
        column = self.first_column
        if len(self.columns) > 1:
            columns = self._order_columns(names)
            values = [parse_label_numbers(c, mask & self._has_label[c.name]) for c in columns]
            return np.column_stack(values)
        if len(names) > 1:
            return parse_label_numbers(column, mask, len(names))
        if column.is_vector[mask].any() and column.get_modal_length(mask) == 1:
            return parse_label_numbers(column, mask, 1)[:, 0]
        return parse_label_numbers(column, mask)

    def _encode_classes(self, names: tuple[str, ...]) -> tuple[np.ndarray, list[str]]:
        """Return the [N] class indices, and the unknown classes, whose indices follow ``names``."""
        codes, present = factorize_classes(self.first_column, self.is_labelled)
        known_keys = set(map(get_class_key, names))
        unknown = [name for name in present if get_class_key(name) not in known_keys]
        index_of = {get_class_key(name): index for index, name in enumerate([*names, *unknown])}
        return np.array([*(index_of[get_class_key(name)] for name in present), 0])[codes], unknown

    def _has_binary_lists(self, names: tuple[str, ...]) -> bool:
        """Return whether each value lists a 0 or 1 for every label, instead of label names."""
        column, mask = self.first_column, self.is_labelled
        if not mask.any() or is_binary_list(column)[mask].mean() < MIN_TYPE_FRACTION:
            return False
        # Where labels are called 0 and 1, "[1]" and "[0, 1]" name them, and longer lists can't.
        return (
            not {"0", "1"} & set(names)
            or (column.get_modal_length(mask) or 0) > 2
            or bool((column.list_lengths[mask] == len(names)).all())
        )

    def _parse_binary_labels(self, names: tuple[str, ...]) -> np.ndarray:
        values = self._parse_numbers(self.is_labelled, names).reshape(-1, len(names))
        invalid, problem = ~_is_binary(values), "and each of several labels must be 0, 1 or empty."
        for index in np.flatnonzero(invalid.any(0)):
            column = self._order_columns(names)[index if len(self.columns) > 1 else 0]
            column.raise_on_invalid_rows(invalid[:, index], problem)
        return values


def _is_binary(values: np.ndarray) -> np.ndarray:
    return (values == 0) | (values == 1) | np.isnan(values)
