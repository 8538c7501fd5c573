"""Define `File`, an entry of ``dataset.nodes``, ``dataset.edges`` or ``dataset.examples``."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import pydantic


def _replace_null_time(names: Any) -> Any:
    has_null_time = isinstance(names, dict) and names.get("time", "") is None
    return names | {"time": ""} if has_null_time else names


# The column name of each role. Only the time may be null, which is stored as "".
RoleNames = Annotated[dict[str, str], pydantic.BeforeValidator(_replace_null_time)]


@pydantic.with_config(extra="forbid", coerce_numbers_to_str=True)
@dataclass(frozen=True)
class File:
    """One table. A type, relation or split given here applies to all of its rows."""

    path: Any  # or a data frame
    type: str | None = None
    relation: str | None = None
    src_type: str | None = None
    dst_type: str | None = None
    directed: bool | None = None
    columns: RoleNames = field(default_factory=dict)
    keys: dict[str, str] | None = None  # each foreign key's column, and the type that it references
    header: str | list[str] | None = None  # the column names, if the file has none
    split: str | None = None
    encoding: str | None = None
    sheet: str | None = None  # of a workbook; or a zip archive's file, or a database's table
    implied_split: str | None = None  # from the file name; a split column takes precedence
    trained_on: bool | None = None  # set where a trained run reads its training table again

    def to_config(self) -> dict[str, Any]:
        """Return the fields that are set, as a config stores them. A data frame has no path."""
        fields = {key: value for key, value in vars(self).items() if value is not None}
        return fields | {"path": str(self.path) if isinstance(self.path, str | Path) else None}
