"""Durations, typed and as text."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import gnnrun
from gnnrun.errors import DataError
from gnnrun.runs.migrations import migrate_config
from tests.preprocessing.columns.support import (
    fit_encoders,
    fit_transform,
    get_roles,
    make_table,
    transform_dense,
)
from tests.preprocessing.tables.support import QUICK, make_random_graph


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_run_of_format_2_reads_durations_in_their_stored_unit(unit):
    nodes, edges = make_random_graph(0, 60, 120)
    nodes["wait"] = pd.to_timedelta(nodes.id + 1, "min").dt.as_unit(unit)
    as_ticks = nodes.assign(wait=nodes.wait.astype("int64"))  # as format 2 read the column
    settings = QUICK | {"dataset.label": "y", "run_dir": "run"}
    expected = gnnrun.train(settings, nodes=as_ticks, edges=edges).predict(as_ticks, edges)

    config = yaml.safe_load(Path("run/config.yaml").read_text())
    del config["dataset"]["duration_unit"]
    Path("run/config.yaml").write_text(yaml.safe_dump(migrate_config(config, 2)))
    pd.testing.assert_frame_equal(gnnrun.load("run").predict(nodes, edges), expected)


@pytest.mark.parametrize("step", [86_400, 40_000.5])
def test_duration_as_pandas_writes_it_is_read_in_seconds(step):
    seconds = np.append(step * np.arange(-3, 40), np.nan)
    text = pd.Series(pd.to_timedelta(seconds, "s")).astype(str).fillna("")
    expected = fit_transform(make_table(wait=seconds))
    np.testing.assert_allclose(fit_transform(make_table(wait=text)), expected, atol=1e-6)
    with pytest.raises(DataError, match="'7', which is not a duration"):
        transform_dense(make_table(wait=[7]), fit_encoders(make_table(wait=text)))


def test_durations_among_other_words_are_a_category():
    table = make_table(plan=["30 days"] * 20 + ["lifetime"])
    assert get_roles(fit_encoders(table)) == {"plan": "category"}
