"""Times `serve` over loopback on a generated graph, and checks its answers against `predict`.

    python -m scripts.benchmark serve [--nodes 1000000] [--seconds 60]

The graph has ten undirected edges for each node, between random ends. The runs are trained briefly
on a smaller graph with the same columns, which is still large enough to get the same defaults.
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import gnnrun

TRAINING_NODES, FEATURES, EDGES_PER_NODE = 20_000, 16, 10
CLIENTS = 16
MAX_SECONDS = 600  # after which it gives up
INVALID_BODIES = [
    b"{",
    b'{"ids": ["nobody"]}',
    b'{"nodes": [{"id": "new"}]}',
    b'{"nodes": "nodes.csv"}',
]


def generate_nodes(random, ids):
    features = random.normal(size=(len(ids), FEATURES)).astype(np.float32)
    return pd.DataFrame(features).add_prefix("f").assign(id=ids)


def generate_edges(random, size):
    src, dst = random.integers(size, size=(2, EDGES_PER_NODE * size))
    return pd.DataFrame({"src": src, "dst": dst})


def generate_new_node(random, size):
    """The rows of one new node and its ten edges."""
    edges = pd.DataFrame({"src": size, "dst": random.integers(size, size=10)})
    return {"nodes": generate_nodes(random, [size]), "edges": edges}


def encode_request(tables, **fields):
    rows = {name: table.to_dict("records") for name, table in tables.items()}
    return json.dumps(rows | fields).encode()


def post_request(connection, body):
    connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    return response.status, response.read()


@contextmanager
def run_server(run, directory):
    tables = [f"{name}={directory / name}.parquet" for name in ("nodes", "edges")]
    command = [sys.executable, "-m", "gnnrun", "serve", f"run={run}", "same_graph=true", "port=0"]
    with subprocess.Popen([*command, *tables], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def time_requests(connection, what, bodies):
    """Prints how long they took, and gives each one's answer."""
    seconds, answers = [], {}
    for body in bodies:
        start = time.perf_counter()
        status, answers[body] = post_request(connection, body)
        seconds.append(time.perf_counter() - start)
        assert status == 200, answers[body]
    median, worst = 1000 * np.quantile(seconds, [0.5, 0.99])
    print(f"  {what}: median {median:.1f} ms, 99th percentile {worst:.1f} ms ({len(bodies)} sent)")
    return answers


def measure_load(port, process, known, new, seconds):
    """A tenth of the requests are bad, a tenth bring a new node, and the rest name a known one."""
    kinds, expected = [INVALID_BODIES, list(new), list(known)], known | new
    end = time.monotonic() + seconds

    def run_client(seed):
        random, outcomes = np.random.default_rng(seed), Counter()
        with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            while time.monotonic() < end:
                bodies = kinds[min(random.integers(10), 2)]
                body = bodies[random.integers(len(bodies))]
                status, answer = post_request(connection, body)
                is_right = status == 422 if bodies is INVALID_BODIES else answer == expected[body]
                outcomes["busy" if status == 503 else "right" if is_right else "wrong"] += 1
        return outcomes

    memory = []
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(run_client, seed) for seed in range(CLIENTS)]
        for _ in range(6):
            time.sleep(seconds / 6)
            memory.append(f"{psutil.Process(process.pid).memory_info().rss / 1e6:,.0f}")
        outcomes = sum((run_client.result() for run_client in clients), Counter())
    print(
        f"  {CLIENTS} clients for {seconds} s: {outcomes.total() / seconds:,.0f} requests a second"
    )
    print(f"    {', '.join(f'{outcomes[name]:,} {name}' for name in ('right', 'wrong', 'busy'))}")
    print(f"    the server's memory, six times over that time: {', '.join(memory)} MB")
    assert not outcomes["wrong"]


def measure_server(trained, nodes, edges, directory, options, with_load):
    random, size = np.random.default_rng(1), len(nodes)
    added, query_ids = (
        generate_new_node(random, size),
        [size, *random.integers(size, size=3).tolist()],
    )
    query_ids += added["edges"].dst[:2].tolist()
    started = time.monotonic()
    with run_server(trained.folder, directory) as process:
        # The server starts meanwhile.
        joined = pd.concat([nodes, added["nodes"]]), pd.concat([edges, added["edges"]])
        expected = trained.predict(
            *joined, queries=pd.DataFrame({"id": query_ids}), same_graph=True
        )
        del joined
        line = next(line for line in process.stdout if line.startswith("Serving on"))
        port = int(line.rpartition(":")[2])
        print(f"  predict had run, and the server was up, after {time.monotonic() - started:.0f} s")
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            answer = json.loads(post_request(connection, encode_request(added, ids=query_ids))[1])
            answer = pd.DataFrame(answer["predictions"])
            pd.testing.assert_frame_equal(answer, expected, check_dtype=False, atol=1e-5)
            scores = answer.filter(like="score_") - expected.filter(like="score_")
            print(f"  largest difference from predict: {scores.abs().to_numpy().max():.1g}")
            ids = random.integers(size, size=options.requests).tolist()
            known = time_requests(
                connection, "a known node", [encode_request({}, ids=[i]) for i in ids]
            )
            bodies = [
                encode_request(generate_new_node(random, size)) for _ in range(options.requests)
            ]
            new = time_requests(connection, "a new node with 10 edges", bodies)
        if with_load:
            measure_load(port, process, known, new, options.seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--requests", type=int, default=400, help="of each kind, one by one")
    parser.add_argument("--seconds", type=int, default=60, help="under load")
    options = parser.parse_args()
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(f"Gave up after {MAX_SECONDS} seconds."))
    signal.alarm(MAX_SECONDS + options.seconds)

    random = np.random.default_rng(0)
    nodes = generate_nodes(random, np.arange(options.nodes))
    edges = generate_edges(random, options.nodes)
    few = nodes[:TRAINING_NODES].assign(kind=lambda t: np.digitize(t.f0 + t.f1, [-1, 0, 1]))
    few_edges = generate_edges(random, len(few))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        nodes.to_parquet(directory / "nodes.parquet")
        edges.to_parquet(directory / "edges.parquet")
        for layers in (2, "auto"):
            config = {"model.layers": layers, "run_dir": str(directory / f"run-{layers}")}
            config |= {"dataset.label": "kind", "trainer.epochs": 2, "wandb.mode": "disabled"}
            trained = gnnrun.train(config | {"device": "cpu"}, nodes=few, edges=few_edges)
            model = trained.experiment.config.encoder
            print(
                f"{len(nodes):,} nodes, {len(edges):,} edges; model.layers={layers}: "
                f"{model.layers} {model.block} layers of {model.hidden}, hops={model.hops}"
            )
            measure_server(trained, nodes, edges, directory, options, with_load=layers == 2)
