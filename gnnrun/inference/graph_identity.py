"""Decides whether new tables describe the training graph, or another one with the same ids.

Many graphs are numbered from 0, so equal ids prove nothing. For the ids that match, a permutation
test checks whether the features, the edges and the labels match too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from gnnrun.runs.fingerprint import TrainingFingerprint
from gnnrun.storage.example_hashes import (
    ExampleHashes,
    compute_membership_masks,
    concat_hashes,
    iter_content_hashes,
)
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.storage.hashes import hash_values
from gnnrun.storage.schema import Schema

# Thresholds on `Evidence.strength`
SAME_THRESHOLD = 0.25
UNRELATED_THRESHOLD = 0.05
MIN_EXCESS_MATCHES = 8  # with fewer possible matches above the expected number, evidence is ignored
MIN_Z_SCORE = 4.0
PERMUTATION_COUNT = 3
MIN_CONTENT_FRACTION = 0.5  # unrelated sparse graphs share some neighbourhoods

Verdict = Literal["same", "other", "unclear"]


@dataclass(frozen=True)
class Evidence:
    """How many of the compared values of one attribute match those of the training graph."""

    attribute: str
    compared: float
    matches: int
    expected_matches: float  # after a random permutation of the values

    @property
    def strength(self) -> float:
        """0 if the matches are not significant, rising to 1 if all values match."""
        excess = self.matches - self.expected_matches
        max_excess = self.compared - self.expected_matches
        std = (self.expected_matches * max_excess / self.compared) ** 0.5
        return excess / max_excess if excess > MIN_Z_SCORE * std or excess >= max_excess else 0.0

    def __str__(self) -> str:
        return f"{min(self.matches / self.compared, 1):.0%} of the {self.attribute}"


def compare_graphs(
    fingerprint: TrainingFingerprint, graphs: Sequence[GraphData], schema: Schema
) -> tuple[Verdict, str]:
    """Compare ``graphs``, and the labels of their examples, with a run's ``fingerprint``.

    Returns:
        The verdict, and a phrase that says how much matches. Without enough overlap to test, the
        verdict is "same" and the phrase is empty.
    """
    hashes = ExampleHashes([data.with_held_out_edges() for data in graphs], schema)
    tests = []
    if fingerprint.nodes is not None and fingerprint.features is not None:
        features = hashes.hash_features(compute_membership_masks(hashes.nodes, fingerprint.nodes))
        tests.append(_compare_attributes("features", *features, fingerprint.features))
    # Small graphs share edges, such as (0, 1), without being the same.
    if fingerprint.edge_ends is not None and fingerprint.graphs is None:
        tests.append(_compare_edges(fingerprint.edge_ends, int(fingerprint.num_edges or 1), hashes))
    if fingerprint.label is not None and (labels := hashes.labels) is not None:
        examples = concat_hashes(hashes.examples)
        mask = torch.isin(examples, fingerprint.examples)
        tests.append(_compare_attributes("labels", examples[mask], labels[mask], fingerprint.label))
    tests = [test for test in tests if test.compared - test.expected_matches >= MIN_EXCESS_MATCHES]
    summary = " and ".join(map(str, tests))
    # Labels alone may match in another graph, but a run of format 1 stored nothing else.
    decisive = [test for test in tests if test.attribute != "labels" or fingerprint.nodes is None]
    if not tests or any(test.strength >= SAME_THRESHOLD for test in decisive):
        return "same", summary
    is_unrelated = all(test.strength < UNRELATED_THRESHOLD for test in tests)
    return "other" if is_unrelated else "unclear", summary


def has_same_content(fingerprint: TrainingFingerprint, dataset: Dataset) -> bool:
    """Return whether ``dataset`` has the training graph's features or structure, under any ids."""
    stored = fingerprint.content
    return stored is not None and any(
        torch.isin(hashes, stored).sum()
        >= max(MIN_EXCESS_MATCHES, MIN_CONTENT_FRACTION * min(len(hashes), len(stored)))
        for hashes in iter_content_hashes(dataset)
    )


def _compare_attributes(name: str, keys: Tensor, values: Tensor, stored: Tensor) -> Evidence:
    return _run_permutation_test(
        name, len(keys), values, lambda v: torch.isin(hash_values(keys + v), stored)
    )


def _compare_edges(stored_edges: Tensor, edge_count: int, hashes: ExampleHashes) -> Evidence:
    """Compare ``stored_edges`` [2, P], a sample of the ``edge_count`` training edges."""
    src, dst = stored_edges[:, torch.isin(stored_edges, concat_hashes(hashes.nodes)).all(0)]
    pairs = torch.add(*hashes.hash_edges())
    # If the new tables have only some of the training edges, no more than those can match.
    compared = min(len(src), len(pairs) * stored_edges.shape[1] / edge_count)
    return _run_permutation_test("edges", compared, dst, lambda v: torch.isin(src + v, pairs))


def _run_permutation_test(
    name: str, compared: float, values: Tensor, match: Callable[[Tensor], Tensor]
) -> Evidence:
    generator = torch.Generator().manual_seed(0)
    orders = [torch.randperm(len(values), generator=generator) for _ in range(PERMUTATION_COUNT)]
    expected = sum(int(match(values[order]).sum()) for order in orders) / PERMUTATION_COUNT
    return Evidence(name, compared, int(match(values).sum()), expected)
