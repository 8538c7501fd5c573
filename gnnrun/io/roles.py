"""Assign roles (id, src, dst, ...) to columns, by a configured name, the role or an alias."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gnnrun.errors import DataError, suggest_names
from gnnrun.io.table import PANDAS_INDEX, UNNAMED_COLUMN, Table, as_text

_ENDPOINT_ALIASES = {
    "source": "target",
    "from": "to",
    "head": "tail",
    "subject": "object",
    "node1": "node2",
    "id1": "id2",
    "srcid": "dstid",
    "srcnid": "dstnid",
    "sourceid": "targetid",
    "sourcenode": "targetnode",
    "fromid": "toid",
    "fromnode": "tonode",
    "fromnodeid": "tonodeid",
    ":startid": ":endid",  # Neo4j
    "~from": "~to",  # Gremlin
}
# In lower case, and without spaces, dashes and underscores.
ROLE_ALIASES = {
    "id": {"nodeid", "vertexid", ":id", "~id"},
    "src": set(_ENDPOINT_ALIASES),
    "dst": {*_ENDPOINT_ALIASES.values(), "destination", "dest", "tgt"},
    "relation": {":type", "~label", "predicate"},
}
# Neo4j writes `personId:ID(Person)`: a name, the role and the node type.
_NEO4J = re.compile(r"[^:]*(?P<role>:(?:id|start_id|end_id|type))(?:\((?P<type>.+)\))?", re.I)
_ID_SUFFIX = re.compile(r"[_ ][iI][dD]$|[a-z]I[dD]$")


@dataclass(frozen=True)
class ExpectedColumns:
    """The roles that a table must have, and the configured column names."""

    table_kind: str  # node, edge, example, queries or pairs
    required: tuple[str, ...]  # roles; `a|b` requires either
    names: Mapping[str, str]  # the configured column name of each role
    header: tuple[str, ...] = ()  # for a file that has none
    literal: bool = False  # dataset.literal

    @property
    def required_roles(self) -> list[str]:
        return [role for alternatives in self.required for role in alternatives.split("|")]

    @property
    def header_setting(self) -> str:
        """The setting that supplies ``header``."""
        prefix = {"node": "node", "edge": "edge", "pairs": "edge"}.get(self.table_kind)
        return f"dataset.{prefix}_header" if prefix else "header, in the file's entry"

    def find_exact_column(self, role: str, column_names: Sequence[str]) -> str | None:
        """Return the column with the configured name of ``role``, else the one named ``role``."""
        spellings = [self.names.get(role, role)]
        is_required = role in self.required_roles or self.table_kind in ("queries", "pairs")
        # If the split has a configured name, a node column named `split` is a feature.
        is_inferred = not self.literal and (role, self.table_kind) != ("split", "node")
        if (is_required or is_inferred) and role not in self.names.values():
            spellings.append(role)
        for spelling in spellings:
            matching = [n for n in column_names if n.casefold() == spelling.strip().casefold()]
            if matching:
                return spelling if spelling in matching else matching[0]
        return None

    def find_candidates(self, role: str, column_names: Sequence[str]) -> list[str]:
        """Return the ``column_names`` that could have ``role``. More than one is ambiguous."""
        exact = self.find_exact_column(role, column_names)
        if exact or self.literal:
            return [exact] if exact else []
        aliases = ROLE_ALIASES.get(role, set())
        # Outside DGL's CSV layout and example tables, `graph_id` may be a feature.
        if role == "graph" and (
            self.table_kind == "example"
            or {"node_id", "src_id"}.intersection(column_names) - set(self.names.values())
        ):
            aliases = {"graphid"}
        assigned = {name.casefold() for other, name in self.names.items() if other != role}
        return [
            name
            for name in column_names
            if _normalize_alias(name) in aliases and name.casefold() not in assigned
        ]

    def find_required_indices(self, column_names: Sequence[str]) -> list[int]:
        """Return the indices of the ``column_names`` that could have a required role."""
        found = {n for r in self.required_roles for n in self.find_candidates(r, column_names)}
        return [index for index, name in enumerate(column_names) if name in found]

    def matches_header(self, column_names: Sequence[str]) -> bool:
        """Return whether ``column_names`` has a candidate for each required role."""
        return all(
            any(self.find_candidates(role, column_names) for role in alternatives.split("|"))
            for alternatives in self.required
        )

    def allows_index_as_id(self, column_names: Sequence[str]) -> bool:
        """Return whether an unnamed index may be the id; beside `user_id` it is a row number."""
        return "id" in self.required_roles and not any(map(_ID_SUFFIX.search, column_names))

    def describe(self) -> str:
        """Return the required columns as text, such as "src and dst"."""
        return " and ".join(
            " or ".join(self.names.get(role, role) for role in alternatives.split("|"))
            for alternatives in self.required
        )


def resolve_role_names(
    table: Table, expected: ExpectedColumns, roles: Sequence[str], reserved: set[str]
) -> dict[str, str]:
    """Return the column name of each of the ``roles`` that ``table`` has.

    The ``reserved`` columns have another use. An ambiguous or missing role raises `DataError`.
    """
    column_names, role_names = list(table.columns), {}
    for role in roles:
        candidates = expected.find_candidates(role, column_names)
        if role not in expected.required or not expected.find_exact_column(role, column_names):
            candidates = [name for name in candidates if name not in reserved]
        if len(candidates) > 1:
            raise DataError(
                f"{table.name}: {' or '.join(map(repr, candidates))} could be the {role}.",
                advice=f"Select one with dataset.columns.{role}.",
            )
        if candidates:
            role_names[role] = candidates[0]
    for alternatives in (required.split("|") for required in expected.required):
        if role_names.keys() & alternatives:
            continue
        name = expected.names.get(alternatives[0], alternatives[0])
        allows_index = "id" in alternatives and expected.allows_index_as_id(column_names)
        if allows_index and PANDAS_INDEX in column_names:
            role_names["id"] = PANDAS_INDEX
        elif (
            allows_index
            and UNNAMED_COLUMN in column_names
            and expected.names.get("id", "id") == "id"
            and not expected.literal
        ):
            _reject_row_numbers(table)
            role_names["id"] = UNNAMED_COLUMN
        else:
            raise DataError(
                f"{table.name} has no column {name!r}.",
                advice=f"Name it with dataset.columns.{alternatives[0]}. "
                + suggest_names(name, column_names),
            )
    return role_names


def _reject_row_numbers(table: Table) -> None:
    """pandas numbers rows from 0 and R from 1, whatever ids the edges use."""
    values = as_text(table.columns[UNNAMED_COLUMN]).to_pylist()
    for start in (0, 1):
        if all(value == str(number) for number, value in enumerate(values, start)):
            raise DataError(
                f"{table.name} has no id column, and its first column only numbers the rows, from "
                f"{start}.",
                advice=f"If those numbers are the ids, set \"dataset.columns.id='{UNNAMED_COLUMN}'"
                '". Otherwise name the id column with dataset.columns.id.',
            )


def parse_neo4j_types(role_names: Mapping[str, str], roles: Sequence[str]) -> dict[str, str]:
    """Return the node types in Neo4j column names such as `:START_ID(Person)`, by type role."""
    return {
        type_role: match["type"]
        for role, type_role in (("id", "type"), ("src", "src_type"), ("dst", "dst_type"))
        if (match := _NEO4J.fullmatch(role_names.get(role, "")))
        if match["type"] and type_role in roles and type_role not in role_names
    }


def _normalize_alias(name: str) -> str:
    match = _NEO4J.fullmatch(name)
    return re.sub(r"[\s_-]", "", match["role"] if match else name).casefold()
