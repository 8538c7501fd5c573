"""Linear maps that first scale their features by statistics of the training graphs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.models.layers.layer import Linear
from gnnrun.storage.features import Features, to_dense
from gnnrun.storage.moments import Moments, subsample_rows

TARGET_NORM = 2.0  # the root mean square norm of a node's standardized features


class StandardizedLinear(Linear):
    """A linear map of (x - mean) * scale, computed so that sparse features stay sparse.

    All features share one scale, so a rare word is not amplified relative to a frequent one. An
    excluded feature has the scale 0.
    """

    def __init__(self, in_dim: int, out_dim: int) -> None:
        super().__init__(in_dim, out_dim)
        self.mean, self.scale = nn.Buffer(torch.zeros(in_dim)), nn.Buffer(torch.ones(in_dim))

    def fit(self, matrices: Sequence[Features], excluded: Sequence[int] = ()) -> None:
        """Fit on feature ``matrices`` [N, in_dim], without the columns in ``excluded``."""
        moments = Moments.from_features(matrices).mask_features(excluded)
        self.mean.copy_(moments.mean)
        norm = float(moments.variance.sum().sqrt())
        if norm > 1e-6 * float(moments.mean.norm()):  # otherwise the features are constant
            self.scale.fill_(TARGET_NORM / norm)
        index = torch.tensor(list(excluded), dtype=torch.long).to(self.scale.device)
        self.scale.index_fill_(0, index, 0)

    def forward(self, x: Features) -> Tensor:
        assert self.bias is not None
        weight = self.weight * self.scale
        return ops.apply_linear(x, weight, self.bias - weight @ self.mean)


class PiecewiseLinearEncoder(StandardizedLinear):
    """Gives a feature a slope for each of ``bins`` quantile bins (Gorishniy et al. 2022).

    Each feature also has a linear term, which extrapolates beyond the training range.
    """

    def __init__(self, in_dim: int, out_dim: int, bins: int) -> None:
        super().__init__(in_dim * (bins + 1), out_dim)
        # For each feature and bin: its lower edge, and 1 / its width, or 0 for an empty bin.
        self.starts = nn.Buffer(torch.zeros(in_dim, bins + 1))
        self.slopes = nn.Buffer(torch.zeros(in_dim, bins + 1))

    def fit(self, matrices: Sequence[Features], excluded: Sequence[int] = ()) -> None:
        x = torch.cat([to_dense(matrix).float() for matrix in subsample_rows(matrices)])
        if not len(x):
            return
        levels = torch.linspace(0, 1, self.starts.shape[1])
        quantiles = x.quantile(levels, dim=0, interpolation="nearest").T
        widths = torch.cat([2 * x.std(0, correction=0)[:, None], quantiles.diff()], 1)
        widths[quantiles[:, 0] == quantiles[:, -1]] = 0
        widths[list(excluded)] = 0
        self.starts.copy_(torch.cat([x.mean(0)[:, None], quantiles[:, :-1]], 1))
        self.slopes.copy_(torch.where(widths > 1e-30, 1 / widths, 0))
        super().fit([self.encode_bins(x.to(self.starts.device)).cpu()])

    def encode_bins(self, x: Tensor) -> Tensor:
        """Return [N, in_dim * (bins + 1)] the encoding of ``x`` [N, in_dim]."""
        encoded = (x[:, :, None] - self.starts).mul_(self.slopes)
        encoded[:, :, 1:].clamp_(0, 1)  # no parameter precedes it, so it needs no gradient
        return encoded.flatten(1)

    def forward(self, x: Features) -> Tensor:
        return super().forward(self.encode_bins(to_dense(x)))
