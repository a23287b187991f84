"""Families for any real number."""

import copy
import math
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from anchornet.families.base import RULED_OUT, Family, Parameter
from anchornet.families.noise import reshaped
from anchornet.families.numerics import (
    LOG_ROOT_TWO_PI,
    LOG_SHAPE_LIMIT,
    diagonal,
    differenced,
    log_normal_cdf,
    normal_cdf,
    normal_density,
    on_host,
    robust_moments,
    trigamma,
)


def standardised(y: Tensor, eta: Tensor) -> Tensor:
    return (y - eta[..., 0]) / eta[..., 1].exp()


class Normal(Family):
    name = "normal"
    parameters = (Parameter("mean", role="mean"), Parameter("scale", "log", role="scale"))

    def configured(self, settings: dict[str, Any]) -> Family:
        floored = isinstance(settings, dict) and settings.get("floor") == Floored.floor
        self._expect(settings, *["floor"] * floored, optional=["noise"])
        return reshaped(Floored() if floored else copy.copy(self), settings.get("noise"))

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        mean, log_scale = eta.unbind(-1)
        z = (y - mean) / log_scale.exp()
        return torch.addcmul(-LOG_ROOT_TWO_PI - log_scale, z, z, value=-0.5)

    def log_tail(self, y: Tensor, eta: Tensor, upper: bool) -> Tensor:
        return log_normal_cdf(-standardised(y, eta) if upper else standardised(y, eta))

    def information(self, eta: Tensor) -> Tensor:
        return diagonal((-2 * eta[..., 1]).exp(), eta.new_tensor(2.0))

    def absorb(self, eta: Tensor, variance: Tensor) -> Tensor | None:
        log_scale = 0.5 * ((2 * eta[..., 1]).exp() + variance).log()
        return torch.stack(torch.broadcast_tensors(eta[..., 0], log_scale), -1)

    def variance(self, eta: Tensor) -> Tensor:
        return (2 * eta[..., 1]).exp()

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        return normal_cdf(standardised(y, eta))

    def quantile(self, q: Tensor, eta: Tensor) -> Tensor:
        return eta[..., 0] + eta[..., 1].exp() * torch.special.ndtri(q)

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        return on_host(generator.normal, eta[..., 0], eta[..., 1].exp())


def _df(log_excess: Tensor) -> Tensor:
    return log_excess.clamp(max=LOG_SHAPE_LIMIT).exp() + 2


class StudentT(Family):
    """df = 2 + exp(eta[2]), so that every prediction has a mean and a standard deviation."""

    name = "student_t"
    slow_cdf = True
    parameters = (
        Parameter("mean", role="mean"),
        Parameter("scale", "log", role="scale"),
        Parameter("df", "log", role="shape"),
    )

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        median, deviation = robust_moments(y - offset, weights)
        return np.array([median, math.log(deviation), math.log(4.0)]), np.array([deviation, 1.0, 1.0])

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        mean, log_scale, log_excess = eta.unbind(-1)
        df = _df(log_excess)
        half = 0.5 * df
        power = half + 0.5
        constant = power.lgamma() - half.lgamma() - 0.5 * (math.pi * df).log()
        return constant - log_scale - power * (((y - mean) / log_scale.exp()).square() / df).log1p()

    def log_tail(self, y: Tensor, eta: Tensor, upper: bool) -> Tensor:
        # Differences in z, not in the mean, which may be far larger than the scale.
        def tail(point: Tensor) -> Tensor:
            unit = torch.nn.functional.pad(point[..., 1:], (2, 0))
            return self._log_tail(point[..., 0].sinh(), unit, upper)

        return differenced(tail, torch.stack(torch.broadcast_tensors(standardised(y, eta).asinh(), eta[..., 2]), -1))

    def information(self, eta: Tensor) -> Tensor:
        df = _df(eta[..., 2])
        exact = 0.25 * (trigamma(df / 2) - trigamma((df + 1) / 2)) - (df + 5) / (2 * df * (df + 1) * (df + 3))
        about_df = torch.where(df < 500, exact, (3.5 - 13 / df) / df**4) * (df - 2).square()
        result = diagonal((df + 1) / (df + 3) * (-2 * eta[..., 1]).exp(), 2 * df / (df + 3), about_df)
        result[..., 1, 2] = result[..., 2, 1] = -2 * (df - 2) / ((df + 1) * (df + 3))
        return result

    def natural(self, eta: Tensor) -> dict[str, Tensor]:
        return super().natural(eta) | {"df": _df(eta[..., 2])}

    def variance(self, eta: Tensor) -> Tensor:
        return (2 * eta[..., 1]).exp() * (1 + 2 * (-eta[..., 2].clamp(max=LOG_SHAPE_LIMIT)).exp())

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        return on_host(special.stdtr, _df(eta[..., 2]), standardised(y, eta))

    def survival(self, y: Tensor, eta: Tensor) -> Tensor:
        return on_host(special.stdtr, _df(eta[..., 2]), -standardised(y, eta))

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        return eta[..., 0] + eta[..., 1].exp() * on_host(generator.standard_t, _df(eta[..., 2]))


class Floored(Normal):
    """A normal whose mass below the floor lies at the floor, as in Tobin's model."""

    floor = 0.0

    @property
    def latent(self) -> Family:
        return Normal()

    @property
    def heaps(self) -> list[float]:
        return [self.floor]

    @property
    def reach(self) -> tuple[float, float]:
        return self.floor, math.inf

    def from_latent(self, u: Tensor) -> Tensor:
        return u.clamp_min(self.floor)

    def rules_out(self, y: np.ndarray) -> np.ndarray:
        return y < self.floor

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        at_floor = torch.where(y == self.floor, log_normal_cdf(standardised(y, eta)), RULED_OUT)
        return torch.where(y > self.floor, super().log_prob(y, eta), at_floor)

    def log_tail(self, y: Tensor, eta: Tensor, upper: bool) -> Tensor:
        return torch.where(y < self.floor, 0.0 if upper else RULED_OUT, super().log_tail(y, eta, upper))

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        return torch.where(y < self.floor, 0.0, super().cdf(y, eta))

    def cdf_below(self, y: Tensor, eta: Tensor) -> Tensor:
        return torch.where(y > self.floor, super().cdf(y, eta), 0.0)

    def centre(self, eta: Tensor) -> Tensor:
        return self.from_latent(eta[..., 0])

    def mean(self, eta: Tensor) -> Tensor:
        z = -standardised(eta.new_tensor(self.floor), eta)
        return self.floor + eta[..., 1].exp() * (z * normal_cdf(z) + normal_density(z))

    def variance(self, eta: Tensor) -> Tensor:
        z = -standardised(eta.new_tensor(self.floor), eta)
        above, below, density = normal_cdf(z), normal_cdf(-z), normal_density(z)
        share = above + z * z * above * below + z * density * (below - above) - density.square()
        return super().variance(eta) * share.clamp_min(0)

    def quantile(self, q: Tensor, eta: Tensor) -> Tensor:
        return self.from_latent(super().quantile(q, eta))

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        return self.from_latent(super().sample(eta, generator))


class SqrtNormal(Family):
    """The square root of y is normal, with `location` and `scale`. The mass below zero lies at zero.

    It stands half way from the normal to the lognormal: its noise grows with its level, yet its tail stays light.
    """

    name, support = "sqrt_normal", "numbers of 0 or more"
    parameters = (Parameter("location", role="location"), Parameter("scale", "log", role="scale"))

    @property
    def latent(self) -> Family:
        return Normal()

    @property
    def heaps(self) -> list[float]:
        return [0.0]

    @property
    def reach(self) -> tuple[float, float]:
        return 0.0, math.inf

    def from_latent(self, u: Tensor) -> Tensor:
        return u.clamp_min(0).square()

    def valid(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.latent.start(np.sqrt(y), weights, offset)

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        root = torch.where(y > 0, y, 1.0).sqrt()
        above = self.latent.log_prob(root, eta) - (2 * root).log()
        if not (y <= 0).any():
            return above
        at_zero = log_normal_cdf(standardised(torch.zeros_like(y), eta))
        return torch.where(y > 0, above, torch.where(y == 0, at_zero, -math.inf))

    def log_tail(self, y: Tensor, eta: Tensor, upper: bool) -> Tensor:
        return torch.where(y < 0, 0.0 if upper else -math.inf, self.latent.log_tail(y.clamp_min(0).sqrt(), eta, upper))

    def information(self, eta: Tensor) -> Tensor:
        """The normal's, less the variance of its score below zero."""
        z = standardised(eta.new_zeros(()), eta)
        below, density = normal_cdf(z), normal_density(z)
        hazard = (-LOG_ROOT_TWO_PI - z.square() / 2 - log_normal_cdf(z)).exp()
        lost, per_unit = density * (z + hazard), (-eta[..., 1]).exp()
        result = diagonal((1 - below + lost) * per_unit.square(), 2 * (1 - below) + z * density + z.square() * lost)
        result[..., 0, 1] = result[..., 1, 0] = (density + z * lost) * per_unit
        return result

    def absorb(self, eta: Tensor, variance: Tensor) -> Tensor | None:
        return self.latent.absorb(eta, variance)

    def centre(self, eta: Tensor) -> Tensor:
        return self.from_latent(eta[..., 0])

    def mean(self, eta: Tensor) -> Tensor:
        z = -standardised(eta.new_zeros(()), eta)
        return (2 * eta[..., 1]).exp() * ((z * z + 1) * normal_cdf(z) + z * normal_density(z)).clamp_min(0)

    def variance(self, eta: Tensor) -> Tensor:
        z = -standardised(eta.new_zeros(()), eta)
        above, below, density, second = normal_cdf(z), normal_cdf(-z), normal_density(z), z * z + 1
        tail = z * density * (z * z + 5 - 2 * second * above - z * density)
        return (4 * eta[..., 1]).exp() * (above * (4 * z * z + 2 + second.square() * below) + tail).clamp_min(0)

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        return torch.where(y < 0, 0.0, self.latent.cdf(y.clamp_min(0).sqrt(), eta))

    def cdf_below(self, y: Tensor, eta: Tensor) -> Tensor:
        return torch.where(y > 0, self.cdf(y, eta), 0.0)

    def quantile(self, q: Tensor, eta: Tensor) -> Tensor:
        return self.from_latent(self.latent.quantile(q, eta))

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        return self.from_latent(self.latent.sample(eta, generator))
