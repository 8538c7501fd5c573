"""Quotes ``key=value`` overrides for Hydra's grammar, so that users need not."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from gnnrun.config.groups import GROUPS
from gnnrun.errors import ConfigError
from gnnrun.system.dotted import flatten_dict

# Paths and names from the user's data are strings: `007` stays `007`, and `[a]` is not a list.
PATH_KEYS = {"run_dir", "dataset.nodes", "dataset.edges", "dataset.examples", "dataset.folder"}
TEXT_KEYS = {
    *(f"dataset.{key}" for key in ("src_type", "dst_type", "text_model")),
    *(f"sweep.{key}" for key in ("storage", "name", "export")),
    *(f"wandb.{key}" for key in ("project", "entity", "group", "name")),
    "task.relation",
}
# Their values are looked up in the data, where "None" may be a relation or a label.
DATA_VALUE_KEYS = {"task.relation", "dataset.unlabelled"}
# These take one string, or a list of strings in brackets.
LIST_KEYS = {
    *(f"dataset.{key}" for key in ("nodes", "edges", "examples", "node_header", "edge_header")),
    *(f"dataset.{key}" for key in ("label", "unlabelled", "include", "exclude")),
    *(f"dataset.{key}" for key in ("numeric", "categorical", "text", "tags")),
    "wandb.tags",
}


def quote_override(override: str, grid: bool = False) -> str:
    """Return ``override`` in Hydra's grammar. With ``grid``, commas separate values."""
    if override.startswith("~"):
        return override
    prefixed_key, equals, value = override.partition("=")
    key = get_override_key(override)
    if not equals or not key:
        raise ConfigError(f"Expected key=value, and got {override!r}.", "See --help.")
    if value == "null" or (value == "None" and key not in DATA_VALUE_KEYS):  # as W&B prints null
        return f"{prefixed_key}=null"
    delimiters = value[:1] + value[-1:]
    if key in LIST_KEYS and delimiters == "[]":
        return f"{prefixed_key}={_quote_list(value)}"
    allow_sweep = grid and key != "run_dir"
    may_be_grammar = not _is_text(key) or delimiters in ("''", '""')
    if may_be_grammar and _can_parse(value, allow_sweep):
        return override
    values = value.split(",") if allow_sweep else [value]
    return f"{prefixed_key}={','.join(_quote_value(key, text) for text in values)}"


def _quote_list(text: str) -> str:
    if re.search(r"""[\[,]\s*['"{\[]""", text):  # its items are quoted or nested already
        return text
    items = [item.strip() for item in text[1:-1].split(",")]
    return f"[{','.join(quote_string(item) for item in items if item)}]"


def _quote_value(key: str, text: str) -> str:
    if key in PATH_KEYS:
        return quote_string(os.path.expanduser(text))
    return text if not _is_text(key) and _can_parse(text, allow_sweep=False) else quote_string(text)


def get_override_key(override: str) -> str:
    """Return the dotted key of ``override``, without Hydra's prefixes."""
    return override.partition("=")[0].lstrip("+~")


def get_setting_keys(overrides: Sequence[str]) -> list[str]:
    """Return the dotted keys that ``overrides`` set, other than config groups and Hydra's."""
    keys = map(get_override_key, overrides)
    return [key for key in keys if key not in GROUPS and not key.startswith(("hydra.", "hydra/"))]


def quote_string(text: str) -> str:
    """Return ``text`` as a string literal of Hydra's grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def as_overrides(config: Mapping[str, Any] | Sequence[str]) -> list[str]:
    """Return ``config`` as overrides. A mapping may be nested or have dotted keys."""
    if not isinstance(config, Mapping):
        return [config] if isinstance(config, str) else list(config)
    return [
        f"{key}={value if key in GROUPS else _format_value(value)}"
        for key, value in flatten_dict(config).items()
    ]


def _format_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_format_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_format_value, value))}]"
    if isinstance(value, str | os.PathLike):
        return quote_string(os.fspath(value))
    return "null" if value is None else str(value)


def parse_override(quoted: str) -> Override:
    """Parse the override ``quoted``, or raise `ConfigError`."""
    try:
        return OverridesParser.create().parse_override(quoted)
    except HydraException as error:
        raise ConfigError(f"Can't read {quoted}: {str(error).splitlines()[0]}") from None


def parse_list(text: str) -> Any:
    """Parse ``text``, a list in brackets whose paths and names need no quotes."""
    return parse_override(quote_override(f"dataset.nodes={text}")).value()


def is_sweep(override: str) -> bool:
    """Return whether ``override`` has several values or an interval. A string never has."""
    return (
        not _is_text(get_override_key(override))
        and parse_override(quote_override(override, grid=True)).is_sweep_override()
    )


def _is_text(key: str) -> bool:
    return key in PATH_KEYS | LIST_KEYS | TEXT_KEYS or key.startswith("dataset.columns.")


def _can_parse(value: str, allow_sweep: bool) -> bool:
    """Return whether Hydra parses ``value`` unquoted: as one value, or a sweep if allowed."""
    try:
        return not parse_override(f"key={value}").is_sweep_override() or allow_sweep
    except ConfigError:
        return False
