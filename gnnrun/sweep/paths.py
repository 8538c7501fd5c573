"""The data set settings that name files."""

from collections.abc import Callable
from typing import Any

PATH_KEYS = "nodes", "edges", "examples", "folder", "text_model"


def map_paths(dataset: dict[str, Any], convert: Callable[[str], str]) -> dict[str, Any]:
    """Return a copy of the config section ``dataset``, with ``convert`` applied to each path."""

    def map_value(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(map_value, value))
        if isinstance(value, dict) and "path" in value:
            return value | {"path": map_value(value["path"])}
        return convert(value) if isinstance(value, str) else value

    return {key: map_value(value) if key in PATH_KEYS else value for key, value in dataset.items()}
