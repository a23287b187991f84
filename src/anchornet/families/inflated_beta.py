"""A share that can also be exactly 0 or exactly 1."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from anchornet.families.base import Family, Parameter
from anchornet.families.numerics import log_odds, on_host
from anchornet.families.proportions import Beta

_BETA = Beta()


def _log_shares(eta: Tensor) -> Tensor:
    """Of lying between the ends, of 0 and of 1: (3, ...). A softmax along so short a last axis would be slow."""
    return torch.stack([torch.zeros_like(eta[..., 2]), eta[..., 2], eta[..., 3]]).log_softmax(0)


class ZeroOneInflatedBeta(Family):
    """Between 0 and 1 it is a beta with the mean `location`. The odds of each end are against lying between them."""

    name = "zero_one_inflated_beta"
    kind = "mixed"
    slow_cdf = True
    by_axes = True
    support = "numbers from 0 to 1"
    bounds = (0.0, 1.0)
    parameters = (
        Parameter("location", "logit", role="location"),
        Beta.parameters[1],
        Parameter("zero_odds", "log", role="share"),
        Parameter("one_odds", "log", role="share"),
    )

    @property
    def heaps(self) -> list[float]:
        return [0.0, 1.0]

    @property
    def rising(self) -> list[float]:
        return [1.0, 0.0, -1.0, 1.0]

    def valid(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y <= 1)

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        between = (y > 0) & (y < 1) & (weights > 0)
        origin, unit = np.array([-np.average(offset, weights=weights), 0.0]), np.ones(2)
        if between.any():
            origin, unit = _BETA.start(y[between], weights[between], offset[between])
        inside, *ends = (np.average(rows, weights=weights) for rows in (between, y == 0, y == 1))
        return np.append(origin, [log_odds(end, inside, len(y)) for end in ends]), np.append(unit, [1.0, 1.0])

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        inside, zero, one = _log_shares(eta)
        between = (y > 0) & (y < 1)
        density = inside + _BETA.log_prob(torch.where(between, y, 0.5), eta[..., :2])
        if eta.is_cpu and between.all():  # as in a table of the density
            return density
        return torch.where(between, density, torch.where(y == 0, zero, torch.where(y == 1, one, -math.inf)))

    def information(self, eta: Tensor) -> Tensor:
        shares = _log_shares(eta).exp().movedim(0, -1)
        of_beta, ends = shares[..., :1, None] * _BETA.information(eta[..., :2]), shares[..., 1:]
        of_ends = torch.diag_embed(ends) - ends[..., None] * ends[..., None, :]
        return pad(of_beta, (0, 2, 0, 2)) + pad(of_ends, (2, 0, 2, 0))

    def mean(self, eta: Tensor) -> Tensor:
        inside, _, one = _log_shares(eta).exp()
        return inside * self.centre(eta) + one

    def variance(self, eta: Tensor) -> Tensor:
        (inside, zero, one), mean = _log_shares(eta).exp(), self.mean(eta)
        between = _BETA.variance(eta[..., :2]) + (self.centre(eta) - mean).square()
        return inside * between + zero * mean.square() + one * (1 - mean).square()

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        inside, zero, _ = _log_shares(eta).exp()
        return torch.where(y < 0, 0.0, torch.where(y >= 1, 1.0, zero + inside * _BETA.cdf(y, eta[..., :2])))

    def cdf_below(self, y: Tensor, eta: Tensor) -> Tensor:
        return torch.where(y == 1, -_log_shares(eta)[2].expm1(), super().cdf_below(y, eta))

    def between_heaps(self, eta: Tensor) -> Tensor:
        _, zero, one = _log_shares(eta)
        return torch.stack([zero.exp(), -one.expm1()])

    def survival(self, y: Tensor, eta: Tensor) -> Tensor:
        inside, _, one = _log_shares(eta).exp()
        return torch.where(y < 0, 1.0, torch.where(y >= 1, 0.0, one + inside * _BETA.survival(y, eta[..., :2])))

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        part = on_host(generator.gumbel, _log_shares(eta).movedim(0, -1)).argmax(-1)
        return torch.where(part == 0, _BETA.sample(eta[..., :2], generator), (part == 2).to(eta.dtype))
