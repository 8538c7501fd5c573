"""The ``evaluate`` command."""

import json
from argparse import Namespace
from dataclasses import dataclass

from gnnrun.cli.inference_options import InferenceOptions, parse_options
from gnnrun.cli.scores import show_scores
from gnnrun.diagnostics import Diagnostic, emit_diagnostics
from gnnrun.inference.output import write_text


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(InferenceOptions):
    output: str | None = None


def main(arguments: Namespace) -> None:
    options = parse_options(EvaluateOptions, arguments.overrides)
    path = options.output and options.get_output_path(options.output, (".json",))
    result = options.load_run().evaluate(**options.get_arguments())
    emit_diagnostics(Diagnostic(**fields) for fields in result["diagnostics"])
    show_scores(result)
    if path:
        write_text(json.dumps(result, indent=2, ensure_ascii=False) + "\n", path)
