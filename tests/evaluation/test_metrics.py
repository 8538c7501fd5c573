"""Thresholds, calibration, intervals, and what knowing nothing scores. The data is generated."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

import gnnrun
from gnnrun.errors import ConfigError
from gnnrun.storage.schema import Labels
from gnnrun.tasks.link.baselines import DegreeRanker
from gnnrun.tasks.link.model import Ranker
from gnnrun.tasks.link.ranking import rank_links
from gnnrun.tasks.objectives import ThresholdTarget, create_objective
from tests.preprocessing.tables.support import FILES, QUICK, write_file
from tests.support import build_experiment

LINEAR = {"model": "mlp", "model.layers": 1, "model.output": "layer", "model.inputs": "raw"}
TRAINER = {"trainer.epochs": 40, "trainer.lr": 0.2, "trainer.weight_decay": 0}
SETTINGS = LINEAR | TRAINER | {"dataset.label": "y", "wandb.mode": "disabled"}


def make_objective(kind, width, target=None):
    return create_objective(Labels(kind, tuple("abcdef"[:width])), target)


def sample_binary_logits(count, fraction, separation, seed):
    """Logits that are the true log odds, and labels."""
    rng = torch.Generator().manual_seed(seed)
    y = (torch.rand(count, generator=rng) < fraction).long()
    x = torch.randn(count, generator=rng) + separation * y
    odds = separation * x - separation**2 / 2 + np.log(fraction / (1 - fraction))
    return torch.stack([torch.zeros(count), odds], 1), y


def make_tables(y, x):
    """Nodes in pairs of one label, so that edges do no harm."""
    order = np.argsort(y, kind="stable")
    nodes = pd.DataFrame(x).add_prefix("x").assign(id=range(len(y)), y=y)
    nodes["split"] = np.resize(["train", "train", "val", "test"], len(y))
    return {"nodes": nodes, "edges": pd.DataFrame({"src": order[:20:2], "dst": order[1:20:2]})}


def make_rare_positive():
    rng = np.random.default_rng(0)
    is_fraud = rng.random(2000) < 0.03
    return make_tables(np.where(is_fraud, "fraud", "ok"), rng.normal(1.8 * is_fraud))


def predict_split(trained, tables, split="test"):
    nodes = tables["nodes"]
    return trained.predict(**tables).assign(y=nodes.y)[nodes.split == split]


def test_a_rare_positive_is_predicted_above_the_stored_threshold():
    tables = make_rare_positive()
    trained = gnnrun.train(SETTINGS, **tables)
    result, table = trained.result, predict_split(gnnrun.load(trained.folder), tables)
    row = result["details"]["test"]["thresholds"]["fraud"]
    is_fraud, is_flagged = table.y == "fraud", table.prediction == "fraud"
    assert row["threshold"] < 0.5
    assert is_flagged.equals(table.score_fraud > row["threshold"])
    assert row["recall"] == pytest.approx(metrics.recall_score(is_fraud, is_flagged))
    assert row["recall"] > 0.2
    assert row["precision"] > 0.2
    expected = metrics.average_precision_score(is_fraud, table.score_fraud)
    assert result["test"]["average_precision"] == pytest.approx(expected)
    assert result["test"]["calibration_error"] < 0.03
    dummy = result["knowing_nothing"]["test"]["scores"]
    assert dummy["average_precision"] == pytest.approx(is_fraud.mean())
    assert (dummy["auroc"], dummy["accuracy"]) == pytest.approx((0.5, 1 - is_fraud.mean()))
    again = trained.evaluate(**tables)
    for part in ("test", "intervals", "knowing_nothing", "details"):
        assert again[part] == result[part]


@pytest.mark.parametrize(("target", "value"), [("recall", 0.9), ("precision", 0.5)])
def test_threshold_meets_requested_precision_or_recall(target, value):
    tables = make_rare_positive()
    trained = gnnrun.train(SETTINGS | {f"task.{target}": value}, **tables)
    table = predict_split(trained, tables, "val")
    is_fraud = table.y == "fraud"
    precisions, recalls, _ = metrics.precision_recall_curve(is_fraud, table.score_fraud)
    row = trained.result["details"]["val"]["thresholds"]["fraud"]
    assert row[target] >= value
    if target == "precision":
        assert row["recall"] == pytest.approx(recalls[precisions >= value].max())
    else:
        assert row["recall"] == pytest.approx(recalls[recalls >= value].min())


def test_each_rare_class_is_predicted():
    rng = np.random.default_rng(0)
    y = rng.choice(3, 3000, p=[0.94, 0.03, 0.03])
    tables = make_tables(np.array(["ok", "spam", "abuse"])[y], rng.normal(1.3 * np.eye(3)[y, 1:]))
    trained = gnnrun.train(SETTINGS, **tables)
    table, result = predict_split(trained, tables), trained.result
    for name in ("spam", "abuse"):
        assert result["details"]["test"]["labels"][name]["recall"] > 0.1
    by_class = [metrics.roc_auc_score(table.y == n, table[f"score_{n}"]) for n in set(table.y)]
    assert result["test"]["auroc"] == pytest.approx(np.mean(by_class), abs=1e-4)
    assert result["metric"] == "auroc"
    assert result["test"]["auroc"] > 0.75
    assert result["test"]["accuracy"] == pytest.approx((table.prediction == table.y).mean())


def test_upweighting_a_class_costs_at_most_one_point_of_accuracy():
    torch.manual_seed(0)
    logits = torch.randn(4000, 3) * torch.tensor([1, 1, 0.2]) - torch.tensor([0, 0, 1])
    y, objective = (
        logits.softmax(1).multinomial(1)[:, 0],
        make_objective("class", 3, ThresholdTarget()),
    )
    objective.counts.copy_(objective.count_labels(y))
    before = objective.compute_metrics(logits, y)["accuracy"]
    objective.fit_calibration(logits, y)
    assert objective.metrics[0] == "accuracy"
    assert objective.compute_metrics(logits, y)["accuracy"] >= before - 0.01


def test_a_slow_metric_is_logged_only_if_it_is_monitored():
    settings = QUICK | {"dataset.nodes": 40, "dataset.graphs": 1}
    assert "val/auroc" not in gnnrun.train(settings).run.history[0]
    trained = gnnrun.train(settings | {"trainer.monitor": "auroc"})
    assert trained.result["metric"] == "auroc"
    assert "val/auroc" in trained.run.history[0]


def test_calibration_fixes_overconfidence_and_keeps_the_argmax():
    torch.manual_seed(0)
    logits = torch.randn(6000, 4) * 2
    y = logits.softmax(1).multinomial(1)[:, 0]
    objective = make_objective("class", 4, ThresholdTarget())
    before = objective.compute_slow_metrics(3 * logits[500:], y[500:])["calibration_error"]
    objective.fit_calibration(3 * logits[:500], y[:500])
    assert before > 0.15
    assert objective.compute_slow_metrics(3 * logits[500:], y[500:])["calibration_error"] < 0.04
    assert objective.predict(3 * logits).equal(logits.argmax(1))


def test_a_small_validation_split_does_little_harm_to_a_perfect_model():
    logits, y = sample_binary_logits(4000, 0.5, 1.5, seed=99)
    objective, scores = make_objective("class", 2, ThresholdTarget()), []
    best = objective.compute_metrics(logits, y)["accuracy"]
    for seed in range(30):
        objective.fit_calibration(*sample_binary_logits(40, 0.5, 1.5, seed))
        scores.append(objective.compute_metrics(logits, y)["accuracy"])
    assert np.mean(scores) > best - 0.015
    objective.fit_calibration(*sample_binary_logits(10, 0.5, 1.5, 0))
    assert objective.compute_metrics(logits, y)["accuracy"] == best


def test_rare_label_gets_a_separate_threshold():
    common, rare = (
        sample_binary_logits(4000, 0.5, 3, seed=0),
        sample_binary_logits(4000, 0.03, 1.2, seed=1),
    )
    logits = torch.stack([common[0][:, 1], rare[0][:, 1]], 1)
    y = torch.stack([common[1], rare[1]], 1).float()
    y[::7, 0] = torch.nan
    objective = make_objective("multilabel", 2, ThresholdTarget())
    assert objective.compute_details(logits, y)["labels"]["b"]["recall"] < 0.03
    objective.fit_calibration(logits[:2000], y[:2000])
    assert objective.compute_details(logits[2000:], y[2000:])["labels"]["b"]["recall"] > 0.1


@pytest.mark.parametrize("target", [ThresholdTarget(), None])
def test_constant_training_labels_constrain_predictions(target):
    numbers, labels = make_objective("number", 2, target), make_objective("multilabel", 2, target)
    numbers.counts.copy_(numbers.count_labels(torch.tensor([[0.0, -1.0], [3.0, 2.0]])))
    labels.counts.copy_(labels.count_labels(torch.tensor([[1.0, 0.0], [torch.nan, 1.0]])))
    logits = torch.tensor([[-2.0, -2.0]])
    assert numbers.predict(logits).tolist() == [[0 if target else -2, -2]]
    assert labels.format_predictions(logits) == ["a" if target else ""]


def test_a_count_is_never_predicted_below_zero_without_validation_too():
    x = np.random.default_rng(0).normal(size=200)
    tables = make_tables(np.maximum(x, 0) ** 2 * 1.5, x)
    tables["nodes"]["split"] = tables["nodes"].split.replace("val", "train")
    trained = gnnrun.train(SETTINGS | {"dataset.validation": 0}, **tables)
    far_below = tables["nodes"].assign(x0=x - 1)
    assert trained.predict(far_below, tables["edges"]).prediction.min() == 0
    nodes = tables["nodes"]
    errors = nodes.y[nodes.split == "test"] - nodes.y[nodes.split == "train"].mean()
    dummy = trained.result["knowing_nothing"]["test"]["scores"]
    assert dummy["mae"] == pytest.approx(errors.abs().mean())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["task.recall=0.9"], "two classes"),
        (["dataset.classes=2", "task.recall=0.9", "task.precision=0.9"], "both"),
        (["dataset.classes=2", "task.recall=0.9", "task.calibrate=false"], "calibrate=true"),
    ],
)
def test_invalid_threshold_target_is_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        build_experiment("dataset.nodes=40", *settings)


def test_intervals_have_about_95_percent_coverage():
    def sample_numbers(count, seed):
        x = torch.randn(2, count, generator=torch.Generator().manual_seed(seed))
        return x[:1].T, (x[0] + x[1]).double()

    cases = {
        make_objective("class", 2): lambda count, seed: sample_binary_logits(
            count, 0.15, 1.5, seed
        ),
        make_objective("number", 1): sample_numbers,
    }
    for objective, draw in cases.items():
        expected = objective.compute_metrics(*draw(200_000, 1000))
        intervals = [objective.compute_intervals(*draw(300, seed)) for seed in range(200)]
        for name, value in expected.items():
            coverage = np.mean([each[name][0] <= value <= each[name][1] for each in intervals])
            assert 0.9 <= coverage <= 0.99, name


def test_a_perfect_score_on_few_examples_has_a_wide_interval():
    y = torch.arange(10) % 2
    intervals = make_objective("class", 2).compute_intervals(torch.eye(2)[y], y)
    assert intervals["accuracy"] == pytest.approx([0.7225, 1], abs=1e-4)  # Wilson's, for 10 of 10
    assert intervals["auroc"][0] < 0.6


def test_run_reports_when_the_dummy_baseline_wins(cli):
    nodes = pd.DataFrame({"id": range(120), "x": np.resize([1.0, 2, 3, 4], 120)})
    nodes["split"] = np.repeat(["train", "val", "test"], 40)
    nodes["kind"] = np.where((nodes.x > 2) == (nodes.split == "test"), "a", "b")
    nodes["x"] += np.random.default_rng(0).normal(0, 0.5, 120)
    write_file("n.csv", nodes)
    write_file("e.csv", "src,dst\n0,1\n")
    code, out, error = cli(*FILES, "trainer.epochs=20", "wandb.mode=disabled", "run_dir=run")
    assert code == 0, error
    for printed in (out, cli("evaluate", "run=run")[1]):
        assert "95% interval over 40 test examples: auroc" in printed
        assert "dummy baseline (the commonest class): auroc 0.5000" in printed
        assert "The dummy baseline beats this model on test auroc." in printed
        assert "'b' is predicted above a threshold of" in printed


@pytest.mark.parametrize("dataset", ["synthetic", "synthetic_hetero"])
def test_ranking_by_degree_equals_scoring_every_candidate(dataset):
    experiment, data = build_experiment(f"dataset={dataset}", "task=link")
    task, graph_data = experiment.model.task, data.test[0]
    known_triples = task.get_known_triples(graph_data)

    class OneByOne(DegreeRanker):
        compute_rank_balance = Ranker.compute_rank_balance

    fast, reference = (
        rank_links(
            ranker(graph_data, known_triples), graph_data, graph_data.examples.links, known_triples
        )
        for ranker in (DegreeRanker, OneByOne)
    )
    assert fast.equal(reference)
    assert len(fast.unique()) > 5
    mrr = task.score_dummy_baseline([graph_data]).scores.metrics["mrr"]
    assert mrr == pytest.approx(float(reference.reciprocal().mean()))


def test_ratings_are_predicted_within_their_scale():
    x = np.random.default_rng(0).normal(size=400)
    tables = make_tables((3 + 1.5 * x).round().clip(1, 5), x)
    settings = SETTINGS | {"dataset.label_kind": "number"}
    run = gnnrun.load(gnnrun.train(settings, **tables).folder)
    predicted = run.predict(**tables).prediction
    assert (predicted.min(), predicted.max()) == (1, 5)
    assert predicted.nunique() > 300
    unbounded = gnnrun.train(settings | {"task.calibrate": False}, **tables).predict(**tables)
    assert unbounded.prediction.max() > 5


def test_only_an_extreme_that_many_labels_share_bounds_the_predictions():
    x = torch.linspace(-3, 3, 500, dtype=torch.float64)
    y = torch.stack([x, x.clamp_max(2), x.clamp_min(-1), torch.full_like(x, torch.nan)], dim=1)
    y[::7] = torch.nan
    objective = make_objective("number", 4, ThresholdTarget())
    objective.fit_labels(y)
    predicted = objective.predict(torch.tensor([[-9.0], [9.0]]).expand(2, 4))
    assert predicted.tolist() == [[-9, -9, -1, -9], [9, 2, 9, 9]]
