"""A rough and differentiable likelihood of held-out rows, whose z is uncertain."""

import math
from functools import cache

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.problem import Problem
from anchornet.runtime import generator

NODES = 6  # enough for the small variances of held-out rows, and cheap enough to take at every check


def log_predictive(problem: Problem, mean: Tensor, variance: Tensor | None, batch: Rows) -> Tensor:
    """Each row's log likelihood averaged over z ~ Normal(mean, diag(variance)). It is rough, but differentiable."""
    if variance is None:
        return problem.log_likelihood(mean, batch)
    assert batch.y is not None
    family, eta = problem.family.given(batch.trials), problem.eta(mean, batch)
    widths = variance[..., : problem.p] * problem.scaling(eta.device)[1].square()
    first = widths[..., 0]
    if batch.t is not None:
        first = first + problem.unit[0] ** 2 * (variance[..., problem.p :] * batch.t.square()).sum(-1)
    absorbs = family.absorb(eta[..., :0, :], first[..., :0]) is not None
    by_nodes = torch.zeros_like(first) if absorbs else first
    widths = torch.cat([by_nodes[..., None], widths[..., 1:]], -1)
    eta = scattered(eta, widths)
    absorbed = family.absorb(eta, first) if absorbs else None
    values = problem.log_likelihood_at(eta if absorbed is None else absorbed, batch)
    return values.logsumexp(0) - math.log(NODES)


def scattered(mean: Tensor, variance: Tensor) -> Tensor:
    """(NODES, ...): equally likely points that stand for Normal(mean, diag(variance))."""
    nodes = _nodes(mean.shape[-1]).to(mean).view(NODES, *[1] * (mean.ndim - 1), -1)
    return mean + (variance + 1e-300).sqrt() * nodes  # the root has no gradient at exactly 0


@cache
def _nodes(dimensions: int) -> Tensor:
    """A Latin square of normal quantiles with unit variance."""
    nodes = torch.special.ndtri((torch.arange(NODES, dtype=torch.float64) + 0.5) / NODES)
    orders = [torch.randperm(NODES, generator=generator(index)) for index in range(dimensions)]
    return torch.stack([nodes[order] for order in orders], 1) / nodes.square().mean().sqrt()
