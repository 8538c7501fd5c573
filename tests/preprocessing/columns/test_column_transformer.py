"""Type inference, serialization and extension of the column encoders."""

import json
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from gnnrun.errors import UserError
from gnnrun.preprocessing.columns import (
    COLUMN_ENCODERS,
    ColumnEncoder,
    EncodedColumn,
    column_transformer,
    dump_encoders,
    load_encoders,
)
from tests.preprocessing.columns.support import (
    fit_encoders,
    fit_transform,
    get_roles,
    make_table,
    transform_dense,
)

N = 60


def make_mixed_table():
    rng = np.random.default_rng(0)
    return make_table(
        **{"Unnamed: 0": range(N)},
        user_id=rng.permutation(N),
        userid=range(N),
        accountId=rng.integers(5, size=N),
        paid=rng.permutation(N),
        rate_id=rng.random(N),
        age=["unknown" if i % 3 == 0 else i for i in range(N)],
        name=[f"n{i}" for i in range(N)],
        version=[f"1.2.{10 + i % 3}" for i in range(N)],
        review=[f"it was good, number {i}" for i in range(N)],
        same=["k"] * N,
        one=[1.0] * N,
        blank=[""] * N,
        city=["Oslo", "NA", ""] * 20,
        location=["Portland, OR", "Portland, ME", "Salem, OR"] * 20,
        band=["(0, 3]", "(3, 6]", "(6, inf]"] * 20,
        flag=["yes", "No"] * 30,
        code=[10, 20] * 30,
        vector=[f"[{i}, 0.5, -1e-3]" for i in range(N)],
        ragged=pa.array([[1.5], [1.0, 2.0]] * 30),
        tags=["1|2", "3|4|5"] * 30,
        when=[f"2021-04-03 10:{i:02}" for i in range(N)],
    )


def test_fit_infers_each_column_type():
    expected = {
        "Unnamed: 0": "an index with no name",
        **dict.fromkeys(["user_id", "userid", "accountId", "name"], "id-like"),
        **dict.fromkeys(["paid", "rate_id", "code", "age"], "number"),
        **dict.fromkeys(["same", "one"], "constant"),
        **dict.fromkeys(["city", "location", "band", "version"], "category"),
        **{"review": "text", "blank": "empty", "flag": "boolean", "vector": "vector"},
        **{"ragged": "lists of differing lengths", "tags": "tags", "when": "date"},
    }
    assert get_roles(fit_encoders(make_mixed_table())) == expected
    overrides = {"include": ["user_id", "name"], "exclude": "paid", "categorical": ["CODE", "when"]}
    overrides |= {"tags": ["ragged", "location"], "text": "city"}
    changed = {"user_id": "number", "paid": "excluded", "ragged": "tags", "location": "tags"}
    changed |= dict.fromkeys(["name", "code", "when"], "category")
    changed["city"] = "text in which no word repeats"
    assert get_roles(fit_encoders(make_mixed_table(), **overrides)) == expected | changed
    with pytest.raises(UserError, match=r"both dataset\.categorical and dataset\.tags"):
        fit_encoders(make_mixed_table(), categorical="tags", tags="tags")


def test_encoders_round_trip_through_json_and_name_their_setting():
    encoders = fit_encoders(make_mixed_table())
    assert (
        load_encoders(json.loads(json.dumps(dump_encoders(encoders), allow_nan=False))) == encoders
    )
    assert fit_transform(make_mixed_table()).shape == (
        N,
        sum(encoder.width for encoder in encoders),
    )
    descriptions = {encoder.name: encoder.describe() for encoder in encoders}
    assert descriptions["user_id"] == "id-like; dataset.include uses it"
    assert descriptions["tags"] == "5 tags; dataset.categorical takes each value as one category"


def test_held_out_rows_do_not_affect_fit():
    table, train_mask = make_mixed_table(), np.arange(N) < 40
    assert fit_encoders(table, train_mask) == fit_encoders(table.take_rows(np.arange(40)))


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        (pa.array([1, None, 2**60]), ["1", "", 2**60]),
        (pa.array([1.234, None, 5.0]), ["1.234", "", "5"]),
        (pa.array([Decimal("1.25"), None, Decimal(3)]), ["1.25", "", "3"]),
        (pa.array([True, None, False]), ["yes", "", "no"]),
        (pa.array([[1.5, None], None, [2, 3]]), ["[1.5, null]", "", "[2, 3]"]),
        (pa.array([["a", "B"], [], ["b"], None]), ["a|B", "", "b", ""]),
        (pa.array([[7, 8], [], [8]]), ["[7, 8]", "[]", "[8]"]),
    ],
)
@pytest.mark.parametrize("categorical", [[], ["v"]])
def test_typed_values_encode_as_their_text(typed, text, categorical):
    from_typed, from_text = (
        fit_transform(make_table(v=v), categorical=categorical) for v in (typed, text)
    )
    assert sorted(from_typed.T.tolist()) == sorted(from_text.T.tolist())


@dataclass(frozen=True, kw_only=True)
class HexColourEncoder(ColumnEncoder):
    """A new column type, written from the steps in the docstring of `ColumnEncoder`."""

    column_type = "colour"

    @classmethod
    def fit(cls, profile):
        is_colour = profile.column.match_regex("^#[0-9a-f]{6}$")[profile.observed_mask].all()
        return cls(name=profile.name, width=3) if is_colour else None

    def transform(self, column, options):
        rgb = [list(bytes.fromhex(text[1:])) for text in column.unique_values.to_pylist()]
        return EncodedColumn(np.float32(rgb)[column.codes] / 255)

    def describe(self):
        return "colour"


def test_new_column_type_is_fitted_stored_and_applied(monkeypatch):
    encoder_classes = [*COLUMN_ENCODERS[:-1], HexColourEncoder, COLUMN_ENCODERS[-1]]
    monkeypatch.setattr(column_transformer, "COLUMN_ENCODERS", encoder_classes)
    encoders = load_encoders(dump_encoders(fit_encoders(make_table(v=["#FF0000", "#00ff00"]))))
    assert transform_dense(make_table(v=["#0000ff"]), encoders).tolist() == [[0, 0, 1]]
