"""Families for a share of a whole: a proportion, or successes out of a number of trials."""

import math

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn.functional import logsigmoid

from anchornet.errors import InputError
from anchornet.families.base import Family, Parameter
from anchornet.families.counts import Count, plain_ratios
from anchornet.families.numerics import LOG_SHAPE_LIMIT, log_odds, moments, on_host, trigamma


def shapes(eta: Tensor) -> tuple[Tensor, Tensor]:
    """The a and b of a beta distribution."""
    odds, log_total = eta.unbind(-1)
    total = log_total.clamp(max=LOG_SHAPE_LIMIT).exp()
    return total * odds.sigmoid(), total * (-odds).sigmoid()


class Beta(Family):
    """The variance is mean * (1 - mean) / (1 + shape)."""

    name = "beta"
    slow_cdf = True
    support = "numbers above 0 and below 1"
    bounds = (0.0, 1.0)
    parameters = (Parameter("mean", "logit", role="mean"), Parameter("shape", "log", role="spread"))

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, deviation = moments(y, weights)
        shape = np.clip(mean * (1 - mean) / deviation**2 - 1, 0.1, 1e6)
        odds = special.logit(mean) - np.average(offset, weights=weights)
        return np.array([odds, math.log(shape)]), np.array([min(1.0, deviation / (mean * (1 - mean))), 1.0])

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        a, b = shapes(eta)
        normaliser = (a + b).lgamma() - a.lgamma() - b.lgamma()
        return normaliser.addcmul(a - 1, y.log()).addcmul(b - 1, (-y).log1p())

    def information(self, eta: Tensor) -> Tensor:
        a, b = shapes(eta)
        slope, of_a, of_b = a * b / (a + b), trigamma(a), trigamma(b)
        cross = slope * (a * of_a - b * of_b)
        last = a.square() * of_a + b.square() * of_b - (a + b).square() * trigamma(a + b)
        return torch.stack([slope.square() * (of_a + of_b), cross, cross, last], -1).unflatten(-1, (2, 2))

    def variance(self, eta: Tensor) -> Tensor:
        a, b = shapes(eta)
        return a * b / ((a + b).square() * (a + b + 1))

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        return on_host(special.betainc, *shapes(eta), y.clamp(0, 1))

    def survival(self, y: Tensor, eta: Tensor) -> Tensor:
        return on_host(special.betaincc, *shapes(eta), y.clamp(0, 1))

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        return on_host(generator.beta, *shapes(eta)).clamp(1e-300, 1 - 2e-16)


class Trials(Count):
    """Successes out of a number of trials. The first parameter is the log odds of one."""

    support = "whole numbers from 0 to the number of trials"
    needs_trials = True

    @property
    def _trials(self) -> Tensor:
        if self.trials is None:
            raise InputError(f"The family {self.name!r} needs trials=, the column with each row's number of trials.")
        return self.trials

    def valid(self, y: np.ndarray) -> np.ndarray:
        return super().valid(y) & (y <= (np.inf if self.trials is None else self.trials.cpu().numpy()))

    def centre(self, eta: Tensor) -> Tensor:
        return self._trials * eta[..., 0].sigmoid()

    def mean(self, eta: Tensor) -> Tensor:
        return self.centre(eta)

    def _log_ways(self, y: Tensor) -> Tensor:
        return (self._trials + 1).lgamma() - (y + 1).lgamma() - (self._trials - y + 1).lgamma()


class Binomial(Trials):
    name = "binomial"
    parameters = (Parameter("probability", "logit", role="share"),)

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        trials = self._trials.cpu().numpy()
        odds = log_odds(np.average(y, weights=weights), np.average(trials - y, weights=weights), len(y))
        return np.array([odds - np.average(offset, weights=weights)]), np.ones(1)

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        odds, failures = eta.squeeze(-1), self._trials - y
        return self._log_ways(y) + y * logsigmoid(odds) + failures * logsigmoid(-odds)

    def ratios(self, eta: Tensor) -> list[Tensor]:
        odds = eta[..., 0].exp()
        return plain_ratios(-odds, self._trials * odds)

    def information(self, eta: Tensor) -> Tensor:
        return self.variance(eta)[..., None, None]

    def variance(self, eta: Tensor) -> Tensor:
        return self.centre(eta) * (-eta[..., 0]).sigmoid()

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        inside = on_host(special.betainc, self._trials - y.floor(), y.floor() + 1, (-eta[..., 0]).sigmoid())
        return torch.where(y < 0, 0.0, torch.where(y >= self._trials, 1.0, inside))

    def survival(self, y: Tensor, eta: Tensor) -> Tensor:
        inside = on_host(special.betainc, y.floor() + 1, self._trials - y.floor(), eta[..., 0].sigmoid())
        return torch.where(y < 0, 1.0, torch.where(y >= self._trials, 0.0, inside))

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        return on_host(generator.binomial, self._trials.long(), eta[..., 0].sigmoid())
