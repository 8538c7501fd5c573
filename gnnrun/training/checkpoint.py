"""The state from which a resumed run equals an uninterrupted one.

Random numbers and the learning rate follow from the seed and the epoch, so neither is stored.
Every rank holds the same state, and only rank 0 writes it.

A tensor is stored as ``group/name``. The groups are ``model``, ``best`` if the best epoch is not
the last, and one for each parameter's optimizer state, named by the parameter's index.
"""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from gnnrun.errors import RunError
from gnnrun.runs.run import CHECKPOINT, Run
from gnnrun.system import distributed
from gnnrun.training.early_stopping import EarlyStopping

Tensors = dict[str, Tensor]


class TrainingState:
    def __init__(self, model: nn.Module, optimizer: Optimizer) -> None:
        self.model, self.optimizer = model, optimizer
        self.progress = EarlyStopping()
        self.best_weights: Tensors = {}
        self._saved_best_epoch = 0

    def save(self, run: Run) -> None:
        """Write the checkpoint, and the best weights if they have changed.

        The checkpoint is one file that includes the best weights, so a kill leaves it consistent.
        """
        if not distributed.is_main_process():
            return
        groups = {"model": self.best_weights}
        if self.progress.best_epoch != self.progress.epoch:
            groups = {"model": copy_weights(self.model), "best": self.best_weights}
        groups |= self.optimizer.state_dict()["state"]
        tensors = {
            f"{group}/{name}": tensor.cpu().contiguous()
            for group, named_tensors in groups.items()
            for name, tensor in named_tensors.items()
        }
        run.save_checkpoint(tensors, asdict(self.progress))
        if self._saved_best_epoch != self.progress.best_epoch:
            run.save_weights(self.best_weights)
            self._saved_best_epoch = self.progress.best_epoch

    def restore_checkpoint(self, run: Run) -> None:
        """Load the run's last checkpoint, if it has one, and delete the later epochs' records."""
        checkpoint = distributed.broadcast_from_rank0(lambda: run.checkpoint)
        if checkpoint:
            try:
                self._load_checkpoint(*checkpoint)
            except (LookupError, TypeError, ValueError, RuntimeError) as error:
                message = f"{run.directory / CHECKPOINT} is not a checkpoint of this model."
                raise RunError(message, "Delete it to train from the first epoch.") from error
        if distributed.is_main_process():
            run.truncate_history(self.progress.epoch)

    def _load_checkpoint(self, tensors: Tensors, progress: dict[str, Any]) -> None:
        groups: dict[str, Tensors] = {}
        for key, tensor in tensors.items():
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = tensor.clone()  # it is memory-mapped
        self.progress = EarlyStopping(**progress)
        self.model.load_state_dict(groups["model"])
        self.best_weights = groups.get("best", groups["model"])
        self._restore_optimizer({int(group): groups[group] for group in groups if group.isdigit()})

    def _restore_optimizer(self, states: dict[int, Tensors]) -> None:
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": states})
        # Fused Adam reads a parameter and its moments in memory order, so their strides must match.
        for parameter, state in self.optimizer.state.items():
            for name, moment in state.items():
                if moment.shape == parameter.shape and not parameter.is_contiguous():
                    state[name] = torch.empty_like(parameter).copy_(moment)


def copy_weights(model: nn.Module) -> Tensors:
    """Return contiguous host copies: safetensors refuses shared and transposed tensors."""
    return {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in model.state_dict().items()
    }
