"""The ``report`` command: compares the runs in a directory."""

import logging
from argparse import Namespace
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gnnrun.cli.arguments import parse_key_values
from gnnrun.config.schema import parse_section
from gnnrun.errors import RunError
from gnnrun.inference.output import list_table_paths, validate_output_path, write_table, write_text
from gnnrun.report.baselines import BASELINES, read_baselines
from gnnrun.report.formats import to_data_frame, to_latex, to_markdown
from gnnrun.report.page import render_page
from gnnrun.report.summary import Summary
from gnnrun.runs.run import Run
from gnnrun.runs.stored import MANIFEST

log = logging.getLogger(__name__)

TEXT_FORMATS = {".html": render_page, ".md": to_markdown, ".tex": to_latex}


@dataclass(frozen=True)
class ReportOptions:
    runs: str
    output: str


def main(arguments: Namespace) -> None:
    options = parse_section(ReportOptions, "", parse_key_values(arguments.overrides))
    directory = Path(options.runs).expanduser()
    path = validate_output_path(options.output, (*TEXT_FORMATS, ".csv"), _list_tables(directory))
    summary, suffix = Summary(directory), path.suffix.lower()
    if suffix == ".csv":
        write_table(to_data_frame(summary), path)
    else:
        write_text(TEXT_FORMATS[suffix](summary), path)
    unfinished = sum(not row.finished for row in summary.rows)
    if unfinished and suffix in (".md", ".tex"):
        log.info("Rows with no finished run are left out: %d. A .csv has them.", unfinished)
    for error in summary.errors:
        log.warning("A run is listed as unreadable: %s", error)
    for verdict in summary.format_verdicts():
        log.info("%s", verdict)
    log.info("Wrote %s", path)


def _list_tables(directory: Path) -> list[str]:
    """Return the paths of the tables that the runs and baselines under ``directory`` have read."""
    paths = []
    for manifest in directory.rglob(MANIFEST):
        with suppress(RunError):  # the report lists the run as unreadable
            paths += [source.path for source in Run(manifest.parent).sources if source.path]
    for file in directory.rglob(BASELINES):
        for record, _ in read_baselines(file.parent):
            paths += list_table_paths(record["config"]["dataset"])
    return paths
