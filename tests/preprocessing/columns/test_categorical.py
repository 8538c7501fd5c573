"""Categories and tags."""

from itertools import combinations, product
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pytest

from gnnrun.preprocessing.columns import ColumnOptions, transform_columns
from gnnrun.storage.features import SparseRows
from tests.preprocessing.columns.support import (
    fit_encoders,
    fit_transform,
    get_roles,
    make_table,
    transform_dense,
)

GENRES = ["Action", "Comedy", "Crime", "Drama", "Horror", "Musical", "War", "Western"]


def test_thousands_of_levels_stay_sparse(diagnostics):
    table = make_table(shop=[f"s{i % 3000}" for i in range(9000)] + ["once"], v=range(9001))
    encoders = fit_encoders(table)
    assert encoders[0].width == 3000
    assert isinstance(transform_columns(table, encoders, ColumnOptions()), SparseRows)
    assert list(map(str, diagnostics)) == ["New or rare categories count as none in: shop (1)."]


@pytest.mark.parametrize("suffix", ["", "|thé"])
def test_nfc_and_nfd_are_one_level(suffix):
    spellings = [normalize(form, "café" + suffix) for form in ("NFC", "NFD")]
    x = fit_transform(make_table(v=[*spellings, "thé"] * 5))
    assert x.shape == (15, 2)
    assert x[0].tolist() == x[1].tolist() != x[2].tolist()


def test_case_and_final_period_are_ignored():
    x = fit_transform(make_table(v=["Oslo", "OSLO", "Oslo.", "Rome"] * 5))
    assert x[:4].tolist() == [[1, 0], [1, 0], [1, 0], [0, 1]]


@pytest.mark.parametrize(
    "values",
    [
        ["red|Cyan", "red", "", "cyan|teal|red"],
        ["red; cyan", "red", "NA", "cyan; teal; red;"],
        ["red,cyan", "red", "", "cyan, teal, red"],
        ["['red', 'cyan']", '["red"]', "[]", "['cyan', 'teal', 'red', 'red']"],
        ["{red,cyan}", "{red}", "{}", "{cyan,teal,red}"],
        ["128,11", "128", "", "11,349,128"],
        ["128 11", "128", "", "11 349 128"],
        pa.array([["red", "cyan"], ["red"], None, ["cyan", "teal", "red"]]),
        pa.array([[128, 11], [128], [], [11, 349, 128]]),
    ],
)
def test_each_tag_is_a_feature(values):
    table = make_table(tags=values).take_rows(np.arange(8) % 4)
    assert fit_transform(table)[:4].tolist() == [[1, 1, 0], [0, 1, 0], [0, 0, 0], [1, 1, 1]]


@pytest.mark.parametrize("lengths", [(1, 2, 3), (2,), (4, 5)])
def test_space_separated_tags_equal_bar_separated_tags(lengths):
    tag_lists = [tags for length in lengths for tags in combinations(GENRES, length)]
    spaces, bars = (make_table(genres=map(separator.join, tag_lists)) for separator in " |")
    assert fit_encoders(spaces)[0].levels == [genre.lower() for genre in GENRES]
    assert fit_transform(spaces).tolist() == fit_transform(bars).tolist()


@pytest.mark.parametrize(
    "values",
    [
        ["New York", "York", "New Delhi", "San Jose", "Boston"],
        list(map(" ".join, product(["dark", "light", "pale"], ["red", "blue", "green"]))),
        ["very good", "good", "bad", "very bad", "not good", "not bad"],
    ],
)
def test_multiword_names_stay_categories(values):
    assert get_roles(fit_encoders(make_table(v=values * 10))) == {"v": "category"}


def test_token_ids_are_distinguished_from_thousands():
    rng = np.random.default_rng(0)
    lists = [rng.integers(1000, size=rng.integers(1, 6)) for _ in range(80)]
    amounts = [f"{amount:,}" for amount in rng.integers(10**7, size=80)]
    table = make_table(words=[",".join(map(str, ids)) for ids in lists], amount=amounts)
    encoders = fit_encoders(table)
    assert get_roles(encoders) == {"words": "tags", "amount": "number"}
    assert encoders[0].width == len(np.unique(np.concatenate(lists)))


def test_unknown_tags_are_counted(diagnostics):
    encoders = fit_encoders(make_table(tags=["a|b", "b"] * 5))
    table = make_table(tags=["b|new|newer", "['a', 'b']"])
    assert transform_dense(table, encoders).tolist() == [[0, 1], [1, 1]]
    assert list(map(str, diagnostics)) == ["New or rare tags are left out in: tags (1)."]
