"""The loop of a worker process, which claims and runs trials until none is left."""

import statistics
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import TrialState

from gnnrun.config.schema import parse_config
from gnnrun.errors import UserError
from gnnrun.runs.run import Record
from gnnrun.runs.scores import get_direction, to_signed_score
from gnnrun.sweep.plan import SweepPlan
from gnnrun.sweep.runner import TrialRunner
from gnnrun.sweep.space import Distribution
from gnnrun.sweep.storage import DatabaseUnavailable
from gnnrun.sweep.study import RUNGS, SharedStudy
from gnnrun.system.files import DiskFullError, translate_disk_errors
from gnnrun.training.trainer import Observer, Pruned


def run_trials(plan: SweepPlan, directory: Path, metric: str, deadline: float) -> None:
    """Run trials of ``plan``, scored by ``metric``. None starts after the time ``deadline``."""
    shared = SharedStudy(plan, directory, get_direction(metric))
    runner = TrialRunner(plan, directory)
    while True:
        with shared.claim_trial(deadline) as trial_id:
            if trial_id is None:
                return
            with suppress(UpdateFinishedTrialError):  # another machine has claimed and finished it
                _run_trial(shared, runner, trial_id, metric)


def _run_trial(shared: SharedStudy, runner: TrialRunner, trial_id: int, metric: str) -> None:
    plan, study = shared.plan, shared.study
    number = shared.storage.get_trial(trial_id).number
    study.sampler = _build_sampler(plan, number)
    trial = optuna.Trial(study, trial_id)
    # Trial 0 runs the base config. The study records those of its values that are in the space.
    keys = plan.space if number else plan.defaults
    suggested = {key: _suggest_value(trial, key, plan.space[key]) for key in keys}
    params = suggested if number else {}

    try:
        with translate_disk_errors():
            score, is_pruned = _score_trial(
                trial, params, runner, shared.get_trial_directory(number), metric
            )
    except (DiskFullError, DatabaseUnavailable):
        raise  # the trial stays in the running state, and the next attempt resumes it
    except Exception as error:  # one trial's failure does not stop the others
        prefix = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        trial.set_user_attr("error", f"{prefix}{error}")
        study.tell(trial, state=TrialState.FAIL, skip_if_finished=True)
        return
    trial.set_user_attr("score", score)
    state = TrialState.PRUNED if is_pruned else TrialState.COMPLETE
    study.tell(trial, None if is_pruned else score, state, skip_if_finished=True)


def _build_sampler(plan: SweepPlan, number: int) -> optuna.samplers.BaseSampler:
    """Seed a sampler by the trial ``number``, or all workers would draw the same values."""
    seed = int(np.random.SeedSequence([plan.base["seed"], number]).generate_state(1)[0])
    if plan.sweep.sampler == "tpe":
        return optuna.samplers.TPESampler(seed=seed, constant_liar=True)
    return optuna.samplers.RandomSampler(seed=seed)


def _suggest_value(trial: optuna.Trial, key: str, distribution: Distribution) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return trial.suggest_categorical(key, distribution.choices)
    if isinstance(distribution, IntDistribution):
        return trial.suggest_int(key, distribution.low, distribution.high, log=distribution.log)
    return trial.suggest_float(key, distribution.low, distribution.high, log=distribution.log)


def _score_trial(
    trial: optuna.Trial, params: dict[str, Any], runner: TrialRunner, directory: Path, metric: str
) -> tuple[float, bool]:
    """Return the mean validation score over the trial's seeds, and whether it was pruned."""
    plan, scores = runner.plan, []
    first_seed = plan.base["seed"]
    for seed in range(first_seed, first_seed + plan.sweep.seeds):
        observers = []
        if plan.sweep.prune and seed == first_seed:
            epochs = parse_config(runner.resolve_config(params)).trainer.epochs
            observers.append(_build_pruner(trial, metric, epochs))
        run_directory = directory / f"seed={seed}" if plan.sweep.seeds > 1 else directory
        result = runner.train(params, seed, run_directory, final=False, observers=observers)
        scores.append(result["val"][metric])
        if result["status"] == "pruned":
            return statistics.fmean(scores), True
    return statistics.fmean(scores), False


def _build_pruner(trial: optuna.Trial, metric: str, epochs: int) -> Observer:
    """Report the best score so far at each rung, and prune any trial but 0 that is behind."""
    curve: list[float] = []
    rungs = [rung for rung in RUNGS if rung * epochs >= 100]  # none before the first epoch ends

    def observe_epoch(record: Record) -> None:
        curve.append(record[f"val/{metric}"])
        if rungs and 100 * record["epoch"] >= rungs[0] * epochs:
            best = max(curve, key=lambda score: to_signed_score(metric, score))
            with warnings.catch_warnings(action="ignore"):  # a resumed trial reports a rung again
                trial.report(best, rungs.pop(0))
            if trial.should_prune() and trial.number != 0:
                raise Pruned

    return observe_epoch
