"""Read the tables and declared keys of a SQLite or DuckDB file, which is opened read-only."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from gnnrun.errors import DataError, suggest_names
from gnnrun.io.content import validate_size
from gnnrun.io.formats.arrow import collect_batches, from_arrow, infer_array
from gnnrun.io.table import Table

_DUCKDB_CONSTRAINTS = (
    "FROM duckdb_constraints() WHERE schema_name = 'main' AND table_name = ? AND constraint_type ="
)
# Views are not listed, because reading one would run SQL from the file. The queries for keys return
# one row for each column of a key, in the key's order.
_CATALOG_QUERIES = {
    "sqlite": {
        "tables": "SELECT name FROM sqlite_master WHERE type = 'table' "
        "AND name NOT GLOB 'sqlite_*' ORDER BY name",
        "primary_key": "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk",
        "foreign_keys": 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) '
        "ORDER BY id, seq",
    },
    "duckdb": {
        "tables": "SELECT table_name FROM duckdb_tables() WHERE schema_name = 'main' ORDER BY 1",
        "primary_key": "SELECT unnest(constraint_column_names) "
        f"{_DUCKDB_CONSTRAINTS} 'PRIMARY KEY'",
        "foreign_keys": "SELECT constraint_index, referenced_table, "
        "unnest(constraint_column_names), unnest(referenced_column_names) "
        f"{_DUCKDB_CONSTRAINTS} 'FOREIGN KEY'",
    },
}


def find_log(path: Path, engine: str) -> Path | None:
    """Return the write-ahead log of the database ``path``, if it has one that is not empty."""
    log = Path(f"{path.resolve()}{'-' if engine == 'sqlite' else '.'}wal")
    return log if log.is_file() and log.stat().st_size else None


def detect_engine(path: Path) -> str | None:
    """Return "sqlite" or "duckdb" if the file ``path`` is such a database, else None."""
    with path.open("rb") as file:
        head = file.read(16)
    if head == b"SQLite format 3\0":
        return "sqlite"
    return "duckdb" if head[8:12] == b"DUCK" and b"\0" in head[12:] else None


@dataclass(frozen=True)
class Database:
    path: Path
    engine: str
    connection: Any

    def list_tables(self) -> list[str]:
        return [name for (name,) in self._query_catalog("tables")]

    def get_primary_key(self, table: str) -> list[str]:
        return [name for (name,) in self._query_catalog("primary_key", table)]

    def list_foreign_keys(self, table: str) -> list[tuple[list[str], str, list[str]]]:
        """Return each key's columns, its referenced table, and any referenced columns."""
        keys: dict[int, tuple[list[str], str, list[str]]] = {}
        for key_id, target, column, referenced in self._query_catalog("foreign_keys", table):
            columns, _, referenced_columns = keys.setdefault(key_id, ([], target, []))
            columns.append(column)
            referenced_columns += filter(None, [referenced])
        return list(keys.values())

    def _query_catalog(self, query_name: str, *parameters: str) -> list[Any]:
        """Return the rows of the engine's entry ``query_name`` in `_CATALOG_QUERIES`."""
        query = _CATALOG_QUERIES[self.engine][query_name]
        return list(self.connection.execute(query, parameters).fetchall())

    def read_table(self, name: str | None) -> Table:
        """Read the table ``name``, which may be None if the database has only one."""
        names = self.list_tables()
        if name is None and len(names) == 1:
            name = names[0]
        if name is None or name not in names:
            cause = "Select a table with sheet" if name is None else f"It has no table {name!r}"
            raise DataError(f"{self.path} is a database. {cause}. {suggest_names(name, names)}")
        query = 'SELECT * FROM "' + name.replace('"', '""') + '"'
        location = f"{self.path}, table {name!r}"
        if self.engine == "duckdb":
            reader = pa.RecordBatchReader.from_stream(self.connection.sql(query))
            return from_arrow(collect_batches(reader, reader.schema, location), location)
        cursor = self.connection.execute(query)
        records, names = cursor.fetchall(), [column[0] for column in cursor.description]
        columns = [
            infer_array([record[index] for record in records]) for index in range(len(names))
        ]
        return from_arrow(pa.table(columns, names=names), location)


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    """Open the SQLite or DuckDB file ``path`` read-only."""
    validate_size(path.stat().st_size, str(path), decompressed=False)
    connection: Any
    if (engine := detect_engine(path)) == "sqlite":
        connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
    else:
        import duckdb

        connection = duckdb.connect(str(path.resolve()), True, {"enable_external_access": False})
    with closing(connection):
        yield Database(path, str(engine), connection)
