"""The mean and variance of each feature, from a bounded number of rows."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gnnrun.storage.features import Features, SparseRows, select_rows

MAX_ROWS = 20_000
MAX_MATRICES = 1_000


def subsample_rows(matrices: Sequence[Features]) -> list[Features]:
    """Return ``matrices``, each [N, D], reduced to about `MAX_ROWS` evenly spaced rows in all."""
    matrices = matrices[:: len(matrices) // MAX_MATRICES + 1]
    step = sum(map(len, matrices)) // MAX_ROWS + 1
    return [x if step == 1 else select_rows(x, torch.arange(0, len(x), step)) for x in matrices]


class Moments(NamedTuple):
    mean: Tensor  # [D]
    variance: Tensor  # [D]

    @staticmethod
    def from_features(matrices: Sequence[Features]) -> "Moments":
        """Estimate the moments of ``matrices``, each [N, D], from `subsample_rows`."""
        sums, count = torch.zeros(2, matrices[0].shape[1], dtype=torch.float64), 0
        for x in subsample_rows(matrices):
            count += len(x)
            if isinstance(x, SparseRows):
                values = x.values.double()
                sums.index_add_(1, x.entries.src, torch.stack([values, values.square()]))
            else:
                sums += torch.stack([x.double().sum(0), x.double().square().sum(0)])
        mean, mean_square = sums / max(count, 1)
        return Moments(mean.float(), (mean_square - mean.square()).clamp_min(0).float())

    def mask_features(self, indices: Sequence[int]) -> "Moments":
        """Return the moments that result if the columns at ``indices`` are set to 0."""
        index = torch.tensor(indices, dtype=torch.long)
        return Moments(self.mean.index_fill(0, index, 0), self.variance.index_fill(0, index, 0))

    @property
    def effective_dim(self) -> float:
        """The participation ratio of the variances: D if they are equal, 1 if one has it all."""
        variance = self.variance.double()
        return float(variance.sum().square() / variance.square().sum().clamp_min(1e-300))
