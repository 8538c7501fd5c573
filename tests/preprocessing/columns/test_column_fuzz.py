"""For any values, the result is finite or a UserError.

For a longer search, set GNNRUN_FUZZ to the number of columns to try.
"""

import json
import os
import random
from contextlib import suppress

import numpy as np
import pytest

from gnnrun.errors import UserError
from gnnrun.preprocessing.columns import dump_encoders, load_encoders
from tests.preprocessing.columns.support import (
    fit_encoders,
    fit_labels,
    make_label_encoder,
    make_table,
    transform_dense,
)

CASES = int(os.environ.get("GNNRUN_FUZZ", "40"))
CORPUS = {
    "numbers": ["1", "0", "-2.5", "1,234.5", "3,7", "1 200", "45%", "$5", "(7)", "1e-3", "yes"],
    "dates": ["2024-02-29", "31/12/99", "1.2.2024 7:05 pm", "5 Mar 2020", "2024-01-01T10:00+02:00"],
    "lists": ["[1, 2]", "0.5 1", "1|0", "0,5;1,5", "['a', 'b']", "a|b", "[]", "(0, 3]", "[1, nan]"],
    "text": ["a b c d", "the cat sat down", "图神经网络很有用", "x; y z, w"],
}
FRAGMENTS = [
    *"0019.,;|-+/: e%[](){}'\"\t\n\0\\",
    "99999",
    "e999",
    "e-320",
    "nan",
    "inf",
    "−",
    "٣",
    "İ",
]


def apply_mutations(value, rng):
    for _ in range(rng.choice([0, 0, 1, 2])):
        index = rng.randint(0, len(value))
        value = (
            value[:index] + rng.choice([*FRAGMENTS, "", ""]) + value[index + rng.randint(0, 1) :]
        )
    return value.strip()


def draw_table(family, rng):
    seeds = rng.sample(CORPUS[family], rng.randint(1, 3))
    values = [rng.choice(seeds) for _ in range(rng.choice([0, 2, 10]))]
    return make_table(
        y=values + [apply_mutations(rng.choice(seeds), rng) for _ in range(rng.randint(1, 2))]
    )


@pytest.mark.parametrize("family", CORPUS)
def test_fuzzed_columns_raise_only_user_errors(family):
    accepted_count = 0
    for case in range(CASES):
        rng = random.Random(case)
        first, second = draw_table(family, rng), draw_table(family, rng)
        options = rng.choice(
            [{}, {}, {}, {"tags": "y"}, {"text": "y"}, {"date_order": "day_first"}]
        )
        with suppress(UserError):
            stored = json.dumps(dump_encoders(fit_encoders(first, **options)), allow_nan=False)
            encoders = load_encoders(json.loads(stored))
            if encoders[0].width:
                assert np.isfinite(transform_dense(first, encoders)).all()
                accepted_count += 1
                assert np.isfinite(transform_dense(second, encoders)).all()
        with suppress(UserError):
            kind = rng.choice(["auto", "auto", "class", "multilabel", "number"])
            labels = fit_labels(first, label_kind=kind)[0]
            assert np.isfinite([labels.mean, labels.std]).all()
            encoder = make_label_encoder(second)
            assert len(encoder.transform(labels)) == len(encoder.get_strata()) == second.row_count
    assert accepted_count > CASES / 4
