"""Propose a dataset config for a directory of tables or for a database."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import yaml

from gnnrun.diagnostics import collect_diagnostics
from gnnrun.errors import DataError
from gnnrun.io.formats import database
from gnnrun.io.formats.tudataset import find_tudataset_files
from gnnrun.io.lookup import find_indices
from gnnrun.io.reader import read_table, wrap_read_errors
from gnnrun.io.roles import ExpectedColumns
from gnnrun.io.table import ColumnValues, Table, is_list
from gnnrun.preprocessing.columns.column import MIN_TYPE_FRACTION, Column
from gnnrun.preprocessing.columns.time_parser import is_time_column
from gnnrun.preprocessing.tables.foreign_keys import join_key_values, strip_decimal_zeros
from gnnrun.preprocessing.tables.name_heuristics import split_words

TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".feather", ".arrow", ".xlsx"}
ID_WORDS = {"id", "key", "code", "no", "number", "uuid", "sk", "pk", "fk"}
BIRTH_WORDS = {"birth", "birthday", "birthdate", "born", "dob"}  # never a row's time
CREATION_WORDS = {"created", "date", "time", "timestamp", "ts"}
MIN_MATCH_FRACTION = 0.9  # of a key's values, which must be ids of the referenced table

_HEADING = "# A proposal: check each id, key and time, and name the label.\n"
_ANY_COLUMNS = ExpectedColumns("table", (), {})


@dataclass
class TableProposal:
    """One table, and what is proposed for it."""

    name: str
    table: Table
    entry: dict[str, Any]
    id: str | None = None
    keys: dict[str, str] = field(default_factory=dict)
    has_dangling_keys: bool = False

    @property
    def scalar_columns(self) -> list[str]:
        return [name for name, values in self.table.columns.items() if not is_list(values)]

    def get_key_values(self, name: str) -> ColumnValues:
        """Return the distinct values of the key ``name`` that are not null."""
        values = strip_decimal_zeros(pc.unique(join_key_values(self.table, name, literal=True)))
        return values.filter(pc.not_equal(values, ""))

    def add_key(self, name: str, target: "TableProposal", column: str) -> None:
        """Add the foreign key ``name``, which references ``column`` of ``target``."""
        if name in self.keys:
            raise DataError(f"{self.table.name}: {name!r} is declared as two foreign keys.")
        is_id = column.casefold() == str(target.id).casefold()
        self.keys[name] = target.name if is_id else f"{target.name}({column})"
        self.has_dangling_keys |= target.measure_matches(column, self.get_key_values(name)) < 1

    def measure_matches(self, column: str, values: ColumnValues) -> float:
        """Return the fraction of ``values`` that occur in ``column``."""
        is_known = find_indices(values, self.get_key_values(column)) >= 0
        return float(is_known.mean()) if len(values) else 1.0

    def to_entry(self) -> dict[str, Any]:
        columns = {k: v for k, v in (("id", self.id), ("time", _infer_time(self))) if v}
        entry = self.entry | {"type": self.name} | ({"columns": columns} if columns else {})
        return entry | {"keys": self.keys} if self.keys or self.id is None else entry


@collect_diagnostics()  # training reports them, when it reads the same tables
def propose_config(path: Path) -> str:
    """Return the text of a file for ``conf/dataset/`` that describes the tables at ``path``.

    Declared keys are used where there are any. Otherwise keys are inferred from names and values.
    """
    if not path.exists():
        raise DataError(f"{path} does not exist. Give a directory or a database, or key=value.")
    if path.is_dir() and find_tudataset_files(path):
        return _propose_tudataset(path)
    tables = _read_directory(path) if path.is_dir() else _read_database(path)
    if not tables:
        raise DataError(f"{path} holds no table.")
    # A file that declares a graph, as JODIE's do, lists edges.
    edge_tables = [t for t in tables if t.table.directed is not None or t.table.endpoint_types]
    tables = [t for t in tables if not any(t is other for other in edge_tables)]
    for proposal in tables:
        proposal.id = proposal.id or _infer_id(proposal, tables)
    for proposal in () if any(t.keys for t in tables) else tables:
        _infer_keys(proposal, tables)
    config = {
        "defaults": ["tables", "_self_"],
        "nodes": [proposal.to_entry() for proposal in tables],
        "edges": [proposal.entry for proposal in edge_tables],
        "unknown_nodes": any(proposal.has_dangling_keys for proposal in tables) and "drop",
    }
    return _HEADING + _dump_yaml({k: v for k, v in config.items() if v} | {"label": None})


def _propose_tudataset(directory: Path) -> str:
    edges = read_table(directory, _ANY_COLUMNS, "utf-8")
    nodes = edges.nodes or edges
    config: dict[str, Any] = {
        "defaults": ["tables@dataset", "_self_", {"override /task": "graph"}],
        "dataset": {"edges": str(directory), "label": nodes.find_column("label")},
    }
    if "graph_labels" in find_tudataset_files(directory) and not is_list(nodes.columns["label"]):
        config["dataset"] |= {"label_kind": "class"}
    return (
        f"# @package _global_\n# A TUDataset of {len(pc.unique(nodes.columns['graph'])):,} graphs, "
        f"{nodes.row_count:,} nodes and {edges.row_count:,} edges.\n{_dump_yaml(config)}"
    )


def _dump_yaml(config: dict[str, Any]) -> str:
    return yaml.safe_dump(_escape_interpolations(config), sort_keys=False, allow_unicode=True)


def _escape_interpolations(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_escape_interpolations, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _read_directory(directory: Path) -> list[TableProposal]:
    tables: dict[str, TableProposal] = {}
    for path in sorted(directory.glob("[!._]*")):
        is_parquet_directory = path.is_dir() and any(path.rglob("*.parquet"))
        if is_parquet_directory or (
            path.is_file() and TABLE_SUFFIXES & set(map(str.lower, path.suffixes))
        ):
            name = path.name if (stem := path.name.partition(".")[0]) in tables else stem
            table = read_table(path, _ANY_COLUMNS, "utf-8")
            tables[name] = TableProposal(name, table, {"path": str(path)})
    return list(tables.values())


def _read_database(path: Path) -> list[TableProposal]:
    if not database.detect_engine(path):
        raise DataError(f"{path} is not a directory, a SQLite file or a DuckDB file. See --help.")
    with wrap_read_errors(path), database.open_database(path) as connection:
        tables = {
            name.casefold(): TableProposal(
                name,
                connection.read_table(name),
                {"path": str(path), "sheet": name},
                ",".join(connection.get_primary_key(name)) or None,
            )
            for name in connection.list_tables()
        }
        for proposal in tables.values():
            for columns, name, referenced in connection.list_foreign_keys(proposal.name):
                # SQLite allows a key whose table or primary key does not exist.
                target = tables.get(name.casefold())
                if target and (column := ",".join(referenced) or target.id):
                    target.id = target.id or column
                    proposal.add_key(",".join(columns), target, column)
    return list(tables.values())


def _get_stem(name: str) -> list[str]:
    """Return the words of ``name``, equal for `categories` and `categoryId`."""
    words = [word for word in split_words(name) if word not in ID_WORDS]
    return [re.sub(r"(ies|y|es|e|s)$", "", word) for word in words]


def _infer_id(proposal: TableProposal, tables: list[TableProposal]) -> str | None:
    """Return a column of distinct values that is named as this table's id, and not another's."""
    other_stems = [_get_stem(other.name) for other in tables if other is not proposal]
    for index, name in enumerate(proposal.scalar_columns):
        stem, words = _get_stem(name), split_words(name)
        is_named = stem == _get_stem(proposal.name) or words == ["id"]
        is_first = index == 0 and ID_WORDS.intersection(words[-1:]) and stem not in other_stems
        # A named id may have a few empty or repeated values, for which training gives the line.
        min_count = proposal.table.row_count * (MIN_MATCH_FRACTION if is_named else 1)
        if (is_named or is_first) and len(proposal.get_key_values(name)) >= min_count:
            return name
    return None


def _infer_keys(proposal: TableProposal, tables: list[TableProposal]) -> None:
    """Add the columns whose values are a table's ids. For numeric ids, the names must match too."""
    for name in proposal.scalar_columns:
        values, stem, candidates = proposal.get_key_values(name), _get_stem(name), {}
        for target in tables if name != proposal.id and len(values) else ():
            if target.id not in target.table.columns:
                continue
            stems = _get_stem(target.name), _get_stem(target.id)
            name_score = max(len(other) * (stem[-len(other) :] == other) for other in stems)
            is_plausible = (
                name_score or not Column(target.table, target.id, "point").is_number.any()
            )
            if is_plausible and target.measure_matches(target.id, values) >= MIN_MATCH_FRACTION:
                candidates[name_score, target.name] = target, target.id
        if candidates:
            proposal.add_key(name, *candidates[max(candidates)])


def _has_times(column: Column) -> bool:
    return is_time_column(column) and (~column.is_missing).mean() >= MIN_TYPE_FRACTION


def _infer_time(proposal: TableProposal) -> str | None:
    """Return a column of times that nearly every row has, preferring a name such as `created`."""
    names = [
        name
        for name in proposal.scalar_columns
        if name != proposal.id
        and name not in proposal.keys
        and BIRTH_WORDS.isdisjoint(split_words(name))
        and _has_times(Column(proposal.table, name, "point"))
    ]
    return min(names, key=lambda n: CREATION_WORDS.isdisjoint(split_words(n)), default=None)
