"""The arguments of `gnnrun.train` and `gnnrun.load`."""

from pathlib import Path

import dgl
import pytest
import torch

import gnnrun
from gnnrun.errors import RunError
from gnnrun.runs.run import Run
from tests.support import TINY, Killed, kill_at, train


@pytest.mark.parametrize(
    ("settings", "label"),
    [({"model": "nbfnet", "model.layers": 2}, None), ({"task": "link"}, None), ({}, "label")],
)
def test_graph_labels_are_the_target_only_if_the_task_needs_labels(settings, label):
    torch.manual_seed(0)
    graph = dgl.graph(tuple(torch.randint(30, (2, 120))), num_nodes=30)
    graph.ndata["label"] = torch.arange(30) % 2
    trained = gnnrun.train(settings | {"trainer.epochs": 1, "wandb.mode": "disabled"}, graph=graph)
    assert trained.result["status"] == "finished"
    assert trained.run.config["dataset"]["label"] == label


@pytest.fixture
def interrupted_run(monkeypatch):
    monkeypatch.setattr("gnnrun.training.trainer.SAVE_SECONDS", 0)
    with pytest.raises(Killed):
        train(*TINY, run_dir="run", observers=kill_at(3))
    return Run("run")


@pytest.mark.usefixtures("interrupted_run")
@pytest.mark.parametrize(
    "command", ["evaluate output=o.json", "predict output=o.csv", "explain output=o.csv"]
)
def test_unfinished_run_is_rejected_unless_allowed(cli, command):
    code, _, error = cli(*command.split(), "run=run")
    assert code == 1
    assert "has not ended (interrupted)" in error
    assert "allow_unfinished=true" in error
    assert not list(Path().glob("o.*"))
    code, output, error = cli(*command.split(), "run=run", "allow_unfinished=true")
    assert code == 0, error
    assert "not calibrated" in output
    assert len(list(Path().glob("o.*"))) == 1


def test_running_run_is_rejected_by_serve_and_load(cli, interrupted_run):
    with interrupted_run.lock():
        assert "has not ended (running)" in cli("serve", "run=run", "port=0")[2]
        with pytest.raises(RunError, match="allow_unfinished"):
            gnnrun.load("run")
        assert len(gnnrun.load("run", allow_unfinished=True).predict()) > 0
