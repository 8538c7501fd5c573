import gc
import json
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch
import yaml

from gnnrun.config.experiment import Experiment
from gnnrun.datasets import synthetic
from gnnrun.errors import RunError
from gnnrun.evaluation.scoring import evaluate
from gnnrun.runs.run import Run
from gnnrun.training.trainer import Trainer
from tests.support import (
    COMMAND,
    NO_WANDB,
    TINY,
    Killed,
    assert_same_run,
    build_experiment,
    configure,
    get_losses,
    kill_at,
    train,
    wait_until,
)

pytestmark = pytest.mark.slow

NOISY = [*TINY, "trainer.epochs=40", "trainer.patience=6"]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def kill_after_logging(epoch):
    """Return a `Run.append_record` that is killed between the record and the checkpoint."""
    log, (kill,) = Run.append_record, kill_at(epoch)

    def log_and_kill(run, record):
        log(run, record)
        kill(record)

    return log_and_kill


def test_run_directory_layout():
    run = train(*TINY)
    names = {path.name for path in run.directory.iterdir()} - {".lock"}
    assert names - {"seen.safetensors"} == {
        "config.yaml",
        "metrics.jsonl",
        "model.safetensors",
        "result.json",
        "run.json",
    }
    assert [record["epoch"] for record in run.history] == [1, 2, 3]
    assert {"train/seconds", "train/loss", "val/accuracy"} <= run.history[0].keys()
    best = run.history[run.result["best_epoch"] - 1]
    uncalibrated = train(*TINY, "task.calibrate=false").result  # calibration follows the best epoch
    assert uncalibrated["val"]["accuracy"] == best["val/accuracy"]
    assert {"metric", "best_epoch", "test", "versions", "device", "backend"} <= run.result.keys()
    assert train(*TINY, "trainer.test=false").result["test"] is None


@pytest.mark.parametrize("overrides", ["", "model=rgcn dataset=synthetic_hetero task=link"])
def test_same_seed_gives_same_run(overrides):
    first, second, other = (train(*TINY, *overrides.split(), f"seed={s}") for s in (1, 1, 2))
    assert_same_run(first, second)
    assert get_losses(first) != get_losses(other)


def test_early_stopping_tests_the_best_weights_once(monkeypatch):
    data, scored = synthetic(nodes=40, graphs=2), []
    monkeypatch.setattr(
        "gnnrun.training.trainer.evaluate", lambda *a, **k: scored.append(a[2]) or evaluate(*a, **k)
    )
    run = train(*NOISY, "trainer.weigh_loss=false", dataset=data)
    assert len(run.history) == run.result["best_epoch"] + 6 < 40
    assert scored.count(data.test) == 1
    loaded = Experiment.load(run.directory)
    for split in ("val", "test"):
        assert (
            evaluate(loaded.model, loaded.loader, data.splits[split]).get_all_metrics()
            == run.result[split]
        )


def test_held_out_graphs_change_nothing_in_training():
    data, other = synthetic(nodes=40, graphs=2), synthetic(nodes=55, seed=1)
    changed = replace(data, val=other.val, test=other.test)
    assert get_losses(train(*TINY, dataset=data)) == get_losses(train(*TINY, dataset=changed))


def test_learning_rate_schedule():
    config = configure("trainer.lr=2", "trainer.warmup=0.2", "trainer.schedule=cosine").trainer
    assert [config.get_learning_rate(progress) for progress in (0.1, 0.2, 0.6, 1)] == pytest.approx(
        [1, 2, 1, 0]
    )


def test_gradients_are_clipped():
    data = synthetic(nodes=40, graphs=1)
    experiment = Experiment.build(configure("trainer.clip=0.01"), data.schema)
    experiment.build_trainer(data).train_epoch(data.train, 1)
    norm = torch.nn.utils.get_total_norm([p.grad for p in experiment.model.parameters()])
    assert norm == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(
    "overrides",
    [
        "model.attention_dropout=0.2",
        "model=rgcn task=link model.edge_dropout=0.1",
        "model=rgcn trainer.optimizer=muon",
    ],
)
@pytest.mark.parametrize("between_log_and_save", [False, True])
def test_resumed_run_equals_uninterrupted_run(monkeypatch, overrides, between_log_and_save):
    settings = [*NOISY, *overrides.split()]
    uninterrupted = train(*settings)
    monkeypatch.setattr("gnnrun.training.trainer.SAVE_SECONDS", 0)
    for epoch in (
        1,
        len(uninterrupted.history) - 2,
        len(uninterrupted.history),
    ):  # the last two: patience is kept
        with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
            if between_log_and_save:
                patch.setattr(Run, "append_record", kill_after_logging(epoch))
            train(*settings, run_dir="run", observers=kill_at(epoch))
        with open("run/metrics.jsonl", "a") as file:
            file.write('{"epoch": 9')
    assert_same_run(train(*settings, run_dir="run"), uninterrupted)


class TransposedLayer(torch.nn.Module):
    """A user's layer whose weight is not contiguous."""

    def __init__(self, in_dim, out_dim):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(out_dim, in_dim).T)

    def forward(self, graph, x):
        return x @ self.weight


@pytest.mark.parametrize(
    "layer",
    [
        {"_target_": "dgl.nn.GATv2Conv", "num_heads": 2, "share_weights": True},
        {"_target_": "tests.training.test_trainer.TransposedLayer"},
    ],
)
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_shared_and_transposed_weights_are_saved_and_resumed(monkeypatch, cli, layer, optimizer):
    Path("model").mkdir()
    Path("model/custom.yaml").write_text(yaml.safe_dump(layer))
    monkeypatch.setattr("gnnrun.training.trainer.SAVE_SECONDS", 0)
    command = "--config-dir=.", "model=custom", f"trainer.optimizer={optimizer}", *TINY, NO_WANDB
    assert cli(*command, "run_dir=uninterrupted")[0] == 0
    with monkeypatch.context() as patch:
        patch.setattr(Run, "append_record", kill_after_logging(2))
        with pytest.raises(Killed):
            cli(*command, "run_dir=run")
    assert Run("run").checkpoint[1]["epoch"] == 1
    assert cli(*command, "run_dir=run")[0] == 0
    assert_same_run(Run("run"), Run("uninterrupted"))


def test_sigkill_at_any_moment():
    settings = ["dataset.nodes=200", "trainer.epochs=250", "trainer.patience=null"]
    run = Run("run")
    for epoch, delay in ((1, 0), (90, 0.013), (170, 0.031)):
        process = subprocess.Popen(
            [*COMMAND, *settings, NO_WANDB, "run_dir=run"], stdout=subprocess.DEVNULL
        )
        wait_until(lambda epoch=epoch: len(run.history) >= epoch, process)
        with pytest.raises(RunError, match="Another process"):
            train(*settings, run_dir="run")
        time.sleep(delay)
        process.kill()
        process.wait()
    saved = run.checkpoint[1]["epoch"]
    assert sum(record["train/seconds"] for record in run.history[saved:]) <= 1
    assert_same_run(train(*settings, run_dir="run"), train(*settings))


def test_finished_run_is_unchanged_and_conflicting_config_is_refused(tmp_path):
    before = read_files(train(*NOISY, run_dir="run").directory)
    train(*NOISY, run_dir="run", observers=kill_at(1))
    with pytest.raises(RunError, match=r"trainer\.lr=0\.01 there, 0\.5 here"):
        train(*NOISY, "trainer.lr=0.5", run_dir="run")
    with pytest.raises(RunError, match="data has changed"):
        train(*NOISY, run_dir="run", dataset=synthetic(features=3))
    assert read_files(Run("run").directory) == before


def test_directory_with_foreign_files_is_refused(tmp_path):
    (tmp_path / "config.yaml").write_text("foreign")
    with pytest.raises(RunError, match=r"config\.yaml would be overwritten"):
        train(*TINY, run_dir=tmp_path)
    assert read_files(tmp_path) == {tmp_path / "config.yaml": b"foreign"}


def test_a_loss_that_is_not_finite_ends_the_run_and_keeps_the_best_weights(monkeypatch):
    train_epoch = Trainer.train_epoch

    def train_with_nan_weights(trainer, graphs, epoch):
        if epoch == 3:
            next(trainer.model.parameters()).data.fill_(torch.nan)
        return train_epoch(trainer, graphs, epoch)

    monkeypatch.setattr(Trainer, "train_epoch", train_with_nan_weights)
    for _ in range(2):
        with pytest.raises(RunError, match="stopped being finite in epoch 3"):
            train(*TINY, run_dir="run")
    run = Run("run")
    assert (run.result["status"], run.result["test"], len(run.history)) == ("diverged", None, 2)
    assert all(weight.isfinite().all() for weight in run.weights.values())


@pytest.mark.parametrize("section", ["model", "dataset", "task"])
@pytest.mark.parametrize(
    "target", ["os.system", "gnnrun.models.gat.torch.load", "gnnrun.models.gat"]
)
def test_loading_builds_only_gnnruns_classes(section, target):
    run = train(*TINY, "trainer.epochs=1")
    config = run.config
    config[section]["_target_"] = target
    (run.directory / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(RunError, match=f"{target}, which gnnrun does not export"):
        Experiment.load(run.directory)


def test_damaged_or_newer_run_raises_error_with_cause():
    run = train(*TINY, "trainer.epochs=1")
    (run.directory / "model.safetensors").write_bytes(b"\x80\x04pickle")
    with pytest.raises(RunError, match=r"model\.safetensors is damaged"):
        Experiment.load(run.directory)
    (run.directory / "run.json").write_text(json.dumps(run.manifest | {"format": 99}))
    with pytest.raises(RunError, match="format 99"):
        Experiment.load(run.directory)


@pytest.mark.parametrize("overrides", ["trainer.batch_size=2", "model=rgcn task=link"])
def test_memory_stays_flat_over_a_hundred_epochs(overrides):
    used = {}

    def observe(record):
        if record["epoch"] in (20, 100):
            tensors = sum(type(value) is torch.Tensor for value in gc.get_objects())
            used[record["epoch"]] = tensors, psutil.Process().memory_info().rss

    gc.collect()
    settings = (
        "dataset.graphs=3",
        "dataset.nodes=200",
        "trainer.epochs=100",
        "trainer.patience=null",
    )
    train(*settings, *overrides.split(), observers=[observe])
    assert used[100][0] <= used[20][0] + 20
    assert used[100][1] - used[20][1] < 30e6


@pytest.mark.parametrize(
    "overrides", ["", "dataset.classes=2", "model=rgcn dataset=synthetic_hetero"]
)
def test_training_steps_do_not_read_the_loss(overrides):
    experiment, data = build_experiment(*TINY, "trainer.batch_size=1", *overrides.split())
    trainer, step_losses = experiment.build_trainer(data), []

    class DeviceLoss(torch.Tensor):
        def item(self):
            raise AssertionError("a step read its loss")

        __float__ = __bool__ = tolist = item

    def wrap_loss(module, inputs, loss):
        step_losses.append(float(loss.detach()))
        return loss.as_subclass(DeviceLoss)

    experiment.model.register_forward_hook(wrap_loss)
    record = trainer.train_epoch(data.train, 1)
    assert len(step_losses) == len(data.train) > 1
    assert record["train/loss"] == pytest.approx(sum(step_losses) / len(step_losses))
