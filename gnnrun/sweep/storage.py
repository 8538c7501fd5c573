"""Optuna storage for a study: a journal file, or a database that machines share."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import optuna
import sqlalchemy
import tenacity
from optuna.exceptions import StorageInternalError
from optuna.storages.journal import JournalFileBackend

from gnnrun.errors import RunError

JOURNAL = "study.log"
RECONNECT_SECONDS = 300  # the deadline of one storage call, with its retries
# libpq's options that turn a dead connection into an error, which is then retried.
LIBPQ_TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 20,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,  # milliseconds
}


class DatabaseUnavailable(RunError):
    """The database has stopped responding. No trial fails because of it."""


def open_storage(url: str | None, directory: Path) -> Any:
    """Open the database at ``url``, or if that is None, the journal in ``directory``."""
    if url:
        return _RetryingStorage(url)
    lock: Any = _JournalLock(directory / JOURNAL)
    lock.acquire()  # which repairs the journal before Optuna reads it
    lock.release()
    return optuna.storages.JournalStorage(JournalFileBackend(str(directory / JOURNAL), lock))


class _JournalLock:
    """Unlike Optuna's lock, it ends with its process and truncates an incomplete last line."""

    def __init__(self, journal: Path) -> None:
        self.journal, self.lock = journal, filelock.FileLock(f"{journal}.lock")
        self.release = self.lock.release

    def acquire(self) -> bool:
        self.lock.acquire(poll_interval=0.002)
        with self.journal.open("a+b") as file:
            if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
                file.truncate(self.journal.read_bytes().rfind(b"\n") + 1)
        return True


class _RetryingStorage:
    """Optuna's database storage, with each call retried on connection errors until a deadline."""

    def __init__(self, url: str) -> None:
        parsed = sqlalchemy.make_url(url)
        timeouts = LIBPQ_TIMEOUTS if parsed.get_driver_name().startswith("psycopg") else {}
        connect_args = {key: value for key, value in timeouts.items() if key not in parsed.query}
        options = {"pool_pre_ping": True, "connect_args": connect_args}
        database = _call_with_deadline(optuna.storages.RDBStorage, url, engine_kwargs=options)
        self.storage = optuna.storages.get_storage(database)  # with Optuna's cache of trials

    def __getattr__(self, name: str) -> Callable[..., Any]:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_connection_error),
            stop=tenacity.stop_after_delay(RECONNECT_SECONDS),
            wait=tenacity.wait_exponential(0.1, max=5),
        )
        return partial(_call_with_deadline, retrying, getattr(self.storage, name))


def _is_connection_error(error: BaseException) -> bool:
    cause = error.__cause__ if isinstance(error, StorageInternalError) else error
    return isinstance(cause, sqlalchemy.exc.OperationalError)


def _call_with_deadline(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call ``function`` in a daemon thread: libpq has no timeout for a server that is frozen."""
    future: Future[Any] = Future()

    def call() -> None:
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    try:
        return future.result(RECONNECT_SECONDS)
    except (TimeoutError, tenacity.RetryError):
        raise DatabaseUnavailable(
            f"The database at sweep.storage has not responded for {RECONNECT_SECONDS} seconds. "
            "When it is available again, the same command continues the sweep."
        ) from None
