"""For every source of data, training, `evaluate` and `predict` agree, and nothing leaks.

Each case is sampled from its seed: a task, a kind of label, a loader and a model. The data is
generated, and has a given split.
"""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import dgl
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

import gnnrun
from tests.preprocessing.tables.support import QUICK, export_frames, write_file
from tests.support import build_experiment, get_losses

pytestmark = pytest.mark.slow

NODES, GRAPH_SIZE, SPLITS = 120, 4, ("train", "val", "test")
LABEL_KINDS = "two classes", "classes", "several labels", "number"


@dataclass(frozen=True)
class GeneratedData:
    task: str
    label_kind: str | None
    x: np.ndarray
    y: np.ndarray
    split: np.ndarray  # of each node, or for links and edges of each edge
    src: np.ndarray
    dst: np.ndarray


def make_labels(label_kind, rng, count):
    if label_kind == "several labels":
        return (rng.random((count, 3)) < 0.5).astype(int)
    if label_kind == "number":
        return rng.normal(size=count)
    return rng.permutation(count) % (2 if label_kind == "two classes" else 3)


def generate_data(task, label_kind, rng):
    x = rng.normal(size=(NODES, 3)).astype(np.float32)
    if task == "graph":  # paths, with each graph's label and split on all of its nodes
        src, count = np.flatnonzero(np.arange(NODES) % GRAPH_SIZE), NODES // GRAPH_SIZE
        y, split = make_labels(label_kind, rng, count), np.arange(count) % 3
        return GeneratedData(
            task, label_kind, x, *(a.repeat(GRAPH_SIZE, 0) for a in (y, split)), src, src - 1
        )
    src, dst = np.unique(np.sort(rng.integers(NODES, size=(2, 400)), 0), axis=1)
    src, dst = src[src != dst], dst[src != dst]
    split = rng.permutation(NODES if task == "node" else len(src)) % 3
    y = make_labels(label_kind or "classes", rng, len(src) if task == "edge" else NODES)
    return GeneratedData(task, label_kind, x, y, split, src, dst)


def replace_held_out(data, rng):
    if data.task == "link":
        dst = np.where(data.split > 0, rng.permutation(data.dst), data.dst)
        return replace(data, dst=dst)
    y, held_out = data.y.copy(), data.split > 0
    y[held_out] = np.roll(y[held_out], GRAPH_SIZE, 0)
    return replace(data, y=y)


def as_frames(data):
    nodes = pd.DataFrame(data.x, columns=["a", "b", "c"]).assign(id=range(NODES))
    edges = pd.DataFrame({"src": data.src, "dst": data.dst})
    annotated = edges if data.task in ("link", "edge") else nodes
    annotated["split"] = np.array(SPLITS)[data.split]
    if data.task == "edge":
        edges["amount"] = data.x[data.src, 0] * data.x[data.dst, 1]
    if data.task != "link":
        annotated["label"] = data.y.tolist()
    if data.task == "graph":
        nodes["graph"] = nodes.id // GRAPH_SIZE
    return {"nodes": nodes, "edges": edges}


def as_files(data):
    for name, frame in as_frames(data).items():
        write_file(f"{name}.csv", frame)
    return {"nodes": "nodes.csv", "edges": "edges.csv"}


def as_dgl(data):
    graph = dgl.graph((np.r_[data.src, data.dst], np.r_[data.dst, data.src]), num_nodes=NODES)
    graph.ndata["feat"] = torch.from_numpy(data.x)
    annotated, split = graph.edata, np.tile(data.split, 2)
    if data.task == "edge":
        graph.edata["label"] = torch.from_numpy(np.concatenate([data.y, data.y]))
    elif data.task != "link":
        annotated, split = graph.ndata, data.split
        graph.ndata["label"] = torch.from_numpy(data.y)
    for index, name in enumerate(SPLITS):
        annotated[f"{name}_mask"] = torch.from_numpy(split == index)
    if data.task == "graph":
        groups = np.arange(NODES).reshape(-1, GRAPH_SIZE)
        graph = dgl.batch([graph.subgraph(nodes) for nodes in groups])
    return {"graph": graph}


def train_from_source(data, source, config):
    """Return the run, and the arguments that give it the same data as new tables."""
    if source == "arrays":
        Path("arrays").mkdir(exist_ok=True)
        arrays = {"edges": np.stack([data.src, data.dst]), "x": data.x, "y": data.y}
        arrays |= {name: data.split == index for index, name in enumerate(SPLITS)}
        for name, array in arrays.items():
            np.save(f"arrays/{name}.npy", array)
        tables = as_frames(data)
        tables["nodes"]["x"] = list(data.x)
        return gnnrun.train(config | {"dataset": "arrays", "dataset.folder": "arrays"}), tables
    arguments = {"files": as_files, "frames": as_frames, "dgl": as_dgl}[source](data)
    labelled = {} if data.task == "link" else {"dataset.label": "label"}
    return gnnrun.train(config | labelled, **arguments), arguments


def compute_label_metrics(label_kind, table, y):
    if label_kind == "number":
        return {"rmse": metrics.root_mean_squared_error(y, table.prediction.astype(float))}
    scores = table.filter(like="score_").to_numpy()
    if label_kind == "several labels":
        names = [column.removeprefix("score_") for column in table.filter(like="score_")]
        predicted = [
            [name in row.split("|") for name in names] for row in table.prediction.fillna("")
        ]
        return {
            "micro_f1": metrics.f1_score(y, predicted, average="micro"),
            "auroc": metrics.roc_auc_score(y, scores),
        }
    accuracy = metrics.accuracy_score(y, table.prediction.astype(int))
    if label_kind == "two classes":
        return {"auroc": metrics.roc_auc_score(y, scores[:, 1]), "accuracy": accuracy}
    return {"accuracy": accuracy}


def compute_link_metrics(table, data):
    """Return the filtered MRR, from every node's list of all its candidates."""
    score = np.full((NODES, NODES), -np.inf)
    score[table.src, table.dst] = table.score
    negative_scores = score.copy()
    negative_scores[data.src, data.dst] = negative_scores[data.dst, data.src] = -np.inf
    src, dst = data.src[data.split == 2], data.dst[data.split == 2]
    query, answer = np.r_[src, dst], np.r_[dst, src]
    ranks = 1 + (negative_scores[query] > score[query, answer, None]).sum(1)
    return {"mrr": (1 / ranks).mean()}


def score_prediction_file(trained, arguments, data):
    from gnnrun.inference.output import write_table

    options = {"k": NODES} if data.task == "link" else {}
    write_table(trained.predict(**arguments, **options), Path("predictions.csv"))
    table = pd.read_csv("predictions.csv", dtype={"prediction": str})
    if data.task == "link":
        return compute_link_metrics(table, data)
    if data.task == "edge":  # a DGL graph lists each edge again, the other way round
        table, rows = table[: len(data.src)], np.arange(len(data.src))
    else:
        rows = table.id if data.task == "node" else table.graph * GRAPH_SIZE
    is_test = data.split[rows] == 2
    return compute_label_metrics(data.label_kind, table[is_test], data.y[rows[is_test]])


CASES = [
    *product(["node"], LABEL_KINDS, ["files", "frames", "dgl", "arrays"]),
    *product(["graph"], LABEL_KINDS, ["files", "frames", "dgl"]),
    *product(["link"], [None], ["files", "frames", "dgl"] * 2),
    *zip(
        ["edge"] * 6, [*LABEL_KINDS, *LABEL_KINDS[:2]], ["files", "frames", "dgl"] * 2, strict=True
    ),
]


@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)), ids=str)
def test_all_sources_give_one_score_and_no_leak(seed, case):
    (task, label_kind, source), rng = case, np.random.default_rng(seed)
    data = generate_data(task, label_kind, rng)
    config = QUICK | {"task": task, "model": str(rng.choice(["gat", "gcn", "sage", "rgcn"]))}
    config["trainer.epochs"] = 2
    if task != "graph" and (seed + seed // 4) % 2:
        config |= {"loader": "neighbor", "loader.fanout": 3, "loader.batch_size": 64}
    other = train_from_source(replace_held_out(data, rng), source, config)[0]
    trained, arguments = train_from_source(data, source, config)
    assert get_losses(trained.run) == get_losses(other.run)

    expected = trained.result["test"]
    assert trained.evaluate(**arguments)["test"] == pytest.approx(expected, abs=1e-5)
    if source in ("files", "arrays"):
        assert trained.evaluate()["test"] == expected
    for name, value in score_prediction_file(trained, arguments, data).items():
        assert value == pytest.approx(expected[name], abs=1e-4)


@pytest.mark.parametrize("loader", ["full", "neighbor"])
def test_built_in_dataset_gives_one_score(loader):
    config = QUICK | {"dataset.nodes": 40, "dataset.graphs": 2, "loader": loader}
    trained, data = (
        gnnrun.train(config),
        build_experiment("dataset.nodes=40", "dataset.graphs=2")[1],
    )
    nodes, edges = export_frames(data)
    expected = trained.result["test"]
    assert trained.evaluate()["test"] == trained.evaluate(nodes, edges)["test"] == expected
    for table in (trained.predict(), trained.predict(nodes, edges)):
        rows = table.astype({"id": int}).merge(nodes[nodes.split == "test"], on=["graph", "id"])
        accuracy = (rows.prediction.astype(int) == rows.label).mean()
        assert accuracy == pytest.approx(expected["accuracy"])
    assert len(rows) == 80
