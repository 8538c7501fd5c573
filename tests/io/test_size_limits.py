"""Compressed input is read in a few times its size, or rejected before it is decoded."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from gnnrun.errors import UserError
from gnnrun.io import content
from gnnrun.io.formats import arrow, delimited
from gnnrun.io.reader import read_table
from gnnrun.io.roles import ExpectedColumns
from tests.io.support import save_file

EDGE_COLUMNS = ExpectedColumns("edge", ("src", "dst"), {})


@pytest.fixture
def memory_pool():
    """An Arrow memory pool that counts only this test's allocations."""
    previous = pa.default_memory_pool()
    pool = pa.proxy_memory_pool(previous)
    POOLS.append(pool)
    pa.set_memory_pool(pool)
    yield pool
    pa.set_memory_pool(previous)


POOLS = []  # a pool must outlive its buffers


@pytest.mark.parametrize(
    "values",
    [
        pa.repeat(7, 2**20),
        pa.DictionaryArray.from_arrays(np.zeros(2**10, np.int8), ["x" * 2**16]),
        pa.ListArray.from_arrays(
            [0, 2**10], pa.DictionaryArray.from_arrays(np.zeros(2**10, np.int8), ["x" * 2**16])
        ),
    ],
    ids=["run-length", "dictionary", "list of dictionary"],
)
def test_parquet_is_rejected_before_it_is_decoded(values, monkeypatch, memory_pool):
    pa.set_memory_pool(pa.system_memory_pool())
    pyarrow.parquet.write_table(pa.table({"src": values}), "edges.parquet", store_schema=False)
    pa.set_memory_pool(memory_pool)
    monkeypatch.setattr(content, "MAX_BYTES", 2**22)
    with pytest.raises(UserError, match="once unpacked, is larger than the limit"):
        read_table("edges.parquet", EDGE_COLUMNS, "utf-8")
    assert memory_pool.max_memory() < 2**21


def test_extreme_compression_ratio_is_rejected_early(monkeypatch):
    save_file("edges.zst", pa.compress(b"1,2\n" * 2**21, "zstd", asbytes=True))
    monkeypatch.setattr(content, "MAX_BYTES_AT_ANY_RATIO", 2**20)
    with pytest.raises(UserError, match="200 times its size or 1 MiB"):
        read_table("edges.zst", EDGE_COLUMNS, "utf-8")


def test_memory_error_names_the_file(monkeypatch):
    def raise_memory_error(_):
        raise pa.ArrowMemoryError

    pyarrow.parquet.write_table(pa.table({"src": [1], "dst": [2]}), "edges.parquet")
    monkeypatch.setattr(arrow, "read_parquet", raise_memory_error)
    with pytest.raises(UserError, match=r"edges\.parquet does not fit in the memory"):
        read_table("edges.parquet", EDGE_COLUMNS, "utf-8")


@pytest.mark.parametrize("row", [b"1,2\n", b"1 2\n"])
def test_compressed_text_is_read_in_a_few_times_its_size(row, memory_pool):
    text = row * 2**20
    save_file("edges.zst", pa.compress(text, "zstd", asbytes=True))
    table = read_table("edges.zst", EDGE_COLUMNS, "utf-8")
    assert table.row_count == 2**20
    assert memory_pool.bytes_allocated() < 5 * len(text)


@pytest.mark.parametrize("row", [b"1,2\n", b"1 2\n"])
def test_comments_among_rows_are_limited(row, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_COMMENTS", 10)
    with pytest.raises(UserError, match="line 12: more than the limit of 10 comments"):
        read_table(save_file("edges.txt", row + b"# a b\n" * 20), EDGE_COLUMNS, "utf-8")


def test_command_reports_memory_error_in_one_line(cli, monkeypatch):
    def raise_memory_error(_):
        raise MemoryError("Unable to allocate 160 MiB")

    monkeypatch.setattr("gnnrun.cli.inspect.main", raise_memory_error)
    code, _, error = cli("inspect")
    assert (code, error.count("\n"), "does not fit" in error) == (1, 1, True)
