"""loader=neighbor: sampled training, and exact evaluation."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import gnnrun
from gnnrun.errors import ConfigError
from gnnrun.evaluation.scoring import evaluate
from gnnrun.graph.indexing import compute_pair_keys
from gnnrun.loaders import layerwise_inference
from gnnrun.storage.examples import NodeExamples
from gnnrun.training.optimizer import Adam
from tests.loaders.support import make_featureless_dataset
from tests.support import (
    MODELS,
    NO_DROPOUT,
    Killed,
    assert_same,
    assert_same_run,
    build_experiment,
    kill_at,
    train,
)

SMALL = ["loader=neighbor", "dataset.nodes=40", "dataset.graphs=2", "model.hidden=8"]


def assert_step_equals_full_graph(experiment, dataset):
    batch = next(experiment.loader.iter_train_batches(dataset.train)).batch
    data, encoder = batch.data, experiment.model.encoder
    if hasattr(data.examples, "links"):
        graph, (src, _, dst) = data.graph, data.examples.links.T
        keys = compute_pair_keys(graph.src, graph.dst, graph.num_src)
        is_scored = torch.isin(keys, compute_pair_keys(src, dst, graph.num_src))
        assert is_scored.any()
        data = replace(data, graph=graph.select_edges(~is_scored), excluded_edge_ids=None)
    experiment.loader.prune = False
    assert_same(encoder(batch), encoder(experiment.loader.make_batch(data)), encoder.parameters())


@pytest.mark.parametrize("task", ["node", "link"])
@pytest.mark.parametrize("dataset", ["synthetic", "synthetic_hetero"])
@pytest.mark.parametrize("model", MODELS)
def test_full_fanout_equals_full_graph_without_scored_links(model, dataset, task):
    settings = f"model={model}", f"dataset={dataset}", f"task={task}", "loader.batch_size=5"
    assert_step_equals_full_graph(
        *build_experiment(*SMALL, *NO_DROPOUT, *settings, "loader.fanout=-1")
    )


def test_structural_features_do_not_leak_scored_links():
    settings = *SMALL, *NO_DROPOUT, "task=link", "loader.fanout=-1"
    dataset = make_featureless_dataset(structural=True)
    assert_step_equals_full_graph(*build_experiment(*settings, dataset=dataset))


@pytest.mark.parametrize(("task", "column"), [("node", "nodes"), ("link", "links")])
def test_epoch_has_each_example_once(task, column):
    experiment, dataset = build_experiment(*SMALL, f"task={task}", "loader.batch_size=16")
    steps = list(experiment.loader.iter_train_batches(dataset.train))
    assert max(step.num_examples for step in steps) <= 16
    for data in dataset.train:
        batches = [step.batch for step in steps if step.batch.data.graph is data.graph]
        actual = torch.cat([getattr(batch.data.examples, column) for batch in batches])
        assert sorted(actual.tolist()) == sorted(getattr(data.examples, column).tolist())


@pytest.mark.parametrize("task", ["node", "link"])
@pytest.mark.parametrize("model", MODELS)
@torch.no_grad()
def test_layerwise_inference_is_exact(model, task, monkeypatch):
    settings = f"model={model}", "dataset=synthetic_hetero", f"task={task}"
    experiment, dataset = build_experiment(*SMALL, *settings)
    loader, data = experiment.loader, dataset.val[0]
    data = data.with_examples(NodeExamples(torch.tensor([31, 2, 5])))
    scores = evaluate(experiment.model, loader, dataset.val)
    embeddings, _ = next(loader.iter_embeddings([data]))
    monkeypatch.setattr(layerwise_inference, "CHUNK_SIZE", 2000)
    monkeypatch.setattr(loader, "make_batch", None)
    torch.testing.assert_close(next(loader.iter_embeddings([data]))[0], embeddings)
    actual = evaluate(experiment.model, loader, dataset.val)
    assert actual.metrics == pytest.approx(scores.metrics, abs=2e-3)


@torch.no_grad()
def test_layerwise_inference_projects_each_node_once(monkeypatch):
    experiment, dataset = build_experiment(*SMALL, "model.inputs=projected", "model.labels=false")
    monkeypatch.setattr(layerwise_inference, "CHUNK_SIZE", 500)
    sizes, data = [], dataset.val[0].with_examples(None)
    experiment.model.encoder.inputs.register_forward_hook(lambda _, __, x: sizes.append(len(x)))
    next(experiment.loader.iter_embeddings([data]))
    assert len(sizes) > 1
    assert sum(sizes) == data.num_nodes


def test_large_graph_trains_and_predicts_without_full_batch(monkeypatch):
    monkeypatch.setattr(layerwise_inference, "CHUNK_SIZE", 20_000)
    with monkeypatch.context() as patch:
        patch.setattr("gnnrun.loaders.Loader.make_batch", None)
        settings = "dataset.graphs=2", "loader.batch_size=64", "trainer.epochs=8"
        run = train("loader=neighbor", *settings)
        actual = gnnrun.load(run.directory).predict().filter(like="score")
    assert run.result["test"]["accuracy"] > 0.6
    assert "attention/entropy_layer1_head1" in run.history[0]
    monkeypatch.setattr(layerwise_inference, "CHUNK_SIZE", 10**9)
    expected = gnnrun.load(run.directory).predict().filter(like="score")
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("task", ["task=link", "task.consistency=1"])
def test_resumed_run_equals_uninterrupted_run_with_workers(task, monkeypatch):
    monkeypatch.setattr("gnnrun.training.trainer.SAVE_SECONDS", 0)
    settings = [*SMALL, task, "trainer.epochs=4", "loader.fanout=[2,1]", "loader.batch_size=64"]
    settings.append("model.edge_dropout=0.1")
    expected = train(*settings, "loader.workers=2", dataset=make_featureless_dataset())
    with pytest.raises(Killed):
        train(*settings, run_dir="run", dataset=make_featureless_dataset(), observers=kill_at(2))
    assert_same_run(train(*settings, run_dir="run", dataset=make_featureless_dataset()), expected)


def test_step_updates_only_embeddings_of_sampled_nodes():
    dataset = make_featureless_dataset()
    experiment, dataset = build_experiment(*SMALL, "loader.fanout=1", dataset=dataset)
    embeddings = experiment.model.encoder.inputs.maps[0].weight
    before = embeddings.detach().clone()
    data = dataset.train[0].select_examples(torch.arange(5))
    experiment.build_trainer(dataset).train_epoch([data], 1)
    assert 5 <= (embeddings != before).any(1).sum() <= 20


@pytest.mark.parametrize("decoupled", [True, False])
def test_sparse_adam_equals_dense_adam_if_every_row_has_gradient(decoupled):
    torch.manual_seed(0)
    sparse, dense = torch.nn.Embedding(4, 3, sparse=True), torch.nn.Embedding(4, 3)
    dense.load_state_dict(sparse.state_dict())
    settings = {"lr": 0.1, "weight_decay": 0.2, "decoupled_weight_decay": decoupled, "fused": True}
    actual, expected = (
        Adam(sparse.parameters(), **settings),
        torch.optim.Adam(dense.parameters(), **settings),
    )
    for _ in range(3):
        for embedding in (sparse, dense):
            embedding.zero_grad()
            embedding(torch.tensor([3, 1, 0, 2, 1])).pow(3).sum().backward()
        actual.update(clip=0.5)
        torch.nn.utils.clip_grad_norm_(dense.parameters(), 0.5)
        expected.step()
    torch.testing.assert_close(sparse.weight, dense.weight)


def test_dgl_layer_takes_blocks_if_declared_local(tmp_path, cli):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/custom.yaml").write_text("_target_: dgl.nn.SAGEConv\naggregator_type: mean")
    command = "--config-dir=.", "model=custom", *SMALL, "trainer.epochs=1", "wandb.mode=disabled"
    assert "local=true" in cli(*command)[2]
    assert cli(*command, "+model.local=true", "loader.batch_size=8")[0] == 0


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.attention=global", "global attention"),
        ("task=graph", "needs loader=full"),
        ("loader.fanout=[5,5,5] model.layers=2", "3 entries for model.layers=2"),
        ("loader.fanout=-2", "loader.fanout=-2 is not valid"),
        ("loader=temporal", "needs dataset.columns.time"),
    ],
)
def test_invalid_settings_raise(setting, message):
    with pytest.raises(ConfigError, match=message):
        train(*SMALL[setting.startswith("loader=") :], *setting.split())


def test_graph_above_memory_raises_before_writing(monkeypatch, tmp_path):
    monkeypatch.setattr("gnnrun.ops.device.get_host_memory", lambda: 500_000)
    with pytest.raises(ConfigError, match="Set loader=neighbor"):
        train(run_dir="run")
    assert not (tmp_path / "run").exists()
    assert train("loader=neighbor", "trainer.epochs=1").result["status"] == "finished"
