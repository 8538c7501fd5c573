"""What is timed, and against whom."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from scripts.benchmark import peers


@dataclass(frozen=True)
class Contender:
    """A ``layers`` row is a peer as its manual has it; a ``best`` row is the peer's best form."""

    name: str
    role: Literal["ours", "floor", "layers", "make_best_contender"]
    peer: Callable[..., peers.Peer] | None = None
    slow: bool = False  # left out of the quick mode


@dataclass(frozen=True)
class Case:
    title: str
    overrides: str
    peers: tuple[Contender, ...]
    # step: the task's training step. encoder: every node's output, under a loss that costs nothing.
    # blocks: forward and backward on sampled blocks that are new at each step.
    # logged: ours is the train/seconds of a real run, and a peer's is its bare step.
    work: Literal["step", "encoder", "blocks", "logged"] = "step"
    quick: bool = False
    batches: int = 2  # that a contender cycles through; a timing is their mean
    edge_features: int = 0  # random ones, that every edge of the data is given
    # The peers take seconds for a step, on tables too large for the heap to reuse. So they warm up
    # with one step, and to keep the run short our dense products are not timed alone.
    brief: bool = False

    @property
    def contenders(self) -> tuple[Contender, ...]:
        ours = Contender("gnnrun", "ours")
        if self.brief or self.work in ("blocks", "logged"):
            return ours, *self.peers
        return ours, Contender("our dense products alone", "floor"), *self.peers


def make_stock_contender(name: str, peer: type[peers.Peer], slow: bool = False) -> Contender:
    return Contender(name, "layers", peer, slow)


def make_best_contender(stock_contender: Contender, optimizations: str) -> Contender:
    return Contender(
        f"{stock_contender.name}, {optimizations}",
        "best",
        stock_contender.peer,
        stock_contender.slow,
    )


def make_compiled_contender(stock_contender: Contender, optimizations: str = "") -> Contender:
    return Contender(
        f"{stock_contender.name}, {optimizations}compiled",
        "best",
        peers.compile_peer(stock_contender.peer),
        True,
    )


DGL_GAT, PYG_GAT = (
    make_stock_contender("DGL GATConv", peers.DGLGAT),
    make_stock_contender("PyG GATConv", peers.PyGGAT),
)
GATV2 = (
    make_stock_contender("DGL GATv2Conv", peers.DGLGATv2),
    make_stock_contender("PyG GATv2Conv", peers.PyGGATv2),
)
EDGE_GAT = (
    make_stock_contender("DGL EdgeGATConv", peers.DGLEdgeGAT),
    make_stock_contender("PyG GATConv", peers.PyGEdgeGAT),
)
REL = make_stock_contender("DGL RelGraphConv", peers.RelGraphConv)
HETERO = make_stock_contender("DGL HeteroGraphConv", peers.HeteroGraphConv)
RGCN, FAST = (
    make_stock_contender("PyG RGCNConv", peers.RGCNConv),
    make_stock_contender("PyG FastRGCNConv", peers.FastRGCNConv),
)
PYG_HETERO = make_stock_contender("PyG HeteroConv", peers.HeteroConv)
PER_RELATION_PEERS = (
    HETERO,
    PYG_HETERO,
    make_best_contender(HETERO, "pruned"),
    make_best_contender(PYG_HETERO, "pruned"),
)

BARE = (
    "recipe=none model.inputs=raw model.output=layer model.skip=none model.norm=none "
    "model.dropout=0 model.input_dropout=0 trainer.clip=null"
)
GENERATED = "dataset=synthetic dataset.graphs=1 dataset.held_out=0 trainer.test=false"
LARGE_GRAPH = (
    f"{GENERATED} dataset.nodes=169000 dataset.degree=15 dataset.features=128 dataset.classes=40"
)
LARGE = f"{LARGE_GRAPH} {BARE} model.layers=3 model.hidden=128"
PPI = (
    f"dataset=ppi {BARE} model.layers=3 model.hidden=1024 model.output_heads=6 trainer.batch_size=2"
)
BRIEF_OPTIONS = {"batches": 1, "brief": True}
DEEP = f"{GENERATED} dataset.nodes=10000 recipe=fixed model.layers=8 model.hidden=32"
AIFB = "dataset=aifb recipe=fixed model.layers=2 model.hidden=16"
SAMPLED = f"{BARE} loader=neighbor loader.fanout=10 loader.batch_size=1024 model.hidden=128"
SAMPLED_GAT = f"{GENERATED} dataset.nodes=200000 dataset.degree=20 dataset.features=100 {SAMPLED}"
SAMPLED_RGCN = f"model=rgcn dataset=synthetic_hetero dataset.graphs=1 dataset.nodes=50000 {SAMPLED}"

CASES = {
    "ppi": Case(
        "GAT, the paper's PPI model",
        "model=gat dataset=ppi recipe=paper",
        (
            DGL_GAT,
            make_stock_contender(PYG_GAT.name, peers.PyGGAT, True),
            make_best_contender(DGL_GAT, "folded skip"),
            make_compiled_contender(PYG_GAT),
        ),
        quick=True,
    ),
    "ppi_epoch": Case(
        "GAT, the paper's PPI model, mean step of an epoch",
        "model=gat dataset=ppi recipe=paper",
        (DGL_GAT,),
        batches=10,
    ),
    "default": Case(
        "The whole model of recipe=fixed, 169k generated nodes",
        f"{LARGE_GRAPH} recipe=fixed",
        (DGL_GAT, PYG_GAT),
    ),
    "deep": Case(
        "GAT, 8 layers of 32 with skips and norms, 10k generated nodes",
        f"model=gat {DEEP}",
        (DGL_GAT, PYG_GAT),
        quick=True,
    ),
    "large": Case(
        "GAT, 169k generated nodes",
        f"model=gat {LARGE}",
        (DGL_GAT, PYG_GAT, make_compiled_contender(PYG_GAT)),
    ),
    "gatv2_ppi": Case("GATv2, PPI", f"model=gatv2 {PPI}", GATV2, **BRIEF_OPTIONS),
    "gatv2": Case("GATv2, 169k generated nodes", f"model=gatv2 {LARGE}", GATV2, **BRIEF_OPTIONS),
    "edges_ppi": Case(
        "GAT, PPI with 16 generated edge features",
        f"model=gat {PPI}",
        EDGE_GAT,
        edge_features=16,
        **BRIEF_OPTIONS,
    ),
    "edges": Case(
        "GAT, 169k generated nodes with 16 edge features",
        f"model=gat {LARGE}",
        EDGE_GAT,
        edge_features=16,
        **BRIEF_OPTIONS,
    ),
    "cora": Case(
        "GAT, the paper's Cora model",
        "model=gat dataset=cora recipe=paper",
        (
            DGL_GAT,
            PYG_GAT,
            *(make_best_contender(peer, "sparse, pruned") for peer in (DGL_GAT, PYG_GAT)),
            make_compiled_contender(PYG_GAT, "sparse, pruned, "),
        ),
        quick=True,
    ),
    "aifb": Case(
        "R-GCN, AIFB",
        f"model=rgcn {AIFB}",
        (
            REL,
            HETERO,
            RGCN,
            FAST,
            *(make_best_contender(peer, "pruned") for peer in (REL, HETERO, RGCN, FAST)),
        ),
        quick=True,
    ),
    "aifb_logged": Case("R-GCN, AIFB, our train/seconds", f"model=rgcn {AIFB}", (REL,), "logged"),
    "fb15k237": Case(
        "R-GCN encoder, FB15k-237",
        f"model=rgcn dataset=fb15k237 {BARE} model.layers=2 model.hidden=64",
        (REL, HETERO, RGCN),
        "encoder",
    ),
    "rgat": Case("RGAT, AIFB", f"model=rgat {AIFB}", PER_RELATION_PEERS),
    "rsage": Case("Relational GraphSAGE, AIFB", f"model=rsage {AIFB}", PER_RELATION_PEERS),
    "gcn": Case(
        "GCN, 169k generated nodes",
        f"model=gcn {LARGE}",
        (
            make_stock_contender("DGL GraphConv", peers.DGLGCN),
            make_stock_contender("PyG GCNConv", peers.PyGGCN),
        ),
    ),
    "sage": Case(
        "GraphSAGE, 169k generated nodes",
        f"model=sage {LARGE}",
        (
            make_stock_contender("DGL SAGEConv", peers.DGLSAGE),
            make_stock_contender("PyG SAGEConv", peers.PyGSAGE),
        ),
    ),
    "gat_blocks": Case("GAT, sampled blocks", f"model=gat {SAMPLED_GAT}", (DGL_GAT,), "blocks"),
    "rgcn_blocks": Case("R-GCN, sampled blocks", SAMPLED_RGCN, (REL, HETERO), "blocks"),
}
LEAD_CASES = ("ppi_epoch", "default", "deep", "large", "gcn", "sage", "gat_blocks", "aifb_logged")
GPU_CASES = ("ppi", "large", "fb15k237")
