"""The task that predicts labels of edges."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import torch
from pydantic import Field
from torch import Tensor, nn

from gnnrun.diagnostics import emit_warning
from gnnrun.errors import DataError
from gnnrun.graph.indexing import compute_pair_keys
from gnnrun.models.base import BaseEncoder
from gnnrun.models.config import NO_DROPOUT
from gnnrun.preprocessing.dataset_statistics import DatasetStatistics
from gnnrun.preprocessing.tables.edge_queries import REVERSED_COLUMN, with_query_edges
from gnnrun.sampling import label_masking
from gnnrun.sampling.prediction_examples import drop_future_edge_rows
from gnnrun.storage.edge_examples import EdgeExamples, EdgeList
from gnnrun.storage.graph_data import Batch, Dataset, GraphData
from gnnrun.storage.output_columns import build_graph_column, build_node_columns
from gnnrun.storage.schema import Schema
from gnnrun.storage.times import build_time_column
from gnnrun.system.bounds import Fraction, Rate
from gnnrun.tasks.edge.head import EdgeHead
from gnnrun.tasks.labelled import LabelledTask
from gnnrun.tasks.link.lookup import resolve_endpoints
from gnnrun.tasks.task import Encode, PredictOptions

MASK_ALL_PROBABILITY = 0.1  # that a training step has no label as an input, as on a new table
ROW_INDEX_COLUMN = "\0row"  # sorts the predictions into the order of the user's table


class EdgeTask(LabelledTask):
    """Other edges' training labels are inputs, if ``hear_labels`` is set.

    An epoch divides the training edges into ``steps_per_epoch`` folds. Each step masks the labels
    of one fold and predicts them from the others, as evaluation does.
    """

    level, example_type = "edge", EdgeExamples
    predict_options = ("embeddings", "pairs")
    max_step_examples = 2**16

    def __init__(
        self,
        schema: Schema,
        hidden: int,
        hear_labels: bool = True,
        steps_per_epoch: Annotated[int, Field(ge=2)] = 5,
        label_smoothing: Rate = 0.0,
        calibrate: bool = True,
        precision: Fraction | None = None,
        recall: Fraction | None = None,
    ) -> None:
        super().__init__(schema, label_smoothing, calibrate, precision, recall)
        self.out_dim, self.uses_labels, self.min_steps = hidden, hear_labels, steps_per_epoch
        self.head = EdgeHead(schema, hidden, self.labels.width)

    @staticmethod
    def resolve_auto_settings(
        statistics: DatasetStatistics, use_fixed_values: bool
    ) -> dict[str, Any]:
        """Return the ``auto`` values for edge labels."""
        if statistics.has_separate_neighborhoods:
            return {}
        has_only_embeddings = all(t.vectors for t in statistics.dataset.schema.node_types)
        # The head's factorization does most of the work, and wider embeddings memorize the labels.
        small_model = NO_DROPOUT | {
            "model.block": "plain",
            "model.layers": 1,
            "model.hidden": 8,
            "model.standardize": False,
            "trainer.optimizer": "adamw",
            "trainer.lr": 0.01,
            "trainer.weight_decay": 0.3,
        }
        is_small = has_only_embeddings and not use_fixed_values
        return {"trainer.epochs": 80} | (small_model if is_small else {})

    def attach_encoder(self, encoder: BaseEncoder) -> None:
        """Add pair features to the head, unless ``encoder`` uses no edges."""
        super().attach_encoder(encoder)
        if encoder.uses_edge_features or encoder.structures:
            self.head.enable_pair_features()

    def compute_logits(self, out: Tensor, data: GraphData) -> Tensor:
        return self.head(out, data)

    def embed_examples(self, hidden: Tensor, out: Tensor, data: GraphData) -> Tensor:
        return self.head.compute_embeddings(out, data)

    def compute_batch_loss(self, encoder: nn.Module, batch: Batch) -> Tensor:
        loss, factors = super().compute_batch_loss(encoder, batch), self.head.factors
        if factors is None:
            return loss
        # The loss is a mean over the training labels. A squared error is 2σ² times a loss in nats.
        counts, label_type = self.labels.counts, self.label_schema.kind
        num_labels = counts[0].sum() if label_type == "class" else counts.sum()
        unit = 2 * loss.detach() if label_type == "number" else 1.0
        penalty = unit * factors.compute_kl_divergence() / num_labels
        return loss + (penalty - penalty.detach())  # the logged value excludes the penalty

    def prepare(self, dataset: Dataset) -> Dataset:
        dataset = super().prepare(dataset)
        mask = label_masking.drop_example_labels if self.uses_labels else label_masking.drop_labels
        train = dataset.train if self.uses_labels else map(mask, dataset.train)
        return dataset.with_splits(
            {"train": train, "val": map(mask, dataset.val), "test": map(mask, dataset.test)}
        )

    def get_example_groups(self, data: GraphData) -> Tensor | None:
        is_merged = data.graph.graph_index is not None
        if is_merged and not label_masking.get_input_label_mask(data).any():
            return None
        src, _, dst = data.get_examples(EdgeExamples).links.T
        return compute_pair_keys(src, dst, data.num_nodes).unique(return_inverse=True)[1]

    def prepare_graph_step(self, data: GraphData, indices: Tensor | None) -> GraphData:
        if indices is None:
            return data
        return _mask_targets(data, indices, indices, float(torch.rand(())))

    def prepare_step(
        self,
        data: GraphData,
        local_indices: Tensor,
        global_indices: Tensor,
        rng: np.random.Generator,
    ) -> GraphData:
        """All ranks mask the same labels, so that they add up to one step."""
        return _mask_targets(data, local_indices, global_indices, rng.random())

    def build_tree_features(self, x: Tensor, data: GraphData, with_neighbours: bool) -> Tensor:
        examples = data.get_examples(EdgeExamples)
        features = [*x[examples.endpoint_index], examples.x, examples.links[:, 1:2]]
        if with_neighbours:
            features.append(label_masking.compute_out_of_fold_aggregates(data, self.schema))
        return torch.cat(features, dim=1)

    def predict(
        self, encode: Encode, graphs: Sequence[GraphData], options: PredictOptions
    ) -> pa.Table:
        """Return a row for each row of the edge tables, or of ``options.pairs``, in their order."""
        if options.pairs is None:
            graphs = list(map(drop_future_edge_rows, graphs))
        else:
            assert options.settings is not None
            pairs = resolve_endpoints(
                options.pairs,
                {"src": "src", "dst": "dst"},
                graphs,
                self.schema,
                self.label_schema.relations,
                "Add a relation or graph column.",
                options.settings.directed is True,
            )
            resolved = pairs.graph, pairs.links, pairs.is_reversed
            graphs = with_query_edges(
                graphs, options.pairs, resolved, self.schema, options.settings
            )
        expects_labels = len(graphs) == 1 and label_masking.allows_label_inputs(self.schema)
        if not self.uses_labels:
            graphs = list(map(label_masking.drop_labels, graphs))
        elif expects_labels and not label_masking.get_input_label_mask(graphs[0]).any():
            message = "The model uses other edges' labels, and these tables have none."
            emit_warning("edge_labels_missing", message)
        table = super().predict(encode, graphs, options)
        return table.sort_by(ROW_INDEX_COLUMN).drop_columns(ROW_INDEX_COLUMN)

    def build_prediction_examples(
        self, graphs: Sequence[GraphData]
    ) -> tuple[list[GraphData], pa.Table]:
        """Divide the edges into folds, each of which is predicted with its labels masked."""
        folds, ids = [], []
        for data in graphs:
            assert data.edge_list is not None
            table = _build_id_table(data, data.edge_list, self.schema)
            listed = data.with_examples(data.edge_list.edges)
            for mask, fold in label_masking.iter_label_folds(listed, self.schema, self.min_steps):
                folds.append(fold)
                ids.append(table.filter(mask.numpy()))
        if not folds:
            raise DataError("These tables have no edge of a relation that the model labels.")
        return folds, pa.concat_tables(ids)


def _mask_targets(data: GraphData, targets: Tensor, masked: Tensor, uniform: float) -> GraphData:
    """Select the examples ``targets``, and mask the labels of ``masked``, or sometimes all."""
    links = (
        None if uniform < MASK_ALL_PROBABILITY else data.get_examples(EdgeExamples).links[masked]
    )
    return data.select_examples(targets).mask_pair_labels(links)


def _build_id_table(data: GraphData, edge_list: EdgeList, schema: Schema) -> pa.Table:
    """Return the columns that identify each row of ``edge_list`` to the user."""
    src, relation, dst = edge_list.edges.links.T
    columns = edge_list.id_columns | build_graph_column(data, len(src))
    if REVERSED_COLUMN in columns:
        is_reversed = torch.tensor(columns.pop(REVERSED_COLUMN).to_numpy(zero_copy_only=False))
        src, dst = dst.where(is_reversed, src), src.where(is_reversed, dst)
    columns |= build_node_columns(data, schema, src, "src")
    if len(schema.relations) > 1:
        columns["relation"] = pa.array([r.name for r in schema.relations]).take(relation.numpy())
    columns |= build_node_columns(data, schema, dst, "dst")
    columns |= build_time_column(edge_list.edges.time, schema.clock)
    return pa.table(columns | {ROW_INDEX_COLUMN: edge_list.row_index.numpy()})
