"""Decides which training labels, node embeddings and held-out edges a trained model receives."""

from gnnrun.diagnostics import emit_info, emit_warning
from gnnrun.errors import ConfigError, DataError
from gnnrun.inference.leakage_filter import LeakageFilter
from gnnrun.storage.features import to_dense
from gnnrun.storage.graph_data import Dataset, GraphData


class InferenceInputPolicy:
    """Decided once for ``dataset``. It then also applies to any subgraph, and to added rows.

    ``use_held_out`` adds the edges that the data marks val or test to the input graph.
    """

    def __init__(
        self, dataset: Dataset, leakage_filter: LeakageFilter, use_held_out: bool = False
    ) -> None:
        self.leakage_filter, self.use_held_out = leakage_filter, use_held_out
        self.transductive_inputs = leakage_filter.sources.experiment.model.encoder.known
        self.is_transductive = dataset.schema.has_embeddings or self.transductive_inputs is not None
        _report_new_nodes(dataset)
        is_other_graph = self.is_transductive and not leakage_filter.is_training_graph(dataset)
        if is_other_graph and self.transductive_inputs is not None:
            self.transductive_inputs = None
            emit_warning(
                "training_nodes_not_recognised",
                "These nodes are not recognised as the training nodes, so the model uses only "
                "their features and edges. If their ids name the same nodes, set same_graph=true.",
                "same_graph",
            )

    def validate_options(self, dataset: Dataset) -> None:
        """Raise `ConfigError` for an option that can't change the predictions for ``dataset``."""
        if self.leakage_filter.same_graph is not None and not self.is_transductive:
            raise ConfigError(
                "same_graph= has no effect here: this model stores no node's embedding or label."
            )
        has_held_out = any(data.held_out is not None for data in dataset.graphs)
        if self.use_held_out and not has_held_out:
            raise ConfigError("use_held_out=true has no effect: no link is marked val or test.")
        if has_held_out and not self.use_held_out:
            emit_info(
                "held_out_links_hidden",
                "Links that are marked val or test are hidden from the model, as in training, and "
                "may be proposed. use_held_out=true adds them to its input.",
                "use_held_out",
            )

    def mark_training_nodes(self, dataset: Dataset) -> Dataset:
        """Return ``dataset`` with each node's index among the training nodes, if it is used."""
        inputs = self.transductive_inputs
        return dataset if inputs is None else inputs.match_nodes(dataset)

    def get_input_graphs(self, dataset: Dataset) -> list[GraphData]:
        """Return each graph of ``dataset`` once, as the model receives it for prediction."""
        if dataset.schema.edges.labels and self.leakage_filter.has_stored_fingerprint:
            dataset = self.leakage_filter.mask_held_out_labels(dataset)
        graphs = self.mark_training_nodes(dataset).graphs
        return [data.with_held_out_edges() for data in graphs] if self.use_held_out else graphs


def _report_new_nodes(dataset: Dataset) -> None:
    """Warn about nodes that lack a learned embedding. Raise `DataError` if most nodes lack one."""
    schema, graphs = dataset.schema, dataset.graphs
    types = [index for index, t in enumerate(schema.node_types) if t.vectors and not t.width]
    count = sum(int((to_dense(data.x[index]) < 0).sum()) for data in graphs for index in types)
    total = sum(data.num_nodes for data in graphs)
    message = f"{count:,} of {total:,} nodes are new, and have no learned embedding."
    if 2 * count > total:
        raise DataError(message, f"For another graph, train with {schema.inductive_settings}.")
    if count:
        emit_warning("new_nodes", f"{message} They are scored from their links.")
