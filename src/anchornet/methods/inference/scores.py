"""How well predictions meet the rows' responses."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.problem import Problem
from anchornet.predictive import Predictive
from anchornet.predictive.arguments import Seen
from anchornet.runtime import generator

NODES = 6  # enough for the small variances of held-out rows, and cheap enough to take at every check


def row_scores(predictive: Predictive, rows: Batch) -> list[Tensor]:
    """Each row's negative log likelihood, then whether its 90% interval holds y, or for labels whether it is missed.

    Coverage is by randomised PIT, so that it can be 0.9 also for counts and censored rows.
    """
    assert rows.y is not None
    nll = -log_likelihood(predictive, rows)
    if predictive.family.kind == "label":
        return [nll, (torch.tensor(predictive.probabilities().to_numpy().argmax(1)) != rows.y).double()]
    return [nll, torch.tensor(covered(pit(predictive, rows))).double()]


def log_likelihood(predictive: Predictive, rows: Batch) -> Tensor:
    assert rows.y is not None
    return predictive.log_likelihood(rows.y, rows.censored, upper=rows.upper, entry=rows.entry)


def responses(predictive: Predictive, rows: Batch) -> np.ndarray:
    """y as the user wrote it."""
    assert rows.y is not None
    y = rows.y.numpy()
    return y if predictive.classes is None else np.array(predictive.classes, dtype=object)[y.astype(int)]


def pit(predictive: Predictive, rows: Batch, seed: int = 0) -> np.ndarray:
    return predictive.ranks(seen(rows), seed)


def covered(pit: np.ndarray, level: float = 0.9) -> np.ndarray:
    """Whether the central interval at this level holds each row."""
    return np.abs(pit - 0.5) <= level / 2


def seen(rows: Batch) -> Seen:
    assert rows.y is not None
    return Seen.of(rows.y, rows.censored, rows.upper, rows.entry)


def log_predictive(problem: Problem, mean: Tensor, variance: Tensor | None, batch: Batch) -> Tensor:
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
