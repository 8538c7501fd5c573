"""Store the baselines' scores in a directory of runs, and compare the runs with them."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gnnrun.report.leaderboard import Entry, Row, build_leaderboard, flatten_scores
from gnnrun.runs.scores import to_signed_score
from gnnrun.runs.stored import translate_read_errors
from gnnrun.system.files import translate_disk_errors, write_text_atomically

BASELINES = "baselines.json"  # a list of results of `score_baselines`, one for each data and split

Record = dict[str, Any]


def read_baselines(directory: Path) -> list[tuple[Record, list[Entry]]]:
    """Return each record that ``directory`` stores, with its entries."""
    with translate_read_errors(directory, BASELINES) as path:
        records = json.loads(path.read_bytes()) if path.exists() else []
        return [(record, make_entries(record, directory)) for record in records]


def store_baselines(record: Record, directory: Path) -> None:
    """Store ``record`` in ``directory``, replacing any earlier one for the same data and split."""
    split_key = make_entries(record, directory)[0].split_key
    kept = [old for old, entries in read_baselines(directory) if entries[0].split_key != split_key]
    with translate_disk_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    write_text_atomically(
        directory / BASELINES, json.dumps([*kept, record], indent=2, ensure_ascii=False) + "\n"
    )


def make_entries(record: Record, directory: Path) -> list[Entry]:
    """Return a finished entry for each method in ``record``."""
    return [
        Entry.from_config(
            directory,
            record["config"] | {"model": {"name": name}},
            record["data"],
            status="finished",
            metric=record["metric"],
            scores=flatten_scores(result),
            baseline=name,
        )
        for name, result in record["baselines"].items()
    ]


def match_run_metrics(baselines: Iterable[Entry], runs: Sequence[Entry]) -> list[Entry]:
    """Repeat each of ``baselines`` for every metric that ranks the ``runs`` on its split."""
    metrics = defaultdict(set)
    for run in runs:
        metrics[run.split_key].add(run.metric)
    return [
        replace(baseline, metric=metric)
        for baseline in baselines
        for metric in sorted(metrics[baseline.split_key] or {baseline.metric})
    ]


def find_best_pairs(entries: Iterable[Entry]) -> list[tuple[Row, Row]]:
    """Return the best run and the best baseline among ``entries``, for each split with both."""
    by_split = defaultdict(list)
    for entry in entries:
        if entry.status == "finished":
            by_split[entry.split_key, entry.metric].append(entry)
    pairs = []
    for rows, _ in map(build_leaderboard, by_split.values()):
        runs = [row for row in rows if not row.first.baseline]
        baselines = [row for row in rows if row.first.baseline]
        if runs and baselines:
            pairs.append((_select_best(runs), _select_best(baselines)))
    return pairs


def _select_best(rows: list[Row]) -> Row:
    """Select by validation, or by the test if there is none. Prefer a trial's retraining."""
    if rows[0].get_mean("val") is not None or any(row.get_mean("test") is None for row in rows):
        return next((row for row in rows if row.trial is rows[0]), rows[0])
    return max(rows, key=lambda row: to_signed_score(row.first.metric, row.get_mean("test") or 0.0))


def format_verdict(run_name: str, run: Row, baseline: Row) -> str:
    """State in one sentence whether ``baseline`` matches ``run``, with their scores."""
    metric, scores, winning_splits = run.first.metric, [], []
    for split in ("val", "test"):
        run_mean, baseline_mean = run.get_mean(split), baseline.get_mean(split)
        if run_mean is not None and baseline_mean is not None:
            scores.append(f"{split} {metric} {baseline_mean:.4f} against {run_mean:.4f}")
            if to_signed_score(metric, baseline_mean) >= to_signed_score(metric, run_mean):
                winning_splits.append(split)
    if not scores:
        return f"The run {run_name} and the baselines have no {metric} on the same split."
    splits = " and ".join(winning_splits)
    outcome = f"does at least as well on {splits} as" if splits else "is behind"
    return (
        f"{'A baseline wins. ' if splits else ''}On {run.first.data_name}, the best baseline "
        f"({baseline.first.baseline}) {outcome} the best run ({run_name}): {', '.join(scores)}."
    )
