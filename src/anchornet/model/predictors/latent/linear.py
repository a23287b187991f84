"""The posterior of a linear fit."""

from dataclasses import dataclass

import torch
from torch import Tensor

from anchornet.model.predictors.latent.bases import Columns
from anchornet.model.predictors.latent.features import ADDITIVE
from anchornet.model.predictors.latent.posterior import LatentPosterior
from anchornet.runtime import Stream, generator


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearPosterior(LatentPosterior):
    # Whether the weights lie only along the training rows. Slopes in any other direction then keep their prior.
    spanned: bool = False

    def remainder(self, x: Tensor, base: Tensor) -> Tensor:
        return self._unspanned(x).square().sum(1, keepdim=True) * self.signal

    def remainder_paths(self, x: Tensor, base: Tensor, count: int, seed: int) -> tuple[Tensor | float, Tensor]:
        if not self.spanned:
            return super().remainder_paths(x, base, count, seed)
        shape, random = (self.problem.inputs, count * self.problem.q), generator(seed, Stream.REMAINDER)
        draws = self._unspanned(x) @ torch.randn(shape, generator=random, dtype=torch.float64)
        return draws.view(len(x), count, -1).transpose(0, 1) * self.signal.sqrt(), base.new_zeros(
            len(x), self.problem.q
        )

    def _unspanned(self, x: Tensor) -> Tensor:
        basis, x = self.features.a, x.double()
        if not self.spanned or not isinstance(basis, Columns) or basis.rotation is None:
            return x[:, :0]
        return x - basis(x) @ basis.rotation.T

    def coefficients(self) -> tuple[Tensor, Tensor]:
        layout, q, inputs = self.features.layout, self.problem.q, self.problem.inputs
        rotation = self.features.a(torch.eye(inputs, dtype=torch.float64))
        means, covariances = rotation.new_zeros(q, inputs), rotation.new_zeros(q, inputs, inputs)
        for index in range(q):
            if (chosen := (layout.output == index) & (layout.component == ADDITIVE)).any():
                root = rotation @ self.root[chosen]
                means[index], covariances[index] = rotation @ self.weights[chosen], root @ root.T
        if self.spanned:
            covariances += self.signal[:, None, None] * self._unspanned(torch.eye(inputs))
        return means, covariances
