"""Selects the in-edges of a node that the page draws, and computes their line widths."""

from typing import Any

import pandas as pd

MAX_DISPLAYED_EDGES = 24  # a hub's weaker edges are merged into one line
MAX_LEADING_RELATIONS = 12  # each of the strongest relations has at least one displayed edge


def select_displayed_edges(edges: pd.DataFrame, shares: dict[int, float]) -> dict[str, Any]:
    """Return the strongest in-edges of a node, grouped by relation, and a summary of the rest.

    Args:
        edges: The columns ``src``, ``relation`` and ``weight``.
        shares: Each relation's share of a relational layer's output; empty for other layers.
            An edge's strength is its fraction of that share, or else its weight.
    """
    strength = edges.weight
    if shares:
        fraction = edges.weight / edges.groupby("relation").weight.transform("sum")
        strength = fraction.fillna(0) * edges.relation.map(shares)
    edges = edges.assign(strength=strength).sort_values("strength", ascending=False, kind="stable")
    totals = edges.groupby("relation").strength.sum().sort_values(ascending=False, kind="stable")

    # A relation can lead through many weak edges, so its strongest edge is always displayed.
    is_leading = edges.relation.isin(totals.index[:MAX_LEADING_RELATIONS])
    is_reserved = is_leading & ~edges.relation.duplicated()
    ordered = pd.concat([edges[is_reserved], edges[~is_reserved]])
    displayed, remainder = ordered.iloc[:MAX_DISPLAYED_EDGES], ordered.iloc[MAX_DISPLAYED_EDGES:]

    by_relation, counts = dict(list(displayed.groupby("relation"))), edges.relation.value_counts()
    return {
        "groups": [
            {
                "relation": relation,
                "count": int(counts[relation]),
                "edges": by_relation[relation][["src", "weight", "strength"]].to_dict("records"),
            }
            for relation in totals.index.tolist()
            if relation in by_relation
        ],
        "remainder": {
            "count": len(remainder),
            "weight": float(remainder.weight.sum()),
            "strength": float(remainder.strength.sum()),
        },
    }
