"""Slopes whose likelihood rises for ever, as for a level whose labels are all true or whose counts are all 0.

Such a likelihood is a wall on one side and flat on the other. Its maximum is at infinity, and the Gaussian fitted there
is so wide that half of it lies beyond the wall. The two constants below put it back. Together they give a level with n
rows and no event about the Jeffreys posterior: a mean rate of 0.5 / n, and a 95% upper limit of 1.9 / n.
"""

from functools import reduce
from typing import TypeVar

import torch

from anchornet.features.sources import Source
from anchornet.model.predictors.latent.posterior import LatentPosterior
from anchornet.training.methods.latent.robust import with_variance

UNBOUNDED = 30.0  # the sd of a slope, on the scale of z, that no finite table leaves under a likelihood with a peak
PRIOR = 2.5**2  # the variance of each slope in the refit
MOST_SD = 1.5  # of a training row's z, along any one direction of the weights
ROWS = 20_000
P = TypeVar("P", bound=LatentPosterior)


def inputs(posterior: LatentPosterior) -> list[int]:
    """The inputs with a slope that ran away. The mean of a response with a scale cannot: its likelihood has a peak."""
    problem = posterior.problem
    outputs = range(1, problem.p) if problem.family.kind == "continuous" else range(problem.q)
    each = torch.eye(1 + problem.inputs, dtype=torch.float64)[1:]
    loose = [posterior.coefficients(at, each).sd > UNBOUNDED for at in outputs if problem.varies[at]]
    return torch.stack(loose).any(0).nonzero()[:, 0].tolist() if loose else []


def held(posterior: P, source: Source) -> P:
    """Narrowed along the directions in which some training row is still too uncertain."""
    rows = source.subset(ROWS)
    loose = (factor[factor.norm(dim=-1) > MOST_SD] for _, _, factor in posterior.factors(rows))
    axes = torch.linalg.eigh(reduce(torch.add, (part.T @ part for part in loose))).eigenvectors
    sds = reduce(torch.maximum, ((factor @ axes).abs().amax((0, 1)) for _, _, factor in posterior.factors(rows)))
    return with_variance(posterior, axes * (MOST_SD / sds).clamp_max(1).square() @ axes.T)
