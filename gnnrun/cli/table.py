"""Text tables for the terminal."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from gnnrun.errors import escape_control_characters

Rows = Iterable[Sequence[object]]


def show_table(header: Sequence[str], rows: Rows, max_rows: int | None = None) -> None:
    """Print the first ``max_rows`` of ``rows`` under ``header``; print nothing if there is none."""
    rows = list(rows)
    table = Table(*(Column(_format_value(name)) for name in header), box=None, pad_edge=False)
    for row in rows[:max_rows]:
        table.add_row(*map(_format_value, row))
    if rows:
        Console(width=10_000).print(table)
        omitted_count = len(rows) - table.row_count
        print(f"... and {omitted_count:,} more\n" if omitted_count else "")


def _format_value(value: object) -> Text:
    return Text(f"{value:,}" if isinstance(value, int) else escape_control_characters(str(value)))
