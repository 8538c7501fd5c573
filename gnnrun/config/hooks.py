"""Calls the hooks through which each component describes its settings.

A hook is a method of a config dataclass, or a static method of a layer, task or loader. It receives
the component's settings and the context by parameter name, and returns a dictionary of dotted keys.
"""

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gnnrun.config.schema import Component, Config, Provenance
from gnnrun.errors import ConfigError
from gnnrun.preprocessing.dataset_statistics import DatasetStatistics
from gnnrun.sampling.time_settings import find_inactive_time_settings
from gnnrun.storage.graph_data import Dataset
from gnnrun.system.dotted import contains_key, flatten_dict, format_setting


def resolve_auto_settings(config: Config, dataset: Dataset) -> Config:
    """Return ``config`` with a value for each of its ``auto_keys``, chosen for ``dataset``.

    Neither the seed nor a held-out label affects the result. Each component sees the choices of
    those before it, and may override them.
    """
    auto_keys = config.auto_keys
    context = {
        "auto_keys": auto_keys,
        "statistics": DatasetStatistics(
            dataset, getattr(config.task.target, "needs_labels", False)
        ),
        "use_fixed_values": config.run.recipe == "fixed" or config.encoder.is_bare,
        "supports_embeddings": not config.runs_by_query
        and config.dataset.settings.get("featureless") != "structure",
    }
    config = replace(config, auto_keys=())
    for name in ("encoder", "trainer", "task", "layer", "loader") if auto_keys else ():
        values = _call_hook(config, getattr(config, name), "resolve_auto_settings", **context)
        if resolved := {key: value for key, value in values.items() if key in auto_keys}:
            config = config.with_values(resolved)
    return config


def find_inactive_settings(config: Config, dataset: Dataset | None = None) -> dict[str, str]:
    """Map each dotted key that has no effect under ``config`` to the reason.

    With ``dataset``, which must hold the task's examples, include those that it makes inactive.
    """
    inactive = (
        {**dataset.inactive_settings, **find_inactive_time_settings(dataset)} if dataset else {}
    )
    for name in ("trainer", "task", "layer", "encoder", "dataset", "loader", "wandb"):
        component = getattr(config, name)
        if dataset:
            inactive |= _call_hook(config, component, "find_inactive_on_dataset", dataset=dataset)
        inactive |= _call_hook(config, component, "find_inactive_settings")
    return inactive


def validate_active_settings(
    configs: Sequence[Config],
    dataset: Dataset | None = None,
    searched_keys: Collection[str] = (),
) -> None:
    """Raise `ConfigError` for a setting that the user changed and that none of ``configs`` uses.

    A key in ``searched_keys`` counts as changed. ``dataset`` is as for `find_inactive_settings`.
    """
    jobs = [(c, flatten_dict(c.to_dict()), find_inactive_settings(c, dataset)) for c in configs]
    active_keys = {key for _, values, inactive in jobs for key in values if key not in inactive}
    for config, values, inactive in jobs:
        reasons = {key: reason for key, reason in inactive.items() if key not in active_keys}
        for key in reasons.keys() & set(searched_keys):
            raise ConfigError(f"Searching {key} has no effect on any trial.", reasons[key], key)
        reject_changed_settings(values, config.provenance, reasons)


def reject_changed_settings(
    values: Mapping[str, Any], provenance: Provenance, reasons: Mapping[str, str]
) -> None:
    """Raise `ConfigError` for a key of ``reasons`` that was typed, and differs from its default."""
    for key, reason in reasons.items():
        is_typed = key in values and contains_key(provenance.typed_keys, key)
        if is_typed and provenance.get_defaults().get(key, ...) != values[key]:
            raise ConfigError(f"{key}={format_setting(values[key])} has no effect.", reason, key)


def _call_hook(config: Config, owner: Any, name: str, **context: Any) -> dict[str, Any]:
    """Call the hook ``name`` of a dataclass or a `Component`, if it has one."""
    loader = config.loader.settings
    batch_size = loader.get("batch_size") if "fanout" in loader else None
    context |= {"encoder": config.encoder, "sampled_batch_size": batch_size}
    if isinstance(owner, Component):
        settings_type = getattr(owner.target, "settings", None)
        context = owner.settings | context
        owner = settings_type(**owner.settings) if settings_type else owner.target
    hook: Any = getattr(owner, name, lambda: {})
    parameter_names = inspect.signature(hook).parameters
    if parameter_names.keys() - context.keys():
        return {}  # inherited by a user's subclass that lacks those settings
    return hook(**{parameter: context[parameter] for parameter in parameter_names})
