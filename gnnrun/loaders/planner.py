"""Divides graphs and their examples into steps, and the steps between the ranks."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import batched, chain, zip_longest
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from gnnrun.sampling.snapshots import plan_snapshots
from gnnrun.storage.collation import CollatedGraphs, batch_graphs
from gnnrun.storage.graph_data import GraphData, Step
from gnnrun.system import distributed
from gnnrun.tasks import Task

T = TypeVar("T")

BATCH_NODES = 2_000  # in a batch of whole graphs, unless trainer.batch_size is set
MIN_STEPS = 8  # in an epoch on whole graphs, if there are enough and trainer.batch_size is not set
MAX_COLLATED_NODES = 200  # graphs of up to this mean size are copied into `CollatedGraphs`


class PlannedStep(NamedTuple):
    """Determines this rank's batch, whichever thread builds it."""

    make_data: Step
    is_active: bool
    seed: int | None = None  # for the sampler; None uses all edges


class StepPlanner:
    """Plans the steps of ``task``. Every rank makes the same plan, and keeps its own part.

    Args:
        task: The task, which says how its examples may be grouped.
        graphs_per_step: ``trainer.batch_size``, or None to choose it from the graphs' sizes.
        min_steps: The fewest minibatches of one graph in an epoch; None takes the task's.
    """

    def __init__(self, task: Task, graphs_per_step: int | None, min_steps: int | None) -> None:
        self.task, self.graphs_per_step, self.min_steps = task, graphs_per_step, min_steps
        self._collated: CollatedGraphs | None = None  # the training graphs, if many and small

    def plan_epoch(self, graphs: Sequence[GraphData], batch_size: int | None) -> list[PlannedStep]:
        """Return shuffled training steps of ``batch_size`` examples, or of whole graphs if None."""
        if batch_size is None:
            return self._plan_graph_steps(graphs)
        if all(data.has_independent_examples for data in graphs):
            return self._plan_minibatches(graphs, batch_size)
        return self._plan_snapshot_steps(graphs)

    def plan_evaluation(self, graphs: Sequence[GraphData], batch_size: int | None) -> list[Step]:
        """Return ordered steps of ``batch_size`` examples, or of whole graphs if None."""
        if batch_size is None:
            count = self.get_graphs_per_step(graphs, 1)
            return self._merge_graphs(distributed.shard_items(graphs), count)
        steps: list[Step] = []
        for data in graphs:
            if data.has_independent_examples:
                chunks = torch.arange(data.num_examples).split(batch_size)
                steps += [partial(data.select_examples, chunk) for chunk in chunks]
            else:
                steps += plan_snapshots(data)
        return distributed.shard_items(steps)

    def get_graphs_per_step(self, graphs: Sequence[GraphData], min_steps: int = MIN_STEPS) -> int:
        """Return ``trainer.batch_size``, or the count for `BATCH_NODES` and ``min_steps`` steps."""
        num_nodes = max(1, sum(data.num_nodes for data in graphs))
        count = min(BATCH_NODES * len(graphs) // num_nodes, len(graphs) // min_steps)
        return self.graphs_per_step or max(1, count)

    def _plan_graph_steps(self, graphs: Sequence[GraphData]) -> list[PlannedStep]:
        shuffled = [graphs[index] for index in torch.randperm(len(graphs)).tolist()]
        num_ranks, task = distributed.get_world_size(), self.task
        count = max(self.get_graphs_per_step(graphs), num_ranks)
        are_small = sum(data.num_nodes for data in graphs) <= MAX_COLLATED_NODES * len(graphs)
        if are_small and count > 1 and task.can_merge_graphs and not self._is_collated(graphs):
            self._collated = CollatedGraphs(graphs)
        plan: list[PlannedStep] = []
        for group in batched(shuffled, count):
            merged = (
                self._merge_graphs(group[rank::num_ranks], count) for rank in range(num_ranks)
            )
            by_rank = [list(chain(*map(self._partition_examples, steps))) for steps in merged]
            plan += map(_select_rank_step, zip_longest(*by_rank))
        return plan

    def _is_collated(self, graphs: Sequence[GraphData]) -> bool:
        return self._collated is not None and self._collated.contains_all(graphs)

    def _merge_graphs(self, graphs: Sequence[GraphData], count: int) -> list[Step]:
        """Return a step for every ``count`` of ``graphs``, or for each if the task needs that."""
        collated = self._collated if self._is_collated(graphs) else None
        merge = batch_graphs if collated is None else collated.batch_graphs
        groups = batched(graphs, count if self.task.can_merge_graphs else 1)
        return [partial(merge, group) for group in groups]

    def _partition_examples(self, step: Step) -> list[Step]:
        """Divide the example groups of ``step`` at random into full-graph training steps."""
        task = self.task
        if task.max_step_examples is None:
            return [lambda: task.prepare_graph_step(step(), None)]
        if (groups := task.get_example_groups(data := step())) is None:
            return [partial(task.prepare_graph_step, data, None)]
        num_groups, min_steps = (
            int(groups.max()) + 1,
            math.ceil(len(groups) / task.max_step_examples),
        )
        count = min(num_groups, max(task.min_steps, min_steps))
        step_index = (torch.randperm(num_groups) % count)[groups]
        subsets = step_index.argsort(stable=True).split(step_index.bincount().tolist())
        return [partial(task.prepare_graph_step, data, s) for s in self._limit_epoch(subsets, data)]

    def _limit_epoch(self, steps: Sequence[T], data: GraphData) -> Sequence[T]:
        """Keep as many of the randomly ordered ``steps`` as hold ``task.max_epoch_examples``."""
        limit = self.task.max_epoch_examples
        return steps[: math.ceil(len(steps) * limit / data.num_examples)] if limit else steps

    def _plan_minibatches(self, graphs: Sequence[GraphData], batch_size: int) -> list[PlannedStep]:
        task, minibatches = self.task, []
        for data in graphs:
            count, min_steps = data.num_examples, self.min_steps or task.min_steps
            num_steps = max(
                math.ceil(count / (task.batch_size or batch_size)), min(min_steps, count)
            )
            subsets = torch.randperm(count).tensor_split(num_steps)
            minibatches += [(data, subset) for subset in self._limit_epoch(subsets, data)]
        plan = []
        for (data, indices), seed in _shuffle_with_seeds(minibatches):
            shard, rng = distributed.shard_items(indices), np.random.default_rng(seed)
            local_indices = shard if len(shard) else indices[:1]
            make_data = partial(task.prepare_step, data, local_indices, indices, rng)
            plan.append(PlannedStep(make_data, len(shard) > 0, seed + distributed.get_rank()))
        return plan

    def _plan_snapshot_steps(self, graphs: Sequence[GraphData]) -> list[PlannedStep]:
        """Distribute the snapshots of ``graphs`` over the ranks."""
        task, snapshots = self.task, list[Step]()
        for data in graphs:
            planned = plan_snapshots(data, task.batch_size)
            if task.max_epoch_examples:
                planned = [planned[index] for index in torch.randperm(len(planned))]
            snapshots += self._limit_epoch(planned, data)
        steps = _shuffle_with_seeds(snapshots)
        num_ranks = distributed.get_world_size()
        return [
            _select_rank_step([step for step, _ in group] + [None] * num_ranks, group[0][1])
            for group in batched(steps, num_ranks)
        ]


def _shuffle_with_seeds(items: Sequence[T]) -> list[tuple[T, int]]:
    """Return ``items`` in random order, each with a random seed."""
    order, seeds = torch.randperm(len(items)), torch.randint(2**62, (len(items),))
    return list(zip([items[index] for index in order.tolist()], seeds.tolist(), strict=True))


def _select_rank_step(by_rank: Sequence[Step | None], seed: int | None = None) -> PlannedStep:
    """Return this rank's step. A rank that has none repeats another's."""
    step = by_rank[distributed.get_rank()]
    return PlannedStep(step or next(filter(None, by_rank)), step is not None, seed)
