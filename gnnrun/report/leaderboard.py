"""Pool runs over their seeds, rank them on validation, and find the settings that differ."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gnnrun.config.schema import parse_config, validate_builtin_targets
from gnnrun.errors import RunError, UserError
from gnnrun.runs.run import Record, Run
from gnnrun.runs.scores import summarize_scores
from gnnrun.runs.stored import MUTABLE_SECTIONS, SWEEP
from gnnrun.sweep.paths import map_paths
from gnnrun.sweep.record import BEST, rank_scores
from gnnrun.system.dotted import flatten_dict, with_values

# Runs that differ only in these keys are repetitions of one experiment, and are pooled.
SEED_KEYS = "seed", "dataset.split_seed", "task.split_seed"
# Only runs that agree on these keys, on the metric and on the data are ranked against each other.
GROUP_KEYS = "dataset.name", "task.name", "task.relation", "dataset.label"
# Together with every `dataset` setting, these determine which examples are scored.
SPLIT_KEYS = "task.name", "task.relation", "task.ranked", "task.split_seed"
LEADING_KEYS = "dataset.name", "task.name", "model.name"


@dataclass(frozen=True)
class Entry:
    """One run or baseline. An unfinished run has the validation scores of its best epoch."""

    directory: Path
    status: str
    settings: dict[str, Any] = field(default_factory=dict)  # by dotted key, without the seeds
    auto_values: dict[str, Any] = field(default_factory=dict)  # resolved values of "auto" settings
    seeds: dict[str, int] = field(default_factory=dict)
    digests: tuple[str, ...] = ()  # of the user's tables
    metric: str = ""
    history: list[Record] = field(default_factory=list)
    scores: dict[str, float | None] = field(default_factory=dict)  # by keys such as "val/accuracy"
    parameters: int | None = None
    error: str | None = None
    baseline: str | None = None  # the method's name, if this is a baseline

    @staticmethod
    def from_config(
        directory: Path, config: dict[str, Any], digests: Iterable[str], **fields: Any
    ) -> "Entry":
        """Build an entry from a nested ``config``, its tables' ``digests`` and other ``fields``."""
        config = {key: value for key, value in config.items() if key not in MUTABLE_SECTIONS}
        if digests := tuple(digests):  # they identify the files, under any path
            config["dataset"] = map_paths(config["dataset"], lambda path: Path(path).name)
        settings = flatten_dict(config)
        seeds = {key: settings.pop(key) for key in SEED_KEYS if key in settings}
        return Entry(directory, settings=settings, seeds=seeds, digests=tuple(digests), **fields)

    @staticmethod
    def from_run(directory: Path) -> "Entry":
        """Read the run in ``directory``. A damaged file gives the status ``unreadable``."""
        run = Run(directory)
        try:
            manifest, config, history, result = run.manifest, run.config, run.history, run.result
        except RunError as error:
            return Entry(directory, "unreadable", error=str(error))
        if manifest["format"] < 3:  # those formats stored values as typed, such as "30" for 30
            with suppress(UserError):
                validate_builtin_targets(config)
                config = parse_config(config).to_dict()
        # Resolved "auto" values follow from the other settings, so they don't separate rows.
        auto_values = {k: v for k, v in flatten_dict(config).items() if k in run.auto_keys}
        best_epoch = history[history[-1]["best_epoch"] - 1] if history else {}
        val_scores = {key: value for key, value in best_epoch.items() if key.startswith("val/")}
        return Entry.from_config(
            directory,
            with_values(config, dict.fromkeys(auto_values, "auto")),
            (source["digest"] for source in manifest["sources"]),
            status=run.status,
            auto_values=auto_values,
            metric=manifest["metric"],
            history=history,
            scores=flatten_scores(result) if result else val_scores,
            parameters=result["parameters"] if result else None,
            error=run.failure,
        )

    @property
    def seconds(self) -> float:
        """The time in training steps, without loading or scoring."""
        return sum(record["train/seconds"] for record in self.history)

    @property
    def data_name(self) -> str:
        name = self.settings["dataset.name"]
        return f"your {name}" if name in ("tables", "arrays") else str(name)

    @property
    def split_key(self) -> str:
        """Equal for entries that were scored on the same examples of the same data."""
        settings = self.settings | self.seeds
        keys = [key for key in settings if key.startswith("dataset.") or key in SPLIT_KEYS]
        return json.dumps([{key: settings[key] for key in keys}, self.digests], sort_keys=True)

    @property
    def experiment_key(self) -> str:
        """Equal for entries that differ only in their seeds."""
        identity = self.settings or self.directory, self.digests, self.metric
        return json.dumps(identity, sort_keys=True, default=str)

    @property
    def split_seed(self) -> int | None:
        return self.seeds.get("task.split_seed", self.seeds.get("dataset.split_seed"))


@dataclass(eq=False)
class Row:
    """The runs of one experiment."""

    entries: list[Entry]
    rank: int | None = None  # None until one of its runs has finished
    tied: bool = False
    trial: "Row | None" = None  # the sweep trial whose settings these runs retrain

    @property
    def finished(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.status == "finished"]

    @property
    def scored_entries(self) -> list[Entry]:
        """One entry for each seed, among the finished ones if there are any."""
        by_seeds: dict[tuple[int, ...], Entry] = {}
        for entry in self.finished or self.entries:
            by_seeds.setdefault(tuple(entry.seeds.values()), entry)
        return list(by_seeds.values())

    @property
    def first(self) -> Entry:
        return self.scored_entries[0]

    def get_entry_status(self, entry: Entry) -> str:
        is_repeated = entry.status == "finished" and entry not in self.scored_entries
        return "repeated" if is_repeated else entry.status

    @property
    def status(self) -> str:
        counts = sorted(Counter(map(self.get_entry_status, self.entries)).items())
        return "baseline" if self.first.baseline else ", ".join(f"{n} {s}" for s, n in counts)

    def aggregate_scores(self, split: str, metric: str | None = None) -> dict[str, Any] | None:
        """Return the mean and deviation of ``metric`` (default: the ranking one) on ``split``."""
        scores = [e.scores.get(f"{split}/{metric or e.metric}") for e in self.scored_entries]
        defined = [score for score in scores if score is not None]
        return summarize_scores(defined) if defined else None

    def get_mean(self, split: str) -> float | None:
        """Return the mean of the ranking metric on ``split``, or None if it was not scored."""
        return (self.aggregate_scores(split) or {}).get("mean")

    @property
    def group_key(self) -> tuple[str, ...]:
        """Only rows with equal keys are ranked against each other."""
        names = [str(self.first.settings.get(key, "~")) for key in GROUP_KEYS]  # "~" sorts last
        return *names, self.first.metric, *self.first.digests


def flatten_scores(result: dict[str, Any]) -> dict[str, float | None]:
    """Return the metrics of a ``result.json`` under keys such as ``val/accuracy``."""
    return flatten_dict({split: result[split] or {} for split in ("val", "test")}, "/")


def build_leaderboard(entries: Iterable[Entry]) -> tuple[list[Row], list[str]]:
    """Pool ``entries`` into rows. Return those, ranked in groups, and the keys that differ."""
    rows: dict[str, Row] = defaultdict(lambda: Row([]))
    for entry in entries:
        rows[entry.experiment_key].entries.append(entry)
    groups = defaultdict(list)
    for row in rows.values():
        groups[row.group_key].append(row)
        parent = row.first.directory.parent
        if parent.name == BEST and parent.with_name(SWEEP).exists():
            trial = replace(row.first, settings=row.first.settings | {"trainer.test": False})
            row.trial = rows.get(trial.experiment_key) if trial != row.first else None
    ordered = [row for key in sorted(groups) for row in _rank_rows(groups[key])]
    return ordered, _find_differing_keys(ordered)


def _rank_rows(rows: list[Row]) -> list[Row]:
    """Set the rank of each finished row. Return those, then the unfinished, then the unscored.

    A sweep's retraining has no rank of its own, and follows its trial.
    """
    means = {row: mean for row in rows if (mean := row.get_mean("val")) is not None}
    ordered = []
    for is_finished in (True, False):
        group = [row for row in means if bool(row.finished) == is_finished and not row.trial]
        ranks = rank_scores(rows[0].first.metric, [means[row] for row in group])
        for rank, row in sorted(zip(ranks, group, strict=True), key=lambda pair: pair[0]):
            row.rank, row.tied = rank if is_finished else None, ranks.count(rank) > 1
            ordered += [row, *(other for other in rows if other.trial is row)]
    return list(dict.fromkeys(ordered + rows))


def _find_differing_keys(rows: list[Row]) -> list[str]:
    values = defaultdict(set)
    for row in rows:
        for key, value in row.first.settings.items():
            values[key].add(repr(value))
    differing = [key for key in values if len(values[key]) > 1 and key != "trainer.test"]

    def is_implied_by_name(key: str) -> bool:
        return key.endswith(("._target_", ".corpus")) and f"{key.split('.')[0]}.name" in differing

    others = [key for key in differing if key not in LEADING_KEYS and not is_implied_by_name(key)]
    return [key for key in LEADING_KEYS if key in differing] + others


def format_value(value: Any) -> str:
    """Format a setting's ``value`` as short text."""
    if value is None:
        return "null"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
