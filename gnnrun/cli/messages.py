"""Prints the package's log records."""

import logging
import sys

from gnnrun import diagnostics
from gnnrun.errors import escape_control_characters


class _ConsoleHandler(logging.Handler):
    """Looks up the stream for each record, since a progress bar replaces it while it runs."""

    def emit(self, record: logging.LogRecord) -> None:
        # Diagnostics are part of a command's output, whatever their severity.
        is_output = record.levelno < logging.WARNING or record.name == diagnostics.log.name
        # Only the format string may contain line breaks: the arguments can come from the data.
        text = escape_control_characters(record.getMessage().removeprefix("\n"))
        separator = "\n" if str(record.msg).startswith("\n") else ""
        print(separator + text, file=sys.stdout if is_output else sys.stderr, flush=True)


def configure_logging() -> None:
    """Send the records of the ``gnnrun`` logger to the console, and nowhere else."""
    logger = logging.getLogger("gnnrun")
    logger.handlers, logger.propagate = [_ConsoleHandler()], False
    logger.setLevel(logging.INFO)
    logging.getLogger("hydra.utils").disabled = True  # it logs the errors that it also raises
