"""The command line: parses the arguments, dispatches to a command, and prints errors."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from gnnrun.cli.messages import configure_logging
from gnnrun.cli.parser import parse_arguments
from gnnrun.errors import ConfigError, UserError
from gnnrun.system.machine import is_distributed_launch, tune_allocator


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in ``arguments`` (by default ``sys.argv``), and return its exit status."""
    try:
        status = _run_command(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return 141
    except (UserError, OSError) as error:
        if os.environ.get("GNNRUN_TRACEBACK"):
            raise
        print(f"error: {error}", file=sys.stderr)
        return 1
    except MemoryError as error:
        print(f"error: The data does not fit in the available memory. {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return status


def _run_command(arguments: Sequence[str]) -> int:
    try:
        options = parse_arguments(arguments)
        configure_logging()
        tune_allocator()
        if is_distributed_launch() and (options.command != "train" or options.multirun):
            raise ConfigError("Ranks share out one training run.", "Start this without torchrun.")
        import_module(f"gnnrun.cli.{options.command}").main(options)
    except SystemExit as exit_request:  # argparse has printed --help or --version
        return int(exit_request.code or 0)
    return 0
