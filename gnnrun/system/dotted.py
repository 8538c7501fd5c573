"""Nested settings under dotted keys, such as ``trainer.lr``."""

import copy
from collections.abc import Collection, Mapping
from typing import Any


def flatten_dict(nested: Mapping[str, Any], separator: str = ".") -> dict[str, Any]:
    """Return ``{"a": {"b": 1}}`` as ``{"a.b": 1}``, with ``separator`` between the keys."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}{separator}{k}": v for k, v in flatten_dict(value, separator).items()}
        else:
            flat[key] = value
    return flat


def with_values(nested: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a deep copy of ``nested`` in which each dotted key of ``values`` is set."""
    updated = copy.deepcopy(dict(nested))
    for key, value in values.items():
        *parents, name = key.split(".")
        section = updated
        for parent in parents:
            section = section.setdefault(parent, {})
        section[name] = copy.deepcopy(value)
    return updated


def contains_key(keys: Collection[str], key: str) -> bool:
    """Return whether the dotted ``key`` is one of ``keys``, or is nested under one."""
    return f"{key}.".startswith(tuple(f"{parent}." for parent in keys))


def describe_differences(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> str:
    """Describe the first four settings that differ; return an empty string if none does."""
    old, new = flatten_dict(stored), flatten_dict(requested)
    keys = [key for key in sorted(old.keys() | new.keys()) if old.get(key) != new.get(key)]
    return "; ".join(f"{key}={old.get(key)} there, {new.get(key)} here" for key in keys[:4])


def format_setting(value: Any) -> str:
    """Return ``value`` as it is typed on the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(format_setting, value))}]"
    return (
        str(value).lower() if isinstance(value, bool) else "null" if value is None else str(value)
    )
