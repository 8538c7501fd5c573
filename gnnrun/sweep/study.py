"""The Optuna study that workers share, and the protocol by which they claim its trials.

Every trial is queued when the sweep starts, so the number of trials is exact however many workers
race for them. If a worker is killed, the next one resumes its trial.
"""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from gnnrun.errors import ConfigError, RunError
from gnnrun.runs.migrations import FORMAT, migrate_identity
from gnnrun.runs.scores import Direction
from gnnrun.sweep.plan import SweepPlan
from gnnrun.sweep.storage import DatabaseUnavailable, open_storage
from gnnrun.system.dotted import describe_differences

RUNGS = (5, 15, 45)  # per cent of a trial's epochs
HEARTBEAT_SECONDS = 15
HEARTBEAT_TIMEOUT_SECONDS = 120  # after which a worker on another machine counts as dead


class SharedStudy:
    def __init__(self, plan: SweepPlan, directory: Path, direction: Direction) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.plan, self.directory = plan, directory
        self.location = f"{socket.gethostname()}:{directory.resolve()}"
        name = (plan.sweep.name or directory.resolve().name) if plan.sweep.storage else "sweep"
        pruner = optuna.pruners.SuccessiveHalvingPruner(RUNGS[0], reduction_factor=3)
        try:
            self.storage = open_storage(plan.sweep.storage, directory)
            common: dict[str, Any] = {"study_name": name, "storage": self.storage, "pruner": pruner}
            if plan.sweep.join:
                self.study = optuna.load_study(**common)
            else:
                self.study = optuna.create_study(**common, direction=direction, load_if_exists=True)
        except KeyError:
            raise RunError(
                f"There is no sweep {name!r} to join. Start it first, or set sweep.name."
            ) from None
        except (SQLAlchemyError, ImportError, ValueError) as error:
            cause = str(error.__cause__ or error).splitlines()[0]
            raise ConfigError(f"Can't use sweep.storage: {cause}") from None
        self.id = self.storage.get_study_id_from_name(name)

    def initialize_study(self, identity: dict[str, Any]) -> None:
        """Check that the study belongs to the sweep ``identity``, and queue any missing trials."""
        if stored := self.study.user_attrs.get("identity"):
            stored = migrate_identity(stored, self.study.user_attrs.get("format", 1))
            if changes := describe_differences(stored, identity):
                raise RunError(f"The study {self.study.study_name!r} is another sweep ({changes}).")
        if not self.plan.sweep.join:
            if stored is None:
                self.study.set_user_attr("format", FORMAT)
                self.study.set_user_attr("identity", identity)
            for params in self.plan.queue[len(self.get_trials()) :]:
                self.study.enqueue_trial(params)

    def get_trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False, states=states or None)

    def get_trial_directory(self, number: int) -> Path:
        return self.directory / f"trial-{number:03}"

    def list_available_trials(self, deadline: float) -> list[FrozenTrial]:
        """List trials whose worker may be dead, then waiting ones. Trial 0 ignores ``deadline``."""
        running = [
            t for t in self.get_trials(TrialState.RUNNING) if not self._is_running_remotely(t)
        ]
        has_time, waiting = time.time() < deadline, self.get_trials(TrialState.WAITING)
        if has_time and self.plan.is_open_ended and not waiting:
            self.study.enqueue_trial({})
            waiting = self.get_trials(TrialState.WAITING)
        return running + [trial for trial in waiting if has_time or trial.number == 0]

    def _is_running_remotely(self, trial: FrozenTrial) -> bool:
        """Return whether a worker on another machine has sent a recent heartbeat for ``trial``."""
        started = trial.datetime_start.timestamp() if trial.datetime_start else 0
        worker = trial.user_attrs.get("worker", {"place": None, "seen": started})
        is_remote = bool(self.plan.sweep.storage) and worker["place"] != self.location
        return is_remote and time.time() - worker["seen"] < HEARTBEAT_TIMEOUT_SECONDS

    @contextmanager
    def claim_trial(self, deadline: float) -> Iterator[int | None]:
        """Yield the id of a trial that this process holds in the context; None if none is left."""
        for trial in self.list_available_trials(deadline):
            lock = filelock.FileLock(self.directory / ".locks" / str(trial.number), blocking=False)
            with ExitStack() as stack:
                try:
                    stack.enter_context(lock)
                except filelock.Timeout:
                    continue  # a live worker on this machine holds it
                trial_id, stopped = self._get_trial_id(trial), threading.Event()
                if self._try_claim(trial_id):
                    stack.callback(stopped.set)
                    if self.plan.sweep.storage:
                        args = trial_id, stopped
                        threading.Thread(target=self._run_heartbeat, args=args, daemon=True).start()
                    yield trial_id
                    return
        yield None

    def _try_claim(self, trial_id: int) -> bool:
        """Mark the trial as this process's, unless another has claimed it since it was listed."""
        trial = self.storage.get_trial(trial_id)
        with suppress(UpdateFinishedTrialError):
            if trial.state == TrialState.WAITING:
                is_claimed = self.storage.set_trial_state_values(trial_id, TrialState.RUNNING)
            else:
                is_running = trial.state == TrialState.RUNNING
                is_claimed = is_running and not self._is_running_remotely(trial)
            if is_claimed:
                self._send_heartbeat(trial_id)
                return True
        return False

    def _send_heartbeat(self, trial_id: int) -> None:
        worker = {"place": self.location, "pid": os.getpid(), "seen": time.time()}  # stored keys
        self.storage.set_trial_user_attr(trial_id, "worker", worker)

    def _run_heartbeat(self, trial_id: int, stopped: threading.Event) -> None:
        while not stopped.wait(HEARTBEAT_SECONDS):
            # The database may be available again before the trial ends.
            with suppress(DatabaseUnavailable, UpdateFinishedTrialError):
                self._send_heartbeat(trial_id)

    def fail_worker_trial(self, pid: int, reason: str) -> bool:
        """Fail the trial of the dead local worker ``pid``. Return whether it had one."""
        for trial in self.get_trials(TrialState.RUNNING):
            worker = trial.user_attrs.get("worker", {})
            if (worker.get("place"), worker.get("pid")) == (self.location, pid):
                self.storage.set_trial_user_attr(self._get_trial_id(trial), "error", reason)
                self.study.tell(trial.number, state=TrialState.FAIL)
                return True
        return False

    def _get_trial_id(self, trial: FrozenTrial) -> int:
        return self.storage.get_trial_id_from_study_id_trial_number(self.id, trial.number)
