"""Node classification and regression."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.errors import ConfigError
from gnnrun.graph.indexing import exclude_indices
from gnnrun.preprocessing.tables.node_index import NodeIndex, match_id_spelling
from gnnrun.sampling.prediction_examples import select_prediction_nodes
from gnnrun.sampling.training_view import validate_static_settings
from gnnrun.storage.examples import NodeExamples
from gnnrun.storage.graph_data import Batch, GraphData
from gnnrun.storage.output_columns import build_node_table, with_columns
from gnnrun.storage.schema import Schema
from gnnrun.storage.times import build_time_column
from gnnrun.system import distributed
from gnnrun.system.bounds import Fraction, NonNegative, Positive, Rate
from gnnrun.tasks.labelled import LabelledTask
from gnnrun.tasks.task import Encode, PredictOptions

UNLABELLED_PER_EXAMPLE = 8  # nodes for the consistency loss, in a sampled step


class NodeTask(LabelledTask):
    """The encoder's outputs are the logits.

    ``consistency`` is the weight of a second loss, on nodes with no training label: the prediction
    with dropout should match the one without, whose probabilities are raised to ``sharpness``.
    """

    level, example_type = "node", NodeExamples
    can_hide_nodes = True
    predict_options = ("embeddings", "queries")

    def __init__(
        self,
        schema: Schema,
        hidden: int,
        label_smoothing: Rate = 0.0,
        consistency: NonNegative = 0.0,
        sharpness: Positive = 2.0,
        calibrate: bool = True,
        precision: Fraction | None = None,
        recall: Fraction | None = None,
    ) -> None:
        super().__init__(schema, label_smoothing, calibrate, precision, recall)
        if consistency and self.label_schema.kind != "class":
            raise ConfigError("task.consistency is for labels that are one class each.")
        validate_static_settings(schema, {"task.consistency": consistency})
        self.out_dim, self.consistency, self.sharpness = self.labels.width, consistency, sharpness
        self._unlabelled_nodes: WeakKeyDictionary[GraphData, Tensor] = WeakKeyDictionary()

    @staticmethod
    def find_inactive_settings(consistency: float) -> dict[str, str]:
        """Map each setting that has no effect beside the others to the reason."""
        return {} if consistency else {"task.sharpness": "It needs task.consistency above 0."}

    def build_prediction_examples(
        self, graphs: Sequence[GraphData]
    ) -> tuple[list[GraphData], pa.Table]:
        """Select every node of a type that had labels in training."""
        selected, ids = [], []
        for data in graphs:
            examples = select_prediction_nodes(data, self.schema)
            selected.append(data.with_examples(examples))
            table = build_node_table(data, self.schema, examples.nodes)
            ids.append(with_columns(table, build_time_column(examples.time, self.schema.clock)))
        return selected, pa.concat_tables(ids)

    def predict(
        self, encode: Encode, graphs: Sequence[GraphData], options: PredictOptions
    ) -> pa.Table:
        """With ``options.queries``, return a row for each, computing only their neighbourhoods."""
        if options.queries is None:
            return super().predict(encode, graphs, options)
        graphs, ids = self.build_prediction_examples(graphs)
        query_rows = NodeIndex(ids).find_rows(match_id_spelling(options.queries, ids))
        distinct, inverse = np.unique(query_rows, return_inverse=True)
        is_queried = torch.zeros(len(ids), dtype=torch.bool)
        is_queried[distinct] = True
        masks = zip(graphs, is_queried.split([data.num_examples for data in graphs]), strict=True)
        queried = [data.select_examples(mask) for data, mask in masks if mask.any()]
        table = self.build_prediction_table(encode, queried, ids.take(distinct), options)
        return table.take(inverse)

    def format_node_predictions(self, out: Tensor) -> Sequence[str]:
        return self.labels.format_predictions(out.cpu())

    def _get_unlabelled_nodes(self, data: GraphData) -> Tensor:
        if data not in self._unlabelled_nodes:
            candidates = data.get_labelled_type_nodes(self.schema)
            labelled = data.get_examples(NodeExamples).nodes
            self._unlabelled_nodes[data] = exclude_indices(candidates, labelled)
        return self._unlabelled_nodes[data]

    def prepare_graph_step(self, data: GraphData, indices: Tensor | None) -> GraphData:
        if not self.consistency:
            return data
        return _with_unlabelled(data, self._get_unlabelled_nodes(data))

    def prepare_step(
        self,
        data: GraphData,
        local_indices: Tensor,
        global_indices: Tensor,
        rng: np.random.Generator,
    ) -> GraphData:
        step = data.select_examples(local_indices)
        if not self.consistency:
            return step
        # Equally many for each example, so that a rank has the same fraction of both losses.
        nodes = self._get_unlabelled_nodes(data)
        per_example = min(UNLABELLED_PER_EXAMPLE, len(nodes) // len(global_indices))
        count = per_example * len(global_indices) or len(nodes)
        sampled = nodes[rng.choice(len(nodes), count, replace=False)].view(-1, per_example or 1)
        return _with_unlabelled(step, distributed.shard_items(sampled).flatten())

    def compute_batch_loss(self, encoder: nn.Module, batch: Batch) -> Tensor:
        data, count = batch.data, batch.data.num_examples
        labels, indices = getattr(encoder, "label_inputs", None), batch.context.transductive_index
        if labels is None or indices is None:
            out = encoder(batch)
            loss = self.compute_loss(out[:count], data)
        else:
            targets, mask = labels.sample_targets(batch.output_index[:count], len(indices))
            out = encoder(batch := batch.mask_labels(mask))
            loss = self.compute_loss(ops.take(out, targets), data.select_examples(targets))
        if not self.consistency:
            return loss
        with torch.no_grad():
            probability = encoder.eval()(batch)[count:].softmax(1)
            encoder.train()
            # Dividing by each class's total keeps an early majority class from taking every node.
            totals = distributed.sum_across_ranks(probability.sum(0)).clamp_min(1e-12)
            target = F.normalize(probability.pow(self.sharpness) / totals, p=1, eps=1e-30)
        distance = (out[count:].softmax(1) - target).square().sum() / max(len(target), 1)
        return loss + self.consistency * distance


def _with_unlabelled(data: GraphData, nodes: Tensor) -> GraphData:
    return data.with_examples(replace(data.get_examples(NodeExamples), unlabelled=nodes))
