"""An encoder with its task."""

from torch import Tensor, nn

from gnnrun.models import Encoder
from gnnrun.models.label_inputs import LabelInputs
from gnnrun.storage.graph_data import Batch
from gnnrun.tasks.task import Task


class Model(nn.Module):
    """Holds all parameters, the encoder's and the task's, and maps a batch to its loss."""

    def __init__(self, encoder: Encoder, task: Task) -> None:
        super().__init__()
        self.encoder, self.task = encoder, task

    def get_stored_labels(self) -> dict[str, Tensor]:
        """Return the training labels that are inputs, by their keys for `load_state_dict`."""
        return {
            f"{prefix}.{name}": tensor
            for prefix, module in self.named_modules()
            if isinstance(module, LabelInputs)
            for name, tensor in module.stored.items()
        }

    def forward(self, batch: Batch) -> Tensor:
        return self.task.compute_batch_loss(self.encoder, batch)
