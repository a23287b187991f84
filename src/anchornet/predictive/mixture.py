"""Summaries of a finite mixture of one family, for a chunk of rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import special
from torch import Tensor

from anchornet.families import Family
from anchornet.families.inversion import Bounds, invert
from anchornet.families.real import Normal
from anchornet.families.windows import windowed
from anchornet.predictive.quadrature import CELLS

_KNOTS = np.array([1e-7, 1e-4, 0.005, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 0.995, 1 - 1e-4, 1 - 1e-7])
_LEGENDRE = np.polynomial.legendre.leggauss(6)
_BLOCKS = 16


@dataclass(frozen=True)
class Mixture:
    """`weights` is (K,), `eta` is (K, rows, p), and the family has been given these rows' trials."""

    family: Family
    weights: Tensor
    eta: Tensor

    def average(self, values: Tensor) -> np.ndarray:
        return np.einsum("k,k...->...", self.weights.numpy(), values.numpy())

    def mean(self) -> np.ndarray:
        return self.average(self.family.mean(self.eta))

    def std(self) -> np.ndarray:
        means = self.family.mean(self.eta)
        between = (means - torch.from_numpy(self.average(means))).square()
        return np.sqrt(self.average(self.family.variance(self.eta) + between))

    def probabilities(self) -> np.ndarray:
        return self.average(self.family.probabilities(self.eta))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.average(self.family.cdf(torch.from_numpy(y), self.eta)).clip(0, 1)

    def cdf_below(self, y: np.ndarray) -> np.ndarray:
        return self.average(self.family.cdf_below(torch.from_numpy(y), self.eta)).clip(0, 1)

    def density(self, y: np.ndarray) -> np.ndarray:
        return self.average(self.family.log_prob(torch.from_numpy(y), self.eta).exp())

    def survival(self, times: np.ndarray) -> np.ndarray:
        """(rows, n), for times of that shape."""
        finite = np.isfinite(times)
        each = (self.family.survival(torch.from_numpy(own), self.eta) for own in np.where(finite, times, 0.0).T)
        found = np.array([self.average(own) for own in each]).reshape(times.shape[::-1]).T
        return np.where(finite, found.clip(0, 1), times < 0)

    def log_likelihood(self, y: np.ndarray, censored: np.ndarray | None, *window: np.ndarray | None) -> np.ndarray:
        """Of the fields of a `Seen`: -inf outside the support, and NaN where y is."""

        def tail(values: Tensor, upper: bool) -> Tensor:
            return torch.from_numpy(self._log_likelihood(values.numpy(), np.full(len(y), 1 if upper else -1)))

        sides, upper, entry = (None if own is None else torch.from_numpy(own) for own in (censored, *window))
        plain = torch.from_numpy(self._log_likelihood(y, censored))
        return windowed(plain, tail, torch.from_numpy(y), sides, upper, entry).numpy()

    def _log_likelihood(self, y: np.ndarray, censored: np.ndarray | None) -> np.ndarray:
        family, missing = self.family, np.isnan(y)
        inside = np.isfinite(y) & family.valid(y)
        safe = np.where(inside, y, 0.0) if family.kind in ("label", "ordinal") else y
        terms = family.log_likelihood(
            torch.from_numpy(safe), self.eta, None if censored is None else torch.from_numpy(censored)
        )
        result = (terms + self.weights.log()[:, None]).logsumexp(0).numpy()
        if family.kind in ("count", "label", "ordinal"):
            result = result.clip(max=0.0)  # The weights sum to one only up to rounding.
        result[~inside] = -np.inf
        if censored is not None and (outside := ~inside & ~missing & (censored != 0)).any():
            below = np.where(np.isinf(y), y > 0, self.cdf(np.where(np.isfinite(y), y, 0.0)))
            with np.errstate(divide="ignore"):
                result[outside] = np.log(np.where(censored > 0, 1 - below, below))[outside]
        return np.where(missing, np.nan, result)

    def quantiles(self, levels: np.ndarray, close: float = 1e-6) -> np.ndarray:
        """(rows, n), for levels of that shape."""
        family, each = self.family, levels.shape[1]
        if family.warped:
            latent = Mixture(family.latent, self.weights, self.eta).quantiles(levels, close)
            return family.from_latent(torch.from_numpy(latent)).numpy()

        def evaluate(y: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            cdf, density = self._at(positions // each, y, Mixture.cdf, Mixture.density)
            return cdf, density

        if len(self.weights) > 48:  # One average node is cheap, and its quantiles save about half of the steps.
            single = Mixture(family, self.weights.new_ones(1), torch.from_numpy(self.average(self.eta))[None])
            guess = single.quantiles(levels, close=0.2).ravel()
        else:
            guess = self.average(family.centre(self.eta)).repeat(each)
        return invert(evaluate, levels.ravel(), guess, family.kind, family.bounds, close).reshape(levels.shape)

    def crps(self, y: np.ndarray) -> np.ndarray:
        """The integral of (cdf(t) - [y <= t])**2, in panels that end at quantiles, at heaps and at y."""
        if type(self.family) is Normal and len(self.weights) <= 256:
            return self._normal_crps(y)
        counting = self.family.kind == "count"
        knots = self.quantiles(np.broadcast_to(_KNOTS, (len(y), len(_KNOTS))), close=0.2)
        split = np.floor(y)[:, None] + [0, 1] if counting else y[:, None]
        split = np.hstack([split, np.clip(np.tile(self.family.heaps, (len(y), 1)), knots[:, :1], knots[:, -1:])])
        knots, total = np.sort(np.hstack([knots, split, knots[:, -1:] + (1 if counting else 0)])), np.zeros(len(y))
        for low, high in zip(knots.T[:-1, :, None], knots.T[1:, :, None], strict=True):
            t, widths = _blocks(low, high) if counting else _panel(low, high, self.family.bounds)
            rows, columns = np.nonzero(widths > 0)
            at = t[rows, columns]
            (cdf,) = self._at(rows, at, Mixture.cdf)
            above = np.clip(at + 1 - y[rows], 0, 1) if counting else high[rows, 0] > y[rows]
            total += np.bincount(rows, widths[rows, columns] * (cdf**2 + above * (1 - 2 * cdf)), len(y))
        return total

    def _normal_crps(self, y: np.ndarray) -> np.ndarray:
        """E|X - y| - E|X - X'| / 2 (Grimit and others, 2006)."""
        weights, mean, variance = self.weights.numpy(), self.eta[..., 0].numpy(), self.family.variance(self.eta).numpy()
        total = weights @ _mean_absolute(mean - y, variance) - weights**2 @ np.sqrt(variance / math.pi)
        for k in range(1, len(weights)):
            total -= weights[k] * weights[:k] @ _mean_absolute(mean[:k] - mean[k], variance[:k] + variance[k])
        return total

    def _at(self, rows: np.ndarray, y: np.ndarray, *functions: Callable[..., np.ndarray]) -> np.ndarray:
        """Each function of y, for the rows that y belongs to, in pieces no larger than a chunk."""
        result, trials = np.empty((len(functions), len(rows))), self.family.trials
        step = max(1, CELLS // (len(self.weights) * self.eta.shape[-1]))
        for first in range(0, len(rows), step):
            index = torch.from_numpy(rows[first : first + step])
            family = self.family.given(None if trials is None else trials[index])
            part = Mixture(family, self.weights, self.eta.index_select(1, index))
            result[:, first : first + step] = [function(part, y[first : first + step]) for function in functions]
        return result


def _mean_absolute(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    z = mean / np.sqrt(2 * variance)
    return mean * special.erf(z) + np.sqrt(2 * variance / math.pi) * np.exp(-z * z)


def _panel(low: np.ndarray, high: np.ndarray, bounds: Bounds) -> tuple[np.ndarray, np.ndarray]:
    """Gauss's rule. A positive response's upper tail can span many decades, so there it is applied to log y."""
    shares, weights = 0.5 * (1 + _LEGENDRE[0]), 0.5 * _LEGENDRE[1]
    t, widths = low + (high - low) * shares, (high - low) * weights
    if bounds != (0, math.inf):
        return t, widths
    with np.errstate(all="ignore"):
        span = np.log(high / low)
        geometric, usable = low * np.exp(span * shares), (low > 0) & (span < 4)
        return np.where(usable, geometric, t), np.where(usable, geometric * span * weights, widths)


def _blocks(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A sum over the integers from low to high - 1: exact for a few, else by two mirrored points in each block."""
    edges = np.floor(low + (high - low) * np.linspace(0, 1, _BLOCKS + 1))
    widths = np.diff(edges)
    inset = np.floor(widths * (0.5 - math.sqrt(1 / 12)))
    shares = np.hstack([np.where(widths == 1, 1, widths / 2), np.where(widths == 1, 0, widths / 2)])
    return np.hstack([edges[:, :-1] + inset, edges[:, 1:] - 1 - inset]), shares
