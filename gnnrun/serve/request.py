"""The fields of a request, and the conversion of its rows to tables. No field can name a file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from gnnrun.errors import DataError
from gnnrun.io.formats.arrow import from_arrow, infer_array
from gnnrun.io.table import Table
from gnnrun.preprocessing.settings import get_role_key
from gnnrun.tasks.task import End

MAX_ROWS = 1_000  # in each list of a request
MAX_VALUES = 1_000_000  # in each list: its rows times the union of their columns
MAX_K = 100


def _convert_integral_float(value: Any) -> Any:
    """Many clients write 7 as 7.0. From 2**53 on, a float may have lost digits."""
    is_integral = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_integral else value


Value = str | bool | int | float | list[float] | list[str] | None
Row = dict[Annotated[str, Field(pattern=r"^[^\x00]+$")], Value]
Id = Annotated[str | int, BeforeValidator(_convert_integral_float)]


def _create_list_field(description: str) -> Any:
    return Field(default=[], max_length=MAX_ROWS, description=description)


class Request(BaseModel):
    """One of ids, queries and pairs says what to predict. The default is the new nodes."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    ids: list[Id] = _create_list_field("The nodes or graphs to predict, or to propose links for.")
    type: str | None = Field(default=None, description="The node type of all the ids.")
    queries: list[Row] = _create_list_field("Instead of ids: rows with an id, a type or a graph.")
    at: str | int | float | None = Field(
        default=None, description="Use only data before this time."
    )
    # `create_request_model` narrows these three to the columns of a run.
    pairs: list[Any] = _create_list_field("The links to score, or the edges to label.")
    nodes: list[Any] = _create_list_field("New nodes, with the columns of the training tables.")
    edges: list[Any] = _create_list_field("New edges, with the columns of the training tables.")
    k: int = Field(default=10, ge=1, le=MAX_K, description="The number of links for each query.")
    by: End = Field(default="src", description="Which endpoint of a link the ids are.")
    relation: str | None = Field(default=None, description="The relation of the links.")

    @model_validator(mode="before")
    @classmethod
    def _drop_null_fields(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        return {k: v for k, v in body.items() if v is not None or k not in cls.model_fields}

    @model_validator(mode="after")
    def _validate_queries(self) -> Self:
        if sum(map(bool, (self.ids, self.queries, self.pairs))) > 1:
            raise ValueError("give only one of ids, queries and pairs.")
        if self.type is not None and not self.ids:
            raise ValueError("'type' is only for ids. In nodes and queries, each row has a type.")
        return self

    @classmethod
    def parse_body(cls, body: bytes | str | Mapping[str, Any]) -> Self:
        """Validate ``body``, JSON or a dictionary. A `DataError` names the row and the column."""
        if isinstance(body, Mapping):
            body = json.dumps(dict(body), default=_to_json_value)
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            raise DataError(_format_error(error)) from None

    def build_id_table(self) -> Table:
        """Return ``ids`` as a table of queries."""
        columns = {"id": [str(node_id).strip() for node_id in self.ids]}
        if self.type is not None:
            columns["type"] = columns[f"{self.by}_type"] = [self.type] * len(self.ids)
        arrays = {get_role_key(role): pa.chunked_array([v]) for role, v in columns.items()}
        return Table("ids", arrays, len(self.ids), lambda row: f"ids, row {row + 1}")


def _to_json_value(value: Any) -> Any:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise DataError(f"A request can't contain a {type(value).__name__}. Use lists of dicts.")


def _format_error(error: ValidationError) -> str:
    first = error.errors(include_input=False)[0]
    name, *path = first["loc"] or ("the request",)
    location = f"{name}, row {int(path[0]) + 1}" if path else str(name)
    match first["type"], path:
        case "extra_forbidden", _:
            return (
                f"A request has no field {name!r}. Choose from {', '.join(Request.model_fields)}."
            )
        case "value_error", _:
            return f"{location}: {first['ctx']['error']}"
        case _, []:
            return f"{location}: {first['msg']}."
        case _ if name == "ids":
            return f"{location}: an id is a string or an integer."
        case _, [_] | [_, _, "[key]"]:
            return f"{location}: a row is an object whose keys are column names."
    return (
        f"{location}, column {path[1]!r}: a value is a string, a finite number, true, false, null, "
        "or a list of numbers or of strings."
    )


def build_table(name: str, rows: Mapping[int, Row]) -> Table:
    """Convert ``rows``, keyed by index in the list ``name``, to a table. Absent values are null."""
    indices, column_names = list(rows), dict.fromkeys(key for row in rows.values() for key in row)
    if not column_names:
        raise DataError(f"{name}, row {indices[0] + 1} has no column.")
    if len(column_names) * len(rows) > MAX_VALUES:
        raise DataError(f"{name} exceeds the limit of {MAX_VALUES:,} values.")
    columns = {key: _build_column([row.get(key) for row in rows.values()]) for key in column_names}
    return replace(
        from_arrow(pa.table(columns), name),
        locate_row=lambda row: f"{name}, row {indices[row] + 1}",
        independent_rows=True,
    )


def _build_column(values: Sequence[Value]) -> pa.Array:
    types = set(map(type, values))
    if bool in types and types & {int, float}:  # Arrow would convert true to 1
        values = [None if value is None else str(value).lower() for value in values]
    return infer_array(list(values))
