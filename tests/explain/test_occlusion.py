"""Occlusion. Each fall is checked against `predict` on tables that lack the removed input."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import gnnrun
from gnnrun.errors import UserError
from gnnrun.explain import occlusion
from gnnrun.explain.formatter import ExplanationFormatter
from gnnrun.explain.labels import get_node_example
from gnnrun.explain.occlusion import (
    GROUP_COUNT,
    SHORTLIST_SIZE,
    EdgeRemover,
    Explanation,
    Occlusion,
    find_top_occlusions,
)
from gnnrun.inference.incremental import IncrementalEncoder
from gnnrun.inference.predictor import Predictor
from gnnrun.storage.overlay_store import GraphDelta
from tests.preprocessing.tables.support import QUICK, write_file
from tests.sampling.support import make_events
from tests.support import TINY, build_experiment

MARKUP = "</script><img src=x onerror=alert(1)>"


def make_sparse_graph(size=120):
    """So sparse that a neighbourhood is a small part of it. ``kind`` follows from ``mass``."""
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": [f"n{i}" for i in range(size)]})
    nodes["mass"], nodes["noise"] = rng.normal(size=(2, size))
    nodes["kind"] = np.where(nodes.mass > 0, "heavy", "light")
    src = np.r_[np.arange(size), rng.integers(size, size=30), 0, 0]
    dst = np.r_[np.arange(1, size), 0, rng.integers(size, size=30), 40, 80]
    edges = pd.DataFrame({"src": nodes.id[src].values, "dst": nodes.id[dst].values})
    return nodes, edges[src != dst].drop_duplicates()


def remove_edge(edges, src, dst, directed=False):
    is_removed = (edges.src == src) & (edges.dst == dst)
    return edges[
        ~(is_removed if directed else is_removed | (edges.src == dst) & (edges.dst == src))
    ]


@pytest.mark.parametrize(
    ("model", "columns"), [("gcn", ["mass", "noise"]), ("gat", []), ("rgcn", ["mass"])]
)
def test_node_occlusions_equal_predict_without_the_input(model, columns):
    nodes, edges = make_sparse_graph()
    nodes = nodes[["id", "kind", *columns]]
    settings = {"model": model, "dataset.label": "kind", "dataset.featureless": "structure"}
    trained = gnnrun.train(QUICK | settings | {"model.layers": 2}, nodes=nodes, edges=edges)

    def predict_log_odds(nodes, edges):
        row = trained.predict(nodes, edges).set_index("id").loc["n0"]
        return pytest.approx(np.log(row.score_heavy / row.score_light), abs=1e-4)

    table = trained.explain(nodes, edges, node="n0", label="heavy")
    assert table.score[0] == predict_log_odds(nodes, edges)
    np.testing.assert_allclose(table.fall, table.score - table.score_without)
    edge_rows = table[table.kind == "edge"]
    assert {"n1", "n40", "n80", "n119"} <= set(edge_rows.dst)
    for row in edge_rows.iloc[[0, -1]].itertuples():
        assert row.score_without == predict_log_odds(nodes, remove_edge(edges, row.src, row.dst))
    assert set(table.removed[table.kind == "column"]) == set(columns)
    if columns:
        typical = nodes.assign(mass=nodes.mass.mask(nodes.id == "n0", nodes.mass.mean()))
        (row,) = table.query("kind == 'column' and removed == 'mass'").itertuples()
        assert row.score_without == predict_log_odds(typical, edges)


def test_decisive_column_ranks_first_in_label_units():
    nodes, edges = make_sparse_graph()
    nodes = nodes.assign(kind=1000 + 100 * nodes.mass + 20 * np.cos(np.arange(len(nodes))))
    settings = {"model": "gcn", "dataset.label": "kind", "trainer.epochs": 40}
    trained = gnnrun.train(QUICK | settings, nodes=nodes, edges=edges)
    heaviest = nodes.mass.idxmax()
    table = trained.explain(nodes, edges, node=nodes.id[heaviest])
    assert table.score[0] == pytest.approx(trained.predict(nodes, edges).prediction[heaviest])
    assert table.loc[table.fall.idxmax(), ["kind", "removed"]].tolist() == ["column", "mass"]
    with pytest.raises(UserError, match="src= and dst= name a link"):
        trained.explain(nodes, edges, src="n0", dst="n1")
    with pytest.raises(UserError, match="what=removal explains one prediction"):
        trained.explain(nodes, edges, what="removal")


@pytest.mark.parametrize(("model", "directed"), [("gcn", False), ("rgcn", True)])
def test_link_occlusions_equal_predict_without_the_edge(model, directed):
    edges = make_sparse_graph()[1]
    settings = {"model": model, "task": "link", "dataset.directed": directed}
    trained = gnnrun.train(QUICK | settings, edges=edges)

    def predict_score(edges):
        pair = pd.DataFrame({"src": ["n0"], "dst": ["n40"]})
        return pytest.approx(trained.predict(edges=edges, pairs=pair).score[0], abs=1e-4)

    table = trained.explain(edges=edges, src="n0", dst="n40")
    others = remove_edge(edges, "n0", "n40", directed)  # the link itself is no reason
    assert table.score[0] == predict_score(others)
    for graph, is_known in ((edges, True), (others, False)):
        page = trained.explain_page(edges=graph, src="n0", dst="n40")
        assert ("in the graph already" in page) == is_known
    edge_rows = table[table.kind == "edge"]
    assert edge_rows.fall.is_monotonic_decreasing
    for row in edge_rows.iloc[[0, -1]].itertuples():
        assert row.removed == f"{row.src} —edge{'→' if directed else '—'} {row.dst}"
        assert row.score_without == predict_score(remove_edge(others, row.src, row.dst, directed))
    with pytest.raises(UserError, match="'n0 to nobody' fits no link"):
        trained.explain(edges=edges, src="n0", dst="nobody")
    with pytest.raises(UserError, match="needs both"):
        trained.explain(edges=edges, src="n0")


def test_edge_label_score_equals_predict():
    edges = make_sparse_graph()[1]
    edges["amount"], edges["hour"] = np.random.default_rng(0).normal(size=(2, len(edges)))
    edges["bad"] = np.where(edges.amount + 0.5 * np.cos(np.arange(len(edges))) > 0, "yes", "no")
    settings = {"task": "edge", "dataset.label": "bad", "trainer.epochs": 15}
    trained = gnnrun.train(QUICK | settings | {"model.layers": 2}, edges=edges)
    largest = edges.amount.argmax()
    src, dst = edges.iloc[largest][["src", "dst"]]
    table = trained.explain(edges=edges, src=dst, dst=src, label="yes")
    row = trained.predict(edges=edges).iloc[largest]
    assert table.score[0] == pytest.approx(np.log(row.score_yes / row.score_no), abs=1e-3)
    assert table.explained[0] == f"{src} —edge— {dst}: yes"
    assert table[table.kind == "edge's column"].removed.iloc[0] == "amount"
    with pytest.raises(UserError, match="No row of the edges runs from 'n0' to 'n7'"):
        trained.explain(edges=edges, src="n0", dst="n7")


@pytest.mark.parametrize(("has_id", "directed"), [(True, True), (False, False)])
def test_parallel_edges_are_named_and_counted(has_id, directed):
    edges = make_sparse_graph()[1]
    repeats = pd.DataFrame({"src": ["n0"] * 4, "dst": ["n40", "n40", "n0", "n1"]})
    edges = pd.concat([edges, repeats], ignore_index=True)
    edges["amount"], edges["late"] = np.random.default_rng(0).normal(size=(2, len(edges)))
    last = len(edges) - 3
    if has_id:
        edges["flight_id"] = [f"F{row}" for row in edges.index]
    settings = {"task": "edge", "dataset.label": "late", "dataset.directed": directed}
    trained = gnnrun.train(QUICK | settings, edges=edges)

    table = trained.explain(edges=edges, src="n0", dst="n40")
    name = f"flight_id F{last}" if has_id else f"row {last + 1}"
    assert table.explained[0].endswith(f"n40 ({name}): late")
    assert table.score[0] == pytest.approx(trained.predict(edges=edges).prediction[last], abs=1e-4)
    count = edges[["src", "dst"]].isin(["n0", "n40"]).any(axis=1).sum()
    assert table.removed[table.kind == "all edges"].item() == f"all {count} edges"
    pair_rows = table[table.src.isin(["n0", "n40"]) & table.dst.isin(["n0", "n40"])]
    assert pair_rows.removed[pair_rows.src != pair_rows.dst].item().endswith(" (3 edges)")
    page = trained.explain_page(edges=edges, src="n0", dst="n40")
    assert f"3 rows join these two nodes. This explains the last of them, {name}." in page
    assert "(3 edges)" in page


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "gcn", "dataset.label": "kind"},
        {"model": "gat", "dataset.label": "kind", "model.labels": True, "loader": "neighbor"},
        {"task": "edge", "dataset.label": "late", "dataset.directed": True},
        {"task": "link", "model": "rgcn", "dataset.directed": True},
    ],
)
def test_shortlist_needs_few_passes_and_keeps_exact_falls(settings, monkeypatch):
    nodes, edges = make_sparse_graph()
    edges = pd.concat([edges, pd.DataFrame({"src": nodes.id[2:60], "dst": "n0"})])
    if settings.get("task") == "edge":
        edges["amount"], edges["late"] = np.random.default_rng(0).normal(size=(2, len(edges)))
    trained = gnnrun.train(QUICK | settings, nodes=nodes, edges=edges)
    subject_options = {"src": "n0", "dst": "n40"} if "task" in settings else {"node": "n0"}
    searched = trained.explain(nodes, edges, what="removal", **subject_options)
    assert "may have been missed" not in trained.explain_page(nodes, edges, **subject_options)

    passes, outputs = [], Predictor.compute_outputs
    monkeypatch.setattr(
        Predictor, "compute_outputs", lambda *args: passes.append(1) or outputs(*args)
    )
    monkeypatch.setattr(occlusion, "LARGE_EDGE_COUNT", 0)
    table = trained.explain(nodes, edges, what="removal", **subject_options)
    path_count = (table.kind == "path").sum()  # each takes one pass
    assert SHORTLIST_SIZE <= len(passes) - path_count <= SHORTLIST_SIZE + 2
    both = table.merge(searched, on=["kind", "removed"])
    np.testing.assert_allclose(both.fall_x, both.fall_y, atol=1e-6)
    assert (both.kind == "edge").sum() >= 8
    assert "may have been missed" in trained.explain_page(nodes, edges, **subject_options)


def test_approximation_updates_structural_features():
    nodes, edges = make_sparse_graph()
    settings = {"model": "mlp", "dataset.label": "kind", "dataset.featureless": "structure"}
    trained = gnnrun.train(QUICK | settings, nodes=nodes[["id", "kind"]], edges=edges)
    predictor, node = trained.predictor, torch.tensor([0])
    data = get_node_example(
        predictor, trained._build_explainer(nodes[["id"]], edges).graphs[0], node
    )
    remover = EdgeRemover(data, predictor.schema)
    links = remover.get_incident_links(node)
    with predictor.use_inference_mode():
        is_kept = remover.match_links(links[1:])
        incident = replace(data, graph=data.graph.select_edges(is_kept))
        delta = GraphDelta(predictor.loader.fetcher.get_store(incident), torch.arange(120), node)
        occluded = data.exclude_edges(data.graph.edge_ids[remover.match_links(links[:1])])
        embeddings = IncrementalEncoder(predictor.loader, data, 1).compute_embeddings(
            occluded, delta, False
        )
        expected = predictor.compute_outputs(remover.remove_links(links[:1]))
        torch.testing.assert_close(predictor.model.encoder.head(embeddings), expected)


def test_temporal_score_equals_predict():
    nodes, edges, _ = make_events(0)
    settings = QUICK | {"dataset.columns.time": "when", "trainer.epochs": 1}
    trained = gnnrun.train(settings | {"dataset.label": "kind"}, nodes=nodes, edges=edges)
    row = trained.predict(nodes, edges).iloc[3]
    table = trained.explain(nodes, edges, node=row.id, label="a")
    assert table.score[0] == pytest.approx(np.log(row.score_a / row.score_b), abs=1e-4)
    trained = gnnrun.train(settings | {"task": "link"}, nodes=nodes, edges=edges)
    row = trained.predict(nodes, edges, k=1).iloc[3]
    table = trained.explain(nodes, edges, src=row.src, dst=row.dst, relation=row.relation)
    assert table.score[0] == pytest.approx(row.score, abs=1e-4)


@given(count=st.integers(3, 5_000), seed=st.integers(0, 99))
def test_group_testing_finds_important_inputs(count, seed):
    rng, passes = np.random.default_rng(seed), []
    effects = rng.normal(0, 1e-3, count)
    important = rng.choice(count, 3, replace=False)
    effects[important] = 4, 2, -1

    def score_without(indices):
        passes.append(indices)
        return 10 - effects[indices.numpy()].sum()

    found = find_top_occlusions(count, 10, score_without)
    assert [found[0][0], found[1][0], found[-1][0]] == important.tolist()
    assert all(score == 10 - effects[index] for index, score in found)
    assert len(passes) <= 5 * GROUP_COUNT


@pytest.mark.parametrize("subject", ["link", "node"])
def test_page_shows_the_table_and_escapes_names(cli, browse, subject):
    nodes, edges = make_sparse_graph()
    nodes["title"] = [MARKUP, "W" * 70, *[None] * (len(nodes) - 2)]
    write_file("n.csv", nodes)
    write_file("e.csv", edges.assign(relation=MARKUP))
    settings = {"task": "link"} if subject == "link" else {"dataset.label": "kind"}
    trained = gnnrun.train(QUICK | settings, nodes="n.csv", edges="e.csv")
    subject_options = ["src=n0", "dst=n7"] if subject == "link" else ["node=n0"]
    command = "explain", f"run={trained.folder}", "names=title", *subject_options
    assert cli(*command, "output=why.html")[0] == 0
    assert cli(*command, "what=removal", "output=why.parquet")[0] == 0

    page, table = browse(Path("why.html")), pd.read_parquet("why.parquet")
    assert MARKUP in page.inner_text("h1")
    assert page.locator("img").count() == 0
    assert {MARKUP, "W" * 70, "n40"} <= set(page.locator(".node").all_text_contents())
    falls = list(map(float, page.locator(".fall").all_text_contents()))
    np.testing.assert_allclose(falls, table.fall, atol=6e-4)
    strongest = table.loc[table.fall[table.kind == "edge"].abs().idxmax()]
    assert f"Without the strongest, {strongest.removed}, the " in page.inner_text("#finding")
    if subject == "node":
        assert f"a probability of {expit(table.score[0]):.1%}" in page.inner_text("#score")
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        page.reload()
        assert page.evaluate("document.documentElement.scrollWidth") == width
        bars = np.array([bar.bounding_box()["width"] for bar in page.locator(".scale div").all()])
        sizes = table.fall[table.kind != "all edges"].abs()
        for kind in set(table.kind[sizes.index]):
            mask = (table.kind[sizes.index] == kind).to_numpy()
            assert bars[mask].max() >= 100
            expected = sizes[mask] / sizes[mask].max()
            np.testing.assert_allclose(bars[mask] / bars[mask].max(), expected, atol=0.01)


def test_link_page_states_the_rank_that_predict_gives():
    edges = make_sparse_graph()[1]
    trained = gnnrun.train(QUICK | {"task": "link"}, edges=edges)
    row = trained.predict(edges=edges, queries=pd.DataFrame({"src": ["n5"]}), k=4).iloc[3]
    assert f"Score {row.score:.4g}: rank 4 of" in trained.explain_page(
        edges=edges, src="n5", dst=row.dst
    )


@pytest.mark.parametrize(
    ("score", "scores_without", "std", "expected"),
    [
        (8.0, [5.0, 7.0], None, "No single edge matters much.*from 100.0% to 99.3%"),
        (1.0, [0.9, -1.0], None, "One edge matters.*from 73.1% to 26.9%"),
        (50.0, [40.0, 58.0], 10.0, "Several edges matter.*score changes from 50 to 40"),
        (50.0, [], 10.0, "No single edge changes this score"),
    ],
)
def test_finding_says_whether_an_edge_matters(score, scores_without, std, expected):
    experiment, dataset = build_experiment(*TINY)
    occlusions = [Occlusion("edge", value, (0, 1), [(0, 0, 1)]) for value in scores_without]
    explanation = Explanation(dataset.train[0], [0], None, "yes", score, "", std, occlusions)
    assert re.match(expected, ExplanationFormatter(explanation, experiment.schema, None).finding)


def test_path_page_draws_each_path(browse):
    parents = pd.DataFrame({"src": range(1, 40), "dst": [(i - 1) // 2 for i in range(1, 40)]})
    grandparents = parents[2:].assign(
        dst=lambda table: (table.dst - 1) // 2, relation="grandparent"
    )
    edges = pd.concat([parents.assign(relation="parent"), grandparents])
    settings = {"task": "link", "model": "nbfnet", "model.layers": 2, "trainer.epochs": 6}
    trained = gnnrun.train(QUICK | settings | {"dataset.directed": True}, edges=edges)
    options = {"edges": edges, "src": "30", "dst": "6", "relation": "grandparent"}
    Path("page.html").write_text(trained.explain_page(**options), encoding="utf-8")
    page, table = browse("page.html"), trained.explain(**options)
    assert set(table.kind) == {"path"}
    assert "30 —parent→ 14 —parent→ 6" in set(table.removed)
    chains = [
        row.locator(".node, .arrow").all_text_contents() for row in page.locator(".chain").all()
    ]
    assert chains == [re.findall(r"\w+", path) for path in table.removed]
    assert page.locator(".forward").count() == "".join(table.removed).count("→")
    assert "path" in page.inner_text("#finding")
    assert re.search(r"rank \d+ of", page.inner_text("#score"))
