"""``sweep.json``: a sweep's trials and outcome, readable without its study."""

import json
import math
from pathlib import Path
from typing import Any

from gnnrun.runs.scores import to_signed_score
from gnnrun.runs.stored import SWEEP
from gnnrun.system.files import write_text_atomically

BEST = "best"  # the name of the final runs' directory, and of their config


def write_record(directory: Path, record: dict[str, Any]) -> None:
    write_text_atomically(
        directory / SWEEP, json.dumps(record, indent=1, ensure_ascii=False) + "\n"
    )


def rank_scores(metric: str, scores: list[float]) -> list[int]:
    """Rank ``scores`` of ``metric`` from 1. Those that differ only by rounding error tie."""
    ranks, rank, rank_score = {}, 0, math.nan
    best_first = sorted(scores, key=lambda score: -to_signed_score(metric, score))
    for position, score in enumerate(best_first, start=1):
        if not math.isclose(score, rank_score, rel_tol=1e-6):  # a few float32 steps
            rank, rank_score = position, score
        ranks[score] = rank
    return [ranks[score] for score in scores]


def sort_finished_trials(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the finished trials of ``record``, best first. In a tie, the earlier is first."""
    finished = [trial for trial in record["trials"] if trial["status"] == "finished"]
    ranks = rank_scores(record["metric"], [trial["score"] for trial in finished])
    return [finished[index] for index in sorted(range(len(finished)), key=ranks.__getitem__)]
