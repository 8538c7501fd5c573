"""No command replaces an input or a run's file, and output files are written atomically."""

import os
import stat
from pathlib import Path

import pandas as pd
import pytest

import gnnrun
from gnnrun.errors import ConfigError
from gnnrun.inference.output import validate_output_path, write_table, write_text
from tests.support import NO_WANDB, ROOT

SUFFIXES = (".csv", ".parquet", ".json", ".yaml")


@pytest.fixture
def run_directory():
    """A run on the files nodes.csv and edges.csv of the working directory."""
    for name in ("nodes.csv", "edges.csv"):
        Path(name).write_bytes((ROOT / "examples" / name).read_bytes())
    overrides = [NO_WANDB, "dataset.label=team", "trainer.epochs=1", "model=mlp", "run_dir=run"]
    gnnrun.train(overrides, nodes="nodes.csv", edges="edges.csv")
    return Path("run")


def test_validate_rejects_every_name_of_an_input():
    Path("parts/day=1").mkdir(parents=True)
    Path("input.csv").touch()
    os.symlink("input.csv", "symbolic.csv")
    os.symlink("parts", "alias")
    os.link("input.csv", "hard.csv")
    for output in ("input.csv", "parts/../input.csv", "symbolic.csv", "hard.csv"):
        with pytest.raises(ConfigError, match=r"would replace the input input\.csv"):
            validate_output_path(output, SUFFIXES, ["input.csv", "parts"])
    for output in ("parts/part-0.parquet", "parts/day=1/new/p.csv", "alias/p.csv"):
        with pytest.raises(ConfigError, match="would write into the input directory parts"):
            validate_output_path(output, SUFFIXES, ["input.csv", "parts"])
    assert validate_output_path("parts.csv", SUFFIXES, ["input.csv", "parts"]) == Path("parts.csv")


def test_validate_protects_runs_and_their_training_tables(run_directory):
    for output in ("run/result.json", "run/config.yaml", "run/baselines.json"):
        with pytest.raises(ConfigError, match="would replace a file of the run"):
            validate_output_path(output, SUFFIXES)
    with pytest.raises(ConfigError, match="would replace the input"):
        validate_output_path("nodes.csv", SUFFIXES, run_directories=[run_directory])
    for output in ("run/scores.json", "result.json"):
        assert validate_output_path(output, SUFFIXES, (), [run_directory]) == Path(output)


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_replaced_file_keeps_its_mode_and_its_symbolic_link(mode):
    Path("target.csv").write_text("old")
    Path("target.csv").chmod(mode)
    os.symlink("target.csv", "link.csv")
    write_text("new", Path("link.csv"))
    assert Path("target.csv").read_text() == "new"
    write_table(pd.DataFrame({"a": [1]}), Path("target.csv"))
    assert stat.S_IMODE(Path("target.csv").stat().st_mode) == mode
    assert Path("link.csv").is_symlink()


def test_csv_escapes_formulas_in_header_and_values():
    write_table(pd.DataFrame({"=1+1": ["@x", "-1"], "-2": [1, -2]}), Path("output.csv"))
    assert Path("output.csv").read_text() == '"\'=1+1","-2"\n"\'@x",1\n"-1",-2\n'
