"""A damaged or foreign file in a run directory gives one line that names the file."""

import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

from gnnrun.errors import RunError
from gnnrun.runs.run import Run
from tests.support import NO_WANDB, TINY, Killed, kill_at, train

FOREIGN_TENSORS = safetensors.torch.save({"other/weight": torch.zeros(1)}, {"state": "{}"})
DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "binary": lambda content: b"\x80\x00\xff\n",
    "list": lambda content: b"[1, 2]\n",
    "foreign": lambda content: b'{"format": 1, "accuracy": 0.9}\n',
    "foreign tensors": lambda content: FOREIGN_TENSORS,
}


def assert_error_names_file(result, path):
    code, _, error = result
    assert (code, error.count("\n")) == (1, 1), error
    assert str(path) in error


def test_damaged_file_of_finished_run_is_named(cli):
    train(*TINY, run_dir="intact")
    for name in ("config.yaml", "run.json", "result.json", "model.safetensors"):
        for damage_name, damage in DAMAGE.items():
            path = Path(shutil.copytree("intact", f"{name}-{damage_name}"), name)
            path.write_bytes(damage(path.read_bytes()))
            assert_error_names_file(cli("evaluate", f"run={path.parent}"), path)
            if name != "model.safetensors":
                assert_error_names_file(cli(*TINY, NO_WANDB, f"run_dir={path.parent}"), path)
                _, output, error = cli("report", f"runs={path.parent}", "output=report.csv")
                assert str(path) in output + error


def test_config_truncated_after_any_line_is_detected():
    path = train(*TINY, run_dir="run").directory / "config.yaml"
    lines = path.read_text().splitlines(keepends=True)
    for count in range(len(lines)):
        path.write_text("".join(lines[:count]))
        with pytest.raises(RunError, match=r"config\.yaml is damaged"):
            _ = Run("run").config


@pytest.mark.parametrize("name", ["checkpoint.safetensors", "seen.safetensors", "metrics.jsonl"])
def test_damaged_file_of_interrupted_run_is_named(cli, monkeypatch, name):
    monkeypatch.setattr("gnnrun.training.trainer.SAVE_SECONDS", 0)
    with pytest.raises(Killed):
        train(*TINY, run_dir="run", observers=kill_at(3))
    path = Path("run", name)
    for content in (
        b"\x80\x00\xff\n",
        b'{"loss": 1}\n',
        FOREIGN_TENSORS + b"\n" * ("json" in name),
    ):
        path.write_bytes(content)
        assert_error_names_file(cli(*TINY, NO_WANDB, "run_dir=run"), path)
