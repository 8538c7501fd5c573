"""How ``auto`` settings are resolved, and how a run keeps the resolved values."""

import logging

import numpy as np
import pandas as pd
import pytest

from gnnrun.config.experiment import load_dataset
from gnnrun.config.hooks import resolve_auto_settings
from gnnrun.models import EncoderConfig
from gnnrun.system.dotted import flatten_dict
from tests.support import TINY, Killed, assert_same_run, configure, kill_at, train


def resolve_values(*overrides):
    config = configure(*overrides)
    return flatten_dict(resolve_auto_settings(config, load_dataset(config)).to_dict())


def test_run_prints_and_stores_resolved_values_that_reproduce_it(caplog):
    with caplog.at_level(logging.INFO, "gnnrun"):
        run = train(*TINY)
    (line,) = [message for message in caplog.messages if message.startswith("Chosen")]
    overrides = line.split(": ")[1].split()
    assert [override.split("=")[0] for override in overrides] == run.auto_keys
    assert "model.layers" in run.auto_keys
    assert "model.hidden" not in run.auto_keys
    assert "auto" not in [flatten_dict(run.config)[key] for key in run.auto_keys]
    assert_same_run(run, train(*TINY, *overrides))


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("null", "trainer.optimizer=adamw"),
        ("n.csv", "model.input_dropout=0.1 trainer.optimizer=adamw"),
    ],
)
def test_run_prints_only_active_resolved_values(nodes, expected, caplog):
    rng = np.random.default_rng(0)
    pd.DataFrame({"id": range(20), "size": rng.normal(size=20)}).to_csv("n.csv", index=False)
    pd.DataFrame(rng.integers(20, size=(60, 2)), columns=["src", "dst"]).to_csv(
        "e.csv", index=False
    )
    files = "dataset=tables", f"dataset.nodes={nodes}", "dataset.edges=e.csv"
    with caplog.at_level(logging.INFO, "gnnrun"):
        run = train(*files, "model=nbfnet", "trainer.epochs=1")
    assert f"Chosen for this data: {expected}" in caplog.messages
    assert "model.block" in run.auto_keys


def test_resumed_run_keeps_resolved_values_after_rules_change(monkeypatch):
    uninterrupted = train(*TINY)
    with pytest.raises(Killed):
        train(*TINY, run_dir="run", observers=kill_at(2))
    monkeypatch.setattr(EncoderConfig, "resolve_auto_settings", lambda self: {"model.layers": 3})
    assert resolve_values(*TINY)["model.layers"] == 3
    assert_same_run(uninterrupted, train(*TINY, run_dir="run"))


@pytest.mark.parametrize(
    ("override", "epochs"),
    [
        ("recipe=fixed", 200),
        ("task=link", 60),
        ("model.inputs=raw", 200),
        ("model.output=layer", 200),
    ],
)
def test_inductive_links_and_bare_models_get_fixed_values(override, epochs):
    expected = {
        "model.block": "plain",
        "model.layers": 2,
        "model.hidden": 64,
        "model.standardize": False,
        "model.degrees": False,
        "model.vectors": False,
        "model.input_dropout": 0.1,
        "model.dropout": 0.3,
        "trainer.epochs": epochs,
        "trainer.optimizer": "adamw",
        "trainer.lr": 0.01,
        "trainer.weight_decay": 0.3,
    }
    assert expected.items() <= resolve_values(override).items()


def test_transductive_links_get_embeddings_unless_features_are_many():
    one_graph = "task=link", "dataset.graphs=1", "dataset.held_out=0"
    few, many = (resolve_values(*one_graph, f"dataset.features={count}") for count in (8, 600))
    assert (few["model.vectors"], many["model.vectors"]) == (True, False)
    assert few["model.activation"] == many["model.activation"] == "none"


@pytest.mark.parametrize(
    "overrides",
    ["loader=neighbor loader.fanout=[2,2,2,2,2]", "model.skip=[none" + ",linear" * 4 + "]"],
)
def test_per_layer_list_sets_depth_and_deep_model_is_residual(overrides):
    values = resolve_values(*TINY, *overrides.split())
    assert (values["model.layers"], values["model.block"]) == (5, "residual")


@pytest.mark.parametrize("override", ["model=mlp", "model.attention=global"])
def test_model_without_edges_gets_no_degrees(override):
    assert resolve_values(*TINY)["model.degrees"]
    assert not resolve_values(*TINY, override)["model.degrees"]


def test_user_layer_resolves_its_auto_setting(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "auto_layer.py").write_text("""
from typing import Annotated
from gnnrun.models import MLP
from gnnrun.system.bounds import Auto

class Scaled(MLP):
    def __init__(self, in_dim, out_dim, rank: Annotated[int, Auto(1)]):
        super().__init__(in_dim, out_dim)

    @staticmethod
    def resolve_auto_settings(statistics):
        return {"model.rank": statistics.graph_count}
""")
    layer = *TINY, "model=mlp", "model._target_=auto_layer.Scaled"
    assert resolve_values(*layer, "+model.rank=auto")["model.rank"] == 2
    assert resolve_values(*layer, "+model.rank=7")["model.rank"] == 7


@pytest.mark.slow
def test_eight_layers_learn_as_well_as_two():
    common = "dataset.nodes=200", "dataset.graphs=4", "trainer.epochs=15", "trainer.test=false"
    two, eight = (train(*common, f"model.layers={n}").result["val"]["accuracy"] for n in (2, 8))
    assert eight > two - 0.02
