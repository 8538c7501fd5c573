"""Time the loading of generated CSV files, each case in a process of its own.

The full sizes are 1M nodes with text ids and 10M edges, the same with 30 words for each node, and
5,000 columns of 1,000 numbers with decimal commas.
"""

import argparse
import string
import tempfile
from time import perf_counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gnnrun.config.configure import load_config
from gnnrun.config.experiment import load_dataset
from gnnrun.system.machine import get_peak_memory_gb
from scripts.benchmark.steps import start_process

NODES, EDGES_PER_NODE, WORDS_PER_NODE, VOCABULARY_SIZE = 1_000_000, 10, 30, 50_000
WIDE_ROWS, WIDE_COLUMNS = 1_000, 5_000


def generate_numbers(scale: float, random: np.random.Generator) -> dict[str, pa.Array]:
    """Return text ids, four numbers and a category."""
    size = int(scale * NODES)
    return {
        "id": pa.array([f"user_{number:07}" for number in random.permutation(size)]),
        "area": pa.array(["north", "east", "south", "west"]).take(random.integers(4, size=size)),
    } | {f"x{index}": pa.array(random.normal(size=size).round(5)) for index in range(4)}


def generate_text(scale: float, random: np.random.Generator) -> dict[str, pa.Array]:
    """Return words of 3 to 9 random letters, with Zipf frequencies."""
    size, letters = int(scale * NODES), list(string.ascii_lowercase)
    words = [
        "".join(random.choice(letters, random.integers(3, 10))) for _ in range(VOCABULARY_SIZE)
    ]
    frequency = 1 / np.arange(1, VOCABULARY_SIZE + 1)
    word_ids = random.choice(VOCABULARY_SIZE, size * WORDS_PER_NODE, p=frequency / frequency.sum())
    offsets = np.arange(size + 1) * WORDS_PER_NODE
    texts = pc.binary_join(pa.ListArray.from_arrays(offsets, pa.array(words).take(word_ids)), " ")
    return {"id": pa.array(range(size)), "text": texts}


def generate_decimal_commas(scale: float, random: np.random.Generator) -> dict[str, pa.Array]:
    """Return numbers such as 8,240, whose comma could also separate thousands."""
    numbers = pa.array([f"{value / 1000:.3f}".replace(".", ",") for value in range(2_000, 15_000)])
    return {"id": pa.array(range(WIDE_ROWS))} | {
        f"g{index}": numbers.take(random.integers(len(numbers), size=WIDE_ROWS))
        for index in range(int(scale * WIDE_COLUMNS))
    }


CASES = {"numbers": generate_numbers, "text": generate_text, "commas": generate_decimal_commas}


def write_tables(directory: str, case: str, scale: float) -> None:
    random = np.random.default_rng(0)
    nodes = CASES[case](scale, random)
    size = len(nodes["id"])
    nodes["label"] = pa.array(random.integers(4, size=size))
    src, dst = map(nodes["id"].take, random.integers(size, size=(2, EDGES_PER_NODE * size)))
    options = pyarrow.csv.WriteOptions(delimiter=";", quoting_style="none")
    for name, columns in (("nodes", nodes), ("edges", {"src": src, "dst": dst})):
        pyarrow.csv.write_csv(pa.table(columns), f"{directory}/{name}.csv", options)


def time_loading(directory: str) -> tuple[float, float]:
    """Return the seconds, and the peak memory in GB."""
    files = [f"dataset.{name}={directory}/{name}.csv" for name in ("nodes", "edges")]
    config, start = load_config(["dataset=tables", "dataset.label=label", *files]), perf_counter()
    load_dataset(config)
    return perf_counter() - start, get_peak_memory_gb()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1, help="a fraction of the full size")
    options = parser.parse_args()
    print("| case | seconds | peak, GB |\n|---|--:|--:|")
    for case in options.cases:
        with tempfile.TemporaryDirectory() as directory:
            with start_process() as process:
                process.submit(write_tables, directory, case, options.scale).result()
            with start_process() as process:
                seconds, peak = process.submit(time_loading, directory).result()
        print(f"| {case} | {seconds:.1f} | {peak:.2f} |", flush=True)
