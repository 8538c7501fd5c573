"""Complete runs on the device, compared with the same runs on the host."""

from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

import gnnrun
from gnnrun.config.experiment import load_dataset
from gnnrun.datasets import synthetic
from gnnrun.errors import ConfigError
from gnnrun.runs.run import Run
from gnnrun.storage.examples import GraphExamples
from gnnrun.storage.features import as_features
from tests.loaders.support import make_featureless_dataset
from tests.support import (
    NO_DROPOUT,
    NO_WANDB,
    Killed,
    build_experiment,
    configure,
    get_losses,
    kill_at,
    run_command,
    train,
)
from tests.system.test_distributed import build_torchrun_command

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*meta parameter")]
SMALL = [*NO_DROPOUT, "model.hidden=8", "trainer.epochs=2"]
SMALL += ["dataset.nodes=8", "dataset.graphs=1", "dataset.held_out=1"]
TYPED = "dataset=synthetic_hetero"


def make_sparse_dataset():
    data = synthetic(nodes=12, graphs=1, held_out=1, features=40)
    for (sample,) in data.splits.values():
        object.__setattr__(sample, "x", (as_features(sample.x[0].numpy() > 2),))
    return data


def make_edge_dataset():
    from tests.tasks.test_edge import make_payments

    settings = "dataset=tables task=edge dataset.label=bad dataset.featureless=vectors"
    edges = make_payments(rows=8)
    return load_dataset(configure(*settings.split(), "dataset.directed=true"), edges=edges)


def make_graph_dataset():
    data = synthetic(nodes=6, graphs=3, held_out=2, degree=2)
    for sample in data.train + data.val + data.test:
        sample.__dict__.update(examples=GraphExamples(sample.examples.y[:1]))
    return data


@pytest.mark.parametrize(
    ("settings", "data"),
    [
        ("model=gat task.consistency=1", None),
        ("model=gat model.attention=global", None),
        ("model=gat model.inputs=raw model.skip=identity", make_sparse_dataset),
        ("model=gcn task=graph trainer.batch_size=2", make_graph_dataset),
        ("model=sage model.aggregator=max loader=neighbor loader.fanout=2", None),
        ("model=nbfnet model.layers=2 model.epoch_links=2", None),
        ("model=gat task=edge task.steps_per_epoch=2 model.layers=1", make_edge_dataset),
        ("model=rgat task=edge task.steps_per_epoch=2 model.layers=1", make_edge_dataset),
        ("model=mlp task=link task.steps_per_epoch=2", None),
        ("model=rgcn model.inputs=one_hot model.skip=none", make_featureless_dataset),
        (
            f"model=rgcn {TYPED} task=link loader=neighbor task.steps_per_epoch=2 model.layers=1"
            " task.dropout=0 model.vectors=false",
            None,
        ),
        (f"model=rgat {TYPED} model.softmax=across model.layers=1", None),
        (f"model=rsage {TYPED} model.layers=1", None),
    ],
)
def test_every_model_and_task_trains_as_on_the_host(device, settings, data):
    on_device, on_host = (
        train(*SMALL, *settings.split(), f"device={name}", dataset=data and data())
        for name in ("auto", "cpu")
    )
    assert on_device.result["device"].startswith(device.type)
    assert get_losses(on_device) == pytest.approx(get_losses(on_host), rel=2e-3)
    assert on_device.history[0] == pytest.approx(
        on_host.history[0] | {"train/seconds": on_device.history[0]["train/seconds"]}, abs=0.02
    )


@pytest.mark.parametrize("settings", ["model=gat", f"model=rgcn {TYPED} task=link"])
def test_a_run_predicts_and_explains_the_same_on_either(device, settings):
    run_directory = train(*SMALL, "model.layers=1", "trainer.epochs=1", *settings.split()).directory
    on_device, on_host = gnnrun.load(run_directory), gnnrun.load(run_directory, device="cpu")
    assert on_device.experiment.model.encoder.device == device
    for query in (
        lambda r: r.predict(),
        lambda r: r.predict(embeddings=True),
        lambda r: r.explain(),
    ):
        pd.testing.assert_frame_equal(query(on_device), query(on_host), atol=1e-3)
    assert "<svg" in on_device.explain_page()


def test_a_killed_run_continues(device, monkeypatch):
    monkeypatch.setattr("gnnrun.training.trainer.SAVE_SECONDS", 0)
    settings = *SMALL, "model=gcn", "model.dropout=0.3", "model.layers=1"
    with pytest.raises(Killed):
        train(*settings, run_dir="run", observers=kill_at(1))
    assert get_losses(train(*settings, run_dir="run")) == pytest.approx(
        get_losses(train(*settings))
    )


def test_a_fixed_graph_and_its_inputs_move_once(device, monkeypatch):
    built, data = build_experiment(*SMALL, "model=rgcn", "model.layers=1", TYPED)
    trainer, moved, move = built.build_trainer(data), [], torch.Tensor.to
    monkeypatch.setattr(
        torch.Tensor,
        "to",
        lambda t, *a, **k: moved.append(t.is_cpu and a == (device,)) or move(t, *a, **k),
    )
    trainer.train_epoch(data.train, 1)
    assert any(moved)
    moved.clear()
    trainer.train_epoch(data.train, 2)
    assert not any(moved)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_without_a_gpu_cuda_is_refused_and_a_run_from_one_predicts():
    with pytest.raises(ConfigError, match="device=cuda needs a GPU"):
        train(*SMALL, "device=cuda")
    run = train(*SMALL)
    (run.directory / "config.yaml").write_text(yaml.safe_dump(run.config | {"device": "cuda"}))
    assert len(gnnrun.load(run.directory).predict()) == 24


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("settings", ["precision=bfloat16", "loader=neighbor", "loader=full"])
def test_learning_on_a_gpu(settings):
    assert train(settings, "trainer.epochs=20").result["test"]["accuracy"] > 0.7
    assert (
        train(settings, "trainer.epochs=3", dataset=make_featureless_dataset()).status == "finished"
    )


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_ranks_on_nccl():
    settings = *SMALL, "dataset.graphs=4", "trainer.batch_size=2"
    command = build_torchrun_command("--nproc-per-node=2", "-m", "gnnrun")
    assert run_command(*settings, NO_WANDB, "run_dir=two", command=command).returncode == 0
    assert get_losses(Run(Path("two"))) == pytest.approx(get_losses(train(*settings)), rel=1e-3)


def test_the_device_mixes_with_nothing_on_the_host(device):
    on_device, on_host = torch.ones(2).to(device), torch.ones(2)
    for error in (lambda: on_device + on_host, lambda: on_host[on_device.long()], on_device.numpy):
        with pytest.raises((AssertionError, RuntimeError, TypeError)):
            error()
