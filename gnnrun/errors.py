"""Errors that the user can fix. The command line prints them as one line, with no traceback."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import SupportsInt

# C0 and C1 controls, the Unicode line separators, and the bidirectional overrides and isolates.
CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class UserError(Exception):
    """An error in the user's settings, data or run directory.

    ``message`` names the cause. ``advice`` says how to fix it, and ``setting`` is the dotted key
    concerned. ``str(error)`` is the message followed by the advice, on one line.
    """

    def __init__(self, message: str, advice: str | None = None, setting: str | None = None) -> None:
        super().__init__(message)
        self.message, self.advice, self.setting = message, advice, setting

    def __str__(self) -> str:
        return escape_control_characters(" ".join(filter(None, (self.message, self.advice))))


class ConfigError(UserError):
    """A setting is unknown, out of range, or in conflict with another."""


class DataError(UserError):
    """The data is missing, malformed, or unsuitable for the task."""


class RunError(UserError):
    """A run directory can't be used as requested, or its training diverged."""


def escape_control_characters(text: str) -> str:
    """Return ``text`` with each control character as its Python escape sequence.

    Names come from the user's files, and must neither start a log line nor drive the terminal.
    """
    return CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def suggest_names(word: object, names: Iterable[str], max_count: int = 12) -> str:
    """Return a sentence with the ``names`` closest to ``word``, or else up to ``max_count``."""
    names = sorted(set(names))
    if matches := get_close_matches(str(word), names, n=3):
        return f"Did you mean {' or '.join(matches)}?"
    if not names:
        return "There is none to choose from."
    return f"Choose from {truncate_list(names, max_count)}."


def pluralize(count: SupportsInt, words: str) -> str:
    """Return ``count`` and ``words``, in which "row/rows is/are" gives singular and plural."""
    number = int(count)
    return f"{number:,} " + re.sub(r"(\w+)/(\w+)", r"\1" if number == 1 else r"\2", words)


def truncate_list(names: Sequence[str], max_count: int = 12) -> str:
    """Join the first ``max_count`` of ``names`` with commas, and count the remainder."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder
