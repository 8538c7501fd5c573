"""Every step from a command to its validated `Config`."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gnnrun.config.compose import (
    ConfigDirectory,
    compose_config,
    compose_defaults,
    has_time,
    list_user_file_keys,
)
from gnnrun.config.overrides import as_overrides, get_override_key, get_setting_keys
from gnnrun.errors import ConfigError
from gnnrun.runs.stored import SWEEP, contains_run

if TYPE_CHECKING:
    from gnnrun.config.schema import Config, Provenance


def load_config(
    overrides: Mapping[str, Any] | Sequence[str] = (),
    config_dir: ConfigDirectory = None,
    config_name: str = "config",
    dataset: Mapping[str, Any] | None = None,
) -> "Config":
    """Compose and validate the config of one run.

    ``overrides`` are as on the command line, or a mapping. ``config_dir`` holds the user's YAML
    files, and ``config_name`` is the primary one. ``dataset`` is merged into that section as is.
    """
    overrides = as_overrides(overrides)
    reject_hydra_settings(overrides)
    if has_time(dataset or {}) and "loader" not in map(get_override_key, overrides):
        overrides = ["loader=temporal", *overrides]
    values = compose_config(overrides, config_dir, config_name)
    values["dataset"] |= dataset or {}

    # These import torch, which a mistyped key need not wait for.
    from gnnrun.config.hooks import validate_active_settings
    from gnnrun.config.schema import parse_config

    config = parse_config(values, trace_provenance(values, overrides, config_dir, config_name))
    validate_active_settings([config])
    return config


def trace_provenance(
    values: Mapping[str, Any],
    overrides: Sequence[str],
    config_dir: ConfigDirectory,
    config_name: str,
) -> "Provenance":
    """Return which of the composed ``values`` came from ``overrides`` or from ``config_dir``."""
    from gnnrun.config.schema import Provenance

    typed_keys = get_setting_keys(overrides)
    run_directory = Path(str(values["run_dir"])).expanduser()
    is_resumed = values["run_dir"] and (
        contains_run(run_directory) or (run_directory / SWEEP).exists()
    )
    # A W&B agent's run is one job of many, and a command that started a run must resume it.
    accepts_inactive = is_resumed or "WANDB_SWEEP_ID" in os.environ
    return Provenance(
        () if accepts_inactive else typed_keys,
        [*typed_keys, *list_user_file_keys(config_dir, config_name)],
        partial(compose_defaults, overrides, config_dir, config_name),
    )


def reject_hydra_settings(overrides: Sequence[str]) -> None:
    """Raise `ConfigError` for an override under ``hydra``, which only ``-m`` reads."""
    for key in map(get_override_key, overrides):
        if key.startswith(("hydra.", "hydra/")) and key != "hydra.searchpath":
            advice = "Hydra's launchers need -m, and run_dir names the directory."
            raise ConfigError(f"{key} has no effect.", advice, key)
