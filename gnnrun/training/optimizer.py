"""Adam that also takes sparse gradients, for which it updates only their rows."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

Group = dict[str, Any]  # some parameters, and the settings that they share


class Adam(torch.optim.Adam):
    """Torch's own ``SparseAdam`` has no weight decay, and takes no dense gradient."""

    @torch.no_grad()
    def update(self, clip: float | None) -> None:
        """Clip the gradients to a total norm of ``clip``, and update the parameters."""
        gradients = []
        for _, parameter in self._list_parameters_with_gradients():
            if parameter.grad.is_sparse:
                parameter.grad = parameter.grad.coalesce()
                gradients.append(parameter.grad.values())
            else:
                gradients.append(parameter.grad)
        if clip:
            norm = torch.nn.utils.get_total_norm(gradients)
            torch._foreach_mul_(gradients, (clip / (norm + 1e-6)).clamp_max(1))
        for group, parameter in self._list_parameters_with_gradients():
            if self._update_separately(group, parameter):
                parameter.grad = None  # so that torch's step leaves it out
        self.step()

    def _list_parameters_with_gradients(self) -> list[tuple[Group, Any]]:
        return [
            (group, parameter)
            for group in self.param_groups
            for parameter in group["params"]
            if parameter.grad is not None
        ]

    def _update_separately(self, group: Group, parameter: Any) -> bool:
        """Update ``parameter`` if torch's step does not apply to it, and return whether it did."""
        if not parameter.grad.is_sparse:
            return False
        self._update_rows(group, parameter, parameter.grad.indices()[0], parameter.grad.values())
        return True

    def _update_rows(
        self, group: Group, parameter: Tensor, indices: Tensor, gradient: Tensor
    ) -> None:
        state = self.state[parameter]
        if not state:
            state["step"] = parameter.new_zeros(())
            state["exp_avg"] = torch.zeros_like(parameter)
            state["exp_avg_sq"] = torch.zeros_like(parameter)
        tensors = parameter, state["exp_avg"], state["exp_avg_sq"]
        weights, first_moments, second_moments = (
            tensor.index_select(0, indices) for tensor in tensors
        )
        adam(
            params=[weights],
            grads=[gradient],
            exp_avgs=[first_moments],
            exp_avg_sqs=[second_moments],
            max_exp_avg_sqs=[],
            state_steps=[state["step"]],
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            eps=group["eps"],
            weight_decay=group["weight_decay"],
            decoupled_weight_decay=group["decoupled_weight_decay"],
            amsgrad=group["amsgrad"],
            maximize=group["maximize"],
            fused=group["fused"],
        )
        for tensor, updated in zip(tensors, (weights, first_moments, second_moments), strict=True):
            tensor.index_copy_(0, indices, updated)
