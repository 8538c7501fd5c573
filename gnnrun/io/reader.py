"""Read a path or a data frame as a `Table`. A file's format is detected from its content."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from gnnrun.errors import DataError, UserError
from gnnrun.io.content import ZIP_SIGNATURE, FileContent, load_content
from gnnrun.io.formats import arrow, database, text_graphs
from gnnrun.io.formats.delimited import DelimitedReader
from gnnrun.io.formats.matrix_market import read_matrix_market
from gnnrun.io.formats.tudataset import find_tudataset_files, read_tudataset
from gnnrun.io.formats.workbook import read_workbook
from gnnrun.io.formats.xml_graphs import read_xml_graph
from gnnrun.io.roles import ExpectedColumns
from gnnrun.io.table import Table
from gnnrun.storage.schema import Source

_UNSUPPORTED_SIGNATURES = {
    ZIP_SIGNATURE: "an archive inside an archive. Extract it",
    b"\xd0\xcf\x11\xe0": "an old or encrypted workbook. Save the table as xlsx or CSV",
}
# The pattern that each graph format begins with. A reader takes the content and the encoding.
_GRAPH_READERS: dict[bytes, Callable[[FileContent, str], Table]] = {
    rb"(?i)%+MatrixMarket": lambda content, _: read_matrix_market(content),
    rb"\s*(<\?xml|<!|<graphml|<gexf)": lambda content, _: read_xml_graph(content),
    rb"(\s*(#|Creator|Version).*\n)*\s*graph\s*\[": text_graphs.read_gml,
    rb"(?i)(\s*%.*\n)*\s*\*(vertices|network)\b": text_graphs.read_pajek,
    rb'\s*\{\s*"': text_graphs.read_node_link_json,
}


def read_table(
    source: Any, expected: ExpectedColumns, encoding: str, sheet: str | None = None
) -> Table:
    """Read ``source``, which is a path, a data frame or a `Table`.

    ``expected`` identifies the header, ``encoding`` applies to delimited text, and ``sheet``
    selects a table of a workbook, a database or a zip archive. Invalid input raises `DataError`.
    """
    if isinstance(source, Table):
        return source
    if hasattr(source, "reset_index") or hasattr(source, "__arrow_c_stream__"):
        return arrow.read_frame(source, f"the {expected.table_kind} frame", expected)
    if not isinstance(source, str | Path):
        raise DataError(
            f"The {expected.table_kind} table must be a path or a data frame, not {source!r:.60}."
        )
    path = Path(source).expanduser()
    if not path.is_file() and not path.is_dir():
        raise DataError(f"The {expected.table_kind} file {source} does not exist.")
    with wrap_read_errors(path):
        table = _read_path(path, expected, encoding, sheet)
    if expected.table_kind in ("node", "example"):
        table = table.nodes or table
    return replace(table, sources=(compute_fingerprint(path),))


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert to `DataError` whatever exception a library raises for the corrupt file ``path``."""
    try:
        yield
    except (UserError, ImportError):
        raise
    except MemoryError:
        raise DataError(f"{path} does not fit in the memory that this process may use.") from None
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise DataError(f"Can't read {path}: {cause}") from error


def _read_path(path: Path, expected: ExpectedColumns, encoding: str, sheet: str | None) -> Table:
    if path.is_dir():
        files = find_tudataset_files(path)
        return read_tudataset(files, str(path)) if files else arrow.read_parquet_directory(path)
    if database.detect_engine(path):
        with database.open_database(path) as connection:
            return connection.read_table(sheet)
    content = load_content(path, sheet)
    if content.is_workbook:
        return read_workbook(content, sheet, expected)
    if description := _UNSUPPORTED_SIGNATURES.get(content.head[:4]):
        raise DataError(f"{content.name} is {description}.")
    if re.match(rb"PAR1[^ -~\t\r\n]", content.head):  # a text file may begin with the gene PAR1
        return arrow.read_parquet(content)
    if content.head.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return arrow.read_feather(content)
    for pattern, read_graph in _GRAPH_READERS.items():
        if re.match(pattern, content.head):
            return read_graph(content, encoding)
    return DelimitedReader(content, encoding, expected).read()


def compute_fingerprint(path: Path) -> Source:
    """Return the SHA-256 of the file ``path``, or of the names and data of a directory's files."""
    if path.is_dir():
        digest = hashlib.sha256()
        for file in find_tudataset_files(path).values() or arrow.list_data_files(path):
            digest.update(bytes(file.relative_to(path)) + compute_fingerprint(file).digest.encode())
    elif (engine := database.detect_engine(path)) == "sqlite" and database.find_log(path, engine):
        # These are the bytes that the file will have once the log is checkpointed.
        with wrap_read_errors(path), database.open_database(path) as source:
            digest = hashlib.sha256(source.connection.serialize())
    else:
        with path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256")
        if engine and (log := database.find_log(path, engine)):
            digest.update(compute_fingerprint(log).digest.encode())
    return Source(str(path.resolve()), digest.hexdigest())
