"""Correlated intercepts and slopes, as independent references v and a `mixing`: a group's own are mixing @ v."""

import torch
from torch import Tensor

from anchornet.model.problem import Problem

MOST_TURN = 0.5  # in one update, in sds of one entry for each sd of another
NO_FREEDOM = 1e-12


def correlated(problem: Problem) -> list[int]:
    """The entries of z. With several factors, their references stay independent."""
    has_slopes = len(problem.factors) == 1 and problem.slope_means and problem.varies[0]
    return [0, *range(problem.p, problem.q)] if has_slopes else []


def turn(entries: list[int], references: Tensor, covariances: Tensor, spread: Tensor) -> Tensor:
    """The unit triangle that takes the next v to these. `covariances` are the references', summed over the groups.

    It is MacKay's update for a matrix: the references' products, over how far the rows determine them.
    """
    sds, found = spread[entries].sqrt(), torch.eye(len(spread)).to(spread)
    whitened, identity = references[:, entries] / sds, torch.eye(len(entries)).to(spread)
    values, vectors = torch.linalg.eigh(
        len(references) * identity - covariances[entries][:, entries] / sds / sds[:, None]
    )
    scaled = whitened @ (vectors * values.clamp_min(NO_FREEDOM).rsqrt()) @ vectors.T
    factor = torch.linalg.cholesky(scaled.T @ scaled + 1e-9 * (1 + scaled.square().sum()) * identity)
    below = (factor / factor.diagonal()).tril(-1).clamp(-MOST_TURN, MOST_TURN)
    found[torch.tensor(entries)[:, None], entries] = (identity + below) * sds[:, None] / sds
    return found
