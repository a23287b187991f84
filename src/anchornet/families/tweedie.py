"""The Tweedie family: a Poisson number of gamma amounts, so a mass at zero and a density above it."""

import copy
import math
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from anchornet.errors import check_number
from anchornet.families.base import Family, Parameter, Responses
from anchornet.families.counts import poisson_draws
from anchornet.families.numerics import LOG_SHAPE_LIMIT, in_front, log_rate, on_host
from anchornet.families.tails import ByOuterTail

# The first, the last and the number of the points at which the information is tabulated. It is level beyond them.
LOG_COUNTS, ODDS = (-7.0, 7.0, 71), (-6.0, 6.0, 31)
PLAIN_TERMS = 64  # which reach five sds of a Poisson number to either side


def _power(eta: Tensor) -> Tensor:
    """Near 1 the density becomes a comb, which would win on any rounded response."""
    return 1.05 + 0.9 * eta[..., 2].sigmoid()


def _window(peak: Tensor, stride: Tensor, terms: int) -> Tensor:
    """Numbers of amounts around the largest term of a series.

    Where the terms change slowly, a sum with a stride equals the full one to rounding, so the cost is fixed.
    """
    steps = torch.arange(terms, dtype=peak.dtype, device=peak.device)
    return (peak - (terms // 2 - 2) * stride).floor().clamp(min=1)[..., None] + stride[..., None] * steps


def _peak(log_z: Tensor, shape: Tensor) -> Tensor:
    """The number of amounts in the largest term of the series (Dunn and Smyth, 2005)."""
    return ((log_z - shape * shape.log()) / (1 + shape)).detach().exp()


def _series(log_z: Tensor, shape: Tensor) -> Tensor:
    """The log of the sum of z^j / (j! Gamma(j shape)) over j >= 1."""
    peak = _peak(log_z, shape)
    width = (peak / (1 + shape.detach())).sqrt()
    stride = torch.where(width < 4, 1.0, width / 2)
    j = _window(peak, stride, 48)
    return (j * log_z[..., None] - (j + 1).lgamma() - (j * shape[..., None]).lgamma()).logsumexp(-1) + stride.log()


class _Series(torch.autograd.Function):
    """The same in compiled loops, which give its slopes too."""

    @staticmethod
    def forward(ctx: Any, log_z: Tensor, shape: Tensor) -> Tensor:
        from anchornet.families.sums import TABLE, fill_tweedie_series

        found = log_z.new_zeros(3, log_z.numel())
        fill_tweedie_series(*_flat(log_z, shape), np.zeros(TABLE), found.numpy())
        ctx.slopes, ctx.shape = found[1:].view(2, *log_z.shape), shape.shape
        return found[0].view_as(log_z)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return gradient * ctx.slopes[0], (gradient * ctx.slopes[1]).sum_to_size(ctx.shape)


def _flat(*tensors: Tensor) -> list[np.ndarray]:
    return [own.detach().contiguous().view(-1).numpy() for own in torch.broadcast_tensors(*tensors)]


class Tweedie(ByOuterTail, Family):
    """The variance is dispersion * mean**power.

    The dispersion's units depend on the power, so eta[1] holds it for y / unit, where `unit` is the mean response.
    """

    name = "tweedie"
    kind = "mixed"
    slow_cdf = True
    support = "numbers of 0 or more"
    bounds = (0.0, math.inf)
    parameters = (
        Parameter("mean", "log", role="mean"),
        Parameter("dispersion", "log", role="spread"),
        Parameter("power", "logit", shared=True, role="shape"),
    )
    unit = 1.0
    adds_up = False  # whether an offset is an exposure, over which the amounts add up. Files of format 2 lack it

    def settings_from(self, responses: Responses) -> dict[str, Any]:
        return {"unit": float(np.abs(responses.y).mean()) or 1.0, "adds_up": True}

    def configured(self, settings: dict[str, Any]) -> Self:
        self._expect(settings, "unit", optional=["adds_up"])
        check_number("The unit of 'tweedie'", settings["unit"], 0, 1e300)
        family = copy.copy(self)
        family.unit, family.adds_up = float(settings["unit"]), bool(settings.get("adds_up"))
        return family

    def with_offset(self, eta: Tensor, offset: Tensor) -> Tensor:
        """Twice the exposure gives twice as many amounts of the same size, and so twice the mean and the variance."""
        of_dispersion = (1 - _power(eta)) * offset * self.adds_up
        return torch.stack([eta[..., 0] + offset, eta[..., 1] + of_dispersion, eta[..., 2]], -1)

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rate = log_rate(y, weights, offset)
        root, root_mean = np.sqrt(y / self.unit), np.sqrt(np.exp(rate + offset) / self.unit)
        deviance = np.average(4 * (root - root_mean) ** 2 / root_mean, weights=weights)  # at power 1.5
        return np.array([rate, math.log(max(deviance, 1e-6)), 0.0]), np.ones(3)

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        log_count, shape, log_scale = self._compound(eta)
        log_y = torch.where(y > 0, y, self.unit).log()
        log_x = log_y - log_scale
        log_z = log_count + shape * log_x
        series = _Series.apply(torch.where(y > 0, log_z, -math.inf), shape) if eta.is_cpu else _series(log_z, shape)
        return torch.where(y > 0, series - log_x.exp() - log_y, 0.0) - log_count.exp()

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
        """That about the dispersion and the power depends on two numbers, and is read from a table."""
        log_count, odds = self._compound(eta)[0], eta[..., 2]
        places = torch.stack([log_count / LOG_COUNTS[1], odds / ODDS[1]], -1).view(1, 1, -1, 2)
        read = grid_sample(_informations().to(eta)[None], places, padding_mode="border", align_corners=True)
        first, both, last = read.view(3, *odds.shape) * _sizes(log_count, odds)
        slopes = _towards_precision(eta, math.log(self.unit))[..., 0, 1]
        across = -(first * slopes + both)
        entries = [first, across, across, first * slopes.square() + 2 * both * slopes + last]
        result = pad(torch.stack(entries, -1).unflatten(-1, (2, 2)), (1, 0, 1, 0))
        result[..., 0, 0] = self.mean(eta).square() / self.variance(eta)
        return result

    def natural(self, eta: Tensor) -> dict[str, Tensor]:
        power = _power(eta)
        return super().natural(eta) | {"dispersion": eta[..., 1].exp() * self.unit ** (2 - power), "power": power}

    def variance(self, eta: Tensor) -> Tensor:
        _, shape, log_scale = self._compound(eta)
        return (eta[..., 0] + log_scale).exp() * (1 + shape)

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        log_count, shape, log_scale = self._compound(eta)
        return on_host(generator.gamma, poisson_draws(log_count.exp(), generator) * shape, log_scale.exp())

    def zero_probability(self, eta: Tensor) -> Tensor:
        return (-self._compound(eta)[0].exp()).exp()

    def by_series(self, y: Tensor, eta: Tensor) -> tuple[Tensor, Tensor]:
        """The cdf and the density above zero, as sums over the likely numbers of amounts, in plain tensor code."""
        log_count, shape, log_scale = (own[..., None] for own in self._compound(eta))
        count, log_x = log_count[..., 0].exp(), y.log()[..., None] - log_scale
        stride = (count.sqrt() / 3).floor().clamp(min=1)
        j = _window(count, stride, PLAIN_TERMS)
        weights, a = (j * log_count - (j + 1).lgamma() + (stride.log() - count)[..., None]).exp(), j * shape
        below = (weights * on_host(special.gammainc, a, log_x.exp())).sum(-1)
        return (-count).exp() + below, (weights * (a * log_x - log_x.exp() - a.lgamma()).exp()).sum(-1) / y

    def _compound(self, eta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log of the mean number of amounts, and each one's shape and log scale."""
        rest = 2 - _power(eta)
        log_count = (rest * (eta[..., 0] - math.log(self.unit)) - eta[..., 1] - rest.log()).clamp(max=LOG_SHAPE_LIMIT)
        shape = rest / (1 - rest)
        return log_count, shape, eta[..., 0] - log_count - shape.log()

    def _outer_tail(self, y: Tensor, eta: Tensor) -> tuple[Tensor, Tensor]:
        from anchornet.families.sums import TABLE, fill_tweedie_tails

        y, log_count, shape, log_scale = torch.broadcast_tensors(y, *self._compound(eta.detach()))
        parts = [own.cpu() for own in (y.clamp(min=0).log() - log_scale, log_count, shape, y > self.mean(eta))]
        tail, upper = torch.empty(y.shape, dtype=y.dtype), parts[-1].to(y.device)
        fill_tweedie_tails(*_flat(*parts), np.zeros(TABLE), tail.view(-1).numpy())
        if (long := tail.isnan()).any():
            tail[long] = _tails(*(own[long] for own in parts))
        return tail.to(y.device) + torch.where(upper | (y < 0), 0.0, (-log_count.exp()).exp()), upper


def _tails(log_x: Tensor, log_count: Tensor, shape: Tensor, upper: Tensor) -> Tensor:
    """The mass of one or more amounts above x scales, or below, however many amounts there are."""
    peak = _peak(log_count + shape * log_x, shape)
    stride = (peak.sqrt() / 5).clamp(min=1)
    j = _window(peak, stride, 72)
    weights = j * log_count[..., None] - (j + 1).lgamma() + (stride.log() - log_count.exp())[..., None]
    terms, a, x = torch.zeros_like(j), j * shape[..., None], log_x.exp()[..., None].expand_as(j)
    # The incomplete gamma function is slow, and Chernoff's bound shows most terms to be too small to need it.
    bound = weights - ((x > a) == upper[..., None]) * (x - a - a * (x / a).log())
    needed = (bound > bound.amax(-1, keepdim=True) - 23) & (x > 0)
    for side, function in ((upper, special.gammaincc), (~upper, special.gammainc)):
        chosen = (needed & side[..., None]).nonzero(as_tuple=True)
        terms[chosen] = on_host(function, a[chosen], x[chosen]) * weights[chosen].exp()
    return terms.sum(-1)


@cache
@torch.inference_mode(False)
def _informations() -> Tensor:
    """(3, powers, counts): the information about u, about it and eta[2], and about eta[2], each
    over its `_sizes`. The mean is held still.
    """
    log_count, odds = torch.meshgrid(
        *(torch.linspace(*own, dtype=torch.float64) for own in (LOG_COUNTS, ODDS)), indexing="xy"
    )
    rest = 2 - _power(odds[..., None].expand(-1, -1, 3))
    eta = torch.stack([0 * odds, -log_count - rest.log(), odds], -1)
    back = torch.linalg.inv(_towards_precision(eta, 0.0))
    found = back.mT @ Family.information(Tweedie(), eta)[..., 1:, 1:] @ back
    scaled = torch.stack([found[..., 0, 0], found[..., 0, 1], found[..., 1, 1]])
    return scaled / _sizes(log_count, odds)


def _towards_precision(eta: Tensor, log_unit: float) -> Tensor:
    """The slopes of (u, eta[2]) in (eta[1], eta[2]), where u is the log of mean^2 / variance.

    With many amounts the rows tell much about u and little about the power beside it, which a table must keep apart.
    """
    share = eta[..., 2].sigmoid()
    of_power = -0.9 * share * (1 - share) * (eta[..., 0] - log_unit)
    ones = torch.ones_like(share)
    return torch.stack([-ones, of_power, 0 * ones, ones], -1).unflatten(-1, (2, 2))


def _sizes(log_count: Tensor, odds: Tensor) -> Tensor:
    """How those three entries fade towards the ends of the table."""
    slope = odds.sigmoid() * (-odds).sigmoid()
    return log_count.sigmoid() * torch.stack([torch.ones_like(slope), slope, slope.square()])
