"""Successes out of a number of trials that share a chance of their own, and so vary more than a binomial's."""

import math

import numpy as np
import torch
from scipy import special
from torch import Tensor

from anchornet.families.base import Parameter
from anchornet.families.numerics import in_front, on_host
from anchornet.families.proportions import Binomial, Trials, shapes
from anchornet.families.tails import ByOuterTail

SHAPE_RANGE = (0.5, 200.0)  # of the start. Beyond it the gradient of the shape all but vanishes
OUTCOMES = 32  # up to this many counts are summed one by one


class BetaBinomial(ByOuterTail, Trials):
    """The variance is the binomial's times (shape + trials) / (shape + 1)."""

    name = "beta_binomial"
    parameters = (*Binomial.parameters, Parameter("shape", "log", role="spread"))

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (odds,), trials = Binomial().given(self.trials).start(y, weights, offset)[0], self._trials.cpu().numpy()
        chance = special.expit(odds + offset)
        plain = trials * chance * (1 - chance)
        excess, room = weights @ ((y - trials * chance) ** 2 - plain), weights @ (plain * (trials - 1))
        shape = np.clip(room / excess - 1, *SHAPE_RANGE) if excess > 0 else SHAPE_RANGE[1]
        return np.array([odds, math.log(shape)]), np.ones(2)

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        (a, b), trials = shapes(eta), self._trials
        ratio = _log_rising(a, y) + _log_rising(b, trials - y) - _log_rising(a + b, trials)
        return torch.where(y > trials, -math.inf, (self._log_ways(y) + ratio).clamp(max=0))

    def ratios(self, eta: Tensor) -> list[Tensor]:
        a, b = shapes(eta)
        return [a.new_ones(()), a, self._trials, self._trials + b - 1]

    def outcomes(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        """Counts that crowd towards both ends of their range, where a small shape puts its mass."""
        mean, reach = self.mean(eta), 7 * self.variance(eta).sqrt() + OUTCOMES
        low, high = (mean - reach).clamp(min=0).floor(), torch.minimum((mean + reach).ceil(), self._trials)
        index = in_front(range(-1, OUTCOMES + 1), mean)
        crowded = (1 - (math.pi * index.clamp(0, OUTCOMES - 1) / (OUTCOMES - 1)).cos()) / 2
        grid = low + index + ((high - low - OUTCOMES + 1).clamp(min=0) * crowded).round()
        y = torch.minimum(grid[1:-1], high)
        weights = self.log_prob(y, eta) + (grid[2:] - grid[:-2]).log()
        return y, torch.where(grid[1:-1] > high, -math.inf, weights).softmax(0)

    def variance(self, eta: Tensor) -> Tensor:
        a, b = shapes(eta)
        return self._trials * a * b / (a + b).square() * (a + b + self._trials) / (a + b + 1)

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        return on_host(generator.binomial, self._trials.long(), on_host(generator.beta, *shapes(eta)))

    def _outer_tail(self, y: Tensor, eta: Tensor) -> tuple[Tensor, Tensor]:
        from anchornet.families.sums import beta_binomial_sums

        (a, b), trials, y = shapes(eta), self._trials, y.floor()
        upper = y + 1 > self.mean(eta)
        # The upper tail of the successes is the lower tail of the failures.
        last, own, other = torch.where(upper, trials - y - 1, y), torch.where(upper, b, a), torch.where(upper, a, b)
        first_mass = self.log_prob(torch.minimum(y + upper, trials).clamp(min=0), eta).exp()
        flat = (part.flatten() for part in torch.broadcast_tensors(last, trials, own, other))
        return (first_mass * on_host(beta_binomial_sums, *flat).view(last.shape)).clamp(max=1), upper


def _log_rising(start: Tensor, count: Tensor) -> Tensor:
    """Of start (start + 1) ... (start + count - 1)."""
    return (start + count.clamp(min=0)).lgamma() - start.lgamma()
