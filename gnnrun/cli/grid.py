"""``-m``: every combination of the listed values, through Hydra's sweeper and launchers."""

import logging
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import product
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from gnnrun.cli.arguments import report_run_directory
from gnnrun.cli.job import run_job
from gnnrun.cli.messages import configure_logging
from gnnrun.cli.table import show_table
from gnnrun.config.compose import compose_config
from gnnrun.config.configure import trace_provenance
from gnnrun.config.groups import CONFIG_DIR
from gnnrun.config.hooks import find_inactive_settings, validate_active_settings
from gnnrun.config.overrides import get_override_key, parse_override, quote_override, quote_string
from gnnrun.config.schema import Config, parse_config
from gnnrun.errors import ConfigError, RunError, UserError
from gnnrun.report.leaderboard import Entry, build_leaderboard, format_value
from gnnrun.runs.run import Run, make_run_directory_name
from gnnrun.runs.scores import format_mean_std
from gnnrun.system.machine import tune_allocator

log = logging.getLogger(__name__)

MAX_NAME_BYTES = 200


def run_grid(options: Namespace) -> None:
    """Run one job for each combination of the values in ``options.overrides``; print a ranking."""
    files = options.config_dir, options.config_name
    quoted = [quote_override(override, grid=True) for override in options.overrides]
    parsed = [parse_override(override) for override in quoted]
    jobs = list(product(*map(_expand_override, parsed)))
    varied_keys = [
        override.get_key_element() for override in parsed if override.is_sweep_override()
    ]
    run_dir = compose_config(jobs[0], *files)["run_dir"]
    directory = Path(str(run_dir or make_run_directory_name())).expanduser()

    def load_job_config(overrides: Sequence[str]) -> Config:
        name, values = make_job_name(overrides, varied_keys), compose_config(overrides, *files)
        values["run_dir"] = str(directory / name)
        values["wandb"]["group"] = values["wandb"]["group"] or directory.resolve().name
        values["wandb"]["name"] = values["wandb"]["name"] or name
        return parse_config(values, trace_provenance(values, overrides, *files))

    # An error in the last job's settings should not wait for the first job to end.
    configs = list(map(load_job_config, jobs))
    validate_active_settings(configs)
    varies_data = any(
        key.split(".")[0] in ("dataset", "task", "recipe") and not key.endswith(".split_seed")
        for key in varied_keys
    )
    if not run_dir:
        report_run_directory(options.arguments, str(directory))

    def launch_job(_: DictConfig) -> None:
        configure_logging()  # a launcher may have started a new process
        tune_allocator()
        hydra_config = HydraConfig.get()
        name = make_job_name(hydra_config.overrides.task, varied_keys)
        log.info("\njob %d of %d: %s", hydra_config.job.num + 1, len(jobs), name)
        try:
            config = load_job_config(hydra_config.overrides.task)
            # A setting that is inactive in this job, or on its data, may be active in another.
            typed_keys = set(() if varies_data else config.provenance.typed_keys)
            typed_keys -= find_inactive_settings(config).keys()
            run_job(replace(config, provenance=replace(config.provenance, typed_keys=typed_keys)))
        except Exception as error:  # Hydra runs the other jobs, then raises the first error
            log.error("error: %s: %s", name, error, exc_info=not isinstance(error, UserError))
            raise RunError(f"Not every job finished; the first to fail was {name}.") from error

    try:
        _run_hydra_multirun(launch_job, directory, quoted, *files)
    finally:
        _show_ranking([Run(str(config.run.run_dir)) for config in configs], varied_keys)


def _expand_override(override: Override) -> list[str]:
    """Expand ``seed=0,1`` to ``seed=0`` and ``seed=1``."""
    key = override.get_key_element()
    if override.is_interval_sweep():
        advice = f"For {override.input_line}, use the sweep command."
        raise ConfigError("-m takes lists of values.", advice, key)
    if key.startswith(("hydra.run.", "hydra.sweep.")):
        raise ConfigError(f"{key} has no effect.", "Name the directory with run_dir.", key)
    if override.is_sweep_override():
        return [f"{key}={value}" for value in override.sweep_string_iterator()]
    return [str(override.input_line)]


def _run_hydra_multirun(
    launch_job: Callable[[DictConfig], None],
    directory: Path,
    quoted: list[str],
    config_dir: str | None,
    config_name: str,
) -> None:
    arguments = [
        "--multirun",
        f"--config-name={config_name}",
        *([f"--config-dir={config_dir}"] if config_dir else []),
        *quoted,
        # Hydra writes nothing: the run directories are the record.
        f"hydra.sweep.dir={quote_string(str(directory))}",
        "hydra.sweep.subdir=.",
        "hydra.output_subdir=null",
        "hydra/job_logging=none",
        "hydra/hydra_logging=none",
    ]
    # Hydra reads a multirun only from sys.argv, and prints errors unless told to raise them.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    argv, sys.argv = sys.argv, ["gnnrun", *arguments]
    try:
        hydra.main(str(CONFIG_DIR), version_base="1.3")(launch_job)()
    finally:
        sys.argv = argv


def _show_ranking(runs: list[Run], varied_keys: list[str]) -> None:
    runs = [run for run in runs if run.started]
    rows, differing_keys = build_leaderboard(Entry.from_run(run.directory) for run in runs)
    keys = [
        k for k in differing_keys if k.removesuffix(".name") in map(get_override_key, varied_keys)
    ]
    log.info("\nRanked on validation; mean ± standard deviation over seeds:" if rows else "")
    show_table(
        [*(key.removesuffix(".name") for key in keys), "runs", "metric", "val", "test"],
        (
            [
                *(format_value(row.first.settings.get(key)) for key in keys),
                row.status,
                row.first.metric,
                *(format_mean_std(row.aggregate_scores(split)) for split in ("val", "test")),
            ]
            for row in rows
        ),
    )
    if len({run.format for run in runs}) > 1:
        log.info(
            "An earlier release began some of these runs. They keep its defaults, so they are not "
            "pooled with runs whose defaults differ."
        )


def make_job_name(overrides: Sequence[str], varied_keys: Sequence[str]) -> str:
    """Return a directory name, such as ``model=gat,seed=0``, from the varied ``overrides``."""
    varied = [override for override in overrides if override.partition("=")[0] in varied_keys]
    name = ",".join(varied).replace("'", "")
    safe_name = name.replace("/", "_").encode()[:MAX_NAME_BYTES].decode(errors="ignore")
    if safe_name != name:  # it could now collide with another job's
        return f"{safe_name}-{sha256(name.encode()).hexdigest()[:8]}"
    return name or "job"
