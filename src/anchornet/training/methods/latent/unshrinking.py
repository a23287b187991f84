"""A linear fit's slopes without their prior, which would hand part of one column's effect to the columns like it."""

from dataclasses import replace

import torch

from anchornet.model.predictors.latent.features import ADDITIVE
from anchornet.model.predictors.latent.linear import LinearPosterior, Unshrunk
from anchornet.training.methods.latent.selection import Candidate

LOOSE = (
    10.0  # an sd on the scale of z. A direction that the rows leave as unsure as that is collinear, and stays shrunk
)


def unshrunk(posterior: LinearPosterior, fitted: Candidate) -> LinearPosterior:
    """It takes the prior's precision out of the Gaussian: least squares at the fitted variances, or one Newton step."""
    sizes = torch.tensor([slot.span.size for slot in fitted.slots])
    shrunk = torch.tensor([slot.span.kept and slot.component == ADDITIVE for slot in fitted.slots])
    shrunk, sds = shrunk.repeat_interleave(sizes), fitted.optimum.variances.cpu().sqrt().repeat_interleave(sizes)
    weights, root = posterior.weights, posterior.root
    # Along each axis the slopes are independent, and the prior has `shares` of their precision.
    left, singular, axes = torch.linalg.svd(root[shrunk] / sds[shrunk, None], full_matrices=False)
    shares, moves = singular.square(), root @ axes.T
    free = moves[shrunk].square().sum(0) < LOOSE**2 * (1 - shares)
    gains = torch.where(free, 1 / (1 - shares), 1.0)
    along = left.T @ (weights / sds)[shrunk] / singular.clamp_min(1e-150)
    found = Unshrunk(weights + moves @ ((gains - 1) * along), root + moves * (gains.sqrt() - 1) @ axes)
    return replace(posterior, unshrunk=found)
