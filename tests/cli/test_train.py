import os
import pty
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gnnrun.config.compose import compose_config
from gnnrun.config.experiment import Experiment
from gnnrun.config.groups import CONFIG_DIR, GROUPS, list_choices
from gnnrun.config.schema import parse_config
from gnnrun.errors import RunError
from gnnrun.runs.run import Run
from tests.support import COMMAND, NO_WANDB, TINY, run_command

pytestmark = pytest.mark.slow

USER_LAYER = """
import torch
import dgl.function as fn

class Mean(torch.nn.Module):
    def __init__(self, in_dim, out_dim, gain: float = 1.0):
        super().__init__()
        self.linear, self.gain = torch.nn.Linear(in_dim, out_dim), gain

    def forward(self, graph, x):
        with graph.local_scope():
            graph.ndata["x"] = x
            graph.update_all(fn.copy_u("x", "m"), fn.mean("m", "x"))
            return self.gain * self.linear(graph.ndata["x"])
"""


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def test_help_lists_choices_and_imports_no_slow_library():
    done = run_command("--help", command=[sys.executable, "-X", "importtime", "-m", "gnnrun"])
    assert all(choice in done.stdout for group in GROUPS for choice in list_choices(group))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "gnnrun.cli" in imported
    assert not imported & {"torch", "dgl", "numba", "wandb", "hydra", "numpy"}


@pytest.mark.parametrize("choice", [f"{g}={c}" for g in GROUPS[:4] for c in list_choices(g)])
def test_every_choice_composes(choice):
    group, name = choice.split("=")
    required = ["dataset.folder=somewhere"] if name == "arrays" else []
    config = parse_config(compose_config([choice, *required]))
    assert config.to_dict()[group]["name"] == name
    assert (
        parse_config(yaml.safe_load(yaml.safe_dump(config.to_dict(), sort_keys=False))).to_dict()
        == config.to_dict()
    )


@pytest.mark.parametrize(
    "path", sorted(CONFIG_DIR.glob("recipe/*/*-*-*.yaml")), ids=lambda p: p.stem
)
def test_every_recipe_applies_and_overrides_take_precedence(path):
    model, dataset, task = path.stem.split("-")
    pair = [f"model={model}", f"dataset={dataset}", f"task={task}"]
    recipe, general = (
        compose_config([*pair, f"recipe={name}"]) for name in (path.parent.name, "none")
    )
    assert (recipe["model"], recipe["trainer"]) != (general["model"], general["trainer"])
    typed = parse_config(compose_config([*pair, f"recipe={path.parent.name}", "trainer.epochs=7"]))
    assert typed.trainer.epochs == 7
    assert (
        compose_config([*pair, f"recipe={path.parent.name}", "trainer=default"])["trainer"]
        == general["trainer"] | (compose_config(["trainer=default"])["trainer"])
    )


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("modle=gat", "Did you mean model"),
        ("model=gta", "Did you mean gat"),
        ("dataset=corra", "Did you mean cora"),
        ("model.hiden=3", "Did you mean model.hidden"),
        ("+model.hiden=3", "no setting model.hiden"),
        ("epochs=3", "Did you mean trainer.epochs"),
        ("model.attention=globl", "Did you mean global"),
        ("backend=gpu", "Choose from auto, dgl"),
        ("trainer.epochs=0", "trainer.epochs=0 is not valid"),
        ("trainer.lr=fast", "trainer.lr=fast is not valid"),
        ("model.dropout=1", "less than 1"),
        ("seed=1,2", "add -m"),
        ("model=gat,gcn", "add -m"),
        ("dataset.edges=e.csv", "add dataset=tables"),
        ("recipe=paper", "no recipe=paper for gat-synthetic-node"),
        ("model._target_=no.Such", "Can't load model._target_ no.Such"),
        ("trian", "Did you mean train"),
        ("seed=1 seed", "Expected key=value"),
        ("--nonsense", "unrecognized"),
        ("--model.hiden=3", "Did you mean model.hidden"),
        ("-m seed=0,-1", "seed=-1 is not valid"),
        ("-m model=gat,gta", "Did you mean gat"),
    ],
)
def test_invalid_command_prints_one_line_and_writes_nothing(cli, typed, expected):
    code, out, error = cli(*typed.split())
    assert (code, out, error.count("\n")) == (1, "", 1)
    assert expected in error
    assert not os.listdir()


@given(
    st.text("ab7=,[](){}#'\" \\é治-.:", min_size=1).filter(
        lambda t: t[0] + t[-1] not in ("''", '""')
    )
)
def test_paths_and_names_are_parsed_verbatim(text):
    config = compose_config(
        [f"run_dir={text}", f"wandb.name={text}", "task=link", f"task.relation={text}"]
    )
    assert config["run_dir"] == config["wandb"]["name"] == config["task"]["relation"] == text


def test_wandb_agent_arguments_reach_the_config():
    config = parse_config(
        compose_config(["trainer.clip=None", "trainer.lr=1e-05", "model.skip=['none', 'linear']"])
    )
    assert (config.trainer.clip, config.trainer.lr) == (None, 1e-5)
    assert config.encoder.skip == ["none", "linear"]


def test_overrides_accept_leading_dashes(cli):
    _, out, _ = cli("--cfg=job", "--model=gcn", "--trainer.lr=1e-05", "--config-name=config")
    config = yaml.safe_load(out)
    assert (config["model"]["name"], config["trainer"]["lr"]) == ("gcn", 1e-5)


def test_headers_types_and_example_files_are_parsed_verbatim():
    texts = {"src_type": "007", "dst_type": "true", "examples": "a,b.csv", "text_model": "me/a@1"}
    lists = ["dataset.node_header=[01,size (m)]", "dataset.edge_header=[true, 1e3]"]
    typed = [f"dataset.{key}={text}" for key, text in texts.items()]
    dataset = compose_config(["dataset=tables", *typed, *lists])["dataset"]
    assert texts.items() <= dataset.items()
    assert (dataset["node_header"], dataset["edge_header"]) == (["01", "size (m)"], ["true", "1e3"])


def test_printed_command_resumes_the_run(cli):
    _, out, _ = cli(*TINY, NO_WANDB)
    assert "test  accuracy" in out
    command = shlex.split(out.splitlines()[0].partition(": ")[2])
    assert "already ended" in cli(*command[3:])[1]
    assert len(os.listdir("runs")) == 1


def test_grid_names_job_directories_and_resumes(cli):
    grid = "-m", *TINY, NO_WANDB, "model=gat,gcn", "seed=0,1", "run_dir=données/a=b,c"
    assert cli(*grid)[0] == 0
    for model in ("gat", "gcn"):
        run = Run(f"données/a=b,c/model={model},seed=1")
        assert (run.config["model"]["name"], run.config["seed"], len(run.history)) == (model, 1, 3)
    assert cli(*grid)[1].count("already ended") == 4
    assert os.listdir() == ["données"]


@pytest.mark.parametrize(
    "model",
    [
        "_target_: user_layer.Mean\ngain: 2",
        "_target_: dgl.nn.SAGEConv\naggregator_type: mean",
        "_target_: dgl.nn.GATv2Conv\nnum_heads: 2",
    ],
)
def test_user_configs_and_layers_train_and_need_trust(cli, monkeypatch, tmp_path, model):
    monkeypatch.syspath_prepend(tmp_path)
    write_file("user_layer.py", USER_LAYER)
    write_file("conf/model/custom.yaml", model)
    write_file("conf/trainer/short.yaml", "epochs: 2")
    typed = "--config-dir", "conf", "model=custom", "trainer=short", "dataset.nodes=40", NO_WANDB
    assert cli(*typed, "run_dir=run")[0] == cli("-m", *typed, "seed=0,1", "run_dir=grid")[0] == 0
    assert len(Run("run").history) == 2
    with pytest.raises(RunError, match="trust=true"):
        Experiment.load("run")
    assert Experiment.load("run", trust=True).config.layer.name == "custom"


def test_user_file_with_builtin_name_is_rejected(cli):
    write_file("conf/model/gat.yaml", "heads: 2")
    assert "conf/model/gat.yaml has a built-in file's name" in cli("--config-dir=conf")[2]


def test_terminal_shows_progress_bar():
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    process = subprocess.Popen([*COMMAND, *TINY, NO_WANDB], stdout=terminal, env=environment)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # raised when the terminal's other end closes
        while chunk := os.read(reader, 4096):
            shown += chunk
    assert process.wait() == 0
    assert "━" in shown.decode()
    assert b"run directory" in shown
