"""Inference and encoding of labels."""

from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gnnrun.errors import UserError
from gnnrun.storage.schema import Labels
from tests.preprocessing.columns.support import fit_labels, make_label_encoder, make_table

NAN = float("nan")


@pytest.mark.parametrize(
    ("values", "kind", "names"),
    [
        (["b", "a", "c", "", "\\N"], "class", "a b c"),
        (["10", "2", "2.0"], "class", "2 10"),
        (["True", "FALSE", "true"], "class", "FALSE True"),
        (["1", "0", "NA"], "class", "0 1"),
        (["-1", "1"], "class", "-1 1"),
        (["-2", "-1", "0"], "class", "-2 -1 0"),
        (["none", "mild"], "class", "mild none"),
        (["(0, 3]", "(3, 6]"], "class", ("(0, 3]", "(3, 6]")),
        (["Doe, J", "Roe, R"], "class", ("Doe, J", "Roe, R")),
        (pa.array([1.0, None, 2.0]), "class", "1 2"),
        (pa.array([True, False]), "class", "false true"),
        (["a|b", "c", "b; c"], "multilabel", "a b c"),
        (["[0, 1]", "[1, 1]", "[0, 0]"], "multilabel", "y_0 y_1"),
        (["[1, 2]", "[2]", "[10]"], "multilabel", "1 2 10"),
        (["[0]", "[0, 1]", "[1]"], "multilabel", "0 1"),
        (["1 2", "2", "3"], "multilabel", "1 2 3"),
        (["1", "2", "3", "3", "2", "1|3"], "multilabel", "1 2 3"),
        (["['a', 'b c']", "['a']", "[]"], "multilabel", ("a", "b c")),
        (["a,b", "a", "b"], "multilabel", "a b"),
        (pa.array([[1.0, 2.0], [2.0], [3.0]]), "multilabel", "1 2 3"),
        (["0.5", "2", "3"], "number", "y"),
        (["[0.5]", "[2]"], "number", "y_0"),
        ([7 * i for i in range(60)], "number", "y"),
        (list(range(18, 90)) * 5, "number", "y"),
    ],
)
def test_label_kind_is_inferred(values, kind, names):
    labels = fit_labels(make_table(y=values))[0]
    assert labels.kind == kind
    assert labels.names == (tuple(names.split()) if isinstance(names, str) else names)


@pytest.mark.parametrize(
    ("values", "marker"),
    [
        (["0", "1", "-1"], "-1"),
        (["0.5", "2.5", "-1.0"], "-1.0"),
        (["good", "bad", "Unknown"], "Unknown"),
        (["good", "bad", "NA"], "NA"),
        (["1", "2", "none"], "none"),
    ],
)
def test_ambiguous_missing_marker_requires_the_setting(values, marker):
    with pytest.raises(UserError, match=rf"line 4.*dataset\.unlabelled=\[{marker}\]"):
        make_label_encoder(make_table(y=values))
    assert make_label_encoder(make_table(y=values), unlabelled=marker).is_labelled.tolist() == [
        True,
        True,
        False,
    ]
    assert make_label_encoder(make_table(y=values), unlabelled=[]).is_labelled.all()


def test_unlabelled_values_match_any_spelling():
    for value, typed in (("-1.0", "-1"), ("unknown", "Unknown"), ("null", ["null"])):
        labels = fit_labels(make_table(y=[value, "0.0", "1.0"]), unlabelled=typed)[0]
        assert labels.names == ("0.0", "1.0")
    with pytest.raises(UserError, match="no label is 'z'"):
        make_label_encoder(make_table(y="xy"), unlabelled="z").validate_unlabelled_values()


def test_comma_that_may_be_a_list_or_a_decimal_raises():
    with pytest.raises(UserError, match="two labels or one number"):
        fit_labels(make_table(y=["1,2", "2", "1"]))


@pytest.mark.parametrize("absent", [[], [17], [0], [20, 39]])
def test_codes_with_unused_values_are_classes(absent):
    codes = np.arange(400) % 40
    labels, y = fit_labels(make_table(y=codes), train_mask=~np.isin(codes, absent))
    assert (labels.kind, len(labels.names)) == ("class", 40 - len(absent))
    assert (y >= len(labels.names)).tolist() == np.isin(codes, absent).tolist()


def test_codes_beside_minus_one_are_classes():
    table = make_table(y=np.arange(410) % 41 - 1)
    assert len(fit_labels(table, unlabelled="-1")[0].names) == 40
    assert len(fit_labels(table, unlabelled=[])[0].names) == 41


def test_quantile_bins_are_classes():
    bins = pd.qcut(np.random.default_rng(0).normal(size=40), 4).astype(str)
    labels, y = fit_labels(make_table(y=bins))
    assert (labels.kind, np.bincount(y).tolist()) == ("class", [10] * 4)


@pytest.mark.parametrize(
    ("table", "label"),
    [
        (make_table(y=["[1.5, 10]", "[2.5, nan]", "[nan, 30]", "[nan, nan]"]), "y"),
        (make_table(y=pa.array([[1.5, 10], [2.5, None], [NAN, 30], None])), "y"),
        (make_table(a=["1.5", "2.5", "NA", ""], b=["10", "", "30", ""]), ["a", "b"]),
    ],
)
def test_several_numeric_targets_allow_missing_values(table, label):
    labels, y = fit_labels(table, label=label)
    assert (labels.kind, labels.mean, labels.std) == ("number", (2, 20), (0.5, 10))
    np.testing.assert_array_equal(y[:3], [[1.5, 10], [2.5, NAN], [NAN, 30]])
    assert make_label_encoder(table, label=label).is_labelled.tolist() == [True, True, True, False]


def test_several_label_columns_match_by_name():
    table = make_table(a=["0", "1", "-1"], b=["true", "", "false"])
    labels, y = fit_labels(table, label=["a", "b"], unlabelled="-1")
    assert (labels.kind, labels.names) == ("multilabel", ("a", "b"))
    np.testing.assert_array_equal(y, [[0, 1], [1, NAN], [NAN, 0]])
    swapped = make_label_encoder(table, label=["B", "a"], unlabelled="-1")
    np.testing.assert_array_equal(swapped.transform(labels), y)
    with pytest.raises(UserError, match=r"line 3: 'b' is '2'.*must be 0, 1 or empty"):
        make_label_encoder(make_table(a="01", b="12"), label=["a", "b"]).transform(labels)


@pytest.mark.parametrize(
    "values", [["['a']", "[]", ""], pa.array([["a"], [], None]), pa.array([[4], [], None])]
)
def test_empty_list_is_a_labelled_example(values):
    assert make_label_encoder(make_table(y=values)).is_labelled.tolist() == [True, True, False]
    assert fit_labels(make_table(y=values))[1][:2].tolist() == [[1], [0]]


@pytest.mark.parametrize("names", [("0", "1", "2"), ("tags_0", "tags_1", "tags_2")])
@pytest.mark.parametrize("representation", ["text", "floats", "booleans", "names"])
def test_multilabel_representations_are_equivalent(names, representation, diagnostics):
    flags = [[1, 0, 1], [0, 1, 0], [1, 1, 0]]
    values = {
        "text": flags,
        "floats": pa.array(np.array(flags, dtype=float).tolist()),
        "booleans": pa.array(np.array(flags, dtype=bool).tolist()),
        "names": ["|".join(np.compress(row, names)) for row in flags],
    }[representation]
    y = make_label_encoder(make_table(Tags=values), label="tags").transform(
        Labels("multilabel", names)
    )
    assert (y.tolist(), diagnostics) == (flags, [])


def test_binary_list_of_another_length_raises():
    with pytest.raises(UserError, match="where 3 numbers are expected"):
        make_label_encoder(make_table(y=["[1, 0, 1, 1]"])).transform(
            Labels("multilabel", ("0", "1", "2"))
        )


def test_transform_uses_the_fitted_kind():
    stored = Labels("class", ("-1", "0", "1"))
    encoder = make_label_encoder(make_table(y=["1", "-1", "0"]), unlabelled=[], label_kind="class")
    assert encoder.transform(stored).tolist() == [2, 0, 1]
    assert encoder.transform(Labels("number", ("y",))).tolist() == [1, -1, 0]


@pytest.mark.parametrize("suffix", ["", "|vin"], ids=["class", "multilabel"])
def test_nfc_and_nfd_are_one_label(suffix, diagnostics):
    nfc, nfd = (normalize(form, "café") for form in ("NFC", "NFD"))
    labels, y = fit_labels(make_table(y=[nfd + suffix, nfc + suffix, "vin"]))
    assert labels.names == (nfc, "vin")
    assert y[0].tolist() == y[1].tolist() != y[2].tolist()
    only_nfd = make_label_encoder(make_table(y=[nfd + suffix]))
    assert only_nfd.transform(labels)[0].tolist() == y[0].tolist()
    assert not diagnostics


def test_label_beside_another_decimal_mark_requires_the_setting():
    with pytest.raises(UserError, match=r"'y' is '1\.100'.*dataset\.decimal"):
        fit_labels(make_table("\t", y=["1.100", "2.250"], other=["3,7", "1"]))
