"""Counts whose zeros have a cause of their own. `location` is the mean of the count before its zeros are altered."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from anchornet.families.base import Parameter
from anchornet.families.counts import Count, NegativeBinomial, Poisson
from anchornet.families.numerics import log_odds

_LOCATION = Parameter("location", "log", role="location")
_ZERO = Parameter("zero_probability", "logit", role="share")
_DISPERSION = NegativeBinomial.parameters[1]


class Altered(Count):
    """Above zero, the masses are those of `count` times a factor."""

    count: ClassVar[Poisson | NegativeBinomial]

    def _log_factor(self, eta: Tensor) -> Tensor:
        raise NotImplementedError

    def _log_zero(self, eta: Tensor) -> Tensor:
        raise NotImplementedError

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        positive = (y > 0) & (weights > 0)
        rows = positive if positive.any() else slice(None)
        origin, _ = self.count.start(y[rows], weights[rows], offset[rows])
        share = np.average(positive, weights=weights)
        return np.append(origin, log_odds(1 - share, share, len(y))), np.ones(len(self.parameters))

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        above = self._log_factor(eta) + self.count.log_prob(y, eta[..., :-1])
        return torch.where(y == 0, self._log_zero(eta), above).clamp(max=0)

    def ratios(self, eta: Tensor) -> list[Tensor]:
        return self.count.ratios(eta[..., :-1])

    def outcomes(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        y, weights = self.count.outcomes(eta[..., :-1])
        weights = torch.where(y > 0, weights * self._log_factor(eta).exp(), 0.0)
        return torch.cat([torch.zeros_like(y[:1]), y]), torch.cat([self._log_zero(eta).exp()[None], weights])

    def mean(self, eta: Tensor) -> Tensor:
        return (self._log_factor(eta) + eta[..., 0]).exp()

    def variance(self, eta: Tensor) -> Tensor:
        log_factor, inner = self._log_factor(eta), eta[..., :-1]
        return log_factor.exp() * (self.count.variance(inner) - log_factor.expm1() * self.count.mean(inner).square())

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        log_factor, inner = self._log_factor(eta), eta[..., :-1]
        between = log_factor.exp() * (self.count.cdf(y, inner) - self.count.log_zero(inner).exp())
        result = self._log_zero(eta).exp() + torch.where(y < 1, 0.0, between)
        if (magnified := (log_factor > 7) & (y >= 1)).any():  # A large factor magnifies the difference's rounding.
            result = torch.where(magnified, 1 - self.survival(y, eta), result)
        return torch.where(y < 0, 0.0, result.clamp(0, 1))

    def survival(self, y: Tensor, eta: Tensor) -> Tensor:
        return torch.where(y < 0, 1.0, self._log_factor(eta).exp() * self.count.survival(y, eta[..., :-1]))


class ZeroInflated(Altered):
    """`zero_probability` is the chance of a zero besides those that the count gives."""

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        origin, unit = super().start(y, weights, offset)
        origin[-1] -= 1.0  # The count explains some of the zeros.
        return origin, unit

    def _log_factor(self, eta: Tensor) -> Tensor:
        return logsigmoid(-eta[..., -1])

    def _log_zero(self, eta: Tensor) -> Tensor:
        return self._log_factor(eta) + torch.logaddexp(eta[..., -1], self.count.log_zero(eta[..., :-1]))


class Hurdle(Altered):
    """`zero_probability` is the chance of a zero, and the count is truncated to 1, 2, ..."""

    @property
    def multiplies(self) -> bool:
        return False

    @property
    def rising(self) -> list[float]:
        """The count alone cannot take the mean below the chance of passing the hurdle."""
        return [*super().rising[:-1], -1.0]

    def _log_factor(self, eta: Tensor) -> Tensor:
        return logsigmoid(-eta[..., -1]) - (-self.count.log_zero(eta[..., :-1]).expm1()).log()

    def _log_zero(self, eta: Tensor) -> Tensor:
        return logsigmoid(eta[..., -1])


class ZeroInflatedPoisson(ZeroInflated):
    name, count, parameters = "zero_inflated_poisson", Poisson(), (_LOCATION, _ZERO)


class ZeroInflatedNegativeBinomial(ZeroInflated):
    name, count, parameters = "zero_inflated_negative_binomial", NegativeBinomial(), (_LOCATION, _DISPERSION, _ZERO)


class HurdlePoisson(Hurdle):
    name, count, parameters = "hurdle_poisson", Poisson(), (_LOCATION, _ZERO)


class HurdleNegativeBinomial(Hurdle):
    name, count, parameters = "hurdle_negative_binomial", NegativeBinomial(), (_LOCATION, _DISPERSION, _ZERO)
