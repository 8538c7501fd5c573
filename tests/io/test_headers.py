"""Header, comment and alias detection neither reads a row as the header nor skips a row."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnnrun.errors import UserError
from gnnrun.preprocessing.settings import (
    EDGE_ROLES,
    File,
    get_role_column,
    list_data_columns,
    read_table_with_roles,
)
from gnnrun.preprocessing.tables.edge_table import join_edges
from tests.io.support import (
    get_edge_pairs,
    get_node_column,
    locate_edge,
    make_settings,
    read_tables,
    save_file,
)

PAIRS = [("0", "1"), ("10", "2"), ("2", "345")]
ENDPOINTS = ["src", "dst"]


def format_rows(layout="{},{}\n", pairs=PAIRS):
    return "".join(layout.format(*pair) for pair in pairs)


EDGE_LISTS = {
    "tabs": format_rows("{}\t{}\n"),
    "spaces": format_rows("{} {}\n"),
    "commas": format_rows(),
    "crlf": format_rows("{} {}\r\n"),
    "aligned": " src  dst\n" + format_rows("{:>4} {:>4}\n"),
    "tabs and spaces": "0\t1\n10 2 \n2\t\t345\n",
    "quoted and aligned": '"src"  "dst"\n' + format_rows('"{}"   "{}"\n'),
    "snap": "# Directed graph\n# Nodes: 5 Edges: 3\n# FromNodeId\tToNodeId\n"
    + format_rows("{}\t{}\n"),
    "konect": "% sym unweighted\n% 10\n" + format_rows("{} {}\n"),
    "long licence": "# licence\n" * 300 + format_rows("{} {}\n"),
    "numpy": "# dst,src\n" + format_rows("{1},{0}\n"),
    "no space after the prefix": "#source target\n" + format_rows("{}\t{}\n"),
    "a comment on the header": "# from to\nsrc dst\n" + format_rows("{} {}\n"),
    "a title with aliases": "Links from A to B\n\nfrom,to\n" + format_rows(),
    "a comment with a row's shape": "src dst\n" + format_rows("{} {}\n") + "# end\n",
    "comments among rows": "src,dst\n0,1\n# part two\n%\n10,2\n# a, b, c\n# see, too\n2,345\n",
    "a header of two rows": "Ends,,Other\nsrc,dst,x\n" + format_rows("{},{},7\n"),
    "a column called #": "#,src,dst\n" + format_rows("7,{},{}\n"),
    **{
        header: f"{header}\n{format_rows()}"
        for header in (
            "Source,Target",
            "from,to",
            "head,tail",
            "src_id,dst_id",
            "node1,node2",
            "node_1,node_2",
            ":START_ID,:END_ID",
            "~from,~to",
        )
    },
}


@pytest.mark.parametrize("layout", EDGE_LISTS)
def test_published_edge_list_layouts(layout):
    assert get_edge_pairs(read_tables(EDGE_LISTS[layout])) == PAIRS


@pytest.mark.parametrize(
    ("text", "code", "message"),
    [
        (format_rows(), "header", "its two columns are src and dst (dataset.edge_header)"),
        (EDGE_LISTS["comments among rows"], "skipped_comments", "are not read (4)"),
    ],
)
def test_inferred_header_and_skipped_comments_are_reported(text, code, message):
    diagnostics = read_tables(text).diagnostics
    assert [message in d.message for d in diagnostics if d.code == code] == [True]


def test_triples_require_edge_header():
    triples = "a, b\tknows\tc d\nc d\tlikes\te\n"
    with pytest.raises(UserError, match=r"it begins 'a, b\\tknows\\tc d'.*dataset\.edge_header"):
        read_tables(triples)
    names = ["src", "relation", "dst"]
    for joined in (
        read_tables(triples, edge_header=names),
        read_tables([File("edges.txt", header=names)]),
    ):
        assert get_edge_pairs(joined) == [("a, b", "c d"), ("c d", "e")]
        assert [r.name for r in join_edges(joined).relations] == ["knows", "likes"]


def test_tab_delimited_values_keep_spaces():
    assert get_edge_pairs(read_tables("a b\tc\t\nc\td\t\n", edge_header=ENDPOINTS)) == [
        ("a b", "c"),
        ("c", "d"),
    ]
    with pytest.raises(UserError, match="line 1: 2 cells"):
        read_tables("New York\tOslo\n", edge_header=[*ENDPOINTS, "time"])


def test_node_header_names_headerless_file():
    joined = read_tables("a,b\n", "a 1\nb 2\n", edge_header=ENDPOINTS, node_header="id,size")
    assert get_node_column(joined, "size") == {"a": "1", "b": "2"}


@pytest.mark.parametrize("header", ["node\tnode", "one\tother", "src\tdst", "source\ttarget"])
def test_configured_header_replaces_header_line(header):
    assert (
        get_edge_pairs(read_tables(header + "\n" + format_rows("{}\t{}\n"), edge_header=ENDPOINTS))
        == PAIRS
    )


def test_file_header_overrides_configured_header():
    assert (
        get_edge_pairs(
            read_tables("dst,x,src\n" + format_rows("{1},7,{0}\n"), edge_header=ENDPOINTS)
        )
        == PAIRS
    )


def test_ids_that_equal_aliases_remain_rows():
    words = [("head", "tail"), ("tail", "dog"), ("from", "to"), ("a", "b")]
    for pairs in words, words[::-1]:
        assert get_edge_pairs(read_tables(format_rows(pairs=pairs), edge_header=ENDPOINTS)) == pairs
        with pytest.raises(UserError, match=r"dataset\.edge_header"):
            read_tables(format_rows(pairs=pairs))


@pytest.mark.parametrize("layout", ["{},{}\n", "{} {}\n"])
@pytest.mark.parametrize("others", [[], [("x", "#ai")]])
def test_hashtag_ids_are_not_comments(layout, others):
    tags = [("#ai", "#ml"), *others, ("%d", "#ai")]
    assert get_edge_pairs(read_tables(format_rows(layout, [ENDPOINTS, *tags]))) == tags
    assert (
        get_edge_pairs(read_tables("# tags\n" + format_rows(layout, tags), edge_header=ENDPOINTS))
        == tags
    )


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        (
            format_rows() + "# 10,2\n",
            {},
            "line 4: the line that begins with '# 10' could be a comment",
        ),
        (format_rows() + "#10,2\n", {}, "could be a comment or a row"),
        ("src,dst\n#a,b\n#b,c,d\n", {}, "'#b,c,d' begins as other rows do"),
        (format_rows(), {"columns": {"src": "10", "dst": "2"}}, "no table has a column '10'"),
        (
            format_rows(),
            {"edge_header": [*ENDPOINTS, "time"]},
            "line 1: 1 cell, where dataset.edge_header",
        ),
        ("a,b\nsrc,dst\nc,d\n", {}, "Line 2 has those names, but looks like one of the rows"),
        ("node\tnode\n0\t1\n", {}, "dataset.edge_header"),
        ("1,2,3\n4,5,6\n", {}, "it begins '1,2,3'"),
        ("src dst\n1 2\n\n# x\n3  4 5\n6 7\n", {}, "line 5: 3 cells"),
        ("source,from,to\nweb,1,2\n", {}, "'source' or 'from' could be the src"),
        ("src,dst\n1,2\n", {"columns": {"src": "sorce"}}, "no table has a column 'sorce'"),
        ("src,dst\n1,2\n\ufeffsrc,dst\n", {}, "line 3: the header is here again"),
        ("src,dst\n1,\\N\n", {}, "line 2: the dst is empty"),
    ],
)
def test_ambiguous_line_is_rejected(edges, options, message):
    with pytest.raises(UserError) as raised:
        read_tables(edges, **options)
    assert message in str(raised.value)


def test_row_containing_id_is_not_a_header():
    with pytest.raises(UserError, match="no header with id; it begins 'name,state'"):
        read_tables("src,dst\nc,d\n", "name,state\na,CA\nb,ID\nc,NY\nd,TX\n")


def test_header_may_span_lines():
    joined = read_tables("src,dst\na,b\n", 'id,"years\r\n(in post)",team\na,1,x\nb,2,y\n')
    assert get_node_column(joined, "years (in post)") == {"a": "1", "b": "2"}
    assert joined.nodes.table.locate_row(1) == "nodes.txt, line 4"


def test_neo4j_id_spaces_become_types():
    nodes = [
        save_file("p.csv", "pid:ID(Person),age\n1,30\n"),
        save_file("m.csv", ":ID(Movie),year\n1,99\n"),
    ]
    joined = read_tables(":START_ID(Person),:END_ID(Movie),:TYPE\n1,1,SAW\n", nodes)
    assert join_edges(joined).relations[0].name == "SAW"
    assert (joined.nodes.size, joined.nodes.types) == (2, ["Movie", "Person"])


def test_literal_disables_inference():
    nodes = "id,train_mask\n#,1\nend,0\n1,0\n1.0,1\n"
    edges = [save_file("train.csv", "src dst\n# end\n"), save_file("test.csv", "src dst\n1 1.0\n")]
    joined = read_tables(edges, nodes, literal=True)
    assert get_edge_pairs(joined) == [("#", "end"), ("1", "1.0")]
    assert list_data_columns(joined.nodes.table) == ["train_mask"]
    assert not joined.has_role("split")


@pytest.mark.parametrize("literal", [False, True])
@pytest.mark.parametrize("header", ["giver,dst,kind", "src,dst,relation"])
def test_pairs_accept_configured_and_default_names(header, literal):
    settings = make_settings({"src": "giver", "relation": "kind"}, literal=literal)
    file = File(save_file("pairs.csv", f"{header}\na,b,c\n"))
    table = read_table_with_roles(file, settings, EDGE_ROLES, ("src", "dst"), "pairs")
    assert [get_role_column(table, key)[0].as_py() for key in ("src", "dst", "relation")] == list(
        "abc"
    )


def test_csv_field_size_limit_is_restored():
    before = csv.field_size_limit(1000)
    try:
        joined = read_tables(f"src,dst\n{'x' * 2000},b\n")
        assert joined.edge_tables[0].locate_row(0) == "edges.txt, line 2"
        assert csv.field_size_limit() == 1000
    finally:
        csv.field_size_limit(before)


TOKENS = [*"#%,;|\t \"'\n\n\r01a\0\ufeff\x0b\x01", "src", "dst", "from", "to", "1.0", "1E+5", "\\N"]
TOKEN_LISTS = st.lists(
    st.sampled_from([*TOKENS, "src,dst\n", "src dst\n", "1 2\n", "1,2\n"]), max_size=25
)


@given(TOKEN_LISTS, st.sampled_from([None, ENDPOINTS, ["src"], [*ENDPOINTS, "x"]]), st.booleans())
def test_arbitrary_text_is_read_with_line_numbers_or_rejected(tokens, header, literal):
    try:
        joined = read_tables("".join(tokens).encode(), edge_header=header, literal=literal)
        edges = join_edges(joined)
    except UserError:
        return
    lines = [int(locate_edge(edges, edge).rpartition(" ")[2]) for edge in range(len(edges))]
    assert lines == sorted(set(lines) - {0})


NUMBER = st.integers(0, 30).map(str)
LINES = st.one_of(st.tuples(NUMBER, NUMBER), st.sampled_from(["", "# note", "% a b c", "#"]))


@given(
    st.lists(LINES, min_size=1, max_size=8).filter(lambda x: any(type(y) is tuple for y in x)),
    st.sampled_from([",", ";", "\t", " ", "   ", " , "]),
    st.sampled_from(["", "src{}dst", "# from{}to", "% graph"]),
)
def test_edge_list_loses_no_row(lines, delimiter, header):
    text = [delimiter.join(line) if isinstance(line, tuple) else line for line in lines]
    joined = read_tables("\n".join([header.format(delimiter), *text]))
    assert get_edge_pairs(joined) == [line for line in lines if isinstance(line, tuple)]


def test_saved_pandas_index_is_id_unless_row_numbers():
    joined = read_tables("src,dst\nb,a\n", ",size\na,5\nb,7\n")
    assert get_node_column(joined, "size") == {"a": "5", "b": "7"}
    assert joined.node_tables[0].role_names["id"] == "Unnamed: 0"
    for numbered in (",size\n0,5\n1,7\n", '"","size"\n"1",5\n"2",7\n'):
        with pytest.raises(UserError, match=r"numbers the rows.*columns\.id='Unnamed: 0'"):
            read_tables("src,dst\n1,1\n", numbered)
        assert get_edge_pairs(
            read_tables("src,dst\n1,1\n", numbered, columns={"id": "Unnamed: 0"})
        ) == [("1", "1")]
    with pytest.raises(UserError, match="no header with id"):
        read_tables("src,dst\nb,a\n", ",user_id\na,5\nb,7\n")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("0 1 {'weight': 4}\n0 2 {'weight': 5}\n", "write_graphml"),
        ("a b {}\n", "data=False"),
        ('[{"src": 1, "dst": 2}]\n', "a JSON list"),
    ],
)
def test_unsupported_format_is_named(text, advice):
    with pytest.raises(UserError, match=advice):
        read_tables(text)
