"""Which epoch is kept, and when training stops."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gnnrun.training.early_stopping import EarlyStopping
from tests.support import configure, train


def record_epochs(metric, scores, progress=None):
    """Return the state after epochs with these validation (metric, loss) pairs."""
    progress = progress or EarlyStopping()
    for value, loss in scores:
        progress.add_epoch(metric, value, loss)
    return progress


@pytest.mark.parametrize(
    ("metric", "scores", "best_epoch"),
    [
        pytest.param("auroc", [(1.0, 0.69), (1.0, 0.2), (1.0, 0.3)], 2, id="a tie"),
        pytest.param("auroc", [(1.0, 0.69), (0.995, 0.05)], 2, id="perfect at first"),
        pytest.param("accuracy", [(0.94, 0.6), (0.935, 0.2)], 2, id="majority class"),
        pytest.param("micro_f1", [(0.1, 0.69), (0.0, 0.2)], 2, id="no positive yet"),
        pytest.param("accuracy", [(0.8, 0.6), (0.81, 0.9)], 2, id="a record always counts"),
        pytest.param("accuracy", [(0.8, 0.6), (0.78, 0.55)], 1, id="a real drop"),
        pytest.param("accuracy", [(0.94, 0.6), (0.93, 0.2), (0.935, 0.5)], 2, id="no record"),
        pytest.param("rmse", [(2.0, 1.0), (1.0, 0.25), (1.5, 0.56)], 2, id="lower is better"),
        pytest.param("accuracy", [(None, None)] * 3, 3, id="no validation"),
    ],
)
def test_best_epoch_selection(metric, scores, best_epoch):
    assert record_epochs(metric, scores).best_epoch == best_epoch


@given(st.lists(st.sampled_from([0.0, 0.4, 0.5, 1.0]), min_size=1))
def test_without_a_loss_the_first_of_the_highest_scores_is_best(values):
    progress = record_epochs("mrr", [(value, None) for value in values])
    assert progress.best_epoch == values.index(max(values)) + 1
    assert progress.epochs_without_improvement == len(values) - progress.best_epoch


def test_a_falling_loss_is_an_improvement_even_if_another_epoch_stays_best():
    progress = record_epochs("accuracy", [(0.9, 0.6), (0.7, 0.59), (0.7, 0.58), (0.7, 0.6)])
    assert (progress.best_epoch, progress.epochs_without_improvement) == (1, 1)


def test_progress_that_was_stored_without_losses_continues():
    stored = EarlyStopping(epoch=9, best_epoch=4, best_value=0.8)
    progress = record_epochs("accuracy", [(0.7, None), (0.8, None)], stored)
    assert (progress.best_epoch, progress.epochs_without_improvement) == (4, 7)


def train_on_tables(nodes, edges, *overrides):
    pd.DataFrame(nodes).to_csv("nodes.csv", index=False)
    pd.DataFrame(edges).to_csv("edges.csv", index=False)
    files = "dataset=tables", "dataset.nodes=nodes.csv", "dataset.edges=edges.csv"
    return train(*files, "dataset.label=y", *overrides)


def test_an_auroc_that_is_perfect_at_once_does_not_keep_untrained_weights():
    nodes, edges = [], []
    for graph in range(30):
        size, shape = 4 + graph % 3, "ring" if graph % 2 else "star"
        nodes += [{"graph": graph, "id": node, "y": shape} for node in range(size)]
        if shape == "ring":
            pairs = [(node, (node + 1) % size) for node in range(size)]
        else:
            pairs = [(0, node) for node in range(1, size)]
        edges += [{"graph": graph, "src": src, "dst": dst} for src, dst in pairs]
    run = train_on_tables(nodes, edges, "task=graph", "trainer.epochs=60")
    first_perfect = next(record for record in run.history if record["val/auroc"] == 1)
    assert run.result["best_epoch"] > first_perfect["epoch"]
    assert run.result["test"]["accuracy"] == 1


def test_rare_classes_do_not_end_training_at_the_majority_class():
    rng = np.random.default_rng(0)
    y = rng.choice(["ok", "spam", "fraud"], 1500, p=[0.94, 0.03, 0.03])
    nodes = {"id": range(1500), "y": y}
    nodes |= {name: rng.normal(size=1500) + 2 * (y == name) for name in ("spam", "fraud")}
    edges = {end: rng.integers(1500, size=3000) for end in ("src", "dst")}
    run = train_on_tables(nodes, edges, "trainer.epochs=30", "trainer.patience=10")
    assert len({record["val/accuracy"] for record in run.history[2:12]}) == 1  # it can't move
    assert run.result["epochs"] > 15
    fractions = np.unique(y, return_counts=True)[1] / len(y)
    prior_entropy = -(fractions * np.log(fractions)).sum()
    assert run.history[run.result["best_epoch"] - 1]["val/loss"] < 0.85 * prior_entropy


@pytest.mark.parametrize("job", ["dataset=cora", "dataset=ppi", "model=rgcn dataset=mutag"])
def test_the_paper_recipes_select_by_metric_only(job):
    assert not configure(*job.split(), "recipe=paper").trainer.weigh_loss
