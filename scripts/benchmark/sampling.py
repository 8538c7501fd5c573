"""A whole sampled epoch, beside DGL's sampler and layers: ``python -m scripts.benchmark sampling``.

"Sampling" is all that makes a batch: drawing edges, building blocks and gathering inputs.
"""

import math
import statistics
from collections.abc import Iterator
from time import perf_counter
from types import SimpleNamespace

import dgl
import torch

from gnnrun import ops
from gnnrun.storage.graph_data import Batch
from scripts import build_experiment
from scripts.benchmark import peers
from scripts.benchmark.cases import CASES

SEEDS = 20_000  # labelled nodes in an epoch
ROUNDS = 3


def iter_dgl_batches(built, sample, graph: dgl.DGLGraph) -> Iterator[Batch]:
    loader, peer = built.loader, built.model.encoder.stages[0].layer
    sampler = dgl.dataloading.NeighborSampler(loader.fanouts)
    for chosen in torch.randperm(SEEDS).tensor_split(math.ceil(SEEDS / loader.batch_size)):
        part = sample.select_examples(chosen)
        sources, _, blocks = sampler.sample_blocks(graph, {graph.ntypes[0]: part.examples.nodes})
        sources = sources if isinstance(sources, torch.Tensor) else sources[graph.ntypes[0]]
        wrapped = (SimpleNamespace(num_dst=b.num_dst_nodes(), **{peer.key: b}) for b in blocks)
        x, order, _, _ = loader.fetcher.fetch_nodes(sample, sources.long())
        yield Batch(tuple(wrapped), x, order, None, part)


def time_epochs(case: str, peer: type[peers.Peer] | None) -> Iterator[tuple[float, float]]:
    """Each epoch's seconds, and those of its sampling."""
    built, data = build_experiment(f"{CASES[case].overrides} device=cpu")
    sample = data.train[0].select_examples(torch.arange(SEEDS))
    for stage in built.model.encoder.stages if peer else ():
        stage.layer = peer(stage, False)
        graph = stage.layer.get_peer_graph(
            built.loader.get_message_graph(sample.graph), torch.device("cpu")
        )
        graph = graph.long()  # its fused sampler crashes on int32
    optimizer = torch.optim.Adam(built.model.parameters(), fused=True)
    while True:
        batches = (step.batch for step in built.loader.iter_train_batches([sample]))
        sampling, started = 0.0, (request_time := perf_counter())
        with ops.use_backend("dgl" if peer else "auto"):
            for batch in iter_dgl_batches(built, sample, graph) if peer else batches:
                sampling += perf_counter() - request_time
                optimizer.zero_grad()
                built.model(batch).backward()
                optimizer.step()
                request_time = perf_counter()
        yield perf_counter() - started, sampling


def main() -> None:
    print("| case | contender | median epoch, s | sampling's share |\n|---|---|--:|--:|")
    for case, peer in (("gat_blocks", peers.DGLGAT), ("rgcn_blocks", peers.HeteroGraphConv)):
        both = zip(time_epochs(case, None), time_epochs(case, peer), strict=True)
        rounds = [next(both) for _ in range(1 + ROUNDS)][1:]  # the first warms up
        for name, chosen in zip(("gnnrun", "DGL"), zip(*rounds, strict=True), strict=True):
            total, sampling = map(statistics.median, zip(*chosen, strict=True))
            print(f"| {CASES[case].title} | {name} | {total:.2f} | {sampling / total:.0%} |")
