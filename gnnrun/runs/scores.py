"""Compares scores, and aggregates them over seeds."""

import statistics
from collections.abc import Sequence
from typing import Any, Literal

LOWER_IS_BETTER = {"loss", "rmse", "mae", "calibration_error"}

Direction = Literal["minimize", "maximize"]


def get_direction(metric: str) -> Direction:
    """Return whether ``metric`` is minimized or maximized."""
    return "minimize" if metric in LOWER_IS_BETTER else "maximize"


def to_signed_score(metric: str, value: float) -> float:
    """Return ``value`` of ``metric``, signed so that higher is better."""
    return -value if metric in LOWER_IS_BETTER else value


def summarize_scores(values: Sequence[Any]) -> dict[str, Any]:
    """Return the ``mean`` of ``values`` and ``spread``, their sample standard deviation or None."""
    std = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.fmean(values), "spread": std}


def format_mean_std(summary: dict[str, Any] | None) -> str:
    """Format the result of `summarize_scores` as "mean ± std"."""
    if summary is None:
        return "-"
    return f"{summary['mean']:.4f}" + (
        "" if summary["spread"] is None else f" ± {summary['spread']:.4f}"
    )
