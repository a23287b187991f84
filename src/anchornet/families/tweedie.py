"""The Tweedie family: a Poisson number of gamma amounts, so a mass at zero and a density above it."""

import copy
import math
from typing import Any, Self

import numpy as np
import torch
from scipy import special
from torch import Tensor

from anchornet.errors import check_number
from anchornet.families.base import Family, Parameter
from anchornet.families.counts import poisson_draws
from anchornet.families.numerics import LOG_SHAPE_LIMIT, in_front, log_rate, on_host


def _power(eta: Tensor) -> Tensor:
    """Near 1 the density becomes a comb, which would win on any rounded response."""
    return 1.05 + 0.9 * eta[..., 2].sigmoid()


def _window(peak: Tensor, stride: Tensor, terms: int) -> Tensor:
    """Numbers of amounts around the largest term of a series.

    Where the terms change slowly, a sum with a stride equals the full one to rounding, so the cost is fixed.
    """
    steps = torch.arange(terms, dtype=peak.dtype, device=peak.device)
    return (peak - (terms // 2 - 2) * stride).floor().clamp(min=1)[..., None] + stride[..., None] * steps


class Tweedie(Family):
    """The variance is dispersion * mean**power.

    The dispersion's units depend on the power, so eta[1] holds it for y / unit, where `unit` is the mean response.
    """

    name = "tweedie"
    kind = "mixed"
    support = "numbers of 0 or more"
    bounds = (0.0, math.inf)
    parameters = (
        Parameter("mean", "log", role="mean"),
        Parameter("dispersion", "log", role="spread"),
        Parameter("power", "logit", shared=True, role="shape"),
    )
    unit = 1.0

    def settings_for(self, y: np.ndarray, classes: int) -> dict[str, Any]:
        return {"unit": float(np.abs(y).mean()) or 1.0}

    def configured(self, settings: dict[str, Any]) -> Self:
        self._expect(settings, "unit")
        check_number("The unit of 'tweedie'", settings["unit"], 0, 1e300)
        family = copy.copy(self)
        family.unit = float(settings["unit"])
        return family

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rate = log_rate(y, weights, offset)
        root, root_mean = np.sqrt(y / self.unit), np.sqrt(np.exp(rate + offset) / self.unit)
        deviance = np.average(4 * (root - root_mean) ** 2 / root_mean, weights=weights)  # at power 1.5
        return np.array([rate, math.log(max(deviance, 1e-6)), 0.0]), np.ones(3)

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        log_count, shape, log_scale = self._compound(eta)
        log_y = torch.where(y > 0, y, self.unit).log()
        log_x = log_y - log_scale
        peak = self._peak(log_x, log_count, shape)
        width = (peak / (1 + shape.detach())).sqrt()
        stride = torch.where(width < 4, 1.0, width / 2)
        j = _window(peak, stride, 48)
        terms = j * (log_count + shape * log_x)[..., None] - (j + 1).lgamma() - (j * shape[..., None]).lgamma()
        return torch.where(y > 0, terms.logsumexp(-1) + stride.log() - log_x.exp() - log_y, 0.0) - log_count.exp()

    def outcomes(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        """Zero, and a grid above it that is even in a root of y, in which the density is nearly bell-shaped."""
        log_count, shape, log_scale = self._compound(eta)
        count, mean, deviation = log_count.exp(), self.mean(eta), self.variance(eta).sqrt()
        power = 3 / (shape * count.clamp(min=1.0).sqrt()).clamp(max=1.0)
        low = (mean - 6 * deviation).clamp(min=0) ** (1 / power)
        high = (mean + 6 * deviation + (12 + 3 * shape) * log_scale.exp()) ** (1 / power)
        root = low + (high - low) * in_front((np.arange(32) + 0.5) / 32, mean)
        y = root**power
        weights = (self.log_prob(y, eta) + (power - 1) * root.log()).softmax(0) * -(-count).expm1()
        return torch.cat([torch.zeros_like(y[:1]), y]), torch.cat([(-count).exp()[None], weights])

    def information(self, eta: Tensor) -> Tensor:
        # Each row holds 33 series of 48 terms for the backward pass, so take a few rows at a time.
        about = super().information
        result = torch.cat([about(part) for part in eta.reshape(-1, 3).split(512)]).reshape(*eta.shape, 3)
        result[..., 0, :] = result[..., :, 0] = 0.0
        result[..., 0, 0] = self.mean(eta).square() / self.variance(eta)
        return result

    def natural(self, eta: Tensor) -> dict[str, Tensor]:
        power = _power(eta)
        return super().natural(eta) | {"dispersion": eta[..., 1].exp() * self.unit ** (2 - power), "power": power}

    def variance(self, eta: Tensor) -> Tensor:
        _, shape, log_scale = self._compound(eta)
        return (eta[..., 0] + log_scale).exp() * (1 + shape)

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        tail, upper = self._smaller_tail(y, eta)
        return torch.where(upper, 1 - tail, tail)

    def survival(self, y: Tensor, eta: Tensor) -> Tensor:
        tail, upper = self._smaller_tail(y, eta)
        return torch.where(upper, tail, 1 - tail)

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        log_count, shape, log_scale = self._compound(eta)
        return on_host(generator.gamma, poisson_draws(log_count.exp(), generator) * shape, log_scale.exp())

    def _compound(self, eta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log of the mean number of amounts, and each one's shape and log scale."""
        rest = 2 - _power(eta)
        log_count = (rest * (eta[..., 0] - math.log(self.unit)) - eta[..., 1] - rest.log()).clamp(max=LOG_SHAPE_LIMIT)
        shape = rest / (1 - rest)
        return log_count, shape, eta[..., 0] - log_count - shape.log()

    @staticmethod
    def _peak(log_x: Tensor, log_count: Tensor, shape: Tensor) -> Tensor:
        """The likeliest number of amounts behind y = exp(log_x) * scale (Dunn and Smyth, 2005)."""
        return ((log_count + shape * (log_x - shape.log())) / (1 + shape)).detach().exp()

    def _smaller_tail(self, y: Tensor, eta: Tensor) -> tuple[Tensor, Tensor]:
        """The probability beyond y on the side away from the mean, and whether that is the upper side."""
        y, log_count, shape, log_scale = torch.broadcast_tensors(y, *self._compound(eta.detach()))
        log_x, upper = y.clamp(min=0).log() - log_scale, y > self.mean(eta)
        peak = self._peak(log_x, log_count, shape)
        stride = (peak.sqrt() / 5).clamp(min=1)
        j = _window(peak, stride, 72)
        if peak.numel() and (top := float(torch.maximum(peak, log_count.exp()).max())) < 25:
            j = j[..., : int(top + 7 * math.sqrt(top)) + 8]
        weights = j * log_count[..., None] - (j + 1).lgamma() + (stride.log() - log_count.exp())[..., None]
        terms, a, x = torch.zeros_like(j), j * shape[..., None], log_x.exp()[..., None].expand_as(j)
        # The incomplete gamma function is slow, and Chernoff's bound shows most terms to be too small to need it.
        bound = weights - ((x > a) == upper[..., None]) * (x - a - a * (x / a).log())
        needed = (bound > bound.amax(-1, keepdim=True) - 23) & (y > 0)[..., None]
        for side, function in ((upper, special.gammaincc), (~upper, special.gammainc)):
            chosen = (needed & side[..., None]).nonzero(as_tuple=True)
            terms[chosen] = on_host(function, a[chosen], x[chosen]) * weights[chosen].exp()
        return terms.sum(-1) + torch.where(upper | (y < 0), 0.0, (-log_count.exp()).exp()), upper
