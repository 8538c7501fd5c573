"""A setting that was typed, differs from its default, and is inactive in every job is an error."""

import os
from dataclasses import replace

import pytest
import yaml

from gnnrun.config.configure import load_config
from gnnrun.config.experiment import load_dataset
from gnnrun.config.groups import COMPONENTS, list_choices
from gnnrun.config.hooks import find_inactive_settings, validate_active_settings
from gnnrun.errors import ConfigError
from gnnrun.runs.run import Run
from gnnrun.sweep.plan import SweepPlan
from gnnrun.system.dotted import flatten_dict
from tests.support import NO_WANDB, ROOT, TINY, build_experiment, configure, get_losses, train

pytestmark = pytest.mark.slow

EDGES = "dataset=tables dataset.edges=e.csv"
ONE_LAYER = "model.layers=1 model.output=layer"

# The other overrides, the one that they make inactive, and the one that activates it.
MODEL_CASES = [
    ("model=rgcn", "model.bases=2", "model.weights=basis"),
    ("model=rsage model.weights=basis", "model.blocks=2", "model.weights=block"),
    ("", "model.output_heads=2", "model.output=layer"),
    ("model.attention=constant", "model.slope=0.9", "model.attention=masked"),
    ("model.attention=global", "model.self_loops=false", "model.attention=masked"),
    ("model.heads=1", "model.concat=false", "model.heads=2"),
    (ONE_LAYER, "model.heads=2", "model.layers=2"),
    (ONE_LAYER, "model.activation=elu", "model.output=linear"),
    ("loader=neighbor", "trainer.batch_size=2", "loader=full"),
    ("trainer.weight_decay=0", "trainer.decayed=first_layer", "trainer.weight_decay=0.5"),
]
OTHER_CASES = [
    ("model=mlp", "model.edge_dropout=0.5", "model=gcn"),
    ("model=gatv2 model.heads=1", "model.concat=false", "model.heads=2"),
    ("model=nbfnet task=link", "task.negatives=5", "model=gcn"),
    ("task=link", "trainer.weigh_loss=false", "task=node"),
    ("", "task.sharpness=1.5", "task.consistency=1"),
    (EDGES, "dataset.label_kind=number", "dataset.label=y"),
    (EDGES, "dataset.unlabelled=[NA]", "dataset.label=y"),
    (EDGES, "dataset.columns.id=key", "dataset.nodes=n.csv"),
    ("dataset=tables dataset.nodes=n.csv", "dataset.directed=true", "dataset.edges=e.csv"),
    (NO_WANDB, "wandb.project=custom", "wandb.mode=offline"),
]


@pytest.mark.parametrize(("others", "inactive", "activating"), MODEL_CASES + OTHER_CASES)
def test_inactive_setting_is_rejected_until_activated(cli, others, inactive, activating):
    code, output, error = cli(*others.split(), inactive)
    assert (code, output, error.count("\n")) == (1, "", 1)
    assert error.startswith(f"error: {inactive} has no effect. ")
    assert not os.listdir()
    config = load_config([*others.split(), inactive, activating])
    assert inactive.partition("=")[0] not in find_inactive_settings(config)


@pytest.mark.parametrize(("others", "inactive", "activating"), MODEL_CASES)
def test_rejected_setting_changes_no_loss(others, inactive, activating):
    overrides = [*TINY, "trainer.epochs=2", *others.split()]
    assert get_losses(train(*overrides)) == get_losses(train(*overrides, inactive))
    overrides.append(activating)
    assert get_losses(train(*overrides)) != get_losses(train(*overrides, inactive))


def test_hooks_name_only_existing_settings():
    choices = [f"{group}={name}" for group in COMPONENTS[::2] for name in list_choices(group)]
    choices += ["dataset=tables", "loader=neighbor"]
    known_keys = {key for choice in choices for key in flatten_dict(configure(choice).to_dict())}
    commands = [*choices, *(case[0] for case in MODEL_CASES + OTHER_CASES)]
    dataset = replace(load_dataset(configure(*TINY)), val=())
    for command in commands:
        assert find_inactive_settings(configure(*command.split()), dataset).keys() <= known_keys


@pytest.mark.parametrize("overrides", [[], ["model.bases=30"]])
def test_inactive_value_is_accepted_if_it_is_the_recipe_default(overrides):
    paper = ["model=rgcn", "dataset=mutag", "recipe=paper", "model.weights=full"]
    config = load_config([*paper, *overrides])
    assert config.layer.settings["bases"] == 30
    assert "model.bases" in find_inactive_settings(config)
    with pytest.raises(ConfigError, match=r"model\.bases=8 has no effect") as raised:
        load_config([*paper, "model.bases=8"])
    error = raised.value
    assert (error.setting, error.advice) == ("model.bases", "It needs model.weights=basis.")


def test_rules_follow_the_class_and_not_the_target_path(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "custom_layers.py").write_text(
        "from gnnrun.models import RGCN as Imported, Layer\n"
        "class RGCN(Layer):\n"
        "    def __init__(self, in_dim, out_dim, **settings): ...\n"
    )
    overrides = ["model=rgcn", "model.bases=2"]
    config = load_config([*overrides, "model._target_=custom_layers.RGCN"])
    assert config.layer.settings["bases"] == 2
    assert "model.bases" not in find_inactive_settings(config)
    with pytest.raises(ConfigError, match=r"model\.bases=2 has no effect"):
        load_config([*overrides, "model._target_=custom_layers.Imported"])


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("-m model=rgcn model.weights=full,block model.bases=2", "model.bases=2 has no effect"),
        ("-m model=rgcn,rgat model.bases=8,2", "model.bases=2 has no effect"),
        ("-m seed=0,1 hydra.sweep.dir=here", "hydra.sweep.dir has no effect"),
        ("hydra.run.dir=here", "run_dir names the directory"),
        ("hydra/launcher=basic", "need -m"),
        ("sweep.trials=3", "python -m gnnrun sweep"),
        ("+note=text", "There is no setting note"),
        ("+trainer.momentum=0.9", "There is no setting trainer.momentum"),
        ("+dataset.size=3", "There is no setting dataset.size"),
    ],
)
def test_setting_that_no_job_reads_is_rejected_before_any_job_starts(cli, command, expected):
    code, output, error = cli(*command.split())
    assert (code, output) == (1, "")
    assert expected in error
    assert not os.listdir()


def test_grid_accepts_setting_that_one_job_uses(cli):
    overrides = "model=rgcn", "model.weights=full,basis", "model.bases=2", "run_dir=grid"
    assert cli("-m", *TINY, NO_WANDB, *overrides)[0] == 0
    assert Run("grid/model.weights=basis").config["model"]["bases"] == 2


@pytest.mark.parametrize(
    ("rejected", "accepted", "expected"),
    [
        ("model=rgcn model.bases=2,4", "model.weights=full,basis", "Searching model.bases has no"),
        ("model=rgcn model.bases=2 model.weights=full,block", "model.bases=8", "bases=2 has no"),
        ("model.edge_dropout=0.5 model=mlp,mlp", "model=mlp,gcn", "An MLP uses no edges"),
        ("sweep.export=a.yaml sweep.trials=3", "sweep.export=null", "sweep.trials=3 has no"),
        ("wandb.name=text", "sweep.export=a.yaml", "names each of its runs"),
        ("trainer.test=false sweep.final_seeds=0", "sweep.final_seeds=1", "only its final runs"),
    ],
)
def test_sweep_accepts_setting_that_one_trial_could_use(rejected, accepted, expected):
    overrides = ["sweep.builtin=false", "trainer.lr=0.1,0.2", *rejected.split()]
    with pytest.raises(ConfigError, match=expected):
        SweepPlan.from_overrides(overrides).validate_active_settings()
    SweepPlan.from_overrides([*overrides, accepted]).validate_active_settings()


def test_load_config_accepts_inactive_setting_under_wandb_agent(monkeypatch):
    overrides = ["model=rgcn", "model.weights=full", "model.bases=2"]
    with pytest.raises(ConfigError, match="has no effect"):
        load_config(overrides)
    monkeypatch.setenv("WANDB_SWEEP_ID", "abc")
    assert load_config(overrides).layer.settings["bases"] == 2


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/wandb_*.yaml")), ids=lambda p: p.stem)
@pytest.mark.parametrize("bound", ["min", "max"])
def test_example_wandb_sweeps_search_only_active_settings(path, bound):
    sweep = yaml.safe_load(path.read_text())
    values = {
        key: spec[bound] if bound in spec else spec["values"][0 if bound == "min" else -1]
        for key, spec in sweep["parameters"].items()
    }
    fixed = [argument for argument in sweep["command"] if "=" in argument]
    config = load_config([*fixed, *(f"{key}={value}" for key, value in values.items())])
    assert values.items() <= flatten_dict(config.to_dict()).items()
    assert values.keys().isdisjoint(find_inactive_settings(config))


def test_dataset_without_validation_or_several_graphs_makes_settings_inactive():
    experiment, dataset = build_experiment(*TINY)

    def find_new_keys(changed):
        before, after = (find_inactive_settings(experiment.config, d) for d in (dataset, changed))
        return after.keys() - before.keys()

    assert "dataset.split_times" in find_inactive_settings(experiment.config, dataset)
    expected = {"trainer.patience", "trainer.weigh_loss", "task.precision", "task.recall"}
    assert find_new_keys(replace(dataset, val=())) == expected
    single = dataset.with_splits({split: graphs[:1] for split, graphs in dataset.splits.items()})
    assert find_new_keys(single) == {"trainer.batch_size"}


def test_split_seed_of_rdf_dataset_needs_a_validation_split(real_data):
    real_data("aifb")
    config = load_config(["model=rgcn", "dataset=aifb", "recipe=paper", "dataset.split_seed=1"])
    with pytest.raises(ConfigError, match=r"dataset\.split_seed=1 has no effect"):
        validate_active_settings([config], load_dataset(config))


@pytest.mark.parametrize("command", [[], ["inspect"]])
def test_patience_without_validation_is_rejected(cli, command):
    files = [f"dataset.{name}={ROOT}/examples/{name}.csv" for name in ("nodes", "edges")]
    overrides = ["dataset=tables", *files, "dataset.label=team", "dataset.validation=0"]
    code, _, error = cli(*command, *overrides, "trainer.patience=5", NO_WANDB, "run_dir=run")
    assert code == 1
    assert "trainer.patience=5 has no effect. It needs a validation split" in error
    assert not os.listdir()
