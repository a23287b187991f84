"""Amounts whose zeros have a cause of their own, such as the costs of those who may never claim."""

import math
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from anchornet.families.base import Family, Parameter
from anchornet.families.numerics import log_odds, on_host
from anchornet.families.positive import Gamma, LogNormal

_ZERO = Parameter("zero_probability", "logit", role="share")


class ZeroOrAmount(Family):
    """`zero_probability` is the chance of a zero. Any other y is an `amount` with the first two parameters."""

    kind = "mixed"
    support = "numbers of 0 or more"
    bounds = (0.0, math.inf)
    amount: ClassVar[Gamma | LogNormal]

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        positive = (y > 0) & (weights > 0)
        rows = positive if positive.any() else slice(None)
        origin, unit = self.amount.start(np.where(positive, y, 1.0)[rows], weights[rows], offset[rows])
        share = np.average(positive, weights=weights)
        return np.append(origin, log_odds(1 - share, share, len(y))), np.append(unit, 1.0)

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        above = logsigmoid(-eta[..., 2]) + self.amount.log_prob(torch.where(y > 0, y, 1.0), eta[..., :2])
        return torch.where(y > 0, above, logsigmoid(eta[..., 2]))

    def log_tail(self, y: Tensor, eta: Tensor, upper: bool) -> Tensor:
        of_amount = self.amount.log_tail(torch.where(y > 0, y, 1.0), eta[..., :2], upper)
        above, zero = logsigmoid(-eta[..., 2]), logsigmoid(eta[..., 2])
        if upper:
            return torch.where(y > 0, above + of_amount, torch.where(y == 0, above, 0.0))
        return torch.where(y > 0, torch.logaddexp(zero, above + of_amount), torch.where(y == 0, zero, -math.inf))

    def information(self, eta: Tensor) -> Tensor:
        zero, above = eta[..., 2].sigmoid(), (-eta[..., 2]).sigmoid()
        result = pad(above[..., None, None] * self.amount.information(eta[..., :2]), (0, 1, 0, 1))
        result[..., 2, 2] = zero * above
        return result

    def absorb(self, eta: Tensor, variance: Tensor) -> Tensor | None:
        found = self.amount.absorb(eta[..., :2], variance)
        return None if found is None else torch.cat([found, eta[..., 2:].expand(*found.shape[:-1], 1)], -1)

    def centre(self, eta: Tensor) -> Tensor:
        return self.amount.centre(eta[..., :2])

    def mean(self, eta: Tensor) -> Tensor:
        return (-eta[..., 2]).sigmoid() * self.amount.mean(eta[..., :2])

    def variance(self, eta: Tensor) -> Tensor:
        mean, variance = self.amount.mean(eta[..., :2]), self.amount.variance(eta[..., :2])
        return (-eta[..., 2]).sigmoid() * (variance + eta[..., 2].sigmoid() * mean.square())

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        found = eta[..., 2].sigmoid() + (-eta[..., 2]).sigmoid() * self.amount.cdf(y, eta[..., :2])
        return torch.where(y < 0, 0.0, found)

    def survival(self, y: Tensor, eta: Tensor) -> Tensor:
        return torch.where(y < 0, 1.0, (-eta[..., 2]).sigmoid() * self.amount.survival(y, eta[..., :2]))

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        return self.amount.sample(eta[..., :2], generator) * (on_host(generator.logistic, eta[..., 2]) < 0)


class HurdleGamma(ZeroOrAmount):
    """`location` is the mean of the amounts above zero."""

    name, amount, slow_cdf = "hurdle_gamma", Gamma(), True
    parameters = (Parameter("location", "log", role="location"), Gamma.parameters[1], _ZERO)


class HurdleLogNormal(ZeroOrAmount):
    name, amount, mean_follows_spread = "hurdle_lognormal", LogNormal(), True
    parameters = (*LogNormal.parameters, _ZERO)
