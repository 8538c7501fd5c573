"""A file size limit simulates a full disk, so that the writes really fail partway."""

import errno
import os
import resource
from contextlib import contextmanager
from pathlib import Path

import pytest

from gnnrun.runs.run import Run
from gnnrun.system.files import DiskFullError, translate_disk_errors
from tests.support import NO_WANDB, TINY, assert_same_run


@contextmanager
def limit_file_size(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("write", "epoch"),
    [
        ("record_start", 0),
        ("append_record", 2),
        ("save_checkpoint", 2),
        ("save_weights", 1),
        ("record_result", 3),
    ],
)
def test_full_disk_prints_one_line_and_same_command_resumes(cli, monkeypatch, write, epoch):
    monkeypatch.setattr("gnnrun.training.trainer.SAVE_SECONDS", 0)
    assert cli(*TINY, NO_WANDB, "run_dir=uninterrupted")[0] == 0
    real_write = getattr(Run, write)

    def write_to_full_disk(run, *arguments, **options):
        if len(run.history) < epoch:
            return real_write(run, *arguments, **options)
        log = run.directory / "metrics.jsonl"
        with limit_file_size(20 + (log.stat().st_size if write == "append_record" else 0)):
            return real_write(run, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Run, write, write_to_full_disk)
        code, _, error = cli(*TINY, NO_WANDB, "run_dir=run")
    assert (code, error.count("\n")) == (1, 1)
    assert error.startswith("error: Can't write to run")
    assert "the same command" in error

    assert cli(*TINY, NO_WANDB, "run_dir=run")[0] == 0
    assert_same_run(Run("run"), Run("uninterrupted"))
    assert sorted(os.listdir("run")) == sorted(os.listdir("uninterrupted"))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_only_out_of_space_errors_are_translated():
    with pytest.raises(DiskFullError, match="No space left"), translate_disk_errors():
        Path("/dev/full").write_text("x")
    with pytest.raises(PermissionError), translate_disk_errors():
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
