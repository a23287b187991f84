"""Summaries of a finite mixture of one family, for a chunk of rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import special
from torch import Tensor

from anchornet.families import Family
from anchornet.families.causes import Causes
from anchornet.families.counts import Count
from anchornet.families.inversion import Bounds, invert
from anchornet.families.normal_mixture import NormalMixture
from anchornet.families.numerics import normal_cdf, normal_density
from anchornet.families.real import Normal
from anchornet.families.windows import windowed
from anchornet.model.distribution import tabulated
from anchornet.model.distribution.quadrature import CELLS

_KNOTS = np.array([1e-7, 1e-4, 0.005, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 0.995, 1 - 1e-4, 1 - 1e-7])
_LEGENDRE = np.polynomial.legendre.leggauss(6)
_BLOCKS = 16
_LOBATTO = np.array([(1 - 5**-0.5) / 2, (1 + 5**-0.5) / 2, 1.0])
SHORT_STEP = 0.3  # of the distance over which the tail would run out, or to a bound. That rule is then good to 1e-9
PLAIN_STEPS = 4  # of Newton's method without a bracket, which settle all but mixtures of several modes
PAIRED = 256  # normal components, up to which their pairs are the quickest way to the CRPS
WALKED_SDS = 9.0  # below a count's mean, beyond which it has no mass that matters
WALKED_TAIL = 5e-4  # beyond which the rounding of a running sum could misplace a quantile


@dataclass(frozen=True)
class Mixture:
    """`weights` is (K,), `eta` is (K, rows, p), and the family has been given these rows' trials."""

    family: Family
    weights: Tensor
    eta: Tensor

    @staticmethod
    def of(family: Family, weights: Tensor, eta: Tensor) -> "Mixture":
        return (Normals if isinstance(family, NormalMixture) else Mixture)(family, weights, eta)

    @property
    def latent(self) -> "Mixture":
        return Mixture(self.family.latent, self.weights, self.eta) if self.family.latent is not self.family else self

    def rows(self, chosen: np.ndarray) -> "Mixture":
        index, trials = torch.from_numpy(chosen), self.family.trials
        family = self.family.given(None if trials is None else trials[index])
        return Mixture(family, self.weights, self.eta.index_select(1, index))

    def thinned(self, nodes: int) -> "Mixture":
        """So many of the nodes, evenly through their weights."""
        places = (torch.arange(nodes, dtype=torch.float64) + 0.5) / nodes
        chosen = torch.searchsorted(self.weights.cumsum(0)[:-1], places)
        return Mixture(self.family, torch.full_like(places, 1 / nodes), self.eta[chosen])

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

    def densities(self, y: np.ndarray) -> np.ndarray:
        """(rows, n), for y of that shape."""
        step = max(1, 2 * CELLS // (len(self.weights) * y.shape[1]))
        parts = zip(torch.from_numpy(y).split(step), self.eta.split(step, 1), strict=True)
        return np.vstack([self.average(self.family.log_prob(own, eta[:, :, None]).exp_()) for own, eta in parts])

    def survival(self, times: np.ndarray) -> np.ndarray:
        """(rows, n), for times of that shape."""
        finite = np.isfinite(times)
        each = (self.family.survival(torch.from_numpy(own), self.eta) for own in np.where(finite, times, 0.0).T)
        found = np.array([self.average(own) for own in each]).reshape(times.shape[::-1]).T
        return np.where(finite, found.clip(0, 1), times < 0)

    def incidence(self, times: np.ndarray, cause: np.ndarray) -> np.ndarray:
        """(rows, n), for times of that shape and a cause for each row."""
        assert isinstance(self.family, Causes)
        each = (self.average(self.family.incidences(torch.from_numpy(own), self.eta)) for own in times.T.copy())
        return np.array([own[np.arange(len(cause)), cause] for own in each]).reshape(times.shape[::-1]).T

    def log_cause(self, y: np.ndarray, cause: np.ndarray) -> np.ndarray:
        """As the family's."""
        assert isinstance(self.family, Causes)
        each = self.family.log_densities(torch.from_numpy(y), self.eta) + self.weights.log()[:, None, None]
        return np.where(cause < 0, 0.0, each.logsumexp(0).log_softmax(1).numpy()[np.arange(len(y)), cause.clip(0)])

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

    def quantiles(self, levels: np.ndarray, close: float = 3e-5) -> np.ndarray:
        """(rows, n), for levels of that shape."""
        if (never := self.family.never(self.eta)) is not None:
            reach = (1 - self.average(never))[:, None] * (1 - 1e-9)
            return np.where(levels < reach, self.searched(np.where(levels < reach, levels, reach / 2), close), np.inf)
        if self.family.kind != "count":
            return self.searched(levels, close)
        found = self._walked(levels, np.zeros(len(levels)))[:, :-1]
        found[np.abs(levels - 0.5) > 0.5 - WALKED_TAIL] = np.nan
        if len(left := np.flatnonzero(np.isnan(found).any(1))):
            found[left] = (self if len(left) == len(found) else self.rows(left)).searched(levels[left], close)
        return found

    def searched(self, levels: np.ndarray, close: float) -> np.ndarray:
        """The quantiles, by inverting the cdf."""
        family, each = self.family, levels.shape[1]
        if family.latent is not family:
            latent = self.latent.searched(levels, close)
            return family.from_latent(torch.from_numpy(latent)).numpy()

        if type(family) is Normal:
            return self._normal_quantiles(levels, close)

        last = np.full((3, levels.size), np.nan)  # each search's y, cdf and density

        def evaluate(y: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows, (before, cdf, density) = positions // each, last[:, positions]
            room = np.minimum.reduce(
                [np.minimum(cdf, 1 - cdf) / density, before - family.bounds[0], family.bounds[1] - before]
            )
            near = family.slow_cdf & (np.abs(y - before) < SHORT_STEP * room)
            if near.any():
                cdf[near], density[near] = self._advanced(rows[near], y[near], before[near], cdf[near], density[near])
            cdf[~near], density[~near] = self._at(rows[~near], y[~near], type(self).cdf, type(self).density)
            last[:, positions] = y, cdf, density
            return cdf, density

        def between() -> np.ndarray:
            return self.average(family.between_heaps(self.eta).transpose(0, 1)).repeat(each, 1)

        guess = self._rough_quantiles(levels).ravel()
        return invert(evaluate, levels.ravel(), guess, family.kind, family.bounds, between, close).reshape(levels.shape)

    def _normal_quantiles(self, levels: np.ndarray, close: float) -> np.ndarray:
        """The commonest case, in few steps from the normal with the same moments."""
        weights = self.weights.numpy()
        means, log_sds = np.ascontiguousarray(self.eta.numpy().T)
        each = levels.shape[1]
        steepness, mean = np.exp(-log_sds), (means * weights).sum(1, keepdims=True)
        sd = np.sqrt(((steepness**-2 + (means - mean) ** 2) * weights).sum(1, keepdims=True))

        def evaluate(y: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows = positions // each
            z = (means[rows] - y[:, None]) * (own := steepness[rows]) * math.sqrt(0.5)
            cdf = (torch.erfc(torch.from_numpy(z)).numpy() * weights).sum(1) / 2
            return np.minimum(cdf, 1), (np.exp(-z * z) * own * weights).sum(1) / math.sqrt(2 * math.pi)

        target = special.ndtri(levels).ravel()
        y, left = (mean + sd * target.reshape(levels.shape)).ravel(), np.arange(levels.size)
        guess = y.copy()
        with np.errstate(all="ignore"):
            for _ in range(PLAIN_STEPS):
                cdf, density = evaluate(y[left], left)
                miss = target[left] - (z := special.ndtri(cdf))
                y[left] += miss * np.exp(-0.5 * z * z) / (math.sqrt(2 * math.pi) * density)
                if not len(left := left[~(np.abs(miss) < close)]):
                    return y.reshape(levels.shape)
        rest = levels.ravel()[left], guess[left], "continuous", self.family.bounds, None, close
        y[left] = invert(lambda values, at: evaluate(values, left[at]), *rest)
        return y.reshape(levels.shape)

    def _rough_quantiles(self, levels: np.ndarray) -> np.ndarray:
        if len(self.weights) <= 48 or self.family.horizon:
            return np.broadcast_to(self.average(self.family.centre(self.eta))[:, None], levels.shape)
        # One average node is cheap, and its quantiles save about half of the steps.
        single = Mixture(self.family, self.weights.new_ones(1), torch.from_numpy(self.average(self.eta))[None])
        return single.searched(levels, close=0.2)

    def _advanced(
        self, rows: np.ndarray, y: np.ndarray, before: np.ndarray, cdf: np.ndarray, density: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The cdf and the density at y, from those a short step `before` it, by Lobatto's rule of four points."""
        found = self.rows(rows).densities(before[:, None] + (y - before)[:, None] * _LOBATTO)
        return cdf + (y - before) * (density + 5 * found[:, 0] + 5 * found[:, 1] + found[:, 2]) / 12, found[:, 2]

    def as_normals(self) -> Tensor | None:
        """(3, components, rows): their shares, means and variances, if it is a mixture of normals."""
        if type(self.family) is not Normal:
            return None
        return torch.stack(
            torch.broadcast_tensors(self.weights[:, None], self.eta[..., 0], self.family.variance(self.eta))
        )

    def crps(self, y: np.ndarray) -> np.ndarray:
        if self.family.horizon:
            return np.full(len(y), np.nan)
        if (normals := self.as_normals()) is not None and normals.shape[1] <= PAIRED:
            return _normal_crps(y, *normals.numpy())
        found = (
            self._walked(np.empty((len(y), 0)), y)[:, -1] if self.family.kind == "count" else tabulated.crps(self, y)
        )
        if len(left := np.flatnonzero(~np.isfinite(found))):
            found[left] = self.rows(left).integrated_crps(y[left])
        return found

    def _walked(self, levels: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The quantiles and then the CRPS, for counts whose masses follow one from another. Otherwise NaN."""
        family, eta, found = self.family, self.eta, np.full((len(y), levels.shape[1] + 1), np.nan)
        if not isinstance(family, Count) or (ratios := family.ratios(eta)) is None:
            return found
        from anchornet.families.sums import walk_counts  # numba is slow to import

        start = (family.mean(eta) - WALKED_SDS * family.variance(eta).sqrt()).amin(0).floor().clamp_min(1)
        masses = self.weights * family.log_prob(start, eta).exp().T
        table = torch.stack([own.expand(eta.shape[:2]).T for own in ratios], 1)
        given = masses, table, start, self.density(np.zeros(len(y))), levels, y
        walk_counts(*(np.require(own, np.float64, ["C", "W"]) for own in map(np.asarray, given)), found)
        return found

    def integrated_crps(self, y: np.ndarray) -> np.ndarray:
        """The integral of (cdf(t) - [y <= t])**2, in panels that end at quantiles, at heaps and at y."""
        counting = self.family.kind == "count"
        knots = self.searched(np.broadcast_to(_KNOTS, (len(y), len(_KNOTS))), close=0.2)
        middle = knots[:, len(_KNOTS) // 2, None]
        split = np.floor(y)[:, None] + [0, 1] if counting else y[:, None]
        split = np.hstack([split, np.clip(np.tile(self.family.heaps, (len(y), 1)), knots[:, :1], knots[:, -1:])])
        knots, total = np.sort(np.hstack([knots, split, knots[:, -1:] + (1 if counting else 0)])), np.zeros(len(y))
        for low, high in zip(knots.T[:-1, :, None], knots.T[1:, :, None], strict=True):
            t, widths = _blocks(low, high) if counting else _panel(low, high, self.family.bounds, low >= middle)
            rows, columns = np.nonzero(widths > 0)
            at = t[rows, columns]
            (cdf,) = self._at(rows, at, type(self).cdf)
            above = np.clip(at + 1 - y[rows], 0, 1) if counting else high[rows, 0] > y[rows]
            total += np.bincount(rows, widths[rows, columns] * (cdf**2 + above * (1 - 2 * cdf)), len(y))
        return total

    def _at(self, rows: np.ndarray, y: np.ndarray, *functions: Callable[..., np.ndarray]) -> np.ndarray:
        """Each function of y, for the rows that y belongs to, in pieces no larger than a chunk."""
        result = np.empty((len(functions), len(rows)))
        step = max(1, CELLS // (len(self.weights) * self.eta.shape[-1]))
        for first in range(0, len(rows), step):
            part = self.rows(rows[first : first + step])
            result[:, first : first + step] = [function(part, y[first : first + step]) for function in functions]
        return result


class Normals(Mixture):
    """A mixture of `NormalMixture`s as one of normals, whose very many components are then worked out only once."""

    @cached_property
    def parts(self) -> Tensor:
        """(rows, 3, components): shares, means and sds."""
        assert isinstance(self.family, NormalMixture)
        shares, means, sds = self.family.normals(self.eta.transpose(0, 1))
        return torch.stack([own.transpose(0, 1) for own in (shares * self.weights, means, sds)], 1).flatten(2)

    def rows(self, chosen: np.ndarray) -> "Normals":
        found = Normals(self.family, self.weights, self.eta[:, :0])  # the parts stand for eta
        vars(found)["parts"] = self.parts.index_select(0, torch.from_numpy(chosen))
        return found

    def thinned(self, nodes: int) -> "Normals":
        """Any one may hold a far component, so none is dropped."""
        return self

    def as_normals(self) -> Tensor:
        shares, means, sds = self.parts.permute(1, 2, 0)
        return torch.stack([shares, means, sds.square()])

    def _rough_quantiles(self, levels: np.ndarray) -> np.ndarray:
        return self.mean()[:, None] + self.std()[:, None] * special.ndtri(levels)

    def mean(self) -> np.ndarray:
        return torch.linalg.vecdot(self.parts[:, 0], self.parts[:, 1]).numpy()

    def std(self) -> np.ndarray:
        (shares, means, sds), mean = self.parts.unbind(1), torch.from_numpy(self.mean())[:, None]
        return torch.linalg.vecdot(shares, sds.square() + (means - mean).square()).sqrt().numpy()

    def cdf(self, y: np.ndarray) -> np.ndarray:
        shares, means, sds = self.parts.unbind(1)
        return torch.linalg.vecdot(shares, normal_cdf((torch.from_numpy(y)[:, None] - means) / sds)).numpy().clip(0, 1)

    def density(self, y: np.ndarray) -> np.ndarray:
        shares, means, sds = self.parts.unbind(1)
        return torch.linalg.vecdot(shares / sds, normal_density((torch.from_numpy(y)[:, None] - means) / sds)).numpy()

    def densities(self, y: np.ndarray) -> np.ndarray:
        """In float32, about each row's first component."""
        shares, means, sds = self.parts.unbind(1)
        centre, unit, found = means[:, :1], sds[:, :1], []
        scaled = (torch.from_numpy(y) - centre) / unit, (means - centre) / unit, unit / sds, shares * unit / sds
        for at, means, steepness, heights in zip(*(own.float() for own in scaled), strict=True):
            z = (at[:, None] - means).mul_(steepness)
            found.append(z.square_().clamp_max_(120).mul_(-0.5).exp_() @ heights)  # clear of denormal numbers
        return (torch.stack(found) / (math.sqrt(2 * math.pi) * unit)).numpy()


def _normal_crps(y: np.ndarray, shares: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """E|X - y| - E|X - X'| / 2 (Grimit and others, 2006). The last three have a line for each component."""
    total = (shares * _mean_absolute(mean - y, variance) - shares**2 * np.sqrt(variance / math.pi)).sum(0)
    for k in range(1, len(shares)):
        total -= shares[k] * (shares[:k] * _mean_absolute(mean[:k] - mean[k], variance[:k] + variance[k])).sum(0)
    return total


def _mean_absolute(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    z = mean / np.sqrt(2 * variance)
    return mean * special.erf(z) + np.sqrt(2 * variance / math.pi) * np.exp(-z * z)


def _panel(low: np.ndarray, high: np.ndarray, bounds: Bounds, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gauss's rule. A positive response's upper tail can span many decades, so there it is applied to log y."""
    shares, weights = 0.5 * (1 + _LEGENDRE[0]), 0.5 * _LEGENDRE[1]
    t, widths = low + (high - low) * shares, (high - low) * weights
    if bounds != (0, math.inf):
        return t, widths
    with np.errstate(all="ignore"):
        span = np.log(high / low)
        geometric, usable = low * np.exp(span * shares), (low > 0) & (upper | (span < 4))
        return np.where(usable, geometric, t), np.where(usable, geometric * span * weights, widths)


def _blocks(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A sum over the integers from low to high - 1: exact for a few, else by two mirrored points in each block."""
    edges = np.floor(low + (high - low) * np.linspace(0, 1, _BLOCKS + 1))
    widths = np.diff(edges)
    inset = np.floor(widths * (0.5 - math.sqrt(1 / 12)))
    shares = np.hstack([np.where(widths == 1, 1, widths / 2), np.where(widths == 1, 0, widths / 2)])
    return np.hstack([edges[:, :-1] + inset, edges[:, 1:] - 1 - inset]), shares
