"""A Gaussian process's posterior: the weights of its points, and the variance that those leave out."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, cast

import torch
from torch import Tensor

from anchornet.model.predictor import PlainNetwork, References
from anchornet.model.predictors.latent.kernel import EXPLAINED, Kernel
from anchornet.model.predictors.latent.posterior import LatentPosterior
from anchornet.runtime import Stream, generator

ANCHORS = 1_024


@dataclass(frozen=True, kw_only=True, eq=False)
class ProcessPosterior(LatentPosterior):
    keeps_rows: ClassVar[bool] = True

    level: float = 0.0  # the variance of the first parameter's mean that the weights leave out

    @property
    def plain_network(self) -> PlainNetwork:
        additions = "any input scales that the fit learnt for that network's infinitely wide limit"
        return PlainNetwork(self.kernel.network, finite=False, additions=additions)

    @property
    def kernel(self) -> Kernel:
        return cast(Kernel, self.features.a)

    def columns(self, base: Tensor) -> Tensor:
        return base[:, 1 : 1 + len(self.features.centre)] + self.features.centre

    def remainder(self, x: Tensor, base: Tensor) -> Tensor:
        left = self.kernel.diagonal(x) - self.columns(base).square().sum(1)
        return left.clamp(min=0)[:, None] * self.signal

    @cached_property
    def anchors(self) -> tuple[Tensor, Tensor, Tensor]:
        """Some training rows, their columns, and the inverse square root of their remaining covariance."""
        points = self.kernel.points
        points = points[:: -(-len(points) // ANCHORS)]
        columns, prior = self.kernel(points), self.kernel.matrix(points)
        values, vectors = torch.linalg.eigh(prior - columns @ columns.T)
        kept = values > 1e-3 * EXPLAINED * prior.trace()
        return points, columns, vectors[:, kept] * values[kept].rsqrt() @ vectors[:, kept].T

    def remainder_paths(self, x: Tensor, base: Tensor, count: int, seed: int) -> tuple[Tensor | float, Tensor]:
        """After an exact solve the remainder is the whole posterior of f. It is drawn given its values at anchors."""
        if self.kernel.nugget is None:
            return super().remainder_paths(x, base, count, seed)
        (points, columns, inverse), signal = self.anchors, self.signal
        root = (self.kernel.matrix(x, points) - self.columns(base) @ columns.T) @ inverse
        draws = (
            torch.randn(count, len(points), generator=generator(seed, Stream.REMAINDER), dtype=torch.float64) @ root.T
        )
        left = self.remainder(x, base) - root.square().sum(1, keepdim=True) * signal
        return draws[..., None] * signal.sqrt(), left.clamp(min=0)

    def references(self) -> References:
        found = super().references()
        variance = found.population_sd.square()
        variance[0] += self.level
        return found._replace(population_sd=variance.sqrt())
