"""The built-in data sets, where GNNRUN_DATA_DIR has them. The scores are on validation."""

import pytest

from tests.support import build_experiment, train

pytestmark = pytest.mark.slow

# nodes, edges and relations of the training graphs; examples in each split
COUNTS = {
    "cora": (2_708, 10_556, 1, [140, 500, 1_000]),
    "citeseer": (3_327, 9_228, 1, [120, 500, 1_000]),
    "pubmed": (19_717, 88_651, 1, [60, 500, 1_000]),
    "aifb": (8_285, 29_043, 45, [112, 28, 36]),
    "mutag": (23_644, 74_227, 23, [218, 54, 68]),
    "acm": (11_246, 17_426, 2, [180, 1_000, 1_000]),
    "minesweeper": (10_000, 78_804, 1, [5_000, 2_500, 2_500]),
    "tolokers": (11_758, 1_038_000, 1, [5_879, 2_939, 2_940]),
    "amazon_photo": (7_650, 238_163, 1, [4_590, 1_530, 1_530]),
    "imdb": (21_420, 43_321, 3, [1_097, 274, 3_202]),
    "grail": (1_594, 4_245, 180, [4_245, 489, 205]),
    "umls": (135, 5_216, 46, [5_216, 652, 661]),
    "wn18rr": (40_943, 86_835, 11, [86_835, 3_034, 3_134]),
    "fb15k237": (14_541, 272_115, 237, [272_115, 17_535, 20_466]),
}


def count_examples(data):
    return [sum(s.num_examples for s in ss) for ss in data.splits.values()]


@pytest.mark.parametrize("name", COUNTS)
def test_graph_and_split_counts(real_data, name):
    real_data(name)
    _, data = build_experiment(f"dataset={name}")
    graph = data.train[0].graph
    assert (
        graph.num_src,
        graph.num_edges,
        len(data.schema.relations),
        count_examples(data),
    ) == COUNTS[name]


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("esol", [902, 113, 113]),
        ("bace", [1_210, 151, 152]),
        ("bitcoin_otc", [21_325, 7_127, 7_140]),
    ],
)
def test_split_counts_of_table_datasets(real_data, name, counts):
    real_data(name)
    _, data = build_experiment(f"dataset={name}")
    assert count_examples(data) == counts
    assert bool(data.schema.edges.features) == (name != "bitcoin_otc")  # a rating is no feature


def test_ppi_node_counts(real_data):
    real_data("ppi")
    _, data = build_experiment("dataset=ppi")
    assert [sum(s.graph.num_src for s in ss) for ss in data.splits.values()] == [
        44_906,
        6_514,
        5_524,
    ]
    assert all(s.examples.y.isfinite().all() for samples in data.splits.values() for s in samples)


def test_drug_disease_predicts_treatments(real_data):
    real_data("drug_disease")
    _, data = build_experiment("dataset=drug_disease")
    assert count_examples(data) == [2_164, 270, 270]
    assert data.train[0].ids[0][0] == "DB00860"


def test_wn18rr_reports_reversed_links(real_data):
    real_data("wn18rr")
    assert any(
        "of 3,134 test links have an edge the other way" in diagnostic.message
        for diagnostic in build_experiment("dataset=wn18rr")[1].diagnostics
    )


@pytest.mark.parametrize(
    ("name", "settings", "minimum"),
    [
        ("cora", "model=gat recipe=paper trainer.epochs=200", 0.78),
        ("ppi", "model=gat model.hidden=128 trainer.epochs=8", 0.5),
        ("aifb", "model=rgcn recipe=paper dataset.validation=0.2 trainer.epochs=20", 0.85),
        ("acm", "model=rgcn trainer.epochs=30", 0.8),
        ("umls", "model=rgcn trainer.epochs=20", 0.55),
    ],
)
def test_validation_score_exceeds_minimum(real_data, name, settings, minimum):
    real_data(name)
    result = train(f"dataset={name}", *settings.split(), "trainer.test=false").result
    assert result["val"][result["metric"]] > minimum


def test_f1_has_published_example_counts(real_data):
    real_data("f1")
    assert count_examples(build_experiment("dataset=f1")[1]) == [11_411, 566, 702]
