"""Prints a result's scores, confidence interval, dummy baseline and thresholds."""

import logging
from collections.abc import Mapping
from typing import Any

from gnnrun.runs.scores import to_signed_score

log = logging.getLogger(__name__)

INDENT = " " * 6
MAX_PRINTED_THRESHOLDS = 6  # the rarest labels' come first


def show_scores(result: dict[str, Any]) -> None:
    """Log ``result``, which is laid out as ``result.json``. Format 1 has only the scores."""
    metric = result["metric"]
    for split in ("val", "test"):
        log.info("%-5s %s", split, _format_scores(result[split] or {}, metric) or "not scored")
    split = "test" if result["test"] else "val"
    if interval := result.get("intervals", {}).get(split, {}).get(metric):
        examples = f"{result['examples'][split]:,} {split} examples"
        log.info("%s95%% interval over %s: %s %.4f to %.4f", INDENT, examples, metric, *interval)
    if baseline := result.get("knowing_nothing", {}).get(split):
        _show_dummy_baseline(baseline, result[split], metric, split)
    _show_thresholds(result.get("details", {}).get(split, {}).get("thresholds", {}), split)


def _show_dummy_baseline(
    baseline: dict[str, Any], scores: dict[str, Any], metric: str, split: str
) -> None:
    baseline_scores = _format_scores(baseline["scores"], metric)
    log.info("%sdummy baseline (%s): %s", INDENT, baseline["guess"], baseline_scores)
    margins = {
        name: to_signed_score(name, scores[name] - score)
        for name, score in baseline["scores"].items()
        if score is not None and scores.get(name) is not None
    }
    if metric in margins and margins[metric] <= 0:
        verb = "beats" if margins[metric] < 0 else "equals"
        better = ", ".join(name for name, margin in margins.items() if margin > 0)
        suffix = f" The model is ahead on {better}." if better else ""
        log.info(
            "%sThe dummy baseline %s this model on %s %s.%s", INDENT, verb, split, metric, suffix
        )


def _show_thresholds(thresholds: dict[str, Any], split: str) -> None:
    rarest_first = sorted(thresholds.items(), key=lambda item: item[1]["examples"])
    for name, row in rarest_first[:MAX_PRINTED_THRESHOLDS]:
        if "threshold" in row:
            rule = f"above a threshold of {row['threshold']:.3g}"
        else:
            rule = f"with its probability weighted by {row['weight']:.3g}"
        true_positives = round((row["recall"] or 0) * row["examples"])
        outcome = f"{true_positives:,} of {row['examples']:,} {split} examples are detected"
        quality = (
            f"recall {_format_score(row['recall'])}, precision {_format_score(row['precision'])}"
        )
        log.info("%s%r is predicted %s: %s (%s)", INDENT, name, rule, outcome, quality)
    if (count := len(thresholds) - MAX_PRINTED_THRESHOLDS) > 0:
        log.info("%s%s more are in the result, under details.%s.thresholds.", INDENT, count, split)


def _format_scores(scores: Mapping[str, float | None], first_metric: str) -> str:
    names = sorted(scores, key=lambda name: name != first_metric)
    return "  ".join(f"{name} {_format_score(scores[name])}" for name in names)


def _format_score(score: float | None) -> str:
    return "null" if score is None else f"{score:.4f}"
