"""The output of ``predict`` for links: the top k for each query, or the scores of given pairs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from gnnrun.diagnostics import emit_warning
from gnnrun.errors import ConfigError, truncate_list
from gnnrun.io.table import Table
from gnnrun.preprocessing.settings import get_role_column, get_role_key
from gnnrun.splits.link_examples import is_in_graph
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.output_columns import (
    build_embedding_columns,
    build_graph_column,
    build_node_columns,
    build_node_table,
    with_columns,
)
from gnnrun.storage.schema import Schema
from gnnrun.system.progress import track_progress
from gnnrun.tasks.link.baselines import DegreeRanker
from gnnrun.tasks.link.lookup import (
    PAIR_COLUMNS,
    UNKNOWN_NODE,
    get_endpoint_range,
    resolve_endpoints,
    select_relations,
)
from gnnrun.tasks.link.model import LinkModel
from gnnrun.tasks.link.queries import KnownTriplesFilter, Queries
from gnnrun.tasks.link.ranking import split_queries
from gnnrun.tasks.task import Encode, End, PredictOptions

MAX_ROWS = 20_000_000


class ResolvedQueries(NamedTuple):
    """The queries on one graph."""

    relation: Tensor
    node: Tensor
    ids: pa.Array | None = None  # as the table spelled them, for the output of an `UNKNOWN_NODE`


@dataclass(frozen=True)
class LinkPredictor:
    schema: Schema
    build_model: Callable[[Tensor, GraphData], LinkModel]  # from the encoder's outputs
    target_relation_mask: Tensor  # [R] whether the run was trained to predict each relation
    encode: Encode
    graphs: Sequence[GraphData]

    def predict(self, options: PredictOptions) -> pa.Table:
        """Return embeddings, pair scores or top-k lists, as ``options`` request."""
        if options.embeddings:
            _reject_other_options(options, "embeddings")
            return pa.concat_tables(map(self._export_embeddings, self.graphs))
        relations = select_relations(options.relation, self.schema, self.target_relation_mask)
        if options.pairs is not None:
            _reject_other_options(options, "pairs", "relation", "settings")
            is_directed = options.settings is not None and options.settings.directed is True
            return self._score_pairs(options.pairs, relations, is_directed)
        if options.queries is None:
            by, queries = options.by, self._list_all_queries(relations, options.by, options.k)
        else:
            by, queries = self._resolve_queries(options.queries, relations, options.by)
        pairs = zip(self.graphs, queries, strict=True)
        tables = [table for pair in pairs for table in self._predict_top_k(*pair, options.k, by)]
        if not tables:
            raise ConfigError("There is no query to answer.")
        return pa.concat_tables(tables)

    def _encode_graph(self, data: GraphData) -> Tensor:
        ((_, outputs, _),) = self.encode([data])
        return outputs

    def _export_embeddings(self, data: GraphData) -> pa.Table:
        embeddings = self._encode_graph(data).cpu()
        table = build_node_table(data, self.schema, torch.arange(len(embeddings)))
        return with_columns(table, build_embedding_columns(embeddings))

    def _list_all_queries(self, relations: list[int], by: End, k: int) -> Iterator[ResolvedQueries]:
        """Yield for each graph every one of ``relations`` with every node of its end ``by``."""
        ranges = [
            [get_endpoint_range(g, self.schema, r, by) for r in relations] for g in self.graphs
        ]
        row_count = k * sum(len(span) for spans in ranges for span in spans)
        if row_count > MAX_ROWS:
            raise ConfigError(
                f"That is {row_count:,} rows; the limit is {MAX_ROWS:,}. "
                "Narrow it with queries=FILE, relation=NAME or a lower k."
            )
        for spans in ranges:
            sizes = torch.tensor(list(map(len, spans)))
            nodes = torch.cat([torch.arange(span.start, span.stop) for span in spans])
            yield ResolvedQueries(torch.tensor(relations).repeat_interleave(sizes), nodes)

    def _resolve_queries(
        self, table: Table, relations: list[int], by: End
    ) -> tuple[End, Iterator[ResolvedQueries]]:
        """Return the end that ``table`` lists (src, dst, or ``by`` for id), and its queries."""
        role = next(r for r in (by, "src", "dst", "id") if get_role_column(table, r) is not None)
        if role != "id":
            by = "src" if role == "src" else "dst"
        resolved = resolve_endpoints(table, {by: role}, self.graphs, self.schema, relations)
        nodes, ids = resolved.nodes[:, 0], table.columns[get_role_key(role)].combine_chunks()
        if unknown := ids.filter((nodes == UNKNOWN_NODE).numpy()).unique().to_pylist():
            listed = truncate_list(list(map(repr, unknown)))
            message = f"These ids are not in the graph, and get popular nodes: {listed}."
            emit_warning("unknown_query_nodes", message)
        masks = (resolved.graph == index for index in range(len(self.graphs)))
        return by, (
            ResolvedQueries(resolved.relation[m], nodes[m], ids.filter(m.numpy())) for m in masks
        )

    def _predict_top_k(
        self, data: GraphData, resolved: ResolvedQueries, k: int, by: End
    ) -> Iterator[pa.Table]:
        """Yield the ``k`` best candidates of each query that it is not linked to in ``data``."""
        model, triples = self.build_model(self._encode_graph(data), data), data.graph.triples
        known = KnownTriplesFilter(self.schema, triples, data.graph.num_src)
        backward = (~known.symmetric[resolved.relation] & (by == "dst")).long()
        queries = Queries(resolved.node, resolved.relation, backward)
        # A node is its own candidate only in a relation that has self-loops.
        excludes_self = ~torch.isin(queries.relation, triples[triples[:, 0] == triples[:, 2], 1])
        is_cold, popularity = self._is_cold_start(data, queries.node), DegreeRanker(data, known)

        def select_top_k(chunk: Tensor, candidates: range) -> tuple[Tensor, Tensor]:
            batch, is_warm = queries.take(chunk), ~is_cold[chunk]
            scores = (model if is_warm.all() else popularity).score_candidates(batch, candidates)
            if is_warm.any() and not is_warm.all():
                scores[is_warm] = model.score_candidates(batch.take(is_warm), candidates).cpu()
            scores[known.find_filtered(batch, candidates, excludes_self[chunk])] = -torch.inf
            values, columns = scores.topk(min(k, len(candidates)))
            return values.cpu(), columns.cpu() + candidates.start

        for index, candidates in known.group_by_type(queries, data):
            if not candidates:
                continue
            chunks = track_progress(split_queries(model, index, candidates), "proposing links")
            top = [select_top_k(chunk, candidates) for chunk in chunks]
            scores, nodes = map(torch.cat, zip(*top, strict=True))
            row, rank = scores.isfinite().nonzero().T
            query, answers = index[row], nodes[row, rank]
            table = self._format_top_k(data, resolved, query, answers, scores[row, rank], by)
            basis = pa.array(["model", "popularity"]).take(is_cold[query].long().numpy())
            yield with_columns(table, {"rank": pa.array((rank + 1).numpy()), "basis": basis})

    def _is_cold_start(self, data: GraphData, nodes: Tensor) -> Tensor:
        """Return [K] whether each of ``nodes`` is unknown, or has no edge and no feature."""
        has_features = [bool(t.width) and not t.structural for t in self.schema.node_types]
        has_input = torch.tensor(has_features)[
            data.get_node_types(torch.arange(data.graph.num_src))
        ]
        has_input[data.graph.src] = has_input[data.graph.dst] = True
        return (nodes == UNKNOWN_NODE) | ~has_input[nodes]

    def _format_top_k(
        self,
        data: GraphData,
        resolved: ResolvedQueries,
        query: Tensor,
        answers: Tensor,
        scores: Tensor,
        by: End,
    ) -> pa.Table:
        """Return a row for each of ``answers``, whose ``query`` is an index in ``resolved``."""
        nodes, relation = resolved.node[query], resolved.relation[query]
        links = torch.stack([nodes.clamp_min(0), relation, answers], dim=1)
        table = self._format_links(data, links if by == "src" else links.flip(1), scores)
        is_unknown = pa.array((nodes == UNKNOWN_NODE).numpy())
        if resolved.ids is None or not is_unknown.true_count:
            return table
        types = pa.array([getattr(r, f"{by}_type") for r in self.schema.relations])
        ids = pc.if_else(is_unknown, resolved.ids.take(query.numpy()), table[by])
        return with_columns(table, {by: ids, f"{by}_type": types.take(relation.numpy())})

    def _score_pairs(self, table: Table, relations: list[int], is_directed: bool) -> pa.Table:
        """Score each row of ``table``. The output keeps its order and each row's orientation."""
        resolved = resolve_endpoints(
            table, PAIR_COLUMNS, self.graphs, self.schema, relations, is_directed=is_directed
        )
        tables, input_count, all_links = [], 0, resolved.links
        for index, data in enumerate(self.graphs):
            mask = resolved.graph == index
            links = all_links[mask]
            scores = self.build_model(self._encode_graph(data), data).score_links(links).cpu()
            listed = links.flip(1).where(resolved.is_reversed[mask, None], links)
            tables.append(self._format_links(data, listed, scores))
            input_count += int(is_in_graph(data.graph, links).sum())
        if input_count:
            emit_warning(
                "pairs_in_input_graph",
                f"{input_count:,} of these {table.row_count:,} pairs are links of the graph, which "
                "the model receives as input. Their scores do not test it.",
            )
        return pa.concat_tables(tables).take(resolved.graph.argsort(stable=True).argsort().numpy())

    def _format_links(self, data: GraphData, links: Tensor, scores: Tensor) -> pa.Table:
        src, relation, dst = links.T.contiguous()
        names = pa.array([relation.name for relation in self.schema.relations])
        return pa.table(
            build_node_columns(data, self.schema, src, "src")
            | build_node_columns(data, self.schema, dst, "dst")
            | {"relation": names.take(relation.numpy())}
            | build_graph_column(data, len(src))
            | {"score": scores.numpy()}
        )


def _reject_other_options(options: PredictOptions, selected: str, *allowed: str) -> None:
    for option in fields(options):
        is_default = getattr(options, option.name) == option.default
        if not is_default and option.name not in (selected, *allowed):
            raise ConfigError(f"{option.name}= has no effect beside {selected}=. Leave one out.")
