"""Scores on generated edge data: ``python -m scripts.generated_edges sums|ratings [OVERRIDE...]``.

In ``sums``, a node's label is the sign of the sum of the amounts that it was paid. In ``ratings``,
a rating is a user's bias, an item's bias, a product of rank 4, and noise.
"""

import sys
from itertools import product
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import gnnrun

USERS, ITEMS, RANK = 600, 400, 4


def train_and_score(overrides: list[str], **tables: pd.DataFrame) -> str:
    with TemporaryDirectory() as directory:
        settings = ["wandb.mode=disabled", f"run_dir={directory}/run", *overrides]
        result = gnnrun.train(settings, **tables).result
    found = {split: result[split][result["metric"]] for split in ("val", "test") if result[split]}
    return ", ".join(f"{split} {result['metric']} {value:.4f}" for split, value in found.items())


def score_sums(overrides: list[str], size: int = 3_000) -> None:
    """The amounts have heavy tails and either sign, and the nodes' own column is noise."""
    random = np.random.default_rng(0)
    edges = pd.DataFrame(random.integers(size, size=(10 * size, 2)), columns=["src", "dst"])
    edges["amount"] = random.lognormal(3, 1.5, len(edges)) * random.choice([-1, 1], len(edges))
    is_positive = np.bincount(edges.dst, edges.amount, size) > 0
    nodes = pd.DataFrame({"id": range(size), "noise": random.normal(size=size), "y": is_positive})
    for model in ("gat", "rgcn"):
        settings = [f"model={model}", "dataset.label=y", "dataset.directed=true", *overrides]
        print(model, train_and_score(settings, nodes=nodes, edges=edges), flush=True)


def generate_ratings(count: int = 40_000) -> pd.DataFrame:
    random = np.random.default_rng(0)
    user, item = np.divmod(random.choice(USERS * ITEMS, count, replace=False), ITEMS)
    tastes, traits = (random.normal(0, 0.6, (size, RANK)) for size in (USERS, ITEMS))
    stars = 3 + random.normal(0, 0.5, USERS)[user] + random.normal(0, 0.5, ITEMS)[item]
    stars += (tastes[user] * traits[item]).sum(1) + random.normal(0, 0.5, count)
    split = random.choice(["train", "val", "test"], count, p=[0.6, 0.2, 0.2])
    return pd.DataFrame({"src": user, "dst": item, "stars": stars, "split": split})


def fit_factorization(table: pd.DataFrame, rank: int, decay: float) -> pd.Series:
    """The RMSE in each split of biases plus ``rank`` factors, by alternating least squares."""
    train, random = table[table.split == "train"], np.random.default_rng(0)
    mean = train.stars.mean()
    # Each row has a bias, and then the factors.
    rows = {"src": random.normal(0, 0.1, (USERS, 1 + rank))}
    rows["dst"] = random.normal(0, 0.1, (ITEMS, 1 + rank))
    for end, other in [("src", "dst"), ("dst", "src")] * 20:
        inputs = rows[other][train[other]]
        rest = train.stars.to_numpy() - mean - inputs[:, 0]
        inputs[:, 0] = 1
        squares = np.tile(decay * np.eye(1 + rank), (len(rows[end]), 1, 1))
        np.add.at(squares, train[end], inputs[:, :, None] * inputs[:, None])
        products = np.zeros_like(rows[end])
        np.add.at(products, train[end], inputs * rest[:, None])
        rows[end] = np.linalg.solve(squares, products[:, :, None])[:, :, 0]
    users, items = rows["src"][table.src], rows["dst"][table.dst]
    predicted = mean + users[:, 0] + items[:, 0] + (users[:, 1:] * items[:, 1:]).sum(1)
    return ((predicted - table.stars) ** 2).groupby(table.split).mean() ** 0.5


def score_ratings(overrides: list[str]) -> None:
    """The two peers choose their rank and decay on validation."""
    table = generate_ratings()
    for name, ranks in {"biases": [0], "factorisation": [2, 4, 6]}.items():
        tried = [fit_factorization(table, *settings) for settings in product(ranks, [0.5, 1, 2, 4])]
        best = min(tried, key=lambda errors: errors["val"])
        print(name, f"val rmse {best['val']:.4f}, test rmse {best['test']:.4f}", flush=True)
    settings = [
        "task=edge",
        "dataset.label=stars",
        "dataset.src_type=user",
        "dataset.dst_type=item",
    ]
    print("gnnrun", train_and_score([*settings, *overrides], edges=table))


if __name__ == "__main__":
    {"sums": score_sums, "ratings": score_ratings}[sys.argv[1]](sys.argv[2:])
