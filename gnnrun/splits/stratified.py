"""Random, stratified splits of examples, of groups such as node pairs, and of graphs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gnnrun.splits.base import SplitInput, Splitter


def split_stratified(strata: np.ndarray, fractions: Sequence[float], seed: int) -> np.ndarray:
    """Return [K] split codes: 0, or k for an item in the k-th of the held-out ``fractions``.

    Each stratum of ``strata`` [K] contributes in proportion. The last fraction is sampled first, so
    it does not depend on the others. One item of each stratum is never held out, so that training
    sees every class.
    """
    split = np.zeros(len(strata), dtype=np.int64)
    order = np.random.default_rng(seed).permutation(len(strata))
    for code, fraction in reversed(list(enumerate(fractions, start=1))):
        _, stratum, sizes = np.unique(strata[order], return_inverse=True, return_counts=True)
        rank = stratum.argsort(kind="stable").argsort() - (np.cumsum(sizes) - sizes)[stratum]
        # Each stratum is distributed uniformly over (0, 1); the lowest quantiles are held out.
        quantile = np.where(rank > 0, (rank - 0.5) / sizes[stratum], np.inf)
        min_count = 1 if fraction > 0 else 0
        count = min(max(round(fraction * len(strata)), min_count), int((rank > 0).sum()))
        held_out = quantile.argsort(kind="stable")[:count]
        split[order[held_out]] = code
        order = np.delete(order, held_out)
    return split


@dataclass(frozen=True, kw_only=True)
class RandomSplitter(Splitter):
    """Splits at random within ``SplitInput.strata``, and keeps ``SplitInput.groups`` together."""

    seed: int

    def assign_splits(self, examples: SplitInput, fractions: Sequence[float]) -> np.ndarray:
        strata = np.zeros(len(examples.is_eligible)) if examples.strata is None else examples.strata
        if examples.groups is None:
            return split_stratified(strata, fractions, self.seed)
        _, first, group = np.unique(examples.groups, return_index=True, return_inverse=True)
        representatives = np.sort(first)
        split = split_stratified(strata[representatives], fractions, self.seed)
        return split[np.searchsorted(representatives, first)][group]


@dataclass(frozen=True, kw_only=True)
class GraphSplitter(RandomSplitter):
    """Holds out entire graphs. Its input has an entry for each node.

    A graph is eligible if any of its nodes is. Its nodes share ``given_split`` and ``groups``.
    """

    def compute_split_codes(self, examples: SplitInput) -> np.ndarray:
        graph_index = examples.graph_index
        assert graph_index is not None
        representatives = np.unique(graph_index, return_index=True)[1]
        representatives[graph_index[examples.is_eligible]] = np.flatnonzero(examples.is_eligible)
        return super().compute_split_codes(examples.select_examples(representatives))[graph_index]
