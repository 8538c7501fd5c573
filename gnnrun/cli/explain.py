"""The ``explain`` command."""

import logging
from argparse import Namespace
from dataclasses import dataclass
from typing import Literal

from gnnrun.cli.inference_options import InferenceOptions, parse_options
from gnnrun.errors import ConfigError
from gnnrun.inference.output import TABLE_SUFFIXES, write_table, write_text

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(InferenceOptions):
    output: str
    use_held_out: bool = False
    node: str | None = None
    type: str | None = None
    graph: str | None = None
    label: str | None = None
    src: str | None = None
    dst: str | None = None
    relation: str | None = None
    names: str | None = None
    at: str | None = None
    what: Literal["attention", "relations", "removal"] | None = None


def main(arguments: Namespace) -> None:
    options = parse_options(ExplainOptions, arguments.overrides)
    path = options.get_output_path(options.output, (".html", *TABLE_SUFFIXES))
    trained = options.load_run()
    keywords = options.get_arguments("what")
    if path.suffix.lower() == ".html":
        if options.what:
            raise ConfigError("what= has no effect on a page, which shows every method.")
        write_text(trained.explain_page(**keywords), path)
    else:
        write_table(trained.explain(**keywords, what=options.what), path)
    log.info("Wrote %s", path)
