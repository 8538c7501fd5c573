"""Real ``torchrun`` jobs on gloo, over loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

import gnnrun
from gnnrun.loaders import layerwise_inference
from gnnrun.runs.run import Run
from tests.support import (
    NO_DROPOUT,
    NO_WANDB,
    assert_same_run,
    get_losses,
    run_command,
    train,
    wait_until,
)

SHARED = [*NO_DROPOUT, "model.hidden=8", "trainer.epochs=3", "device=cpu"]
SHARED += ["model.labels=false"]  # as with dropout, each rank draws the labels that are inputs
SAMPLED = ["loader=neighbor", "loader.fanout=-1"]
SYNTHETIC = "dataset.nodes=41"
TABLES = ["dataset=tables", "dataset.edges=edges.csv"]
NODE_LABELS = [*TABLES, "dataset.nodes=nodes.csv", "dataset.label=community"]
# Shards are uneven throughout: odd numbers of graphs and examples, and steps with an empty shard.
JOBS = {
    "graphs": [SYNTHETIC, "dataset.graphs=7", "dataset.held_out=3", "trainer.batch_size=3"],
    "one_held_out": [SYNTHETIC, "model=gcn", "dataset.held_out=1", "trainer.batch_size=4"],
    "nodes": [*SAMPLED, SYNTHETIC, "dataset.graphs=1", "loader.batch_size=2"],
    "typed": [
        *SAMPLED,
        SYNTHETIC,
        "model=rgcn",
        "dataset=synthetic_hetero",
        "loader.batch_size=15",
    ],
    "links": [*SAMPLED, SYNTHETIC, "task=link", "dataset.graphs=1", "task.negatives=9"],
    "paths": [
        "model=nbfnet",
        "model.layers=2",
        "model.epoch_links=30",
        "loader=neighbor",
        SYNTHETIC,
    ],
    "edges": [*SAMPLED, "dataset=tables", "dataset.edges=payments.csv", "dataset.label=fraud"],
    "consistency": [*SAMPLED, *NODE_LABELS, "dataset.nodes=few_labels.csv", "task.consistency=2"],
    "embeddings": [*SAMPLED, *NODE_LABELS, "model=sage", "loader.batch_size=75"],
}
JOBS["edges"] += ["task=edge", "task.steps_per_epoch=2"]
JOBS["consistency"] += ["loader.batch_size=7"]
JOBS["paths"] += ["dataset.graphs=1"]
SCRIPT = """
import json, os, time, gnnrun
from pathlib import Path
from gnnrun.system import distributed
from tests.system.test_distributed import JOBS, run_job, train, train_with_label_inputs

with distributed.join_process_group():
    rank = distributed.get_rank()
    for name in JOBS:
        run_job(name, f"{name}-{rank}")
    train("task=link", "dataset.graphs=3", "trainer.epochs=1", run_dir="graph-links")
    train_with_label_inputs(f"labels-{rank}")
    errors = []
    for settings in (["dataset.graphs=1"], [f"seed={rank}"], ["seed=7"]):
        try:
            train(*settings, run_dir="graphs-0" if settings == ["seed=7"] else "rejected")
        except gnnrun.errors.UserError as error:
            errors.append(str(error))
    Path(f"errors-{rank}").write_text(json.dumps(errors))

Path(f"disk-{rank}").mkdir()
os.chdir(f"disk-{rank}")
for seed in range(3):
    time.sleep(0.5 * (rank == 0))
    trained = gnnrun.train({"seed": seed, "trainer.epochs": 1, "wandb.mode": "disabled"})
assert rank != 0 or len(trained.predict())
"""


def write_tables():
    """Write four featureless communities, and 61 payments with random labels."""
    rng = np.random.default_rng(0)
    src, dst = rng.integers(300, size=(2, 1500))
    dst = np.where(rng.random(1500) < 0.9, dst - dst % 4 + src % 4, dst)
    pd.DataFrame({"src": src, "dst": dst}).to_csv("edges.csv", index=False)
    nodes = pd.DataFrame({"id": range(300), "community": np.tile(list("abcd"), 75)})
    nodes.to_csv("nodes.csv", index=False)
    nodes.assign(community=nodes.community[:60]).to_csv("few_labels.csv", index=False)
    payments = {"src": src[:61] % 20, "dst": dst[:61] % 20, "amount": rng.random(61)}
    pd.DataFrame(payments | {"fraud": rng.integers(2, size=61)}).to_csv("payments.csv", index=False)


def run_job(name, run_dir):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layerwise_inference, "CHUNK_SIZE", 3000)
        return train(*SHARED, *JOBS[name], run_dir=run_dir)


def train_with_label_inputs(run_dir):
    overrides = [*NODE_LABELS, NO_WANDB, "device=cpu", "loader=neighbor", "loader.batch_size=45"]
    gnnrun.train([*overrides, "trainer.epochs=15", f"run_dir={run_dir}"])


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def build_torchrun_command(*options):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        rendezvous = "--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"
    return [sys.executable, "-m", "torch.distributed.run", *rendezvous, *options]


@pytest.mark.slow
def test_two_ranks_equal_one_and_only_rank0_writes():
    write_tables()
    Path("jobs.py").write_text(SCRIPT)
    process = run_command("jobs.py", command=build_torchrun_command("--nproc-per-node=2"))
    assert process.returncode == 0, process.stderr
    for name in JOBS:
        one, two = run_job(name, f"{name}-single"), Run(f"{name}-0")
        assert not Path(f"{name}-1").exists()
        assert get_losses(two) == pytest.approx(get_losses(one), rel=1e-4), name
        torch.testing.assert_close(two.weights, one.weights, atol=2e-3, rtol=0)
        for split in ("val", "test"):
            assert two.result[split] == pytest.approx(one.result[split], abs=1e-3), name
        assert two.history[0]["train/examples"] == one.history[0]["train/examples"]
        assert two.result["ranks"] == 2
    assert Run("graph-links").result["status"] == "finished"
    assert Run("labels-0").config["model"]["labels"] is True
    assert Run("labels-0").result["test"]["accuracy"] > 0.9
    for rank in (0, 1):
        unshardable, mismatch, conflict = json.loads(Path(f"errors-{rank}").read_text())
        assert "Set loader=neighbor" in unshardable
        assert "seed=1 there, 0 here" in mismatch
        assert "holds a run with another config" in conflict
    assert not Path("rejected").exists()


@pytest.mark.slow
def test_two_machines_stop_when_a_rank_dies_and_resume(tmp_path):
    job = ["-m", "gnnrun", "loader=neighbor", "dataset.graphs=1", "model.hidden=8"]
    job += ["trainer.epochs=150", "trainer.patience=null", "wandb.mode=offline"]

    def start_agents(run_dir):
        command, agents = build_torchrun_command("--nnodes=2", "--nproc-per-node=1"), []
        for rank in (0, 1):  # each machine has a separate disk and an empty home directory
            (home := tmp_path / f"machine{rank}").mkdir(exist_ok=True)
            options = {"cwd": home, "env": os.environ | {"HOME": str(home)}, "text": True}
            agents.append(
                subprocess.Popen(
                    [*command, f"--node-rank={rank}", *job, f"run_dir={run_dir}"],
                    stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options,
                )
            )  # fmt: skip
        return agents

    def wait_for_agents(agents):
        return [(agent.communicate(timeout=120)[0], agent.returncode) for agent in agents]

    run, agents = Run("machine0/run"), start_agents("run")
    wait_until(lambda: (run.directory / "checkpoint.safetensors").exists(), agents[0])
    psutil.Process(agents[1].pid).children()[0].kill()
    (output, first), (_, second) = wait_for_agents(agents)
    assert first != 0
    assert second != 0
    assert "error: Rank 0 lost its connection to another rank" in output
    assert run.result is None

    for run_dir in ("run", "uninterrupted"):
        (rank0_output, first), (rank1_output, second) = wait_for_agents(start_agents(run_dir))
        assert (first, second) == (0, 0), rank0_output + rank1_output
        assert "best epoch" in rank0_output
        assert "epoch" not in rank1_output
    assert_same_run(run, Run("machine0/uninterrupted"))
    assert len(list(Path("machine0/uninterrupted").glob("wandb/offline-run-*"))) == 1
    assert not list(Path("machine1").glob("*"))


@pytest.mark.parametrize("command", ["sweep", "-m"])
def test_other_commands_are_rejected_under_torchrun(command, cli, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "without torchrun" in cli(command, NO_WANDB)[2]
