"""The real client: offline, read back with W&B's own reader; and online, against loopback."""

import json
import os
import shlex
import sys
from pathlib import Path

import psutil
import pytest
import wandb
from click.testing import CliRunner
from safetensors.torch import load_file
from wandb.cli.cli import cli as wandb_command

import gnnrun
from gnnrun.runs.run import Run
from gnnrun.tracking.session import has_credentials, open_session
from tests.support import (
    TINY,
    Killed,
    build_experiment,
    filter_records,
    kill_at,
    merge_summaries,
    read_wandb_records,
    run_command,
    serve_http,
    train,
)
from tests.tracking.wandb_server import KEY, WandbServer

pytestmark = pytest.mark.slow

ONLINE = [*TINY, "wandb.mode=auto", "wandb.artifact=false"]  # the fake server stores no artifacts


@pytest.fixture
def server(monkeypatch):
    """W&B's server, on a port, and a key for it as `wandb login` stores one."""
    fake = WandbServer()
    with serve_http(fake.handler) as address:
        monkeypatch.setenv("WANDB_BASE_URL", address)
        for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_DIR"):
            monkeypatch.setenv(name, os.getcwd())
        Path("netrc").write_text(f"machine {address[7:]} login user password {KEY}")
        yield fake
        wandb.teardown()


def test_run_without_key_or_home_is_logged_offline():
    Path("not-a-directory").touch()
    environment = {k: v for k, v in os.environ.items() if k not in ("WANDB_CONFIG_DIR", "NETRC")}
    names = "wandb.project=p", "wandb.entity=e", "wandb.group=007", "wandb.name=治疗 a=b"
    home = {"HOME": os.path.abspath("not-a-directory")}
    process = run_command(
        *TINY, *names, "wandb.tags=[a,b]", "run_dir=run", env=environment | home, input=""
    )
    assert (process.returncode, process.stderr) == (0, "")
    (line,) = [line for line in process.stdout.splitlines() if "W&B" in line]
    assert Path(line.partition("wandb sync ")[2]).parent == Path("run/wandb")

    run, records = Run("run"), read_wandb_records("run")
    (started,) = filter_records(records, "run")
    assert [started[key] for key in ("project", "entity", "run_group", "display_name", "tags")] == [
        *("p", "e", "007", "治疗 a=b"),
        ["a", "b"],
    ]
    assert started["config"]["update"]["model"] == run.config["model"]
    for logged, record in zip(filter_records(records, "history"), run.history, strict=False):
        assert record.items() <= logged["item"].items()
    assert merge_summaries(records)["test/accuracy"] == run.result["test"]["accuracy"]
    assert merge_summaries(records)["val/accuracy"] == run.result["val"]["accuracy"]
    (artifact,) = [a for a in filter_records(records, "artifact") if a["type"] == "model"]
    assert [file["path"] for file in artifact["manifest"]["contents"]] == ["model.safetensors"]


def test_artifact_holds_no_training_label_or_id_hash(cli):
    one_graph = "dataset.graphs=1", "dataset.held_out=0", "trainer.test=false"
    assert cli(*TINY, *one_graph, "model.labels=true", "run_dir=run")[0] == 0
    (artifact,) = [
        a for a in filter_records(read_wandb_records("run"), "artifact") if a["type"] == "model"
    ]
    (file,) = artifact["manifest"]["contents"]
    stored, uploaded = load_file("run/model.safetensors"), load_file(file["local_path"])
    omitted = {name.removeprefix("encoder.known.") for name in stored.keys() - uploaded.keys()}
    assert omitted == {"hashes"}
    assert not load_file("run/labels.safetensors").keys() & stored.keys()
    assert not [name for name in uploaded if name.endswith(("labels.y", "labels.is_labelled"))]
    assert all(tensor.equal(stored[name]) for name, tensor in uploaded.items())


def test_grid_jobs_are_finished_runs_with_exit_codes(cli):
    code, _, error = cli(
        "-m", *TINY, "trainer.lr=0.01,1e30,0.02", "model.norm=none", "run_dir=grid"
    )
    assert code == 1
    assert "stopped being finite" in error
    directories = sorted(Path("grid").glob("trainer.lr=*"))
    assert [Run(directory).result["status"] for directory in directories] == ["finished"] * 2 + [
        "diverged"
    ]
    records = [read_wandb_records(directory) for directory in directories]
    assert [filter_records(r, "exit")[0].get("exit_code", 0) for r in records] == [0, 0, 1]
    started = [filter_records(r, "run")[0] for r in records]
    assert len({run["run_id"] for run in started}) == 3
    assert [(run["run_group"], run["display_name"]) for run in started] == [
        ("grid", directory.name) for directory in directories
    ]


def test_resumed_offline_run_logs_each_epoch_once(monkeypatch):
    monkeypatch.setattr("gnnrun.training.trainer.SAVE_SECONDS", 0)
    with pytest.raises(Killed):
        train(*TINY, run_dir="run", observers=kill_at(2))
    train(*TINY, "wandb.mode=offline", run_dir="run")
    logged = [part["item"] for part in filter_records(read_wandb_records("run"), "history")]
    assert [item["epoch"] for item in logged if "train/loss" in item] == [1, 2, 3]


def test_shared_mode_logs_to_existing_run(server, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "shared")
    monkeypatch.setenv("WANDB_RUN_ID", "common")
    modes, init = [], wandb.init
    monkeypatch.setattr(wandb, "init", lambda **k: modes.append(k["mode"]) or init(**k))
    train(*ONLINE)
    assert (modes, server.get_epochs("common")) == (["shared"], [1, 2, 3])


@pytest.mark.parametrize("mode", ["offline", "online"])
def test_database_password_reaches_no_file_and_no_request(server, monkeypatch, mode):
    urls = "postgresql://u:s3cret@x@127.0.0.1/db", "postgresql://u@127.0.0.1/db?password=s3cret&a=b"
    argv = ["gnnrun", "sweep", "seed=123", *(f"sweep.storage={url}" for url in urls)]
    monkeypatch.setattr(sys, "argv", argv)
    train(*ONLINE, f"wandb.mode={mode}")
    contents = [path.read_bytes() for path in Path().rglob("*") if path.is_file()] + server.bodies
    assert any(b"seed=123" in content for content in contents)
    assert not any(b"s3cret" in content for content in contents)
    assert sys.argv is argv


def test_auto_mode_obeys_environment(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert not (train(*TINY, "wandb.mode=auto").directory / "wandb").exists()


@pytest.mark.parametrize("command", ["offline", "disabled"])
def test_auto_mode_obeys_wandb_commands(server, command):
    assert CliRunner().invoke(wandb_command, [command]).exit_code == 0
    wandb.teardown()  # the command has a process to itself in real life
    run = train(*ONLINE)
    assert server.requests == []
    assert any(run.directory.glob("wandb/offline-run-*")) == (command == "offline")


def test_key_from_earlier_login_is_found(monkeypatch):
    """This only reads files: no run is started."""
    monkeypatch.delenv("WANDB_BASE_URL")
    with open_session():
        assert not has_credentials()
        Path("netrc").write_text(f"machine api.wandb.ai login user password {KEY}")
        assert has_credentials()


def test_resumed_online_run_sends_each_epoch_once(server, monkeypatch):
    monkeypatch.setattr("gnnrun.training.trainer.SAVE_SECONDS", 0)
    environment = get_wandb_environment()
    with pytest.raises(Killed):
        train(*ONLINE, run_dir="run", observers=kill_at(2))
    run_id = Run("run").manifest["id"]
    assert (server.get_epochs(run_id), server.exit_codes) == ([1, 2], {run_id: 1})
    run = train(*ONLINE, run_dir="run")
    assert (server.get_epochs(run_id), server.exit_codes) == ([1, 2, 3], {run_id: 0})
    assert server.summary[run_id]["val/accuracy"] == run.result["val"]["accuracy"]
    assert get_wandb_environment() == environment


def get_wandb_environment():
    return {name: value for name, value in os.environ.items() if name.startswith("WANDB")}


def test_unfinished_upload_prints_working_sync_command(server, cli):
    server.failing = "file_stream"
    code, _, error = cli(*ONLINE, "wandb.timeout=1", "run_dir=my run")
    assert code == 0
    command = shlex.split(error.partition("To send the rest: ")[2])
    assert command[:2] == ["wandb", "sync"]
    server.failing = None
    process = run_command(*command[1:], command=[sys.executable, "-m", "wandb"])
    assert process.returncode == 0, process.stderr
    assert server.get_epochs(Run("my run").manifest["id"]) == [1, 2, 3]


@pytest.mark.parametrize("caller_uses_wandb", [False, True])
def test_failing_server_falls_back_to_offline(server, cli, caller_uses_wandb):
    server.failing = "/"
    if caller_uses_wandb:
        wandb.setup()
    code, out, _ = cli(*ONLINE, "wandb.timeout=0.5", "run_dir=run")
    assert code == 0
    assert "W&B is offline" in out
    assert (
        merge_summaries(read_wandb_records("run"))["test/accuracy"]
        == Run("run").result["test"]["accuracy"]
    )


@pytest.mark.parametrize("reinit", ["default", "create_new"])
def test_external_run_is_appended_to_and_left_open(server, reinit):
    external = wandb.init(id="external", name="my name", config={"seed": 7}, reinit=reinit)
    external.log({"epoch": 99}, step=40)
    environment = get_wandb_environment()
    trained = gnnrun.train(ONLINE)
    assert get_wandb_environment() == environment
    assert (external.name, dict(external.config), server.exit_codes) == ("my name", {"seed": 7}, {})
    external.log({"epoch": 100})
    external.finish()
    rows = [(row["_step"], row["epoch"]) for row in server.history["external"]]
    assert rows == [(40, 99), (41, 1), (42, 2), (43, 3), (44, 100)]
    assert server.summary["external"]["val/accuracy"] == trained.result["val"]["accuracy"]
    assert list(server.runs) == ["external"]


def test_offline_run_is_not_uploaded_through_external_run(server):
    with wandb.init(id="external") as external:
        run = train(*TINY, "wandb.mode=offline")
        external.log({"after": 1})
    assert [row.get("after") for row in server.history["external"]] == [1]
    assert len(filter_records(read_wandb_records(run.directory), "history")) == 3


def test_agent_jobs_log_to_agent_runs(server, monkeypatch):
    monkeypatch.setattr("wandb.agents.pyagent.Agent.HEARTBEAT_SLEEP_SECONDS", 0.05)
    for name in ("WANDB_ENTITY", "WANDB_PROJECT"):  # the agent would leave them set
        monkeypatch.setenv(name, "e")
    server.jobs = [
        {"type": "run", "run_id": name, "args": {"trainer.lr": {"value": 0.02}}} for name in "ab"
    ]
    results = []

    def run_job():
        if not results:  # the first job opens the run itself, and the second leaves that to us
            wandb.init()
        results.append(gnnrun.train([*ONLINE, "trainer.lr=0.02"]).result)

    wandb.agent("e/p/sweep", function=run_job, count=2)
    assert server.exit_codes == {"a": 0, "b": 0}
    for name, result in zip("ab", results, strict=True):
        assert (server.runs[name]["sweep"], server.get_epochs(name)) == ("sweep", [1, 2, 3])
        assert server.summary[name]["val/accuracy"] == result["val"]["accuracy"]


def test_training_survives_death_of_wandb_service():
    killed = []

    def kill_service(record):
        if record["epoch"] == 1:
            killed.extend(p for p in psutil.Process().children() if p.name() == "wandb-core")
            for process in killed:
                process.kill()

    run = train(*TINY, "wandb.mode=offline", "wandb.timeout=2", observers=[kill_service])
    assert killed
    assert (run.result["status"], len(run.history)) == ("finished", 3)
    assert filter_records(
        read_wandb_records(train(*TINY, "wandb.mode=offline").directory), "history"
    )


def test_summary_of_killed_run_is_its_best_epoch(server):
    def kill_after_a_worse_epoch(record):
        if record["best_epoch"] < record["epoch"]:
            raise Killed

    with pytest.raises(Killed):
        train(*ONLINE, "trainer.epochs=50", run_dir="run", observers=[kill_after_a_worse_epoch])
    *_, best, last = Run("run").history
    (summary,) = server.summary.values()
    assert summary["val/loss"] == best["val/loss"] != last["val/loss"]


def test_dashboard_metrics_and_tables_are_logged():
    run = train(*TINY, "wandb.mode=offline")
    records = read_wandb_records(run.directory)
    first = filter_records(records, "history")[0]["item"]
    assert all(
        first[key] > 0 for key in ("train/lr", "train/examples_per_second", "peak_memory_gb")
    )
    entropies = {key for key in first if key.startswith("attention/")}
    assert entropies == {
        f"attention/entropy_layer{n}_head{h}" for n in (1, 2) for h in (1, 2, 3, 4)
    }
    confusion = read_logged_table(run, records, "test/confusion")
    correct = sum(row[index + 1] for index, row in enumerate(confusion["data"]))
    assert correct / 80 == run.result["test"]["accuracy"]
    assert "recall" in read_logged_table(run, records, "val/labels")["columns"]

    run = train(*TINY, "wandb.mode=offline", "dataset=synthetic_hetero", "model=rgcn", "task=link")
    assert (
        read_logged_table(run, read_wandb_records(run.directory), "val/relations")["data"][0][0]
        == "likes"
    )


def read_logged_table(run, records, key):
    (path,) = run.directory.glob(
        f"wandb/offline-run-*/files/{merge_summaries(records)[key]['path']}"
    )
    return json.loads(path.read_text())


def test_constant_attention_has_entropy_of_degrees():
    experiment, data = build_experiment("model.attention=constant", "dataset.nodes=40")
    batch = experiment.loader.make_batch(data.val[0])
    expected = float(batch.graphs[0].with_self_loops.degree.log().mean())
    assert list(experiment.model.encoder.compute_statistics(batch).values()) == pytest.approx(
        [expected] * 8, rel=1e-5
    )


def test_workspace_is_saved_through_wandb_library(server, cli):
    command = "workspace", "dataset.nodes=40", "wandb.entity=e"
    code, _, error = cli(*command)
    assert code == 0, error
    sent = json.dumps(server.views)
    for key in ("val/accuracy", "val/confusion", "peak_memory_gb", "model.value.heads"):
        assert key in sent
    Path("netrc").unlink()
    assert "wandb login" in cli(*command)[2]
