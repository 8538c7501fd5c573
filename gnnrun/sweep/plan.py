"""The base config, search space and trial queue of a sweep, validated before it starts."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

from optuna.distributions import distribution_to_json, json_to_distribution

from gnnrun.config.compose import compose_config
from gnnrun.config.configure import reject_hydra_settings, trace_provenance
from gnnrun.config.groups import COMPONENTS, GROUPS
from gnnrun.config.hooks import reject_changed_settings, validate_active_settings
from gnnrun.config.overrides import as_overrides, get_override_key, is_sweep
from gnnrun.config.resume import CHOICE_KEYS, validate_stored_settings
from gnnrun.config.schema import Config, parse_config, parse_section
from gnnrun.errors import ConfigError, suggest_names
from gnnrun.runs.migrations import FORMAT, migrate_identity
from gnnrun.runs.stored import MUTABLE_SECTIONS, read_sweep
from gnnrun.sweep.space import (
    Space,
    build_grid,
    contains_value,
    get_grid_values,
    get_probe_values,
    load_builtin_space,
    parse_distribution,
)
from gnnrun.system.bounds import Count, Natural, Positive
from gnnrun.system.dotted import flatten_dict, with_values

DEFAULT_TRIALS = 30
# The only data set keys that do not change the examples or the split.
SEARCHED_DATA = {f"dataset.{key}" for key in ("normalize", "scale", "featureless")}


@dataclass(frozen=True)
class SweepConfig:
    trials: Count | None
    minutes: Positive | None
    sampler: Literal["tpe", "random", "grid"]
    prune: bool
    seeds: Count
    final_seeds: Natural
    keep: Natural
    workers: Count | None
    builtin: bool | None
    space: dict[str, Any]
    storage: str | None
    name: str | None
    join: bool
    export: str | None

    def find_inactive_settings(self) -> dict[str, str]:
        """Map each dotted key that has no effect in this sweep to the reason."""
        if self.export is not None:
            names = "trials minutes prune seeds final_seeds keep workers storage name join"
            reason = "It is for a sweep that gnnrun runs; sweep.export only writes a file for W&B."
            return dict.fromkeys(["run_dir", *(f"sweep.{name}" for name in names.split())], reason)
        inactive = {"wandb.name": "A sweep names each of its runs. To group them, set wandb.group."}
        if not self.final_seeds:
            inactive["trainer.test"] = (
                "A sweep tests only its final runs, so it needs sweep.final_seeds above 0."
            )
        return inactive


@dataclass(frozen=True)
class SweepPlan:
    sweep: SweepConfig
    base: dict[str, Any]  # the config without searched values, which trial 0 uses
    space: Space
    single_overrides: list[str]  # the overrides that have one value
    requested: dict[str, Any]  # the user's values to search, by key; None removes a key
    config_dir: str | None
    config_name: str
    has_old_format: bool = False  # whether an earlier release started the sweep
    resolved_base: dict[str, Any] | None = None  # `base`, with each `auto` resolved

    @staticmethod
    def from_overrides(
        overrides: Sequence[str], config_dir: str | None = None, config_name: str = "config"
    ) -> "SweepPlan":
        """Search the keys of ``overrides`` that have several values, and fix the others."""
        searched_overrides: dict[str, str | None] = {}  # None removes a key from the space
        single_overrides = []
        for override in overrides:
            key, _, value = override.lstrip("+").partition("=")
            if key.startswith("sweep.space.") or is_sweep(override):
                searched_overrides[key.removeprefix("sweep.space.")] = (
                    None if value == "null" else value
                )
            else:
                single_overrides.append(override)
        base = compose_config(single_overrides, config_dir, config_name, sweep=True)
        directory = Path(str(base["run_dir"])).expanduser()
        record = read_sweep(directory) if base["run_dir"] else None
        if record and record["format"] < FORMAT:  # the defaults may have changed since
            stored = {k: v for k, v in record["identity"].items() if k not in ("space", "data")}
            stored |= {section: base[section] for section in MUTABLE_SECTIONS}
            stored["sweep"] = base["sweep"] | stored["sweep"]
            keys = (
                trace_provenance(base, single_overrides, config_dir, config_name).explicit_keys
                or ()
            )
            requested = migrate_identity(base, record["format"])
            validate_stored_settings(stored, requested, [*CHOICE_KEYS, *keys], directory)
            base = stored
        sweep = parse_section(SweepConfig, "sweep.", base.pop("sweep"))
        parse_config(base)
        requested = flatten_dict(sweep.space) | searched_overrides
        plan = SweepPlan(sweep, base, {}, single_overrides, requested, config_dir, config_name)
        if record and record["format"] < FORMAT:  # and so may the built-in space
            space: Any = {
                k: json_to_distribution(v) for k, v in record["identity"]["space"].items()
            }
            space |= {
                key: parse_distribution(key, values)
                for key, values in searched_overrides.items()
                if values
            }
            return replace(plan, space=space, has_old_format=True)
        return replace(plan, space=plan._build_space(searched_overrides))

    def validate_active_settings(self) -> None:
        """Raise `ConfigError` for an overridden or searched setting that no trial would use."""
        reject_hydra_settings(self.single_overrides)
        provenance = self.parse_trial_config({}).provenance
        values = flatten_dict(self.base | {"sweep": asdict(self.sweep)})
        reject_changed_settings(values, provenance, self.sweep.find_inactive_settings())
        grids = {key: get_grid_values(distribution) for key, distribution in self.space.items()}
        group_keys, configs = [key for key in grids if key in GROUPS], []
        # A setting is inactive if all its conditions hold, so varying one key at a time suffices.
        for names in product(*(grids[key] for key in group_keys)):
            config = self.parse_trial_config(dict(zip(group_keys, names, strict=True)))
            keys = (grids.keys() - group_keys) & flatten_dict(config.to_dict()).keys()
            first_point = {key: grids[key][0] for key in keys}
            for change in ({}, *({key: value} for key in keys for value in grids[key][1:])):
                with suppress(ConfigError):  # such a trial fails, and uses nothing
                    configs.append(config.with_values(first_point | change))
        searched_keys = () if self.has_old_format else self.requested.keys() & grids.keys()
        validate_active_settings(configs, searched_keys=searched_keys)

    def parse_trial_config(self, params: Mapping[str, Any]) -> Config:
        """Return the validated `build_config`, with the provenance of the command's settings."""
        groups = [f"{key}={name}" for key, name in params.items() if key in GROUPS]
        overrides = [*self.single_overrides, *groups]
        provenance = trace_provenance(self.base, overrides, self.config_dir, self.config_name)
        return parse_config(self.build_config(params), provenance)

    def _build_space(self, overridden_keys: Collection[str]) -> Space:
        requested = self.requested
        pinned = {get_override_key(override) for override in self.fixed_overrides}
        model = None if "model" in requested else self.base["model"]["name"]
        builtin = load_builtin_space(model, self.config_dir)
        for key, values in requested.items():
            if values is None and key not in builtin:
                raise ConfigError(
                    f"The space has no {key} to remove. {suggest_names(key, builtin)}"
                )
            if key in pinned and key in overridden_keys:
                raise ConfigError(f"{key} is given both one value and values to search.")
            _validate_searchable(key)

        is_custom_grid = requested and self.sweep.sampler == "grid"
        use_builtin = not is_custom_grid if self.sweep.builtin is None else self.sweep.builtin
        searched = builtin | requested if use_builtin else requested
        space = {
            key: parse_distribution(key, values)
            for key, values in searched.items()
            if values is not None and key not in pinned
        }

        models = (
            [{"model": name} for name in get_grid_values(space["model"])]
            if "model" in space
            else [{}]
        )
        for key in list(space):
            choices = models if key in requested else [{}]
            try:
                for choice, value in product(choices, get_probe_values(space[key])):
                    parse_config(self.build_config(choice | {key: value}))
            except ConfigError:
                if key in requested:
                    raise
                del space[key]  # incompatible with the recipe, as depth is with a list of skips
        if not space:
            raise ConfigError("There is nothing to search. Add a key, such as model.hidden=32,64.")
        return space

    def build_config(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return the base config with ``params`` set."""
        if any(key in GROUPS for key in params) or params.keys() - flatten_dict(self.base).keys():
            overrides = [*self.fixed_overrides, *as_overrides(params)]
            trial = compose_config(overrides, self.config_dir, self.config_name)
            if self.has_old_format:  # only a group with another choice departs from the stored base
                groups = [
                    g for g in COMPONENTS if params.get(g) not in (None, self.base[g]["name"])
                ]
                settings = {key: value for key, value in params.items() if key not in GROUPS}
                trial = with_values(self.base | {g: trial[g] for g in groups}, settings)
            return trial
        return with_values(self.base, params)  # much faster than composing again

    @property
    def fixed_overrides(self) -> list[str]:
        """The overrides that every trial shares."""
        return [
            item
            for item in self.single_overrides
            if get_override_key(item).split(".")[0] not in ("sweep", "run_dir")
        ]

    @property
    def defaults(self) -> dict[str, Any]:
        """The values of trial 0 that are in the space."""
        flat = flatten_dict(self.resolved_base or self.base)
        values = {key: flat.get(key, flat.get(f"{key}.name")) for key in self.space}
        return {
            key: value for key, value in values.items() if contains_value(self.space[key], value)
        }

    @property
    def queue(self) -> list[dict[str, Any]]:
        """The predetermined values of each trial. The sampler suggests the others."""
        defaults = self.defaults
        if self.sweep.sampler == "grid":
            others = [
                point for point in build_grid(self.space, self.base["seed"]) if point != defaults
            ]
            return [defaults, *others][: self.sweep.trials]
        count = 1 if self.is_open_ended else self.sweep.trials or DEFAULT_TRIALS
        return [defaults, *({} for _ in range(count - 1))]

    @property
    def is_open_ended(self) -> bool:
        """Whether trials are queued until the time limit."""
        sweep = self.sweep
        return sweep.minutes is not None and sweep.trials is None and sweep.sampler != "grid"

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that a command must match to resume or join this sweep."""
        names = "trials", "minutes", "sampler", "prune", "seeds", "final_seeds"
        return {
            **{key: value for key, value in self.base.items() if key not in MUTABLE_SECTIONS},
            "sweep": {name: getattr(self.sweep, name) for name in names},
            "space": {key: distribution_to_json(self.space[key]) for key in self.space},
        }


def _validate_searchable(key: str) -> None:
    """Reject a ``key`` that changes the split or the metric, since scores must be comparable."""
    fixed = "seed", "task", "task.relation", "task.split_seed", "trainer.test", "trainer.monitor"
    if key in fixed or (key.split(".")[0] == "dataset" and key not in SEARCHED_DATA):
        hint = "Use sweep.seeds to score each trial on several." if key == "seed" else "Use -m."
        raise ConfigError(f"A sweep can't search {key}: its scores would not compare. {hint}")
