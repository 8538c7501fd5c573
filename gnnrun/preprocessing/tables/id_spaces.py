"""Detects edge tables whose two endpoint columns hold the ids of different entities.

With no node file and no types, user 1 and item 1 would otherwise become one node.
"""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnrun.errors import DataError
from gnnrun.io.table import Table
from gnnrun.preprocessing.settings import get_role_column, get_role_key
from gnnrun.preprocessing.tables.name_heuristics import split_words

# Words that say which endpoint a column is, or that it holds ids, but not of which entity.
NEUTRAL_WORDS = """id ids nid idx index key code no num number name node vertex src dst source
target tgt from to head tail start end subject object orig origin dest destination left right first
second in out sender receiver recipient parent child citing cited friend neighbor neighbour other"""
MAX_RANGE_RATIO = 0.9  # of the shorter range of ids to the longer
MIN_COVERAGE = 0.5  # the fraction of the shorter range that its column uses
MIN_EVIDENCE = 30  # rows with an id beyond the shorter range
MIN_EXPECTED_LOOPS = 4  # with so many self-loops expected by chance, their absence is significant


def validate_id_spaces(edges: Table, check_values: bool) -> None:
    """Raise a `DataError` that asks for types if the endpoints of ``edges`` are two entities.

    The evidence is the columns' names and, with ``check_values``, the ranges of their integers.
    """
    if any(get_role_column(edges, role) is not None for role in ("src_type", "dst_type")):
        return
    names = [edges.role_names[role] for role in ("src", "dst")]
    src_ids, dst_ids = (edges.columns[get_role_key(role)] for role in ("src", "dst"))
    src, dst = map(_extract_entity_name, names)
    has_one_stem = len(src) > 4 and src[:-2] == dst[:-2]  # as payer and payee have
    are_two_entities = src and dst and src not in dst and dst not in src and not has_one_stem
    if not are_two_entities and check_values and edges.row_count >= MIN_EVIDENCE:
        with suppress(pa.ArrowInvalid):
            src_ids[:100].cast(pa.int64())  # a failing cast still reads every value
            integers = (np.asarray(ids.cast(pa.int64())) for ids in (src_ids, dst_ids))
            src, dst, are_two_entities = "user", "item", _has_separate_ranges(*integers)
    if are_two_entities and len(shared := src_ids.filter(pc.is_in(src_ids, dst_ids))):
        raise DataError(
            f"{edges.name}: {names[0]!r} and {names[1]!r} look like different things, and both "
            f"hold {shared[0].as_py()[:80]!r}.",
            f"If that is two nodes, set dataset.src_type={src} dataset.dst_type={dst}. If it is "
            "one, set both to node.",
        )


def _extract_entity_name(column_name: str) -> str:
    """Return the entity that ``column_name`` names, such as "user" for userId, or ""."""
    words = split_words(column_name)
    return "_".join(word for word in words if word not in NEUTRAL_WORDS.split() and len(word) > 1)


def _has_separate_ranges(src: np.ndarray, dst: np.ndarray) -> bool:
    """Return whether ``src`` [E] and ``dst`` [E] look like two independent enumerations."""
    short, long = sorted((src, dst), key=np.max)
    size = int(short.max()) + 1
    if (
        min(src.min(), dst.min()) < 0
        or size > min(MAX_RANGE_RATIO * long.max(), len(src) / MIN_COVERAGE)
        or (long >= size).sum() < MIN_EVIDENCE
        or (short <= long).all()  # each edge is listed in the order of one enumeration
    ):
        return False
    short_counts = np.bincount(short)
    expected_loops = short_counts @ np.bincount(long[long < size], minlength=size) / len(src)
    avoids_loops = expected_loops >= MIN_EXPECTED_LOOPS and not (src == dst).any()
    return bool(np.count_nonzero(short_counts) >= MIN_COVERAGE * size and not avoids_loops)
