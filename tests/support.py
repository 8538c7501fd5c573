"""Test graphs, and helpers that train runs and start processes."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import torch
from hypothesis import strategies as st

from gnnrun.config import experiment
from gnnrun.config.compose import compose_config
from gnnrun.config.schema import parse_config
from gnnrun.graph import Graph
from gnnrun.runs.run import Run
from gnnrun.sampling.sampler import NeighborSampler
from gnnrun.storage.graph_store import GraphStore
from gnnrun.training import job

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "gnnrun"]
TINY = ["dataset.nodes=40", "dataset.graphs=2", "model.hidden=8", "trainer.epochs=3"]
NO_WANDB = "wandb.mode=disabled"
NO_DROPOUT = ["model.dropout=0", "model.input_dropout=0"]
MODELS = ["gat", "gcn", "sage", "mlp", "rgcn", "rgat", "rsage", "gatv2"]


def make_graph(edges, nodes, **columns):
    src, dst = torch.tensor(edges, dtype=torch.long).view(-1, 2).T.contiguous()
    return Graph(src, dst, nodes, nodes, **{k: torch.tensor(v) for k, v in columns.items()})


EDGE_CASE_GRAPHS = {
    "no nodes": make_graph([], 0),
    "one row": make_graph([], 1),
    "no edges": make_graph([], 4),
    "isolated node": make_graph([(0, 1), (1, 0)], 3),
    "only sends": make_graph([(0, 1), (0, 2)], 3),
    "self-loops": make_graph([(0, 0), (0, 1), (1, 1), (1, 2)], 3),
    "repeated edge": make_graph([(0, 1), (0, 1), (2, 1)], 3),
    "hubs": make_graph([(i, 0) for i in range(1100)] + [(1, i) for i in range(2, 1100)], 1100),
}


@st.composite
def draw_graphs(draw, relations=1, weighted=False):
    """Draw seeded random graphs with isolated nodes, loops, repeated edges and empty relations."""
    nodes, edges = draw(st.integers(1, 14)), draw(st.integers(0, 50))
    torch.manual_seed(draw(st.integers(0, 2**20)))
    src, dst = torch.randint(nodes, (2, edges))
    used = torch.randperm(relations)[: max(1, relations - 2)]
    relation = used[torch.randint(len(used), (edges,))] if relations > 1 else None
    weight = torch.rand(edges) * (torch.rand(edges) > 0.2) if weighted else None
    return Graph(src, dst, nodes, nodes, relation, weight)


def to_dense_adjacency(graph, relation=None):
    """Return [N, N] with the edge j -> i at [i, j]."""
    weight = graph.weights if relation is None else graph.weights * (graph.relations == relation)
    matrix = torch.zeros(graph.num_dst, graph.num_src)
    return matrix.index_put_((graph.dst, graph.src), weight, accumulate=True)


def compute_dense_softmax(counts, scores):
    """Return the [N, N, H] softmax over each row's edges, weighted by their ``counts``."""
    masked = scores + counts.log()[:, :, None]
    empty = (counts.sum(1) == 0)[:, None, None]
    return masked.masked_fill(empty, 0).softmax(1) * ~empty


def assert_same(actual, reference, inputs, tolerance=2e-4):
    """Assert equal values, and equal gradients for ``inputs``."""
    torch.testing.assert_close(actual, reference, atol=tolerance, rtol=tolerance)
    grad, inputs = torch.randn_like(actual), list(inputs)
    options = {"retain_graph": True, "materialize_grads": True}
    both = [torch.autograd.grad(out, inputs, grad, **options) for out in (actual, reference)]
    torch.testing.assert_close(*both, atol=tolerance, rtol=tolerance)


def configure(*overrides):
    return parse_config(compose_config([NO_WANDB, *overrides]))


def train(*overrides, run_dir=None, dataset=None, observers=()):
    run = Run(run_dir or tempfile.mkdtemp(dir="."))
    job.train(configure(*overrides), run, dataset, observers)
    return run


def build_experiment(*overrides, dataset=None):
    """Return the experiment, and the data set with its task's examples."""
    config = configure(*overrides)
    return experiment.prepare_experiment(config, dataset or experiment.load_dataset(config))


class Killed(BaseException):
    pass


def kill_at(epoch):
    def raise_killed(record):
        if record["epoch"] == epoch:
            raise Killed

    return [raise_killed]


def get_losses(run):
    return [record["train/loss"] for record in run.history]


def assert_same_run(a, b):
    assert get_losses(a) == get_losses(b)
    assert a.result == b.result
    torch.testing.assert_close(a.weights, b.weights, atol=0, rtol=0)


def run_command(*arguments, command=COMMAND, **options):
    return subprocess.run(
        [*command, *map(str, arguments)], capture_output=True, text=True, timeout=280, **options
    )


def wait_until(condition, process=None, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, "the process ended too soon"
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def serve_http(handler):
    """Yield the URL of an HTTP server on loopback."""
    quiet = type("Quiet", (handler,), {"log_message": lambda *_: None})
    with ThreadingHTTPServer(("127.0.0.1", 0), quiet) as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def read_wandb_records(directory):
    """Return the records of the newest offline W&B run in ``directory``, by W&B's reader."""
    offline = max(Path(directory).glob("wandb/offline-run-*"))
    process = run_command(
        "leet", "inspect", "--json", offline, command=[sys.executable, "-m", "wandb"]
    )
    assert process.returncode == 0, process.stderr
    return [json.loads(line) for line in process.stdout.splitlines()]


def filter_records(records, record_type):
    return [record[record_type] for record in records if record["type"] == record_type]


def merge_summaries(records):
    updates = (summary.get("update", {}) for summary in filter_records(records, "summary"))
    return {key: value for update in updates for key, value in update.items()}


def to_block(graph, nodes):
    """Return the block of all edges into ``nodes``, and its sources."""
    output = NeighborSampler(GraphStore.from_graph(graph), [-1]).sample(nodes)
    return output.blocks[0], output.nodes
