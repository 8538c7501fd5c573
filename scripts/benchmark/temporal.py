"""Times one epoch on generated tables with time, and says how much of it is sampling.

    python -m scripts.benchmark temporal [fraction of the full size] [overrides ...]

The full size is 200,000 nodes, 5M edges and 200,000 examples, all of which are trained on.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from gnnrun.config.configure import load_config
from gnnrun.config.experiment import load_dataset, prepare_experiment
from gnnrun.training.optimizer import Adam

NODES, EDGES, EXAMPLES, YEAR = 200_000, 5_000_000, 200_000, 365 * 86_400


def write_tables(directory: Path, scale: float) -> None:
    """A few nodes get most of the edges. The labels are random: only the cost is measured."""
    random = np.random.default_rng(0)
    nodes, edges, examples = (round(scale * count) for count in (NODES, EDGES, EXAMPLES))
    # A further hundredth of the examples, in the following year, is for validation and the test.
    later = YEAR + random.random(examples // 100) * YEAR
    when = np.concatenate([random.random(examples) * YEAR, later])
    tables = {
        "nodes": {"id": np.arange(nodes), **{f"x{i}": random.normal(size=nodes) for i in range(8)}},
        "edges": {
            "src": random.integers(nodes, size=edges),
            "dst": (nodes * random.random(edges) ** 2).astype(np.int64),
            "amount": random.lognormal(size=edges),
            "when": random.random(edges) * YEAR,
        },
        "examples": {
            "id": random.integers(nodes, size=len(when)),
            "when": when,
            "label": random.random(len(when)) < 0.3,
        },
    }
    for name, columns in tables.items():
        parquet.write_table(pa.table(columns), directory / f"{name}.parquet")


def main() -> None:
    scale, overrides = float(sys.argv[1]) if sys.argv[1:] else 1.0, sys.argv[2:]
    with tempfile.TemporaryDirectory() as directory:
        write_tables(Path(directory), scale)
        files = [
            f"dataset.{name}={directory}/{name}.parquet" for name in ("nodes", "edges", "examples")
        ]
        settings = ["dataset.label=label", "dataset.columns.time=when", "dataset.directed=true"]
        split = f"dataset.split_times=[{YEAR},{1.5 * YEAR}]"
        config, start = (
            load_config(["dataset=tables", *files, *settings, split, *overrides]),
            read_clocks(),
        )
        experiment, data = prepare_experiment(config, load_dataset(config))
    model, loader = experiment.model.train(), experiment.loader
    model(
        loader.get_diagnostic_batch(data.val)
    ).backward()  # sorts the edges by time, and loads the kernels
    ready, sampling, optimizer = read_clocks(), np.zeros(2), Adam(model.parameters())
    last = ready
    for step in loader.iter_train_batches(data.train):
        sampling += read_clocks() - last
        optimizer.zero_grad()
        model(step.batch).backward()
        optimizer.update(clip=1.0)
        last = read_clocks()
    print(f"{data.train[0].num_examples:,} examples, {data.train[0].graph.num_edges:,} edges")
    for name, seconds in (
        ("reading", ready - start),
        ("epoch", last - ready),
        ("sampling", sampling),
    ):
        print(f"{name:10}{seconds[0]:7.1f} s ({seconds[1]:.1f} s of CPU)")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


def read_clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])
