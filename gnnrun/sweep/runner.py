"""Train one run of a sweep: a trial's, or a final run of the best trial."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gnnrun.config.experiment import load_dataset, prepare_experiment
from gnnrun.config.groups import GROUPS
from gnnrun.config.hooks import (
    find_inactive_settings,
    reject_changed_settings,
    resolve_auto_settings,
)
from gnnrun.config.schema import Provenance, parse_config
from gnnrun.errors import ConfigError
from gnnrun.runs.run import Run
from gnnrun.storage.graph_data import Dataset
from gnnrun.sweep.plan import SweepPlan
from gnnrun.system.dotted import flatten_dict
from gnnrun.training.job import train
from gnnrun.training.trainer import Observer


def format_params(params: dict[str, Any]) -> str:
    """Format ``params`` briefly, such as ``lr=0.0123 hidden=64``."""
    texts = {
        k: f"{value:.3g}" if isinstance(value, float) else value for k, value in params.items()
    }
    return " ".join(f"{key.split('.')[-1]}={text}" for key, text in texts.items())


class TrialRunner:
    """Reloads the data set only when its settings or those of its split change."""

    def __init__(self, plan: SweepPlan, directory: Path) -> None:
        self.plan, self.directory = plan, directory
        self._dataset_cache: dict[str, Dataset] = {}

    def get_dataset(self, values: dict[str, Any]) -> Dataset:
        config = parse_config(values)
        key = repr((values["dataset"], config.link_split))
        if key not in self._dataset_cache:
            self._dataset_cache = {key: load_dataset(config)}
        return self._dataset_cache[key]

    def resolve_metric(self) -> str:
        """Return the validation metric that ranks the trials. This also validates the data."""
        values = self.plan.build_config({})
        experiment, dataset = prepare_experiment(parse_config(values), self.get_dataset(values))
        if not dataset.val:
            raise ConfigError("A sweep needs a validation split. Set dataset.validation=0.2.")
        # Another trial may use a setting that this config makes inactive, but has the same data.
        config = self.plan.parse_trial_config({})
        inactive_in_config, inactive = (
            find_inactive_settings(config, data) for data in (None, dataset)
        )
        reasons = {key: reason for key, reason in inactive.items() if key not in inactive_in_config}
        reject_changed_settings(flatten_dict(values), config.provenance, reasons)
        return experiment.get_metric(dataset)

    def resolve_config(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return the config of a trial with ``params``, with each ``auto`` resolved."""
        values = self.plan.build_config(params)
        return resolve_auto_settings(parse_config(values), self.get_dataset(values)).to_dict()

    def train(
        self,
        params: dict[str, Any],
        seed: int,
        directory: Path,
        *,
        final: bool,
        observers: Sequence[Observer] = (),
    ) -> dict[str, Any]:
        """Train ``params`` with ``seed`` in ``directory``. Only a ``final`` run is tested."""
        values = self.plan.build_config(params)
        values["seed"], values["run_dir"] = seed, str(directory)
        name = f"{directory.relative_to(self.directory)} {format_params(params)}".strip()
        group = values["wandb"]["group"] or self.plan.sweep.name or self.directory.resolve().name
        values["wandb"] |= {"group": group, "name": name}
        if not final:
            values["trainer"]["test"] = False
            values["wandb"]["artifact"] = False  # most trials' weights are deleted before a sync
        config = parse_config(values, Provenance(explicit_keys=[*params.keys() - GROUPS, "seed"]))
        return train(config, Run(directory), self.get_dataset(values), observers)
