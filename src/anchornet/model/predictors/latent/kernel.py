"""A network's kernel as a basis: whitened covariances with a set of points."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import scipy  # which loads its parts only when they are used
import torch
from torch import Tensor

from anchornet import kernels
from anchornet.model.predictors.latent.linalg import cholesky, whiten
from anchornet.theory.kernels import diagonal
from anchornet.theory.networks import Network

EXPLAINED = 1e-9  # a point adds nothing once the others leave this share of its variance


@dataclass(frozen=True, kw_only=True, eq=False)
class Kernel:
    """`variance` times the kernel of x * `scales`. The columns are k(x, `points`) whitened by k(points, points), to
    whose diagonal an exact solve adds a `nugget`.
    """

    network: Network
    kind: str
    variance: Tensor
    scales: Tensor
    points: Tensor
    nugget: Tensor | None = None

    def scaled(self, x: Tensor) -> Tensor:
        return x.double() * self.scales.to(x.device)

    def matrix(self, x1: Tensor, x2: Tensor | None = None) -> Tensor:
        function = kernels.nngp if self.kind == "nngp" else kernels.ntk
        result = function(self.network, self.scaled(x1), None if x2 is None else self.scaled(x2.to(x1.device)))
        return result.mul_(float(self.variance))

    def diagonal(self, x: Tensor) -> Tensor:
        return diagonal(self.network, self.scaled(x), self.kind) * float(self.variance)

    @cached_property
    def factor(self) -> Tensor:
        """Computed again after loading, since it would be most of a model file."""
        matrix = self.matrix(self.points)
        if self.nugget is not None:
            matrix.diagonal().add_(self.nugget)
        return cholesky(matrix)[0]

    def __call__(self, x: Tensor) -> Tensor:
        return whiten(self.factor.to(x.device), self.matrix(x, self.points))

    def times(self, x: Tensor, weights: Tensor) -> Tensor:
        """Whitens the weights instead of every row."""
        solved = torch.linalg.solve_triangular(self.factor.T, weights, upper=True)
        return self.matrix(x, self.points) @ solved

    def induced(self, candidates: Tensor, count: int) -> Self:
        """With up to `count` points, each the candidate that the earlier ones explain least (pivoted Cholesky)."""
        matrix = self.matrix(candidates)
        sizes = matrix.diagonal().clamp(min=1e-300).rsqrt()
        _, order, rank, _ = scipy.linalg.lapack.dpstrf(
            matrix.mul_(sizes).mul_(sizes[:, None]).numpy().T, EXPLAINED, overwrite_a=1
        )
        return replace(self, points=candidates[torch.from_numpy(order[: min(rank, count)] - 1).long()])
