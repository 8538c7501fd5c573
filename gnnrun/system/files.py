"""Atomic file writes, and directory locks."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from gnnrun.errors import RunError, UserError

PARTIAL, LOCK = ".gnnrun-partial", ".lock"
DISK_FULL_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class DiskFullError(RunError):
    """A write failed for lack of disk space. The files written before it are intact."""


@contextmanager
def translate_disk_errors(path: str | Path = "the disk") -> Iterator[None]:
    """Raise `DiskFullError` for any library's out-of-space error while writing to ``path``."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        reason = _find_disk_full_reason(error)
        if reason is None:
            raise
        raise DiskFullError(
            f"Can't write to {path}: {reason}.",
            "Free some disk space, and run the same command again; what was saved is kept.",
        ) from error


def _find_disk_full_reason(error: BaseException) -> str | None:
    """Search the messages, since safetensors and SQLite keep no errno of the failed write."""
    for reason in (*map(os.strerror, DISK_FULL_ERRNOS), "database or disk is full"):
        if reason in str(error):
            return reason
    return _find_disk_full_reason(error.__cause__) if error.__cause__ else None


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces ``path`` if the block succeeds."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        with translate_disk_errors(path):
            yield partial
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text_atomically(path: Path, text: str) -> None:
    """Replace ``path`` with ``text``, encoded as UTF-8."""
    with write_atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock ``directory``. The operating system releases the lock if the process dies."""
    is_new, lock = not directory.exists(), filelock.FileLock(directory / LOCK)
    try:
        with translate_disk_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0.3)  # `is_locked` acquires it briefly
    except filelock.Timeout:
        raise RunError(f"Another process is using {directory}.") from None
    except OSError as error:
        raise RunError(f"Can't use run_dir {directory}: {error.strerror}.") from None
    try:
        yield
    finally:
        if is_new and os.listdir(directory) == [LOCK]:  # the block failed before writing
            (directory / LOCK).unlink()
            directory.rmdir()
        lock.release()


def is_locked(directory: Path) -> bool:
    """Return whether a process holds the lock of ``directory``."""
    try:
        with filelock.FileLock(directory / LOCK, blocking=False):
            return False
    except OSError as error:  # a read-only directory has no writer on this machine
        return isinstance(error, filelock.Timeout)
