"""The options that ``evaluate``, ``predict``, ``explain`` and ``serve`` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from gnnrun.api import Trained, load
from gnnrun.cli.arguments import parse_key_values
from gnnrun.config.schema import parse_section
from gnnrun.inference.output import validate_output_path
from gnnrun.ops import DeviceName
from gnnrun.preprocessing.settings import FileEntries, parse_file_entries

ARGUMENT_NAMES = {"dataset": "reading", "graph": "in_graph"}  # of options, in the Python API


@dataclass(frozen=True, kw_only=True)
class InferenceOptions:
    run: str
    nodes: FileEntries = None
    edges: FileEntries = None
    dataset: dict[str, Any] | None = None
    same_graph: bool | None = None
    trust: bool = False
    allow_unfinished: bool = False
    device: DeviceName = "auto"

    def load_run(self) -> Trained:
        return load(self.run, self.trust, self.device, self.allow_unfinished)

    def get_arguments(self, *excluded: str) -> dict[str, Any]:
        """Return the options, less the ``excluded``, as keywords for a method of `Trained`."""
        excluded += "run", "trust", "allow_unfinished", "device", "output"
        return {ARGUMENT_NAMES.get(k, k): v for k, v in vars(self).items() if k not in excluded}

    def get_output_path(self, output: str, suffixes: tuple[str, ...], *inputs: str | None) -> Path:
        """Return the validated ``output``. ``inputs`` are the command's further input files."""
        tables = self.nodes, self.edges, (self.dataset or {}).get("examples"), *inputs
        paths = [entry.path for entries in tables for entry in parse_file_entries(entries)]
        return validate_output_path(output, suffixes, paths, [Path(self.run)])


OptionsT = TypeVar("OptionsT", bound=InferenceOptions)


def parse_options(options_type: type[OptionsT], arguments: list[str]) -> OptionsT:
    """Parse the ``key=value`` ``arguments`` into ``options_type``."""
    return parse_section(options_type, "", parse_key_values(arguments))
