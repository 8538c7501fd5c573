"""The ``sweep`` command: runs a sweep, or exports its search space for W&B."""

import logging
from argparse import Namespace
from pathlib import Path

import yaml

from gnnrun.cli.arguments import format_command, report_run_directory
from gnnrun.config.compose import list_user_files
from gnnrun.config.groups import CONFIG_DIR
from gnnrun.errors import pluralize
from gnnrun.inference.output import validate_output_path, validate_run_directory, write_text
from gnnrun.runs.scores import format_mean_std, get_direction
from gnnrun.sweep.leader import Sweep
from gnnrun.sweep.plan import SweepPlan
from gnnrun.sweep.runner import TrialRunner, format_params
from gnnrun.sweep.space import build_wandb_sweep

log = logging.getLogger(__name__)


def main(options: Namespace) -> None:
    plan = SweepPlan.from_overrides(options.overrides, options.config_dir, options.config_name)
    plan.validate_active_settings()
    if plan.sweep.export:
        inputs = [CONFIG_DIR, *list_user_files(options.config_dir, options.config_name)]
        suffixes = ".yaml", ".yml"
        path = validate_output_path(plan.sweep.export, suffixes, inputs, option="sweep.export")
        write_text(format_wandb_sweep(plan, TrialRunner(plan, Path()).resolve_metric()), path)
        log.info("Wrote %s. Start it with: wandb sweep %s", path, path)
        return
    directory = Path(
        str(plan.base["run_dir"] or report_run_directory(options.arguments))
    ).expanduser()
    validate_run_directory(directory, plan.base["dataset"])
    sweep = Sweep(plan, directory)
    best = sweep.run()["best"]
    if best is None:
        log.info("No trial is left to take. The sweep's leader reports the outcome.")
        return
    log.info("\nbest: trial %d, val/%s %.4f", best["trial"], sweep.metric, best["score"])
    log.info("      %s", format_params(best["params"]) or "(the default)")
    for split in (split for split in ("val", "test") if best[split]):
        scores = "  ".join(
            f"{name} {format_mean_std(summary)}" for name, summary in best[split].items()
        )
        log.info("%-5s %s  (%s)", split, scores, pluralize(len(best["seeds"]), "new seed/seeds"))
    log.info("Train it with: %s", format_command(sweep.best_arguments))
    log.info(
        "See every trial: %s",
        format_command(["report", f"runs={directory}", f"output={directory}/report.html"]),
    )


def format_wandb_sweep(plan: SweepPlan, metric: str) -> str:
    """Return the YAML file for ``wandb sweep`` that optimizes ``metric`` over ``plan``'s space."""
    fixed = plan.fixed_overrides
    if plan.config_dir:
        fixed = [f"--config-dir={plan.config_dir}", f"--config-name={plan.config_name}", *fixed]
    sweep = build_wandb_sweep(plan.space, fixed, metric, get_direction(metric), plan.sweep.sampler)
    header = "# Made from the search space by `python -m gnnrun sweep ... sweep.export=FILE`.\n"
    return header + yaml.safe_dump(
        sweep, sort_keys=False, allow_unicode=True, default_flow_style=None
    )
