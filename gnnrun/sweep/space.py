"""Parse search spaces from Hydra's override grammar, for Optuna and for W&B."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from hydra.core.override_parser.types import IntervalSweep, QuotedString
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from gnnrun.config.groups import CONFIG_DIR
from gnnrun.config.overrides import parse_override
from gnnrun.errors import ConfigError

Distribution = CategoricalDistribution | FloatDistribution | IntDistribution
Space = dict[str, Distribution]

GRID_POINTS = 3  # for an interval
MAX_GRID = 10_000


def load_builtin_space(model: str | None, config_dir: str | None) -> dict[str, Any]:
    """Merge the common space, that of ``model``, and the user's for it in ``config_dir``."""
    paths = [CONFIG_DIR / "space/common.yaml"]
    paths += [Path(root, f"space/{model}.yaml") for root in (CONFIG_DIR, config_dir) if root]
    spaces = [yaml.safe_load(path.read_bytes()) or {} for path in paths if path.exists()]
    return {key: values for space in spaces for key, values in space.items()}


def parse_distribution(key: str, values: Any) -> Distribution:
    """Parse the ``values`` of ``key``: a list, or text such as ``32,64`` or ``interval(0,1)``."""
    if not isinstance(values, list):
        override = parse_override(f"key={values}")
        sweep = override.value()
        if isinstance(sweep, IntervalSweep):
            is_integer = isinstance(sweep.start, int) and isinstance(sweep.end, int)
            distribution: Any = IntDistribution if is_integer else FloatDistribution
            try:
                return distribution(sweep.start, sweep.end, log="log" in sweep.tags)
            except ValueError as error:
                raise ConfigError(f"{key}={values} is not a valid interval: {error}") from None
        choices = override.sweep_iterator() if override.is_sweep_override() else [sweep]
        values = [c.text if isinstance(c, QuotedString) else c for c in choices]
    if not values or not all(isinstance(value, str | int | float | None) for value in values):
        raise ConfigError(f"The choices for {key} must be numbers, names, booleans or null.")
    return CategoricalDistribution([None if value == "None" else value for value in values])


def get_grid_values(distribution: Distribution) -> list[Any]:
    """Return the choices of ``distribution``, or `GRID_POINTS` values that span its interval."""
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    spacing = np.geomspace if distribution.log else np.linspace
    values = spacing(distribution.low, distribution.high, GRID_POINTS).tolist()
    return sorted(set(map(round, values) if isinstance(distribution, IntDistribution) else values))


def get_probe_values(distribution: Distribution) -> list[Any]:
    """Return values to validate a config with. Those of a float interval include a non-integer."""
    if not isinstance(distribution, FloatDistribution):
        return get_grid_values(distribution)
    low, high = distribution.low, distribution.high
    return [low, low + (high - low) / math.pi, high]


def contains_value(distribution: Distribution, value: Any) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    return isinstance(value, int | float) and distribution.low <= value <= distribution.high


def build_grid(space: Space, seed: int) -> list[dict[str, Any]]:
    """Return every point of ``space``, shuffled by ``seed`` so that any prefix covers it evenly."""
    axes = list(map(get_grid_values, space.values()))
    size = math.prod(map(len, axes))
    if size > MAX_GRID:
        raise ConfigError(
            f"That grid has {size:,} points; the limit is {MAX_GRID:,}. Name fewer keys."
        )
    points = [dict(zip(space, values, strict=True)) for values in itertools.product(*axes)]
    return [points[index] for index in np.random.default_rng(seed).permutation(size)]


def build_wandb_sweep(
    space: Space, overrides: list[str], metric: str, direction: str, sampler: str
) -> Mapping[str, Any]:
    """Build the config for ``wandb sweep``. Its runs get ``overrides``, and skip the test split."""

    def describe_parameter(distribution: Distribution) -> dict[str, Any]:
        if isinstance(distribution, CategoricalDistribution) or sampler == "grid":
            return {"values": get_grid_values(distribution)}
        if isinstance(distribution, IntDistribution):
            name = "q_log_uniform_values" if distribution.log else "int_uniform"
        else:
            name = "log_uniform_values" if distribution.log else "uniform"
        return {"distribution": name, "min": distribution.low, "max": distribution.high}

    arguments = [*overrides, "trainer.test=false", "${args_no_hyphens}"]
    return {
        "program": "gnnrun",
        "command": ["${env}", "${interpreter}", "-m", "${program}", *arguments],
        "method": "bayes" if sampler == "tpe" else sampler,
        "metric": {"name": f"val/{metric}", "goal": direction},
        "parameters": {key: describe_parameter(space[key]) for key in space},
    }
