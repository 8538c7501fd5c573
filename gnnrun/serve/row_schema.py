"""The columns that each row of a request must have, as pydantic models."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError, WithJsonSchema, create_model

from gnnrun.errors import suggest_names, truncate_list
from gnnrun.io.roles import ExpectedColumns
from gnnrun.io.table import Table
from gnnrun.preprocessing.columns import ColumnEncoder
from gnnrun.preprocessing.columns.categorical import CategoricalEncoder
from gnnrun.preprocessing.settings import (
    File,
    TableSettings,
    build_expected_columns,
    ensure_list,
    get_role_column,
    get_shared_constants,
    list_data_columns,
)
from gnnrun.preprocessing.tables.edge_table import DEFAULT_RELATION
from gnnrun.preprocessing.tables.joined_tables import JoinedTables
from gnnrun.preprocessing.tables.node_table import DEFAULT_NODE_TYPE
from gnnrun.preprocessing.tables.transformer import TableTransformer
from gnnrun.serve.request import Row, Value

Encoders = Sequence[ColumnEncoder]
JsonSchema = dict[str, Any]

CONSTANT_ROLES = ("type", "relation", "src_type", "dst_type")  # a file entry may fix these
MAX_CATEGORY_EXAMPLES = 50
# These types are documentation. The column encoders check the values, and also parse strings.
ID_SCHEMA: JsonSchema = {"type": ["string", "integer"]}
ROLE_SCHEMAS: dict[str, JsonSchema] = {
    "weight": {"type": "number", "minimum": 0},
    "time": {"type": ["string", "number", "null"], "description": "the row's time"},
}
FEATURE_SCHEMAS: dict[str, JsonSchema] = {
    "number": {"type": ["number", "null"]},
    "boolean": {"type": ["boolean", "null"]},
    "vector": {"type": ["array", "null"], "items": {"type": "number"}},
    "tags": {"type": ["array", "string", "null"], "items": {"type": "string"}},
    "category": {"type": ["string", "number", "null"]},
}


@dataclass(frozen=True, eq=False)
class RowSchema:
    """The columns of one file's rows. A "group" is a node type or a relation."""

    entry: File
    expected: ExpectedColumns
    roles: tuple[str, ...]  # that need a column
    features: Mapping[str, Encoders]  # by group
    other_columns: tuple[str, ...]  # of the file, without a role
    label_columns: Mapping[str, JsonSchema]

    def get_column_name(self, role: str) -> str:
        return self.expected.names.get(role, role)

    @property
    def group_role(self) -> str:
        return "type" if self.expected.table_kind == "node" else "relation"

    @cached_property
    def models(self) -> dict[str | None, type[BaseModel]]:
        """A model for each group with features of its own, and under None one for all others."""
        shared = _intersect_encoders(self.features.values())
        models: dict[str | None, type[BaseModel]] = {
            group: self._create_model([group], encoders)
            for group, encoders in self.features.items()
            if len(encoders) > len(shared)
        }
        other_groups = [group for group in self.features if group not in models]
        return models | {None: self._create_model(other_groups, shared)}

    def _create_model(self, groups: list[str], encoders: Encoders) -> type[BaseModel]:
        required = {
            **{
                self.get_column_name(role): ROLE_SCHEMAS.get(role, ID_SCHEMA) for role in self.roles
            },
            **{
                name: {"type": ["string", "integer", "null"], "description": f"an id of {target}"}
                for name, target in (self.entry.keys or {}).items()
            },
            **{encoder.name: _describe_feature(encoder) for encoder in encoders},
        }
        columns = {**required, **self.label_columns}
        if set(self.features) - {DEFAULT_NODE_TYPE, DEFAULT_RELATION}:
            columns[self.get_column_name(self.group_role)] = {"enum": groups}
        # Column names need not be identifiers, so they are aliases.
        fields: dict[str, Any] = {
            f"column_{index}": (
                Annotated[Any, WithJsonSchema(schema)],
                Field(... if name in required else None, alias=name, title=name),
            )
            for index, (name, schema) in enumerate(columns.items())
        }
        return create_model(f"{self.expected.table_kind.capitalize()}Row", **fields)

    def validate_row(self, row: Row) -> Row:
        """Return ``row`` with the file's column names. Raises `ValueError` if it lacks a column."""
        row, group_column = self.normalize_names(row), self.get_column_name(self.group_role)
        try:
            self.models.get(str(row.get(group_column)), self.models[None]).model_validate(row)
        except ValidationError as error:
            missing = [str(detail["loc"][0]) for detail in error.errors()]
            unknown = [name for name in row if name.casefold() not in self._canonical_names]
            hints = [
                f"Is {typo[:80]!r} meant to be {name!r}?"
                for name in missing
                for typo in get_close_matches(name, unknown, n=1)
            ]
            if group_column in missing:
                hints += [f"The {self.group_role} is one of {truncate_list([*self.features])}."]
            hint = " ".join(hints) or "For a missing value, write null."
            names = truncate_list(list(map(repr, missing)), 50)
            raise ValueError(f"the row has no column {names}. {hint}") from None
        return row

    def normalize_names(self, row: Row) -> Row:
        """Rename the columns of ``row`` that differ in case, or are aliases of a role."""
        renamed = {name: self._canonical_names.get(name.strip().casefold(), name) for name in row}
        unknown = [name for name in row if name.strip().casefold() not in self._canonical_names]
        for role in self.roles if unknown else ():
            candidates = self.expected.find_candidates(role, unknown)
            if len(candidates) == 1 and self.get_column_name(role) not in renamed.values():
                renamed[candidates[0]] = self.get_column_name(role)
        return {name if renamed[name] in row else renamed[name]: row[name] for name in row}

    @cached_property
    def _canonical_names(self) -> dict[str, str]:
        features = (encoder.name for encoders in self.features.values() for encoder in encoders)
        roles = map(self.get_column_name, self.roles)
        names = (
            *self.label_columns,
            *self.other_columns,
            *features,
            *(self.entry.keys or ()),
            *roles,
        )
        return {name.casefold(): name for name in names}


class ValidatedRow(NamedTuple):
    schema: RowSchema
    values: Row


class RequestSchema:
    """A `RowSchema` for each node file and edge file of ``tables``, and one for pairs."""

    def __init__(
        self, transformer: TableTransformer, settings: TableSettings, tables: JoinedTables | None
    ) -> None:
        self.transformer, self.schema, self.settings = transformer, transformer.schema, settings
        self.nodes: list[RowSchema] = []
        self.edges: list[RowSchema] = []
        if tables is not None:
            self.nodes = list(map(self._build_node_schema, tables.node_files, tables.node_tables))
            self.edges = list(map(self._build_edge_schema, tables.edge_files, tables.edge_tables))
            self.nodes = self.nodes or [self._build_node_schema(File(None), None)]
            self.edges = self.edges or [self._build_edge_schema(File(None), None)]
        self.pairs = self._build_pair_schema()

    def validate_node_type(self, name: Value) -> Value:
        """Return ``name``. Raises `ValueError` unless it is None or a node type of the run."""
        names = [node_type.name for node_type in self.schema.node_types]
        if name is not None and str(name) not in names:
            has_types = names != [DEFAULT_NODE_TYPE]
            hint = suggest_names(name, names) if has_types else "It has no types, so omit it."
            raise ValueError(f"this run has no node type {str(name)[:80]!r}. {hint}")
        return name

    def validate_new_row(self, field: str, row: Row) -> ValidatedRow:
        """Validate ``row`` of the ``field`` "nodes" or "edges" against the file that it matches."""
        if not (schemas := getattr(self, field)):
            raise ValueError(
                "this run's data set is built in, so it has no tables to add rows to. Start the "
                "server with nodes= and edges=."
            )
        schema = _select_schema(row, schemas)
        row, type_column = schema.validate_row(row), schema.get_column_name("type")
        if (
            field == "nodes"
            and schema.entry.type is None
            and type_column not in schema.other_columns
        ):
            self.validate_node_type(row.get(type_column))
        return ValidatedRow(schema, row)

    def validate_pair(self, row: Row, needs_time: bool) -> Row:
        """Validate a pair. With an edge file's endpoint names, it has that file's relation."""
        row, get_name, ends = (
            self.pairs.normalize_names(row),
            self.pairs.get_column_name,
            ("src", "dst"),
        )
        matching = [
            schema
            for schema in self.edges
            if not {*map(get_name, ends)} <= row.keys()
            and {*map(schema.get_column_name, ends)} <= schema.normalize_names(row).keys()
        ]
        if matching:
            renamed = {matching[0].get_column_name(end): get_name(end) for end in ends}
            items = get_shared_constants([schema.entry for schema in matching]).items()
            row = {
                **{get_name(role): value for role, value in items},
                **{renamed.get(k, k): v for k, v in matching[0].normalize_names(row).items()},
            }
        if not needs_time and "time" in self.pairs.roles:
            row = {get_name("time"): None} | row
        return self.pairs.validate_row(row)

    def _build_node_schema(self, entry: File, table: Table | None) -> RowSchema:
        features = {
            t.name: self.transformer.columns[t.name] if t.width and not t.structural else []
            for t in self.schema.node_types
            if entry.type in (None, t.name)
        }
        roles = ["id", *_find_role_columns(table, ("type", "graph", "time"))]
        if table is None and len(features) > 1:
            roles.append("type")
        return self._build_schema("node", entry, table, roles, features)

    def _build_edge_schema(self, entry: File, table: Table | None) -> RowSchema:
        features = self._get_relation_features(
            index
            for index, r in enumerate(self.schema.relations)
            if entry.relation in (None, r.name)
            and {entry.src_type, entry.dst_type} <= {None, r.src_type, r.dst_type}
        )
        weight = ["weight"] if "weight" in self.transformer.roles else []
        roles = ["src", "dst", *_find_role_columns(table, ("relation", "graph", "time", *weight))]
        if table is None and DEFAULT_RELATION not in features:
            roles.append("relation")
        if "relation" not in roles and DEFAULT_RELATION in features:
            features = {DEFAULT_RELATION: features[DEFAULT_RELATION]}
        return self._build_schema("edge", entry, table, roles, features)

    def _build_pair_schema(self) -> RowSchema:
        """A link has only its endpoints. An edge to label also has its features and its time."""
        labels, entry = self.schema.labels, File(None)
        features = self._get_relation_features(labels.relations if labels else ())
        for schema in self.edges:
            if "time" in schema.roles and schema.features.keys() & features.keys():
                entry = replace(entry, columns={"time": schema.get_column_name("time")})
        expected = build_expected_columns(entry, self.settings, ("src", "dst"), "pairs")
        relation = expected.names.get("relation", "relation")
        return RowSchema(entry, expected, ("src", "dst", *entry.columns), features, (relation,), {})

    def _build_schema(
        self,
        table_kind: Any,
        entry: File,
        table: Table | None,
        roles: Sequence[str],
        features: Mapping[str, Encoders],
    ) -> RowSchema:
        labels, key_roles = self.schema.labels, ("id",) if table_kind == "node" else ("src", "dst")
        label: JsonSchema = {"description": "the label, which is optional"}
        if labels is not None and labels.kind == "class":
            label["enum"] = [*labels.names, None]
        has_labels = labels is not None and bool(labels.relations) == (table_kind == "edge")
        return RowSchema(
            entry,
            build_expected_columns(entry, self.settings, key_roles, table_kind),
            tuple(roles),
            {group: [e for e in encoders if e.width] for group, encoders in features.items()},
            tuple(list_data_columns(table)) if table else (),
            dict.fromkeys(ensure_list(self.settings.label) if has_labels else (), label),
        )

    def _get_relation_features(self, relations: Iterable[int]) -> dict[str, Encoders]:
        """Return the encoders by name. Relations with the same name need their shared columns."""
        encoders = {r: g.encoders for g in self.transformer.edge_columns for r in g.relations}
        by_name: dict[str, list[Encoders]] = {}
        for index in relations:
            by_name.setdefault(self.schema.relations[index].name, []).append(
                encoders.get(index, [])
            )
        return {name: _intersect_encoders(groups) for name, groups in by_name.items()}


def _select_schema(row: Row, schemas: Sequence[RowSchema]) -> RowSchema:
    """Return the schema of the file of ``row``: by its type or relation, then by column names."""
    for role in CONSTANT_ROLES:
        column, constants = (
            schemas[0].get_column_name(role),
            [getattr(s.entry, role) for s in schemas],
        )
        # If the files do not differ in this role, a column with its name may be a feature.
        is_feature = len(set(constants)) == 1 and any(column in s.other_columns for s in schemas)
        if (value := row.get(column)) is not None and not is_feature:
            schemas = [s for s in schemas if getattr(s.entry, role) in (None, str(value))]
            if not schemas:
                hint = suggest_names(value, constants)
                raise ValueError(f"there is no {role} {str(value)[:80]!r}. {hint}")
    match_counts = {s: sum(name in row for name in s.entry.columns.values()) for s in schemas}
    schemas = [s for s in schemas if match_counts[s] == max(match_counts.values())]
    for role in CONSTANT_ROLES:
        if len({getattr(schema.entry, role) for schema in schemas} - {None}) > 1:
            raise ValueError(f"the row matches several of the run's tables. Add a column {role!r}.")
    return schemas[0]


def _find_role_columns(table: Table | None, roles: Iterable[str]) -> list[str]:
    """Return the ``roles`` that have a column in the file of ``table``."""
    return [
        role
        for role in roles
        if table and role in table.role_names and get_role_column(table, role) is not None
    ]


def _intersect_encoders(groups: Iterable[Encoders]) -> Encoders:
    """Return the encoders of the columns that are features in all ``groups``."""
    first, *others = list(groups) or [[]]
    names = [{encoder.name for encoder in encoders if encoder.width} for encoders in others]
    return [e for e in first if e.width and all(e.name in group for group in names)]


def _describe_feature(encoder: ColumnEncoder) -> JsonSchema:
    schema = FEATURE_SCHEMAS.get(encoder.column_type, {"type": ["string", "null"]})
    if isinstance(encoder, CategoricalEncoder):
        schema = schema | {"examples": encoder.levels[:MAX_CATEGORY_EXAMPLES]}
    return schema
