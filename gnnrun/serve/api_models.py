"""Creates a run's request and response models, for validation and for the OpenAPI document."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Union

import pyarrow as pa
from pydantic import AfterValidator, BaseModel, Field, WithJsonSchema, WrapValidator, create_model
from pydantic.json_schema import SkipJsonSchema

from gnnrun.diagnostics import Diagnostic
from gnnrun.serve.request import Request, Row
from gnnrun.serve.row_schema import RequestSchema, RowSchema
from gnnrun.storage.schema import Schema


def create_request_model(
    schemas: RequestSchema, relation_names: Sequence[str], unused_fields: set[str]
) -> type[Request]:
    """Return a `Request` whose rows are validated against ``schemas``.

    Args:
        schemas: The columns of the run's tables.
        relation_names: The relations that a link run predicts.
        unused_fields: The fields to omit from the JSON schema.
    """

    def validate_query(row: Row) -> Row:
        schemas.validate_node_type(row.get("type"))
        return row

    def build_rows_annotation(
        row_schemas: Sequence[RowSchema], validate: Callable[[Row, Any], Any]
    ) -> Any:
        models = tuple(model for schema in row_schemas for model in schema.models.values())
        validator = WrapValidator(
            lambda row, handler, info: validate(handler(row), info.data),
            json_schema_input_type=Union[models or Row],  # noqa: UP007
        )
        return list[Annotated[Row, validator]]

    type_names = [node_type.name for node_type in schemas.schema.node_types]
    annotations: dict[str, Any] = {
        "type": Annotated[
            str | None,
            AfterValidator(schemas.validate_node_type),
            WithJsonSchema({"enum": [*type_names, None]}),
        ],
        "relation": Annotated[str | None, WithJsonSchema({"enum": [*relation_names, None]})],
        "queries": list[Annotated[Row, AfterValidator(validate_query)]],
        "nodes": build_rows_annotation(
            schemas.nodes, lambda row, _: schemas.validate_new_row("nodes", row)
        ),
        "edges": build_rows_annotation(
            schemas.edges, lambda row, _: schemas.validate_new_row("edges", row)
        ),
        "pairs": build_rows_annotation(
            [schemas.pairs],
            lambda row, fields: schemas.validate_pair(row, fields.get("at") is None),
        ),
    }
    fields: dict[str, Any] = {
        name: (
            Annotated[
                annotations.get(name, field.annotation),
                SkipJsonSchema() if name in unused_fields else None,
            ],
            field,
        )
        for name, field in Request.model_fields.items()
    }
    return create_model("Request", __base__=Request, __doc__=Request.__doc__, **fields)


def create_response_model(columns: pa.Schema, schema: Schema) -> type[BaseModel]:
    """Return the model of a response whose predictions have the ``columns``."""
    types: dict[str, Any] = {column.name: _get_python_type(column.type) for column in columns}
    if schema.labels is not None and schema.labels.kind == "class" and "prediction" in types:
        types["prediction"] = Literal[tuple(schema.labels.names)]
    fields: dict[str, Any] = {
        f"column_{index}": (annotation, Field(alias=name))
        for index, (name, annotation) in enumerate(types.items())
    }
    prediction = create_model("Prediction", **fields)
    return create_model(
        "Response",
        predictions=list[prediction],  # type: ignore[valid-type]
        notes=(list[str], []),
        diagnostics=(list[Diagnostic], []),
    )


def _get_python_type(data_type: pa.DataType) -> type:
    return (
        int if pa.types.is_integer(data_type) else float if pa.types.is_floating(data_type) else str
    )
