"""Exact embeddings for a large graph: one layer at a time, and one chunk of nodes at a time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.models import Encoder
from gnnrun.models.label_inputs import predict_out_of_fold
from gnnrun.sampling.fetcher import FeatureFetcher
from gnnrun.sampling.sampler import ALL_EDGES, NeighborSampler
from gnnrun.storage.features import Features, to_dense
from gnnrun.storage.graph_data import GraphData
from gnnrun.system import distributed
from gnnrun.system.progress import track_progress

CHUNK_SIZE = 2**26  # the number of edges times the embedding dimension

GetEmbeddings = Callable[[Tensor], Features]  # from [K] node indices to [K, D]


def is_single_chunk(encoder: Encoder, graph: Graph) -> bool:
    """Return whether ``graph`` is small enough to run ``encoder`` on all of it at once."""
    return (graph.num_edges + graph.num_src) * encoder.max_dim <= CHUNK_SIZE


def infer_layerwise(encoder: Encoder, fetcher: FeatureFetcher, data: GraphData) -> Tensor:
    """Return [K, D] the last layer's embeddings of ``data.output_nodes``, or of all nodes.

    The ranks share each layer's chunks. The host holds the embeddings of two layers, and the device
    one chunk. Each node's inputs are projected once.
    """
    data = data.drop_excluded_edges()
    nodes = torch.arange(data.num_nodes) if data.output_nodes is None else data.output_nodes
    run_pass = partial(_run_pass, encoder, fetcher, data)
    if encoder.label_inputs is None or data.transductive_index is None:
        return run_pass(torch.zeros(data.num_nodes, dtype=torch.bool), nodes)
    folds = encoder.label_inputs.get_folds(data.transductive_index)
    return predict_out_of_fold(folds, nodes, lambda masked, rows: run_pass(masked, nodes[rows]))


def _run_pass(
    encoder: Encoder,
    fetcher: FeatureFetcher,
    data: GraphData,
    masked_labels: Tensor,
    output_nodes: Tensor,
) -> Tensor:
    """Embed ``output_nodes`` without the labels of the nodes in the mask ``masked_labels`` [N]."""
    graph, store = fetcher.get_message_graph(data.graph), fetcher.get_store(data)
    sampler, degree = NeighborSampler(store, [ALL_EDGES]), store.indptr.diff()
    is_needed = [torch.zeros(data.num_nodes, dtype=torch.bool).index_fill_(0, output_nodes, True)]
    for _ in encoder.layers:
        is_needed.insert(0, is_needed[0].index_fill(0, graph.src[is_needed[0][graph.dst]], True))

    def embed_inputs(nodes: Tensor) -> Features:
        x, order, aggregates, context = fetcher.fetch_nodes(data, nodes)
        context = replace(context, masked_labels=masked_labels[nodes])
        return encoder.embed_inputs(x, order, aggregates, context)

    def run_layer(depth: int, get_inputs: GetEmbeddings, nodes: Tensor) -> Features:
        sampled = sampler.sample(nodes)
        (block,), x = sampled.blocks, get_inputs(sampled.nodes)
        return encoder.forward_layer(depth, block, x, fetcher.fetch_edges(data, block))

    def run_chunks(compute: GetEmbeddings, depth: int, dim: int, cost: Tensor) -> GetEmbeddings:
        """Run ``compute`` on chunks of the needed nodes, with about equal ``cost`` [N] each."""
        nodes, rows = is_needed[depth].nonzero()[:, 0], is_needed[depth].cumsum(0) - 1
        chunk_index = cost[nodes].cumsum(0) * encoder.max_dim // CHUNK_SIZE
        chunks = nodes.split(chunk_index.unique_consecutive(return_counts=True)[1].tolist())
        out = torch.zeros(len(nodes), dim)
        description = f"layer {depth} on the whole graph"
        for chunk in track_progress(distributed.shard_items(chunks), description):
            first = int(rows[chunk[0]])
            out[first : first + len(chunk)] = to_dense(compute(chunk)).cpu()
        distributed.sum_across_ranks(out)
        return lambda nodes: out.index_select(0, rows[nodes]).to(encoder.device)

    get_embeddings: GetEmbeddings = embed_inputs
    if encoder.inputs.maps:  # otherwise the features reach the first layer as they are
        get_embeddings = run_chunks(embed_inputs, 0, encoder.inputs.width, torch.ones_like(degree))
    for depth, dim in enumerate(encoder.widths):
        compute = partial(run_layer, depth, get_embeddings)
        get_embeddings = run_chunks(compute, depth + 1, dim, degree + 1)
    return to_dense(get_embeddings(output_nodes))
