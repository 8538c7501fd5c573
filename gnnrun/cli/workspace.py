"""The ``workspace`` command: creates a W&B workspace for the runs of a sweep."""

import logging
from argparse import Namespace
from pathlib import Path

from gnnrun.errors import ConfigError
from gnnrun.sweep.plan import SweepPlan
from gnnrun.sweep.runner import TrialRunner
from gnnrun.tracking.session import get_client_settings, get_project_name, open_session
from gnnrun.tracking.workspace import build_workspace, save_workspace

log = logging.getLogger(__name__)


def main(options: Namespace) -> None:
    plan = SweepPlan.from_overrides(options.overrides, options.config_dir, options.config_name)
    with open_session():
        entity = plan.base["wandb"]["entity"] or get_client_settings().entity
        if not entity:
            raise ConfigError(
                "The workspace needs an owner.", "Set wandb.entity=NAME.", "wandb.entity"
            )
        project = get_project_name(plan.base["wandb"]["project"])
        metric = TrialRunner(plan, Path()).resolve_metric()
        workspace = build_workspace(entity, project, metric, list(plan.space))
        log.info("The workspace is at %s", save_workspace(workspace))
