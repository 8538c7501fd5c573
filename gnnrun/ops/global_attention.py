"""Exact attention between all nodes of a graph, in O(N log N) time and O(N) memory."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnrun.ops.transfer import placed


def apply_global_attention(
    graph_index: Tensor | None,
    z: Tensor,
    src_score: Tensor,
    dst_score: Tensor,
    slope: float = 0.2,
    dropout: float = 0.0,
) -> Tensor:
    """Apply `apply_attention` to all pairs of nodes with equal ``graph_index`` [N].

    With p the target's score and q the source's, exp(LeakyReLU(p + q)) is exp(p) exp(q) where
    q > -p, and exp(slope p) exp(slope q) elsewhere. So once the sources are sorted by q, a target
    needs two prefix sums, read at one index. ``dropout`` drops sources, and not pairs.
    """
    if len(z) == 0:
        return z
    if graph_index is None:
        graph_index = torch.zeros(len(z), dtype=torch.long)
    graph_index = placed(graph_index, z.device)
    dropout_scale = F.dropout(torch.ones_like(src_score), dropout)
    ends = torch.bincount(graph_index).cumsum(0)
    first, last = F.pad(ends, (1, 0))[graph_index], ends[graph_index]
    per_head = zip(*(t.unbind(1) for t in (z, dropout_scale, src_score, dst_score)), strict=True)
    return torch.stack(
        [_apply_head(graph_index, first, last, slope, *head) for head in per_head], dim=1
    )


def _apply_head(
    graph_index: Tensor,
    first: Tensor,
    last: Tensor,
    slope: float,
    z: Tensor,
    dropout_scale: Tensor,
    q: Tensor,
    p: Tensor,
) -> Tensor:
    size = len(z)
    with torch.no_grad():
        # Sort sources and thresholds together, graph by graph, and count the sources before each.
        merged = torch.cat([q, -p]).argsort(stable=True)
        merged = merged[graph_index.repeat(2)[merged].argsort(stable=True)]
        is_source = merged < size
        order = merged[is_source]
        threshold_index = torch.empty_like(order)
        threshold_index[merged[~is_source] - size] = is_source.cumsum(0)[~is_source]
        max_q = q[order[last - 1]]  # subtracted, so that no exponent is above 0

    # The last column sums the weights alone: the softmax's denominator. The running sums are in
    # float64 because differences between them are taken.
    values = F.pad(z * dropout_scale[:, None], (0, 1), value=1.0).index_select(
        0, order
    )  # [N, D + 1]
    shifted_q = (q - max_q)[order, None]

    def sum_range(start: Tensor, stop: Tensor, rate: float) -> Tensor:
        prefix_sums = F.pad(values * (rate * shifted_q).exp(), (0, 0, 1, 0))
        prefix_sums = prefix_sums.cumsum(0, dtype=torch.float64)
        return (prefix_sums.index_select(0, stop) - prefix_sums.index_select(0, start)).to(z.dtype)

    max_score = (p + max_q)[:, None]
    sums = sum_range(first, threshold_index, slope) * ((slope - 1) * max_score.relu()).exp()
    sums = sums + sum_range(threshold_index, last, 1.0)
    return sums[:, :-1] / sums[:, -1:]
