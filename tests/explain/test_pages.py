"""`explain`'s page, in a real browser."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gnnrun
from gnnrun.explain.edge_selection import MAX_DISPLAYED_EDGES, select_displayed_edges
from tests.preprocessing.tables.support import QUICK, make_shop, read_example_tables, write_file

TEAM, KIND = (QUICK | {"dataset.label": label} for label in ("team", "kind"))
MARKUP = "</script><img src=x onerror=alert(1)>"


def evaluate_all(page, selector, expression):
    return page.eval_on_selector_all(selector, f"all => all.map(e => {expression})")


def test_hub_page_merges_edges_and_escapes_text(cli, browse):
    nodes, edges = (
        frame.replace({"E0001": MARKUP, "sales": MARKUP}) for frame in read_example_tables()
    )
    edges = pd.concat([edges, pd.DataFrame({"src": nodes.id[1:], "dst": MARKUP})])
    write_file("n.csv", nodes)
    write_file("e.csv", edges)
    trained = gnnrun.train(TEAM, nodes="n.csv", edges="e.csv")
    assert cli("explain", f"run={trained.folder}", "output=e.html")[0] == 0
    assert cli("explain", f"run={trained.folder}", f"node={MARKUP}", "output=w.csv")[0] == 0

    page = browse("e.html")
    assert page.inner_text("h1").startswith(MARKUP)
    assert page.locator("img").count() == 0
    assert page.locator("svg .edge").count() == 25
    assert "276 more" in page.text_content("svg")
    page.select_option("#layer", "2")
    page.select_option("#head", "3")
    widths = evaluate_all(page, "svg .edge", "Number(e.getAttribute('stroke-width'))")[:24]
    table = pd.read_csv("w.csv").query("layer == 2 and head == 3")
    weights = table.weight.nlargest(24).to_numpy(copy=True)
    weights[-1] = min(weights[-1], table.weight[table.src == MARKUP].item())  # it is always drawn
    np.testing.assert_allclose(widths, 14 * weights / weights.max(), rtol=1e-4)

    def get_state():
        selections = evaluate_all(page, "select", "e.value")
        return selections, page.inner_text("h1"), page.text_content("svg")

    page.select_option("#node", index=5)
    before = get_state()
    assert before[1].startswith(before[0][0])
    assert not before[1].startswith(MARKUP)
    page.goto("data:text/html,elsewhere")
    page.go_back()
    assert get_state() == before


@pytest.mark.parametrize("model", ["rgcn", "rgat"])
def test_relations_and_node_types_have_colours(browse, model):
    trained = gnnrun.train(KIND | {"model": model}, nodes=make_shop()[0], edges=make_shop()[1])
    html = trained.explain_page(*make_shop(), node="3", type="Side Effect")
    Path("e.html").write_text(html, encoding="utf-8")
    page = browse("e.html")
    assert page.inner_text("h1") == "3 (Side Effect)"
    listed = evaluate_all(page, "#relations td:first-child", "e.textContent")
    assert sorted(listed) == ["(self)", "a.b", "治疗"]
    assert evaluate_all(page, "svg .relation", "e.textContent") == listed

    bars = evaluate_all(page, ".bar", "getComputedStyle(e).backgroundColor")
    strokes = evaluate_all(page, "svg .edge", "getComputedStyle(e).stroke")
    assert list(dict.fromkeys(strokes)) == bars
    types = evaluate_all(page, "#legend .entry", "e.textContent")
    dots = evaluate_all(page, "#legend .dot", "getComputedStyle(e).backgroundColor")
    assert len(set(dots)) == len(types) == 2
    names = evaluate_all(page, ".neighbour", "e.firstChild.textContent")
    fills = evaluate_all(page, ".neighbour circle", "getComputedStyle(e).fill")
    for name, fill in zip(names, fills, strict=True):
        assert f"({types[dots.index(fill)]})" in name
    assert ("sum to 1 for each relation" in page.inner_text("#about")) == (model == "rgat")


def test_long_names_fit_narrow_viewport(browse):
    stem = "a_very_long_name_of_a_kind_that_medical_ontologies_have"
    names = [f"{stem}_{n}_{stem}" for n in range(6)] + ["W" * 70, "治疗" * 30]
    nodes = pd.DataFrame({"id": ["hub", *names], "x": range(9), "kind": [*"aaaaabbbb"]})
    edges = pd.DataFrame({"src": names, "dst": "hub", "relation": [stem, "near"] * 4})
    trained = gnnrun.train(KIND | {"model": "rgcn"}, nodes=nodes, edges=edges)
    Path("e.html").write_text(trained.explain_page(nodes, edges, node="hub"), encoding="utf-8")
    page = browse("e.html")
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        page.reload()
        assert set(names) < set(evaluate_all(page, ".neighbour", "e.firstChild.textContent"))
        assert page.evaluate("document.documentElement.scrollWidth") == width
        frame = page.locator("svg").bounding_box()
        boxes = evaluate_all(page, "svg text:not(:empty)", "e.getBoundingClientRect().toJSON()")
        for index, box in enumerate(boxes):
            assert box["height"] >= 12
            assert frame["x"] - 1 <= box["left"] < box["right"] <= frame["x"] + frame["width"]
            assert not any(has_overlap(box, other) for other in boxes[:index])


def has_overlap(a, b):
    horizontal = min(a["right"], b["right"]) - max(a["left"], b["left"])
    vertical = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
    return horizontal > 0 and vertical > 2  # a font's box is a little taller than its letters


@given(st.lists(st.integers(1, 60), min_size=1, max_size=40), st.integers(0, 1000))
def test_leading_relation_is_displayed_first(counts, seed):
    rng = np.random.default_rng(seed)
    relation = np.repeat(np.arange(len(counts)), counts)
    edges = pd.DataFrame({"src": range(len(relation)), "relation": relation, "weight": 1.0})
    shares = rng.dirichlet(np.ones(len(counts)))
    view = select_displayed_edges(edges, dict(enumerate(shares)))
    leading = np.argsort(-shares)[:12].tolist()
    assert [group["relation"] for group in view["groups"]][:12] == leading
    displayed = [edge for group in view["groups"] for edge in group["edges"]]
    assert (
        len(displayed)
        == min(MAX_DISPLAYED_EDGES, len(edges))
        == len(edges) - view["remainder"]["count"]
    )
    assert sum(edge["strength"] for edge in displayed) + view["remainder"][
        "strength"
    ] == pytest.approx(1)


@pytest.mark.parametrize("relation_count", [4, 30])
def test_relation_colours_are_distinct_and_stable(browse, relation_count):
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": range(30), "x": rng.normal(size=30), "kind": [*"abc"] * 10})
    edges = pd.DataFrame(rng.integers(30, size=(300, 2)), columns=["src", "dst"])
    edges["relation"] = [f"r{index}" for index in rng.integers(relation_count, size=300)]
    trained = gnnrun.train(
        KIND | {"model": "rgcn", "dataset.directed": True}, nodes=nodes, edges=edges
    )
    Path("e.html").write_text(trained.explain_page(nodes, edges), encoding="utf-8")
    page, pairs = browse("e.html"), set()
    for index in (0, 7, 19):
        page.select_option("#node", index=index)
        for _ in range(2):
            names = evaluate_all(page, "#relations td:first-child", "e.textContent")
            colours = evaluate_all(page, ".bar", "getComputedStyle(e).backgroundColor")
            pairs |= set(zip(names, colours, strict=True))
            page.reload()
    assert len(pairs) == len({name for name, _ in pairs}) == len({colour for _, colour in pairs})
    assert "(inverse) marks edges that leave this node" in page.inner_text("#terms")
    assert "(self) is no edge of your data" in page.inner_text("#terms")
