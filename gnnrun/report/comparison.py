"""Scores the baselines on the split that a run with the same settings has."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from gnnrun import ops
from gnnrun.config.experiment import prepare_experiment
from gnnrun.config.schema import Config
from gnnrun.diagnostics import format_diagnostics
from gnnrun.errors import DataError
from gnnrun.evaluation.scoring import format_split_scores
from gnnrun.report import baselines as stored
from gnnrun.report.leaderboard import SPLIT_KEYS
from gnnrun.report.summary import Summary
from gnnrun.storage.graph_data import Dataset
from gnnrun.tasks import Scores


def score_baselines(
    config: Config, raw_dataset: Dataset, run_directory: Path | None
) -> dict[str, Any]:
    """Return each baseline's scores on ``raw_dataset``, in the layout of a run's result.

    With a ``run_directory`` they are stored there, and ``verdicts`` compares them with its runs.
    """
    if run_directory:  # refuse a foreign baselines.json before any work is done
        stored.read_baselines(run_directory)
    experiment, dataset = prepare_experiment(config, raw_dataset)
    if not config.trainer.test:
        dataset = dataset.with_splits({"test": ()})
    if not dataset.val and not dataset.test:
        raise DataError("There is nothing to score: no validation split, and trainer.test=false.")
    task = experiment.model.task
    scores: dict[str, dict[str, Scores]] = defaultdict(dict)
    with ops.translate_memory_errors():
        for split, graphs in dataset.splits.items():
            if graphs and split != "train" and (dummy := task.score_dummy_baseline(graphs)):
                scores[dummy.name][split] = dummy.scores
        results = {name: format_split_scores(scored) for name, scored in scores.items()}
        for name, scored in task.score_baselines(dataset, config.run.seed):
            results[name] = format_split_scores(scored)
    values = config.to_dict()
    task_settings = {k: v for k, v in values["task"].items() if f"task.{k}" in SPLIT_KEYS}
    record = {
        "config": {
            "dataset": values["dataset"],
            "task": task_settings,
            "seed": config.run.seed,
        },
        "data": [source.digest for source in dataset.sources],
        "metric": experiment.get_metric(dataset),
        "baselines": results,
        **format_diagnostics(dataset.diagnostics),
    }
    if run_directory is None:
        return record | {"run_dir": None, "verdicts": []}
    stored.store_baselines(record, run_directory)
    same_split = stored.make_entries(record, run_directory)[0].split_key
    return record | {
        "run_dir": str(run_directory),
        "verdicts": Summary(run_directory).format_verdicts(same_split),
    }
