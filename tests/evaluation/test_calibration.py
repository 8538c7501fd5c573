"""The vectorised calibration and metrics, against one binary problem at a time."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn import metrics

import gnnrun
from gnnrun.evaluation import calibration
from gnnrun.evaluation.metrics import compute_ranking_metrics
from gnnrun.storage.schema import Labels
from gnnrun.tasks.objectives import ThresholdTarget, create_objective
from tests.support import NO_WANDB


@st.composite
def draw_problems(draw):
    """Return logits and labels [4, K], with ties, missing labels, and both outcomes in each row."""
    rng = np.random.default_rng(draw(st.integers(0, 2**20)))
    y = (rng.random((4, draw(st.integers(20, 200)))) < rng.random((4, 1)) ** 2).astype(float)
    logits = (rng.normal(size=y.shape) + rng.normal(1, 2, (4, 1)) * y - 1).round(1)
    y[rng.random(y.shape) < 0.2] = np.nan
    y[:, :2] = 0, 1
    return logits * draw(st.sampled_from([0.1, 1, 30])), y


def iter_known(logits, y):
    for row_logits, row_y in zip(logits, y, strict=True):
        yield row_logits[~np.isnan(row_y)], row_y[~np.isnan(row_y)]


def compute_platt_loss(parameters, logits, y):
    calibrated = logits * np.exp(parameters[0]) + parameters[1]
    return (np.logaddexp(0, calibrated) - calibrated * y).sum() + np.square(parameters).sum() / 2


@given(problems=draw_problems())
def test_platt_scaling_reaches_the_optimum_of_each_row(problems):
    bounds = [calibration.LOG_SCALE_BOUNDS, (None, None)]
    for (scale, shift), row in zip(
        calibration.fit_platt(*problems).T, iter_known(*problems), strict=True
    ):
        expected = minimize(compute_platt_loss, np.zeros(2), row, bounds=bounds).fun
        assert compute_platt_loss([np.log(scale), shift], *row) <= expected + 1e-4


@given(problems=draw_problems())
def test_thresholds_match_the_precision_recall_curve(problems):
    at_recall = calibration.select_recall_threshold(*problems, 0.7)
    at_precision = calibration.select_precision_threshold(*problems, 0.7)
    for index, (logits, y) in enumerate(iter_known(*problems)):
        precision, recall = (v[:-1] for v in metrics.precision_recall_curve(y, logits)[:2])
        assert (logits > at_recall[index])[y > 0].mean() == recall[recall >= 0.7].min()
        expected = recall[precision >= min(0.7, precision.max())].max()
        assert (logits > at_precision[index])[y > 0].mean() == expected


@given(problems=draw_problems())
def test_f1_thresholds_do_not_depend_on_other_rows_or_missing_labels(problems):
    rows = iter_known(*problems)
    expected = [calibration.select_f1_threshold(logits[None], y[None])[0] for logits, y in rows]
    np.testing.assert_allclose(calibration.select_f1_threshold(*problems), expected)


@given(problems=draw_problems())
def test_ranking_metrics_equal_scikit_learns_mean(problems):
    weight = torch.ones(problems[0].shape[1], dtype=torch.float64)
    actual = compute_ranking_metrics(*map(torch.from_numpy, problems), weight)
    functions = {
        "auroc": metrics.roc_auc_score,
        "average_precision": metrics.average_precision_score,
    }
    for name, function in functions.items():
        expected = np.mean([function(y, logits) for logits, y in iter_known(*problems)])
        assert float(actual[name]) == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["class", "multilabel"])
def test_a_thousand_classes_are_calibrated_in_a_few_batches(kind, monkeypatch):
    """Each class has five examples, and the logits predict only the first class."""
    torch.manual_seed(0)
    classes = torch.arange(5000) % 1000
    is_member = torch.nn.functional.one_hot(classes).float()
    logits, y = (
        torch.randn(5000, 1000) + 8 * is_member - 20,
        classes if kind == "class" else is_member,
    )
    logits[:, 0] += 15
    objective = create_objective(Labels(kind, tuple(map(str, range(1000)))), ThresholdTarget())
    objective.counts.copy_(objective.count_labels(y))
    calls, fit_platt = [], calibration.fit_platt
    monkeypatch.setattr(calibration, "fit_platt", lambda *a: calls.append(a) or fit_platt(*a))
    assert objective.compute_metrics(logits, y)["macro_f1"] < 0.01
    objective.fit_calibration(logits, y)
    assert len(calls) == 1
    assert objective.compute_metrics(logits, y)["macro_f1"] > 0.5


@pytest.mark.slow
def test_edge_task_trains_with_a_thousand_classes():
    rng = np.random.default_rng(0)
    edges = pd.DataFrame(rng.integers(300, size=(6000, 2)), columns=["src", "dst"])
    edges["y"] = [f"c{index % 1000}" for index in range(len(edges))]
    settings = [NO_WANDB, "task=edge", "dataset.label=y", "dataset.directed=true"]
    result = gnnrun.train([*settings, "trainer.epochs=1", "model.hidden=8"], edges=edges).result
    assert len(result["details"]["test"]["labels"]) > 990
    assert result["test"]["auroc"] == pytest.approx(0.5, abs=0.1)
