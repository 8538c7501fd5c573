"""Graph files are read as their formats' specifications say, or rejected."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from gnnrun.config.experiment import load_dataset
from gnnrun.errors import UserError
from gnnrun.io.entry import File
from gnnrun.io.reader import compute_fingerprint, read_table
from gnnrun.io.roles import ExpectedColumns
from gnnrun.storage.output_columns import get_node_ids
from tests.io.support import get_edge_pairs, read_tables, save_file
from tests.support import configure

NODE_COUNT = 12


def read_edges(content):
    path = content if isinstance(content, Path) else save_file("graph", content)
    return read_table(path, ExpectedColumns("edge", ("src", "dst"), {}), "utf-8")


def to_lists(table):
    return {name: values.to_pylist() for name, values in table.columns.items()}


def make_random_graph(directed, seed):
    """Return a graph with an isolated node, a self-loop, and weights of many magnitudes."""
    rng = np.random.default_rng(seed)
    graph = nx.gnm_random_graph(NODE_COUNT - 1, 20, seed=seed, directed=directed)
    graph.add_edge(3, 3)
    graph.add_node(NODE_COUNT - 1)
    for _, _, data in graph.edges(data=True):
        data["weight"] = float(rng.integers(1, 10) * 10.0 ** rng.integers(-7, 8))
    for _, data in graph.nodes(data=True):
        data["score"] = float(rng.normal())
    return nx.relabel_nodes(graph, lambda node: node + 1)


def to_frames(graph):
    nodes = pd.DataFrame([{"id": node} | data for node, data in graph.nodes(data=True)])
    return nodes, nx.to_pandas_edgelist(graph)


def make_table_writer(write_frame):
    def write_tables(graph):
        for name, frame in zip(("nodes", "edges"), to_frames(graph), strict=True):
            write_frame(frame, name)
        return {"nodes": "nodes", "edges": "edges", "directed": graph.is_directed()}

    return write_tables


def make_graph_writer(write_graph):
    def write_file(graph):
        write_graph(graph, "graph")
        return {"edges": "graph"}

    return write_file


def write_workbook(frame, path):
    with open(path, "wb") as file:
        frame.to_excel(file, index=False)


def write_sqlite(frame, path):
    with closing(sqlite3.connect(path)) as connection:
        frame.to_sql("rows", connection, index=False)


def write_duckdb(frame, path):
    with duckdb.connect(path) as connection:
        connection.from_df(frame).create("rows")


def write_pajek(graph, path):
    graph = graph.copy()
    for _, data in graph.nodes(data=True):  # NetworkX writes only string attributes
        data["score"] = repr(data["score"])
    nx.write_pajek(graph, path)


def write_matrix_market(graph, path):
    with open(path, "wb") as file:
        scipy.io.mmwrite(file, nx.to_scipy_sparse_array(graph, sorted(graph)))


WRITERS = {
    "csv": make_table_writer(lambda frame, path: frame.to_csv(path, index=False)),
    "parquet": make_table_writer(pd.DataFrame.to_parquet),
    "feather": make_table_writer(pd.DataFrame.to_feather),
    "xlsx": make_table_writer(write_workbook),
    "sqlite": make_table_writer(write_sqlite),
    "duckdb": make_table_writer(write_duckdb),
    "graphml": make_graph_writer(nx.write_graphml),
    "gexf": make_graph_writer(nx.write_gexf),
    "gml": make_graph_writer(nx.write_gml),
    "json": make_graph_writer(lambda g, path: save_file(path, json.dumps(nx.node_link_data(g)))),
    "pajek": make_graph_writer(write_pajek),
    "matrix_market": make_graph_writer(write_matrix_market),
}


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("format_name", WRITERS)
def test_formats_give_the_same_graph(format_name, directed):
    graph = make_random_graph(directed, seed=int(directed))
    settings = WRITERS[format_name](graph) | {"scale": False}
    overrides = [f"dataset.{key}={str(value).lower()}" for key, value in settings.items()]
    dataset = load_dataset(configure("dataset=tables", *overrides))
    (data,) = dataset.graphs
    ids = np.array(get_node_ids(data).to_pylist(), dtype=int)
    assert sorted(ids) == sorted(graph)
    assert [relation.symmetric for relation in dataset.schema.relations] == [not directed]
    pairs = list(zip(ids[data.graph.src].tolist(), ids[data.graph.dst].tolist(), strict=True))
    expected = nx.get_edge_attributes(graph.to_directed(), "weight")
    assert sorted(pairs) == sorted(expected)
    assert data.graph.weight.tolist() == pytest.approx([expected[pair] for pair in pairs])
    if format_name != "matrix_market":  # which has no node attributes
        scores = [graph.nodes[node]["score"] for node in ids.tolist()]
        assert data.x[0][:, 0].tolist() == pytest.approx(scores)


@pytest.mark.parametrize("format_name", ["graphml", "gexf", "gml", "json", "pajek"])
def test_parallel_edges_and_text_are_kept(format_name):
    graph = nx.MultiDiGraph()
    graph.add_nodes_from(["New York", "é & ü", "007"], score=0.5)
    graph.add_edges_from([("007", "é & ü", {"weight": 1.5}), ("007", "é & ü", {"weight": 2.5})])
    table = read_edges(Path(WRITERS[format_name](graph)["edges"]))
    assert to_lists(table) == {"src": ["007"] * 2, "dst": ["é & ü"] * 2, "weight": [1.5, 2.5]}
    assert to_lists(table.nodes)["id"] == list(graph)


def make_graphml(body, keys="", default="directed"):
    nodes = '<node id="a"/><node id="b"/>'
    return f'<graphml>{keys}<graph edgedefault="{default}">{nodes}{body}</graph></graphml>'


def make_gexf(edges, attributes="", nodes='<node id="a"/><node id="b"/>', options=""):
    return (
        f'<gexf xmlns="http://www.gexf.net/1.3"><graph {options}>{attributes}'
        f"<nodes>{nodes}</nodes><edges>{edges}</edges></graph></gexf>"
    )


EDGE = '<edge source="a" target="b"'
KEY = '<key id="k" for="{}" attr.name="{}" attr.type="{}">{}</key>'
ATTRIBUTE = '<attributes class="edge"><attribute id="0" title="n" type="short"/></attributes>'
GML_NODES = "node [ id 1 ] node [ id 2 ]"


@pytest.mark.parametrize(
    ("content", "directed", "expected"),
    [
        (
            make_graphml(
                f'{EDGE}><data key="k">x</data></edge>' * 2, KEY.format("edge", "key", "string", "")
            ),
            True,
            {"src": ["a", "a"], "dst": ["b", "b"], "key": ["x", "x"]},
        ),
        (
            make_graphml(
                f"{EDGE}/>", KEY.format("all", "weight", "double", "<default>5</default>")
            ),
            True,
            {"src": ["a"], "dst": ["b"], "weight": [5]},
        ),
        (
            make_graphml(
                f'{EDGE}><data key="k"> True </data></edge>',
                KEY.format("edge", "on", "boolean", ""),
            ),
            True,
            {"src": ["a"], "dst": ["b"], "on": [True]},
        ),
        (
            make_graphml(
                f'{EDGE} directed="true"/><edge source="b" target="c"/>', "", "undirected"
            ),
            True,
            {"src": ["a", "b", "c"], "dst": ["b", "c", "b"]},
        ),
        (
            make_gexf(
                f'{EDGE} kind="friend"/>{EDGE} kind="enemy"/>', options='defaultedgetype="directed"'
            ),
            True,
            {"src": ["a", "a"], "dst": ["b", "b"], "relation": ["friend", "enemy"]},
        ),
        (
            make_gexf(f'{EDGE} timestamp="2019"/>', options='mode="dynamic"'),
            False,
            {"src": ["a"], "dst": ["b"], "timestamp": [2019]},
        ),
        (
            make_gexf(f'{EDGE} start="2020-01-01T08:00:00"/>', options='timeformat="dateTime"'),
            False,
            {"src": ["a"], "dst": ["b"], "start": ["2020-01-01T08:00:00"]},
        ),
        (
            make_gexf(
                f'{EDGE}><attvalues><attvalue for="0" value="7"/></attvalues></edge>', ATTRIBUTE
            ),
            False,
            {"src": ["a"], "dst": ["b"], "n": [7]},
        ),
        (
            f"Version 1\ngraph\n[ {GML_NODES} edge [ source 2 target 1 weight 1e-05 ] ]",
            False,
            {"src": ["2"], "dst": ["1"], "weight": [1e-05]},
        ),
        (
            '% title\n*Vertices 3\n1 "a b" 0.1 0.2\n2 c\n3 d\n*Arcs\n1 2 0.5\n*Edges\n2 3\n',
            True,
            {"src": ["a b", "c", "d"], "dst": ["c", "d", "c"], "weight": [0.5, 1, 1]},
        ),
        (
            '*Vertices 3\n*Arcslist :1 "likes"\n1 2 3\n',
            True,
            {"src": ["1", "1"], "dst": ["2", "3"], "relation": ["likes", "likes"]},
        ),
        ("*Vertices 2\n*Matrix\n0 3\n0 0\n", True, {"src": ["1"], "dst": ["2"], "weight": [3]}),
        (
            '{"nodes": [{"name": "a"}, {"name": "b"}], "links": [{"source": 1, "target": 0}]}',
            None,
            {"src": ["1"], "dst": ["0"]},
        ),
        (
            "% asym positive\n% 2 5 5\n1 2 3 99\n2 1 4 98\n",
            True,
            {"src": ["1", "2"], "dst": ["2", "1"], "weight": ["3", "4"], "timestamp": ["99", "98"]},
        ),
        ("% sym signed\n1 2 -1\n", False, {"src": ["1"], "dst": ["2"], "rating": ["-1"]}),
        ("# Directed graph: x\n# Nodes: 2 Edges: 1\n0\t1\n", True, {"src": ["0"], "dst": ["1"]}),
        ("# Undirected graph: x\n0\t1\n", False, {"src": ["0"], "dst": ["1"]}),
        (
            "%%MatrixMarket matrix coordinate pattern general\n3 3 1\n1 2\n",
            True,
            {"src": [1], "dst": [2]},
        ),
    ],
)
def test_declared_values_and_direction(content, directed, expected):
    table = read_edges(content)
    assert (table.directed, to_lists(table)) == (directed, expected)


def test_nested_graphml_nodes_and_edges_are_read():
    inner = '<graph edgedefault="directed"><node id="c"/><edge source="c" target="b"/></graph>'
    table = read_edges(make_graphml(f'<node id="group">{inner}</node>{EDGE}/>'))
    assert to_lists(table) == {"src": ["a", "c"], "dst": ["b", "b"]}
    assert to_lists(table.nodes) == {"id": ["a", "b", "group", "c"]}


def test_undirected_file_keeps_its_orientation_when_read_as_directed():
    path = save_file("graph", make_graphml('<edge source="b" target="a"/>', "", "undirected"))
    assert get_edge_pairs(read_tables(File(path, directed=True))) == [("b", "a")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_graphml("<hyperedge/>"), "has a <hyperedge>"),
        (make_graphml(f'{EDGE}><data key="k">1</data></edge>'), "does not declare it"),
        (
            make_graphml(
                f'{EDGE}><data key="k">1,5</data></edge>', KEY.format("edge", "w", "double", "")
            ),
            "'1,5' is not of the declared type double",
        ),
        (
            make_gexf(f'{EDGE}><spells><spell start="1"/><spell start="5"/></spells></edge>'),
            "over time",
        ),
        (
            make_gexf(
                f'{EDGE}><attvalues><attvalue for="0" value="7" start="3"/></attvalues></edge>',
                ATTRIBUTE,
            ),
            "over time",
        ),
        (
            make_gexf(f"{EDGE}/>").replace("<edges>", '<edges count="2">'),
            "declares 2 edges, and has 1",
        ),
        (f"graph [ {GML_NODES} edge [ source 1 target 2 ]", "truncated"),
        ('graph [ node [ id 1 label "2" ] edge [ source 1 target 2 ] ]', "edge to 2, which is not"),
        ("*Vertices 2\n*Arcs\n1 3\n", "line 3: vertices are numbered 1 to 2"),
        ("*Vertices 2\n*Arcs\n1 2 1 [3-5]\n", "line 3"),
        ("*Vertices 2\n*Arcs\n1 2\n*Partition p\n", r"line 4: \*Partition is not read"),
        (f"*Vertices {10**12}\n", "larger than the limit"),
        ('{"src": 1, "dst": 2}\n{"src": 2, "dst": 3}\n', "not node-link data"),
        ("% asym unweighted\n% 3 5 5\n1 2\n2 3\n", "declares 3 edges, and has 2"),
        ("% asym unweighted\n% 1 5 5\n1 6\n", "line 3: the id '6' is outside"),
        ("% sym dynamic\n1 2 -1 9\n", "additions and deletions"),
        ("# Directed graph\n# Nodes: 9 Edges: 7\n0 1\n", "declares 7 edges, and has 1"),
        ("%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 2\n", "Can't read"),
    ],
)
def test_file_that_would_lose_data_is_rejected(content, message):
    with pytest.raises(UserError, match=message):
        read_edges(content)


@pytest.mark.parametrize(
    ("content", "node_count"),
    [
        ("% bip unweighted\n% 2 2 2\n1 1\n2 1\n", 3),
        ("%%MatrixMarket matrix coordinate pattern general\n2 3 2\n1 1\n2 1\n", 3),
    ],
)
def test_bipartite_file_has_two_node_types(content, node_count):
    nodes = read_tables(content).nodes
    assert (nodes.types, nodes.table.row_count) == (["column", "row"], node_count)
    assert read_tables(content, src_type="user", dst_type="film").nodes.types == ["film", "user"]


def test_two_mode_pajek_and_konect_node_counts():
    nodes = read_edges("*Vertices 3 1\n*Edges\n1 3\n").nodes
    assert to_lists(nodes)["type"] == ["row", "column", "column"]
    assert read_tables("% sym unweighted\n% 1 5 5\n1 2\n").nodes.table.row_count == 5


def write_tudataset(graph_count):
    """Write paths of three nodes, with each edge in both directions."""
    first = 3 * np.arange(graph_count)[:, None, None]
    arrays = {
        "A": (first + np.array([[1, 2], [2, 1], [2, 3], [3, 2]])).reshape(-1, 2),
        "graph_indicator": np.arange(1, graph_count + 1).repeat(3),
        "graph_labels": np.resize([1, -1], graph_count),
        "node_labels": np.resize([0, 1, 2, 2], 3 * graph_count),
        "edge_labels": np.resize([0, 0, 1, 1], 4 * graph_count),
    }
    Path("toy").mkdir()
    for name, array in arrays.items():
        np.savetxt(f"toy/TOY_{name}.txt", array, fmt="%d", delimiter=", ")


def test_tudataset_directory(cli):
    write_tudataset(30)
    table = read_edges(Path("toy"))
    assert (table.row_count, table.directed) == (60, False)
    assert to_lists(table.nodes)["node_label"][:3] == ["class_0", "class_1", "class_2"]
    code, proposal, _ = cli("inspect", "toy")
    assert (code, "30 graphs" in proposal) == (0, True)
    save_file("toy/conf/dataset/toy.yaml", proposal)
    assert compute_fingerprint(Path("toy")) == table.sources[0]
    code, output, error = cli("inspect", "--config-dir", "toy/conf", "dataset=toy")
    assert (code, "graphs scored" in output) == (0, True), error
    dataset = load_dataset(
        configure("dataset=tables", "task=graph", "dataset.edges=toy", "dataset.label=label")
    )
    assert (len(dataset.graphs), dataset.schema.labels.names) == (30, ("-1", "1"))
    assert {data.graph.num_edges for data in dataset.graphs} == {4}
    save_file("toy/TOY_node_labels.txt", "1\n")
    with pytest.raises(UserError, match="has 1 rows, and needs 90"):
        read_edges(Path("toy"))


@pytest.mark.parametrize(
    "overrides", [[], ["dataset.columns.src=user_id", "dataset.columns.dst=item_id"]]
)
def test_jodie_layout(overrides):
    rng = np.random.default_rng(0)
    lines = [
        ",".join(
            map(
                str,
                [*rng.integers(20, size=2), float(index), index % 2, *rng.normal(size=4).round(2)],
            )
        )
        for index in range(400)
    ]
    header = "user_id,item_id,timestamp,state_label,comma_separated_list_of_features"
    save_file("events.csv", "\n".join([header, *lines]))
    settings = "dataset.edges=events.csv dataset.label=state_label"
    settings += " dataset.columns.time=timestamp dataset.label_delay=0"
    dataset = load_dataset(configure("dataset=tables", "task=edge", *settings.split(), *overrides))
    assert [node_type.name for node_type in dataset.schema.node_types] == ["item", "user"]
    assert (dataset.train[0].graph.num_edges, dataset.schema.edges.features) == (400, 4)


def test_inspect_counts_all_declared_directed_edges(cli):
    edges = [(node, (node + step) % 30) for node in range(30) for step in (1, 2)]
    edges += [(dst, src) for src, dst in edges[:10]]
    rows = "".join(f"{src + 1} {dst + 1}\n" for src, dst in edges)
    save_file("out.graph", "% asym unweighted\n% 70 30 30\n" + rows)
    _, output, _ = cli("inspect", "dataset=tables", "task=link", "dataset.edges=out.graph")
    assert "70 directed" in " ".join(output.split())
