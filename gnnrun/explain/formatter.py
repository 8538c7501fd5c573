"""Formats an `Explanation` with the user's names, as a table or as a template's context."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import pyarrow as pa
import torch
from scipy.special import expit

from gnnrun.explain.occlusion import Explanation, Occlusion, OcclusionKind
from gnnrun.inference.node_names import NodeNames, get_display_names
from gnnrun.storage.output_columns import build_graph_column, build_node_columns, build_node_table
from gnnrun.storage.schema import Schema

HEADINGS: dict[OcclusionKind, str] = {
    "path": "The paths that carry the score, each without the edges of those above it",
    "edge": "The edges with the largest effect",
    "all edges": "The edges with the largest effect",
    "edge's column": "The edge's columns",
    "column": "The node's columns",
    "neighbours' column": "The columns of the surrounding nodes",
}
ARROW_FORMATS = {"forward": "—{}→", "backward": "←{}—", "undirected": "—{}—"}
# An occlusion "matters" if it changes a probability, or another score in standard deviations, by:
MIN_PROBABILITY_CHANGE, MIN_STANDARDIZED_CHANGE = 0.05, 0.25


@dataclass(frozen=True)
class DisplayNode:
    name: str
    node_type: int
    is_explained: bool


@dataclass(frozen=True)
class Arrow:
    relation: str
    direction: str  # a key of ARROW_FORMATS


class ExplanationFormatter:
    """Formats ``explanation``. Nodes are shown by their ``names``, or else by their ids."""

    def __init__(self, explanation: Explanation, schema: Schema, names: NodeNames | None) -> None:
        self.explanation, self.schema, data = explanation, schema, explanation.data
        on_paths = (node for occlusion in explanation.occlusions for node in occlusion.nodes)
        nodes = torch.tensor(sorted({*explanation.nodes, *on_paths}))
        texts = get_display_names(build_node_table(data, schema, nodes), names).to_pylist()
        rows = zip(nodes.tolist(), texts, data.get_node_types(nodes).tolist(), strict=True)
        self.nodes = {n: DisplayNode(text, t, n in explanation.nodes) for n, text, t in rows}

    def get_chain(self, occlusion: Occlusion) -> list[DisplayNode | Arrow]:
        """Return the nodes of a path or an edge, with an arrow between consecutive ones."""
        chain: list[DisplayNode | Arrow] = [self.nodes[node] for node in occlusion.nodes[:1]]
        for (_, index, dst), node in zip(occlusion.links, occlusion.nodes[1:], strict=True):
            relation, direction = (
                self.schema.relations[index],
                "forward" if dst == node else "backward",
            )
            arrow = Arrow(relation.name, "undirected" if relation.symmetric else direction)
            chain += [arrow, self.nodes[node]]
        return chain

    def format_occlusion(self, occlusion: Occlusion) -> str:
        """Return what was removed, as one line."""
        text = " ".join(
            ARROW_FORMATS[item.direction].format(item.relation)
            if isinstance(item, Arrow)
            else item.name
            for item in self.get_chain(occlusion)
        )
        suffix = f" ({occlusion.edge_count:,} edges)" if occlusion.edge_count > 1 else ""
        return occlusion.name or text + suffix

    @property
    def subject(self) -> str:
        """The explained node, link or edge, with its label if it has one."""
        explanation, nodes = self.explanation, self.explanation.nodes
        links = [] if explanation.relation is None else [(nodes[0], explanation.relation, nodes[1])]
        subject = self.format_occlusion(Occlusion("edge", explanation.score, nodes, links))
        if explanation.row_name:
            subject += f" ({explanation.row_name})"
        return subject if explanation.label is None else f"{subject}: {explanation.label}"

    @property
    def finding(self) -> str:
        """Whether any single edge or path matters, and the effect of the strongest one."""
        score, std = self.explanation.score, self.explanation.score_std
        occlusions = [item for item in self.explanation.occlusions if item.links]
        if not occlusions:
            return "No single edge changes this score."

        def measure_effect(occlusion: Occlusion) -> float:
            if std is None:
                return abs(expit(score) - expit(occlusion.score)) / MIN_PROBABILITY_CHANGE
            return abs(score - occlusion.score) / (MIN_STANDARDIZED_CHANGE * std or 1)

        top = max(occlusions, key=measure_effect)
        count = sum(measure_effect(occlusion) >= 1 for occlusion in occlusions)
        verdict = f"No single {top.kind} matters much"
        if count:
            verdict = f"Several {top.kind}s matter" if count > 1 else f"One {top.kind} matters"
        change = f"the score changes from {score:.4g} to {top.score:.4g}"
        if std is None:
            change = f"the probability changes from {expit(score):.1%} to {expit(top.score):.1%}"
        return f"{verdict}. Without the strongest, {self.format_occlusion(top)}, {change}."

    def to_table(self) -> pa.Table:
        """Return a row for each occlusion. That of a single edge also has the edge's columns."""
        data, score, occlusions = (
            self.explanation.data,
            self.explanation.score,
            self.explanation.occlusions,
        )
        columns = {
            "explained": pa.repeat(self.subject, len(occlusions)),
            "kind": pa.array([item.kind for item in occlusions], pa.string()),
            "removed": pa.array(map(self.format_occlusion, occlusions), pa.string()),
            "score": pa.repeat(score, len(occlusions)),
            "score_without": pa.array([item.score for item in occlusions], pa.float64()),
            "fall": pa.array([score - item.score for item in occlusions], pa.float64()),
        }
        links = {row: item.links[0] for row, item in enumerate(occlusions) if len(item.links) == 1}
        src, relation, dst = torch.tensor([*links.values()]).long().view(-1, 3).T.contiguous()
        edge_columns = build_node_columns(data, self.schema, src, "src")
        edge_columns |= build_node_columns(data, self.schema, dst, "dst")
        relation_names = pa.array([relation.name for relation in self.schema.relations])
        edge_columns["relation"] = relation_names.take(relation.numpy())
        edge_index = {row: index for index, row in enumerate(links)}
        indices = pa.array(map(edge_index.get, range(len(occlusions))), pa.int64())
        columns |= {name: values.take(indices) for name, values in edge_columns.items()}
        return pa.table(columns | build_graph_column(data, len(occlusions)))

    def to_template_context(self) -> dict[str, Any]:
        """Return the values of `occlusions.html`."""
        explanation, headings = self.explanation, dict(HEADINGS)
        if explanation.relation is not None:
            headings["column"] = "The columns of the two endpoints"
        sections = groupby(explanation.occlusions, lambda occlusion: headings[occlusion.kind])
        node_types = sorted({node.node_type for node in self.nodes.values()})
        return {
            "subject": self.subject,
            "finding": self.finding,
            "score": f"Score {explanation.score:.4g}: {explanation.score_description}",
            "sections": {heading: self._build_rows(list(items)) for heading, items in sections},
            "node_types": {index: self.schema.node_types[index].name for index in node_types},
        }

    def _build_rows(self, occlusions: list[Occlusion]) -> list[dict[str, Any]]:
        """Return one section's rows, whose bars share a scale.

        "all edges" has no bar: its fall would shrink all the others to a few pixels.
        """
        falls = [self.explanation.score - item.score for item in occlusions]
        pairs = list(zip(occlusions, falls, strict=True))
        bar_ends = [0, *(fall for item, fall in pairs if item.kind != "all edges")]
        percent_per_unit = 100 / (max(bar_ends) - min(bar_ends) or 1)
        return [
            {
                "chain": self.get_chain(item),
                "name": item.name,
                "edge_count": item.edge_count,
                "fall": fall,
                "has_bar": item.kind != "all edges",
                "zero_percent": -min(bar_ends) * percent_per_unit,
                "left_percent": (min(fall, 0) - min(bar_ends)) * percent_per_unit,
                "width_percent": abs(fall) * percent_per_unit,
            }
            for item, fall in pairs
        ]
