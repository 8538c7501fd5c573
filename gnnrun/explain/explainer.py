"""Validates the options of ``explain``, and produces its table or its page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import torch
from torch import Tensor

from gnnrun.config.schema import validate_value
from gnnrun.diagnostics import collect_diagnostics, emit_diagnostics
from gnnrun.errors import ConfigError, suggest_names
from gnnrun.explain.formatter import ExplanationFormatter
from gnnrun.explain.labels import explain_edge_label, explain_label, get_node_example
from gnnrun.explain.layer_weights import LayerWeights
from gnnrun.explain.links import explain_link
from gnnrun.explain.occlusion import Explanation
from gnnrun.explain.weights_page import build_page_data, select_default_nodes
from gnnrun.inference.node_names import NodeNames
from gnnrun.inference.pages import render_template
from gnnrun.inference.predictor import Predictor
from gnnrun.io.lookup import find_indices
from gnnrun.sampling.prediction_time import mask_future_of_target
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.output_columns import get_node_ids
from gnnrun.tasks import EdgeTask, NodeTask

ExplanationMethod = Literal["attention", "relations", "removal"]


@dataclass(frozen=True)
class Explainer:
    """Explains one link or edge (``src`` and ``dst``), one ``node``, or all nodes of ``graphs``."""

    predictor: Predictor
    graphs: Sequence[GraphData]
    names: NodeNames | None
    node: str | None = None
    type: str | None = None
    in_graph: str | None = None
    label: str | None = None
    src: str | None = None
    dst: str | None = None
    relation: str | None = None

    def __post_init__(self) -> None:
        if (self.src is None) != (self.dst is None):
            raise ConfigError("A link needs both src= and dst=.")
        for option in ("node", "type"):
            if self.src is not None and getattr(self, option) is not None:
                raise ConfigError(f"{option}= has no effect beside src= and dst=. Leave one out.")
        if self.src is None and self.relation is not None:
            raise ConfigError("relation= has no effect without src= and dst=.")
        if self.label is not None and self.predictor.schema.labels is None:
            raise ConfigError("label= has no effect: this run predicts no label.")
        if self.label is not None and self.node is None and self.src is None:
            raise ConfigError("label= has no effect without node=, or src= and dst=.")

    def to_table(self, method: ExplanationMethod | None) -> pa.Table:
        """Return the table of ``method``: by default the weights, or else a node's occlusions."""
        needs_occlusion = self.src is not None or self.label is not None
        if needs_occlusion and method not in (None, "removal"):
            raise ConfigError(f"what={method} is for a node's weights. Leave it out here.")
        method = validate_value("what", method, ExplanationMethod | None)
        if method != "removal" and not needs_occlusion:
            weights = [LayerWeights(self.predictor, *pair) for pair in self._select_targets()]
            if weights[0] or method or self.node is None:
                table = pa.concat_tables([of_graph.to_table(method) for of_graph in weights])
                return table if self.names is None else self.names.add_name_columns(table)
        return self._create_formatter().to_table()

    def to_html(self) -> str:
        """Return a page with the occlusions and then the weights, as far as each exists."""
        predictor, occlusion, page_data, needs_occlusion = self.predictor, None, None, True
        if self.src is None:
            data, node = self._select_targets()[0]
            needs_occlusion = node is not None and bool(
                self.label or get_node_example(predictor, data, node)
            )
            targets = select_default_nodes(predictor, data) if node is None else node
            if weights := LayerWeights(predictor, data, targets):
                page_data = build_page_data(predictor, weights, targets, self.names)
            elif not needs_occlusion:
                raise weights.create_error()
        if needs_occlusion:
            with collect_diagnostics() as diagnostics:
                occlusion = self._create_formatter().to_template_context() | {"notes": diagnostics}
            emit_diagnostics(diagnostics)
        template = "explain/weights.html" if page_data else "explain/occlusion_page.html"
        return render_template(template, data=page_data, occlusion=occlusion)

    def _create_formatter(self) -> ExplanationFormatter:
        return ExplanationFormatter(self._explain_by_occlusion(), self.predictor.schema, self.names)

    def _explain_by_occlusion(self) -> Explanation:
        if self.src is not None and self.dst is not None:
            arguments = self.predictor, self._select_graphs(), self.src, self.dst, self.relation
            if isinstance(self.predictor.model.task, EdgeTask):
                return explain_edge_label(*arguments, self.label)
            return explain_link(*arguments)
        data, node = self._select_targets()[0]
        if node is None:
            raise ConfigError("what=removal explains one prediction. Give node=, or src= and dst=.")
        if (example := get_node_example(self.predictor, data, node)) is None:
            raise ConfigError(
                "This run predicts nothing for that node, so there is no score to explain by "
                "removal. For a link or an edge, give src= and dst=."
            )
        return explain_label(self.predictor, example, self.label)

    def _select_graphs(self) -> list[GraphData]:
        if graphs := [data for data in self.graphs if self.in_graph in (None, data.name)]:
            return graphs
        hint = suggest_names(self.in_graph, [str(data.name) for data in self.graphs])
        raise ConfigError(f"There is no graph {self.in_graph!r}. {hint}")

    def _select_targets(self) -> list[tuple[GraphData, Tensor | None]]:
        """Return the graphs to explain, each with its [1] target node, or None for all nodes."""
        schema, targets = self.predictor.schema, list[tuple[GraphData, Tensor | None]]()
        for data in self._select_graphs():
            targets += [(data, None)] if self.node is None else self._find_nodes(data)
        if not targets:
            of_type = f" of type {self.type!r}" if self.type else ""
            raise ConfigError(f"There is no node {self.node!r}{of_type}.")
        if self.node is not None and len(targets) > 1:
            raise ConfigError(
                f"{len(targets)} nodes have the id {self.node!r}. Say which with type= or graph=."
            )
        if not isinstance(self.predictor.model.task, NodeTask):
            return targets
        return [(mask_future_of_target(data, node, schema), node) for data, node in targets]

    def _find_nodes(self, data: GraphData) -> list[tuple[GraphData, Tensor | None]]:
        has_id = find_indices(get_node_ids(data), [str(self.node).strip()]) >= 0
        types = [node_type.name for node_type in self.predictor.schema.node_types]
        nodes = torch.from_numpy(has_id).nonzero()
        return [(data, n) for n in nodes if self.type in (None, types[int(data.get_node_types(n))])]
