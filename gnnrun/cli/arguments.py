"""Parses ``key=value`` arguments, and formats commands for the user to paste."""

import logging
import os
import shlex
import shutil
import sys
from typing import Any

from gnnrun.errors import ConfigError
from gnnrun.system.dotted import with_values
from gnnrun.system.machine import is_distributed_launch
from gnnrun.system.redaction import redact_passwords

log = logging.getLogger(__name__)

LIST_KEYS = ("nodes", "edges", "examples", "node_header", "edge_header")


def parse_key_values(arguments: list[str]) -> dict[str, Any]:
    """Return the nested settings of a command that composes no config.

    Values stay strings, except for lists in brackets. Dots in a key nest.
    """
    values: dict[str, Any] = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals:
            raise ConfigError(f"Expected key=value, and got {argument!r}.", "See --help.")
        values[key] = value
        if value.startswith("[") and value.endswith("]") and ("." in key or key in LIST_KEYS):
            from gnnrun.config.overrides import parse_list  # imports Hydra

            values[key] = parse_list(value)
    for key in values:
        if any(other.startswith(f"{key}.") for other in values):
            raise ConfigError(f"{key} is given both as a value and as a group of settings.")
    return with_values({}, values)


def report_run_directory(arguments: list[str], directory: str | None = None) -> str:
    """Log how to resume the command ``arguments`` in ``directory`` (default: a new one).

    Return the directory.
    """
    from gnnrun.runs.run import make_run_directory_name  # imports torch

    directory = directory or make_run_directory_name()
    if not is_distributed_launch():
        command = format_command([*arguments, f"run_dir={directory}"])
        log.info("If interrupted, continue with: %s", command)
    elif os.environ["RANK"] == "0":
        log.info("If interrupted, continue by adding run_dir=%s to the command.", directory)
    return directory


def format_command(arguments: list[str]) -> str:
    """Return the shell command that runs gnnrun with ``arguments``, with URL passwords masked."""
    python = "python" if shutil.which("python") == sys.executable else sys.executable
    return shlex.join([python, "-m", "gnnrun", *map(redact_passwords, arguments)])
