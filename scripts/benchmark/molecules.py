"""An epoch on generated molecules, beside PyG: ``python -m scripts.benchmark molecules [COUNT]``.

Both train three layers of attention with bond features, on batches of 128 graphs. "Batching" is
the time spent in the loader. Each has a process of its own, and they take turns.
"""

import statistics
import sys
from collections.abc import Callable, Iterable
from functools import cache
from time import perf_counter

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnnrun.config import experiment
from gnnrun.config.compose import compose_config
from gnnrun.config.schema import Config, parse_config
from gnnrun.storage.features import to_dense
from gnnrun.storage.graph_data import Dataset
from scripts.benchmark.steps import start_process
from scripts.pyg_compatibility import import_pyg

LAYERS, HIDDEN, HEADS, BATCH, ROUNDS = 3, 128, 4, 128, 3
MODEL = (
    f"task=graph task.pool=mean recipe=fixed model=gat model.layers={LAYERS} model.hidden={HIDDEN} "
    f"model.heads={HEADS} model.dropout=0 model.input_dropout=0 trainer.batch_size={BATCH} "
    "device=cpu trainer.test=false dataset=tables dataset.label=label dataset.validation=0 "
    "dataset.categorical=[element,order]"
)


def build_config() -> Config:
    return parse_config(compose_config(MODEL.split()))


def generate_molecules(count: int) -> Dataset:
    """Chains of 12 to 38 atoms with a few rings, of 16 elements and 4 kinds of bond."""
    random = np.random.default_rng(0)
    graph = np.repeat(np.arange(count), random.integers(12, 39, count))
    atom = np.arange(len(graph)) - np.searchsorted(graph, graph)
    chain = np.flatnonzero(atom > 0)
    ring = np.flatnonzero((atom > 5) & (random.random(len(atom)) < 0.15))
    rows = np.concatenate([chain, ring])
    atoms = {"graph": graph, "id": atom, "label": random.normal(size=count)[graph]}
    atoms["element"] = random.integers(16, size=len(atom))
    atoms["split"] = np.full(len(atom), "train")
    bonds = {"graph": graph[rows], "src": atom[rows]}
    bonds["dst"] = np.concatenate([atom[chain] - 1, atom[ring] - 5])
    bonds["order"] = random.integers(4, size=len(rows))
    return experiment.load_dataset(build_config(), nodes=pa.table(atoms), edges=pa.table(bonds))


def time_epoch(model: nn.Module, batches: Iterable, compute_loss: Callable) -> tuple[float, float]:
    """An epoch's seconds, and those of its batching."""
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    started = waiting_since = perf_counter()
    batching = 0.0
    for batch in batches:
        batching += perf_counter() - waiting_since
        optimizer.zero_grad()
        compute_loss(batch).backward()
        optimizer.step()
        waiting_since = perf_counter()
    return perf_counter() - started, batching


def prepare_gnnrun(data: Dataset) -> Callable[[], tuple[float, float]]:
    built, data = experiment.prepare_experiment(build_config(), data)
    model = built.model
    return lambda: time_epoch(
        model, built.loader.iter_train_batches(data.train), lambda step: model(step.batch)
    )


def prepare_pyg(data: Dataset) -> Callable[[], tuple[float, float]]:
    """The same stack from PyG's layers. Its self-loops are added once, ahead of training."""
    pyg = import_pyg()
    graphs = []
    for sample in data.train:
        graph, bonds = sample.graph.with_self_loops, sample.edge_data.x[sample.graph.edge_ids]
        bonds = F.pad(bonds, (0, 0, 0, graph.num_edges - len(bonds)))
        ends = torch.stack([graph.src, graph.dst])
        graphs.append(pyg.data.Data(to_dense(sample.x[0]), ends, bonds, sample.examples.y.float()))
    settings = {"add_self_loops": False, "edge_dim": data.schema.edges.features, "residual": True}
    first, last = nn.Linear(data.schema.node_types[0].width, HIDDEN), nn.Linear(HIDDEN, 1)
    layers = [pyg.nn.GATConv(HIDDEN, HIDDEN // HEADS, HEADS, **settings) for _ in range(LAYERS)]
    norms = [nn.LayerNorm(HIDDEN) for _ in layers]

    def compute_loss(batch) -> Tensor:
        x = first(batch.x)
        for layer, norm in zip(layers, norms, strict=True):
            x = norm(layer(x, batch.edge_index, batch.edge_attr)).relu()
        return F.mse_loss(last(pyg.nn.global_mean_pool(x, batch.batch))[:, 0], batch.y)

    model = nn.ModuleList([first, *layers, *norms, last])
    return lambda: time_epoch(
        model, pyg.loader.DataLoader(graphs, BATCH, shuffle=True), compute_loss
    )


@cache
def get_epoch_timer(name: str, count: int) -> Callable[[], tuple[float, float]]:
    return {"gnnrun": prepare_gnnrun, "PyG": prepare_pyg}[name](generate_molecules(count))


def run_epoch(name: str, count: int) -> tuple[float, float]:
    return get_epoch_timer(name, count)()


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 40_000
    times: dict[str, list[tuple[float, float]]] = {"gnnrun": [], "PyG": []}
    with start_process() as first, start_process() as second:
        for _ in range(1 + ROUNDS):  # the first round warms up
            for name, process in zip(times, (first, second), strict=True):
                times[name].append(process.submit(run_epoch, name, count).result())
    print(f"{count:,} generated molecules, {torch.get_num_threads()} threads")
    for name, (_, *rounds) in times.items():
        seconds, batching = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:8}{seconds:7.2f} s an epoch, of which {batching:.2f} s is batching")
