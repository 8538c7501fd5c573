import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

import gnnrun
from gnnrun.config.configure import load_config
from gnnrun.config.groups import COMPONENTS
from gnnrun.errors import UserError
from gnnrun.runs.run import Run
from gnnrun.system.dotted import flatten_dict
from scripts.reproduce import ROWS
from tests.preprocessing.tables.support import write_file
from tests.support import NO_WANDB, ROOT, build_experiment


def read_code_blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_shell_blocks(page, cli):
    shutil.copytree(ROOT / "examples", "examples")
    for command in "".join(read_code_blocks(page, "sh")).replace("\\\n", "").splitlines():
        code, _, error = cli(*shlex.split(command.removeprefix("python -m gnnrun")))
        assert code == 0, error


@pytest.mark.parametrize("page", ["README.md", "docs/scaling.md"])
def test_shell_blocks_train_one_run(page, cli):
    run_shell_blocks(page, cli)
    assert [Run(directory).status for directory in Path("runs").glob("*/")] == ["finished"]


def test_every_command_shown_composes():
    """Each override reaches the typed config, also in commands that need a download."""
    pages = "\n".join(page.read_text() for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    pattern = r"-m gnnrun ((?:[\w.]+=[^\s,`]+ ?)+)(?:$|`)(?:\n +error: (.*))?"
    commands = re.findall(pattern, pages, re.MULTILINE)
    assert len(commands) > 3
    for command, shown_error in {*commands, *((row.overrides, "") for row in ROWS.values())}:
        if shown_error:
            with pytest.raises(UserError, match=re.escape(shown_error)):
                load_config(command.split())
            continue
        values = flatten_dict(load_config(command.split()).to_dict())
        for key, text in (override.split("=", 1) for override in command.split()):
            actual = values[f"{key}.name" if key in COMPONENTS else key]
            assert str(actual) == text or actual == yaml.safe_load(text), (
                f"{command}: {key} is {actual}"
            )


@pytest.mark.slow
def test_tutorial_commands_and_python_agree(cli):
    run_shell_blocks("docs/tutorial.md", cli)
    gat, mlp = (Run(f"runs/compare/model={name},seed=0").result["test"] for name in ("gat", "mlp"))
    assert gat["accuracy"] > mlp["accuracy"]
    assert "E0501" in Path("runs/why.html").read_text()
    payments, flagged = pd.read_csv("examples/payments.csv"), pd.read_csv("runs/flagged.csv")
    assert flagged.transfer_id.equals(payments.transfer_id)
    assert set(flagged.prediction[payments.fraud.isna()]) == {"yes", "no"}
    assert Run("runs/fraud").result["test"]["auroc"] > 0.85
    names = {}
    exec(read_code_blocks("docs/tutorial.md", "python")[0], names)
    pd.testing.assert_frame_equal(
        names["predictions"], pd.read_csv("runs/teams.csv"), check_dtype=False
    )


@pytest.mark.slow
def test_time_example_predicts_next_month(cli):
    run_shell_blocks("docs/time.md", cli)
    assert read_code_blocks("docs/time.md", "yaml") == [
        Path("examples/conf/dataset/shop.yaml").read_text()
    ]
    assert Run("runs/shop").result["test"]["auroc"] > 0.85
    july = pd.read_csv("runs/july.csv")
    assert july.id.tolist() == pd.read_csv("examples/shop/customers.csv").customer_id.tolist()
    assert set(july.time) == {"2025-07-01 00:00:00"}
    assert "orders" in Path("runs/why.html").read_text()


def test_file_per_relation_example_loads(cli):
    Path("conf/dataset").mkdir(parents=True)
    write_file("conf/dataset/clinic.yaml", read_code_blocks("docs/tables.md", "yaml")[0])
    write_file("drugs.csv", "id,mass\n1,0.5\n2,7\n")
    write_file("diseases.csv", "code\n1\n2\n")
    for name in ("treats", "targets", "causes"):
        write_file(f"{name}.csv", "src,dst\n1,2\n2,1\n1,1\n")
    code, out, error = cli(
        "inspect", "--config-dir=conf", "dataset=clinic", "task=link", "task.relation=treats"
    )
    assert code == 0, error
    assert re.search(r"targets +drug +protein +3 ", out)


def test_layer_example_runs(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    write_file(
        "my_layers.py",
        "import torch, gnnrun\n" + read_code_blocks("docs/architecture.md", "python")[0],
    )
    built, data = build_experiment("model=mlp", "model._target_=my_layers.Mean", "+model.gain=2")
    assert built.model.encoder(built.loader.make_batch(data.val[0])).shape == (400, 6)


def test_edge_feature_layer_example_trains_and_needs_trust(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    write_file(
        "edge_layers.py",
        "import torch, gnnrun\n" + read_code_blocks("docs/architecture.md", "python")[1],
    )
    edges = pd.read_csv(ROOT / "examples/payments.csv")[:300]
    settings = [NO_WANDB, "task=edge", "dataset.label=fraud", "trainer.epochs=1", "run_dir=gated"]
    gnnrun.train([*settings, "model=mlp", "model._target_=edge_layers.Gated"], edges=edges)
    with pytest.raises(UserError, match="trust"):
        gnnrun.load("gated").predict(edges=edges)
    assert len(gnnrun.load("gated", trust=True).predict(edges=edges)) == len(edges)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_relative_links_resolve(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()
