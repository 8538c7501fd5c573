"""gnnrun inside a program that uses Hydra itself."""

import sys
from pathlib import Path

import pytest

from tests.support import NO_WANDB, TINY, run_command

APP = f"""
from dataclasses import dataclass

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime
from omegaconf import OmegaConf

import gnnrun


@dataclass
class Schema:
    size: int = 3


ConfigStore.instance().store("config", Schema)


def get_state():
    return (
        id(GlobalHydra.instance()),
        id(GlobalHydra.instance().hydra),
        id(HydraConfig.get()),
        hydra.version.getbase(),
        JobRuntime().get("name"),
        OmegaConf.create({{"time": "${{now:%Y}}"}}).time,
        hydra.compose("config", ["size=5"]).size,
    )


@hydra.main(config_path=None, config_name="config", version_base="1.2")
def main(_):
    OmegaConf.register_new_resolver("now", lambda pattern: "custom", replace=True)
    before = get_state()
    gnnrun.train({[*TINY, NO_WANDB, "run_dir=run"]})
    gnnrun.load("run")
    try:
        gnnrun.train(["model.hiden=3"])
    except gnnrun.errors.ConfigError:
        print("unchanged:", get_state() == before, *before[-3:])


main()
"""


@pytest.mark.slow
def test_train_preserves_callers_hydra_state():
    Path("app.py").write_text(APP)
    done = run_command("app.py", command=[sys.executable])
    assert "unchanged: True app custom 5" in done.stdout, done.stderr
