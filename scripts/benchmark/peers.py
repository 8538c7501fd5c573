"""DGL's and PyG's own layers, each holding the weights of one of our stages.

A graph is put into the peer's form once, as their manuals advise. In its ``best`` form a peer also
gets what we use ourselves: pruned graphs, sparse inputs, and a skip whose heads are averaged first.
"""

import warnings
from collections.abc import Callable

import dgl
import dgl.nn
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnnrun.graph import Graph
from gnnrun.models import Layer
from gnnrun.models.encoder import GNNBlock
from gnnrun.models.layers.layer import pad_self_loops
from gnnrun.storage.features import Features
from scripts.pyg_compatibility import import_pyg

pyg, pyg_utils = import_pyg().nn, import_pyg().utils
warnings.filterwarnings("ignore", "There exist node types|Sparse (CSR|invariant)")


class Peer(Layer):
    local = True  # the loader decides whether graphs are pruned

    def __init__(self, stage: GNNBlock, best: bool) -> None:
        super().__init__()
        self.best, self.key = best, f"form of {type(self).__name__}"
        with torch.no_grad():
            self.copy_weights(stage.layer, stage)

    def copy_weights(self, ours, stage: GNNBlock) -> None:
        raise NotImplementedError

    def convert_graph(self, graph: Graph, device: torch.device):
        raise NotImplementedError

    def get_peer_graph(self, graph: Graph, device: torch.device):
        """Kept on the graph, so that all layers share it."""
        if self.key not in vars(graph):
            vars(graph)[self.key] = self.convert_graph(graph, device)
        return vars(graph)[self.key]


def apply_linear(x: Features, weight: Tensor) -> Tensor:
    """Torch's quickest product with sparse rows, forward and backward."""
    if isinstance(x, Tensor):
        return F.linear(x, weight)
    offsets = torch.from_numpy(x.entries.csc.indptr[:-1]).to(weight.device, torch.long)
    columns, table = x.entries.src.to(weight.device), weight.T.contiguous()
    return F.embedding_bag(columns, table, offsets, mode="sum", per_sample_weights=x.values)


def to_edge_index(graph: Graph, device: torch.device) -> Tensor:
    return torch.stack([graph.src, graph.dst]).to(device)


def to_dgl_graph(graph: Graph) -> dgl.DGLGraph:
    """With 32-bit indices, and no data on its edges or nodes to count against DGL's memory."""
    ends = graph.src.int(), graph.dst.int()
    if graph.num_src == graph.num_dst:
        return dgl.graph(ends, num_nodes=graph.num_src)
    return dgl.create_block(ends, graph.num_src, graph.num_dst)


def split_by_relation(graph: Graph) -> dict[str, Graph]:
    return {
        f"r{r}": graph.select_edges(graph.relations == r) for r in graph.relations.unique().tolist()
    }


def make_dgl_attention(weight: Tensor, a: Tensor, **options) -> dgl.nn.GATConv:
    _, heads, dim = a.shape
    conv = dgl.nn.GATConv(weight.shape[1], dim, heads, allow_zero_in_degree=True, **options)
    conv.fc.weight.copy_(weight)
    conv.attn_l[0], conv.attn_r[0] = a
    return conv


def make_pyg_attention(weight: Tensor, a: Tensor, **options) -> pyg.GATConv:
    _, heads, dim = a.shape
    conv = pyg.GATConv(weight.shape[1], dim, heads, add_self_loops=False, **options)
    conv.lin.weight.copy_(weight)
    conv.att_src[0], conv.att_dst[0] = a
    return conv


class DGLGAT(Peer):
    def copy_weights(self, ours, stage: GNNBlock) -> None:
        self.concat, self.takes_sparse = ours.concat, self.best
        # GATConv's own residual is an identity wherever the widths are equal.
        square = ours.linear.weight.shape[0] == ours.linear.weight.shape[1]
        fits = stage.skip is not None and isinstance(stage.skip, nn.Identity) == square
        takes_skip = fits and not self.best
        options = {"attn_drop": ours.attention_dropout, "residual": takes_skip}
        self.conv = make_dgl_attention(ours.linear.weight, ours.a, **options)
        if takes_skip and not isinstance(stage.skip, nn.Identity):
            self.conv.res_fc.weight.copy_(
                stage.skip.weight.repeat(1 if ours.concat else ours.heads, 1)
            )
        if takes_skip:
            stage.skip = None
        if self.best:
            self.weight, self.conv.fc = self.conv.fc.weight, nn.Identity()

    def convert_graph(self, graph: Graph, device: torch.device):
        return to_dgl_graph(graph.with_self_loops).to(device)

    def forward(self, graph: Graph, x: Features) -> Tensor:
        x = apply_linear(x, self.weight) if self.best else x
        out = self.conv(self.get_peer_graph(graph, x.device), x)
        return out.flatten(1) if self.concat else out.mean(1)


class PyGGAT(Peer):
    def copy_weights(self, ours, stage: GNNBlock) -> None:
        options = {"dropout": ours.attention_dropout, "concat": ours.concat}
        self.conv = make_pyg_attention(ours.linear.weight, ours.a, **options)
        self.weight, self.conv.lin, self.takes_sparse = (
            self.conv.lin.weight,
            nn.Identity(),
            self.best,
        )

    def convert_graph(self, graph: Graph, device: torch.device):
        return to_edge_index(graph.with_self_loops, device)

    def forward(self, graph: Graph, x: Features) -> Tensor:
        z = apply_linear(x, self.weight)
        pair = z if graph.num_src == graph.num_dst else (z, z[: graph.num_dst])
        return self.conv(pair, self.get_peer_graph(graph, z.device))


class DGLGATv2(Peer):
    def copy_weights(self, ours, stage: GNNBlock) -> None:
        self.concat, in_dim = ours.concat, ours.linear.weight.shape[1]
        self.conv = dgl.nn.GATv2Conv(in_dim, ours.dim, ours.heads, allow_zero_in_degree=True)
        self.conv.fc_src.weight.copy_(ours.linear.weight)
        self.conv.fc_dst.load_state_dict(ours.dst_linear.state_dict())
        self.conv.attn[0] = ours.a

    convert_graph, forward = DGLGAT.convert_graph, DGLGAT.forward


class PyGGATv2(Peer):
    def copy_weights(self, ours, stage: GNNBlock) -> None:
        sizes = ours.linear.weight.shape[1], ours.dim, ours.heads
        self.conv = pyg.GATv2Conv(*sizes, concat=ours.concat, add_self_loops=False)
        self.conv.lin_l.weight.copy_(ours.linear.weight)
        self.conv.lin_l.bias.zero_()
        self.conv.lin_r.load_state_dict(ours.dst_linear.state_dict())
        self.conv.att[0] = ours.a

    convert_graph = PyGGAT.convert_graph

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        return self.conv(x, self.get_peer_graph(graph, x.device))


def get_padded_edge_features(graph: Graph, edge_x: Tensor) -> Tensor:
    """With rows for the self-loops, which a peer is given once and for all."""
    if "looped features" not in vars(graph):
        vars(graph)["looped features"] = pad_self_loops(graph.with_self_loops, edge_x)
    return vars(graph)["looped features"]


class DGLEdgeGAT(Peer):
    def copy_weights(self, ours, stage: GNNBlock) -> None:
        self.concat, self.edge_dim = ours.concat, ours.edge_dim
        sizes = ours.linear.weight.shape[1], ours.edge_dim, ours.dim, ours.heads
        self.conv = dgl.nn.EdgeGATConv(*sizes, residual=False, allow_zero_in_degree=True)
        self.conv.fc.weight.copy_(ours.linear.weight)
        self.conv.fc_edge.weight.copy_(ours.edge_weight.mT.flatten(0, 1))
        self.conv.attn_l[0], self.conv.attn_r[0] = ours.a
        self.conv.attn_edge[0] = ours.a_edge

    convert_graph = DGLGAT.convert_graph

    def forward(self, graph: Graph, x: Tensor, edge_x: Tensor) -> Tensor:
        out = self.conv(
            self.get_peer_graph(graph, x.device), x, get_padded_edge_features(graph, edge_x)
        )
        return out.flatten(1) if self.concat else out.mean(1)


class PyGEdgeGAT(Peer):
    """PyG's layer has edge features in its scores alone, so we add their message, cheaply."""

    def copy_weights(self, ours, stage: GNNBlock) -> None:
        self.edge_dim, self.edge_weight = ours.edge_dim, ours.edge_weight
        options = {"concat": ours.concat, "edge_dim": ours.edge_dim}
        self.conv = make_pyg_attention(ours.linear.weight, ours.a, **options)
        self.conv.lin_edge.weight.copy_(ours.edge_weight.mT.flatten(0, 1))
        self.conv.att_edge[0] = ours.a_edge

    convert_graph = PyGGAT.convert_graph

    def forward(self, graph: Graph, x: Tensor, edge_x: Tensor) -> Tensor:
        ends, edge_x = self.get_peer_graph(graph, x.device), get_padded_edge_features(graph, edge_x)
        out, (_, alpha) = self.conv(x, ends, edge_x, return_attention_weights=True)
        edge_sums = pyg_utils.scatter(
            alpha[:, :, None] * edge_x[:, None], ends[1], dim_size=len(out)
        )
        messages = torch.einsum("nhf,hfd->nhd", edge_sums, self.edge_weight)
        return out + (messages.flatten(1) if self.conv.concat else messages.mean(1))


class DGLGCN(Peer):
    def copy_weights(self, ours, stage: GNNBlock) -> None:
        self.conv = dgl.nn.GraphConv(*ours.linear.weight.T.shape, allow_zero_in_degree=True)
        self.conv.weight.copy_(ours.linear.weight.T)

    convert_graph = DGLGAT.convert_graph

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        return self.conv(self.get_peer_graph(graph, x.device), x)


class PyGGCN(Peer):
    """On a sparse matrix that is normalised in advance."""

    def copy_weights(self, ours, stage: GNNBlock) -> None:
        self.conv = pyg.GCNConv(*ours.linear.weight.T.shape, normalize=False)
        self.conv.lin.weight.copy_(ours.linear.weight)

    def convert_graph(self, graph: Graph, device: torch.device):
        ends, size = to_edge_index(graph.with_self_loops, device).flip(0), graph.num_src
        return pyg_utils.to_torch_csr_tensor(ends, graph.symmetric_weight.to(device), size)

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        return self.conv(x, self.get_peer_graph(graph, x.device))


class DGLSAGE(Peer):
    def copy_weights(self, ours, stage: GNNBlock) -> None:
        self.conv = dgl.nn.SAGEConv(*ours.own.weight.T.shape, "mean")
        self.conv.fc_self.load_state_dict(ours.own.state_dict())
        self.conv.fc_neigh.load_state_dict(ours.neighbors.state_dict())

    def convert_graph(self, graph: Graph, device: torch.device):
        return to_dgl_graph(graph).to(device)

    forward = DGLGCN.forward


class PyGSAGE(Peer):
    def copy_weights(self, ours, stage: GNNBlock) -> None:
        self.conv = pyg.SAGEConv(*ours.own.weight.T.shape)
        self.conv.lin_r.weight.copy_(ours.own.weight)
        self.conv.lin_l.load_state_dict({"weight": ours.neighbors.weight, "bias": ours.own.bias})

    def convert_graph(self, graph: Graph, device: torch.device):
        return pyg_utils.to_torch_csr_tensor(
            to_edge_index(graph, device).flip(0), size=graph.num_src
        )

    forward = PyGGCN.forward


class RelGraphConv(Peer):
    def copy_weights(self, ours, stage: GNNBlock) -> None:
        weights = ours.weights()[:, 0]
        self.conv = dgl.nn.RelGraphConv(*weights.shape[1:], len(weights))
        self.conv.linear_r.W.copy_(weights)
        self.conv.loop_weight.copy_(ours.own.T)

    def convert_graph(self, graph: Graph, device: torch.device):
        graph = graph.select_edges(graph.relations.argsort(stable=True))
        parts = graph.homogeneous, graph.relations, graph.into_segments.mean_weight[:, None]
        return [part.to(device) for part in parts]

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        edges, relations, norm = self.get_peer_graph(graph, x.device)
        return self.conv(edges, x, relations, norm, presorted=True)


class RGCNConv(Peer):
    kind = pyg.RGCNConv

    def copy_weights(self, ours, stage: GNNBlock) -> None:
        weights = ours.weights()[:, 0]
        self.conv = self.kind(*weights.shape[1:], len(weights), is_sorted=True)
        self.conv.weight.copy_(weights)
        self.conv.root.copy_(ours.own.T)

    def convert_graph(self, graph: Graph, device: torch.device):
        graph = graph.select_edges(graph.relations.argsort(stable=True))
        return to_edge_index(graph, device), graph.relations.to(device)

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        return self.conv((x, x[: graph.num_dst]), *self.get_peer_graph(graph, x.device))


class FastRGCNConv(RGCNConv):
    kind = pyg.FastRGCNConv


class ForEachRelation(Peer):
    """One plain layer for each relation, which `make_relation_layer` makes, and the self term."""

    make_relation_layer: Callable[..., nn.Module]

    def copy_weights(self, ours, stage: GNNBlock) -> None:
        self.self_weight, weights = ours.own, ours.weights()[:, 0]
        self.combine_layers(
            {f"r{r}": self.make_relation_layer(ours, r, weight) for r, weight in enumerate(weights)}
        )

    def forward(self, graph: Graph, x: Tensor) -> Tensor:
        x_dst = x[: graph.num_dst]
        return self.aggregate_relations(self.get_peer_graph(graph, x.device), x, x_dst) + F.linear(
            x_dst, self.self_weight
        )


class HeteroGraphConv(ForEachRelation):
    def make_relation_layer(self, ours, r: int, weight: Tensor) -> nn.Module:
        if hasattr(ours, "a"):
            return make_dgl_attention(weight.T, ours.a[:, r], bias=False)
        if hasattr(ours, "pool"):
            conv = dgl.nn.SAGEConv(*weight.shape, "pool")
            conv.fc_pool.load_state_dict({"weight": ours.pool()[r, 0].T, "bias": ours.pool_bias[r]})
            conv.fc_neigh.weight.copy_(weight.T)
            del conv.fc_self  # the self term is added once, not for each relation
            conv.fc_self = lambda _: 0
            return conv
        conv = dgl.nn.GraphConv(*weight.shape, "right", bias=False, allow_zero_in_degree=True)
        conv.weight.copy_(weight)
        return conv

    def combine_layers(self, convs: dict[str, nn.Module]) -> None:
        self.conv = dgl.nn.HeteroGraphConv(convs)

    def convert_graph(self, graph: Graph, device: torch.device):
        edges = {
            ("n", r, "n"): (part.src, part.dst) for r, part in split_by_relation(graph).items()
        }
        if graph.num_src == graph.num_dst:
            return dgl.heterograph(edges, {"n": graph.num_src}).to(device)
        return dgl.create_block(edges, {"n": graph.num_src}, {"n": graph.num_dst}).to(device)

    def aggregate_relations(self, edges: dgl.DGLGraph, x: Tensor, x_dst: Tensor) -> Tensor:
        return self.conv(edges, {"n": x})["n"].flatten(1)


class HeteroConv(ForEachRelation):
    def make_relation_layer(self, ours, r: int, weight: Tensor) -> nn.Module:
        if hasattr(ours, "a"):
            return make_pyg_attention(weight.T, ours.a[:, r], bias=False)
        conv = pyg.SAGEConv(*weight.shape, "max", root_weight=False, project=True, bias=False)
        conv.lin.load_state_dict({"weight": ours.pool()[r, 0].T, "bias": ours.pool_bias[r]})
        conv.lin_l.weight.copy_(weight.T)
        return conv

    def combine_layers(self, convs: dict[str, nn.Module]) -> None:
        self.conv = pyg.HeteroConv({("src", r, "dst"): conv for r, conv in convs.items()})

    def convert_graph(self, graph: Graph, device: torch.device):
        return {
            ("src", r, "dst"): to_edge_index(g, device) for r, g in split_by_relation(graph).items()
        }

    def aggregate_relations(self, edges: dict, x: Tensor, x_dst: Tensor) -> Tensor:
        return self.conv({"src": x, "dst": x_dst}, edges)["dst"]


def compile_peer(peer_type: type[Peer]) -> Callable[[GNNBlock, bool], Peer]:
    def make_peer(stage: GNNBlock, best: bool) -> Peer:
        peer = peer_type(stage, best)
        peer.conv.compile()
        return peer

    return make_peer
