"""Structured messages about the data and the run that are not errors.

Code at any depth emits a `Diagnostic`. The entry point collects them and returns them to its
caller, in ``Dataset.diagnostics``, ``result.json`` or a response. Uncollected ones are logged.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from typing import Any, Literal

from gnnrun.errors import escape_control_characters

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Diagnostic:
    """One message. Programs select diagnostics by ``code``; only ``message`` may be reworded.

    ``severity`` is "info" for a decision that was made, and "warning" for something that the user
    should check. ``setting`` is the dotted key that changes the behaviour, if there is one.
    """

    code: str
    severity: Literal["info", "warning"]
    message: str
    setting: str | None = None

    def __str__(self) -> str:
        return escape_control_characters(self.message)


_collector: ContextVar[list[Diagnostic] | None] = ContextVar("diagnostics", default=None)


@contextmanager
def collect_diagnostics() -> Iterator[list[Diagnostic]]:
    """Yield a list that receives each distinct diagnostic that this thread emits in the block."""
    diagnostics: list[Diagnostic] = []
    token = _collector.set(diagnostics)
    try:
        yield diagnostics
    finally:
        _collector.reset(token)


def emit_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    """Add ``diagnostics`` to the innermost collector, or log them if there is none."""
    collected = _collector.get()
    for diagnostic in diagnostics:
        if collected is None and diagnostic.severity == "warning":
            log.warning("Warning: %s", diagnostic)
        elif collected is None:
            log.info("Note: %s", diagnostic)
        elif diagnostic not in collected:
            collected.append(diagnostic)


def emit_info(code: str, message: str, setting: str | None = None) -> None:
    """Emit a `Diagnostic` with severity "info"."""
    emit_diagnostics([Diagnostic(code, "info", message, setting)])


def emit_warning(code: str, message: str, setting: str | None = None) -> None:
    """Emit a `Diagnostic` with severity "warning"."""
    emit_diagnostics([Diagnostic(code, "warning", message, setting)])


def format_diagnostics(diagnostics: Sequence[Diagnostic]) -> dict[str, Any]:
    """Return the JSON keys ``notes`` (each message) and ``diagnostics`` (each with all fields)."""
    return {"notes": list(map(str, diagnostics)), "diagnostics": list(map(asdict, diagnostics))}
