"""Families for positive numbers, such as times and amounts."""

import math

import numpy as np
import torch
from scipy import special
from torch import Tensor

from anchornet.families.base import Family, Parameter
from anchornet.families.numerics import LOG_SHAPE_LIMIT, diagonal, log_rate, moments, on_host, trigamma
from anchornet.families.real import Normal

_NORMAL = Normal()


def tame_exp(x: Tensor) -> Tensor:
    """exp, continued as a line beyond 1e13, so that one wild row cannot overflow a gradient."""
    capped = x.clamp(max=30.0)
    return capped.exp() * (1 + (x - capped))


def log_ended(z: Tensor) -> Tensor:
    """The log of the chance of an event, from the log of the hazard that was run up. Far below 0 the two are equal."""
    return torch.where(z < -40, z, (-(-z.clamp(-40, 30).exp()).expm1()).log())


def _log(y: Tensor) -> Tensor:
    return y.clamp(min=0).log()


class Positive(Family):
    support = "numbers above 0"
    bounds = (0.0, math.inf)


class LogNormal(Positive):
    """`location` and `scale` are the mean and the standard deviation of log y."""

    name = "lognormal"
    mean_follows_spread = True
    parameters = (Parameter("location", role="location"), Parameter("scale", "log", role="scale"))

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _NORMAL.start(np.log(y), weights, offset)

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        log_y = y.log()
        return _NORMAL.log_prob(log_y, eta) - log_y

    def log_tail(self, y: Tensor, eta: Tensor, upper: bool) -> Tensor:
        return _NORMAL.log_tail(y.log(), eta, upper)

    def information(self, eta: Tensor) -> Tensor:
        return _NORMAL.information(eta)

    def absorb(self, eta: Tensor, variance: Tensor) -> Tensor | None:
        return _NORMAL.absorb(eta, variance)

    def centre(self, eta: Tensor) -> Tensor:
        return eta[..., 0].exp()

    def mean(self, eta: Tensor) -> Tensor:
        return (eta[..., 0] + 0.5 * _NORMAL.variance(eta)).exp()

    def variance(self, eta: Tensor) -> Tensor:
        return self.mean(eta).square() * _NORMAL.variance(eta).expm1()

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        return _NORMAL.cdf(_log(y), eta)

    def quantile(self, q: Tensor, eta: Tensor) -> Tensor:
        return _NORMAL.quantile(q, eta).exp()


def _shape(eta: Tensor) -> Tensor:
    return eta[..., 1].clamp(max=LOG_SHAPE_LIMIT).exp()


class Gamma(Positive):
    """The variance is mean**2 / shape."""

    name = "gamma"
    slow_cdf = True
    parameters = (Parameter("mean", "log", role="mean"), Parameter("shape", "log", role="spread"))

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rate = log_rate(y, weights, offset)
        ratio = np.log(y) - offset - rate
        gap = max(np.average(np.expm1(ratio) - ratio, weights=weights), 1e-7)
        shape = (3 - gap + math.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)  # Minka's approximation to the MLE
        return np.array([rate, math.log(shape)]), np.array([min(1.0, shape**-0.5), 1.0])

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        log_mean, log_shape = eta.unbind(-1)
        log_y, log_shape = y.log(), log_shape.clamp(max=LOG_SHAPE_LIMIT)
        shape, ratio = log_shape.exp(), log_y - log_mean
        return shape * (log_shape + ratio - tame_exp(ratio)) - shape.lgamma() - log_y

    def information(self, eta: Tensor) -> Tensor:
        shape = _shape(eta)
        return diagonal(shape, shape * (shape * trigamma(shape) - 1))

    def variance(self, eta: Tensor) -> Tensor:
        return self.mean(eta).square() / _shape(eta)

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        return on_host(special.gammainc, _shape(eta), y.clamp(min=0) * _shape(eta) / self.mean(eta))

    def survival(self, y: Tensor, eta: Tensor) -> Tensor:
        return on_host(special.gammaincc, _shape(eta), y.clamp(min=0) * _shape(eta) / self.mean(eta))

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        return on_host(generator.gamma, _shape(eta), self.mean(eta) / _shape(eta)).clamp(min=1e-300)


class Weibull(Positive):
    """P(Y > y) = exp(-(y / location)**shape)."""

    name = "weibull"
    mean_follows_spread = True
    parameters = (Parameter("location", "log", role="location"), Parameter("shape", "log", role="spread"))

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_y = np.log(y) - offset
        inverse = moments(log_y, weights)[1] * math.sqrt(6) / math.pi
        # The best location for this shape, which keeps every row's hazard below the number of rows.
        location = inverse * special.logsumexp(log_y / inverse, b=weights / weights.sum())
        return np.array([location, -math.log(inverse)]), np.array([inverse, 1.0])

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        log_location, log_shape = eta.unbind(-1)
        log_y = y.log()
        z = log_shape.exp() * (log_y - log_location)
        return log_shape + z - tame_exp(z) - log_y

    def log_tail(self, y: Tensor, eta: Tensor, upper: bool) -> Tensor:
        z = self._log_hazard(y, eta)
        return -tame_exp(z) if upper else log_ended(z)

    def information(self, eta: Tensor) -> Tensor:
        shape, rest = eta[..., 1].exp(), 1 - np.euler_gamma
        result = diagonal(shape.square(), eta.new_tensor(rest**2 + math.pi**2 / 6))
        result[..., 0, 1] = result[..., 1, 0] = -rest * shape
        return result

    def mean(self, eta: Tensor) -> Tensor:
        return (eta[..., 0] + (1 + (-eta[..., 1]).exp()).lgamma()).exp()

    def variance(self, eta: Tensor) -> Tensor:
        inverse = (-eta[..., 1]).exp()
        exact = ((1 + 2 * inverse).lgamma() - 2 * (1 + inverse).lgamma()).expm1()
        return self.mean(eta).square() * torch.where(inverse < 1e-5, (math.pi * inverse).square() / 6, exact)

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        return -(-self._log_hazard(y, eta).exp()).expm1()

    def quantile(self, q: Tensor, eta: Tensor) -> Tensor:
        return (eta[..., 0] + (-(-q).log1p()).log() / eta[..., 1].exp()).exp()

    def _log_hazard(self, y: Tensor, eta: Tensor) -> Tensor:
        return eta[..., 1].exp() * (_log(y) - eta[..., 0])
