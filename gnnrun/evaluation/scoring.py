"""Scores a model on a split, for training and for the ``evaluate`` command."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnrun.loaders.loader import Loader
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.system import distributed
from gnnrun.tasks import Scores, Task
from gnnrun.tasks.model import Model


@torch.no_grad()
def collect_outputs(
    model: Model, loader: Loader, graphs: Sequence[GraphData], cache: bool = False
) -> list[Tensor]:
    """Return `Task.collect_outputs` over all ranks. ``cache`` keeps the batches for reuse."""
    model.eval()
    batches = loader.iter_embeddings(graphs, cache)
    outputs = [
        model.task.collect_outputs(model.encoder.head(embeddings), data)
        for embeddings, data in batches
    ]
    return list(map(torch.cat, zip(*distributed.gather_objects(outputs), strict=True)))


@torch.no_grad()
def fit_head(model: Model, loader: Loader, dataset: Dataset) -> None:
    """Call `Task.fit_head` with the encoder of ``model`` in evaluation mode."""
    head = model.eval().encoder.head
    model.task.fit_head(
        dataset, lambda graphs: ((x, head(x), data) for x, data in loader.iter_embeddings(graphs))
    )


def evaluate(
    model: Model, loader: Loader, graphs: Sequence[GraphData], cache: bool = False
) -> Scores:
    return model.task.compute_metrics(*collect_outputs(model, loader, graphs, cache))


def format_split_scores(scores: dict[str, Scores]) -> dict[str, Any]:
    """Return ``scores`` in the layout of ``result.json``, with None for an unscored split."""
    result: dict[str, Any] = {"val": None, "test": None}
    result |= {split: scored.get_all_metrics() for split, scored in scores.items()}
    return result | {
        "examples": {split: scored.examples for split, scored in scores.items()},
        "intervals": {split: scored.intervals() for split, scored in scores.items()},
        "details": {split: scored.details() for split, scored in scores.items()},
    }


def format_scores_with_baseline(
    scores: dict[str, Scores], task: Task, dataset: Dataset
) -> dict[str, Any]:
    """Return `format_split_scores`, with the dummy baseline's scores on the same examples."""
    baselines = {}
    for split, graphs in dataset.splits.items():
        baseline = task.score_dummy_baseline(graphs) if split in scores else None
        if baseline:
            baselines[split] = {"guess": baseline.name, "scores": baseline.scores.get_all_metrics()}
    return format_split_scores(scores) | {"knowing_nothing": baselines}
