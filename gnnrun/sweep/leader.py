"""Run a sweep: supervise its workers, maintain its record, and retrain its best trial."""

import logging
import math
import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml
from optuna.trial import FrozenTrial, TrialState

from gnnrun.errors import RunError, pluralize
from gnnrun.runs.migrations import FORMAT
from gnnrun.runs.run import FILES
from gnnrun.runs.scores import get_direction, summarize_scores
from gnnrun.runs.stored import read_sweep
from gnnrun.sweep.paths import map_paths
from gnnrun.sweep.plan import SweepPlan
from gnnrun.sweep.pool import WORKERS_PER_GPU, WorkerPool, list_usable_gpus
from gnnrun.sweep.record import BEST, sort_finished_trials, write_record
from gnnrun.sweep.runner import TrialRunner, format_params
from gnnrun.sweep.study import SharedStudy
from gnnrun.sweep.worker import run_trials
from gnnrun.system.dotted import describe_differences
from gnnrun.system.files import lock_directory, translate_disk_errors, write_text_atomically

log = logging.getLogger(__name__)

FINAL_SEED_OFFSET = 1000  # between the seeds of the trials and of the final runs
POLL_SECONDS = 0.5
STATUS = {
    TrialState.RUNNING: "running",
    TrialState.COMPLETE: "finished",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "failed",
}


class Sweep:
    """The sweep of ``plan`` in ``directory``, as its leader or as a machine that joins it."""

    def __init__(self, plan: SweepPlan, directory: Path) -> None:
        self.plan, self.directory, self.runner = plan, directory, TrialRunner(plan, directory)
        self.is_leader = not plan.sweep.join
        self.metric = self.runner.resolve_metric()
        self.plan = replace(plan, resolved_base=self.runner.resolve_config({}))
        digests = [source.digest for source in self.runner.get_dataset(plan.base).sources]
        self.identity = plan.identity | {"data": digests}
        self.record: dict[str, Any] = {
            "format": FORMAT,
            "metric": self.metric,
            "identity": self.identity,
            "seconds": 0.0,
            "trials": [],
            "best": None,
        }

    def run(self) -> dict[str, Any]:
        """Run the remainder of the sweep, and return its record."""
        with translate_disk_errors():
            if self.is_leader:
                self._run_leader()
            else:
                self.directory.mkdir(parents=True, exist_ok=True)
                self._run_trials()
        return self.record

    def _run_leader(self) -> None:
        self._validate_directory()
        with lock_directory(self.directory):
            self._validate_directory()  # it may have been written just before the lock was acquired
            self.record = read_sweep(self.directory) or self.record
            if self.record["best"] is None:
                write_record(self.directory, self.record)
                self._run_trials()
                self._retrain_best_trial()

    def _validate_directory(self) -> None:
        advice = "Choose another run_dir."
        if record := read_sweep(self.directory):
            if changes := describe_differences(record["identity"], self.identity):
                raise RunError(f"{self.directory} holds another sweep ({changes}). {advice}")
            return
        for name in (*FILES, f"{BEST}.yaml"):
            if (self.directory / name).exists():
                raise RunError(f"{self.directory} has a {name} and is not a sweep. {advice}")

    def _run_trials(self) -> None:
        shared = SharedStudy(self.plan, self.directory, get_direction(self.metric))
        shared.initialize_study(self.identity)
        start_time, minutes = time.time() - self.record["seconds"], self.plan.sweep.minutes
        deadline = start_time + 60 * minutes if minutes else math.inf
        cores, gpus = torch.get_num_threads(), list_usable_gpus(self.plan.base["device"])
        max_count = WORKERS_PER_GPU * len(gpus) or cores
        trial_count = max_count if self.plan.is_open_ended else len(self.plan.queue)
        worker_count = self.plan.sweep.workers or min(max_count, trial_count)
        log.info(
            "Searching %s, with %s.",
            ", ".join(self.plan.space),
            pluralize(worker_count, "worker/workers"),
        )

        job = partial(run_trials, self.plan, self.directory, self.metric, deadline)
        with WorkerPool(job, max(1, cores // worker_count), gpus) as pool:
            while True:
                while len(pool.workers) < min(
                    worker_count, len(shared.list_available_trials(deadline))
                ):
                    pool.start_worker()
                # The leader also waits for the trials that run on other machines.
                is_busy = pool.workers or (self.is_leader and shared.get_trials(TrialState.RUNNING))
                self.record["seconds"] = time.time() - start_time
                self._update_record(shared)
                if not is_busy:
                    return
                for pid, code in pool.wait_for_exit(POLL_SECONDS):
                    reason = f"Its worker died with code {code}; it may be out of memory."
                    if not shared.fail_worker_trial(pid, reason):
                        raise RunError(f"A worker died with code {code}, outside a trial.")

    def _update_record(self, shared: SharedStudy) -> None:
        """Update the record, log the trials that have ended, and delete the worse ones' weights."""
        previous, trials = (
            self.record["trials"],
            list(map(_serialize_trial, shared.get_trials(*STATUS))),
        )
        self.record["trials"] = trials
        ended = [trial for trial in trials if trial["status"] != "running"]
        newly_ended = [trial for trial in ended if trial not in previous]
        for trial in newly_ended:
            outcome = trial["error"] or f"val/{self.metric} {trial['score']:.4f}"
            values = format_params(trial["params"]) if trial["number"] else "(the default)"
            log.info("trial %d %s: %s  %s", trial["number"], trial["status"], outcome, values)
        if newly_ended:
            kept = sort_finished_trials(self.record)[: self.plan.sweep.keep]
            for number in (trial["number"] for trial in ended if trial not in kept):
                for path in shared.get_trial_directory(number).rglob("*.safetensors"):
                    path.unlink(missing_ok=True)
        if self.is_leader and (trials != previous or self.plan.sweep.minutes):
            write_record(self.directory, self.record)

    def _retrain_best_trial(self) -> None:
        finished = sort_finished_trials(self.record)
        if not finished:
            errors = [trial["error"] for trial in self.record["trials"] if trial["error"]]
            raise RunError(f"No trial finished. The first failure: {errors[0]}")
        number, score = finished[0]["number"], finished[0]["score"]
        params = finished[0]["params"] if number else {}  # trial 0 is the base config
        self._write_best_config(params)

        first_seed = self.plan.base["seed"] + max(FINAL_SEED_OFFSET, self.plan.sweep.seeds)
        seeds = list(range(first_seed, first_seed + self.plan.sweep.final_seeds))
        if seeds:
            log.info(
                "\nTraining trial %d's settings on %s.",
                number,
                pluralize(len(seeds), "new seed/seeds"),
            )
        results = [
            self.runner.train(params, seed, self.directory / BEST / f"seed={seed}", final=True)
            for seed in seeds
        ]
        self.record["best"] = {"trial": number, "params": params, "score": score, "seeds": seeds}
        for split in ("val", "test"):
            self.record["best"][split] = _aggregate_metrics([r[split] for r in results if r[split]])
        write_record(self.directory, self.record)

    def _write_best_config(self, params: dict[str, Any]) -> None:
        """Write the config with absolute paths, so that it works in any working directory."""
        config: dict[str, Any] = self.plan.build_config(params) | {"run_dir": None}
        config["dataset"] = map_paths(config["dataset"], _resolve_path)
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        text = text.replace("${", "\\${")  # or Hydra would expand it
        write_text_atomically(self.directory / f"{BEST}.yaml", text)

    @property
    def best_arguments(self) -> list[str]:
        """The command-line arguments that train the best settings."""
        return ["--config-dir", str(self.directory), "--config-name", BEST]


def _resolve_path(text: str) -> str:
    """Make ``text`` absolute if it names a file. A text model's public name does not."""
    return os.path.abspath(text) if os.path.exists(text) else text


def _serialize_trial(trial: FrozenTrial) -> dict[str, Any]:
    return {
        "number": trial.number,
        "status": STATUS[trial.state],
        "score": trial.user_attrs.get("score"),
        "params": dict(trial.params),
        "error": trial.user_attrs.get("error"),
    }


def _aggregate_metrics(runs: list[dict[str, float | None]]) -> dict[str, Any] | None:
    """Return the mean and deviation of each metric that all ``runs`` define; None without runs."""
    columns = {name: [scores[name] for scores in runs] for name in (runs[0] if runs else ())}
    return {
        k: summarize_scores(values) for k, values in columns.items() if None not in values
    } or None
