"""Run directories of earlier formats, used only through the command line and the public API."""

import json
from pathlib import Path

import pandas as pd
import pytest
import yaml

import gnnrun

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("stored")]


def list_cases(names_by_format):
    cases = [(key, name) for key, names in names_by_format.items() for name in names.split()]
    return pytest.mark.parametrize(("stored_format", "name"), cases)


FINISHED = list_cases(
    {
        1: "node multilabel link link_with_label graph number synthetic",
        2: "node link directed_link nbfnet edge timed_edge timed_link linked_tables graph",
    }
)
KILLED = list_cases({1: "killed_node killed_link killed_neighbor", 2: "killed_node killed_link"})
EACH_FORMAT = pytest.mark.parametrize("stored_format", [1, 2])
KILLED_AT = 4


def read_file(path):
    text = Path(path).read_text()
    return yaml.safe_load(text) if path.endswith(".yaml") else json.loads(text)


def read_history(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def get_command(name):
    return read_file("commands.json")[name]


def run_command(cli, *arguments):
    code, output, error = cli(*arguments)
    assert code == 0, error
    return output


@FINISHED
def test_stored_run_predicts_recorded_values(cli, name):
    run_command(cli, "predict", f"run=runs/{name}", "output=actual.csv")
    expected = pd.read_csv(f"expected/{name}.csv")
    pd.testing.assert_frame_equal(pd.read_csv("actual.csv")[expected.columns], expected, atol=1e-4)


@FINISHED
def test_stored_run_evaluates_to_recorded_metrics(name):
    actual, expected = gnnrun.load(f"runs/{name}").evaluate(), read_file(f"expected/{name}.json")
    assert actual["metric"] == expected["metric"]
    for split in ("val", "test"):
        metrics = {metric: actual[split][metric] for metric in expected[split]}
        assert metrics == pytest.approx(expected[split], abs=1e-4)


@list_cases({1: "node link_with_label sweep", 2: "node link edge timed_edge sweep"})
def test_repeating_finished_command_changes_no_file(cli, name):
    def read_files():
        paths = filter(Path.is_file, Path("runs", name).rglob("[!.]*"))
        return {path: path.read_bytes() for path in paths}

    before = read_files()
    run_command(cli, *get_command(name))
    assert read_files() == before


@KILLED
def test_killed_run_resumes_with_same_command(cli, name):
    paths = [Path("runs", name, file) for file in ("run.json", "config.yaml")]
    before = [path.read_text() for path in paths]
    run_command(cli, *get_command(name))
    assert gnnrun.load(f"runs/{name}").result["status"] == "finished"
    assert [path.read_text() for path in paths] == before

    resumed = read_history(f"runs/{name}/metrics.jsonl")
    uninterrupted = read_history(f"expected/{name}.jsonl")
    for key in ("epoch", "train/lr", "train/examples", "train/loss"):
        expected = [record[key] for record in uninterrupted]
        assert [record[key] for record in resumed] == pytest.approx(expected, rel=1e-3), key


@EACH_FORMAT
def test_killed_sweep_resumes_with_same_command(cli):
    run_command(cli, *get_command("killed_sweep"))
    record = read_file("runs/killed_sweep/sweep.json")
    assert len(record["trials"]) == 4
    assert {trial["status"] for trial in record["trials"]} <= {"finished", "pruned"}
    assert record["best"]["test"]
    first, last = (read_file(f"runs/killed_sweep/trial-00{n}/config.yaml") for n in (0, 3))
    for key in first["trainer"].keys() - {"lr", "weight_decay"}:
        assert last["trainer"][key] == first["trainer"][key]


@pytest.mark.parametrize("stored_format", [2])
def test_best_config_of_stored_sweep_trains_same_model(cli):
    best = ["--config-dir", "runs/sweep", "--config-name", "best"]
    run_command(cli, *best, "seed=1000", "run_dir=retrained")
    actual, expected = "retrained", "runs/sweep/best/seed=1000"
    assert gnnrun.load(actual).result["epochs"] == gnnrun.load(expected).result["epochs"]
    assert read_file("retrained/run.json")["format"] > 1
    stored, current = read_file(f"{expected}/config.yaml"), read_file("retrained/config.yaml")
    for section in ("model", "task", "loader", "trainer"):
        assert stored[section].items() <= current[section].items()
    first, second = (read_history(f"{run}/metrics.jsonl")[0] for run in (actual, expected))
    assert first["train/examples"] == second["train/examples"]


@EACH_FORMAT
def test_report_reads_every_stored_run(cli):
    for directory in ("runs", "runs/sweep"):
        run_command(cli, "report", f"runs={directory}", "output=report.html")
        assert "1 unreadable" not in Path("report.html").read_text()


@pytest.mark.parametrize("stored_format", [1])
def test_report_pools_stored_run_with_new_seed(cli):
    Path("pair").mkdir()
    Path("runs/synthetic").rename("pair/stored")
    Path("conf").mkdir()
    Path("conf/complete.yaml").write_text(yaml.safe_dump(gnnrun.load("pair/stored").run.config))
    run_command(cli, "--config-dir=conf", "--config-name=complete", "seed=1", "run_dir=pair/new")
    run_command(cli, "report", "runs=pair", "output=report.html")
    assert "2 finished" in Path("report.html").read_text()


@pytest.mark.parametrize("stored_format", [1])
def test_killed_run_on_data_frames_resumes_with_same_call():
    nodes, edges = (pd.read_csv(f"tables/{name}.csv") for name in ("papers", "cites"))
    overrides = ["dataset.label=topics", "dataset.validation=0.2"]
    overrides += ["model.hidden=8", "trainer.epochs=8", "wandb.mode=disabled"]
    before = read_history("runs/killed_frames/metrics.jsonl")[: KILLED_AT - 1]
    trained = gnnrun.train([*overrides, "run_dir=runs/killed_frames"], nodes=nodes, edges=edges)
    assert (trained.result["status"], trained.result["epochs"]) == ("finished", 8)
    assert read_history("runs/killed_frames/metrics.jsonl")[: KILLED_AT - 1] == before


@pytest.mark.parametrize("stored_format", [1])
def test_killed_grid_resumes_with_same_command(cli):
    assert "2 finished" in run_command(cli, *get_command("killed_grid"))
    extended = [word.replace("seed=0,1", "seed=0,1,2") for word in get_command("killed_grid")]
    assert "An earlier release began some of these runs" in run_command(cli, *extended)


@list_cases({1: "killed_node killed_sweep"})
def test_omitted_setting_takes_stored_value(cli, name):
    """Omitting a setting from the command is equivalent to a change of its default."""
    command = [word for word in get_command(name) if not word.startswith("trainer.epochs=")]
    run_command(cli, *command)
    run = "runs/killed_node" if name == "killed_node" else "runs/killed_sweep/best/seed=1000"
    assert gnnrun.load(run).result["epochs"] == {"killed_node": 8, "killed_sweep": 12}[name]


@EACH_FORMAT
@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("killed_node", "trainer.clip=5", "trainer.clip=1.0 there, 5.0 here"),
        ("killed_node", "loader=neighbor", "loader.name=full there, neighbor here"),
        ("killed_node", "recipe=none", "recipe=tuned there, none here"),
        ("killed_sweep", "trainer.clip=5", "trainer.clip=1.0 there, 5 here"),
        ("killed_sweep", "sweep.seeds=2", "sweep.seeds=1 there, 2 here"),
        ("killed_sweep", "model.dropout=0.1,0.2", "space.model.dropout="),
    ],
)
def test_override_that_conflicts_with_stored_config_is_rejected(cli, name, override, message):
    code, _, error = cli(*get_command(name), override)
    assert code == 1
    assert message in error


@EACH_FORMAT
def test_stored_target_is_not_built_unless_command_names_it(cli):
    path = Path("runs/killed_node/config.yaml")
    path.write_text(path.read_text().replace("gnnrun.models.GAT", "builtins.print"))
    assert "model._target_=builtins.print there" in cli(*get_command("killed_node"))[2]
