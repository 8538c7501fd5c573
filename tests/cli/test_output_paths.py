"""The commands that train or report write over none of their inputs."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import gnnrun
from gnnrun.errors import ConfigError
from tests.support import NO_WANDB, ROOT

TABLES = ["dataset=tables", "dataset.nodes=nodes.csv", "dataset.label=team"]


@pytest.fixture(autouse=True)
def tables():
    for name in ("nodes.csv", "edges.csv"):
        shutil.copy(ROOT / "examples" / name, name)


@pytest.mark.parametrize("command", [["train", "trainer.epochs=1", NO_WANDB], ["baselines"]])
def test_report_does_not_replace_a_table(cli, command):
    assert cli(*command, *TABLES, "dataset.edges=edges.csv", "run_dir=runs/a")[0] == 0
    code, _, error = cli("report", "runs=runs", "output=nodes.csv")
    assert (code, "would replace the input" in error) == (1, True)
    assert Path("nodes.csv").read_bytes() == (ROOT / "examples/nodes.csv").read_bytes()
    assert cli("report", "runs=runs", "output=runs/report.csv")[0] == 0


def test_sweep_export_does_not_replace_a_config_file(cli):
    path = Path("conf/trainer/short.yaml")
    path.parent.mkdir(parents=True)
    path.write_text("epochs: 2")
    code, _, error = cli("sweep", "--config-dir=conf", "trainer=short", f"sweep.export={path}")
    assert (code, "would replace the input" in error) == (1, True)
    assert path.read_text() == "epochs: 2"


@pytest.mark.parametrize("command", ["train", "sweep", "baselines", "python"])
def test_run_directory_inside_parquet_directory_is_rejected(cli, command):
    Path("edges").mkdir()
    pd.read_csv("edges.csv").to_parquet("edges/part-0.parquet")
    overrides = [*TABLES, "run_dir=edges/run"]
    if command == "python":
        with pytest.raises(ConfigError, match="into the input directory"):
            gnnrun.train(overrides, edges="edges")
    else:
        assert "into the input directory" in cli(command, *overrides, "dataset.edges=edges")[2]
    assert not Path("edges/run").exists()
