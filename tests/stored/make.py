"""Shared code of `make_format1.py` and `make_format2.py`, which generate the stored-run fixtures.

Each script runs under the release that wrote its format, so this module uses only the command
line, and names everything else by strings.
"""

import json
import os
import pkgutil
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

SMALL = ["model.hidden=8", "trainer.epochs=8", "wandb.mode=disabled"]
KILLED_AT = 4


class Killed(BaseException):
    pass


def make_table_overrides(nodes, edges):
    files = {"dataset.nodes": nodes, "dataset.edges": edges}
    return ["dataset=tables", *(f"{key}=tables/{name}.csv" for key, name in files.items() if name)]


def write_table(name, **columns):
    Path("tables").mkdir(exist_ok=True)
    pd.DataFrame(columns).to_csv(f"tables/{name}.csv", index=False)


def sample_pairs(random, count, node_count):
    src, dst = np.unique(np.sort(random.integers(node_count, size=(count, 2))), axis=0).T
    return src[src != dst], dst[src != dst]


def add_missing_values(random, values):
    return np.where(random.random(len(values)) < 0.15, "", np.asarray(values).astype(str))


def run_command(*arguments):
    assert pkgutil.resolve_name("gnnrun.cli:main")(arguments) == 0


def write_commands(commands):
    """Write ``commands.json``, with a run_dir for each command, and return its contents."""
    commands = {name: [*command, f"run_dir=runs/{name}"] for name, command in commands.items()}
    Path("commands.json").write_text(json.dumps(commands, indent=1) + "\n")
    return commands


def record_finished_run(name, command):
    Path("expected").mkdir(exist_ok=True)
    run_command(*command)
    run_command("predict", f"run=runs/{name}", f"output=expected/{name}.csv")
    run_command("evaluate", f"run=runs/{name}", f"output=expected/{name}.json")


def record_killed_run(name, command, modules):
    """Also record the history of the same command when it is not interrupted."""
    kill_run(lambda: run_command(*command), f"runs/{name}", modules)
    run_command(*command[:-1], "run_dir=uninterrupted")
    shutil.copy("uninterrupted/metrics.jsonl", f"expected/{name}.jsonl")
    shutil.rmtree("uninterrupted")


def kill_run(job, run_directory, modules):
    """Stop ``job`` at epoch `KILLED_AT` of ``run_directory``, after the previous checkpoint.

    ``modules`` names the release's modules that define ``Run`` and ``SAVE_SECONDS``.
    """
    run_module, trainer_module = modules
    log_record = pkgutil.resolve_name(f"{run_module}:Run.log")

    def log_and_raise(run, record):
        log_record(run, record)
        if record["epoch"] == KILLED_AT and run.folder == Path(run_directory):
            raise Killed

    with patch(f"{trainer_module}.SAVE_SECONDS", 0), patch(f"{run_module}.Run.log", log_and_raise):
        try:
            job()
        except Killed:
            return
    raise AssertionError(f"{run_directory} was not killed")


def kill_sweep(arguments, sweep_directory):
    process = subprocess.Popen([sys.executable, "-m", "gnnrun", *arguments], start_new_session=True)
    while not Path(sweep_directory, "trial-001/metrics.jsonl").exists():
        assert process.poll() is None
        time.sleep(0.002)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def write_configs():
    """Write the composed config of each built-in model, data set, task and loader."""
    compose = pkgutil.resolve_name("gnnrun.config.compose:compose")
    groups, configs = pkgutil.resolve_name("gnnrun.config.groups"), {}
    for group in groups.COMPONENTS:
        for name in groups.choices(group):
            required = ["dataset.folder=arrays"] if name == "arrays" else []
            configs[f"{group}={name}"] = compose([f"{group}={name}", *required])
    lines = (f"{json.dumps(choice)}: {json.dumps(config)}" for choice, config in configs.items())
    Path("configs.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def copy_fixtures(source, target):
    """Copy the files, with placeholders for the host name and the path of ``source``."""
    for path in source.rglob("*"):
        if path.is_dir() or "lock" in str(path.relative_to(source)) or path.name == "multirun.yaml":
            continue
        content = path.read_bytes()
        if path.suffix != ".safetensors":
            content = content.replace(f"{socket.gethostname()}:{source}".encode(), b"<HOST>:<HERE>")
            content = content.replace(str(source).encode(), b"<HERE>")
        copy = target / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)


def generate_fixtures(make_runs):
    """Call ``make_runs`` in a temporary directory, and copy its files to ``sys.argv[1]``."""
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        make_runs()
        write_configs()
        copy_fixtures(Path(directory).resolve(), target)
