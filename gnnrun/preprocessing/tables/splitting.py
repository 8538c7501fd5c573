"""Selects the splitter for the tables, and derives the rows that fitting may use."""

from dataclasses import dataclass, replace

import numpy as np

from gnnrun.diagnostics import emit_info, emit_warning
from gnnrun.errors import ConfigError
from gnnrun.preprocessing.settings import get_role_key
from gnnrun.preprocessing.tables.duplicate_graphs import hash_graph_contents
from gnnrun.preprocessing.tables.edge_table import EdgeTable
from gnnrun.preprocessing.tables.example_builders import ExampleBuilder
from gnnrun.preprocessing.tables.node_history import FeatureRows
from gnnrun.preprocessing.tables.split_column import read_split_column
from gnnrun.splits import TEST, TRAIN, VAL, GraphSplitter, SplitInput, Splitter, TemporalSplitter
from gnnrun.splits.links import LinkSplit

MIN_DISTINCT_GRAPHS = 5  # for each class; with fewer, a split can't keep duplicates together


@dataclass(frozen=True)
class TableSplit:
    """The split of K candidate examples, and the N nodes and E edges that training may see."""

    codes: np.ndarray  # [K]
    is_training: np.ndarray  # [K] mask of the eligible examples in the training split
    edges: EdgeTable  # with the held-out links marked
    visible_nodes: np.ndarray  # [N] mask
    visible_edges: np.ndarray  # [E] mask
    held_out_from: int | None  # with time: the start of validation, in ticks
    inactive_settings: dict[str, str]  # settings without effect on this split, with the reason

    def select_visible(self, rows: FeatureRows) -> np.ndarray:
        """Return an [R] mask of the ``rows`` that training may see."""
        if rows.time is None or self.held_out_from is None:
            return self.visible_nodes[rows.nodes]
        return rows.time < self.held_out_from


def split_tables(
    builder: ExampleBuilder, link_split: LinkSplit | None, has_test: bool
) -> TableSplit:
    """Split the examples of ``builder`` by time, by graph or at random, unless the tables do.

    Without ``has_test``, no example is held out for a test that the tables do not give.
    """
    settings, times = builder.settings, builder.times
    splitter, examples = _select_splitter(builder, link_split)
    splitter = replace(splitter, validation=settings.validation, test=None if has_test else 0)
    if builder.needs_labels and builder.label_encoder is None and not builder.holds_out_graphs:
        # `inspect` can show tables without labels, of which nothing is held out.
        splitter, examples = (
            replace(splitter, validation=0, test=0),
            replace(examples, given_split=None),
        )
    codes = splitter.compute_split_codes(examples)

    visible_nodes, held_out_from = np.ones(builder.nodes.size, dtype=bool), None
    if builder.holds_out_graphs:
        visible_nodes, codes = codes == TRAIN, codes[builder.example_nodes]
    elif times is not None and examples.time is not None:
        held_out_from = times.find_training_end(examples.time, codes)
        visible_nodes = times.first_seen < held_out_from
    elif settings.inductive:
        visible_nodes = codes <= TRAIN
    edges = builder.mark_held_out_edges(codes)
    visible_edges = visible_nodes[edges.src] & visible_nodes[edges.dst]
    if edges.time is not None:
        visible_edges &= edges.time < held_out_from
    if edges.split is not None:
        visible_edges &= edges.split == TRAIN
    inactive_settings = _find_inactive_settings(splitter, examples)
    is_training = builder.is_eligible & (codes == TRAIN)
    return TableSplit(
        codes, is_training, edges, visible_nodes, visible_edges, held_out_from, inactive_settings
    )


def get_inference_split(builder: ExampleBuilder) -> np.ndarray:
    """Return [K] split codes for a trained run's tables: the given ones, or else all `TEST`."""
    given = builder.given_split
    if given is None and builder.holds_out_graphs and builder.label_encoder is not None:
        node_split = read_split_column(builder.nodes.table)
        given = None if node_split is None else node_split[builder.example_nodes]
    return np.full(len(builder.example_nodes), TEST) if given is None else given


def _select_splitter(
    builder: ExampleBuilder, link_split: LinkSplit | None
) -> tuple[Splitter, SplitInput]:
    times = builder.times
    if builder.holds_out_graphs:
        return GraphSplitter(seed=builder.settings.split_seed), _build_graph_split_input(builder)
    if times is None:
        return builder.create_random_splitter(link_split)
    if builder.settings.inductive:
        raise ConfigError("With time, training sees no later node. Remove dataset.inductive.")
    splitter = TemporalSplitter(start_times=times.split_times, label_delay=times.delay or 0)
    return splitter, SplitInput(builder.is_eligible, builder.given_split, time=builder.example_time)


def _build_graph_split_input(builder: ExampleBuilder) -> SplitInput:
    """Return the input of `GraphSplitter`, which has an entry for each node."""
    nodes = builder.nodes
    eligible = np.bincount(builder.example_nodes[builder.is_eligible], minlength=nodes.size) > 0
    given, groups = read_split_column(nodes.table), None
    strata = builder.get_strata() if builder.labels_graphs else None
    if given is not None:
        given = nodes.broadcast_within_graphs(given, get_role_key("split"), "split")
    if given is None or not (given == VAL).any():
        class_count = 1 if strata is None else len(np.unique(strata[eligible]))
        groups = _group_duplicate_graphs(builder, np.unique(nodes.graph[eligible]), class_count)
    return SplitInput(eligible, given, strata, groups, nodes.graph)


def _group_duplicate_graphs(
    builder: ExampleBuilder, graphs: np.ndarray, class_count: int
) -> np.ndarray | None:
    """Return [N] keys that keep duplicates among ``graphs`` in one split, if that is possible."""
    hashes = hash_graph_contents(builder.tables, builder.edges)
    distinct_count = len(np.unique(hashes[graphs]))
    if distinct_count == len(graphs):
        return None
    summary = f"Only {distinct_count:,} of the {len(graphs):,} graphs differ from each other"
    if distinct_count >= MIN_DISTINCT_GRAPHS * class_count:
        emit_info("duplicate_graphs", f"{summary}. The split keeps each one's copies together.")
        return hashes[builder.nodes.graph]
    emit_warning(
        "too_few_distinct_graphs",
        f"{summary}, too few to hold any out. The scores are on copies of the training graphs, "
        "and do not apply to other graphs.",
    )
    return None


def _find_inactive_settings(splitter: Splitter, examples: SplitInput) -> dict[str, str]:
    inactive, has_val = {}, examples.given_split is not None and (examples.given_split == VAL).any()
    if has_val or getattr(splitter, "start_times", ()):
        inactive["dataset.validation"] = "The split is given, with its val rows."
    if examples.time is not None:
        inactive["dataset.split_seed"] = "The split follows time."
    elif has_val or (examples.given_split is not None and splitter.validation == 0):
        inactive["dataset.split_seed"] = "The tables' split column gives the entire split."
    return inactive
