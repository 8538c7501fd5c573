"""Removes the examples that a run was trained or validated on from the val and test splits."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from gnnrun.diagnostics import emit_warning
from gnnrun.errors import pluralize
from gnnrun.runs.fingerprint import TrainingFingerprint
from gnnrun.storage.example_hashes import ExampleHashes, compute_membership_masks
from gnnrun.storage.graph_data import Dataset, GraphData, Split
from gnnrun.storage.hashes import hash_graph_data

DIAGNOSTIC_CODES = ("seen_examples_dropped", "early_examples_dropped", "renamed_examples_dropped")
# Nodes count as renamed if at least this many, and this fraction, have training examples' hashes.
MIN_RENAMED_COUNT, MIN_RENAMED_FRACTION = 8, 0.25

HoldOutEdges = Callable[[GraphData, Tensor], GraphData]  # makes the edges of an [E] mask examples


def drop_seen_examples(
    dataset: Dataset,
    fingerprint: TrainingFingerprint,
    hold_out_edges: HoldOutEdges,
    by_id: bool = True,
) -> Dataset:
    """Return ``dataset`` without the val and test examples that are in ``fingerprint``.

    Args:
        dataset: The data to score.
        fingerprint: That of the run.
        hold_out_edges: Gives a graph that has no examples yet its unseen edges as examples.
        by_id: Whether equal ids are the same nodes. Copies of whole graphs are removed anyway.
    """
    schema, seen_count, early_count = dataset.schema, 0, 0
    splits: dict[Split, list[GraphData]] = {"val": [], "test": []}
    for split, kept in splits.items():
        hashes = ExampleHashes(dataset.splits[split], schema)
        is_copy = torch.zeros(len(hashes.graphs), dtype=torch.bool)
        if fingerprint.graphs is not None and hashes.graphs:
            is_copy = torch.isin(hash_graph_data(hashes.graphs), fingerprint.graphs)
        is_seen = compute_membership_masks(hashes.examples, fingerprint.examples if by_id else None)
        # An example that is in the same split as during training may be scored again.
        same_split = fingerprint.validated if split == "val" else fingerprint.tested
        is_unchanged = compute_membership_masks(hashes.exact, same_split if by_id else None)
        for index, (data, nodes) in enumerate(zip(hashes.graphs, hashes.nodes, strict=True)):
            if data.examples is None:
                pairs = nodes[data.graph.src] + nodes[data.graph.dst]
                is_old = (torch.isin(pairs, fingerprint.examples) & by_id) | is_copy[index]
                if fingerprint.graphs is not None and is_old.any():
                    # A validation graph was hashed without its held-out links.
                    inputs = replace(data, graph=data.graph.select_edges(~is_old))
                    is_old |= torch.isin(hash_graph_data([inputs]), fingerprint.graphs)
                kept.append(hold_out_edges(data, ~is_old) if is_old.any() else data)
                if is_old.any():
                    message = "The links that this run has seen are not scored."
                    emit_warning("seen_examples_dropped", message, "same_graph")
                continue
            is_dropped = (is_copy[index] | is_seen[index]) & ~is_unchanged[index]
            seen_count += int(is_dropped.sum())
            test_start = schema.clock.tested_from if schema.clock and by_id else None
            if test_start is not None and data.examples.time is not None:
                # The run may have learned from what happened after such an example.
                is_early = (data.examples.time < test_start) & ~is_dropped & ~is_unchanged[index]
                early_count, is_dropped = early_count + int(is_early.sum()), is_dropped | is_early
            kept.append(data.select_examples(~is_dropped))
    if seen_count:
        template = "example/examples that this run was trained or validated on is/are not scored."
        if schema.edges.labels and not schema.timed and fingerprint.graphs is None:
            template = (
                "row/rows is/are on a pair of nodes that this run was trained or validated on, and "
                "is/are not scored, whether old or new. To score a known pair's later rows, train "
                "with dataset.columns.time."
            )
        emit_warning("seen_examples_dropped", pluralize(seen_count, template), "same_graph")
    if early_count:
        template = "other example/examples from before the run's test period is/are not scored."
        emit_warning("early_examples_dropped", pluralize(early_count, template))
    return dataset.with_splits(splits)


def drop_renamed_examples(
    dataset: Dataset, fingerprint: TrainingFingerprint, by_id: bool
) -> Dataset:
    """Return ``dataset`` without the node examples that have new ids and training's features."""
    if (stored := fingerprint.example_features) is None:
        return dataset
    hashes = ExampleHashes(dataset.val + dataset.test, dataset.schema)
    nodes, features = hashes.hash_example_features()
    # Nodes that kept their ids are left to `drop_seen_examples`.
    renamed = nodes[
        torch.isin(features, stored) & ~(torch.isin(nodes, fingerprint.examples) & by_id)
    ]
    if len(renamed) < max(MIN_RENAMED_COUNT, MIN_RENAMED_FRACTION * min(len(nodes), len(stored))):
        return dataset
    masks = compute_membership_masks(hashes.examples, renamed)
    kept = [data.select_examples(~mask) for data, mask in zip(hashes.graphs, masks, strict=True)]
    emit_warning(
        "renamed_examples_dropped",
        f"{len(renamed):,} examples have other ids but exactly the features of those that this run "
        "was trained or validated on, and are not scored. same_graph=false scores them.",
        "same_graph",
    )
    return dataset.with_splits({"val": kept[: len(dataset.val)], "test": kept[len(dataset.val) :]})
