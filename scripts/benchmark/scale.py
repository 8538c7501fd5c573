"""Time whole commands on large generated graphs, and measure their peak memory.

``links`` has 300,000 featureless nodes and 1.5M edges, and trains two epochs. ``nodes`` has 2M
nodes, 40M edges and 100 features, and trains one sampled epoch on a tenth of the nodes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd

from gnnrun.datasets import synthetic
from scripts.benchmark.steps import start_process

COMMON = "wandb.mode=disabled device=cpu run_dir=run"
COMMUNITY_SIZE = 50


def write_links(directory: Path, scale: float) -> None:
    """Write edges of which four in five stay within a community."""
    random, nodes, edges = np.random.default_rng(0), int(scale * 300_000), int(scale * 1_500_000)
    src, uniform_dst = random.integers(nodes, size=(2, edges))
    local_dst = src // COMMUNITY_SIZE * COMMUNITY_SIZE + uniform_dst % COMMUNITY_SIZE
    dst = np.where(random.random(edges) < 0.8, local_dst % nodes, uniform_dst)
    pd.DataFrame({"src": src, "dst": dst}).to_parquet(directory / "edges.parquet")


def write_arrays(directory: Path, scale: float) -> None:
    nodes = int(scale * 2_000_000)
    (data,) = synthetic(nodes, graphs=1, held_out=0, degree=20, features=100).train
    src, dst, tenth = data.graph.src.int(), data.graph.dst.int(), np.arange(nodes // 10)
    arrays = {"edges": np.stack([src[src <= dst], dst[src <= dst]])}
    arrays |= {"x": data.x[0], "y": data.examples.y}
    arrays |= {name: tenth + k * len(tenth) for k, name in enumerate(("train", "val", "test"))}
    for name, array in arrays.items():
        np.save(directory / f"{name}.npy", array)


CASES = {
    "links": (
        write_links,
        [f"task=link dataset=tables dataset.edges=edges.parquet trainer.epochs=2 {COMMON}"],
    ),
    "nodes": (
        write_arrays,
        [
            f"dataset=arrays dataset.folder=. loader=neighbor trainer.epochs=1 {COMMON}",
            "predict run=run output=all.parquet",
        ],
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1, help="a fraction of the full size")
    options = parser.parse_args()
    lines = ["| command | seconds | CPU seconds | peak, GB |", "|---|--:|--:|--:|"]
    for write_data, commands in map(CASES.get, options.cases):
        with tempfile.TemporaryDirectory() as directory:
            with start_process() as process:
                process.submit(write_data, Path(directory), options.scale).result()
            for arguments in commands:
                start, command = (
                    perf_counter(),
                    [sys.executable, "-m", "gnnrun", *arguments.split()],
                )
                _, status, usage = os.wait4(subprocess.Popen(command, cwd=directory).pid, 0)
                if status:
                    sys.exit(f"This failed: gnnrun {arguments}")
                lines.append(
                    f"| `{arguments}` | {perf_counter() - start:.0f} "
                    f"| {usage.ru_utime + usage.ru_stime:.0f} | {usage.ru_maxrss / 976562:.2f} |"
                )
    print(*lines, sep="\n")
