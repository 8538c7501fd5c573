"""Files as people save them give the clean file's result, or an error that names the cause."""

import gzip
import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnnrun.errors import UserError
from gnnrun.storage.features import to_dense
from gnnrun.storage.output_columns import get_node_ids
from tests.preprocessing.tables.support import (
    EDGES,
    FILES,
    NODES,
    load_tables,
    to_comparable,
    write_file,
)
from tests.support import NO_WANDB


def to_parquet(text):
    return pd.read_csv(io.StringIO(text)).to_parquet()


def map_lines(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


VARIANTS = {
    "semicolons": lambda t: t.replace(",", ";"),
    "decimal commas": lambda t: t.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda t: re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', t),
    "thousands": lambda t: t.replace("1200.5", '"1,200.5"'),
    "currency": lambda t: re.sub(r"(-?)(\d[\d.]*)", r"\1$\2", t),
    "tabs": lambda t: t.replace(",", "\t"),
    "bars": lambda t: t.replace(",", "|"),
    "byte-order mark": lambda t: "\ufeff" + t,
    "crlf": lambda t: t.replace("\n", "\r\n"),
    "cr": lambda t: t.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "blank rows": lambda t: "\n" + t.replace("\n", "\n\n", 2) + "  \n,\n,,,,\n",
    "title": lambda t: 'Export of "May, 2026\r\n\r\nsep=,\r\n' + t,
    "upper-case header": lambda t: t.replace("id,", "ID,", 1).replace("src,dst", "Src,DST"),
    "padded": map_lines(lambda line: " " + line.replace(",", " , ") + "\u00a0"),
    "quoted": map_lines(lambda line: '"' + line.replace(",", '","') + '"'),
    "quoted and padded": map_lines(lambda line: '"' + line.replace(",", '", "') + '"'),
    "booleans": lambda t: t.replace("true", "Yes").replace("false", "FALSE"),
    "case of a category": lambda t: t.replace("red", "ＲED", 1),
    "gzip": lambda t: gzip.compress(t.encode()),
    "parquet": to_parquet,
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_saved_variant_equals_clean_file(variant):
    assert to_comparable(
        load_tables(VARIANTS[variant](NODES), VARIANTS[variant](EDGES))
    ) == to_comparable(load_tables())


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_encoding_is_reported_and_configurable(encoding):
    text = NODES.replace("blue", "bleu é")
    with pytest.raises(UserError, match=r"n\.csv, line \d: not utf-8 text.*dataset\.encoding"):
        load_tables(text.encode(encoding))
    other = load_tables(
        text.encode(encoding), EDGES.encode(encoding), f"dataset.encoding={encoding}"
    )
    assert to_comparable(other) == to_comparable(load_tables(text))


def test_ids_remain_text():
    ids = ["007", "7", "-1", "NA", "1e5", "TP53"]
    nodes = "id,kind\n" + "".join(f"{name},{'xy'[i % 2]}\n" for i, name in enumerate(ids))
    sample = load_tables(nodes, "src,dst\n007,NA\n").train[0]
    assert get_node_ids(sample).to_pylist() == ids
    assert sorted(sample.graph.src.tolist()) == [0, 3]


TEXT = st.text("ab1,;\"'\n\t |é=", min_size=1, max_size=6).filter(lambda t: t == t.strip())


@given(ids=st.lists(TEXT, min_size=6, max_size=9, unique=True), sep=st.sampled_from(",;\t|"))
def test_arbitrary_ids_round_trip(ids, sep):
    nodes = pd.DataFrame({"id": ids, "kind": ["xy"[i % 2] for i in range(len(ids))]})
    edges = pd.DataFrame({"src": ids[:1], "dst": ids[-1:]})
    sample = load_tables(*(frame.to_csv(sep=sep, index=False) for frame in (nodes, edges))).train[0]
    assert get_node_ids(sample).to_pylist() == ids
    assert sorted(sample.graph.src.tolist()) == [0, len(ids) - 1]


@given(st.lists(st.integers(-(10**9), 10**9), min_size=6, max_size=6, unique=True))
def test_numbers_parse_in_any_locale(cents):
    english = [f"{value / 100:,.2f}" for value in cents]
    for separators in (",.", ".,", " ,", "'."):
        values = [text.translate(str.maketrans(",.", separators)) for text in english]
        nodes = pd.DataFrame({"id": list("abcdef"), "v": values, "kind": list("xyxyxy")})
        x = load_tables(nodes, EDGES, "dataset.scale=false").train[0].x[0]
        assert to_dense(x)[:, 0].tolist() == (np.array(cents) / 100).astype(np.float32).tolist()


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (NODES, "title\n\n" + EDGES + "\na,zz\n", "e.csv, line 8: dst 'zz' is not an id in n.csv"),
        (NODES + "b,1,red,true,x\n", EDGES, "n.csv, line 8: the id 'b' is also on n.csv, line 3"),
        (
            NODES,
            EDGES + "a,b\n" * 400 + "a,b,c\n",
            "e.csv, line 405: 3 cells, where the header has 2: 'a,b,c'",
        ),
        (NODES, "src,dst\na\nb,c\n", "e.csv, line 2: 1 cell,"),
        (NODES.replace("a,1.5,red", 'a,1.5,"r\ned"') + "g,1\n", EDGES, "n.csv, line 9: 2 cells"),
        (NODES.replace("true,y", 'true,"y'), EDGES, "n.csv, line 5: a stray quote"),
        (NODES + NODES, EDGES, "n.csv, line 8: the header is here again"),
        (NODES + ",1,red,true,x\n", EDGES, "n.csv, line 8: the id is empty"),
        (NODES.replace("-3", "3O"), EDGES, "n.csv, line 4: 'size' is '3O', which is not a number"),
        (NODES.replace("-3", "inf"), EDGES, "n.csv, line 4: 'size' is 'inf', which is too large"),
        (
            NODES.replace("false,y", "false,NA"),
            EDGES,
            "n.csv, line 3 (1 more row like it): 'kind' is 'NA'",
        ),
        (
            'id,v,kind\na,"1,234",x\nb,5,y\nc,6,x\nd,7,x\ne,8,y\n',
            EDGES,
            "line 2: 'v' is '1,234', whose mark",
        ),
        ("id;v;kind\na;1.234;x\nb;5;y\nc;6;x\nd;7;x\ne;8;y\n", EDGES, "Set dataset.decimal"),
        (NODES, "src,dst,weight\na,b,1\nb,c,-2\n", "e.csv, line 3: 'weight' is '-2'"),
        (NODES, "src,dst,weight\na,b,\n", "e.csv, line 2: the weight is empty"),
        (NODES, "one,other\na,b\n", "no header with src and dst; it begins 'one,other'"),
        (NODES.replace("colour", "size"), EDGES, "two columns called 'size'"),
        (
            NODES.replace("kind", "kinds"),
            EDGES,
            "no table has a column 'kind'. Did you mean kinds?",
        ),
        (
            NODES.replace("colour", "split"),
            EDGES,
            "n.csv, line 2 (5 more rows like it): the split 'red'",
        ),
        (NODES + "Total,1208.75,,,\n", EDGES, "n.csv, line 8: a row of totals"),
        (NODES.replace("true,x", "true,X"), EDGES, "the labels 'X' and 'x'"),
        (NODES, 'src\tdst\na\tb\n"a" x\tb\n', "e.csv, line 3: a stray quote"),
        ("", EDGES, "n.csv is empty"),
        ("id,kind", EDGES, "no rows"),
        (b"PK\x03\x04...", EDGES, "Can't read n.csv"),
        (gzip.compress(NODES.encode())[:-20], EDGES, "Can't read n.csv"),
        (to_parquet(NODES)[:-20], EDGES, "Can't read n.csv"),
        ("id," + "x" * 2**22, EDGES, "line 1: over 4,194,304 characters"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_invalid_file_reports_line_and_value(cli, nodes, edges, message):
    write_file("n.csv", nodes)
    write_file("e.csv", edges)
    code, _, error = cli(*FILES, NO_WANDB)
    assert (code, error.count("\n")) == (1, 1)
    assert message in error


def test_oversized_file_is_rejected_before_reading():
    with open("big.csv", "wb") as file:
        file.truncate(9 * 2**30)
    with pytest.raises(UserError, match="limit of 8 GiB"):
        load_tables(NODES, EDGES, "dataset.edges=big.csv")


def test_edited_file_is_detected(cli):
    before = to_comparable(load_tables())
    command = *FILES, NO_WANDB, "trainer.epochs=1", "run_dir=run"
    assert cli(*command)[0] == 0
    assert to_comparable(load_tables(NODES, EDGES + "a,f\n")) != before
    assert "e.csv has changed since the run" in cli(*command)[2]


def test_special_characters_in_file_and_column_names():
    write_file("données (1).txt", NODES.replace("id,", "clé #,", 1).replace("kind", "1e5"))
    overrides = "dataset.nodes=données (1).txt", "dataset.columns.id=clé #", "dataset.label=1e5"
    assert to_comparable(load_tables("", EDGES, *overrides)) == to_comparable(load_tables())
