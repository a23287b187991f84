"""What a posterior knows about each row's parameters, taken one row at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad


@dataclass(frozen=True)
class Marginals:
    """For each row, a weighted mixture of Gaussians over parameters on the link scale, in float64 on the CPU.

    `weights` is (members,) and sums to one. `mean` is (members, rows, p). `covariance` is None for point masses, or
    positive semi-definite and broadcastable to (members, rows, p, p).
    """

    weights: Tensor
    mean: Tensor
    covariance: Tensor | None = None

    @classmethod
    def concatenate(cls, parts: Sequence["Marginals"]) -> "Marginals":
        """Each part must have a covariance for every row, or none."""
        if len(parts) == 1:
            return parts[0]
        covariances = [own.covariance for own in parts if own.covariance is not None]
        covariance = torch.cat(covariances, 1) if covariances else None
        return cls(parts[0].weights, torch.cat([own.mean for own in parts], 1), covariance)

    def rows(self, index: np.ndarray | slice) -> "Marginals":
        """The marginals of some rows."""
        covariance = self.covariance
        if covariance is not None and covariance.dim() > 2 and covariance.shape[-3] != 1:
            covariance = covariance[..., index, :, :]
        return Marginals(self.weights, self.mean[:, index], covariance)

    def root(self) -> Tensor:
        """An upper triangular R with R R' = covariance, of shape (members or 1, rows or 1, p, p).

        Its first column moves the first parameter alone. Unlike torch's Cholesky it admits singular matrices.
        """
        assert self.covariance is not None
        size, columns = self.mean.shape[-1], []
        rest = self.covariance[(None,) * (4 - self.covariance.dim())].expand(-1, -1, size, size)
        floor = 1e-12 * rest.diagonal(0, -2, -1).abs()
        for last in reversed(range(size)):
            pivot = rest[..., last, last:]
            column = rest[..., last] / torch.where(pivot > floor[..., last, None], pivot, torch.inf).sqrt()
            columns.append(pad(column, (0, size - 1 - last)))
            rest = rest[..., :last, :last] - column[..., :last, None] * column[..., None, :last]
        return torch.stack(columns[::-1], -1)
