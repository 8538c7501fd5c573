"""Shows training progress: a bar on a terminal, and plain lines in a log."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)

from gnnrun.runs.run import Record

log = logging.getLogger(__name__)

LINE_SECONDS = 5.0


@contextmanager
def show_progress(epochs: int, metric: str) -> Iterator[Callable[[Record], None]]:
    """Yield a function that shows an epoch's record, with ``metric``, out of ``epochs``."""

    def format_record(record: Record) -> str:
        keys = [key for key in ("train/loss", f"val/{metric}") if record.get(key) is not None]
        return "  ".join(f"{key} {record[key]:.4f}" for key in keys)

    if sys.stdout.isatty() and log.isEnabledFor(logging.INFO):
        text = TextColumn("{task.description}", markup=False)
        columns = "epoch", MofNCompleteColumn(), BarColumn(), text, TimeRemainingColumn()
        with Progress(*columns, refresh_per_second=4) as bar:
            task = bar.add_task("", total=epochs)

            def update_bar(record: Record) -> None:
                bar.update(task, completed=record["epoch"], description=format_record(record))

            yield update_bar
        return

    next_line_due = 0.0

    def write_line(record: Record) -> None:
        nonlocal next_line_due
        if monotonic() >= next_line_due or record["epoch"] == epochs:
            log.info("epoch %d/%d  %s", record["epoch"], epochs, format_record(record))
            next_line_due = monotonic() + LINE_SECONDS

    yield write_line
