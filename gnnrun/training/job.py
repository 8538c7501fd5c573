"""One training job: from a validated config to a finished run directory."""

import logging
import platform
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from importlib import metadata
from typing import Any

import torch

import gnnrun
from gnnrun import ops
from gnnrun.config.experiment import Experiment, load_dataset, prepare_experiment
from gnnrun.config.hooks import find_inactive_settings, validate_active_settings
from gnnrun.config.resume import load_resumed_config
from gnnrun.config.schema import Config
from gnnrun.diagnostics import (
    Diagnostic,
    collect_diagnostics,
    emit_diagnostics,
    emit_warning,
    format_diagnostics,
)
from gnnrun.errors import ConfigError, DataError, RunError, pluralize
from gnnrun.runs.fingerprint import TrainingFingerprint
from gnnrun.runs.run import Run
from gnnrun.runs.stored import MUTABLE_SECTIONS
from gnnrun.splits.seen_examples import drop_seen_examples
from gnnrun.storage.graph_data import Dataset
from gnnrun.storage.schema import Schema
from gnnrun.system import distributed
from gnnrun.system.dotted import describe_differences, flatten_dict, format_setting
from gnnrun.system.patches import DGL_VERSION
from gnnrun.tracking import Tracker
from gnnrun.training.progress import show_progress
from gnnrun.training.trainer import Observer

log = logging.getLogger(__name__)


def train(
    config: Config,
    run: Run,
    dataset: Dataset | None = None,
    observers: Sequence[Observer] = (),
    tables: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Train in ``run``, or resume there from its stored config; return its ``result.json``.

    ``dataset`` replaces the one that ``config`` names, and ``tables`` replaces its files. Each of
    ``observers`` is called with each epoch's record.
    """
    with distributed.join_process_group(), ExitStack() as stack:
        stack.enter_context(ops.translate_memory_errors())
        stored = distributed.broadcast_from_rank0(lambda: _open_run(run, config, stack))
        config, fitted, auto_keys = stored or (config, None, config.auto_keys)
        stack.enter_context(ops.use_backend(config.run.backend, config.run.precision))
        dataset = _load_run_dataset(run, config, fitted, dataset, tables or {})
        experiment, dataset = prepare_experiment(config, dataset)
        config, metric = experiment.config, experiment.get_metric(dataset)
        validate_active_settings([config], dataset)
        _check_ranks_agree(config, dataset)
        diagnostics = _check_model_inputs(experiment, dataset)
        start_run = partial(run.record_start, config.to_dict(), dataset, metric, auto_keys)
        distributed.broadcast_from_rank0(start_run)
        if result := distributed.broadcast_from_rank0(lambda: run.result):
            log.info("This run had already ended.")
            return _raise_if_diverged(result, run)

        dataset = _save_fingerprint(run, experiment, dataset)
        trainer = experiment.build_trainer(dataset)
        if not distributed.is_main_process():
            with collect_diagnostics():  # rank 0 reports them
                return _raise_if_diverged({"metric": metric, **trainer.fit(dataset, run)}, run)
        _log_summary(config, auto_keys, dataset, diagnostics)
        with Tracker(config.wandb, run) as tracker:
            with (
                show_progress(config.trainer.epochs, metric) as show_epoch,
                collect_diagnostics() as fit_diagnostics,
            ):
                outcome = trainer.fit(dataset, run, [tracker.log_epoch, show_epoch, *observers])
            emit_diagnostics(d for d in fit_diagnostics if d.severity == "warning")
            notes = format_diagnostics(diagnostics + fit_diagnostics)
            result = {"metric": metric, **outcome, **notes, **_get_provenance(experiment)}
            run.record_result(result)
            tracker.log_result(result)
            return _raise_if_diverged(result, run)


def _open_run(
    run: Run, config: Config, stack: ExitStack
) -> tuple[Config, Schema, Sequence[str]] | None:
    """Lock ``run`` until ``stack`` closes. If it has started, return what it has stored."""
    stack.enter_context(run.lock())
    stored = (load_resumed_config(config, run), run.schema, run.auto_keys) if run.started else None
    stack.enter_context(run.record_failure())
    return stored


def _load_run_dataset(
    run: Run,
    config: Config,
    fitted: Schema | None,
    given: Dataset | None,
    tables: Mapping[str, Any],
) -> Dataset:
    """Load the data. A resumed run transforms its tables as ``fitted``, and fits nothing again."""
    if fitted is None:
        return given or load_dataset(config, **tables)
    if given is not None and (given.schema == fitted or not given.sources):
        return given
    try:
        return load_dataset(config, fitted, **tables)
    except DataError as error:
        message = f"The data has changed since the run in {run.directory} began. {error.message}"
        raise RunError(message, error.advice, error.setting) from None


def _save_fingerprint(run: Run, experiment: Experiment, dataset: Dataset) -> Dataset:
    """Save the fingerprint of the training examples, and return the data to train on.

    A run that an earlier release started may have had another split. The examples that it was
    trained on then are removed from its test split.
    """
    if dataset.schema.has_embeddings and not dataset.schema.preprocessing:
        return dataset  # such a run accepts no other tables
    current = TrainingFingerprint.from_dataset(dataset)
    stored = TrainingFingerprint.load(distributed.broadcast_from_rank0(lambda: run.fingerprint))
    if stored is not None and not stored.has_same_split(current):
        current = TrainingFingerprint(torch.cat([stored.examples, current.examples]).unique())
        filtered = drop_seen_examples(
            dataset.with_splits({"val": ()}), current, experiment.model.task.with_new_edge_examples
        )
        test = [data for data in filtered.test if data.num_examples]
        dataset = filtered.with_splits({"val": dataset.val, "test": test})
    distributed.broadcast_from_rank0(lambda: run.save_fingerprint(current.to_tensors()))
    return dataset


def _check_ranks_agree(config: Config, dataset: Dataset) -> None:
    """Compare the ranks, since each machine has a separate command and copy of the data."""
    local = {key: value for key, value in config.to_dict().items() if key not in MUTABLE_SECTIONS}
    local["data"] = {
        "digests": [source.digest[:12] for source in dataset.sources],
        "examples": [sum(s.num_examples for s in split) for split in dataset.splits.values()],
    }
    by_rank = distributed.gather_objects([local])
    for rank, other in enumerate(by_rank):
        if changes := describe_differences(other, by_rank[0]):
            raise ConfigError(f"Rank {rank} has another config or data than rank 0 ({changes}).")


def _raise_if_diverged(result: dict[str, Any], run: Run) -> dict[str, Any]:
    if result["status"] == "diverged":
        best = result["best_epoch"]
        kept = f" The best weights, of epoch {best}, are kept in {run.directory}." if best else ""
        message = f"The loss stopped being finite in epoch {result['epochs'] + 1}.{kept}"
        raise RunError(message, "Try a lower trainer.lr, or trainer.clip=1.", "trainer.lr")
    return result


def _log_summary(
    config: Config, auto_keys: Sequence[str], dataset: Dataset, diagnostics: Sequence[Diagnostic]
) -> None:
    """Log the data's size, the warnings, and the resolved ``auto_keys`` that have an effect."""
    graphs = [data.graph for data in dataset.graphs]
    note_count = sum(diagnostic.severity == "info" for diagnostic in diagnostics)
    log.info(
        "Data: %s in %s; %s examples.%s",
        pluralize(sum(graph.num_src for graph in graphs), "node/nodes"),
        pluralize(len(graphs), "graph/graphs"),
        ", ".join(
            f"{sum(data.num_examples for data in split):,} {name}"
            for name, split in dataset.splits.items()
        ),
        f" inspect prints {pluralize(note_count, 'note/notes')} on it." if note_count else "",
    )
    emit_diagnostics(d for d in diagnostics if d.severity == "warning")
    inactive, values = set(find_inactive_settings(config, dataset)), flatten_dict(config.to_dict())
    if not any(node_type.width or node_type.vectors for node_type in dataset.schema.node_types):
        inactive.add("model.input_dropout")  # no node has an input
    if overrides := [f"{k}={format_setting(values[k])}" for k in auto_keys if k not in inactive]:
        log.info("Chosen for this data: %s", " ".join(overrides))


def _check_model_inputs(experiment: Experiment, dataset: Dataset) -> list[Diagnostic]:
    """Check that a step fits the device. Return the diagnostics of the data, loader and model."""
    encoder, name = experiment.model.encoder, experiment.config.layer.name
    memory = ops.get_device_memory(encoder.device)
    with collect_diagnostics() as diagnostics:
        emit_diagnostics(dataset.diagnostics)
        experiment.loader.validate_resources(dataset.train, memory)
        has_weights = any(data.graph.weight is not None for data in dataset.train)
        if has_weights and not encoder.uses_weights:
            message = f"model={name} ignores the edges' weights."
            emit_warning("edge_weights_ignored", message, "model")
        if dataset.schema.edges.features and not encoder.uses_edge_features:
            message = f"The layers of model={name} don't use the edges' features."
            emit_warning("edge_features_ignored", message, "model")
    return diagnostics


def _get_provenance(experiment: Experiment) -> dict[str, Any]:
    libraries = {name: metadata.version(name) for name in ("torch", "numba", "numpy")}
    libraries["dgl"] = DGL_VERSION
    return {
        "parameters": sum(parameter.numel() for parameter in experiment.model.parameters()),
        "device": ops.get_device_name(experiment.model.encoder.device),
        "ranks": distributed.get_world_size(),
        "backend": experiment.config.run.backend,
        "threads": torch.get_num_threads(),
        "versions": {"gnnrun": gnnrun.__version__, "python": platform.python_version()} | libraries,
    }
