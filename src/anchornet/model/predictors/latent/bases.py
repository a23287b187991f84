"""The functions of x that the weights multiply. Each gives (rows, columns) in float64, like x."""

from dataclasses import dataclass

import torch
from torch import Tensor

from anchornet.model.predictors.latent.kernel import Kernel


@dataclass(frozen=True, eq=False)
class Columns:
    """x itself, or its coordinates in a `rotation`."""

    rotation: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        return x if self.rotation is None else x @ self.rotation.to(x.device)

    def times(self, x: Tensor, weights: Tensor) -> Tensor:
        return self(x) @ weights


@dataclass(frozen=True, eq=False)
class Curve:
    """The bends of one input: mixtures of `radial`."""

    index: int
    knots: Tensor
    mixing: Tensor


@dataclass(frozen=True, eq=False)
class Curves:
    """The `straight` inputs, or their coordinates in a `rotation`; then the bends of each curved one."""

    straight: list[int]
    curved: list[Curve]
    rotation: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        bends = (radial(x[:, own.index], own.knots.to(x.device)) @ own.mixing.to(x.device) for own in self.curved)
        return torch.cat([self.lines(x), *bends], 1)

    def lines(self, x: Tensor) -> Tensor:
        return Columns(self.rotation)(x[:, self.straight])

    def times(self, x: Tensor, weights: Tensor) -> Tensor:
        return self(x) @ weights


def radial(values: Tensor, knots: Tensor) -> Tensor:
    return torch.column_stack([torch.ones_like(values), values, (values[:, None] - knots).abs() ** 3])


Basis = Columns | Curves | Kernel
