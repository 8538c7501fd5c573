"""Typed files keep their values, whichever Arrow type stores them; and databases' digests."""

import io
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from gnnrun.errors import UserError
from gnnrun.io.reader import compute_fingerprint, read_table
from gnnrun.io.roles import ExpectedColumns
from tests.io.support import save_file

ANY_COLUMNS = ExpectedColumns("table", (), {})


def read_values(source):
    table = read_table(source, ANY_COLUMNS, "utf-8")
    return {name: values.to_pylist() for name, values in table.columns.items()}


VIEWS = pa.array(["007", "u"], pa.string_view())
LISTS = [["007", "8"], None]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (VIEWS, ["007", "u"]),
        (pa.DictionaryArray.from_arrays(pa.array([1, 0], pa.uint8()), VIEWS), ["u", "007"]),
        (pa.array(LISTS, pa.large_list(pa.string_view())), LISTS),
        (pa.array(LISTS, pa.list_view(pa.string())), LISTS),
        (pa.array(LISTS, pa.list_(pa.dictionary(pa.int8(), pa.string()))), LISTS),
        (pa.array([[True, None], []]), [[1, None], []]),
        (pa.array([None, [1, 2]], pa.list_(pa.int8(), 2)), [None, [1, 2]]),
        (pa.RunEndEncodedArray.from_arrays([2], ["a"]), ["a", "a"]),
        (pa.array([3600, None], pa.duration("s")), [3600, None]),
        (pa.array([3600 * 10**9, 5 * 10**8], pa.duration("ns")), [3600, 0.5]),
        (pa.array([], pa.list_(pa.string())), []),
    ],
)
def test_arrow_type_keeps_its_values(values, expected):
    table = pa.table({"value": values})
    with pa.ipc.new_file("table.feather", table.schema) as writer:
        writer.write_table(table)
    assert read_values("table.feather") == read_values(table) == {"value": expected}


def test_struct_fields_become_columns_and_partition_keys_stay_text():
    Path("parts/zip=02139").mkdir(parents=True)
    table = pa.table({"home": [{"city": "Oslo", "rooms": 3}], "tags": [["007"]]})
    pyarrow.parquet.write_table(table, "parts/zip=02139/0.parquet")
    expected = {"home.city": ["Oslo"], "home.rooms": [3], "tags": [["007"]], "zip": ["02139"]}
    assert read_values("parts") == expected


@pytest.mark.parametrize(("result", "is_stale"), [(0, True), (0, False), (6, True)])
def test_formula_needs_a_calculated_result(result, is_stale):
    """XlsxWriter stores 0 as each result, and marks the workbook for calculation on load."""
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    workbook.active.append(["id", "x"])
    workbook.active.append(["a", "=2*3"])
    workbook.calculation.fullCalcOnLoad = is_stale
    workbook.save(file)
    with zipfile.ZipFile(file) as source, zipfile.ZipFile("book.xlsx", "w") as target:
        for name in source.namelist():
            data = source.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            target.writestr(name, data.replace(b"<v></v>", b"<v>%d</v>" % result))
    if is_stale and result == 0:
        with pytest.raises(UserError, match="cell B2: a formula with no saved value"):
            read_values("book.xlsx")
    else:
        assert read_values("book.xlsx")["x"] == [str(result)]


def test_workbook_error_value_stays_text():
    workbook = openpyxl.Workbook()
    for row in ([], ["id", "x"], ["a", "#REF!"], ["b", 2]):
        workbook.active.append(row)
    workbook.save("book.xlsx")
    assert read_values("book.xlsx") == {"id": ["a", "b"], "x": ["#REF!", "2"]}


def test_sqlite_digest_covers_the_write_ahead_log():
    path = Path("shop.db")
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        connection.executescript(
            "PRAGMA journal_mode=wal; CREATE TABLE t (id); INSERT INTO t VALUES (1)"
        )
        before, file_bytes = compute_fingerprint(path), path.read_bytes()
        connection.execute("INSERT INTO t VALUES (2)")
        after = compute_fingerprint(path)
        assert (path.read_bytes(), read_values(path)) == (file_bytes, {"id": [1, 2]})
    assert before != after == compute_fingerprint(path)  # closing has checkpointed the log


def test_duckdb_digest_covers_the_write_ahead_log():
    digests = set()
    with duckdb.connect("live.db") as connection:
        connection.execute("CREATE TABLE t (id INT)")
        for count in (1, 2):
            connection.execute("INSERT INTO t VALUES (7)")
            for suffix in ("", ".wal"):
                save_file(f"copy.db{suffix}", Path(f"live.db{suffix}").read_bytes())
            assert read_values("copy.db") == {"id": [7] * count}
            digests.add(compute_fingerprint(Path("copy.db")))
    assert len(digests) == 2
