"""Mirror a run in Weights & Biases, without prompts, unbounded waits or fatal errors."""

import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import safetensors.torch

from gnnrun.errors import ConfigError, suggest_names
from gnnrun.runs.run import WEIGHTS, Record, Run
from gnnrun.system.bounds import Positive
from gnnrun.system.dotted import flatten_dict
from gnnrun.system.machine import get_peak_memory_gb
from gnnrun.tracking.session import (
    get_active_run,
    get_client_settings,
    get_project_name,
    has_credentials,
    open_session,
    release_run_id,
)

log = logging.getLogger(__name__)

NODE_HASHES = "encoder.known.hashes"  # they would identify the training nodes

# The values that WANDB_MODE may have. "dryrun" and "run" are older names of offline and online.
CLIENT_MODES = "online", "offline", "shared", "disabled", "dryrun", "run"


@dataclass(frozen=True)
class WandbConfig:
    mode: Literal["auto", "online", "offline", "disabled"]
    project: str | None
    entity: str | None
    group: str | None
    name: str | None
    tags: list[str]
    artifact: bool
    timeout: Positive

    def __post_init__(self) -> None:
        mode = os.environ.get("WANDB_MODE")
        if self.mode == "auto" and mode and mode not in CLIENT_MODES:
            raise ConfigError(
                f"WANDB_MODE={mode} is not a mode. {suggest_names(mode, CLIENT_MODES)}"
            )

    def find_inactive_settings(self) -> dict[str, str]:
        """Return the settings that `mode` leaves without effect, each with the reason."""
        names = "project", "entity", "group", "name", "tags", "artifact", "timeout"
        reason = "It needs a wandb.mode other than disabled."
        return {f"wandb.{name}": reason for name in names if self.mode == "disabled"}

    @property
    def is_disabled(self) -> bool:
        """Whether W&B is off, so that it need not be imported."""
        return (os.environ.get("WANDB_MODE") if self.mode == "auto" else self.mode) == "disabled"


class Tracker:
    """A context that logs to one W&B run.

    If the calling program has a run open, the tracker only adds to it. Otherwise it starts a run
    and finishes it, marked as failed if an exception leaves the context.
    """

    def __init__(self, config: WandbConfig, run: Run) -> None:
        self.config, self.run = config, run
        self.wandb_run: Any = None
        self.is_external = False  # whether `wandb_run` belongs to the calling program
        self.failed = False
        self.epochs_sent = 0  # by an earlier attempt at this run
        self.best_scores: Record = {}
        self.cleanup = ExitStack()

    def __enter__(self) -> "Tracker":
        if not self.config.is_disabled:
            with self._handle_errors():
                self.cleanup.enter_context(open_session(self.run.directory.resolve() / "wandb"))
                self._start_run()
        return self

    def _start_run(self) -> None:
        external_run = get_active_run()
        # With wandb.mode=offline nothing may be uploaded, not even through the caller's run.
        if external_run and (self.config.mode != "offline" or external_run.offline):
            self.wandb_run, self.is_external = external_run, True
            self.wandb_run.log({})  # commits any row that the caller has started
            log.info("W&B: logging to the run that is already open.")
            return
        mode = get_client_settings().mode if self.config.mode == "auto" else self.config.mode
        if mode in ("offline", "dryrun"):
            self._start_offline("")
        elif mode != "disabled":
            self._start_online("shared" if mode == "shared" else "online")

    def _start_online(self, mode: Literal["online", "shared"]) -> None:
        import wandb

        try:
            if not has_credentials():
                self._start_offline(" (no API key)")
                return
            self._init_run(mode)
        except (wandb.Error, TimeoutError) as error:
            release_run_id(self._get_run_id())
            self._start_offline(f" ({_format_error(error)})")
            return
        if self.wandb_run.resumed:  # its `step` starts at 0 again, but its summary is the server's
            self.epochs_sent = self.wandb_run.summary.get("epoch", 0)
        log.info("W&B: %s", self.wandb_run.url)

    def _start_offline(self, reason: str) -> None:
        self._init_run("offline")
        log.info("W&B is offline%s. To upload this run: %s", reason, self._format_sync_command())

    def _get_run_id(self) -> str:
        return get_client_settings().run_id or self.run.manifest["id"]  # an agent chooses the id

    def _format_sync_command(self) -> str:
        flags = [] if self.wandb_run.offline else ["--include-online"]  # or sync would skip it
        return shlex.join(
            ["wandb", "sync", *flags, os.path.relpath(self.wandb_run.settings.sync_dir)]
        )

    def _init_run(self, mode: Literal["online", "shared", "offline"]) -> None:
        import wandb

        config = self.config
        self.wandb_run = wandb.init(
            mode=mode,
            dir=self.run.directory.resolve(),
            id=self._get_run_id(),
            resume=None if mode == "offline" else "allow",
            reinit="create_new",
            config=self.run.config,
            project=get_project_name(config.project),
            entity=config.entity,
            group=config.group,
            name=config.name,
            tags=config.tags or None,
            settings=wandb.Settings(
                silent=True,
                console="off",
                init_timeout=config.timeout,
                finish_timeout=3 * config.timeout,
                finish_timeout_raises=True,
            ),
        )
        for keys in ("train/*", "val/*", "attention/*", "peak_memory_gb"):
            self.wandb_run.define_metric(keys, step_metric="epoch")
        for key, section in self.run.config.items():  # an agent's `model=gat` hides the section
            if isinstance(section, dict) and not isinstance(self.wandb_run.config.get(key), dict):
                self.wandb_run.config.update({f"{key}_settings": section})

    @property
    def _is_active(self) -> bool:
        return self.wandb_run is not None and not self.failed

    def log_epoch(self, record: Record) -> None:
        """Log the ``record`` of one epoch. A resumed run passes its earlier epochs again."""
        epoch = record["epoch"]
        if record["best_epoch"] == epoch:
            self.best_scores = {key: record[key] for key in record if key.startswith("val/")}
        if not self._is_active or epoch <= self.epochs_sent:
            return
        with self._handle_errors():
            cost = {
                "train/examples_per_second": record["train/examples"] / record["train/seconds"],
                "peak_memory_gb": get_peak_memory_gb(),
            }
            # Where others log to the same run, an epoch takes the next step.
            is_shared = self.is_external or self.wandb_run.settings.mode == "shared"
            self.wandb_run.log(record | cost, step=None if is_shared else epoch, commit=True)
            self.wandb_run.summary.update(self.best_scores)  # W&B would keep the last ones

    def log_result(self, result: dict[str, Any]) -> None:
        """Log ``result`` under the keys that it has in ``result.json``, and the best weights."""
        if not self._is_active:
            return
        import wandb

        with self._handle_errors():
            scalars = {key: value for key, value in result.items() if key != "details"}
            self.wandb_run.summary.update(flatten_dict(scalars, "/"))
            for split, tables in result["details"].items():
                for name, rows in tables.items():
                    columns = [f"({name})", *next(iter(rows.values()))]
                    data = [[key, *row.values()] for key, row in rows.items()]
                    self.wandb_run.summary[f"{split}/{name}"] = wandb.Table(columns, data)
            if self.config.artifact and (self.run.directory / WEIGHTS).exists():
                # Not run.json, though loading needs it: it holds values from the user's tables.
                artifact = wandb.Artifact(f"model-{self.wandb_run.id}", type="model")
                weights = _export_weights(self.run)
                artifact.add_file(str(weights.resolve()), policy="immutable", skip_cache=True)
                self.wandb_run.log_artifact(artifact, aliases=["best"])

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self.cleanup:
            if self.wandb_run is None or self.is_external:
                return
            with self._handle_errors():
                self.wandb_run.finish(exit_code=0 if error_type is None else 1)
            if self.failed and not self.wandb_run.offline:
                log.warning(
                    "The upload did not finish. To send the rest: %s", self._format_sync_command()
                )

    @contextmanager
    def _handle_errors(self) -> Iterator[None]:
        """Report the first exception from W&B, and let training continue."""
        try:
            yield
        except Exception as error:
            if not self.failed:
                log.warning("W&B failed (%s). The run directory is complete.", _format_error(error))
            self.failed = True


def _format_error(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def _export_weights(run: Run) -> Path:
    """Return the weights file, or a copy without training labels and hashes of node ids."""
    path = run.directory / WEIGHTS
    weights = safetensors.torch.load_file(path)
    kept = {name: tensor for name, tensor in weights.items() if name != NODE_HASHES}
    if len(kept) < len(weights):
        path = run.directory / "wandb" / WEIGHTS  # an offline run needs it until it is synced
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(safetensors.torch.save(kept))
    return path
