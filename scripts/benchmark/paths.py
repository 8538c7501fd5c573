"""Times a training step of NBFNet, and of the same model on DGL's and PyG's message passing.

    python -m scripts.benchmark paths [dataset.split=fb237_v2 model.layers=4 ...]

Each peer runs in two forms. One has a state for every node and query, as NBFNet is usually written.
The other is handed our frontier, so that only the arithmetic differs. Before any timing, every form
must give the same loss with a frontier that leaves nothing out.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from math import isclose
from statistics import median
from time import perf_counter, process_time
from unittest.mock import patch

import torch
from torch import Tensor

from gnnrun import ops
from gnnrun.config.configure import load_config
from gnnrun.config.experiment import load_dataset, prepare_experiment
from gnnrun.graph import Graph
from gnnrun.graph.frontier import QueryEdges, VisitedPairs
from gnnrun.models import NBFNet
from scripts.pyg_compatibility import import_pyg

STEPS, ROUNDS = 4, 5

Send = Callable[[Graph, Tensor, Tensor], Tensor]  # sums each source's row times its edge's row


def aggregate_with_dgl(graph: Graph, x: Tensor, by_edge: Tensor) -> Tensor:
    import dgl

    return dgl.ops.u_mul_e_sum(graph.bipartite, x, by_edge)


def aggregate_with_pyg(graph: Graph, x: Tensor, by_edge: Tensor) -> Tensor:
    """What ``MessagePassing.propagate`` runs for this message, without its own overhead."""
    scatter = import_pyg().utils.scatter
    return scatter(x.index_select(0, graph.src) * by_edge, graph.dst, 0, graph.num_dst)


def propagate_on_frontier(
    send: Send, hops: QueryEdges, x: Tensor, vectors: Tensor, weight: Tensor | None
) -> Tensor:
    by_edge = vectors.index_select(0, hops.graph.relations)
    return send(hops.graph, x, by_edge if weight is None else by_edge * weight[:, None])


def propagate_on_all_nodes(
    send: Send, model: NBFNet, graph: Graph, node_states: Tensor, start: Tensor, query: Tensor
) -> tuple[VisitedPairs, Tensor]:
    """`NBFNet._propagate_queries`, with states [N, Q, D]."""
    reached = (torch.arange(len(node_states))[:, None] == start).float()[:, :, None]
    state = node_states[:, None] + reached * query
    for stage in model.stages:
        vectors = (stage.mixture(query) @ stage.relations).view(len(start), -1, model.hidden)
        by_edge = vectors.transpose(0, 1).contiguous().index_select(0, graph.relations)
        sent = state * (torch.sigmoid(stage.compute_gate_logits(state))[:, :, None] * reached)
        received = send(graph, sent.flatten(1), by_edge.flatten(1)).view(state.shape)
        reached = reached.index_add(0, graph.dst, reached[graph.src]).clamp_max(1)
        state = state + stage.norm(stage.update(torch.cat([state, received], 2))).relu() * reached
    node, query_index = reached[:, :, 0].nonzero().T
    return VisitedPairs(len(start), query_index, node), state.flatten(0, 1).index_select(
        0, node * len(start) + query_index
    )


@contextmanager
def use_implementation(model: NBFNet, send: Send | None, every_node: bool) -> Iterator[None]:
    with ExitStack() as stack:
        if send is not None:
            stack.enter_context(ops.use_backend("dgl"))
            stack.enter_context(
                patch.object(ops, "propagate_messages", partial(propagate_on_frontier, send))
            )
        if send is not None and every_node:
            stack.enter_context(
                patch.object(
                    model, "_propagate_queries", partial(propagate_on_all_nodes, send, model)
                )
            )
        yield


IMPLEMENTATIONS = {
    "gnnrun": (None, False),
    "DGL, every node": (aggregate_with_dgl, True),
    "PyG, every node": (aggregate_with_pyg, True),
    "DGL, our frontier": (aggregate_with_dgl, False),
    "PyG, our frontier": (aggregate_with_pyg, False),
}


def main() -> None:
    overrides = sys.argv[1:]
    config = load_config(["model=nbfnet", "dataset=grail", "device=cpu", *overrides], None)
    experiment, data = prepare_experiment(config, load_dataset(config))
    model, trainer = experiment.model.encoder, experiment.build_trainer(data)
    assert isinstance(model, NBFNet)
    model.epoch_links = STEPS * model.step_links

    batch, losses = next(experiment.loader.iter_train_batches(data.train)).batch, {}
    for name, how in IMPLEMENTATIONS.items():
        with (
            use_implementation(model, *how),
            patch.object(model, "frontier", 2**30),
            torch.no_grad(),
        ):
            losses[name] = float(experiment.model(batch))
    assert all(isclose(loss, losses["gnnrun"], rel_tol=1e-4) for loss in losses.values()), losses

    times: dict[str, list[tuple[float, float]]] = {name: [] for name in IMPLEMENTATIONS}
    for epoch in range(1, ROUNDS + 2):  # the forms take turns, on the same links
        for name, how in IMPLEMENTATIONS.items():
            with use_implementation(model, *how):
                wall, cpu = perf_counter(), process_time()
                links = trainer.train_epoch(data.train, epoch)["train/examples"]
                to_ms_a_step = 1000 * model.step_links / links
            times[name].append(
                ((perf_counter() - wall) * to_ms_a_step, (process_time() - cpu) * to_ms_a_step)
            )

    print(f"A step of {model.step_links} links on {torch.get_num_threads()} threads, in ms:")
    medians = {
        name: list(map(median, zip(*found[1:], strict=True))) for name, found in times.items()
    }
    for name, (wall, cpu) in medians.items():
        print(f"{name:18} {wall:7.1f} ({wall / medians['gnnrun'][0]:4.1f}×)   CPU time {cpu:7.1f}")
