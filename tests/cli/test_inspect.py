"""What ``inspect`` prints, and what training leaves to it."""

import re

import numpy as np
import pandas as pd
import pytest

from gnnrun.runs.run import Run
from tests.support import NO_WANDB

TABLES = [
    "dataset=tables",
    "dataset.nodes=nodes.parquet",
    "dataset.edges=edges.csv",
    "dataset.label=y",
]
FORGED_NAME = "size\x1b[2J\nerror: forged"


@pytest.fixture
def edges():
    rng = np.random.default_rng(0)
    sizes = np.where(np.arange(60) % 10, rng.normal(size=60), np.nan)
    nodes = pd.DataFrame({"id": range(60), FORGED_NAME: sizes, "y": rng.choice(["a", "b\x07"], 60)})
    nodes.to_parquet("nodes.parquet")
    edges = pd.DataFrame(rng.integers(60, size=(200, 2)), columns=["src", "dst"])
    edges.to_csv("edges.csv", index=False)
    return edges


@pytest.mark.usefixtures("edges")
def test_training_prints_warnings_and_inspect_prints_every_diagnostic(cli):
    _, training_output, _ = cli(*TABLES, NO_WANDB, "trainer.epochs=1", "run_dir=run")
    _, inspect_output, _ = cli("inspect", *TABLES)
    result = Run("run").result
    assert {diagnostic["severity"] for diagnostic in result["diagnostics"]} == {"info", "warning"}
    for diagnostic, note in zip(result["diagnostics"], result["notes"], strict=True):
        assert note in inspect_output
        assert (note in training_output) == (diagnostic["severity"] == "warning")
    assert "Data: 60 nodes in 1 graph; 36 train, 12 val, 12 test examples." in training_output


@pytest.mark.usefixtures("edges")
@pytest.mark.parametrize(
    "command", ["inspect", f"train trainer.epochs=1 {NO_WANDB}", "inspect dataset.exclude=size"]
)
def test_control_characters_in_names_are_escaped(cli, command):
    _, output, error = cli(*command.split(), *TABLES)
    assert "size\\x1b[2J\\nerror: forged" in output + error
    assert not re.search(r"[\x00-\x09\x0b-\x1f]|^error: forged", output + error, re.MULTILINE)


def test_inspect_prints_time_column_and_split_times_in_iso_8601(cli, edges):
    days = pd.date_range("2024-01-13", periods=len(edges))
    edges.assign(sent=days.strftime("%d/%m/%Y")).to_csv("edges.csv", index=False)
    code, output, _ = cli("inspect", "dataset=tables", "dataset.edges=edges.csv", "task=link")
    assert code == 0
    assert re.search(r"time.*'sent'|'sent'.*time", output)
    assert all(f"{days[index]:%Y-%m-%d}" in output for index in (120, 160))


@pytest.mark.parametrize(("names", "expected"), [(["None", "other"], 100), (["a", "b"], 200)])
def test_relation_none_selects_the_relation_with_that_name_or_else_all(cli, names, expected):
    edges = pd.DataFrame({"src": np.arange(200) % 20, "dst": 20 + np.arange(200) // 20})
    edges.assign(relation=np.tile(names, 100)).to_csv("edges.csv", index=False)
    overrides = "dataset=tables", "dataset.edges=edges.csv", "task=link", "task.relation=None"
    output = cli("inspect", *overrides)[1]
    counts = re.findall(r"^(?:train|val|test) +1 +(\d+)", output, re.MULTILINE)
    assert sum(map(int, counts)) == expected
