"""Compares a repeated command with the config that its run or sweep has stored."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from gnnrun.config.groups import COMPONENTS
from gnnrun.config.schema import Config, parse_config
from gnnrun.diagnostics import emit_warning
from gnnrun.errors import RunError
from gnnrun.runs.migrations import migrate_config
from gnnrun.runs.run import Run
from gnnrun.runs.stored import MUTABLE_SECTIONS
from gnnrun.system.dotted import contains_key, describe_differences, flatten_dict, with_values

# A stored `_target_` can name any code, so the command must name it too.
CHOICE_KEYS = ["recipe", *(f"{g}.{key}" for g in COMPONENTS for key in ("name", "_target_"))]


def load_resumed_config(config: Config, run: Run) -> Config:
    """Return the stored config of ``run``, with the ``run_dir`` and ``wandb`` of ``config``.

    Raise `RunError` if a choice of component or an explicit setting of ``config`` conflicts with
    it. Any other setting keeps its stored value, so a changed default affects no started run.
    """
    requested = migrate_config(config.to_dict(), run.format)
    values = run.config | {section: requested[section] for section in MUTABLE_SECTIONS}
    validate_stored_settings(values, requested, CHOICE_KEYS, run.directory)
    resumed = parse_config(values)
    auto_values = dict.fromkeys(set(run.auto_keys) & set(config.auto_keys), "auto")
    stored = with_values(resumed.to_dict(), auto_values)
    validate_stored_settings(stored, requested, config.provenance.explicit_keys, run.directory)
    if changes := describe_differences(stored, requested):
        message = f"The run keeps its stored settings, which differ from the defaults ({changes})."
        emit_warning("stored_settings_kept", message, "run_dir")
    return resumed


def validate_stored_settings(
    stored: Mapping[str, Any],
    requested: Mapping[str, Any],
    keys: Collection[str] | None,
    directory: Path,
) -> None:
    """Raise `RunError` if ``stored`` and ``requested`` differ at or under ``keys`` (None: all)."""
    selected = (
        {k: v for k, v in flatten_dict(values).items() if keys is None or contains_key(keys, k)}
        for values in (stored, requested)
    )
    if changes := describe_differences(*selected):
        content = "another sweep" if "sweep" in stored else "a run with another config"
        raise RunError(f"{directory} holds {content} ({changes}).", "Choose another run_dir.")
