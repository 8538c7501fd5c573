"""Repeating a command resumes its run from the stored config."""

from pathlib import Path

import pytest

from gnnrun.runs.run import Run
from tests.support import NO_WANDB, TINY, Killed, assert_same_run, kill_at, train


def test_omitted_setting_keeps_stored_value_with_a_warning(cli):
    uninterrupted = train(*TINY, "model.layers=3")
    with pytest.raises(Killed):
        train(*TINY, "model.layers=3", run_dir="run", observers=kill_at(2))
    code, output, _ = cli(*TINY, NO_WANDB, "run_dir=run")
    assert code == 0
    assert "model.layers=3 there, auto here" in output
    assert_same_run(uninterrupted, Run("run"))


@pytest.mark.parametrize(
    ("override", "conflict"),
    [
        ("model.layers=auto", "model.layers=3 there, auto here"),
        ("seed=1", "seed=0 there, 1 here"),
        ("model=gcn", "model.name=gat there, gcn here"),
    ],
)
def test_conflicting_override_is_rejected_and_changes_no_file(cli, override, conflict):
    with pytest.raises(Killed):
        train(*TINY, "model.layers=3", run_dir="run", observers=kill_at(2))
    before = {path: path.read_bytes() for path in Path("run").glob("[!.]*")}
    code, _, error = cli(*TINY, NO_WANDB, override, "run_dir=run")
    assert code == 1
    assert conflict in error
    assert {path: path.read_bytes() for path in Path("run").glob("[!.]*")} == before


def test_edited_user_file_conflicts_like_an_override(cli):
    path = Path("conf/trainer/custom.yaml")
    path.parent.mkdir(parents=True)
    path.write_text("lr: 0.02")
    command = "--config-dir=conf", "trainer=custom", *TINY, NO_WANDB, "run_dir=run"
    assert cli(*command)[0] == 0
    code, output, _ = cli(*command)
    assert (code, "already ended" in output, "Warning" in output) == (0, True, False)
    path.write_text("lr: 0.03")
    assert "trainer.lr=0.02 there, 0.03 here" in cli(*command)[2]
