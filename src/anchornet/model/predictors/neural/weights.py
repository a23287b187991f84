"""One flat vector of weights for each member, seen as named matrices."""

from typing import NamedTuple

import torch
from torch import Tensor


class WeightBlock(NamedTuple):
    """A matrix of weights."""

    rows: int
    columns: int
    scale: float = 1.0  # the prior's sd
    decays: bool = False  # whether weight decay pulls it to zero
    thins: bool = False  # whether a sparse member's penalty on absolute values does too
    quiet: float = 0.7  # the share of a prior draw at which `svi` and `hmc` start: less for what feeds the output

    @property
    def size(self) -> int:
        return self.rows * self.columns


class Weights:
    """Named views of flat weights (members, size), which already carry the prior's scales."""

    def __init__(self, blocks: dict[str, WeightBlock], flat: Tensor) -> None:
        sizes = [block.size for block in blocks.values()]
        pieces = flat.split(sizes, 1)
        self.views = {
            name: piece.view(len(flat), block.rows, block.columns)
            for (name, block), piece in zip(blocks.items(), pieces, strict=True)
        }

    def linear(self, name: str, h: Tensor) -> Tensor:
        bias = self.views.get(name + ".bias")
        return torch.bmm(h, self.views[name]) if bias is None else torch.baddbmm(bias, h, self.views[name])

    def value(self, name: str, rows: int) -> Tensor:
        return self.views[name]


class NoisyWeights(Weights):
    """Gaussian weights drawn afresh for every row: the local reparameterisation of Kingma et al. (2015).

    It is exact only where a block is used once for a row. A block that is used twice must come from one `value`.
    """

    def __init__(self, blocks: dict[str, WeightBlock], mean: Tensor, variance: Tensor, random: torch.Generator) -> None:
        super().__init__(blocks, mean)
        self.variance, self.random = Weights(blocks, variance), random

    def linear(self, name: str, h: Tensor) -> Tensor:
        return self._draw(super().linear(name, h), self.variance.linear(name, h * h))

    def value(self, name: str, rows: int) -> Tensor:
        return self._draw(self.views[name].expand(-1, rows, -1), self.variance.views[name])

    def _draw(self, mean: Tensor, variance: Tensor) -> Tensor:
        noise = torch.randn(mean.shape, generator=self.random, dtype=mean.dtype, device=mean.device)
        return torch.addcmul(mean, (variance + 1e-20).sqrt(), noise)
