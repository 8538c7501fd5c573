"""Complete models, built from configs."""

import pickle
from dataclasses import replace

import pytest
import torch

from gnnrun.errors import ConfigError
from gnnrun.storage.collation import batch_graphs
from gnnrun.storage.examples import NodeExamples
from gnnrun.storage.features import as_features
from tests.support import MODELS, assert_same, build_experiment, get_losses, train

DATASETS = ["synthetic", "synthetic_hetero"]


@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.parametrize("model", MODELS)
def test_pruning_unreachable_nodes_changes_no_output(model, dataset):
    experiment, data = build_experiment(f"model={model}", f"dataset={dataset}", "model.layers=3")
    graph_data = data.train[0]
    x = tuple(as_features((x * (x > 1.5)).numpy()) for x in graph_data.x)
    graph_data = replace(graph_data, x=x, examples=NodeExamples(torch.tensor([9, 2, 5])))
    pruned, experiment.loader.prune = experiment.loader.make_batch(graph_data), False
    full_batch = experiment.loader.make_batch(graph_data)
    assert pruned.graphs[-1].num_dst == 3 < full_batch.graphs[-1].num_dst
    encoder = experiment.model.encoder.eval()
    assert_same(encoder(pruned), encoder(full_batch), encoder.parameters())


@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.parametrize("model", [*MODELS, "gat model.attention=global"])
def test_batched_graphs_equal_separate_graphs(model, dataset):
    experiment, data = build_experiment(
        *f"model={model}".split(), f"dataset={dataset}", "dataset.nodes=30"
    )
    encoder, batch, graphs = (
        experiment.model.encoder.eval(),
        experiment.loader.make_batch,
        data.val + data.test,
    )
    separate = torch.cat([encoder(batch(graph_data)) for graph_data in graphs])
    assert_same(encoder(batch(batch_graphs(graphs))), separate, encoder.parameters(), 1e-3)


def test_source_only_node_type_keeps_distinct_embeddings():
    experiment, data = build_experiment(
        "model=rgcn", "dataset=synthetic_hetero", "model.inverse=false"
    )
    graph_data = replace(data.train[0], examples=None)
    studios = experiment.model.encoder.eval().compute_embeddings(
        experiment.loader.make_batch(graph_data)
    )[graph_data.offsets[2] :]
    assert len(studios.unique(dim=0)) == len(studios) > 1


@pytest.mark.parametrize("task", ["node", "link"])
@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.parametrize("model", MODELS)
def test_every_model_trains_and_backends_agree(model, dataset, task):
    common = f"model={model} dataset={dataset} task={task} dataset.nodes=24 dataset.graphs=1"
    common += " model.hidden=8 model.dropout=0 model.input_dropout=0 model.edge_dropout=0.2"
    common += " trainer.epochs=4 trainer.lr=0.01"
    fast, reference = (train(*common.split(), f"backend={backend}") for backend in ("auto", "dgl"))
    # Later losses follow from the gradients of the earlier steps.
    assert get_losses(fast) == pytest.approx(get_losses(reference), rel=2e-3)
    assert get_losses(fast)[-1] < get_losses(fast)[0]


@pytest.mark.slow
def test_attention_beats_gcn_and_gcn_beats_the_mlp_on_the_generated_example():
    gat, gcn, mlp = (
        train(f"model={model}", "trainer.epochs=20").result["test"]["accuracy"]
        for model in ("gat", "gcn", "mlp")
    )
    assert gat > gcn + 0.02
    assert gcn > mlp + 0.1


@pytest.mark.parametrize(("model", "learns"), [("rgcn", 1), ("rgat", 1), ("rsage", 1), ("gcn", 0)])
@pytest.mark.slow
def test_models_that_use_relations_learn_the_generated_heterographs(model, learns):
    """The unseen graphs lack a relation and a node type."""
    result = train(f"model={model}", "dataset=synthetic_hetero", "trainer.epochs=15").result
    assert result["test"]["accuracy"] > 0.95 if learns else result["test"]["accuracy"] < 0.45


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.hidden=10", "multiple of model.heads=4"),
        ("model.skip=[none] model.layers=2", "1 entry for model.layers=2"),
        ("model=rgcn model.weights=block model.blocks=5", "must divide"),
        ("model=rgcn model.inputs=one_hot", "without features"),
    ],
)
def test_conflicting_settings_raise_error(overrides, message):
    with pytest.raises(ConfigError, match=message):
        build_experiment(*overrides.split())


@pytest.mark.parametrize("model", [*MODELS, "gat model.self_loops=false"])
def test_every_parameter_has_a_gradient_even_with_no_edge(backend, model):
    """Ranks wait for each other's gradients."""
    experiment, data = build_experiment(
        *f"model={model}".split(), "dataset=synthetic_hetero", "dataset.nodes=9"
    )
    graph_data = data.train[0]
    edgeless = replace(graph_data, graph=graph_data.graph.select_edges(torch.arange(0)))
    experiment.model(experiment.loader.make_batch(edgeless)).backward()
    assert [name for name, p in experiment.model.named_parameters() if p.grad is None] == []


def test_encoder_capabilities_cover_all_layers():
    encoder = build_experiment("model=mlp")[0].model.encoder
    assert encoder.local
    assert not any([encoder.relational, encoder.uses_weights, encoder.sums_weights])
    last = encoder.layers[-1]
    last.local, last.relational, last.edge_weights = False, True, "summed"
    assert not encoder.local
    assert (encoder.relational, encoder.uses_weights, encoder.sums_weights) == (True, True, True)


@pytest.mark.parametrize("model", MODELS)
def test_prebuilt_pickled_graph_needs_no_sort(model, monkeypatch):
    experiment, data = build_experiment(
        f"model={model}", "dataset=synthetic_hetero", "dataset.nodes=24"
    )
    encoder, batch = experiment.model.encoder, experiment.loader.make_batch(data.train[0])
    for graph in batch.graphs:
        graph.build_structures(encoder.structures)
    graphs = pickle.loads(pickle.dumps(batch.graphs))
    monkeypatch.setattr("gnnrun.graph.sorting.build_csr", None)
    prebuilt = encoder.eval()(replace(batch, graphs=graphs))
    assert_same(prebuilt, encoder(batch), encoder.parameters())


@pytest.mark.parametrize("model", MODELS)
def test_forward_layer_composes_to_embed_and_trace(model):
    experiment, data = build_experiment(
        f"model={model}", "dataset=synthetic_hetero", "dataset.nodes=24"
    )
    encoder, batch = experiment.model.encoder.eval(), experiment.loader.make_batch(data.train[0])
    x = encoder.embed_inputs(batch.x, batch.order, batch.edge_aggregates, batch.context)
    for depth, (layer, graph, layer_input, edge_x) in enumerate(encoder.iter_layer_inputs(batch)):
        assert (layer, graph) == (encoder.layers[depth], batch.graphs[depth])
        assert layer_input.equal(encoder.stages[depth].prepare_layer_input(x))
        x = encoder.forward_layer(depth, graph, x, *edge_x)
    assert encoder.compute_embeddings(batch).equal(x[batch.output_index])
