"""The loader, which builds a batch for each planned step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gnnrun.diagnostics import emit_warning
from gnnrun.errors import ConfigError, pluralize
from gnnrun.graph import Graph
from gnnrun.loaders.layerwise_inference import infer_layerwise, is_single_chunk
from gnnrun.loaders.planner import PlannedStep, StepPlanner
from gnnrun.loaders.prefetch import prefetch_results
from gnnrun.models import Encoder
from gnnrun.sampling.fetcher import FeatureFetcher, InputSpec
from gnnrun.sampling.sampler import ALL_EDGES, NeighborSampler
from gnnrun.sampling.settings import resolve_sampling
from gnnrun.storage.examples import NodeExamples
from gnnrun.storage.features import SparseRows
from gnnrun.storage.graph_data import Batch, GraphData
from gnnrun.storage.schema import Schema
from gnnrun.system import distributed
from gnnrun.system.progress import track_progress
from gnnrun.tasks import Task

MAX_PRUNED_FRACTION = 0.9  # if more of the nodes are outputs, the layers run on the whole graph


@dataclass(frozen=True)
class ModelSpec:
    """The model that a loader feeds."""

    schema: Schema
    encoder: Encoder
    task: Task
    graphs_per_step: int | None
    inverse: bool
    edge_dropout: float


@dataclass(frozen=True)
class TrainingStep:
    """This rank's part of a step. An idle rank repeats another's, with ``num_examples`` of 0."""

    epoch_fraction: float  # midway through the step
    batch: Batch
    num_examples: int


class Loader:
    """Yields batches for training, and embeddings for evaluation.

    Without time, evaluation is exact. With time it samples, but a node's edges then depend only on
    its past, so its output does not depend on the other examples of the batch.

    Args:
        spec: The model.
        fanout: The edges to sample for each node, as one number or one for each layer.
        batch_size: The examples in a step, over all ranks. None trains on whole graphs.
        workers: The threads that build batches ahead of their use.
    """

    sparse_updates = (
        False  # whether a step reaches few enough nodes to update only their embeddings
    )

    def __init__(
        self,
        spec: ModelSpec,
        fanout: int | list[int] | None = None,
        batch_size: int | None = None,
        workers: int = 0,
    ) -> None:
        self.spec, self.num_workers, encoder = spec, workers, spec.encoder
        self.prune = encoder.local
        self.fanouts, self.batch_size, self.samples_in_evaluation, min_steps = resolve_sampling(
            spec.schema, len(encoder.layers), encoder.local, fanout, batch_size
        )
        input_spec = InputSpec(
            inverse=spec.inverse,
            by_relation=batch_size is not None and encoder.relational,
            edge_features=encoder.uses_edge_features,
            edge_aggregates=encoder.uses_edge_features and encoder.totals is not None,
            degree_dim=0 if encoder.degree_map is None else len(encoder.degree_map.mean),
            transductive=encoder.known is not None,
        )
        self.fetcher = FeatureFetcher(spec.schema, input_spec)
        self.planner = StepPlanner(spec.task, spec.graphs_per_step, min_steps)
        self._split_batches: dict[tuple[GraphData, ...], list[Batch]] = {}
        self._graph_batches: dict[GraphData, Batch | None] = {}  # of unchanged training graphs

    def get_message_graph(self, graph: Graph) -> Graph:
        """Return ``graph``, with reverse edges for directed relations if ``spec.inverse``."""
        return self.fetcher.get_message_graph(graph)

    def make_batch(self, data: GraphData) -> Batch:
        """Return the evaluation batch of ``data``, without nodes that can't reach an example."""
        if self.samples_in_evaluation:
            return self._sample_batch(data, self.fanouts)
        nodes, num_layers = data.output_nodes, len(self.fanouts)
        if self.prune and nodes is not None and len(nodes) <= MAX_PRUNED_FRACTION * data.num_nodes:
            return self._sample_batch(data, [ALL_EDGES] * num_layers)
        return self.fetcher.fetch_full_batch(data, num_layers)

    def _sample_batch(
        self, data: GraphData, fanouts: list[int], seed: int | None = None, dropout: float = 0.0
    ) -> Batch:
        store = self.fetcher.get_store(data)
        sampler = NeighborSampler(store, fanouts, self.spec.encoder.sums_weights)
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        return self.fetcher.fetch_batch(data, sampler.sample_examples(data, generator, dropout))

    def validate_resources(self, graphs: Sequence[GraphData], memory: int) -> None:
        """Check that a step on ``graphs`` can be sharded and fits in ``memory`` bytes.

        Raises `ConfigError` if training can't work.
        """
        num_ranks = distributed.get_world_size()
        if self.batch_size is not None:
            if self.batch_size < num_ranks:
                raise ConfigError(
                    f"loader.batch_size={self.batch_size} can't be divided between "
                    f"{num_ranks} ranks. Raise it, or start fewer ranks."
                )
            return
        if len(graphs) < num_ranks:
            raise ConfigError(
                f"{pluralize(len(graphs), 'whole graph/whole graphs')} can't be divided between "
                f"{num_ranks} ranks. Set loader=neighbor, or start fewer ranks."
            )
        self._validate_memory(graphs, memory)
        if self.planner.get_graphs_per_step(graphs) < num_ranks:
            message = f"A step takes {num_ranks} graphs, one for each rank."
            emit_warning("batch_size_raised", message, "trainer.batch_size")

    def _validate_memory(self, graphs: Sequence[GraphData], memory: int) -> None:
        encoder, largest = self.spec.encoder, max(graphs, key=lambda data: data.num_nodes)
        # The other graphs stay on the device too, once a step has moved them there.
        resident = sum(_count_device_bytes(data) for data in graphs if data is not largest)
        required = resident + encoder.estimate_min_memory([largest.graph] * len(encoder.layers))
        if required > memory:  # only then is the pruned batch worth its cost
            required = resident + encoder.estimate_min_memory(self.make_batch(largest).graphs)
        if required > memory:
            raise ConfigError(
                f"Training on whole graphs needs more than {required / 1e9:.1f} GB, and this "
                f"device has {memory / 1e9:.1f} GB. Set loader=neighbor, or lower model.hidden."
            )

    def iter_train_batches(self, graphs: Sequence[GraphData]) -> Iterator[TrainingStep]:
        """Yield an epoch in random order. Every rank makes the same plan and takes its part."""
        plan = self.planner.plan_epoch(graphs, self.batch_size)
        self._graph_batches = {data: self._graph_batches.get(data) for data in graphs}
        if rank := distributed.get_rank():  # from here on, the ranks draw different numbers
            torch.manual_seed(torch.initial_seed() + rank)
        batches = prefetch_results(self._make_train_batch, plan, self.num_workers)
        for index, step in enumerate(track_progress(plan, "this epoch")):
            batch = next(batches)
            num_examples = batch.data.num_examples if step.is_active else 0
            yield TrainingStep((index + 0.5) / len(plan), batch, num_examples)

    def _make_train_batch(self, step: PlannedStep) -> Batch:
        data, dropout = step.make_data(), self.spec.edge_dropout
        if step.seed is not None:
            batch = self._sample_batch(data, self.fanouts, step.seed, dropout)
            for block in batch.graphs if self.num_workers else ():
                block.build_structures(self.spec.encoder.structures)
            return batch
        if dropout:
            is_kept = torch.rand(data.graph.num_edges) >= dropout
            data = replace(data, graph=data.graph.select_edges(is_kept))
        batch = self._graph_batches.get(data) or self.make_batch(data)
        if data in self._graph_batches:
            self._graph_batches[data] = batch
        return batch

    def iter_embeddings(
        self, graphs: Sequence[GraphData], cache: bool = False
    ) -> Iterator[tuple[Tensor, GraphData]]:
        """Yield the last layer's embeddings for this rank's examples, in order, with their data.

        With ``cache``, exact batches are kept for the next call on the same ``graphs``.
        """
        encoder = self.spec.encoder
        if not self._needs_layerwise(graphs):
            for batch in self._iter_batches(graphs, cache):
                yield encoder.compute_embeddings(batch), batch.data
            return
        for data in graphs:
            embeddings = infer_layerwise(encoder, self.fetcher, data)
            is_alone = distributed.get_world_size() == 1
            if (shard := data if is_alone else self.spec.task.shard_examples(data)) is not None:
                yield embeddings, shard

    def get_diagnostic_batch(self, graphs: Sequence[GraphData]) -> Batch:
        """Return the batch on which rank 0 measures the model, the same on every call."""
        if not self._needs_layerwise(graphs):
            return next(self._iter_batches(graphs, cache=True))
        assert graphs[0].output_nodes is not None
        examples = NodeExamples(graphs[0].output_nodes[: self.batch_size])
        return self._sample_batch(graphs[0].with_examples(examples), self.fanouts, seed=0)

    def _needs_layerwise(self, graphs: Sequence[GraphData]) -> bool:
        if self.batch_size is None or self.samples_in_evaluation or not self.fanouts:
            return False
        return not all(is_single_chunk(self.spec.encoder, data.graph) for data in graphs)

    def _iter_batches(self, graphs: Sequence[GraphData], cache: bool) -> Iterator[Batch]:
        """Sampled batches are never cached: together they are many times the size of the graph."""
        if cache and not self.samples_in_evaluation:
            if tuple(graphs) not in self._split_batches:
                self._split_batches[tuple(graphs)] = list(self._iter_batches(graphs, False))
            return iter(self._split_batches[tuple(graphs)])
        batch_size = self.batch_size if self.samples_in_evaluation else None
        steps = self.planner.plan_evaluation(graphs, batch_size)
        return (self.make_batch(step()) for step in track_progress(steps, "running the model"))


def _count_device_bytes(data: GraphData) -> int:
    """Count the features, and the edges in CSC and CSR order."""
    features = sum(x.values.nbytes if isinstance(x, SparseRows) else x.nbytes for x in data.x)
    return features + 16 * data.graph.num_edges
