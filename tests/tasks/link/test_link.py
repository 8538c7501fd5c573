from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gnnrun.errors import ConfigError, DataError
from gnnrun.storage.examples import LinkExamples
from gnnrun.storage.graph_data import Dataset
from gnnrun.storage.schema import Relation
from tests.support import get_losses, train
from tests.tasks.link.support import (
    RARE,
    build_link_experiment,
    make_dataset,
    make_heterogeneous_dataset,
)


def get_node_pairs(rows):
    return {frozenset((a, b)) for a, _, b in rows.tolist()}


@given(seed=st.integers(0, 99), relation=st.sampled_from(["null", "治疗", "type:like:type"]))
def test_no_scored_link_is_in_message_graph(seed, relation):
    experiment, dataset = build_link_experiment(
        make_heterogeneous_dataset(seed), f"task.relation={relation}"
    )
    experiment.loader.prune = False  # so that the layers' graphs number the nodes as the links do
    batches = [step.batch for step in experiment.loader.iter_train_batches(dataset.train)]
    scored = torch.cat([batch.data.examples.links for batch in batches])
    assert sorted(scored.tolist()) == sorted(dataset.train[0].examples.links.tolist())
    held_out = torch.cat([dataset.val[0].examples.links, dataset.test[0].examples.links])
    for batch in [*batches, *map(experiment.loader.make_batch, dataset.val + dataset.test)]:
        for graph in batch.graphs:
            assert not get_node_pairs(graph.triples) & (
                get_node_pairs(batch.data.examples.links) | get_node_pairs(held_out)
            )
    assert not get_node_pairs(dataset.val[0].examples.links) & get_node_pairs(
        dataset.test[0].examples.links
    )


def test_rare_relation_is_in_every_split_and_isolated_nodes_are_reported():
    _, dataset = build_link_experiment(make_heterogeneous_dataset(), "task.relation=type:like:type")
    assert [samples[0].examples.links[:, 1].tolist() for samples in dataset.splits.values()] == [
        [3]
    ] * 3
    _, dataset = build_link_experiment(make_dataset({"type": 6}, {RARE: ([0, 1, 2], [3, 4, 5])}))
    assert "1 of 1 test links have a node with no edge" in dataset.diagnostics[-1].message
    with pytest.raises(DataError, match="val split"):
        build_link_experiment(make_dataset({"type": 6}, {RARE: ([0, 1], [3, 4])}))
    with pytest.raises(ConfigError, match="Did you mean Side Effect"):
        build_link_experiment(make_heterogeneous_dataset(), "task.relation=side effect")


def make_given_split(val, test):
    dataset = make_dataset({"type": 30}, {RARE: (np.arange(20), np.arange(20) + 1)})
    data = dataset.train[0]
    splits = data.graph.triples, torch.tensor(val), torch.tensor(test)
    return Dataset(
        dataset.schema, *((data.with_examples(LinkExamples(links)),) for links in splits)
    )


def test_given_split_is_kept_and_its_overlap_reported():
    _, dataset = build_link_experiment(make_given_split([[0, 0, 5]], [[1, 0, 0], [2, 0, 9]]))
    assert dataset.train[0].graph.num_edges == 20
    assert dataset.test[0].examples.links.tolist() == [[1, 0, 0], [2, 0, 9]]
    assert dataset.diagnostics[0].message.startswith("1 of 2 test links have an edge the other way")


@pytest.mark.parametrize("hide", ["auto", "pairs"])
def test_step_excludes_links_or_pairs(hide):
    dataset = make_heterogeneous_dataset()
    data = dataset.train[0].with_examples(LinkExamples(dataset.train[0].graph.triples))
    experiment, dataset = build_link_experiment(
        Dataset(dataset.schema, (data,), (), ()), f"task.hide={hide}", "trainer.test=false"
    )
    edges = set(map(tuple, data.graph.triples.tolist()))
    experiment.loader.prune = False
    for step in experiment.loader.iter_train_batches(dataset.train):
        links, graph = step.batch.data.examples.links, step.batch.data.graph
        triples = set(map(tuple, links.tolist()))
        excluded = triples | {
            (b, r, a) for a, r, b in triples if dataset.schema.relations[r].symmetric
        }
        if hide == "pairs":
            excluded = {edge for edge in edges if frozenset(edge[::2]) in get_node_pairs(links)}
        assert set(map(tuple, graph.triples.tolist())) == edges - excluded


def test_sampled_step_excludes_single_links():
    experiment, dataset = build_link_experiment(
        make_heterogeneous_dataset(), "loader=neighbor", "loader.fanout=-1", "task.hide=links"
    )
    graph, symmetric = dataset.train[0].graph, [r.symmetric for r in experiment.schema.relations]
    ids = dict(zip(map(tuple, graph.triples.tolist()), graph.edge_ids.tolist(), strict=True))
    for step in experiment.loader.iter_train_batches(dataset.train):
        links = set(map(tuple, step.batch.data.examples.links.tolist()))
        excluded = links | {(b, r, a) for a, r, b in links if symmetric[r]}
        received = set(step.batch.graphs[0].edge_ids.tolist())
        assert received == {number for edge, number in ids.items() if edge not in excluded}


def test_held_out_links_change_no_training_loss():
    common = "model=rgcn", "task=link", "trainer.epochs=3"
    a = train(*common, dataset=make_given_split([[0, 0, 5]], [[1, 0, 7]]))
    b = train(*common, dataset=make_given_split([[3, 0, 9]], [[4, 0, 0], [6, 0, 25]]))
    assert get_losses(a) == get_losses(b)


def compute_complex_score(decoder, embeddings, src, r, dst):
    (a, b), (c, d) = embeddings[src].chunk(2), embeddings[dst].chunk(2)
    rotated = (a * d - b * c) @ decoder.imaginary[r] if decoder.is_directed[r] else 0
    score = decoder.scale * (embeddings[src] * embeddings[dst] @ decoder.relations[r] + rotated)
    return (score * decoder.loops[r] if src == dst else score).item()


def iter_reference_scores(experiment, data, embeddings):
    """Yield for each query of each link, by brute force, its score and then its negatives'."""
    schema, known = experiment.schema, set(map(tuple, data.examples.known.tolist()))
    for src, r, dst in data.examples.links.tolist():
        relation = schema.relations[r]
        for node, type_name, is_source in (
            (src, relation.dst_type, 1),
            (dst, relation.src_type, 0),
        ):
            t, links = schema.get_type_index(type_name), [(src, r, dst)]
            for other in range(*data.offsets[t : t + 2]):
                link = (node, r, other) if is_source else (other, r, node)
                true = link in known or (relation.symmetric and link[::-1] in known)
                if not true and not (relation.symmetric and other == node):
                    links.append(link)
            yield torch.tensor(
                [
                    compute_complex_score(experiment.model.task.decoder, embeddings, *t)
                    for t in links
                ]
            )


def build_with_small_batches(build, *arguments):
    return replace(build(*arguments), query_batch_size=3)


@settings(max_examples=12)
@given(seed=st.integers(0, 99), levels=st.sampled_from([1, 3, 50]), tile=st.integers(3, 13))
def test_ranks_equal_brute_force(monkeypatch, seed, levels, tile):
    monkeypatch.setattr("gnnrun.tasks.link.encoder_decoder.TILE_CANDIDATES", tile)
    experiment, dataset = build_link_experiment(make_heterogeneous_dataset(seed), "model.hidden=4")
    task, data = experiment.model.task.eval(), dataset.test[0]
    task.decoder.scale = 1
    task.decoder.imaginary.data.random_(3)
    task.decoder.loops.data.random_(3)
    task.decoder.relations.data.fill_(1)
    embeddings = torch.randint(levels, (21, 4)).float()  # few levels give ties; one, nothing else
    ranks = []
    for scores in iter_reference_scores(experiment, data, embeddings):
        correct, others = scores[0], scores[1:]
        ranks.append(1 + float((others > correct).sum() + (others == correct).sum() / 2))
    task.build_link_model = partial(build_with_small_batches, task.build_link_model)
    with torch.no_grad():
        scores = task.compute_metrics(*task.collect_outputs(embeddings, data))
    assert scores.metrics["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)))
    assert scores.metrics["hits@3"] == pytest.approx(np.mean(np.array(ranks) <= 3))
    assert set(scores.details()["relations"]) == {
        "治疗",
        "Side Effect",
        "a.b:like:a.b",
        "type:like:type",
    }


def test_loss_uses_negatives_of_answer_type(backend):
    experiment, dataset = build_link_experiment(make_heterogeneous_dataset(), "model.hidden=4")
    task, data, embeddings = experiment.model.task.eval(), dataset.train[0], torch.randn(21, 4)
    for parameter in task.decoder.parameters():
        parameter.data.normal_(std=0.3)
    assert data.examples.known.equal(data.graph.triples)
    expected = [
        -scores.log_softmax(0)[0] for scores in iter_reference_scores(experiment, data, embeddings)
    ]
    assert task.compute_loss(embeddings, data).item() == pytest.approx(np.mean(expected), rel=1e-4)


def test_query_groups_sample_separate_negatives_and_recomputation_keeps_gradients(monkeypatch):
    monkeypatch.setattr("gnnrun.tasks.link.encoder_decoder.MIN_GROUP_SIZE", 4)
    experiment, dataset = build_link_experiment(
        make_dataset({"type": 60}, {RARE: (range(20), range(1, 21))}), "task.negatives=10"
    )
    task, embeddings, gradients = (
        experiment.model.task.eval(),
        torch.randn(60, 8, requires_grad=True),
        [],
    )
    for limit in (10**6, 0):
        monkeypatch.setattr("gnnrun.tasks.link.encoder_decoder.MAX_SAVED_SCORES", limit)
        torch.manual_seed(0)
        gradients += torch.autograd.grad(
            task.compute_loss(embeddings, dataset.train[0]), embeddings
        )
    torch.testing.assert_close(*gradients)
    assert gradients[0].any(1).all()  # every node is some query's negative


@pytest.mark.parametrize("model", ["gcn", "rgcn"])
@pytest.mark.parametrize("symmetric", [False, True])
def test_random_links_in_both_directions_score_at_chance(model, symmetric):
    nodes = 300
    a, b = np.random.default_rng(0).integers(nodes, size=(2, 2000))
    edges = {Relation("n", "e", "n", symmetric): (np.r_[a, b], np.r_[b, a])}
    run = train(
        f"model={model}",
        "task=link",
        "trainer.epochs=12",
        dataset=make_dataset({"n": nodes}, edges),
    )
    expected_mrr = np.mean(1 / np.arange(1, nodes))
    assert run.result["test"]["mrr"] < 1.7 * expected_mrr


def test_links_within_communities_are_learned():
    a, b = np.random.default_rng(0).integers([[200], [10]], size=(2, 700))
    dataset = make_dataset({"n": 200}, {Relation("n", "e", "n", True): (a, a // 10 * 10 + b)})
    for decoder in ("complex", "distmult", "dot"):
        run = train("task=link", f"task.decoder={decoder}", "trainer.epochs=12", dataset=dataset)
        assert run.result["test"]["hits@10"] > 0.9


def test_equal_embeddings_tie_exactly_across_tiles():
    """Each candidate has the same score, whichever product it is in, so the rank is the middle."""
    a, b = np.random.default_rng(0).integers(5000, size=(2, 3000))
    experiment, dataset = build_link_experiment(
        make_dataset({"type": 5000}, {RARE: (a, b)}), "model.hidden=64"
    )
    task, embeddings = experiment.model.task.eval(), torch.randn(64).repeat(5000, 1)
    task.decoder.loops.data.fill_(1)
    with torch.no_grad():
        ranks, *_ = task.collect_outputs(embeddings, dataset.test[0])
        assert ((ranks - 2500).abs() < 5).all()
        assert task.collect_outputs(embeddings * torch.nan, dataset.test[0])[0].min() == 5000


def test_large_split_is_scored_on_fixed_subset(monkeypatch):
    monkeypatch.setattr(
        "gnnrun.tasks.link.evaluation_budget.BUDGETS", {"val": 8000, "test": 40_000}
    )
    monkeypatch.setattr("gnnrun.tasks.link.evaluation_budget.MIN_LINKS", 5)
    a, b = np.random.default_rng(0).integers(200, size=(2, 2000))
    dataset = make_dataset({"type": 200}, {RARE: (a, b)})
    sampled, again, complete = (
        build_link_experiment(dataset, *more)[1] for more in ([], ["seed=1"], ["task.ranked=all"])
    )
    assert (sampled.val[0].num_examples, sampled.test[0].num_examples) == (20, 100)
    assert sampled.test[0].examples.links.equal(again.test[0].examples.links)
    assert sampled.test[0].examples.known.equal(complete.test[0].examples.known)
    assert (
        f"sample of 100 of its {complete.test[0].num_examples} links"
        in sampled.diagnostics[-1].message
    )
    result = train("task=link", "trainer.epochs=1", dataset=dataset).result
    low, high = result["intervals"]["test"]["mrr"]
    assert low < result["test"]["mrr"] < high
    assert result["examples"] == {"val": 20, "test": 100}
