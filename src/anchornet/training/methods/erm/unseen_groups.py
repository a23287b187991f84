"""What a row's own columns say about its group, where that group is new.

A column can act one way within groups and another between them: a year more of experience raises a person's wage by
more than it sets apart two people. The fit has the slope within, and its references make up the difference. So they go
with that column, and a new group's reference is better drawn about their regression on it than about zero.
"""

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.predictors.ensemble.unseen_groups import UnseenGroups, group_regressors
from anchornet.model.predictors.neural.networks import Networks
from anchornet.training.references.statistics import by_group

ROWS = 20_000
FOLDS = 10  # of groups, on which the regression is tried
CLEAR = 2.5  # standard errors by which it must gain there. Each parameter of each factor has a try, so it is above 2
LEAST_LEFT = 0.05  # of the references' variance, since a few groups can make a regression seem exact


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


def learn_unseen_groups(inputs: list[int], members: Networks, shares: Tensor, rows: Rows) -> UnseenGroups | None:
    """None where no factor's references go with the columns."""
    if rows.group is None or not inputs:
        return None
    mean, variance = (torch.tensordot(shares, own.double(), 1) for own in (members.mean, members.spread.square()))
    x, u = group_regressors(rows, inputs), mean[rows.group] / variance.sqrt().clamp_min(1e-12)
    found = [_regression(x, own, codes) for own, codes in zip(u.unbind(1), rows.group.T, strict=True)]
    slopes, left = map(torch.stack, zip(*found, strict=True))
    return UnseenGroups(inputs, slopes, left) if slopes.any() else None
