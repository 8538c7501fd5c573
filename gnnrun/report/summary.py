"""Read a directory of runs into the table that every format of the report shows."""

import re
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnnrun.errors import RunError
from gnnrun.report import baselines
from gnnrun.report.leaderboard import Entry, Row, build_leaderboard, format_value
from gnnrun.runs.scores import format_mean_std
from gnnrun.runs.stored import MANIFEST, SWEEP


@dataclass(frozen=True)
class Cell:
    text: str
    value: Any = None  # the unrounded value of `text`; None if the cell is empty
    std: float | None = None  # of a pooled score, whose `value` is the mean

    @property
    def number(self) -> float | None:
        return self.value if type(self.value) in (int, float) else None


EMPTY = Cell("-")
# A seed in a directory name, as in model=gat,seed=0 or best/seed=0 or gat_seed0.
SEED_IN_NAME = re.compile(r"(^|[,/_-])(\w+\.)?(split_)?seed[=_-]?\d+(?=$|[,/_-])")


class Summary:
    """The runs, baselines and sweeps at or under ``directory``."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.sweeps = directory, _find_directories(directory, SWEEP)
        entries = list(map(Entry.from_run, _find_directories(directory, MANIFEST)))
        self.errors = [entry.error for entry in entries if entry.status == "unreadable"]
        stored = map(baselines.read_baselines, _find_directories(directory, baselines.BASELINES))
        methods = [entry for records in stored for _, group in records for entry in group]
        entries += baselines.match_run_metrics(methods, entries)
        if not entries and not self.sweeps:
            raise RunError(f"There is no run in {directory}.")
        self.baseline_pairs = baselines.find_best_pairs(entries)
        self.rows, self.keys = build_leaderboard(entries)
        # The columns "val" and "test" hold the ranking metric, and these columns the others.
        other_scores = {
            key
            for entry in entries
            for key, score in entry.scores.items()
            if score is not None and key.partition("/")[2] != entry.metric
        }
        self.other_scores = sorted(other_scores, key=lambda key: (key.startswith("test/"), key))
        self.has_several_splits = len({entry.split_seed for entry in entries} - {None}) > 1

    def get_display_name(self, path: Path) -> str:
        is_root = path == self.directory
        return path.resolve().name if is_root else str(path.relative_to(self.directory))

    def format_verdicts(self, split_key: str | None = None) -> list[str]:
        """Compare the best run with the best baseline, on the split ``split_key`` or on each."""
        return [
            baselines.format_verdict(self.get_row_name(run), run, baseline)
            for run, baseline in self.baseline_pairs
            if split_key in (None, run.first.split_key)
        ]

    def get_row_name(self, row: Row) -> str:
        """Return the name that the row's directories share without seeds, or else its model's."""
        names = [self.get_display_name(entry.directory) for entry in row.entries]
        if row.first.baseline or len(names) == 1:
            return row.first.baseline or names[0]
        stems = {SEED_IN_NAME.sub("", name).lstrip(",/_-") for name in names}
        if len(stems) > 1:
            return f"{row.first.settings['model.name']}, {len(names)} runs"
        return stems.pop() or self.get_display_name(self.directory)

    def build_cells(self, row: Row) -> dict[str, Cell]:
        """Return the cells of ``row`` by their column headings."""
        first, entries = row.first, row.scored_entries
        cells = {
            "#": _format_rank(row),
            "run": _make_cell(self.get_row_name(row)),
            "val": _format_score(row.aggregate_scores("val")),
            "test": _format_score(row.aggregate_scores("test")),
            "metric": _make_cell(first.metric),
            "status": _make_cell(row.status),
            **{k: _format_setting(row, k) if k in first.settings else EMPTY for k in self.keys},
        }
        if self.has_several_splits:
            seeds = sorted({entry.split_seed for entry in entries if entry.split_seed is not None})
            cells["split seeds"] = _make_cell(", ".join(map(str, seeds))) if seeds else EMPTY
        count, seconds = first.parameters, statistics.fmean(entry.seconds for entry in entries)
        return cells | {
            "parameters": EMPTY if count is None else Cell(f"{count:,}", count),
            "train seconds": Cell(f"{seconds:,.2f}", seconds) if first.history else EMPTY,
            **{k: _format_score(row.aggregate_scores(*k.split("/", 1))) for k in self.other_scores},
        }

    def build_member_cells(self, row: Row, entry: Entry) -> dict[str, Cell]:
        """Return the cells of one ``entry`` of a pooled ``row``."""
        name = entry.baseline or self.get_display_name(entry.directory)
        if not SEED_IN_NAME.search(name):
            name += f" (seed {entry.seeds['seed']})"
        cells = {"run": _make_cell(name), "status": _make_cell(row.get_entry_status(entry))}
        return self.build_cells(Row([entry])) | cells

    @property
    def headings(self) -> list[str]:
        return list(self.build_cells(self.rows[0])) if self.rows else []


def _find_directories(root: Path, file_name: str) -> list[Path]:
    directories = (path.parent for path in root.rglob(file_name))
    return sorted(path for path in directories if "wandb" not in path.relative_to(root).parts)


def _format_rank(row: Row) -> Cell:
    if row.rank is None:
        return Cell("↳") if row.trial else EMPTY
    return Cell(f"{row.rank} (tie)" if row.tied else str(row.rank), row.rank)


def _format_setting(row: Row, key: str) -> Cell:
    """Show the resolved value of ``key``. On several splits, "auto" may have several values."""
    values = [entry.auto_values.get(key, entry.settings[key]) for entry in row.scored_entries]
    texts = dict.fromkeys(map(format_value, values))
    return _make_cell(values[0] if len(texts) == 1 else ", ".join(texts))


def _make_cell(value: Any) -> Cell:
    return Cell(format_value(value), "null" if value is None else value)


def _format_score(scores: dict[str, Any] | None) -> Cell:
    return Cell(format_mean_std(scores), scores["mean"], scores["spread"]) if scores else EMPTY
