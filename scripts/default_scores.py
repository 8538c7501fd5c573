"""Trains with the general defaults on the built-in sets, and prints a table of their scores."""

import argparse
import statistics
import tempfile
import time
from dataclasses import replace
from typing import NamedTuple

import torch

from gnnrun.config.configure import load_config
from gnnrun.config.experiment import load_dataset
from gnnrun.runs.run import Run
from gnnrun.storage.features import Features, as_features, to_dense
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.training import job

FIRST_SEED = 100  # the first seed; the defaults were chosen on lower ones


class Row(NamedTuple):
    overrides: str
    published: str = ""  # the best tuned GNN


ROWS = {
    "acm": Row("dataset=acm model=rgcn"),
    "imdb": Row("dataset=imdb model=rgcn", "0.692"),
    "amazon_photo": Row("dataset=amazon_photo", "0.968"),
    "minesweeper": Row("dataset=minesweeper", "0.979"),
    "tolokers": Row("dataset=tolokers", "0.859"),
    "ppi": Row("dataset=ppi"),
}


def with_noise(dataset: Dataset, columns: int) -> Dataset:
    """With further features for the first node type, drawn from a standard normal distribution."""
    random = torch.Generator().manual_seed(0)
    noisy: dict[int, tuple[Features, ...]] = {}  # the splits of one graph share their features

    def append_noise(sample: GraphData) -> GraphData:
        first, *others = sample.x
        if id(sample.x) not in noisy:
            x = torch.cat([to_dense(first), torch.randn(len(first), columns, generator=random)], 1)
            noisy[id(sample.x)] = (as_features(x.numpy()), *others)
        return replace(sample, x=noisy[id(sample.x)])

    first, *others = dataset.schema.node_types
    node_types = (replace(first, width=first.width + columns), *others)
    splits = {split: list(map(append_noise, samples)) for split, samples in dataset.splits.items()}
    return replace(
        dataset.with_splits(splits), schema=replace(dataset.schema, node_types=node_types)
    )


def measure_row(row: Row, seeds: int, split: str, noise: int) -> list[str]:
    """The metric, its mean and spread over the seeds, and the CPU seconds of a run."""
    should_test = f"trainer.test={split == 'test'}"
    overrides = [*row.overrides.split(), "recipe=none", "wandb.mode=disabled", should_test]
    dataset = load_dataset(load_config(overrides))
    if noise:
        dataset = with_noise(dataset, noise)
    scores, started = [], time.process_time()
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        with tempfile.TemporaryDirectory() as directory:
            result = job.train(load_config([*overrides, f"seed={seed}"]), Run(directory), dataset)
        scores.append(result[split][result["metric"]])
    seconds = (time.process_time() - started) / seeds
    deviation = f" ± {statistics.stdev(scores):.3f}" if seeds > 1 else ""
    return [result["metric"], f"{statistics.fmean(scores):.3f}{deviation}", f"{seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}; by default all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--noise", type=int, default=0, help="columns of noise to add")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {', '.join(sorted(unknown))}")
    print(f"| settings | metric | {options.split} | CPU seconds a run | best published |")
    print("|---|---|--:|--:|--:|")
    for name in options.rows or ROWS:
        row = ROWS[name]
        measured = measure_row(row, options.seeds, options.split, options.noise)
        print("|", " | ".join([f"`{row.overrides}`", *measured, row.published]), "|", flush=True)


if __name__ == "__main__":
    main()
