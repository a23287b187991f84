"""What a row's own columns say about its group, where that group is new.

A column can act one way within groups and another between them: a year more of experience raises a person's wage by
more than it sets apart two people. The fit has the slope within, and its references make up the difference. So they go
with that column, and a new group's reference is better drawn about their regression on it than about zero.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.contract import Field
from anchornet.methods.neural.networks import Networks
from anchornet.methods.references import by_group

ROWS = 20_000
FOLDS = 10  # of groups, on which the regression is tried
CLEAR = 2.5  # standard errors by which it must gain there. Each parameter of each factor has a try, so it is above 2
LEAST_LEFT = 0.05  # of the references' variance, since a few groups can make a regression seem exact


@dataclass(frozen=True, eq=False)
class Newcomers:
    """A new group's u is Normal([1, x] @ slopes, left^2), in place of standard normal."""

    inputs: list[int]
    slopes: Tensor  # (factors, 1 + inputs, q)
    left: Tensor  # (factors, q)

    @classmethod
    def learn(cls, inputs: list[int], members: Networks, shares: Tensor, rows: Batch) -> "Newcomers | None":
        """None where no factor's references go with the columns."""
        if rows.group is None or not inputs:
            return None
        mean, variance = (torch.tensordot(shares, own.double(), 1) for own in (members.mean, members.spread.square()))
        x, u = _regressors(rows, inputs), mean[rows.group] / variance.sqrt().clamp_min(1e-12)
        found = [_regression(x, own, codes) for own, codes in zip(u.unbind(1), rows.group.T, strict=True)]
        slopes, left = map(torch.stack, zip(*found, strict=True))
        return cls(inputs, slopes, left) if slopes.any() else None

    def field(self, field: Field, batch: Batch, new: Tensor) -> Field:
        """`new` is (rows, factors)."""
        assert field.loading is not None
        left = torch.where(new[..., None], self.left, 1.0).flatten(1)[:, None]
        return field._replace(mean=field.mean + self.shift(field.loading, batch, new), loading=field.loading * left)

    def shift(self, loading: Tensor, batch: Batch, new: Tensor) -> Tensor:
        u = torch.einsum("ni,kiq->nkq", _regressors(batch, self.inputs), self.slopes) * new[..., None]
        return (loading * u.flatten(1)[:, None]).sum(-1)


def _regressors(batch: Batch, inputs: list[int]) -> Tensor:
    return torch.nn.functional.pad(batch.x[:, inputs].double(), (1, 0), value=1.0)


def _regression(x: Tensor, u: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
    """Of one factor's references, with the same weight for each group. The sd that is left is from held-out groups."""
    _, group, counts = codes.unique(return_inverse=True, return_counts=True)
    weighted, fold = x / counts[group, None], group % FOLDS

    def fitted(chosen: Tensor) -> Tensor:
        return torch.linalg.solve(
            weighted[chosen].T @ x[chosen] + torch.eye(x.shape[1]), weighted[chosen].T @ u[chosen]
        )

    predicted = torch.zeros_like(u)
    for index in fold.unique():
        predicted[fold == index] = x[fold == index] @ fitted(fold != index)
    gains = by_group(u.square() - (u - predicted).square(), group[:, None], len(counts)) / counts[:, None]
    clear = (gains.mean(0) > CLEAR * gains.std(0) / len(gains) ** 0.5) & (len(gains) >= FOLDS)
    return fitted(fold >= 0) * clear, torch.where(clear, (1 - gains.mean(0)).clamp_min(LEAST_LEFT).sqrt(), 1.0)
