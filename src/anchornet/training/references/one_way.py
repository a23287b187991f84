"""Random effects of columns with very many levels, one column at a time. They need no matrix, only sums by level."""

from typing import NamedTuple

import torch
from torch import Tensor

from anchornet.model.predictors.ensemble.within import at_levels

ROUNDS = 20  # of backfitting between columns. One column needs one

RATIOS = torch.logspace(-3, 2, 16)  # of the levels' variance to the rows', all equally likely beforehand


class Sums(NamedTuple):
    """Of some residuals, for each choice of rows."""

    weight: Tensor  # (levels, choices, 1)
    total: Tensor  # (levels, choices, features)
    squares: Tensor  # (choices, features)
    rows: Tensor  # (choices, 1)

    @classmethod
    def zeros(cls, levels: int, choices: int, features: int) -> "Sums":
        shapes = (levels, choices, 1), (levels, choices, features), (choices, features), (choices, 1)
        return cls(*(torch.zeros(shape, dtype=torch.float32) for shape in shapes))

    def add(self, residuals: Tensor, weight: Tensor, codes: Tensor) -> "Sums":
        """In place, so that it costs nothing for the levels that these rows lack. A negative code is left out."""
        weight, codes = torch.where(codes[:, None, None] >= 0, weight, 0.0), codes.clamp_min(0)
        weighted = weight * residuals
        self.weight.index_add_(0, codes, weight)
        self.total.index_add_(0, codes, weighted)
        self.squares.add_((weighted * residuals).sum(0))
        self.rows.add_(weight.count_nonzero(0))
        return self


def shrunk(sums: Sums) -> tuple[Tensor, Tensor]:
    """Each level's posterior mean and sd in the one-way model, at the posterior mean of its ratio of variances."""
    rows, tiny = sums.rows.clamp_min(1), torch.finfo(torch.float32).tiny
    mean = sums.total.sum(0) / sums.weight.sum(0).clamp_min(tiny)
    total, squares = sums.total - mean * sums.weight, sums.squares - mean * sums.total.sum(0)

    def noise(ratio: Tensor) -> Tensor:
        return ((squares - (total.square() / (sums.weight + 1 / ratio)).sum(0)) / rows).clamp_min(tiny)

    evidence = [-(rows * noise(ratio).log() + (sums.weight * ratio).log1p().sum(0)) / 2 for ratio in RATIOS]
    ratio = torch.stack(evidence, -1).softmax(-1) @ RATIOS
    precision = sums.weight + 1 / ratio
    return total / precision, (noise(ratio) / precision).sqrt()


def backfit(
    values: Tensor, weight: Tensor, levels: Tensor, sizes: list[int], prior: float
) -> tuple[list[Tensor], list[Tensor]]:
    """Each column's effects on the values by weighted ridge regression, and their precisions given the others."""

    def totals(terms: Tensor, codes: Tensor, size: int) -> Tensor:
        listed = (codes >= 0) & (codes < size)
        return terms.new_zeros(size, terms.shape[1]).index_add_(0, codes[listed], terms[listed])

    precisions = [totals(weight, codes, size) + prior for codes, size in zip(levels.T, sizes, strict=True)]
    effects = [values.new_zeros(size, values.shape[1]) for size in sizes]
    for _ in range(ROUNDS if len(sizes) > 1 else 1):
        for own, precision, codes in zip(effects, precisions, levels.T, strict=True):
            values = values + at_levels(own, codes)
            own[:] = totals(weight * values, codes, len(own)) / precision
            values = values - at_levels(own, codes)
    return effects, precisions
