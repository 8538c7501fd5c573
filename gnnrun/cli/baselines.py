"""The ``baselines`` command: prints the scores of simpler methods on the same split."""

import logging
from argparse import Namespace
from typing import Any

from gnnrun.api import baselines
from gnnrun.cli.table import show_table
from gnnrun.diagnostics import Diagnostic, emit_diagnostics

log = logging.getLogger(__name__)


def main(options: Namespace) -> None:
    record = baselines(
        options.overrides, config_dir=options.config_dir, config_name=options.config_name
    )
    emit_diagnostics(Diagnostic(**d) for d in record["diagnostics"] if d["severity"] == "warning")
    metric, results = record["metric"], record["baselines"]
    first = next(iter(results.values()))
    split = "test" if first["test"] else "val"
    other_metrics = [name for name in first[split] if name != metric]
    header = ["baseline", f"val {metric}", f"test {metric}", f"95% interval ({split})"]
    rows = []
    for name, result in results.items():
        interval = result["intervals"][split].get(metric)
        row = [name, _format_score(result["val"], metric), _format_score(result["test"], metric)]
        row.append("{:.4f} to {:.4f}".format(*interval) if interval else "-")
        rows.append(row + [_format_score(result[split], other) for other in other_metrics])
    show_table(header + [f"{split} {name}" for name in other_metrics], rows)
    for verdict in record["verdicts"]:
        log.info("%s", verdict)
    if record["run_dir"]:
        if not record["verdicts"]:
            log.info("No finished run in %s has this data and split.", record["run_dir"])
        log.info("Stored in %s, where report finds them.", record["run_dir"])


def _format_score(scores: dict[str, Any] | None, metric: str) -> str:
    return "-" if not scores or scores[metric] is None else f"{scores[metric]:.4f}"
