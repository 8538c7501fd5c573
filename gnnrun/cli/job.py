"""Trains one run, and prints its result."""

import logging

from gnnrun.cli.scores import show_scores
from gnnrun.config.schema import Config
from gnnrun.inference.output import validate_run_directory
from gnnrun.runs.run import Run
from gnnrun.system import distributed
from gnnrun.training.job import train

log = logging.getLogger(__name__)


def run_job(config: Config) -> None:
    """Train in ``config``'s ``run_dir``, and log the scores."""
    run = Run(str(config.run.run_dir))
    validate_run_directory(run.directory, config.dataset.to_dict())
    names = f"model={config.layer.name} dataset={config.dataset.name} task={config.task.name}"
    with distributed.join_process_group():  # only rank 0 logs
        log.info("%s recipe=%s seed=%s", names, config.run.recipe, config.run.seed)
        result = train(config, run)
        log.info("best epoch %d of %d", result["best_epoch"], result["epochs"])
        show_scores(result)
        log.info("run directory: %s", run.directory)
