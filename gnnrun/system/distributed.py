"""Collectives over the ranks of ``torchrun``. Without it there is one rank, and no traffic."""

import atexit
import logging
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from gnnrun.errors import RunError, UserError
from gnnrun.system.machine import count_usable_cores, is_distributed_launch

T = TypeVar("T")

_state = {"joined": False}  # outside `join_process_group` each rank is independent


def get_rank() -> int:
    return dist.get_rank() if _state["joined"] else 0


def get_world_size() -> int:
    return dist.get_world_size() if _state["joined"] else 1


def is_main_process() -> bool:
    """Return whether this is rank 0, which alone reads and writes the run directory."""
    return get_rank() == 0


@contextmanager
def join_process_group() -> Iterator[None]:
    """Join the other ranks, if ``torchrun`` started any, and divide the machine's cores.

    The thread count and the logging level are restored after the block.
    """
    if not is_distributed_launch() or _state["joined"]:
        yield
        return
    if not dist.is_initialized():  # only once: a second rendezvous could read a stale address
        _start_process_group()
    logger = logging.getLogger("gnnrun")
    previous_level, previous_thread_count = logger.level, torch.get_num_threads()
    _state["joined"] = True
    try:
        _set_thread_count()
        if not is_main_process():
            logger.setLevel(logging.WARNING)
        yield
    except dist.DistBackendError as error:  # NCCL initializes at its first use
        raise RunError(
            f"Rank {get_rank()} could not communicate with the others: {error}"
        ) from error
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error).lower():
            raise
        raise RunError(
            f"Rank {get_rank()} lost its connection to another rank.",
            "The same command with the same run_dir resumes the run.",
        ) from error
    finally:
        _state["joined"] = False
        logger.setLevel(previous_level)
        torch.set_num_threads(previous_thread_count)


def _start_process_group() -> None:
    with_nccl = torch.cuda.is_available() and dist.is_nccl_available()
    try:
        dist.init_process_group("cpu:gloo,cuda:nccl" if with_nccl else "gloo")
    except dist.DistError as error:
        raise RunError(f"This rank could not join the process group: {error}") from error
    atexit.register(dist.destroy_process_group)


def _set_thread_count() -> None:
    host = socket.gethostname()
    local_rank_count = gather_objects([host]).count(host)
    # torchrun sets 1 where the user set nothing, however many cores there are.
    if os.environ.get("OMP_NUM_THREADS", "1") == "1":
        torch.set_num_threads(max(1, count_usable_cores() // local_rank_count))


def shard_items(items: Any) -> Any:
    """Return this rank's shard of the sequence or tensor ``items``, without padding."""
    return items[get_rank() :: get_world_size()]


def gather_objects(items: Sequence[T]) -> list[T]:
    """Return the concatenation of every rank's ``items``, on every rank."""
    if get_world_size() == 1:
        return list(items)
    shards: list[Any] = [None] * get_world_size()
    dist.all_gather_object(shards, list(items))
    return [item for shard in shards for item in shard]


def sum_across_ranks(tensor: Tensor) -> Tensor:
    """Sum ``tensor`` over the ranks in place, and return it."""
    if get_world_size() > 1:
        dist.all_reduce(tensor)
    return tensor


def broadcast_from_rank0(function: Callable[[], T]) -> T:
    """Call ``function`` on rank 0 only. Every rank returns its result or raises its `UserError`."""
    if get_world_size() == 1:
        return function()
    outcome: list[Any] = [None]
    if is_main_process():
        try:
            outcome = [function()]
        except UserError as error:
            outcome = [error]
    dist.broadcast_object_list(outcome)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]


def wrap_ddp(model: nn.Module) -> nn.Module:
    """Return ``model`` wrapped so that each backward pass averages the ranks' gradients."""
    if get_world_size() == 1:
        return model
    # A user's layer may leave a parameter unused in some steps; the built-in ones never do.
    packages = {type(module).__module__.split(".")[0] for module in model.modules()}
    has_other_layers = not packages <= {"gnnrun", "torch"}
    # Their buffers are constant in training, and one may hold every training label.
    return nn.parallel.DistributedDataParallel(
        model, forward_sync_buffers=has_other_layers, find_unused_parameters=has_other_layers
    )
