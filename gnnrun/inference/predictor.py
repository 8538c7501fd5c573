"""Runs a trained model. It needs neither Hydra, the trainer nor W&B."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property

import pyarrow as pa
import torch
from torch import Tensor

from gnnrun import ops
from gnnrun.errors import ConfigError
from gnnrun.loaders import Loader
from gnnrun.preprocessing.tables.transformer import TableTransformer
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import Schema
from gnnrun.tasks.model import Model
from gnnrun.tasks.task import Encode, PredictOptions


@dataclass(frozen=True)
class Predictor:
    """A trained model, with the loader that builds its batches."""

    name: str  # of the model, for messages
    model: Model
    loader: Loader
    schema: Schema
    backend: ops.Backend = "auto"
    precision: ops.Precision = "float32"

    @cached_property
    def transformer(self) -> TableTransformer:
        """The fitted preprocessing."""
        return TableTransformer.from_schema(self.schema)

    @contextmanager
    def use_inference_mode(self) -> Iterator[None]:
        """Disable gradients, and select the run's backend and precision."""
        backend = ops.use_backend(self.backend, self.precision)
        with torch.no_grad(), ops.translate_memory_errors(), backend:
            yield

    def encode(self, graphs: Sequence[GraphData]) -> Iterator[tuple[Tensor, Tensor, GraphData]]:
        """Yield each batch's final embeddings [K, D], encoder outputs [K, C] and data."""
        for embeddings, data in self.loader.iter_embeddings(graphs):
            yield embeddings, self.model.encoder.head(embeddings), data

    def compute_outputs(self, data: GraphData) -> Tensor:
        """Return the encoder's outputs [K, C] for ``data``, which must fit in one batch."""
        ((_, out, _),) = self.encode([data])
        return out

    def validate_options(self, options: PredictOptions) -> None:
        """Raise `ConfigError` if ``options`` sets an option that the task does not read."""
        task = self.model.task
        for option in fields(options):
            is_default = getattr(options, option.name) == option.default
            if not is_default and option.name not in (*task.predict_options, "settings"):
                raise ConfigError(f"{option.name}= has no effect on a run with task={task.level}.")

    def predict(
        self, graphs: Sequence[GraphData], options: PredictOptions, encode: Encode | None = None
    ) -> pa.Table:
        """Return the predictions for ``graphs``. ``encode`` is a faster equivalent of `encode`."""
        self.validate_options(options)
        with self.use_inference_mode():
            return self.model.task.predict(encode or self.encode, graphs, options)
