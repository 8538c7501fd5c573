"""The names of classes, and of the labels in a multilabel column."""

import re
from functools import partial
from typing import Any
from unicodedata import is_normalized, normalize

import numpy as np

from gnnrun.preprocessing.columns.column import Column

_to_nfc = partial(normalize, "NFC")


def get_unique_values(column: Column, mask: np.ndarray) -> list[str]:
    """Return the distinct values of the rows in ``mask`` [N], as text."""
    return column.unique_values.take(np.unique(column.codes[mask])).to_pylist()


def get_class_key(text: str) -> tuple[int, Any]:
    """Return a sort key that orders integers by value, and is equal for spellings of one class.

    Those are 1 and 1.0, True and TRUE, and the NFC and NFD forms of a text.
    """
    if re.fullmatch(r"-?(0|[1-9]\d{0,999})([.,]0+)?", text):
        return 0, int(re.split("[.,]", text)[0])
    return 1, text.lower() if text.lower() in ("true", "false", "yes", "no") else _to_nfc(text)


def _sort_spellings(names: list[str]) -> list[str]:
    """Sort ``names`` so that the preferred spelling of each, in NFC if there is one, is last."""
    return sorted(names, key=lambda name: (not is_normalized("NFC", name), name), reverse=True)


def factorize_classes(column: Column, mask: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return each row's [N] index among the classes in ``mask`` [N] or -1, and the sorted names."""
    texts = _sort_spellings(get_unique_values(column, mask))
    spellings = {get_class_key(text): text for text in texts}
    index_of = {key: index for index, key in enumerate(sorted(spellings))}
    indices = [index_of.get(get_class_key(text), -1) for text in column.unique_values.to_pylist()]
    return np.array(indices, dtype=np.int64)[column.codes], [spellings[key] for key in index_of]


def split_names(text: str, split_on_commas: bool) -> list[str]:
    """Return the label names that ``text`` lists."""
    if text[:1] + text[-1:] in ("[]", "{}"):
        text = text[1:-1]
    separator = "[,;|]" if split_on_commas else "[;|]"
    if re.fullmatch(r"[\d\s,;|]*", text):
        separator = r"[\s,;|]"
    return [name for item in re.split(separator, text) if (name := item.strip(" '\""))]


def _split_unique_values(column: Column) -> list[list[str]]:
    """Return the names in each distinct value. Commas separate them unless | or ; does."""
    is_text_list = column.is_list and not column.has_vector_dtype
    split_on_commas = not is_text_list and not column.match_regex("[|;]").any()
    return [split_names(text, split_on_commas) for text in column.unique_values.to_pylist()]


def collect_names(column: Column, mask: np.ndarray, known: tuple[str, ...] = ()) -> list[str]:
    """Return the sorted names that the rows in ``mask`` [N] list, except the ``known`` ones."""
    name_lists, known_keys = _split_unique_values(column), set(map(_to_nfc, known))
    names = {name for code in np.unique(column.codes[mask]) for name in name_lists[code]}
    spellings = {_to_nfc(name): name for name in _sort_spellings(list(names))}
    return sorted(sorted(spellings[k] for k in spellings.keys() - known_keys), key=get_class_key)


def make_indicators(column: Column, names: tuple[str, ...]) -> np.ndarray:
    """Return [N, C] whether each row lists each of the C ``names``."""
    index_of = {_to_nfc(name): index for index, name in enumerate(names)}
    indicators = np.zeros((len(column.unique_values), len(names)), dtype=bool)
    for code, listed in enumerate(_split_unique_values(column)):
        indicators[code, [index_of[k] for k in map(_to_nfc, listed) if k in index_of]] = True
    return indicators[column.codes]
