"""A Gaussian posterior's variance under sampling weights."""

from dataclasses import replace
from functools import reduce
from typing import TypeVar

import torch
from torch import Tensor

from anchornet.features.sources import Source
from anchornet.model.latent import symmetric_root
from anchornet.model.predictors.latent.linalg import identity
from anchornet.model.predictors.latent.posterior import LatentPosterior
from anchornet.training.methods import sandwich

P = TypeVar("P", bound=LatentPosterior)


def robust(posterior: P, source: Source) -> P:
    """With the variance that sampling weights call for, if the rows have them."""
    if not posterior.problem.sampled:
        return posterior
    rows = source.subset(sandwich.ROWS)
    excess = reduce(torch.add, (sandwich.excess(posterior.problem, *part) for part in posterior.factors(rows)))
    return with_variance(posterior, identity(excess) + excess * source.rows / len(rows))


def with_variance(posterior: P, variance: Tensor) -> P:
    """With this variance for the weights' noise, in place of the identity."""
    return replace(posterior, root=posterior.root @ symmetric_root(variance))
