"""Families for counts."""

import math

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn.functional import logsigmoid

from anchornet.families.base import Family, Parameter
from anchornet.families.numerics import LOG_SHAPE_LIMIT, in_front, log_rate, on_host


class Count(Family):
    kind = "count"
    support = "whole numbers of 0 or more"

    def ratios(self, eta: Tensor) -> list[Tensor] | None:
        """[a, b, c, d], where from y = 1 on the next mass is this one times (a y + b) (c - y) / (y + 1) / (d - y).

        An infinite c stands for no second factor.
        """
        return None

    def outcomes(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        """Every count where the distribution is narrow, and a widening grid where it is not."""
        mean, variance = self.mean(eta), self.variance(eta)
        low = (mean - 6 * variance.sqrt()).clamp(min=0).floor()
        high = mean + 5 * variance.sqrt() + 8 * torch.where(mean > 0, variance / mean, 1.0)
        index = in_front(range(-1, 33), mean)
        power = torch.where(low > 0, 1.0, 3.0)
        grid = low + index + ((high - low - 31).clamp(min=0) * (index.clamp(min=0) / 31) ** power).floor()
        y = grid[1:-1]
        weights = self.log_prob(y, eta) + (grid[2:] - grid[:-2]).log()
        return y, weights.softmax(0)


def plain_ratios(a: Tensor, b: Tensor) -> list[Tensor]:
    return [a, b, *[b.new_tensor(math.inf)] * 2]


def poisson_draws(rate: Tensor, generator: np.random.Generator) -> Tensor:
    """NumPy refuses rates near 2**63, where the noise is a part in a billion."""
    return torch.where(rate < 1e18, on_host(generator.poisson, rate.clamp(max=1e18)), rate)


class Poisson(Count):
    name = "poisson"
    parameters = (Parameter("mean", "log", role="mean"),)

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        log_mean = eta.squeeze(-1)
        return y * log_mean - log_mean.exp() - (y + 1).lgamma()

    def log_zero(self, eta: Tensor) -> Tensor:
        return -self.mean(eta)

    def ratios(self, eta: Tensor) -> list[Tensor]:
        return plain_ratios(eta.new_zeros(()), self.mean(eta))

    def information(self, eta: Tensor) -> Tensor:
        return eta.exp()[..., None]

    def variance(self, eta: Tensor) -> Tensor:
        return self.mean(eta)

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        return torch.where(y < 0, 0.0, on_host(special.gammaincc, y.floor() + 1, self.mean(eta)))

    def survival(self, y: Tensor, eta: Tensor) -> Tensor:
        return torch.where(y < 0, 1.0, on_host(special.gammainc, y.floor() + 1, self.mean(eta)))

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        return poisson_draws(self.mean(eta), generator)


def _size_and_odds(eta: Tensor) -> tuple[Tensor, Tensor]:
    log_mean, log_dispersion = eta.unbind(-1)
    log_dispersion = log_dispersion.clamp(min=-LOG_SHAPE_LIMIT)
    return (-log_dispersion).exp(), log_mean + log_dispersion


class NegativeBinomial(Count):
    """The variance is mean + dispersion * mean**2."""

    name = "negative_binomial"
    parameters = (Parameter("mean", "log", role="mean"), Parameter("dispersion", "log", role="spread"))

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rate = log_rate(y, weights, offset)
        mean = np.exp(rate + offset)
        excess = np.average((y - mean) ** 2 - mean, weights=weights) / np.average(mean**2, weights=weights)
        # The gradient vanishes at the Poisson limit, so start where a tenth of the variance is still excess.
        least = min(0.1 / np.average(mean, weights=weights), 1.0)
        return np.array([rate, math.log(np.clip(excess, max(least, 1e-6), 10.0))]), np.ones(2)

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        size, odds = _size_and_odds(eta)
        ways = (y + size).lgamma() - size.lgamma() - (y + 1).lgamma()
        return ways + y * logsigmoid(odds) + size * logsigmoid(-odds)

    def log_zero(self, eta: Tensor) -> Tensor:
        size, odds = _size_and_odds(eta)
        return size * logsigmoid(-odds)

    def ratios(self, eta: Tensor) -> list[Tensor]:
        size, odds = _size_and_odds(eta)
        return plain_ratios(odds.sigmoid(), size * odds.sigmoid())

    def information(self, eta: Tensor) -> Tensor:
        size, odds = _size_and_odds(eta)
        result = super().information(eta)
        result[..., 0, 0] = size * odds.sigmoid()
        result[..., 0, 1] = result[..., 1, 0] = 0.0
        return result

    def variance(self, eta: Tensor) -> Tensor:
        return self.mean(eta) * (1 + _size_and_odds(eta)[1].exp())

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        size, odds = _size_and_odds(eta)
        return torch.where(y < 0, 0.0, on_host(special.betainc, size, y.floor() + 1, (-odds).sigmoid()))

    def survival(self, y: Tensor, eta: Tensor) -> Tensor:
        size, odds = _size_and_odds(eta)
        return torch.where(y < 0, 1.0, on_host(special.betainc, y.floor() + 1, size, odds.sigmoid()))

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        size, odds = _size_and_odds(eta)
        return poisson_draws(on_host(generator.gamma, size, odds.exp()), generator)
