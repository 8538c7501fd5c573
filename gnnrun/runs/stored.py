"""Reads the config and the manifest of a run or sweep directory. It does not import torch."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

import pydantic
import safetensors
import yaml

from gnnrun.errors import RunError, truncate_list
from gnnrun.runs.migrations import FORMAT, migrate_sweep

CONFIG, MANIFEST = "config.yaml", "run.json"
SWEEP = "sweep.json"  # marks a sweep directory, which contains runs and is not one

# Where a run is stored and mirrored may change when it is resumed.
MUTABLE_SECTIONS = ("run_dir", "wandb")

get_type_adapter: Callable[[Any], pydantic.TypeAdapter[Any]] = cache(pydantic.TypeAdapter)


class _StoredComponent(TypedDict):
    name: str | None
    _target_: str


class _StoredConfig(TypedDict):
    """What every format stores. ``recipe`` is written last, so a truncated file lacks it."""

    seed: int
    dataset: _StoredComponent
    model: _StoredComponent
    task: _StoredComponent
    loader: _StoredComponent
    trainer: dict[str, Any]
    recipe: str


class _StoredSweep(TypedDict):
    metric: str
    identity: dict[str, Any]
    trials: list[dict[str, Any]]
    best: dict[str, Any] | None


def contains_run(directory: Path) -> bool:
    """Return whether a run has started in ``directory``."""
    return (directory / MANIFEST).exists() and (directory / CONFIG).exists()


def read_versioned(directory: Path, name: str) -> dict[str, Any]:
    """Return ``run.json`` or ``sweep.json`` unmigrated. Raise `RunError` for a later format."""
    with translate_read_errors(directory, name) as path:
        stored = json.loads(path.read_bytes())
        if stored["format"] not in range(1, FORMAT + 1):
            raise RunError(
                f"{path} has format {stored['format']}, and this gnnrun reads formats up to "
                f"{FORMAT}.",
                "Upgrade gnnrun.",
            )
        return stored


def read_config(directory: Path) -> dict[str, Any]:
    """Return a run's config unmigrated. Reading it interpolates and instantiates nothing."""
    with translate_read_errors(directory, CONFIG) as path:
        config = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return validate_record(config, _StoredConfig)


def read_sweep(directory: Path) -> dict[str, Any] | None:
    """Return the migrated ``sweep.json`` of ``directory``; None if it holds no sweep."""
    if not (directory / SWEEP).exists():
        return None
    with translate_read_errors(directory, SWEEP):
        return migrate_sweep(validate_record(read_versioned(directory, SWEEP), _StoredSweep))


def validate_record(record: Any, required_keys: type) -> dict[str, Any]:
    """Return ``record`` unchanged, after checking it against the TypedDict ``required_keys``."""
    get_type_adapter(required_keys).validate_python(record, strict=True)
    return record


@contextmanager
def translate_read_errors(directory: Path, name: str) -> Iterator[Path]:
    """Yield the path of the file ``name``. Raise `RunError` if it proves missing or damaged."""
    path = directory / name
    try:
        yield path
    except (FileNotFoundError, NotADirectoryError):
        advice = "Is it a trained run's directory?"
        if (directory / SWEEP).exists():
            advice = "It is a sweep; its final runs are under best/."
        elif runs := sorted(str(run) for run in directory.glob("*/") if contains_run(run)):
            advice = f"It holds these runs: {truncate_list(runs, 5)}."
        raise RunError(f"{directory} has no {name}.", advice) from None
    except pydantic.ValidationError as error:
        detail = error.errors()[0]
        key = ".".join(map(str, detail["loc"])) or "content"
        raise RunError(f"{path} is damaged: {key}: {detail['msg']}.") from None
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        yaml.YAMLError,
        safetensors.SafetensorError,
    ) as error:
        cause = (
            f"it lacks {error}." if isinstance(error, KeyError) else " ".join(str(error).split())
        )
        raise RunError(f"{path} is damaged: {cause}") from None
