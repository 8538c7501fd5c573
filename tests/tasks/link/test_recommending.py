"""Link direction, top-k lists, and the output of `predict` for pairs and cold-start users."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gnnrun
from gnnrun.errors import UserError
from scripts.recommending import compare_methods, generate_users_and_items
from tests.preprocessing.tables.support import QUICK, write_file
from tests.support import NO_WANDB
from tests.tasks.link.support import build_link_experiment, make_heterogeneous_dataset

pytestmark = pytest.mark.slow

LINKS = QUICK | {"task": "link"}


@settings(max_examples=8)
@given(seed=st.integers(0, 99), shard_count=st.integers(1, 3))
def test_top_k_metrics_equal_brute_force_for_any_sharding(monkeypatch, seed, shard_count):
    monkeypatch.setattr("gnnrun.tasks.link.ranking.CUTOFFS", (2, 4))
    experiment, dataset = build_link_experiment(make_heterogeneous_dataset(seed), "model.hidden=4")
    task, data, embeddings = experiment.model.task.eval(), dataset.test[0], torch.randn(21, 4)
    schema, known = experiment.schema, set(map(tuple, data.examples.known.tolist()))
    relevant = {}
    for src, r, dst in data.examples.links.tolist():
        relevant.setdefault((src, r), set()).add(dst)
        if schema.relations[r].symmetric:
            relevant.setdefault((dst, r), set()).add(src)
    known |= {(dst, r, src) for src, r, dst in known if schema.relations[r].symmetric}
    recall, ndcg, gains = [], [], 1 / np.log2(np.arange(4) + 2)
    with torch.no_grad():
        for (src, r), answers in relevant.items():
            t = schema.get_type_index(schema.relations[r].dst_type)
            nodes = {n for n in range(*data.offsets[t : t + 2]) if (src, r, n) not in known}
            nodes = sorted(nodes - ({src} if schema.relations[r].symmetric else set()) | answers)
            links = torch.tensor([[src, r, node] for node in nodes])
            order = (
                task.build_link_model(embeddings, data).score_links(links).argsort(descending=True)
            )
            hits = np.array([nodes[index] in answers for index in order[:4]])
            recall.append(hits.sum() / len(answers))
            ndcg.append(gains[: len(hits)] @ hits / gains[: len(answers)].sum())
        shards = torch.arange(data.num_examples).tensor_split(shard_count)
        outcomes = [
            task.collect_outputs(embeddings, data.select_examples(shard)) for shard in shards
        ]
    metrics = task.compute_metrics(*map(torch.cat, zip(*outcomes, strict=True))).metrics
    assert metrics["recall@4"] == pytest.approx(np.mean(recall))
    assert metrics["ndcg@4"] == pytest.approx(np.mean(ndcg))


def test_defaults_beat_popularity_and_truncated_svd():
    scores = compare_methods(generate_users_and_items(500, 300), ["trainer.epochs=25"])
    recall = {method: metrics["recall@10"] for method, metrics in scores.items()}
    assert recall["model=gat"] > max(recall["popularity"], recall["truncated SVD"])


def test_uninformative_column_costs_little_accuracy():
    """Generated: each user likes most films of one of ten groups. A film's year is random."""
    rng = np.random.default_rng(0)
    user, film = np.nonzero(np.arange(200)[:, None] % 10 == np.arange(150) % 10)
    edges = pd.DataFrame({"src": user, "dst": film, "src_type": "user", "dst_type": "film"})
    edges = edges.sample(frac=0.6, random_state=0)
    films = pd.DataFrame({"id": range(150), "type": "film", "year": rng.normal(2000, 9, 150)})
    nodes = pd.concat([films, pd.DataFrame({"id": range(200), "type": "user"})])
    options = {"task": "link", "wandb.mode": "disabled", "trainer.epochs": 12}
    runs = gnnrun.train(options, edges=edges), gnnrun.train(options, nodes=nodes, edges=edges)
    without, with_column = (run.result["test"]["hits@10"] for run in runs)
    assert with_column > without - 0.03 > 0.7


def make_ring_of_groups():
    """Generated: nodes of each of five groups point at nodes of the next."""
    src, position = np.random.default_rng(0).integers([[100], [20]], size=(2, 900))
    return pd.DataFrame({"src": src, "dst": (src // 20 + 1) % 5 * 20 + position}).drop_duplicates()


def test_directed_link_outscores_reverse_and_all_query_forms_agree():
    edges = make_ring_of_groups()
    options = {"model": "rgcn", "model.hidden": 15, "trainer.epochs": 10}
    trained = gnnrun.train(LINKS | options | {"dataset.directed": True}, edges=edges)
    forward, backward = (trained.predict(edges=edges, by=end, k=100) for end in ("src", "dst"))
    both = forward.merge(backward, on=["src", "dst"])
    assert len(both) == len(forward) == 100 * 99 - len(edges)
    np.testing.assert_allclose(both.score_x, both.score_y, atol=1e-4)
    np.testing.assert_allclose(
        trained.predict(edges=edges, pairs=forward).score, forward.score, atol=1e-4
    )
    first = forward[forward["rank"] == 1][["src", "dst"]].astype(int)
    assert ((first.dst // 20 - first.src // 20) % 5 == 1).all()


def test_undirected_link_scores_equally_in_both_directions():
    edges = make_ring_of_groups()
    trained = gnnrun.train(LINKS, edges=edges)
    reversed_edges = edges.rename(columns={"src": "dst", "dst": "src"})
    scores = [trained.predict(edges=edges, pairs=pairs).score for pairs in (edges, reversed_edges)]
    np.testing.assert_allclose(*scores, atol=1e-5)


def test_cold_start_users_get_popular_items_with_names(cli):
    user, film = np.nonzero(np.random.default_rng(0).random((30, 8)) < np.linspace(0.9, 0.1, 8))
    edges = pd.DataFrame({"src": user, "dst": film, "src_type": "user", "dst_type": "film"})
    films = pd.DataFrame({"id": range(8), "type": "film", "title": [f"Film {i}" for i in range(8)]})
    write_file("n.csv", pd.concat([films, pd.DataFrame({"id": range(31), "type": "user"})]))
    write_file("e.csv", edges)
    trained = gnnrun.train(LINKS | {"dataset.exclude": "title"}, nodes="n.csv", edges="e.csv")
    write_file("q.csv", "src\nnew\n3\n30\n")
    index = "queries=q.csv", "k=3", "names=title", "output=p.parquet"
    code, output, _ = cli("predict", f"run={trained.folder}", *index)
    assert code == 0
    assert "get popular nodes: 'new'" in output
    table, popular = pd.read_parquet("p.parquet"), edges.dst.value_counts()[:3]
    assert (table.dst_title == "Film " + table.dst).all()
    assert table.src_title.isna().all()
    assert (table.src_type == "user").all()
    assert set(table.basis[table.src == "3"]) == {"model"}
    for name in ("new", "30"):
        rows = table[table.src == name]
        assert set(rows.basis) == {"popularity"}
        assert dict(zip(rows.dst.astype(int), rows.score, strict=True)) == popular.to_dict()
    with pytest.raises(UserError, match="Did you mean title"):
        trained.predict(names="titel")
    with pytest.raises(UserError, match="fits no link"):
        trained.predict(pairs=pd.DataFrame({"src": ["new"], "dst": ["1"]}))


def make_typed_tables():
    """Return nodes of two types, and undirected edges that list the types in either order."""
    rng = np.random.default_rng(0)
    ids = np.array([f"n{index}" for index in range(30)])
    nodes = pd.DataFrame({"id": ids, "type": np.resize(["u", "v"], 30), "x": rng.normal(size=30)})
    src, dst = np.unique(np.sort(rng.integers(30, size=(150, 2))), axis=0).T
    edges = pd.DataFrame({"src": ids[src], "dst": ids[dst], "relation": "p"})
    return nodes, edges[src != dst].reset_index(drop=True)


@pytest.mark.parametrize("model", ["rgcn", "nbfnet"])
def test_undirected_pairs_are_accepted_in_either_order_and_returned_as_given(model):
    nodes, edges = make_typed_tables()
    trained = gnnrun.train(LINKS | {"model": model, "trainer.epochs": 1}, nodes=nodes, edges=edges)
    reversed_edges = edges.rename(columns={"src": "dst", "dst": "src"})
    outputs = [trained.predict(nodes, edges, pairs=pairs) for pairs in (edges, reversed_edges)]
    types = nodes.set_index("id").type
    for output, pairs in zip(outputs, (edges, reversed_edges), strict=True):
        for end in ("src", "dst"):
            assert output[end].tolist() == pairs[end].tolist()
            assert output[f"{end}_type"].tolist() == types[pairs[end]].tolist()
    np.testing.assert_allclose(outputs[0].score, outputs[1].score, atol=1e-5)


def test_reversed_pair_is_rejected_if_directed_or_ambiguous():
    user, film = np.nonzero(np.random.default_rng(0).random((8, 30)) < 0.5)
    edges = pd.DataFrame({"src": user, "dst": film, "src_type": "user", "dst_type": "film"})
    untyped = pd.DataFrame({"src": [20], "dst": [3]})  # an unknown user and film 3, or the reverse
    typed = untyped.assign(src_type="film", dst_type="user")
    undirected = gnnrun.train(LINKS | {"trainer.epochs": 1}, edges=edges)
    assert undirected.predict(edges=edges, pairs=typed).src_type.tolist() == ["film"]
    with pytest.raises(UserError, match="no 'user' node '20'"):
        undirected.predict(edges=edges, pairs=untyped)
    directed = gnnrun.train(LINKS | {"trainer.epochs": 1, "dataset.directed": True}, edges=edges)
    with pytest.raises(UserError, match="fits no link"):
        directed.predict(edges=edges, pairs=typed)


@pytest.mark.parametrize("name", ["None", "none", "True", "007"])
def test_relation_name_is_text(cli, name):
    edges = make_ring_of_groups().assign(relation=lambda e: np.where(e.src % 2, name, "other"))
    write_file("e.csv", edges)
    settings = "task=link", "trainer.epochs=1", "model.hidden=8", NO_WANDB, "run_dir=run"
    assert cli("dataset=tables", "dataset.edges=e.csv", f"task.relation={name}", *settings)[0] == 0
    assert list(gnnrun.load("run").result["details"]["test"]["relations"]) == [name]


def test_evaluate_on_training_tables_of_several_graphs_scores_only_unseen_graphs():
    rng = np.random.default_rng(0)
    graph = np.repeat(np.arange(10), 40)
    src, dst = (12 * graph + rng.integers(12, size=400) for _ in range(2))
    nodes = pd.DataFrame(
        {"id": range(120), "graph": np.arange(120) // 12, "x": rng.normal(size=120)}
    )
    write_file("n.csv", nodes)
    write_file("e.csv", pd.DataFrame({"src": src, "dst": dst, "graph": graph}))
    trained = gnnrun.train(LINKS | {"trainer.epochs": 1}, nodes="n.csv", edges="e.csv")
    result = trained.evaluate(nodes, pd.read_csv("e.csv"))
    assert result["val"] is None
    assert result["examples"]["test"] == trained.result["examples"]["test"]
