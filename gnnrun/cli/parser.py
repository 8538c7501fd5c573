"""The argparse parser and the text of ``--help``. It imports nothing slow."""

import argparse
import os
import re
import textwrap
from collections.abc import Sequence
from typing import NoReturn

import gnnrun
from gnnrun.config.groups import GROUPS, list_choices
from gnnrun.errors import ConfigError, suggest_names

# Each command is a module of this package with a ``main(options)``: its usage, and its summary.
COMMANDS = {
    "train": ("[-m] [key=value ...]", "train and test a model (the default command)"),
    "inspect": (
        "dataset=... | DIRECTORY | DATABASE",
        "show counts, splits and each column's role, or propose a config; train nothing",
    ),
    "evaluate": ("run=DIR [nodes=F edges=F] [output=F.json]", "score a trained run"),
    "predict": (
        "run=DIR [nodes=F edges=F] output=F.csv|F.parquet [queries=F] [embeddings=true] [at=TIME] "
        "[names=COLUMN]; for links also [k=10] [by=src|dst] [relation=NAME] [pairs=F] "
        "[use_held_out=true]",
        "write a trained run's predictions",
    ),
    "serve": (
        "run=DIR [nodes=F edges=F] [host=127.0.0.1] [port=8000]",
        "answer POST /predict over HTTP, for known nodes and for new ones",
    ),
    "explain": (
        "run=DIR [nodes=F edges=F] [node=ID | src=ID dst=ID] output=F.html|F.csv|F.parquet "
        "[relation=NAME] [label=NAME] [names=COLUMN] [what=removal] [at=TIME]",
        "show the paths, edges and columns that a score depends on, and the model's weights",
    ),
    "sweep": (
        "model=... dataset=... [sweep.trials=30] [key=a,b ...] [run_dir=DIR]",
        "search settings on validation, then test the best once",
    ),
    "baselines": (
        "dataset=... [run_dir=DIR], or only run_dir=DIR for a trained run's data",
        "score simpler methods, such as boosted trees, on the same split; compare with runs",
    ),
    "report": (
        "runs=DIR output=F.html|F.csv|F.md|F.tex",
        "compare a directory of runs on one page, or in a table",
    ),
    "workspace": ("model=... dataset=... wandb.entity=NAME", "make a W&B workspace for such runs"),
}
COMPOSING_COMMANDS = ("train", "inspect", "sweep", "baselines", "workspace")

EPILOG = """\
examples:
  python -m gnnrun                                      a generated example; needs no network
  python -m gnnrun model=gat dataset=ppi                the tuned recipe for this pair
  python -m gnnrun model=gat dataset=ppi recipe=paper   the paper's
  python -m gnnrun -m model=gat,gcn dataset=cora seed=0,1,2
  python -m gnnrun dataset=tables dataset.nodes=n.csv dataset.edges=e.csv dataset.label=kind
  torchrun --nproc-per-node 2 -m gnnrun dataset=cora loader=neighbor

choices:
{choices}

common settings:
  seed=0  run_dir=DIR  device=auto|cpu|cuda  backend=auto|dgl  precision=float32|bfloat16
  wandb.mode=auto|online|offline|disabled  loader.fanout  loader.batch_size
  model.layers  model.hidden  model.heads  model.attention=masked|global|constant
  trainer.epochs  trainer.lr  trainer.test=false  task.precision=0.9  task.recall=0.9

`gnnrun COMMAND --help` lists a command's options, such as -m, --config-dir and --cfg job.
The same command with the same run_dir resumes an interrupted run.
evaluate, predict, explain and serve need allow_unfinished=true for a run that has not ended.
Data sets are kept in GNNRUN_DATA_DIR (default: ~/.cache/gnnrun)."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}.", "See --help.")


def _build_parser() -> argparse.ArgumentParser:
    lines = (f"  {group:9}{', '.join(list_choices(group))}" for group in GROUPS)
    choices = "\n".join(textwrap.fill(line, 96, subsequent_indent=" " * 11) for line in lines)
    parser = _Parser(
        "gnnrun",
        usage="gnnrun [COMMAND] [key=value ...], or python -m gnnrun ...",
        description="gnnrun trains graph neural networks on DGL.",
        epilog=EPILOG.format(choices=choices),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"gnnrun {gnnrun.__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="", prog="gnnrun")
    for name, (usage, summary) in COMMANDS.items():
        command = commands.add_parser(
            name, usage=f"%(prog)s {usage}", help=summary, description=summary, allow_abbrev=False
        )
        if name in COMPOSING_COMMANDS:
            command.add_argument(
                "-cd", "--config-dir", type=os.path.expanduser, help="also look here for YAML files"
            )
            command.add_argument(
                "-cn", "--config-name", default="config", help="the primary file in --config-dir"
            )
    train = commands.choices["train"]
    train.add_argument(
        "-m", "--multirun", action="store_true", help="run each combination of listed values"
    )
    train.add_argument("-c", "--cfg", choices=["job"], help="print every setting, and stop")
    return parser


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    """Return the options, with ``command``, ``overrides`` (each key=value) and ``arguments``."""
    # A W&B agent passes --key=value by default.
    arguments = [re.sub(r"^--(?!cfg=)(?=[\w.+/]+=)", "", argument) for argument in arguments]
    has_command = bool(arguments) and arguments[0].isidentifier()
    if has_command and arguments[0] not in COMMANDS:
        advice = suggest_names(arguments[0], COMMANDS)
        raise ConfigError(f"There is no command {arguments[0]}.", advice)
    parser = _build_parser()
    flags = [argument for argument in arguments if argument in ("-h", "--help", "--version")]
    options, overrides = parser.parse_known_args(
        arguments if has_command else flags or ["train", *arguments]
    )
    if unknown := [override for override in overrides if override.startswith("-")]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return argparse.Namespace(**vars(options), overrides=overrides, arguments=arguments)
