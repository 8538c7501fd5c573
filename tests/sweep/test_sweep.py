import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import psutil
import psycopg
import pytest
import yaml
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args
from wandb.sdk.lib.config_util import save_config_file_from_dict

from gnnrun.cli import main
from gnnrun.cli.sweep import format_wandb_sweep
from gnnrun.config.groups import list_choices
from gnnrun.errors import ConfigError
from gnnrun.runs.run import Run
from gnnrun.runs.stored import read_sweep
from gnnrun.sweep import runner, worker
from gnnrun.sweep.plan import SweepPlan
from gnnrun.sweep.pool import WorkerPool, list_usable_gpus
from gnnrun.sweep.record import sort_finished_trials
from gnnrun.sweep.storage import DatabaseUnavailable
from gnnrun.sweep.study import SharedStudy
from tests.conftest import find_program
from tests.support import (
    COMMAND,
    NO_WANDB,
    ROOT,
    filter_records,
    get_losses,
    merge_summaries,
    read_wandb_records,
    run_command,
    wait_until,
)

pytestmark = pytest.mark.slow

SMALL = ["dataset.nodes=60", "dataset.graphs=2", "trainer.epochs=20", NO_WANDB]
SLOW = ["dataset.nodes=60", "trainer.epochs=40", NO_WANDB, "sweep.trials=10", "sweep.prune=false"]


def read_record(directory="sweep"):
    return read_sweep(Path(directory)) or {"trials": []}


def list_ended_trials(directory="sweep"):
    return [trial for trial in read_record(directory)["trials"] if trial["status"] != "running"]


@pytest.fixture
def start_sweep():
    """Start the command in a separate process, forked with the libraries already imported."""
    with ExitStack() as pools:

        def start_process(*arguments):
            pool = pools.enter_context(WorkerPool(partial(main, ["sweep", *arguments]), 1, []))
            pool.start_worker()
            return next(iter(pool.workers))

        yield start_process


@pytest.mark.parametrize("model", list_choices("model"))
def test_builtin_space_of_each_model_is_valid(model):
    keys = yaml.safe_load((ROOT / f"configs/space/{model}.yaml").read_text())
    removed = {key for key, values in keys.items() if values is None}
    searched = SweepPlan.from_overrides([f"model={model}"]).space.keys()
    assert {*keys, "trainer.lr", "model.layers"} - searched == removed


def test_overrides_extend_replace_and_pin_space():
    Path("conf/sweep").mkdir(parents=True)
    Path("conf/sweep/custom.yaml").write_text(
        "space:\n  trainer.clip: [1, null]\n  model.norm: null"
    )
    typed = "trainer.lr=interval(0.1,0.2)", "sweep.space.model.slope=0.1,0.3", "model.hidden=16"
    space = SweepPlan.from_overrides(["sweep=custom", *typed], "conf").space
    assert (space["trainer.lr"].low, space["model.slope"].choices) == (0.1, (0.1, 0.3))
    assert space["trainer.clip"].choices == (1, None)
    assert {"model.hidden", "model.norm", "model.heads"} & space.keys() == {"model.heads"}
    assert list(SweepPlan.from_overrides([typed[0], "sweep.builtin=false"]).space) == ["trainer.lr"]
    assert "model.layers" not in SweepPlan.from_overrides(["dataset=ppi", "recipe=paper"]).space
    for overrides, message in {
        "model.hiden=1,2": "Did you mean model.hidden",
        "model.dropout=interval(0,2)": "less than 1",
        "dataset.seed=1,2": "can't search dataset.seed",
        "model.hidden=interval(16,128)": "valid integer",
        "model=gat,gcn model.heads=2,4": "no setting model.heads",
        "trainer.lr=0.1 sweep.space.trainer.lr=0.1,0.2": "both one value and",
        "sweep.space.trainer.lrr=null": "Did you mean trainer.lr",
        "seed=1,2": "sweep.seeds",
        "sweep.trails=3": "Did you mean sweep.trials",
    }.items():
        with pytest.raises(ConfigError, match=message):
            SweepPlan.from_overrides(overrides.split())


def test_sweep_prunes_retrains_and_is_idempotent(cli):
    command = (
        "sweep",
        *SMALL,
        "sweep.trials=12",
        "sweep.final_seeds=2",
        "sweep.keep=1",
        "run_dir=sweep",
    )
    code, out, _ = cli(*command)
    assert code == 0
    trials, best = read_record()["trials"], read_record()["best"]
    assert [trial["number"] for trial in trials] == list(range(12))
    assert {trial["status"] for trial in trials} == {"finished", "pruned"}
    assert len({json.dumps(trial["params"]) for trial in trials}) == 12
    for trial in trials:
        result = Run(f"sweep/trial-{trial['number']:03}").result
        assert (result["status"], result["val"]["accuracy"], result["test"]) == (
            trial["status"],
            trial["score"],
            None,
        )
        assert (result["epochs"] < 20) == (trial["status"] == "pruned")
    assert [path.parent.name for path in Path("sweep").glob("*/model.safetensors")] == [
        f"trial-{best['trial']:03}"
    ]

    cli(*SMALL, "run_dir=default")
    assert get_losses(Run("sweep/trial-000")) == pytest.approx(get_losses(Run("default")), rel=1e-3)
    assert best["score"] == sort_finished_trials(read_record())[0]["score"] >= trials[0]["score"]
    finals = [Run(f"sweep/best/seed={seed}") for seed in (1000, 1001)]
    assert best["test"]["accuracy"]["mean"] == pytest.approx(
        sum(r.result["test"]["accuracy"] for r in finals) / 2
    )
    printed = shlex.split(out.partition("Train it with: ")[2].splitlines()[0])
    assert cli(*printed[3:], "seed=1000", "run_dir=again")[0] == 0
    assert get_losses(Run("again")) == get_losses(finals[0])

    before = Path("sweep/sweep.json").read_bytes()
    assert cli(*command)[0] == 0
    assert "sweep.trials=12 there, 13 here" in cli(*command, "sweep.trials=13")[2]
    assert "holds a sweep" in cli(*SMALL, "run_dir=sweep")[2]
    assert Path("sweep/sweep.json").read_bytes() == before


def test_grid_averages_seeds_and_records_failed_trials(cli):
    space = "model=gat,gcn", "trainer.lr=0.01,1e30", "sweep.sampler=grid", "sweep.seeds=3"
    options = "model.norm=none", "sweep.prune=false", "sweep.final_seeds=0", "sweep.workers=1"
    assert cli("sweep", *SMALL, "trainer.epochs=3", *space, *options, "run_dir=sweep")[0] == 0
    trials = {tuple(t["params"].values()): t for t in read_record()["trials"]}
    assert {point: trial["status"] for point, trial in trials.items()} == {
        (model, lr): "finished" if lr < 1 else "failed"
        for model in ("gat", "gcn")
        for lr in (0.01, 1e30)
    }
    assert "stopped being finite" in trials["gat", 1e30]["error"]
    gcn = trials["gcn", 0.01]
    runs = [Run(f"sweep/trial-{gcn['number']:03}/seed={seed}") for seed in range(3)]
    assert {run.config["model"]["name"] for run in runs} == {"gcn"}
    assert gcn["score"] == pytest.approx(sum(run.result["val"]["accuracy"] for run in runs) / 3)


def test_inactive_setting_is_rejected(cli):
    error = cli("sweep", "model=rgcn", "model.bases=2,4", "sweep.builtin=false")[2]
    assert re.search("model.bases.* no effect", error)
    one_graph = "dataset.nodes=40", "dataset.graphs=1", "dataset.held_out=1"
    assert "batch_size=2 has no effect" in cli("sweep", *one_graph, "trainer.batch_size=2")[2]


def test_time_budget_still_runs_default_trial(cli):
    assert (
        cli("sweep", *SMALL, "sweep.minutes=0.001", "sweep.final_seeds=0", "run_dir=sweep")[0] == 0
    )
    assert [trial["status"] for trial in read_record()["trials"]] == ["finished"]


def test_hundred_trials_load_data_once_in_constant_memory(monkeypatch):
    settings = (
        "dataset.nodes=40",
        "dataset.graphs=1",
        "trainer.epochs=1",
        NO_WANDB,
        "sweep.sampler=random",
    )
    plan, directory, loads, memory = (
        SweepPlan.from_overrides([*settings, "sweep.trials=100"]),
        Path(),
        [],
        [],
    )
    load, train = runner.load_dataset, runner.train
    monkeypatch.setattr(runner, "load_dataset", lambda config: loads.append(1) or load(config))
    monkeypatch.setattr(
        runner, "train", lambda *a: memory.append(psutil.Process().memory_info().rss) or train(*a)
    )
    SharedStudy(plan, directory, "maximize").initialize_study({})
    worker.run_trials(plan, directory, "accuracy", float("inf"))
    assert (len(loads), len(memory)) == (1, 100)
    assert memory[-1] - memory[20] < 30e6


def test_sweep_resumes_after_sigkill(cli, start_sweep):
    command = [*SLOW, "sweep.final_seeds=1", "sweep.workers=2", "run_dir=sweep"]
    conditions = (
        Path("sweep/study.log").exists,
        lambda: len(list_ended_trials()) >= 2,
        lambda: len(list_ended_trials()) >= 6,
    )
    kept = []
    for condition in conditions:
        process = start_sweep(*command)
        wait_until(condition)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        wait_until(lambda workers=workers: not any(map(is_alive, workers)))
        kept += list_ended_trials()
        with open("sweep/study.log", "ab") as journal:
            journal.write(b'{"op_code":6,"wor')
    assert cli("sweep", *command)[0] == 0
    trials = read_record()["trials"]
    assert [(trial["number"], trial["status"]) for trial in trials] == [
        (n, "finished") for n in range(10)
    ]
    assert all(trial in trials for trial in kept)
    assert len({json.dumps(trial["params"]) for trial in trials}) == 10
    for directory in Path("sweep").glob("trial-*"):
        assert [epoch["epoch"] for epoch in Run(directory).history] == list(range(1, 41))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_dead_worker_fails_its_trial_and_is_replaced(cli, monkeypatch, tmp_path):
    Path("fatal.py").write_text(
        "import os\nfrom gnnrun.models import MLP\n"
        "class Fatal(MLP):\n"
        "    def __init__(self, in_dim, out_dim):\n"
        "        super().__init__(in_dim, out_dim) if out_dim != 13 else os._exit(9)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    layer = "model=mlp", "model._target_=fatal.Fatal", "model.hidden=8,13", "sweep.sampler=grid"
    assert (
        cli("sweep", *SMALL, *layer, "sweep.workers=1", "sweep.final_seeds=0", "run_dir=sweep")[0]
        == 0
    )
    (failed,) = [trial for trial in read_record()["trials"] if trial["status"] == "failed"]
    assert (failed["params"], len(list_ended_trials())) == ({"model.hidden": 13}, 3)
    assert "died with code 9" in failed["error"]


def test_sweep_resumes_after_full_disk(cli):
    options = "sweep.trials=3", "sweep.prune=false", "sweep.workers=1", "sweep.final_seeds=0"
    command = "sweep", *SMALL, "trainer.epochs=2", *options, "run_dir=sweep"
    Path("filling.py").write_text(
        "import os\nfrom gnnrun.models import MLP\n"
        "class Filling(MLP):\n"
        "    def __init__(self, in_dim, out_dim):\n"
        "        super().__init__(in_dim, out_dim)\n"
        "        if os.path.exists('full') and os.path.exists('sweep/trial-001'):\n"
        "            raise OSError(28, os.strerror(28))\n"
    )
    command += "model=mlp", "model._target_=filling.Filling"
    Path("full").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path.cwd())
        code, _, error = cli(*command)
        assert (code, error.count("\n")) == (1, 1)
        assert "No space left on device" in error
        Path("full").unlink()
        assert cli(*command)[0] == 0
    assert [trial["status"] for trial in read_record()["trials"]] == ["finished"] * 3


def test_best_config_trains_from_another_directory(cli, monkeypatch):
    shutil.copytree(ROOT / "examples", "tables")
    tables = "dataset.nodes=tables/nodes.csv", "dataset.edges=[{path:tables/edges.csv}]"
    quick = NO_WANDB, "trainer.epochs=2", "sweep.trials=1", "sweep.final_seeds=1", "run_dir=sweep"
    assert cli("sweep", "dataset=tables", *tables, "dataset.label=team", *quick)[0] == 0
    monkeypatch.chdir("tables")
    assert cli("--config-dir=../sweep", "--config-name=best", "seed=1000", "run_dir=run")[0] == 0
    assert get_losses(Run("run")) == get_losses(Run("../sweep/best/seed=1000"))


def test_rounding_error_does_not_select_best_trial():
    scores = [0.5, 0.6, (0.4 + 0.8) / 2, 0.59]
    assert scores[2] > scores[1]
    trials = [{"number": n, "status": "finished", "score": s} for n, s in enumerate(scores)]
    for metric, order in {"accuracy": [1, 2, 3, 0], "rmse": [0, 3, 1, 2]}.items():
        assert [
            t["number"] for t in sort_finished_trials({"metric": metric, "trials": trials})
        ] == order


def test_workers_are_distributed_over_gpus(monkeypatch):
    """The GPUs are mocked. Each worker, a real process, records which of them it can see."""
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert (list_usable_gpus("auto"), list_usable_gpus("cpu")) == (["0", "1"], [])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    with WorkerPool(partial(os.system, "echo $CUDA_VISIBLE_DEVICES >> seen"), 1, []) as pool:
        pool.gpus = list_usable_gpus("auto")  # set late, so that the workers use the fork server
        for _ in range(4):
            pool.start_worker()
        second = list(pool.workers)[1]
        second.join()
        del pool.workers[second]
        pool.start_worker()  # it replaces the one that exited
        while pool.workers:
            assert pool.wait_for_exit(1) == []
    assert sorted(Path("seen").read_text().split()) == ["3", "3", "3", "5", "5"]


@pytest.fixture(scope="module")
def postgres():
    """The URL of a real server on loopback, and a function that runs `pg_ctl` on it."""
    binaries = Path(
        find_program("pg_ctl", *map(str, Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")))
    ).parent
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [binaries / program, "-D", "data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "--auth=trust", "--username=tester", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -k {directory} -F"
        control = partial(run_program, "pg_ctl", "-l", "log", "-o", options, "-m", "fast")
        control("start")
        yield f"postgresql+psycopg://tester:s3cret@127.0.0.1:{port}/postgres", control
        control("stop")


def test_workers_share_postgresql_study_despite_dropped_connections(postgres, cli, start_sweep):
    url, _ = postgres
    shared = [
        *SLOW,
        "sweep.trials=16",
        "sweep.final_seeds=1",
        "sweep.workers=1",
        "sweep.name=s",
        f"sweep.storage={url}",
    ]
    assert "no sweep 's' to join" in cli("sweep", *shared, "sweep.join=true", "run_dir=other")[2]
    leader = start_sweep(*shared, "run_dir=sweep")
    wait_until(lambda: read_record()["trials"])
    with psycopg.connect(url.replace("+psycopg", "")) as connection:  # drop the sweep's connections
        dropped = connection.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
        assert dropped.rowcount >= 2
    assert "another sweep" in cli("sweep", *shared, "seed=5", "sweep.join=true", "run_dir=other")[2]
    assert cli("sweep", *shared, "sweep.join=true", "run_dir=other")[0] == 0
    leader.join(200)
    assert read_record()["best"]["test"]
    leader_trials, joined_trials = (
        [path.name for path in Path(name).glob("trial-*")] for name in ("sweep", "other")
    )
    assert leader_trials
    assert joined_trials
    assert sorted(leader_trials + joined_trials) == [f"trial-{number:03}" for number in range(16)]
    assert [trial["status"] for trial in read_record()["trials"]] == ["finished"] * 16
    assert not any(b"s3cret" in path.read_bytes() for path in Path().rglob("*") if path.is_file())


def test_study_and_heartbeat_survive_database_restart(postgres, monkeypatch):
    url, control = postgres
    monkeypatch.setattr("gnnrun.sweep.study.HEARTBEAT_SECONDS", 0.02)
    plan = SweepPlan.from_overrides(
        [*SMALL, "sweep.trials=1", "sweep.name=restart", f"sweep.storage={url}"]
    )
    shared = SharedStudy(plan, Path(), "maximize")
    shared.initialize_study({})

    def get_last_heartbeat():
        return shared.get_trials()[0].user_attrs["worker"]["seen"]

    with shared.claim_trial(float("inf")):
        control("stop")
        with monkeypatch.context() as patch:
            patch.setattr("gnnrun.sweep.storage.RECONNECT_SECONDS", 0.2)
            with pytest.raises(DatabaseUnavailable, match="the same command continues"):
                get_last_heartbeat()
        threading.Timer(0.2, control, ["start"]).start()
        before = get_last_heartbeat()  # it waits for the server
        wait_until(lambda: get_last_heartbeat() > before, seconds=20)


def test_frozen_database_raises_after_deadline(postgres, monkeypatch):
    """A stopped server process keeps its connections open, so no TCP timeout applies."""
    url, _ = postgres
    overrides = [*SMALL, "sweep.trials=1", "sweep.name=frozen", f"sweep.storage={url}"]
    plan = SweepPlan.from_overrides(overrides)
    shared = SharedStudy(plan, Path(), "maximize")
    shared.initialize_study({})
    with psycopg.connect(url.replace("+psycopg", "")) as connection:
        server = psutil.Process(connection.info.backend_pid).parent()
    processes = [server, *server.children()]
    with monkeypatch.context() as patch, ExitStack() as stack:
        patch.setattr("gnnrun.sweep.storage.RECONNECT_SECONDS", 0.3)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
                stack.callback(lambda p=process: p.is_running() and p.resume())
        for call in (shared.get_trials, partial(SharedStudy, plan, Path(), "maximize")):
            with pytest.raises(DatabaseUnavailable, match="has not responded"):
                call()
    assert len(shared.get_trials()) == 1


@pytest.mark.parametrize("values", ["null,1", "1,null", "None,1"])
def test_null_is_a_valid_choice(values):
    plan = SweepPlan.from_overrides([f"trainer.clip={values}", "sweep.builtin=false"])
    assert set(plan.space["trainer.clip"].choices) == {None, 1}


def test_null_choice_reaches_trial_and_report(cli):
    options = "sweep.sampler=grid", "sweep.workers=1", "sweep.final_seeds=0", "run_dir=sweep"
    assert cli("sweep", *SMALL, "trainer.epochs=1", "trainer.clip=null,1", *options)[0] == 0
    assert [Run(f"sweep/trial-00{n}").config["trainer"]["clip"] for n in (0, 1)] == [1, None]
    assert cli("report", "runs=sweep", "output=report.html")[0] == 0


def test_trial_is_reclaimed_after_heartbeat_timeout(monkeypatch):
    plan = SweepPlan.from_overrides(
        [*SMALL, "sweep.trials=1", "sweep.name=s", "sweep.storage=sqlite:///study.db"]
    )
    first, second = (SharedStudy(plan, Path(name), "maximize") for name in "ab")
    first.initialize_study({})
    with first.claim_trial(float("inf")) as taken, second.claim_trial(float("inf")) as refused:
        assert (taken is not None, refused) == (True, None)
    later = time.time() + 121
    monkeypatch.setattr(time, "time", lambda: later)
    with second.claim_trial(float("inf")) as adopted:
        assert adopted == taken


@pytest.mark.parametrize(
    ("model", "dataset", "metric"), [("gat", "ppi", "micro_f1"), ("rgcn", "aifb", "accuracy")]
)
def test_example_wandb_sweep_files_match_builtin_spaces(model, dataset, metric):
    generated = format_wandb_sweep(
        SweepPlan.from_overrides([f"model={model}", f"dataset={dataset}"]), metric
    )
    assert (ROOT / f"examples/wandb_{model}_{dataset}.yaml").read_text() == generated


def test_wandb_agent_command_trains_and_logs(cli):
    typed = "dataset.nodes=40", "trainer.epochs=4", "model=gat,gcn", "sweep.export=s.yaml"
    assert cli("sweep", *typed)[0] == 0
    sweep = yaml.safe_load(Path("s.yaml").read_text())
    assert sweep["metric"] == {"name": "val/accuracy", "goal": "maximize"}
    sampled = {
        key: spec.get("min", spec.get("values", [0])[0])
        for key, spec in sweep["parameters"].items()
    }
    sampled |= {
        "trainer.clip": None,
        "trainer.lr": 1e-05,
        "model.skip": ["none", "linear"],
        "model.layers": 2,
    }
    arguments = {key: {"value": value} for key, value in sampled.items()}
    save_config_file_from_dict("wandb/params.yaml", arguments)
    parts = create_sweep_command_args({"args": arguments})
    parts |= {"env": ["/usr/bin/env"], "interpreter": COMMAND[:1], "program": [sweep["program"]]}
    command = [
        word for c in sweep["command"] for word in (parts[c[2:-1]] if c.startswith("${") else [c])
    ]
    agent = {
        "WANDB_SWEEP_ID": "s1",
        "WANDB_RUN_ID": "r1",
        "WANDB_PROJECT": "p",
        "WANDB_MODE": "offline",
    }
    process = run_command(
        command=command, env=os.environ | agent | {"WANDB_SWEEP_PARAM_PATH": "wandb/params.yaml"}
    )
    assert process.returncode == 0, process.stderr

    run = Run(next(Path("runs").iterdir()))
    assert (run.config["trainer"]["clip"], run.config["trainer"]["lr"], run.result["test"]) == (
        None,
        1e-5,
        None,
    )
    records = read_wandb_records(run.directory)
    started = filter_records(records, "run")[0]
    assert (started["run_id"], started["sweep_id"], started["project"]) == ("r1", "s1", "p")
    logged = started["config"]["update"] | {
        k: v for c in filter_records(records, "config") for k, v in c["update"].items()
    }
    assert (logged["model"], logged["model_settings"]) == ("gat", run.config["model"])
    assert merge_summaries(records)[sweep["metric"]["name"]] == run.result["val"]["accuracy"]
