"""The graph that layers run on.

Shapes throughout the package: N nodes, E edges, R relations, S segments, H heads, D dimensions,
C classes.
"""

from gnnrun.graph.graph import MAX_SIZE, Graph, RelationSegments

__all__ = ["MAX_SIZE", "Graph", "RelationSegments"]
