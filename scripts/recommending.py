"""The default link model beside popularity and a truncated SVD, on generated users and items.

    python -m scripts.recommending [model=gcn] [seed=1] [trainer.test=false]

All are scored by the task's own code on one split. The SVD's rank is chosen on validation.
"""

import sys
import tempfile

import numpy as np
import pandas as pd

from gnnrun.config.compose import compose_config
from gnnrun.config.experiment import prepare_experiment
from gnnrun.config.schema import parse_config
from gnnrun.preprocessing.graph_construction import build_graph, make_embedding_indices
from gnnrun.runs.run import Run
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.storage.schema import NodeType, Relation, Schema
from gnnrun.training import job

LIKES = Relation("user", "likes", "item")


def generate_users_and_items(users: int = 2_000, items: int = 1_000, groups: int = 12) -> Dataset:
    """Each item is in one taste group, and each user mixes a few. Popularity follows Zipf's law.

    A user has at least 5 items, and about 20. A fifth of the choices follow popularity alone.
    """
    random = np.random.default_rng(0)
    popularity = random.permutation(np.arange(1, items + 1) ** -0.8)
    tastes = random.dirichlet(np.full(groups, 0.1), users)
    appeal = (0.8 * tastes[:, random.integers(groups, size=items)] + 0.2 / groups) * popularity
    counts = (5 + random.lognormal(2.4, 0.8, users)).astype(int).clip(max=items // 4)
    order = np.argsort(-np.log(appeal) - random.gumbel(size=appeal.shape), axis=1)
    user, rank = np.nonzero(np.arange(items) < counts[:, None])
    schema = Schema((NodeType("user", 0, users), NodeType("item", 0, items)), (LIKES,))
    graph = build_graph(schema, [users, items], {LIKES: (user, order[user, rank])})
    return Dataset(
        schema,
        (GraphData(graph, (make_embedding_indices(users), make_embedding_indices(items))),),
        (),
        (),
    )


def compare_methods(dataset: Dataset, overrides: list[str]) -> dict[str, dict[str, float | None]]:
    """Each method's metrics on the test split, or with ``trainer.test=false`` on validation."""
    config = parse_config(compose_config(["task=link", "wandb.mode=disabled", *overrides]))
    split = "test" if config.trainer.test else "val"
    with tempfile.TemporaryDirectory() as directory:
        scores = {f"model={config.layer.name}": job.train(config, Run(directory), dataset)[split]}
    experiment, data = prepare_experiment(config, dataset)
    task = experiment.model.task
    scores["popularity"] = task.score_dummy_baseline(data.splits[split]).scores.metrics
    if split == "val":
        data = data.with_splits({"test": ()})
    return scores | {name: splits[split].metrics for name, splits in task.score_baselines(data, 0)}


if __name__ == "__main__":
    table = pd.DataFrame(compare_methods(generate_users_and_items(), sys.argv[1:])).T
    print(table[["recall@10", "ndcg@10", "recall@20", "mrr"]].round(3))
