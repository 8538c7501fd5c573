"""The ``train`` command: one run, or with ``-m`` a grid of runs.

Modules that import torch are imported late, so that a mistyped key is reported without that delay.
"""

from argparse import Namespace

import yaml

from gnnrun.cli.arguments import report_run_directory
from gnnrun.config.compose import compose_config
from gnnrun.config.configure import load_config


def main(options: Namespace) -> None:
    if options.cfg:
        values = compose_config(options.overrides, options.config_dir, options.config_name)
        print(yaml.safe_dump(values, sort_keys=False, allow_unicode=True), end="")
    elif options.multirun:
        from gnnrun.cli.grid import run_grid

        run_grid(options)
    else:
        config = load_config(options.overrides, options.config_dir, options.config_name)

        from gnnrun.cli.job import run_job

        run_job(config.with_run_dir(config.run.run_dir or report_run_directory(options.arguments)))
