"""Composes the YAML files with Hydra, and translates its errors into one line."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from gnnrun.config.groups import (
    COMPONENTS,
    CONFIG_DIR,
    GRID_HINT,
    GROUPS,
    check_user_dir,
    list_choices,
)
from gnnrun.config.hydra_state import preserve_hydra_state
from gnnrun.config.overrides import get_override_key, quote_override, quote_string
from gnnrun.errors import ConfigError, suggest_names
from gnnrun.system.dotted import flatten_dict

ConfigDirectory = str | Path | None


def compose_config(
    overrides: Sequence[str] = (),
    config_dir: ConfigDirectory = None,
    name: str = "config",
    sweep: bool = False,
) -> dict[str, Any]:
    """Return the interpolated settings for ``overrides``, which are as the user typed them.

    ``config_dir`` holds the user's YAML files, and ``name`` is the primary one. The ``sweep``
    section is included only with ``sweep``. Each component's section gains its choice's ``name``.
    """
    quoted = [quote_override(override) for override in overrides]
    if not sweep and any(re.match(r"\+*sweep[.=]", override) for override in quoted):
        raise ConfigError("Settings under sweep are for: python -m gnnrun sweep ...")
    with translate_hydra_errors(quoted, config_dir, name):
        config = _compose_with_loader(quoted, config_dir, name)
        sections = _drop_sections(config, "hydra", *(() if sweep else ["sweep"]))
        values: Any = OmegaConf.to_container(sections, resolve=True, throw_on_missing=True)
    choices = config.hydra.runtime.choices
    for group in COMPONENTS:
        if not isinstance(values.get(group), dict):
            raise ConfigError(f"The config has no {group} section.")
        values[group] = {"name": choices.get(group), **values[group]}
    if choices.get("recipe") == "paper":
        recipe = "-".join(values[group]["name"] for group in ("model", "dataset", "task"))
        if recipe not in (recipes := list_choices("recipe/paper", config_dir)):
            message = f"There is no recipe=paper for {recipe}, only for {', '.join(recipes)}."
            raise ConfigError(message, setting="recipe")
    if sweep and "sweep" not in values:  # a user's primary file need not have one
        values["sweep"] = compose_config(sweep=True)["sweep"]
    return values


def compose_defaults(
    overrides: Sequence[str], config_dir: ConfigDirectory, name: str
) -> dict[str, Any]:
    """Return each dotted key's value in the files, for the groups that ``overrides`` choose."""
    groups = [override for override in overrides if get_override_key(override) in GROUPS]
    with translate_hydra_errors((), config_dir):
        config = _drop_sections(_compose_files(groups, config_dir, name), "hydra")
        values: Any = OmegaConf.to_container(config, resolve=True)
    return flatten_dict(values)


def list_user_files(config_dir: ConfigDirectory, name: str) -> list[Path]:
    """Return the YAML files in ``config_dir`` that composing the primary file ``name`` may read."""
    patterns = [f"{name}.yaml", *(f"{group}/**/*.yaml" for group in (*GROUPS, "space"))]
    return [path for glob in patterns for path in Path(config_dir).glob(glob)] if config_dir else []


def list_user_file_keys(config_dir: ConfigDirectory, name: str) -> list[str]:
    """Return the dotted keys that `list_user_files` may set, in the global package or a group's."""
    keys = []
    for path in list_user_files(config_dir, name):
        with suppress(yaml.YAMLError, AttributeError):  # an unused file may be invalid or empty
            file_keys = flatten_dict(yaml.safe_load(path.read_bytes()))
            keys += [*file_keys, *(f"{path.parent.name}.{key}" for key in file_keys)]
    return keys


def has_time(dataset: Mapping[str, Any]) -> bool:
    """Return whether the ``dataset`` section, or a file entry in it, names a time column."""
    lists = [dataset.get(key) for key in ("nodes", "edges", "examples")]
    entries = [entry for value in lists if isinstance(value, Sequence) for entry in value]
    roles = [entry.get("columns") for entry in (dataset, *entries) if isinstance(entry, Mapping)]
    return any(isinstance(r, Mapping) and r.get("time") not in (None, "", "auto") for r in roles)


def _compose_with_loader(
    quoted: Sequence[str], config_dir: ConfigDirectory, name: str
) -> DictConfig:
    """Compose with the temporal loader as the default one, if the data has a time column."""
    keys = list(map(get_override_key, quoted))
    others = [o for o, key in zip(quoted, keys, strict=True) if not key.startswith("loader.")]
    config = _compose_files(others, config_dir, name)
    dataset, has_loader_settings = config.get("dataset") or {}, len(others) < len(quoted)
    # Only the data can resolve `auto`. But loader=full has no settings, so these imply a time.
    implies_time = (
        has_loader_settings and OmegaConf.select(config, "dataset.columns.time") == "auto"
    )
    is_default = "loader" not in keys and config.hydra.runtime.choices.get("loader") == "full"
    if is_default and (implies_time or has_time(dataset)):
        return _compose_files(["loader=temporal", *quoted], config_dir, name)
    return _compose_files(quoted, config_dir, name) if has_loader_settings else config


def _compose_files(quoted: Sequence[str], config_dir: ConfigDirectory, name: str) -> DictConfig:
    primary = CONFIG_DIR  # the directory that holds the file `name`
    if config_dir is not None:
        secondary = Path(config_dir).resolve()
        if name != "config":
            primary, secondary = secondary, primary
        quoted = [*quoted, f"hydra.searchpath=[{quote_string(f'file://{secondary}')}]"]
    with preserve_hydra_state(), hydra.initialize_config_dir(str(primary), version_base="1.3"):
        return hydra.compose(name, list(quoted), return_hydra_config=True)


def _drop_sections(config: DictConfig, *sections: str) -> DictConfig:
    return OmegaConf.masked_copy(config, [str(key) for key in config if key not in sections])


@contextmanager
def translate_hydra_errors(
    quoted: Sequence[str], config_dir: ConfigDirectory, name: str = "config"
) -> Iterator[None]:
    """Raise `ConfigError` for an error in composing the overrides ``quoted``."""
    if config_dir is not None:
        check_user_dir(Path(config_dir))
    try:
        yield
    except MissingMandatoryValue as error:
        raise ConfigError(f"{error.full_key} must be set.", setting=error.full_key) from None
    except MissingConfigException as error:
        group, _, choice = (error.missing_cfg_file or "").rpartition("/")
        if group not in GROUPS:
            raise ConfigError(str(error).splitlines()[0]) from None
        advice = suggest_names(choice, list_choices(group, config_dir), max_count=30)
        message = f"There is no {group}={choice}."
        raise ConfigError(message, GRID_HINT if "," in choice else advice, group) from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        # Hydra's exception has no field for the key.
        if match := re.match(r"Could not override '([^']+)'", str(error)):
            advice = _suggest_key(match[1], quoted, config_dir, name)
            raise ConfigError(f"There is no setting {match[1]}.", advice, match[1]) from None
        raise ConfigError(" ".join(str(error).split("full_key")[0].split())) from None


def _suggest_key(key: str, quoted: Sequence[str], config_dir: ConfigDirectory, name: str) -> str:
    if key in GROUPS:
        return f"This config file has no choice of {key}; its {key} section is fixed."
    chooses_dataset = any(get_override_key(override) == "dataset" for override in quoted)
    is_table_key = key.startswith(("dataset.edges", "dataset.label", "dataset.columns"))
    if is_table_key and not chooses_dataset and name == "config":
        return "To read your files, add dataset=tables."
    first_values = [override.split(",")[0] for override in quoted]
    known_keys = [*compose_defaults(first_values, config_dir, name), *GROUPS]
    # `epochs=3` most likely means `trainer.epochs=3`, although the strings differ much.
    matches = [other for other in known_keys if other.split(".")[-1] == key.split(".")[-1]]
    advice = (
        f"Did you mean {' or '.join(matches)}?" if matches else suggest_names(key, known_keys, 60)
    )
    return advice + (f" If your config files omit it, type +{key}=..." if config_dir else "")
