"""Find the paths between two nodes whose edges have the highest importance."""

import math
from collections import defaultdict

from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.tasks.link.model import ExplanationPath


def find_strongest_paths(
    graph: Graph, importance: Tensor, src: int, dst: int, max_hops: int, count: int
) -> list[ExplanationPath]:
    """Return up to ``count`` simple paths from ``src`` to ``dst`` of at most ``max_hops`` edges.

    The beam keeps ``count`` paths at each node, and follows edges whose ``importance`` [E] is not
    0. A path's weight is the minimum importance of its edges.
    """
    index, out_edges = importance.nonzero()[:, 0], defaultdict(list)
    columns = graph.src[index], index, graph.dst[index], importance[index]
    for node, *out_edge in zip(*(column.tolist() for column in columns), strict=True):
        out_edges[node].append(out_edge)

    beam, complete = [ExplanationPath([src], [], math.inf)], []
    for _ in range(max_hops):
        by_last_node = defaultdict(list)
        for nodes, edges, path_weight in beam:
            for edge, node, weight in out_edges[nodes[-1]]:
                if node == dst or node not in nodes:
                    path = ExplanationPath([*nodes, node], [*edges, edge], min(path_weight, weight))
                    by_last_node[node].append(path)
        complete += by_last_node.pop(dst, [])
        beam = [path for paths in by_last_node.values() for path in _select_top_paths(paths, count)]
    return _select_top_paths(complete, count)


def _select_top_paths(paths: list[ExplanationPath], count: int) -> list[ExplanationPath]:
    return sorted(paths, key=lambda path: (-path.weight, len(path.edges)))[:count]
