"""A Gaussian posterior's variance under sampling weights, or for rows in units."""

from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.latent import symmetric_root
from anchornet.model.predictors.latent.linalg import identity
from anchornet.model.predictors.latent.posterior import LatentPosterior
from anchornet.training.methods import sandwich

P = TypeVar("P", bound=LatentPosterior)
CELLS = 2**20  # rows x weights, at a time


def robust(posterior: P, source: Source) -> P:
    """With the variance that sampling weights or units call for, if the rows have them."""
    if not sandwich.is_needed(posterior.problem, source):
        return posterior

    def moments(rows: Rows) -> tuple[Tensor, Tensor]:
        _, z, factor = zip(*posterior.factors(rows), strict=True)
        return torch.cat(z), torch.cat(factor)

    excess = sandwich.excess(posterior.problem, source, moments, max(16, CELLS // len(posterior.root)))
    return with_variance(posterior, identity(excess) + excess)


def with_variance(posterior: P, variance: Tensor) -> P:
    """With this variance for the weights' noise, in place of the identity."""
    return replace(posterior, root=posterior.root @ symmetric_root(variance))
