"""Start a sweep's worker processes on one machine, and divide its cores and GPUs between them."""

import multiprocessing
import multiprocessing.connection
import os
import signal
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from gnnrun.errors import UserError
from gnnrun.system.files import translate_disk_errors
from gnnrun.system.machine import tune_allocator

WORKERS_PER_GPU = 2  # each holds a model and a copy of the data in the GPU's memory


def list_usable_gpus(device: str) -> list[str]:
    """List the GPUs that the setting ``device`` allows, as ``CUDA_VISIBLE_DEVICES`` names them."""
    count = torch.cuda.device_count() if device != "cpu" and torch.cuda.is_available() else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


class WorkerPool:
    """A context whose processes run ``job`` on ``threads`` threads each. Its exit kills them."""

    def __init__(self, job: Callable[[], None], threads: int, gpus: Sequence[str]) -> None:
        self.job, self.threads, self.gpus = job, threads, gpus
        self.workers: dict[Any, str | None] = {}  # the GPU of each process
        # A fork server imports the libraries once for all workers, but CUDA may not survive a fork.
        self.context: Any = multiprocessing.get_context("spawn" if gpus else "forkserver")
        self.context.set_forkserver_preload(["gnnrun.sweep.worker"])
        self.errors = self.context.SimpleQueue()

    def __enter__(self) -> "WorkerPool":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.workers:
            process.kill()
            process.join()

    def start_worker(self) -> None:
        """Start one more worker, on the GPU that has the fewest."""
        gpu = min(self.gpus, key=list(self.workers.values()).count, default=None)
        environment = os.environ | ({} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu})
        arguments = self.job, self.threads, environment, self.errors
        process = self.context.Process(target=_run_worker, args=arguments)
        process.start()
        self.workers[process] = gpu

    def wait_for_exit(self, timeout: float) -> list[tuple[int, int]]:
        """Wait up to ``timeout`` seconds for an exit. Return each crashed worker's pid and code.

        Raise the `UserError` that a worker has sent, such as for a full disk.
        """
        multiprocessing.connection.wait([process.sentinel for process in self.workers], timeout)
        exited = [process for process in self.workers if process.exitcode is not None]
        self.workers = {p: gpu for p, gpu in self.workers.items() if p not in exited}
        if not self.errors.empty():
            raise self.errors.get()
        return [(process.pid, process.exitcode) for process in exited if process.exitcode != 0]


def _run_worker(
    job: Callable[[], None], threads: int, environment: dict[str, str], errors: Any
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the leader terminates its workers
    leader = multiprocessing.parent_process()
    threading.Thread(target=_exit_with_leader, args=(leader,), daemon=True).start()
    os.environ.clear()
    os.environ.update(environment)
    tune_allocator()
    torch.set_num_threads(threads)
    try:
        with translate_disk_errors():
            job()
    except UserError as error:
        errors.put(error)


def _exit_with_leader(leader: multiprocessing.process.BaseProcess) -> None:
    leader.join()
    os._exit(1)
