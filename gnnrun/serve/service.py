"""Answers requests from a run and the graphs that it keeps in memory, one request at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import torch
from pydantic import BaseModel
from torch import Tensor

from gnnrun.diagnostics import collect_diagnostics, format_diagnostics
from gnnrun.errors import ConfigError, DataError
from gnnrun.inference.incremental import IncrementalEncoder
from gnnrun.inference.input_policy import InferenceInputPolicy
from gnnrun.inference.predictor import Predictor
from gnnrun.preprocessing.settings import File, TableSettings, get_role_column, read_query_table
from gnnrun.preprocessing.tables.node_index import NodeIndex, get_query_ids
from gnnrun.preprocessing.tables.pipeline import TransformResult
from gnnrun.sampling.prediction_time import (
    group_by_prediction_time,
    keep_prediction_time,
    select_prediction_time,
)
from gnnrun.serve.api_models import create_request_model, create_response_model
from gnnrun.serve.request import Request, build_table
from gnnrun.serve.request_tables import RequestTables
from gnnrun.serve.row_schema import RequestSchema
from gnnrun.serve.table_cache import TableCache
from gnnrun.storage.edge_examples import EdgeList
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.storage.output_columns import get_node_ids
from gnnrun.storage.overlay_store import GraphDelta
from gnnrun.tasks import GraphTask, LinkTask, NodeTask
from gnnrun.tasks.link.lookup import get_endpoint_range, resolve_endpoints, select_relations
from gnnrun.tasks.task import PredictOptions


class Service:
    """Answers by running ``predictor`` on the stored graphs, joined with a request's new rows.

    Subclasses add what is particular to a task, and its shortcuts.

    Args:
        predictor: The trained model.
        dataset: The graphs to serve.
        tables: The tables that ``dataset`` was built from; None if it is built in.
        policy: The model's further inputs.
        settings: How to read a request's rows.
        at: The default of a request's ``at``.
    """

    query_fields: tuple[str, ...] = ("pairs",)  # the fields of `Request` that the task reads
    relation_names: Sequence[str] = ()  # of the links that can be predicted

    def __init__(
        self,
        predictor: Predictor,
        dataset: Dataset,
        tables: TransformResult | None,
        policy: InferenceInputPolicy,
        settings: TableSettings,
        at: object = None,
    ) -> None:
        self.predictor, self.schema, self.policy = predictor, predictor.schema, policy
        self.settings, self.at, self.full_graphs = settings, at, policy.get_input_graphs(dataset)
        self.graphs = select_prediction_time(self.full_graphs, self.schema, at)
        self.cache = TableCache(tables, predictor, settings.check_ranges) if tables else None
        with collect_diagnostics():
            self._output_columns = self._warm_up().schema
        schemas = RequestSchema(predictor.transformer, settings, tables.tables if tables else None)
        fields = {*self.query_fields, *(("nodes", "edges") if tables else ())}
        unused_fields = Request.model_fields.keys() - fields - {"at"}
        self.request_model = create_request_model(schemas, self.relation_names, unused_fields)

    @property
    def response_model(self) -> type[BaseModel]:
        """Describes the result of `answer`."""
        return create_response_model(self._output_columns, self.schema)

    def answer(self, body: bytes | str | Mapping[str, Any]) -> dict[str, Any]:
        """Return the rows that ``predict`` would write for the request ``body``: JSON or a dict.

        Diagnostics may quote the request, so they are returned and never logged.

        Raises:
            UserError: The request is not valid.
        """
        request = self.request_model.parse_body(body)
        try:
            with collect_diagnostics() as diagnostics:
                has_rows = bool(request.nodes or request.edges)
                new = RequestTables(request, self.cache.tables) if self.cache and has_rows else None
                response = {"predictions": self._predict_request(request, new).to_pylist()}
        except DataError as error:
            raise DataError(error.message) from None  # a client can't act on advice about settings
        return response | (format_diagnostics(diagnostics) if diagnostics else {})

    def _warm_up(self) -> pa.Table:
        """Return a prediction, so that the first request finds every kernel loaded."""
        for data in self.graphs:
            if (edges := data.edge_list) is not None and len(edges.row_index):
                first = EdgeList(edges.edges.take(torch.arange(1)), edges.row_index[:1], {})
                return self.predictor.predict([replace(data, edge_list=first)], PredictOptions())
        return pa.table({})

    def _predict_request(self, request: Request, new: RequestTables | None) -> pa.Table:
        options = self._get_options(request, new)
        return self.predictor.predict(self._get_graphs(request, new), options)

    def _get_options(self, request: Request, new: RequestTables | None) -> PredictOptions:
        options = PredictOptions(k=request.k, by=request.by, relation=request.relation)
        table_kind: Any = "pairs" if request.pairs else "queries"
        if table_kind not in self.query_fields and not request.pairs:
            raise ConfigError("This run labels edges. Give pairs: rows with src and dst.")
        if rows := request.pairs or request.queries:
            entry = File(build_table(table_kind, dict(enumerate(rows))))
            table = read_query_table(entry, self.settings, table_kind)
        elif request.ids:
            table = request.build_id_table()
        elif new is not None and new.node_tables:
            table = new.to_queries(self._get_query_types(request), request.by)
        else:
            raise ConfigError("Say what to predict, with ids, queries or pairs.")
        if request.pairs:
            return replace(options, pairs=table, settings=self.settings)
        return replace(options, queries=table)

    def _get_query_types(self, request: Request) -> Sequence[str]:
        """Return the node types that ``request`` can ask about."""
        labelled = self.schema.labels.types if self.schema.labels else ()
        return labelled or [node_type.name for node_type in self.schema.node_types]

    def _get_graphs(self, request: Request, new: RequestTables | None) -> list[GraphData]:
        """Return the stored graphs with the ``new`` rows, at the time of ``request``."""
        at, graphs = self.at if request.at is None else request.at, self.full_graphs
        if new is not None and self.cache is not None:
            graphs = self.policy.get_input_graphs(self.cache.join_graphs(new))
            if at is None:
                return [keep_prediction_time(g, self.graphs[0], self.schema) for g in graphs]
        elif request.at is None:
            return self.graphs
        return select_prediction_time(graphs, self.schema, at)


class LinkService(Service):
    """Computes the node embeddings of each stored graph once."""

    query_fields = ("ids", "type", "queries", "pairs", "k", "by", "relation")

    def _warm_up(self) -> pa.Table:
        self._outputs: dict[str | None, tuple[Tensor, Tensor]] = {}  # by the graph's name
        self.relation_names = [self.schema.relation_names[r] for r in self._select_relations(None)]
        for data in self.graphs:
            for relation, name in zip(
                self._select_relations(None), self.relation_names, strict=True
            ):
                if nodes := get_endpoint_range(data, self.schema, relation, "src"):
                    ids = Request(ids=[get_node_ids(data)[nodes.start].as_py()]).build_id_table()
                    options = PredictOptions(queries=ids, relation=name)
                    return self.predictor.predict([data], options, self._encode_with_cache)
        return pa.table({})

    def _select_relations(self, name: str | None) -> list[int]:
        assert isinstance(self.predictor.model.task, LinkTask)
        return select_relations(name, self.schema, self.predictor.model.task.target_relation_mask)

    def _get_query_types(self, request: Request) -> Sequence[str]:
        relations = [self.schema.relations[r] for r in self._select_relations(request.relation)]
        return sorted({getattr(relation, f"{request.by}_type") for relation in relations})

    def _predict_request(self, request: Request, new: RequestTables | None) -> pa.Table:
        options, graphs = self._get_options(request, new), self._get_graphs(request, new)
        if new is None:
            encode = self._encode_with_cache if request.at is None else None
            return self.predictor.predict(graphs, options, encode)
        # Queries that are linked to later rows are answered as of those rows, and no others are.
        field, table = ("pairs", options.pairs) if request.pairs else ("queries", options.queries)
        assert table is not None
        columns = {end: end for end in ("src", "dst") if get_role_column(table, end) is not None}
        if not request.pairs and len(columns) != 1:
            columns = {request.by: columns.get(request.by, "id")}
        relations = self._select_relations(request.relation)
        resolved = resolve_endpoints(table, columns, graphs, self.schema, relations)
        groups = group_by_prediction_time(graphs, resolved.graph, resolved.nodes)
        tables = [
            self.predictor.predict(
                at_time, replace(options, **dict[str, Any]({field: table.take_rows(i.numpy())}))
            )
            for i, at_time in groups
        ]
        order = torch.cat([indices for indices, _ in groups]).argsort().numpy()
        return pa.concat_tables(tables).take(order) if request.pairs else pa.concat_tables(tables)

    def _encode_with_cache(
        self, graphs: Sequence[GraphData]
    ) -> Iterator[tuple[Tensor, Tensor, GraphData]]:
        (data,) = graphs
        if data.name not in self._outputs:
            ((embeddings, out, _),) = self.predictor.encode(graphs)
            self._outputs[data.name] = embeddings, out
        yield *self._outputs[data.name], data


class NodeService(Service):
    """Predicts every stored node once. New rows are handled incrementally, if the model allows."""

    query_fields = ("ids", "type", "queries")
    incremental: IncrementalEncoder | None = None

    def _warm_up(self) -> pa.Table:
        predictor, encoder = self.predictor, self.predictor.model.encoder
        self.predictions = predictor.predict(self.graphs, PredictOptions()).combine_chunks()
        self.index = NodeIndex(self.predictions)
        is_local = IncrementalEncoder.supports_loader(predictor.loader)
        if is_local and encoder.device.type == "cpu" and self.cache and self.cache.has_one_graph:
            # In the first half of the layers, a change reaches fewer nodes than an output needs.
            cached_layer_count = max(0, len(encoder.layers) // 2 - 1)
            with predictor.use_inference_mode():
                self.incremental = IncrementalEncoder(
                    predictor.loader, self.graphs[0], cached_layer_count
                )
            (first,) = self.predictions.slice(0, 1).to_pylist()
            request = Request(ids=[first["id"]], type=first.get("type"))
            self._predict_request(request, RequestTables(request, self.cache.tables))
        return self.predictions

    def _predict_request(self, request: Request, new: RequestTables | None) -> pa.Table:
        predictor, options = self.predictor, self._get_options(request, new)
        predictor.validate_options(options)
        assert options.queries is not None
        if new is None and request.at is None:
            return self.predictions.take(self.index.find_rows(options.queries))
        if not (new and self.cache and (incremental := self.incremental)) or request.at is not None:
            return predictor.predict(self._get_graphs(request, new), options)
        dataset, node_index, changed = self.cache.join_locally(new, options.queries)
        (data,) = self.policy.get_input_graphs(dataset)
        delta = GraphDelta(predictor.loader.fetcher.get_store(data), node_index, changed)

        def encode_delta(graphs: Sequence[GraphData]) -> Iterator[tuple[Tensor, Tensor, GraphData]]:
            embeddings = incremental.compute_embeddings(graphs[0], delta)
            yield embeddings, predictor.model.encoder.head(embeddings), graphs[0]

        return predictor.predict([data], options, encode_delta)


class GraphService(Service):
    """Predicts every stored graph once. New rows are joined only to the graphs that they name."""

    query_fields = ("ids", "queries")

    def _warm_up(self) -> pa.Table:
        self.predictions = self.predictor.predict(self.graphs, PredictOptions()).combine_chunks()
        self.index = NodeIndex(pa.table({"id": self.predictions["graph"]}))
        return self.predictions

    def _predict_request(self, request: Request, new: RequestTables | None) -> pa.Table:
        if unused := request.model_fields_set & {"pairs", "type", "k", "by", "relation"}:
            raise ConfigError(f"{min(unused)}= has no effect on a run with task=graph.")
        columns = [get_role_column(t, "graph") for t in new.tables] if new else []
        changed = [*dict.fromkeys(n for c in columns if c is not None for n in c.to_pylist())]
        queried: list[Any] = [row.get("graph", row.get("id")) for row in request.queries]
        ids = request.ids or queried or changed
        if not ids or None in ids:
            raise ConfigError("Say which graphs to predict, with ids or with a column 'graph'.")
        queries = Request.model_construct(ids=ids).build_id_table()
        names, predictions, index = get_query_ids(queries), self.predictions, self.index
        if new is not None or request.at is not None:
            selected = {*changed, *names.to_pylist()}
            if new is not None and self.cache is not None:
                graphs = self.policy.get_input_graphs(self.cache.join_graphs(new, list(selected)))
            else:
                graphs = [data for data in self.full_graphs if data.name in selected] or self.graphs
            graphs = select_prediction_time(
                graphs, self.schema, self.at if request.at is None else request.at
            )
            predictions = self.predictor.predict(graphs, PredictOptions())
            index = NodeIndex(pa.table({"id": predictions["graph"]}))
        is_unknown = [name not in index for name in names.to_pylist()]
        queries.raise_on_invalid_rows(is_unknown, names, "there is no graph {}.")
        return predictions.take(index.find_rows(queries))


def create_service(predictor: Predictor, *arguments: Any) -> Service:
    """Return the `Service` for the task of ``predictor``, built with the further ``arguments``."""
    classes = {NodeTask: NodeService, LinkTask: LinkService, GraphTask: GraphService}
    matches = (
        service for task, service in classes.items() if isinstance(predictor.model.task, task)
    )
    return next(matches, Service)(predictor, *arguments)
