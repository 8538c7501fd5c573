"""`Trained`: what the Python API and the commands can do with a run."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa

from gnnrun.config.experiment import Experiment
from gnnrun.config.schema import validate_value
from gnnrun.diagnostics import collect_diagnostics, emit_diagnostics, format_diagnostics
from gnnrun.errors import DataError
from gnnrun.evaluation.scoring import evaluate, format_scores_with_baseline
from gnnrun.inference.input_policy import InferenceInputPolicy
from gnnrun.inference.leakage_filter import LeakageFilter
from gnnrun.inference.node_names import NodeNames
from gnnrun.inference.predictor import Predictor
from gnnrun.inference.sources import TableSources
from gnnrun.io.graph_objects import convert_graph_to_tables
from gnnrun.preprocessing.settings import File
from gnnrun.runs.run import Run
from gnnrun.sampling.prediction_time import select_prediction_time
from gnnrun.splits.seen_examples import DIAGNOSTIC_CODES
from gnnrun.storage.graph_data import GraphData
from gnnrun.system.bounds import Count
from gnnrun.system.global_state import preserve_global_state
from gnnrun.tasks.task import End, PredictOptions

if TYPE_CHECKING:
    import pandas as pd

    from gnnrun.explain.explainer import Explainer, ExplanationMethod
    from gnnrun.serve.service import Service

AnyTable: TypeAlias = "str | Path | pd.DataFrame | pa.Table | File"
Tables: TypeAlias = "AnyTable | Sequence[AnyTable] | None"


class Trained:
    """The run in ``folder``, with its best weights. `gnnrun.load` describes the arguments.

    The methods share these arguments:

    - ``nodes`` and ``edges``, or a ``graph`` of DGL, PyG or NetworkX: new data. An omitted table is
      read again from where training read it.
    - ``reading``: the ``dataset.*`` settings for new files, such as ``{"columns": {"id": "key"}}``.
    - ``same_graph``: whether ids that the run knows are the same nodes, where that is unclear.
    - ``use_held_out``: whether the links that are marked val or test are inputs.
    - ``at``: in a run with time, only data before this time is used.
    """

    def __init__(
        self,
        folder: str | Path,
        trust: bool = False,
        device: str = "auto",
        allow_unfinished: bool = False,
    ) -> None:
        self.run, self._trust, self._device = Run(folder), trust, device
        self._allow_unfinished = allow_unfinished

    @cached_property
    def experiment(self) -> Experiment:
        """Loaded on first use: of several ranks, only rank 0 is sure to see the run directory."""
        self.run.validate_finished(self._allow_unfinished)
        with preserve_global_state():
            return Experiment.load(self.folder, self._trust, self._device)

    @cached_property
    def predictor(self) -> Predictor:
        experiment, config = self.experiment, self.experiment.config
        components = experiment.model, experiment.loader, experiment.schema
        return Predictor(config.layer.name, *components, config.run.backend, config.run.precision)

    @property
    def folder(self) -> Path:
        """The run directory."""
        return self.run.directory

    @property
    def result(self) -> dict[str, Any] | None:
        """The content of ``result.json``; None until the run has ended."""
        return self.run.result

    @preserve_global_state()
    def evaluate(
        self,
        nodes: Tables = None,
        edges: Tables = None,
        *,
        graph: Any = None,
        reading: dict[str, Any] | None = None,
        same_graph: bool | None = None,
    ) -> dict[str, Any]:
        """Return scores, laid out as in ``result.json``. Tables without a split are ``test``."""
        sources, model = self._get_sources(nodes, edges, graph, reading), self.experiment.model
        leakage_filter = LeakageFilter(sources, same_graph)
        with collect_diagnostics() as diagnostics:
            dataset, _ = sources.load_data(to_score=True)
            emit_diagnostics(dataset.diagnostics)
            dataset = InferenceInputPolicy(dataset, leakage_filter).mark_training_nodes(dataset)
            dataset = leakage_filter.prepare_examples(dataset)
        splits = {"val": dataset.val, "test": dataset.test}
        with self.predictor.use_inference_mode():
            scores = {s: evaluate(model, self.experiment.loader, g) for s, g in splits.items() if g}
        if not scores:
            reasons = [item.message for item in diagnostics if item.code in DIAGNOSTIC_CODES]
            message = "These tables have no example to score that the run has not seen."
            advice = "If they only resemble the training tables, set same_graph=false."
            raise DataError(" ".join([message, *reasons]), advice, "same_graph")
        return {
            "metric": self.experiment.get_metric(dataset),
            **format_scores_with_baseline(scores, model.task, dataset),
            **format_diagnostics(diagnostics),
        }

    def predict(self, nodes: Tables = None, edges: Tables = None, **options: Any) -> "pd.DataFrame":
        """Return `predict_arrow` as a data frame."""
        return self.predict_arrow(nodes, edges, **options).to_pandas()

    @preserve_global_state()
    def predict_arrow(
        self,
        nodes: Tables = None,
        edges: Tables = None,
        *,
        graph: Any = None,
        reading: dict[str, Any] | None = None,
        same_graph: bool | None = None,
        use_held_out: bool = False,
        embeddings: bool = False,
        k: int = 10,
        by: End = "src",
        relation: str | None = None,
        queries: "AnyTable | None" = None,
        pairs: "AnyTable | None" = None,
        names: str | None = None,
        at: Any = None,
    ) -> pa.Table:
        """Return a row for each node, edge or graph; for links, the top ``k`` for each query.

        Args:
            embeddings: Whether to add each example's embedding.
            k: The number of new links for each query node.
            by: Which endpoint of a link the query is.
            relation: Predict only links of this relation.
            queries: A table of the nodes to predict. The default is all nodes.
            pairs: A table of the links to score, or of the edges to label.
            names: A column of the node table to copy beside each id.
        """
        sources = self._get_sources(nodes, edges, graph, reading)
        options = PredictOptions(
            embeddings,
            validate_value("k", k, Count),
            validate_value("by", by, End),
            relation,
            sources.read_queries(queries, "queries"),
            sources.read_queries(pairs, "pairs"),
            None if pairs is None else sources.settings,
        )
        node_names = NodeNames.from_sources(sources, names)
        graphs = self._load_graphs(sources, same_graph, use_held_out, at)
        table = self.predictor.predict(graphs, options)
        return table if node_names is None else node_names.add_name_columns(table)

    @preserve_global_state()
    def service(
        self,
        nodes: Tables = None,
        edges: Tables = None,
        *,
        graph: Any = None,
        reading: dict[str, Any] | None = None,
        same_graph: bool | None = None,
        use_held_out: bool = False,
        at: Any = None,
    ) -> "Service":
        """Load the graph, and return the `Service` whose ``answer`` handles requests."""
        from gnnrun.serve.service import create_service

        sources = self._get_sources(nodes, edges, graph, reading)
        dataset, tables = sources.load_data()
        policy = InferenceInputPolicy(dataset, LeakageFilter(sources, same_graph), use_held_out)
        policy.validate_options(dataset)
        return create_service(self.predictor, dataset, tables, policy, sources.settings, at)

    @preserve_global_state()
    def explain(
        self,
        nodes: Tables = None,
        edges: Tables = None,
        *,
        what: "ExplanationMethod | None" = None,
        **options: Any,
    ) -> "pd.DataFrame":
        """Explain the link from ``src`` to ``dst``, or a ``node``, by the method ``what``.

        ``options`` also takes ``relation``, ``type``, ``label``, ``in_graph`` and ``names``.
        """
        with self.predictor.use_inference_mode():
            return self._build_explainer(nodes, edges, **options).to_table(what).to_pandas()

    @preserve_global_state()
    def explain_page(self, nodes: Tables = None, edges: Tables = None, **options: Any) -> str:
        """Return `explain` as a self-contained HTML page. By default it shows a few nodes."""
        with self.predictor.use_inference_mode():
            return self._build_explainer(nodes, edges, **options).to_html()

    def _build_explainer(
        self,
        nodes: Tables,
        edges: Tables,
        graph: Any = None,
        reading: dict[str, Any] | None = None,
        same_graph: bool | None = None,
        use_held_out: bool = False,
        names: str | None = None,
        at: Any = None,
        **subject: Any,
    ) -> "Explainer":
        from gnnrun.explain.explainer import Explainer

        sources = self._get_sources(nodes, edges, graph, reading)
        graphs = self._load_graphs(sources, same_graph, use_held_out, at)
        return Explainer(self.predictor, graphs, NodeNames.from_sources(sources, names), **subject)

    def _get_sources(
        self, nodes: Tables, edges: Tables, graph: Any, reading: dict[str, Any] | None
    ) -> TableSources:
        if graph is not None:
            nodes, edges = convert_graph_to_tables(graph)
        return TableSources(self.run, self.experiment, nodes, edges, reading or {})

    def _load_graphs(
        self, sources: TableSources, same_graph: bool | None, use_held_out: bool, at: Any = None
    ) -> list[GraphData]:
        """Return the graphs to predict on or to explain."""
        dataset, _ = sources.load_data()
        policy = InferenceInputPolicy(dataset, LeakageFilter(sources, same_graph), use_held_out)
        policy.validate_options(dataset)
        return select_prediction_time(policy.get_input_graphs(dataset), dataset.schema, at)
