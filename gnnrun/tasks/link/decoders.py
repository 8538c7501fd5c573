"""Decoders, which score a link from the embeddings of its two nodes."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.storage.schema import Schema

GAIN = 10  # ComplEx stores w_r divided by this, so that Adam changes it this much faster


class Decoder(nn.Module, ABC):
    """Maps a query to a vector whose dot product with a candidate's embedding is the score.

    In this form, one matrix product scores all candidates.
    """

    def __init__(self, schema: Schema, dim: int) -> None:
        super().__init__()
        self.scale = dim**-0.5

    @abstractmethod
    def forward(self, x: Tensor, relation: Tensor, backward: Tensor) -> Tensor:
        """Return [Q, D] from the query nodes' ``x`` [Q, D], ``relation`` and ``backward`` [Q]."""

    def get_self_loop_factors(self, relation: Tensor) -> Tensor:
        """Return [Q] the factor for the score of a self-loop of each ``relation``."""
        return torch.ones(len(relation))


class Dot(Decoder):
    """h_src · h_dst, for every relation."""

    def forward(self, x: Tensor, relation: Tensor, backward: Tensor) -> Tensor:
        return x * self.scale


class DistMult(Decoder):
    """Σ h_src * w_r * h_dst (Yang et al. 2015)."""

    def __init__(self, schema: Schema, dim: int) -> None:
        super().__init__(schema, dim)
        # Random weights distinguish the relations. An undirected one starts as a dot product.
        is_symmetric = torch.tensor([relation.symmetric for relation in schema.relations])
        weights = torch.randn(len(schema.relations), dim)
        self.relations = nn.Parameter(weights.masked_fill(is_symmetric[:, None], 1.0))

    def forward(self, x: Tensor, relation: Tensor, backward: Tensor) -> Tensor:
        return x * self.scale * ops.take(self.relations, relation)


class ComplEx(DistMult):
    """Re Σ h_src * w_r * conj(h_dst) (Trouillon et al. 2016), which is sensitive to direction.

    An embedding's first half holds the real parts, and its second half the imaginary parts. An
    undirected relation has no imaginary part, so it stays symmetric. Unlike in the paper, the real
    part of w_r has weights for each half, so this is DistMult plus an antisymmetric term.

    Under homophily a node would be its own best candidate, so the score of a self-loop is
    multiplied by a factor that each relation learns, starting from 0.
    """

    def __init__(self, schema: Schema, dim: int) -> None:
        super().__init__(schema, dim)
        is_directed = torch.tensor([not relation.symmetric for relation in schema.relations])
        self.is_directed = nn.Buffer(is_directed, persistent=False)
        self.imaginary = nn.Parameter(torch.zeros(len(schema.relations), dim // 2))
        self.loops = nn.Parameter(torch.zeros(len(schema.relations)))
        self.relations.data /= GAIN
        self.scale *= GAIN

    def get_self_loop_factors(self, relation: Tensor) -> Tensor:
        return ops.take(self.loops, relation)

    def forward(self, x: Tensor, relation: Tensor, backward: Tensor) -> Tensor:
        imaginary = self.imaginary * self.is_directed[:, None] * self.scale
        with_conjugates = torch.stack([imaginary, -imaginary], 1).flatten(0, 1)  # [2R, D // 2]
        weight, half = ops.take(with_conjugates, 2 * relation + backward), imaginary.shape[1]
        x_real, x_imaginary, remainder = x.split([half, half, x.shape[1] % 2], 1)
        rotated = torch.cat(
            [-x_imaginary * weight, x_real * weight, torch.zeros_like(remainder)], 1
        )
        return super().forward(x, relation, backward) + rotated


DECODERS: dict[str, type[Decoder]] = {"complex": ComplEx, "distmult": DistMult, "dot": Dot}
