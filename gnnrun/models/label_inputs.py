"""Training labels as inputs (Shi et al. 2021), masked so that no example's label predicts itself.

A label returns to its example through any neighbour, so zeroing it in that example's input is not
enough. It is masked throughout the forward pass in which that example's output is used.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.diagnostics import emit_warning
from gnnrun.models.layers.layer import Linear
from gnnrun.storage.schema import Labels

MAX_TARGET_FRACTION = 0.25  # of the labels that a training step predicts; the others are inputs
# The probability that a training step has no label as an input, as on a new graph. A model with
# few labels trains for few steps, so it needs a higher one.
MASK_ALL_PROBABILITY, MASK_ALL_PROBABILITY_FEW_LABELS, FEW_LABELS = 0.15, 0.4, 2_000
NUM_FOLDS = 3  # training examples are predicted in this many passes, each with one fold masked


class LabelInputs(nn.Module):
    """Stores the labels of some of ``num_nodes`` nodes, and embeds each as [``hidden``].

    The labels stay on the host, and out of `state_dict`, so that the weights can be shared without
    them. `load_state_dict` accepts the entries of `stored` beside the weights.
    """

    def __init__(self, labels: Labels, num_nodes: int, hidden: int) -> None:
        super().__init__()
        self.labels, width = labels, len(labels.names)
        self.is_labelled = torch.zeros(num_nodes, dtype=torch.bool)
        is_class = labels.kind == "class"
        self.y = self.is_labelled.long() if is_class else torch.zeros(num_nodes, width)
        self.stored = {"is_labelled": self.is_labelled, "y": self.y}
        self.register_load_state_dict_pre_hook(LabelInputs._load_labels)
        # A number has an indicator that it is present, since its mean is encoded as 0.
        self.linear = Linear(2 * width if labels.kind == "number" else width, hidden, bias=False)

    def _load_labels(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        for name, tensor in self.stored.items():
            tensor.copy_(state.pop(prefix + name, tensor))
        if not self.is_labelled.any():
            emit_warning(
                "training_labels_missing",
                "This run has no labels.safetensors, so it predicts without its training labels "
                "as inputs. Its recorded scores were measured with them.",
                "model.labels",
            )

    def store_labels(self, indices: Tensor, y: Tensor) -> None:
        """Store the labels ``y`` of the nodes ``indices`` [K]."""
        self.is_labelled[indices] = True
        if self.labels.kind == "number":
            y = (y - y.new_tensor(self.labels.mean)) / y.new_tensor(self.labels.std)
        self.y[indices] = y.view(len(y), *self.y.shape[1:]).to(self.y.dtype)

    def forward(self, indices: Tensor) -> Tensor:
        """Return [N, hidden] for the nodes ``indices``; zeros for -1 and for unlabelled nodes."""
        labelled, weight = self._has_label(indices).nonzero()[:, 0], self.linear.weight.T
        y = ops.placed(self.y[indices[labelled]], weight.device)
        if self.labels.kind == "class":
            embedded = weight.index_select(0, y)
        elif self.labels.kind == "multilabel":
            embedded = (2 * y - 1).nan_to_num() @ weight
        else:
            embedded = torch.cat([y.nan_to_num(), ~y.isnan()], 1) @ weight
        out = embedded.new_zeros(len(indices), embedded.shape[1])
        return out.index_copy_(0, ops.placed(labelled, weight.device), embedded)

    def _has_label(self, indices: Tensor) -> Tensor:
        return (indices >= 0) & self.is_labelled[indices]

    def get_folds(self, indices: Tensor) -> Tensor:
        """Return [N] the fixed fold of each node, from 1 to `NUM_FOLDS`; 0 if it has no label."""
        return (1 + indices % NUM_FOLDS) * self._has_label(indices)

    def sample_targets(self, example_index: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
        """Return which examples a training step predicts, and a mask [N] of the labels to hide.

        ``example_index`` [K] has the examples' indices among the step's ``num_nodes`` nodes.
        """
        mask, num_labels = torch.ones(num_nodes, dtype=torch.bool), int(self.is_labelled.sum())
        has_few = num_labels < FEW_LABELS
        if torch.rand(()) < (MASK_ALL_PROBABILITY_FEW_LABELS if has_few else MASK_ALL_PROBABILITY):
            return torch.arange(len(example_index)), mask
        num_targets = max(1, round(MAX_TARGET_FRACTION * num_labels))
        targets = torch.randperm(len(example_index))[:num_targets]
        return targets, (~mask).index_fill_(0, example_index[targets], True)


def predict_out_of_fold(
    folds: Tensor, output_index: Tensor, predict_fold: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Return the outputs of the nodes ``output_index`` [K], each from a pass without its fold.

    ``folds`` is [N]. ``predict_fold`` takes a mask [N] of the labels to hide and a mask [K] over
    ``output_index``, and returns the outputs of the nodes that the second mask selects.
    """
    output_folds = folds[output_index]
    fold_ids = output_folds.unique().tolist() or [0]
    outputs = [predict_fold(folds == fold, output_folds == fold) for fold in fold_ids]
    if len(outputs) == 1:
        return outputs[0]
    return ops.take(torch.cat(outputs), output_folds.argsort(stable=True).argsort())
