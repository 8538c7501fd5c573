"""Builds the data set, the model and the loader that a `Config` describes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from gnnrun import ops
from gnnrun.config.hooks import resolve_auto_settings
from gnnrun.config.schema import Config, parse_config, validate_builtin_targets, validate_value
from gnnrun.diagnostics import collect_diagnostics, emit_diagnostics, emit_warning
from gnnrun.errors import ConfigError, DataError, RunError, suggest_names, truncate_list
from gnnrun.loaders import Loader
from gnnrun.loaders.loader import ModelSpec
from gnnrun.models import DGLLayer, Encoder, Layer
from gnnrun.models.inputs import NodeEmbedding
from gnnrun.models.transductive_inputs import count_transductive_nodes
from gnnrun.preprocessing.noise import find_noise_features
from gnnrun.preprocessing.placeholder_features import drop_placeholder_features
from gnnrun.preprocessing.tables.transformer import TableTransformer
from gnnrun.runs.run import LABELS, WEIGHTS, Run
from gnnrun.runs.stored import CONFIG
from gnnrun.sampling.training_view import get_training_view, validate_static_settings
from gnnrun.splits import hide_held_out_nodes
from gnnrun.storage.edge_data import get_edge_input_dim
from gnnrun.storage.graph_data import Dataset
from gnnrun.storage.reverse_edges import get_model_relation_names
from gnnrun.storage.schema import Schema
from gnnrun.system import distributed
from gnnrun.tasks.model import Model
from gnnrun.training.trainer import Trainer


@dataclass(frozen=True)
class Experiment:
    """A model and the loader that feeds it, for any data with one schema."""

    config: Config
    schema: Schema
    model: Model
    loader: Loader

    @staticmethod
    def build(config: Config, schema: Schema, transductive_count: int = 0) -> "Experiment":
        """Build an untrained model for ``schema``, seeded by ``config``.

        ``transductive_count`` is the number of nodes that have an embedding or an input label.
        """
        inverse = config.encoder.inverse
        if inverse is None:  # one direction only for a homogeneous graph and layer
            is_relational = config.layer.has_parameter("num_relations")
            inverse = is_relational or schema.heterogeneous or schema.has_edge_data
        num_relations = len(get_model_relation_names(schema, inverse))

        def make_layer(in_dim: int, out_dim: int, is_output: bool) -> Layer:
            layer = config.layer(
                in_dim,
                out_dim,
                is_output=is_output,
                num_relations=num_relations,
                num_edge_types=num_relations if len(schema.relations) > 1 else 1,
                edge_dim=get_edge_input_dim(schema, inverse),
            )
            return layer if config.adapter is None else DGLLayer(layer, **config.adapter)

        torch.default_generator.manual_seed(config.run.seed)
        task = config.task(schema, config.encoder.hidden, needs_decoder=not config.runs_by_query)
        if config.runs_by_query:
            encoder = config.layer(schema, config.encoder)
        else:
            encoder = Encoder(
                schema, task.out_dim, config.encoder, make_layer, num_relations, transductive_count
            )
        task.attach_encoder(encoder)
        uses_dgl = config.adapter is not None or config.run.backend == "dgl"
        device = ops.find_device(config.run.device, uses_dgl)
        model, edge_dropout = Model(encoder, task).to(device), config.encoder.edge_dropout
        spec = ModelSpec(schema, encoder, task, config.trainer.batch_size, inverse, edge_dropout)
        loader = config.loader(spec)
        uses_nccl = device.type == "cuda" and distributed.get_world_size() > 1
        for embedding in (m for m in encoder.modules() if isinstance(m, NodeEmbedding)):
            embedding.sparse = loader.sparse_updates and not uses_nccl  # NCCL sums only dense ones
        return Experiment(config, schema, model, loader)

    @staticmethod
    def load(directory: str | Path, trust: bool = False, device: str = "auto") -> "Experiment":
        """Load the run in ``directory`` with its best weights, onto ``device``.

        Without ``trust``, raise `RunError` if the run names a class outside gnnrun.
        """
        run, device = Run(directory), validate_value("device", device, ops.DeviceName)
        values = run.config
        if device != "auto" or values.get("device") != "cpu":  # a GPU's run also loads on a CPU
            values["device"] = device
        if not trust:
            validate_builtin_targets(values)
        try:
            config, weights = parse_config(values), run.weights
        except ConfigError as error:
            message = f"Can't use {run.directory / CONFIG}: {error.message}"
            raise RunError(message, error.advice, error.setting) from None
        experiment = Experiment.build(
            config, run.schema, len(weights.get("encoder.known.hashes", ()))
        )
        try:
            experiment.model.load_state_dict(weights | run.labels)
        except RuntimeError:
            files = f"{run.directory / WEIGHTS}" + (f" and {LABELS}" if run.labels else "")
            raise RunError(f"The tensors in {files} don't match the run's {CONFIG}.") from None
        experiment.model.eval()
        return experiment

    def get_metric(self, dataset: Dataset) -> str:
        """Return the metric that ranks runs on ``dataset``: the monitored or the primary one."""
        task, monitor = self.model.task, self.config.trainer.monitor
        if monitor not in ("auto", *task.monitors):
            advice = suggest_names(monitor, ("auto", *task.monitors))
            message = f"trainer.monitor={monitor} is not measured by this task."
            raise ConfigError(message, advice, "trainer.monitor")
        if monitor == task.metrics[0] != task.get_primary_metric(dataset):
            message = f"trainer.monitor={monitor} is undefined on this validation split."
            raise ConfigError(message, setting="trainer.monitor")
        return monitor if monitor in task.metrics else task.get_primary_metric(dataset)

    def build_trainer(self, dataset: Dataset) -> Trainer:
        """Return a trainer that monitors `get_metric` of ``dataset``."""
        metric, config = self.get_metric(dataset), self.config
        return Trainer(self.model, self.loader, config.trainer, metric, config.run.seed)


def load_dataset(config: Config, fitted: Schema | None = None, **replaced: Any) -> Dataset:
    """Load the data set of ``config``, with some settings ``replaced``, and its diagnostics.

    With ``fitted``, a run's schema, tables are transformed as in that run, and nothing is fitted.
    """
    if config.inductive and not getattr(config.task.target, "can_hide_nodes", False):
        raise ConfigError("dataset.inductive=true hides held-out nodes, so it needs task=node.")
    if config.dataset.settings.get("text_model"):
        replaced["text_model_device"] = config.run.device
    component = replace(config.dataset, settings=config.dataset.settings | replaced)
    with collect_diagnostics() as diagnostics:
        dataset = component(
            level=config.level,
            fitted=fitted,
            link_split=config.link_split,
            needs_test=config.trainer.test,
        )
        dataset = hide_held_out_nodes(dataset) if config.inductive else dataset
    return replace(dataset, diagnostics=(*dataset.diagnostics, *diagnostics))


def select_model_inputs(config: Config, dataset: Dataset) -> Dataset:
    """Return ``dataset`` with only the inputs that the model takes."""
    return drop_placeholder_features(dataset) if config.runs_by_query else dataset


def prepare_experiment(config: Config, given: Dataset) -> tuple[Experiment, Dataset]:
    """Return a new model, and ``given`` with the task's examples and any new diagnostics."""
    with collect_diagnostics() as diagnostics:
        emit_diagnostics(given.diagnostics)
        experiment, dataset = _build_for_dataset(config, given)
    return experiment, replace(dataset, diagnostics=tuple(diagnostics))


def _build_for_dataset(config: Config, given: Dataset) -> tuple[Experiment, Dataset]:
    given = select_model_inputs(config, given)
    config = resolve_auto_settings(config, given)
    keys = "drop_noise", "labels", "vectors"
    validate_static_settings(given.schema, {f"model.{k}": getattr(config.encoder, k) for k in keys})
    node_count = count_transductive_nodes(given, config.encoder.labels, config.encoder.vectors)
    experiment = Experiment.build(config, given.schema, node_count)
    dataset = experiment.model.task.prepare(given)
    is_required = {"train": True, "val": bool(given.val), "test": config.trainer.test}
    for split, graphs in dataset.splits.items():
        if is_required[split] and not graphs:
            advice = "Add some, or set trainer.test=false." if split == "test" else None
            raise DataError(f"The {split} split has no example to score.", advice)
    encoder = experiment.model.encoder
    noise = find_noise_features(dataset.train, given.schema) if config.encoder.drop_noise else {}
    views = [get_training_view(data, given.schema) for data in dataset.train]
    encoder.fit_input_statistics(views, experiment.loader.get_message_graph, noise)
    _report_noise_features(noise, given.schema)
    return experiment, encoder.known.match_nodes(dataset) if encoder.known else dataset


def _report_noise_features(noise: dict[int, list[int]], schema: Schema) -> None:
    for index, features in noise.items():
        names, offset = [], 0
        for column in TableTransformer.from_schema(schema).columns[schema.node_types[index].name]:
            dims = [
                f"{column.name}[{f - offset}]" for f in features if 0 <= f - offset < column.width
            ]
            names += [column.name] if 0 < len(dims) == column.width else dims
            offset += column.width
        emit_warning(
            "noise_features_dropped",
            "These features can't be told from noise, and are left out unless "
            f"model.drop_noise=false: {truncate_list(names)}.",
            "model.drop_noise",
        )
