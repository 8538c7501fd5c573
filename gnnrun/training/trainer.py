"""The one training loop. It is independent of the model, the data set and the task."""

import math
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np
import torch

from gnnrun import ops
from gnnrun.evaluation.scoring import (
    collect_outputs,
    evaluate,
    fit_head,
    format_scores_with_baseline,
)
from gnnrun.loaders import Loader
from gnnrun.runs.run import Record, Run
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.system import distributed
from gnnrun.tasks.model import Model
from gnnrun.training.checkpoint import TrainingState, copy_weights
from gnnrun.training.config import TrainerConfig
from gnnrun.training.muon import MOMENTUM, Muon, get_hidden_matrices
from gnnrun.training.optimizer import Adam, Group

Observer = Callable[[Record], None]

STATISTICS_PER_RUN = 8  # the number of epochs that also log the encoder's statistics
SAVE_SECONDS = 1.0  # the maximum time between checkpoints, unless one epoch takes longer


class Pruned(Exception):
    """Raised by an observer to stop a run early."""


class Trainer:
    """Trains ``model``. ``metric`` selects the best epoch, unless ``config.monitor`` names one."""

    def __init__(
        self, model: Model, loader: Loader, config: TrainerConfig, metric: str, seed: int
    ) -> None:
        self.model, self.loader, self.config, self.seed = model, loader, config, seed
        self.monitor = metric if config.monitor == "auto" else config.monitor
        self.replica = distributed.wrap_ddp(model)
        self.optimizer = _build_optimizer(model, config)

    def fit(self, dataset: Dataset, run: Run, observers: Sequence[Observer] = ()) -> dict[str, Any]:
        """Train or resume ``run``, calibrate and test the best weights, and return the result.

        Each of ``observers`` is called with every epoch's record, those of a resumed run included.
        """
        state = TrainingState(self.model, self.optimizer)
        state.restore_checkpoint(run)
        if distributed.is_main_process() and (labels := self.model.get_stored_labels()):
            run.save_labels(labels)
        try:
            status = self._run_epochs(state, dataset, run, observers)
        except Pruned:
            status = "pruned"

        scores = {}
        if state.best_weights:
            self.model.load_state_dict(state.best_weights)
            fit_head(self.model, self.loader, dataset)
            if dataset.val:
                validation = collect_outputs(self.model, self.loader, dataset.val, cache=True)
                self.model.task.fit_calibration(*validation)
                scores["val"] = self.model.task.compute_metrics(*validation)
            if distributed.is_main_process():
                run.save_weights(copy_weights(self.model))
            if dataset.test and self.config.test and status == "finished":
                scores["test"] = evaluate(self.model, self.loader, dataset.test, cache=False)
        return {
            "status": status,
            "epochs": state.progress.epoch,
            "best_epoch": state.progress.best_epoch or None,
            **format_scores_with_baseline(scores, self.model.task, dataset),
        }

    def _run_epochs(
        self, state: TrainingState, dataset: Dataset, run: Run, observers: Sequence[Observer]
    ) -> str:
        """Run the remaining epochs, and return the run's status."""
        config, progress = self.config, state.progress
        for record in distributed.broadcast_from_rank0(lambda: run.history):
            for observe in observers:
                observe(record)

        last_saved = perf_counter()
        for epoch in range(progress.epoch + 1, config.epochs + 1):
            if config.patience and progress.epochs_without_improvement >= config.patience:
                break
            started = perf_counter()
            record = {"epoch": epoch, **self.train_epoch(dataset.train, epoch)}
            if dataset.val:
                record |= self._validate_epoch(dataset.val, epoch)
            if not all(math.isfinite(value) for value in record.values() if value is not None):
                return "diverged"

            loss = record.get("val/loss") if config.weigh_loss else None
            progress.add_epoch(self.monitor, record.get(f"val/{self.monitor}"), loss)
            if progress.best_epoch == epoch:
                state.best_weights = copy_weights(self.model)
            record["best_epoch"] = progress.best_epoch
            if distributed.is_main_process():
                run.append_record(record)

            now = perf_counter()
            if (now - last_saved) + (now - started) > SAVE_SECONDS:  # after one more such epoch
                state.save(run)
                last_saved = perf_counter()
            for observe in observers:
                observe(record)
        return "finished"

    def _validate_epoch(self, graphs: Sequence[GraphData], epoch: int) -> Record:
        scores = evaluate(self.model, self.loader, graphs, cache=True)
        is_fast = self.monitor in (*scores.metrics, "loss")
        metrics = scores.metrics if is_fast else scores.get_all_metrics()
        record = {f"val/{name}": value for name, value in metrics.items()}
        if scores.loss is not None:
            record["val/loss"] = scores.loss
        statistics_interval = math.ceil(self.config.epochs / STATISTICS_PER_RUN)
        if (epoch - 1) % statistics_interval == 0 and distributed.is_main_process():
            batch = self.loader.get_diagnostic_batch(graphs)
            statistics = self.model.encoder.compute_statistics(batch)
            record |= {name: value for name, value in statistics.items() if math.isfinite(value)}
        return record

    def train_epoch(self, graphs: Sequence[GraphData], epoch: int) -> Record:
        """Train for one pass over ``graphs``. No step reads a value back from the device."""
        started, device = perf_counter(), self.model.encoder.device
        epoch_seed = np.random.SeedSequence([self.seed, epoch]).generate_state(1)[0]
        ops.seed_device(int(epoch_seed), device)
        self.model.train()
        loss_sum, step_sizes = torch.zeros((), dtype=torch.float64, device=device), []
        for step in self.loader.iter_train_batches(graphs):
            progress = (epoch - 1 + step.epoch_fraction) / self.config.epochs
            for group in self.optimizer.param_groups:
                group["lr"] = learning_rate = self.config.get_learning_rate(progress)
            step_sizes.append(int(distributed.sum_across_ranks(torch.tensor(step.num_examples))))
            rank_fraction = step.num_examples / step_sizes[-1]
            self.optimizer.zero_grad()  # first, so that the forward pass can reuse their memory
            loss = self.replica(step.batch)
            loss_sum.add_(loss.detach(), alpha=rank_fraction)
            # DDP averages the ranks' gradients, and each must be weighted by its examples.
            loss.backward(torch.full_like(loss, distributed.get_world_size() * rank_fraction))
            self.optimizer.update(self.config.clip)
        mean_loss = distributed.sum_across_ranks(loss_sum.cpu()).item() / len(step_sizes)
        return {
            "train/seconds": perf_counter() - started,
            "train/loss": mean_loss,
            "train/lr": learning_rate,
            "train/examples": sum(step_sizes),
        }


def _build_optimizer(model: Model, config: TrainerConfig) -> Adam:
    decayed_module = model if config.decayed == "all" else model.encoder.stages[0]
    decayed = set(decayed_module.parameters())
    # Checkpoints identify a parameter by its index in these groups, so their order must not change.
    groups: list[Group] = [
        {"params": [p for p in model.parameters() if p in decayed]},
        {"params": [p for p in model.parameters() if p not in decayed], "weight_decay": 0},
    ]
    settings: dict[str, Any] = {
        "weight_decay": config.weight_decay,
        "decoupled_weight_decay": config.optimizer != "adam",
        "fused": True,
    }
    if config.optimizer == "muon":
        matrices = get_hidden_matrices(model.encoder)
        return Muon(groups, matrices, betas=(MOMENTUM, config.beta2), **settings)
    return Adam(groups, betas=(0.9, config.beta2), **settings)
