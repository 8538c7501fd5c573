"""Render one self-contained HTML page for a directory of runs."""

from collections import Counter
from itertools import groupby
from typing import Any

from plotly.offline import get_plotlyjs

from gnnrun.errors import pluralize
from gnnrun.inference.pages import render_template
from gnnrun.report import figures
from gnnrun.report.leaderboard import format_value
from gnnrun.report.summary import Summary
from gnnrun.runs.scores import format_mean_std
from gnnrun.runs.stored import read_sweep
from gnnrun.sweep.record import rank_scores, sort_finished_trials

INITIALLY_SELECTED = 5  # the best rows of each group, whose curves are coloured


def render_page(summary: Summary) -> str:
    """Return the HTML of the leaderboard, learning curves and sweeps of ``summary``."""
    groups, selected = [], []
    for _, members in groupby(enumerate(summary.rows), key=lambda pair: pair[1].group_key):
        rows = dict(members)  # by the row's index on the page
        selected += [i for i, row in rows.items() if not row.first.baseline][:INITIALLY_SELECTED]
        first = next(iter(rows.values())).first
        titles = {f"val/{first.metric}": "Validation", "train/loss": "Training loss"}
        charts = [figures.plot_curves(summary, rows, *pair) for pair in titles.items()]
        if any(charts):
            name = f"{first.data_name}, task={first.settings['task.name']}"
            groups.append({"name": name, "rows": list(rows), "charts": list(filter(None, charts))})
    records = {summary.get_display_name(path): read_sweep(path) for path in summary.sweeps}
    return render_template(
        "report/page.html",
        summary=summary,
        run_count=sum(len(row.entries) for row in summary.rows if not row.first.baseline),
        selected=selected,
        groups=groups,
        sweeps=[_describe_sweep(name, record) for name, record in records.items() if record],
        plotly=get_plotlyjs(),
    )


def _describe_sweep(name: str, record: dict[str, Any]) -> dict[str, Any]:
    trials, finished, best = record["trials"], sort_finished_trials(record), record["best"]
    # Until the sweep ends, the winner is the trial that it would select now.
    winner = next((t for t in finished if not best or t["number"] == best["trial"]), None)
    counts = sorted(Counter(trial["status"] for trial in trials).items())
    importance = figures.plot_importance(record)
    charts = [
        figures.plot_progress(record),
        importance,
        winner and figures.plot_parallel_coordinates(record, winner),
    ]
    notes = [importance] if isinstance(importance, str) else []
    return {
        "name": name,
        "progress": f"Trials: {', '.join(f'{n} {status}' for status, n in counts) or 'none yet'}.",
        "outcome": _format_outcome(record, winner) if winner else "The sweep has not ended.",
        "settings": {k: format_value(v) for k, v in (winner["params"] if winner else {}).items()},
        "charts": [chart for chart in charts if isinstance(chart, dict)],
        "notes": notes
        + [f"Trial {t['number']} failed: {t['error']}" for t in trials if t["error"]],
    }


def _format_outcome(record: dict[str, Any], winner: dict[str, Any]) -> str:
    metric, best, finished = record["metric"], record["best"], sort_finished_trials(record)
    name = f"Trial {winner['number']}" if winner["number"] else "Trial 0, the default,"
    text = (
        f"{name} {'won' if best else 'leads'} with a validation {metric} of {winner['score']:.4f}."
    )
    leaders = finished[: rank_scores(metric, [trial["score"] for trial in finished]).count(1)]
    if tied := [str(trial["number"]) for trial in leaders if trial is not winner]:
        text += f" It ties with trial {', '.join(tied)}."
    if not best:
        text += " The sweep has not ended."
    elif best["test"]:
        seeds = pluralize(len(best["seeds"]), "new seed/seeds")
        text += f" On {seeds} its test {metric} is {format_mean_std(best['test'].get(metric))}."
    return text
