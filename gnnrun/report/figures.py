"""Build the report's Plotly figures. Plotly interprets tags in text, so user text is escaped."""

import math
from html import escape
from itertools import accumulate
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, json_to_distribution
from plotly.colors import sample_colorscale

from gnnrun.report.leaderboard import Row, format_value
from gnnrun.report.summary import Summary
from gnnrun.runs.scores import LOWER_IS_BETTER, get_direction, to_signed_score

Figure = dict[str, Any]
Trial = dict[str, Any]  # as sweep.json stores it

MAX_POINTS = 200  # of a curve
MIN_TRIALS = 8  # for importances
MAX_LABELS = 6  # an axis with more values than this has only its ends labelled
COLOURS = {"finished": "#3b74b8", "pruned": "#aab3bf"}
BEST_COLOUR = "#e8892b"


def _make_figure(
    title: str, traces: list[dict[str, Any]], x: str = "", y: str = "", **layout: Any
) -> Figure:
    defaults = {
        "xaxis": {"title": {"text": escape(x)}, "automargin": True},
        "yaxis": {"title": {"text": escape(y)}, "automargin": True},
        "margin": {"t": 12, "r": 16, "b": 40, "l": 52},
        "height": 280,
        "showlegend": False,
        "hovermode": "closest",
        "hoverlabel": {"namelength": -1},
    }
    return {"title": title, "data": traces, "layout": defaults | layout}


def plot_curves(summary: Summary, rows: dict[int, Row], key: str, title: str) -> Figure | None:
    """Plot the metric ``key`` for each run of ``rows``. A trace's ``meta`` is its row's index."""
    traces = []
    for index, row in rows.items():
        for entry in row.entries:
            records = [record for record in entry.history if record.get(key) is not None]
            records = records[: -1 : max(1, len(records) // MAX_POINTS)] + records[-1:]
            traces.append(
                {
                    "name": escape(summary.get_display_name(entry.directory)),
                    "meta": index,
                    "mode": "lines" if len(records) > 1 else "markers",
                    "x": [record["epoch"] for record in records],
                    "y": [float(f"{record[key]:.6g}") for record in records],
                }
            )
    traces = [trace for trace in traces if trace["x"]]
    return _make_figure(title, traces, "epoch", key) if traces else None


def _get_scored_trials(sweep: dict[str, Any]) -> list[Trial]:
    return [trial for trial in sweep["trials"] if trial["status"] in COLOURS]


def _load_space(sweep: dict[str, Any]) -> dict[str, Any]:
    return {key: json_to_distribution(text) for key, text in sweep["identity"]["space"].items()}


def plot_progress(sweep: dict[str, Any]) -> Figure:
    """Plot each trial's score in the record ``sweep``, and the running best."""
    finished, pruned = (
        {
            "name": status,
            "mode": "markers",
            "marker": {"color": colour},
            "x": [trial["number"] for trial in sweep["trials"] if trial["status"] == status],
            "y": [trial["score"] for trial in sweep["trials"] if trial["status"] == status],
        }
        for status, colour in COLOURS.items()
    )
    best = {
        "name": "best so far",
        "mode": "lines",
        "line": {"shape": "hv", "color": BEST_COLOUR},
        "x": finished["x"],
        "y": list(accumulate(finished["y"], min if sweep["metric"] in LOWER_IS_BETTER else max)),
    }
    traces, legend = [finished, pruned, best], {"orientation": "h", "y": 1, "yanchor": "bottom"}
    y = f"val/{sweep['metric']}"
    return _make_figure("Progress", traces, "trial", y, showlegend=True, legend=legend)


def plot_importance(sweep: dict[str, Any]) -> Figure | str:
    """Plot the parameter importances of ``sweep``, or return the reason why there are none."""
    space = _load_space(sweep)
    trials = [t for t in _get_scored_trials(sweep) if t["params"].keys() == space.keys()]
    if (count := len(trials)) < MIN_TRIALS:
        return f"Parameter importance needs {MIN_TRIALS} scored trials, and there are {count}."
    if len({trial["score"] for trial in trials}) == 1:
        return "Parameter importance can't be computed: every trial has the same score."
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction=get_direction(sweep["metric"]))
    study.add_trials(
        optuna.trial.create_trial(params=trial["params"], distributions=space, value=trial["score"])
        for trial in trials
    )
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
    importances = optuna.importance.get_param_importances(study, evaluator=evaluator)
    bars = {  # they are drawn from the bottom up
        "type": "bar",
        "orientation": "h",
        "marker": {"color": COLOURS["finished"]},
        "x": list(map(float, reversed(importances.values()))),
        "y": list(map(escape, reversed(importances))),
    }
    return _make_figure("Parameter importance", [bars], "fraction")


def plot_parallel_coordinates(sweep: dict[str, Any], winner: Trial) -> Figure:
    """Plot the trials of ``sweep`` as line traces, since Plotly's ``parcoords`` needs WebGL."""
    metric, space, trials = sweep["metric"], _load_space(sweep), _get_scored_trials(sweep)
    points = {t["number"]: t["params"] | {f"val/{metric}": t["score"]} for t in trials}
    axes = {
        key: _normalize_values(space.get(key), [p[key] for p in points.values() if key in p])
        for key in (*space, f"val/{metric}")
    }
    scores = {trial["number"]: to_signed_score(metric, trial["score"]) for trial in trials}
    finished = [scores[trial["number"]] for trial in trials if trial["status"] == "finished"]
    shades, traces = _normalize_values(None, finished), []
    trials.sort(key=lambda t: (t is winner, t["status"] == "finished", scores[t["number"]]))
    for trial in trials:
        if trial is winner:
            line = {"color": BEST_COLOUR, "width": 3.5}
        elif trial["status"] == "pruned":
            line = {"color": "#d5dae1", "width": 0.8}
        else:
            shade = shades[scores[trial["number"]]] ** 3  # the power separates the best trials
            line = {"color": sample_colorscale("Blues", 0.3 + 0.7 * shade)[0], "width": 1 + shade}
        point = points[trial["number"]]
        traces.append(
            {
                "name": f"trial {trial['number']} ({trial['status']})",
                "mode": "lines",
                "line": line,
                "y": [axes[key][point[key]] if key in point else None for key in axes],
                "text": [escape(format_value(point.get(key, ""))) for key in axes],
                "hoverinfo": "text+name",
            }
        )
    title = "Parallel coordinates: the winner is orange, better is darker, and pruned is grey"
    return _make_figure(title, traces, **_build_axes_layout(axes)) | {"columns": len(axes)}


def _normalize_values(distribution: Any, values: list[Any]) -> dict[Any, float]:
    """Map each of ``values`` to its height on the axis of ``distribution``, from 0 to 1."""
    if isinstance(distribution, CategoricalDistribution):
        heights = {value: float(index) for index, value in enumerate(distribution.choices)}
    else:
        heights = {v: math.log(v) if distribution and distribution.log else v for v in values}
    low, high = min(heights.values(), default=0), max(heights.values(), default=0)
    if math.isclose(low, high, rel_tol=1e-6):
        return dict.fromkeys(heights, 0.5)
    return {value: (height - low) / (high - low) for value, height in heights.items()}


def _build_axes_layout(axes: dict[str, dict[Any, float]]) -> dict[str, Any]:
    """Lay out a vertical line for each of ``axes``, with its name below and its values on it."""
    labels, style = [], {"showarrow": False, "bgcolor": "#fffc"}
    for x, heights in enumerate(axes.values()):
        values = sorted(heights, key=heights.__getitem__)
        for value in values if len(values) <= MAX_LABELS else (values[0], values[-1]):
            labels.append(
                {"x": x, "y": heights[value], "text": escape(format_value(value)), **style}
            )
    ticks = {
        "tickvals": list(range(len(axes))),
        "ticktext": [escape(key).replace(".", ".<br>", 1) for key in axes],
        "range": [-0.4, len(axes) - 0.6],
        "tickangle": 0,
        "zeroline": False,
        "gridcolor": "#888",
    }
    return {"xaxis": ticks, "yaxis": {"visible": False}, "annotations": labels}
