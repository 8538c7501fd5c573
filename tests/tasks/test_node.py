from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from gnnrun.datasets import synthetic
from gnnrun.errors import DataError
from gnnrun.evaluation.scoring import evaluate
from gnnrun.loaders import FullLoader
from gnnrun.preprocessing.graph_construction import build_numbered_labels
from gnnrun.splits import build_transductive_dataset
from gnnrun.storage.graph_data import SPLITS
from gnnrun.tasks.objectives import create_objective
from tests.support import NO_DROPOUT, build_experiment, get_losses, train


def filter_examples(graphs, keep):
    return tuple(s.select_examples(keep(s.examples.y)) for s in graphs)


@given(seed=st.integers(0, 999), classes=st.integers(2, 6))
def test_class_metrics_equal_scikit_learns(seed, classes):
    torch.manual_seed(seed)
    logits, y = torch.randn(12, classes).round(), torch.randint(classes, (12,))
    y[:2] = torch.arange(2)
    expected = {
        "accuracy": metrics.accuracy_score(y, logits.argmax(1)),
        "macro_f1": metrics.f1_score(y, logits.argmax(1), average="macro"),
    }
    if classes == 2:
        margin = logits[:, 1] - logits[:, 0]
        expected["auroc"] = metrics.roc_auc_score(y, margin)
        expected["average_precision"] = metrics.average_precision_score(y, margin)
    assert create_objective(build_numbered_labels("class", classes)).compute_metrics(
        logits, y
    ) == pytest.approx(expected)


@given(seed=st.integers(0, 999))
def test_multilabel_metrics_equal_scikit_learns(seed):
    torch.manual_seed(seed)
    logits, y = torch.randn(30, 4), (torch.rand(30, 4) < 0.3).float()
    expected = {f"{a}_f1": metrics.f1_score(y, logits > 0, average=a) for a in ("micro", "macro")}
    assert create_objective(build_numbered_labels("multilabel", 4)).compute_metrics(
        logits, y
    ) == pytest.approx(expected)


def test_small_positive_logit_predicts_the_label():
    scores = create_objective(build_numbered_labels("multilabel", 1)).compute_metrics(
        torch.tensor([[0.25]]), torch.ones(1, 1)
    )
    assert scores["micro_f1"] == 1


def test_metrics_do_not_depend_on_batch_size():
    experiment, data = build_experiment("dataset.held_out=3", "dataset.nodes=50")
    uneven = (*filter_examples(data.val[:1], lambda y: y == 0), *data.val[1:])
    one, three = (
        evaluate(
            experiment.model, FullLoader(replace(experiment.loader.spec, graphs_per_step=n)), uneven
        )
        for n in (1, 3)
    )
    assert one.metrics == pytest.approx(three.metrics)


def test_auroc_on_one_class_is_null_and_accuracy_picks_the_epoch():
    data = synthetic(nodes=40, graphs=1, classes=2)
    assert train("trainer.epochs=2", dataset=data).result["metric"] == "auroc"
    result = train(
        "trainer.epochs=2", dataset=replace(data, val=filter_examples(data.val, lambda y: y == 1))
    ).result
    assert (result["metric"], result["val"]["auroc"]) == ("accuracy", None)
    assert any("only one class" in note for note in result["notes"])


def test_empty_split_and_missing_class_are_reported():
    data = synthetic(nodes=40, graphs=1)
    with pytest.raises(DataError, match="test split"):
        build_experiment(dataset=replace(data, test=filter_examples(data.test, lambda y: y < 0)))
    _, prepared = build_experiment(
        dataset=replace(data, train=filter_examples(data.train, lambda y: y != 2))
    )
    assert [d.message for d in prepared.diagnostics] == ["No training example has the label '2'."]


@pytest.mark.parametrize("loader", ["full", "neighbor"])
def test_consistency_uses_unlabelled_nodes_and_no_held_out_label(loader):
    data = synthetic(nodes=60, graphs=1)
    (graph_data,), nodes = (
        data.train,
        dict(zip(SPLITS, torch.arange(60).view(3, 20).numpy(), strict=True)),
    )
    other = torch.where(torch.arange(60) < 20, graph_data.examples.y, graph_data.examples.y.roll(1))

    def train_losses(weight, y):
        settings = f"task.consistency={weight}", f"loader={loader}", "trainer.epochs=3"
        return get_losses(
            train(*settings, dataset=build_transductive_dataset(data.schema, graph_data, y, nodes))
        )

    assert (
        train_losses(1, graph_data.examples.y)
        == train_losses(1, other)
        != train_losses(0, graph_data.examples.y)
    )


def test_sharpness_is_the_exponent_of_the_consistency_target():
    original = synthetic(nodes=60, graphs=1)
    nodes = dict(zip(SPLITS, torch.arange(60).view(3, 20).numpy(), strict=True))
    split = build_transductive_dataset(
        original.schema, original.train[0], original.train[0].examples.y, nodes
    )
    settings = "recipe=fixed", "task.consistency=1", "task.sharpness=3", *NO_DROPOUT
    experiment, data = build_experiment(*settings, dataset=split)
    model, batch = experiment.model, next(experiment.loader.iter_train_batches(data.train)).batch
    out, count = model.encoder(batch), batch.data.num_examples
    probability = out[count:].softmax(1)
    target = probability**3 / probability.sum(0)
    distance = (probability - target / target.sum(1, keepdim=True)).square().sum(1).mean()
    torch.testing.assert_close(
        model(batch), model.task.compute_loss(out[:count], batch.data) + distance
    )
