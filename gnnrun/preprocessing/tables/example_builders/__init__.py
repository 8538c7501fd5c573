"""One builder for each level of task. Outside ``tasks/``, only these depend on the level."""

from gnnrun.preprocessing.tables.example_builders.base import ExampleBuilder
from gnnrun.preprocessing.tables.example_builders.edge import EdgeExampleBuilder
from gnnrun.preprocessing.tables.example_builders.link import LinkExampleBuilder
from gnnrun.preprocessing.tables.example_builders.node import (
    GraphExampleBuilder,
    NodeExampleBuilder,
)

EXAMPLE_BUILDERS: dict[str, type[ExampleBuilder]] = {
    builder.level: builder
    for builder in (NodeExampleBuilder, EdgeExampleBuilder, GraphExampleBuilder, LinkExampleBuilder)
}

__all__ = ["EXAMPLE_BUILDERS", "ExampleBuilder"]
