"""Resolves which tables a trained run is applied to, and reads them as training read its own."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from gnnrun.config.experiment import Experiment, load_dataset, select_model_inputs
from gnnrun.config.schema import parse_section, validate_value
from gnnrun.diagnostics import collect_diagnostics, emit_info
from gnnrun.errors import ConfigError, DataError, suggest_names
from gnnrun.io.reader import compute_fingerprint
from gnnrun.io.table import Table
from gnnrun.preprocessing.settings import (
    File,
    TableSettings,
    ensure_list,
    parse_file_entries,
    read_query_table,
)
from gnnrun.preprocessing.tables.joined_tables import JoinedTables
from gnnrun.preprocessing.tables.name_heuristics import infer_splits_from_paths
from gnnrun.preprocessing.tables.pipeline import TransformResult, load_inference_tables
from gnnrun.preprocessing.tables.transformer import TableTransformer
from gnnrun.runs.run import Run
from gnnrun.storage.graph_data import Dataset
from gnnrun.storage.schema import Source

# The format of new files may differ from training's. The meaning of their columns may not.
READ_SETTINGS = (
    "columns", "node_header", "edge_header", "src_type", "dst_type", "unknown_nodes", "literal",
    "examples", "decimal", "date_order", "encoding", "label", "unlabelled", "check_ranges",
    "time_format",
)  # fmt: skip
TABLE_ROLES = ("nodes", "edges", "examples")  # in the order of a run's sources


@dataclass(frozen=True)
class TableSources:
    """A run, and the tables that replace its training tables: paths, data frames, or lists."""

    run: Run
    experiment: Experiment
    nodes: Any = None
    edges: Any = None
    reading: dict[str, Any] = field(default_factory=dict)  # a subset of `READ_SETTINGS`

    def __post_init__(self) -> None:
        for key in self.reading.keys() - set(READ_SETTINGS):
            hint = f"Write {key}=." if key in TABLE_ROLES else suggest_names(key, READ_SETTINGS)
            raise ConfigError(f"dataset.{key} is fixed by the run. {hint}")

    @property
    def trained_on_tables(self) -> bool:
        """On the user's tables. A built-in data set may be read as tables, but lists no sources."""
        return "edges" in self.experiment.config.dataset.settings and bool(self.run.sources)

    @property
    def uses_training_data(self) -> bool:
        return self.nodes is None and self.edges is None and not self.reading.get("examples")

    @cached_property
    def settings(self) -> TableSettings:
        """The run's settings for reading tables, with the changes in ``reading``."""
        config, schema = self.experiment.config, self.experiment.schema
        stored = config.to_dict()["dataset"]
        if "edges" not in stored:
            from gnnrun.config.compose import compose_config  # Hydra is slow to import

            stored = compose_config(["dataset=tables", "dataset.label=label"])["dataset"]
            stored["directed"] = not any(relation.symmetric for relation in schema.relations)
            if self.nodes is None:  # only a run with one node type accepts edges alone
                stored["src_type"] = stored["dst_type"] = schema.node_types[0].name
        renamed = validate_value("dataset.columns", self.reading.get("columns", {}), dict[str, str])
        values = stored | self.reading | {"columns": stored["columns"] | renamed}
        values = {key: value for key, value in values.items() if key not in ("name", "_target_")}
        settings = parse_section(TableSettings, "dataset.", values).resolve_time_column(schema)
        return replace(settings, text_model_device=config.run.device)

    def load_training_data(self) -> Dataset:
        """Return the data that the run was trained on, with the same split."""
        config, overrides = self.experiment.config, dict[str, Any]()
        if self.trained_on_tables:
            overrides = {role: self._resolve_entries(role, {}) or None for role in TABLE_ROLES}
        elif self.run.sources:  # a directory of arrays, which is hashed as it is read
            overrides = {"folder": str(_get_existing_path(self.run.sources[0], "nodes").parent)}
        dataset = load_dataset(config, self.experiment.schema, **overrides)
        dataset = select_model_inputs(config, dataset)
        if changed := self.run.find_changed_source(dataset):
            raise DataError(f"{changed} has changed since {self.run.directory} was trained on it.")
        return dataset

    def load_data(self, to_score: bool = False) -> tuple[Dataset, TransformResult | None]:
        """Return the data set, and the tables that it was built from unless it is training's own.

        With ``to_score`` it has labelled examples; without, only graphs to predict on.
        """
        if self.uses_training_data and (to_score or not self.trained_on_tables):
            return self.load_training_data(), None
        result = load_inference_tables(
            self.resolve_files(to_score),
            TableTransformer.from_schema(self.experiment.schema),
            self.experiment.model.task.level,
            to_score,
            list(self.reading.get("columns", ())),
        )
        return result.dataset, result

    def read_queries(self, source: Any, table_kind: Literal["queries", "pairs"]) -> Table | None:
        """Read ``source``, the table of ``queries=`` or ``pairs=``, if it is not None."""
        if source is None:
            return None
        (entry,) = parse_file_entries(source)
        return read_query_table(entry, self.settings, table_kind)

    def resolve_files(self, to_score: bool, with_nodes: bool = False) -> TableSettings:
        """Return `settings` with the given tables, and the training tables for omitted ones.

        The node table is omitted only if new edges suffice for the model and not ``with_nodes``.
        """
        schema, replacements = self.experiment.schema, dict[str, Any]()
        given = {"nodes": self.nodes, "edges": self.edges, "examples": self.reading.get("examples")}
        entries = {
            role: self._match_entries(role, tables, replacements)
            for role, tables in given.items()
            if tables is not None
        }
        labels_edges = schema.labels is not None and bool(schema.labels.relations)
        needs_labels = schema.labels is not None and (to_score or schema.has_label_inputs)
        needs_nodes = (
            all(entry.trained_on for entry in entries.get("edges", ()))
            or with_nodes
            or (needs_labels and not labels_edges)
            or len(schema.node_types) > 1
            or any(entry.keys for entry in parse_file_entries(self.settings.nodes))
            or any(node_type.width and not node_type.structural for node_type in schema.node_types)
        )
        omitted = [role for role in ("nodes", "edges")[not needs_nodes :] if role not in entries]
        if omitted and not self.trained_on_tables:
            required = "both nodes= and edges=" if needs_nodes else "edges="
            raise ConfigError(f"This run has no training tables, so give {required}.")
        entries |= {role: self._resolve_entries(role, replacements) for role in omitted}
        settings = replace(
            self.settings,
            nodes=entries.get("nodes", []),
            edges=entries["edges"],
            examples=entries.get("examples"),
        )
        has_examples = self.trained_on_tables and bool(self._training_entries["examples"])
        if has_examples and needs_labels and "examples" not in entries:
            labelled = entries.get("edges" if labels_edges else "nodes", [])
            is_new = not all(entry.trained_on for entry in labelled)
            # A node table has one label for each node, which can't replace a history of labels.
            is_history = schema.has_label_inputs and not labels_edges
            if is_history or not (is_new and _has_label_column(settings, labels_edges)):
                settings = replace(
                    settings, examples=self._resolve_entries("examples", replacements)
                )
        return settings

    @cached_property
    def _training_entries(self) -> dict[str, list[tuple[File, Source | None]]]:
        """By role, each entry of the run's config with the file that was read for it."""
        sources, stored = iter(self.run.sources), self.experiment.config.dataset.settings
        return {
            role: [(entry, next(sources, None)) for entry in parse_file_entries(stored.get(role))]
            for role in TABLE_ROLES
        }

    def _resolve_entries(
        self, role: str, replacements: dict[str, Any], by_index: dict[int, Any] | None = None
    ) -> list[File]:
        """Return the training entries of ``role``, each with its new table or its original file.

        ``by_index`` has new tables by entry, and ``replacements`` new databases by original path.
        """
        pairs, resolved = self._training_entries[role], []
        # A file's name may imply its split. A copy or a link's target has another name.
        with_splits = infer_splits_from_paths([entry for entry, _ in pairs], self.settings)
        for index, (entry, source) in enumerate(pairs):
            table = (by_index or {}).get(
                index, replacements.get(entry.path) if entry.sheet else None
            )
            path = _get_existing_path(source, role) if table is None else table
            is_unchanged = (
                source is not None
                and isinstance(path, str | Path)
                and Path(path).expanduser().exists()
                and compute_fingerprint(Path(path).expanduser()).digest == source.digest
            )
            if table is None and not is_unchanged:
                message = f"{path} has changed since this run was trained on it."
                raise DataError(message, _suggest_option(role))
            entry = replace(with_splits[index], trained_on=True) if is_unchanged else entry
            resolved.append(replace(entry, path=str(path) if table is None else path))
        return resolved

    def _match_entries(self, role: str, given: Any, replacements: dict[str, Any]) -> list[File]:
        """Give the tables ``given`` the types and columns of the training entries they replace.

        Tables are matched by file name, and the rest in order. A replaced database or workbook is
        added to ``replacements``. If the tables match no entries, they are returned as they are.
        """
        tables, entries = ensure_list(given), [entry for entry, _ in self._training_entries[role]]
        if not tables or not entries or any(isinstance(table, File) for table in tables):
            return parse_file_entries(tables)
        names, old_names = ([_get_file_name(e) for e in x] for x in (map(File, tables), entries))
        if len(tables) == 1 and entries[0].sheet and len({entry.path for entry in entries}) == 1:
            names = old_names[:1]  # one database or workbook has all the tables
        matched = {
            index: names.index(name)
            for index, name in enumerate(old_names)
            if names.count(name) == 1 and (entries[index].sheet or old_names.count(name) == 1)
        }
        unmatched = [index for index in range(len(tables)) if index not in matched.values()]
        free = [index for index in range(len(entries)) if index not in matched]
        if unmatched and len(unmatched) != len(free):
            return parse_file_entries(tables)
        for old, new in zip(free, unmatched, strict=False):
            matched[old] = new
            if len(tables) > 1 and names[new] != old_names[old]:
                emit_info("table_replaced", f"{names[new]} replaces {old_names[old]}.")
        by_index = {old: tables[new] for old, new in matched.items()}
        replacements |= {entries[i].path: t for i, t in by_index.items() if entries[i].sheet}
        return self._resolve_entries(role, replacements, by_index)


def _has_label_column(settings: TableSettings, labels_edges: bool) -> bool:
    with collect_diagnostics():  # they are emitted when the tables are read for the model
        tables = JoinedTables(settings)
    labelled = tables.edge_tables if labels_edges else tables.node_tables
    return any(t.find_column(name) for t in labelled for name in ensure_list(settings.label))


def _get_existing_path(source: Source | None, role: str) -> Path:
    if source is None or source.path is None:
        raise DataError(
            "This run was trained on data frames or a graph object, and keeps no copy.",
            f"{_suggest_option(role)} In Python, graph= takes a whole graph.",
        )
    if not Path(source.path).exists():
        message = f"{source.path}, which this run was trained on, is gone."
        raise DataError(message, _suggest_option(role))
    return Path(source.path)


def _suggest_option(role: str) -> str:
    if role == "examples":
        return "Give the labels as dataset.examples=, or dataset.examples=[] for none."
    return f"Give the table to use as {role}=."


def _get_file_name(entry: File) -> str:
    return Path(str(entry.to_config()["path"])).name
