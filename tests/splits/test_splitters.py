"""Each splitter alone, on arrays."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnnrun.errors import UserError
from gnnrun.splits import (
    NO_SPLIT,
    TEST,
    TRAIN,
    VAL,
    GraphSplitter,
    RandomSplitter,
    SplitInput,
    Splitter,
    TemporalSplitter,
    split_stratified,
)
from gnnrun.splits.links import PairSplitter
from gnnrun.splits.temporal import find_late_labels
from gnnrun.storage.schema import Relation, Schema

ALL_ELIGIBLE = np.ones(100, dtype=bool)


@given(sizes=st.lists(st.integers(1, 60), min_size=1, max_size=6), seed=st.integers(0, 99))
def test_split_stratified_keeps_class_proportions(sizes, seed):
    strata = np.repeat(range(len(sizes)), sizes)
    split = split_stratified(strata, (0.2, 0.2), seed)
    for stratum, size in enumerate(sizes):
        counts = np.bincount(split[strata == stratum], minlength=3)
        assert counts[TRAIN] >= 1
        assert np.abs(counts - size * np.array([0.6, 0.2, 0.2])).max() <= 2


def test_random_splitter_keeps_groups_together_and_skips_ineligible_examples():
    groups, eligible = np.arange(100) % 25, np.arange(100) < 75
    split = RandomSplitter(seed=0).compute_split_codes(SplitInput(eligible, groups=groups))
    assert (split[~eligible] == NO_SPLIT).all()
    assert (split[eligible].reshape(3, 25) == split[:25]).all()
    assert np.bincount(split[:25]).tolist() == [15, 5, 5]


def test_graph_splitter_assigns_all_nodes_of_graphs_with_an_eligible_node():
    graph_index = np.arange(100) // 5
    eligible = (np.arange(100) % 5 == 3) & (graph_index < 10)
    split = GraphSplitter(seed=0).compute_split_codes(SplitInput(eligible, graph_index=graph_index))
    by_graph = split.reshape(20, 5)
    assert (by_graph == by_graph[:, :1]).all()
    assert np.bincount(by_graph[:, 0] + 1).tolist() == [10, 6, 2, 2]


@pytest.mark.parametrize("distinct_count", [3, 4, 9, 10**6])
def test_temporal_splitter_never_separates_equal_times(distinct_count):
    rng = np.random.default_rng(0)
    for _ in range(20):
        time = np.concatenate([np.arange(3), rng.integers(distinct_count, size=97) ** 2])
        split = TemporalSplitter().compute_split_codes(SplitInput(ALL_ELIGIBLE, time=time))
        assert time[split == TRAIN].max() < time[split == VAL].min()
        assert time[split == VAL].max() < time[split == TEST].min()
    assert distinct_count < 100 or np.bincount(split).tolist() == [60, 20, 20]


def test_label_known_exactly_at_start_of_next_split_is_kept():
    split, time = np.array([NO_SPLIT, TRAIN, TRAIN, TRAIN, VAL, VAL, TEST, TEST]), np.arange(8)
    assert not find_late_labels(time, split, 1).any()
    assert time[find_late_labels(time, split, 2)].tolist() == [3, 5]
    with pytest.raises(UserError, match="no val label is known before the next split"):
        find_late_labels(time, split, 3)


def test_pair_splitter_holds_out_all_edges_of_a_pair():
    src = np.arange(50)
    links = np.column_stack([np.r_[src, src + 1], np.repeat([0, 1], 50), np.r_[src + 1, src]])
    splitter = PairSplitter(
        schema=Schema((), (Relation("n", "target", "n"), Relation("n", "other", "n"))),
        target_relation_mask=torch.tensor([True, False]),
        generator=torch.Generator().manual_seed(0),
    )
    split = splitter.compute_split_codes(SplitInput(ALL_ELIGIBLE, links=links))
    assert np.bincount(split[:50]).tolist() == [40, 5, 5]
    assert (split[:50] == split[50:]).all()


def test_new_splitter_inherits_handling_of_given_split():
    @dataclass(frozen=True, kw_only=True)
    class FoldSplitter(Splitter):
        fold: int

        def assign_splits(self, examples, fractions):
            return np.where(np.arange(len(examples.is_eligible)) % 5 == self.fold, VAL, TRAIN)

    examples = SplitInput(ALL_ELIGIBLE, given_split=np.repeat([TRAIN, TEST], 50))
    splits = np.stack(
        [FoldSplitter(fold=k, validation=0.2).compute_split_codes(examples) for k in range(5)]
    )
    assert ((splits[:, :50] == VAL).sum(0) == 1).all()
    assert (splits[:, 50:] == TEST).all()
