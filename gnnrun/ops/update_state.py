"""The state update of a path model, from its aggregated messages."""

import torch.nn.functional as F
from torch import Tensor, nn

from gnnrun.errors import DataError
from gnnrun.ops.backend import uses_cpu_kernels


def update_state(
    state: Tensor, aggregated: Tensor, linear: nn.Linear, norm: nn.LayerNorm
) -> Tensor:
    """Return state + ReLU(norm(linear([state, aggregated]))), for two matrices [P, D].

    They are long and narrow, so the CPU kernel fuses all steps on a chunk that is in the cache.
    """
    width = state.shape[1]
    shapes = aggregated.shape, linear.weight.shape, norm.normalized_shape
    if shapes != (state.shape, (width, 2 * width), (width,)):
        raise DataError(f"A state of {list(state.shape)} does not fit what updates it.")
    if uses_cpu_kernels(state):
        from gnnrun.ops.cpu.update_state import UpdateState

        parameters = linear.weight, linear.bias, norm.weight, norm.bias
        return UpdateState.apply(state, aggregated, *parameters, norm.eps)
    state_weight, aggregated_weight = linear.weight.split(width, dim=1)
    return (
        state
        + norm(
            F.linear(state, state_weight, linear.bias).addmm(aggregated, aggregated_weight.T)
        ).relu()
    )
