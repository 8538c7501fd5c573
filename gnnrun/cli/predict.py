"""The ``predict`` command."""

import logging
from argparse import Namespace
from dataclasses import dataclass

from gnnrun.cli.inference_options import InferenceOptions, parse_options
from gnnrun.errors import pluralize
from gnnrun.inference.output import TABLE_SUFFIXES, write_table
from gnnrun.system.bounds import Count
from gnnrun.tasks.task import End

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PredictCommandOptions(InferenceOptions):
    output: str
    use_held_out: bool = False
    embeddings: bool = False
    k: Count = 10
    by: End = "src"
    relation: str | None = None
    queries: str | None = None
    pairs: str | None = None
    names: str | None = None
    at: str | None = None


def main(arguments: Namespace) -> None:
    options = parse_options(PredictCommandOptions, arguments.overrides)
    path = options.get_output_path(options.output, TABLE_SUFFIXES, options.queries, options.pairs)
    table = options.load_run().predict_arrow(**options.get_arguments())
    write_table(table, path)
    log.info("Wrote %s to %s", pluralize(len(table), "row/rows"), path)
