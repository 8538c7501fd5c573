import json
from pathlib import Path

import pytest

from gnnrun.config.compose import compose_config
from gnnrun.preprocessing.columns import load_encoders, make_passthrough_encoder
from gnnrun.runs import migrations
from gnnrun.runs.migrations import (
    AddedSetting,
    migrate_config,
    migrate_manifest,
    migrate_weight_name,
)
from gnnrun.system.dotted import flatten_dict

CONFIGS = json.loads((Path(__file__).parents[1] / "stored/format1/configs.json").read_text())


@pytest.mark.parametrize("choice", CONFIGS)
def test_migrated_config_has_exactly_the_current_settings(choice):
    """If this fails, `ADDED_SETTINGS` in gnnrun/runs/migrations.py needs a line."""
    required = ["dataset.folder=arrays"] if choice == "dataset=arrays" else []
    current = compose_config([choice, *required])
    assert flatten_dict(migrate_config(CONFIGS[choice], 1)).keys() == flatten_dict(current).keys()


def test_added_setting_is_filled_in_only_for_its_targets_and_if_missing(monkeypatch):
    added = [
        AddedSetting("model.new", 1, "GCN MLP"),
        AddedSetting("trainer.lr", 9),
        AddedSetting("sweep.new", 2),
    ]
    monkeypatch.setattr(migrations, "ADDED_SETTINGS", {2: added, 3: []})
    gcn, gat = CONFIGS["model=gcn"], CONFIGS["model=gat"]
    assert migrate_config(gcn, 1) == gcn | {"model": gcn["model"] | {"new": 1}}
    assert "new" not in gcn["model"]
    assert migrate_config(gcn, 2) == gcn
    assert migrate_config(gat, 1) == gat


def test_weight_is_renamed_under_checkpoint_prefix(monkeypatch):
    monkeypatch.setitem(migrations.RENAMED_WEIGHTS, 2, {"a.b": "a.c"})
    stored = ["a.b", "best/a.b", "a.c", "0/exp_avg"]
    assert [migrate_weight_name(name, 1) for name in stored] == [
        "a.c",
        "best/a.c",
        "a.c",
        "0/exp_avg",
    ]
    assert migrate_weight_name("a.b", 2) == "a.b"


def test_format1_planetoid_run_normalizes_new_tables():
    manifest = {"format": 1, "schema": {"node_types": [{"width": 3}], "preprocessing": {}}}
    migrated = migrate_manifest(manifest, CONFIGS["dataset=cora"])["schema"]["preprocessing"]
    assert list(migrated["columns"]) == ["node"]
    assert load_encoders(migrated["columns"]["node"]) == (
        make_passthrough_encoder("x", 3, normalize=True),
    )
    unscaled = {"dataset": CONFIGS["dataset=cora"]["dataset"] | {"normalize": False}}
    assert migrate_manifest(manifest, unscaled) == manifest
