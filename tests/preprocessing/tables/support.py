"""Small tables, and ways to load them as a data set."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from gnnrun.config.experiment import load_dataset
from gnnrun.storage.features import to_dense
from gnnrun.storage.output_columns import get_node_ids
from tests.support import ROOT, configure

NODES = """\
id,size,colour,ok,kind
a,1.5,red,true,x
b,2.25,blue,false,y
c,-3,red,true,x
d,1200.5,blue,true,y
e,0.5,red,false,x
f,7,blue,false,y
"""
EDGES = "src,dst\na,b\nb,c\nd,e\n"
FILES = ["dataset=tables", "dataset.nodes=n.csv", "dataset.edges=e.csv", "dataset.label=kind"]
QUICK = {"trainer.epochs": 3, "model.hidden": 8, "wandb.mode": "disabled"}


def write_file(name, content):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def load_tables(nodes=NODES, edges=EDGES, *overrides):
    write_file("n.csv", nodes)
    write_file("e.csv", edges)
    return load_dataset(configure(*FILES, *overrides))


def to_comparable(dataset):
    """Return ``dataset`` as values that can be compared."""
    fitted = dict(dataset.schema.preprocessing)
    fitted["columns"] = {  # the decimal mark says how the file was saved, not what it holds
        name: [{k: v for k, v in encoder.items() if k != "number_format"} for encoder in encoders]
        for name, encoders in fitted["columns"].items()
    }
    return replace(dataset.schema, preprocessing=fitted), [
        (
            get_node_ids(s).to_pylist(),
            [to_dense(x).tolist() for x in s.x],
            [
                t if t is None else t.tolist()
                for t in (
                    s.graph.src,
                    s.graph.dst,
                    s.graph.weight,
                    s.output_nodes,
                    s.examples and s.examples.y,
                )
            ],
        )
        for samples in dataset.splits.values()
        for s in samples
    ]


def get_column_roles(dataset, node_type="node"):
    encoders = dataset.schema.preprocessing["columns"][node_type]
    return {encoder["name"]: encoder.get("reason", encoder["role"]) for encoder in encoders}


def read_example_tables(prefix=""):
    """Return the tutorial's generated tables."""
    return [pd.read_csv(ROOT / f"examples/{prefix}{name}.csv") for name in ("nodes", "edges")]


def make_molecules(count=40):
    """Return small graphs whose ids repeat, labelled by whether their nodes are heavy."""
    rng, nodes, edges = np.random.default_rng(0), [], []
    for g in range(count):
        size = rng.integers(4, 9)
        mass = rng.normal(2 * (g % 2), 1, size)
        nodes += [
            {"graph": f"g{g}", "id": i, "mass": m, "kind": "ab"[g % 2]} for i, m in enumerate(mass)
        ]
        edges += [{"graph": f"g{g}", "src": i, "dst": i + 1} for i in range(size - 1)]
    return pd.DataFrame(nodes), pd.DataFrame(edges)


def make_shop():
    """Return users and items with the same ids, and two relations."""
    rng = np.random.default_rng(0)
    users = pd.DataFrame({"id": range(30), "type": "user", "age": rng.normal(40, 9, 30)})
    users["kind"] = np.where(users.age > 40, "old", "young")
    nodes = pd.concat([users, pd.DataFrame({"id": range(12), "type": "Side Effect"})])
    edges = pd.DataFrame({"src": rng.integers(30, size=150), "dst": rng.integers(12, size=150)})
    relation = rng.choice(["a.b", "治疗"], 150)
    return nodes, edges.assign(relation=relation, src_type="user", dst_type="Side Effect")


def load_edges(edges, *overrides):
    """Return the data set of an edge table with no node table."""
    write_file("e.csv", edges)
    return load_dataset(configure("dataset=tables", "dataset.edges=e.csv", *overrides))


def get_codes(dataset):
    return {diagnostic.code for diagnostic in dataset.diagnostics}


def get_messages(dataset):
    return [diagnostic.message for diagnostic in dataset.diagnostics]


def make_random_graph(seed, num_nodes=300, num_edges=900):
    """Return nodes with two features and a label ``y``, and distinct edges. All are independent."""
    rng = np.random.default_rng(seed)
    nodes = pd.DataFrame({"id": range(num_nodes), "y": (rng.random(num_nodes) < 0.5).astype(int)})
    nodes[["a", "b"]] = rng.normal(size=(num_nodes, 2)).round(3)
    src, dst = np.sort(rng.integers(num_nodes, size=(2, num_edges)), axis=0)
    edges = pd.DataFrame({"src": src, "dst": dst}).query("src != dst").drop_duplicates()
    return nodes, edges.reset_index(drop=True)


def export_frames(dataset):
    """Return node and edge frames of a data set with one node type, with ``x``, label and split."""
    nodes, edges = {}, {}
    for split, graphs in dataset.splits.items():
        for data in graphs:
            name, graph = data.name, data.graph
            if name not in nodes:
                shared = {} if name is None else {"graph": name}
                columns = {"id": np.arange(graph.num_src), "x": list(to_dense(data.x[0]).numpy())}
                nodes[name] = pd.DataFrame(columns | shared | {"label": None, "split": None})
                edges[name] = pd.DataFrame({"src": graph.src, "dst": graph.dst} | shared)
            labels = pd.Series(data.examples.y.tolist(), data.examples.nodes.tolist(), dtype=object)
            nodes[name].loc[labels.index, "label"] = labels
            nodes[name].loc[labels.index, "split"] = split
    return (pd.concat(frames.values(), ignore_index=True) for frames in (nodes, edges))
