"""With time, input statistics and baselines use no data from the held-out periods."""

import numpy as np
import pandas as pd
import pytest
import torch

import gnnrun
from gnnrun.errors import ConfigError
from tests.support import NO_WANDB, get_losses

SETTINGS = [
    NO_WANDB,
    "dataset.label=y",
    "dataset.columns.time=day",
    "dataset.split_times=[20,25]",
    "dataset.label_delay=null",
    "dataset.check_ranges=false",
]
TRAINING = [*SETTINGS, "model.hidden=8", "trainer.epochs=2"]


def make_tables(future_seed):
    """Return tables whose rows before day 20 are fixed, and whose later rows depend on the seed."""
    nodes, edges = [], []
    for seed, first_id, days, scale in (
        (0, 0, (0, 20), 1),
        (future_seed, 120, (20, 30), future_seed),
    ):
        rng = np.random.default_rng(seed)
        ids, y = first_id + np.arange(120), rng.choice(["a", "b"], 120)
        x = rng.normal(scale - 1, scale, 120)
        nodes.append(pd.DataFrame({"id": ids, "day": rng.integers(*days, 120), "x": x, "y": y}))
        src, dst = rng.integers(first_id + 120, size=(2, 400 * scale))
        edges.append(pd.DataFrame({"src": src, "dst": dst, "day": rng.integers(*days, len(src))}))
    return {"nodes": pd.concat(nodes), "edges": pd.concat(edges)}


@pytest.mark.parametrize(
    "setting", ["model.standardize=true", "model.bins=4", "model.degrees=true"]
)
def test_changing_the_future_changes_no_statistic_and_no_training_loss(setting):
    first, second = (gnnrun.train([*TRAINING, setting], **make_tables(seed)).run for seed in (1, 3))
    fitted = [name for name in first.weights if name.startswith("encoder") and "mean" in name]
    assert any(first.weights[name].any() for name in fitted)
    for name in fitted:
        torch.testing.assert_close(first.weights[name], second.weights[name])
    assert get_losses(first) == pytest.approx(get_losses(second), rel=1e-5)


@pytest.mark.parametrize("setting", ["model.labels", "model.vectors", "model.drop_noise"])
def test_inputs_that_ignore_time_are_refused(setting):
    with pytest.raises(ConfigError, match=f"{setting} uses later nodes"):
        gnnrun.train([*TRAINING, f"{setting}=true"], **make_tables(1))


def test_trees_score_at_chance_on_random_labels_in_several_graphs():
    first, second = make_tables(1), make_tables(2)
    tables = {
        k: pd.concat([first[k].assign(graph="a"), second[k].assign(graph="b")]) for k in first
    }
    baselines = gnnrun.baselines(SETTINGS, **tables)["baselines"]
    assert baselines["trees with neighbours"]["test"]["auroc"] == pytest.approx(0.5, abs=0.17)
