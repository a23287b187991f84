"""How likely each series of a track is under each of some processes, and the processes in the series' own units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from scipy import special

from anchornet.model.stages.drift.observations import Observations
from anchornet.model.stages.drift.process import Process, seen_with
from anchornet.training.drift.prior import Shape

# Each series has a noise of its "own", and then a free scale; or all have a "shared" factor on it; or it is "known".
Noise = Literal["own", "shared", "known"]
WITHHELD = 24  # a series' last observations, or its last third, are withheld from the process that is tried on them
LINK_STEP = 0.03  # the most variance that a step on a link is expected to have, however little the rows tell
MOST_SAMPLING = 0.7  # the variance of a log scale, beyond which a series' intervals are widened no further


class Sums(NamedTuple):
    """Over each series' scored observations. The first two are (series, processes)."""

    squares: ndarray  # of the innovations, over their variances at a scale of 1
    logs: ndarray  # of those variances
    counts: ndarray


class Scales(NamedTuple):
    """The normal distribution, among the series, of the log of a free scale over the fit's own variance."""

    mean: float = 0.0
    variance: float = np.inf


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Each series' level is taken as unknown. The fit has centred it, which would otherwise pass for a pull to zero."""

    observations: Observations
    noise: Noise
    on_link: bool  # whether the values are on a link, where a step of 1 is large
    since: float = 0.0  # only observations from this time on are scored
    within: ndarray | None = None  # (2, series): the rows' squares about their observations, and how many are free
    guess: ndarray | None = None  # of each series' free scale, against which outliers and jumps are measured

    @cached_property
    def series(self) -> ndarray:
        """Each observation's, counted from 0."""
        return self.observations.starts.cumsum() - 1

    @cached_property
    def lengths(self) -> ndarray:
        return np.bincount(self.series)

    @cached_property
    def following(self) -> ndarray:
        """How many of its series' observations come after each."""
        return self.lengths.cumsum()[self.series] - 1 - np.arange(len(self.series))

    def some(self, series: ndarray, most: int) -> "Likelihood":
        """Of these series, in rising order, and of each one's latest so many observations."""
        seen = self.observations[np.isin(self.series, series) & (self.following < most)]
        within = None if self.within is None else self.within[:, series] * (most / self.lengths[series]).clip(max=1)
        found = replace(self, observations=seen, within=within)
        vars(found).update({name: getattr(self, name)[series] for name in ("size", "variance", "loading")})
        return found

    @cached_property
    def variance(self) -> ndarray:
        """Each series' usual one of an error, where that is scaled away."""
        return self._usual(1 / self.observations.precision.numpy()) if self.noise == "own" else self.size

    @cached_property
    def loading(self) -> ndarray:
        usual = self._usual(self.observations.loading.numpy())
        return usual if self.noise == "own" else np.full_like(usual, np.median(usual))

    @cached_property
    def size(self) -> ndarray:
        """Roughly each series' variance in one step. Without a free scale it is the same for all."""
        seen, later = self.observations, ~self.observations.starts
        steps, noise = np.diff(seen.value.numpy(), prepend=0.0) ** 2 * later, 1 / seen.precision.numpy()
        if self.noise == "own":
            found = np.bincount(self.series, steps) / self.lengths if self.guess is None else self.guess
            return np.maximum(found, 1e-9 * self._usual(noise))
        both, usual = noise + np.roll(noise, 1), float(np.median(noise))
        excess = float(np.average(steps - both, weights=later / both**2)) / 2 if later.any() else 0.0
        return np.full(len(self.lengths), max(excess, min(usual, LINK_STEP) if self.on_link else usual))

    def _usual(self, values: ndarray) -> ndarray:
        return np.exp(np.bincount(self.series, np.log(values)) / self.lengths)

    def processes(self, shape: Shape, points: ndarray) -> Process:
        found = shape.processes(points, free=self.noise == "own")
        return replace(found, noise=torch.ones_like(found.noise)) if self.noise == "known" else found

    def sums(self, shape: Shape, points: ndarray) -> tuple[Sums, Sums]:
        """Of all the scored observations, and without those that are withheld."""
        from anchornet.training.drift import lanes  # numba takes a second to import

        own, size, (observations, part) = self.processes(shape, points), self.size[:, None], self._standardised
        core = torch.stack([own.walk, own.slope, own.slope_memory, own.passing, own.memory, own.noise]).numpy()
        starts = (each.T.contiguous().numpy() for each in (own.initial(), own.wander))
        seen = seen_with(shape.terms.at(self.observations.time)).numpy()
        squares, logs = lanes.sums(observations, seen, part, core, *starts)
        counts = np.array([np.bincount(self.series, part == at) for at in range(2)], dtype=float)[..., None]
        squares, logs = (squares * size, logs) if self.noise == "own" else (squares, logs + counts * np.log(size))
        if self.within is not None:
            factor = own.noise.numpy() / (self.variance[:, None] if self.noise == "own" else 1.0)
            squares[0] += self.within[0, :, None] / factor
            logs[0] += self.within[1, :, None] * np.log(factor)
            counts[0] += self.within[1, :, None]
        return Sums(squares.sum(0), logs.sum(0), counts.sum(0)), Sums(squares[0], logs[0], counts[0])

    @cached_property
    def _standardised(self) -> tuple[ndarray, ndarray]:
        """As `lanes.sums` takes the observations and their parts."""
        seen, at, size = self.observations, self.series, self.size[self.series]
        value, variance = seen.value.numpy() / np.sqrt(size), 1 / seen.precision.numpy() / self.variance[at]
        rest = seen.sampling.numpy() / size, seen.loading.numpy() / self.loading[at], seen.jump.numpy() / size
        withheld = self.following < np.minimum(self.lengths // 3, WITHHELD)[at]
        part = np.where(seen.starts | (seen.time.numpy() < self.since), -1, withheld)
        return np.column_stack([seen.gaps, value, variance, *rest]), part

    def log_likelihoods(self, sums: Sums, scales: Scales) -> ndarray:
        """With a free scale integrated out. Constants that all processes share are left out."""
        if self.noise != "own":
            return -(sums.squares + sums.logs) / 2
        found = -(sums.logs + sums.counts * np.log(self._squares(sums))) / 2
        if np.isfinite(scales.variance):
            estimate, sampling = self.log_scales(sums)
            variance = scales.variance + sampling
            found -= np.where(sums.counts > 0, (estimate - scales.mean) ** 2 / variance + np.log(variance), 0.0) / 2
        return found

    def log_scales(self, sums: Sums) -> tuple[ndarray, ndarray]:
        """An unbiased estimate of the log of each free scale over the fit's variance, and that estimate's variance."""
        half = sums.counts.clip(0.01) / 2
        estimate = np.log(self._squares(sums) / 2 / self.variance[:, None]) - special.digamma(half)
        return estimate, special.polygamma(1, half)

    def _squares(self, sums: Sums) -> ndarray:
        """A series may never move."""
        return sums.squares + 1e-6 * self.size[:, None]

    def scale_of(self, sums: Sums, weights: ndarray, scales: Scales) -> ndarray:
        """Each series' posterior mean, which widens a short one's intervals much as Student's t would."""
        if self.noise != "own":
            return self.size
        estimate, sampling = self.log_scales(sums)
        estimate, sampling = (weights * estimate).sum(1), sampling[:, 0]
        pull = sampling / (scales.variance + sampling)
        posterior = np.where(sums.counts[:, 0] > 0, estimate + pull * (scales.mean - estimate), scales.mean)
        return self.variance * np.exp(posterior + np.minimum((1 - pull) * sampling, MOST_SAMPLING) / 2)

    def in_units(self, process: Process, scale: ndarray) -> Process:
        """One process for each series, at its scale."""
        factor, loading, variance = map(torch.from_numpy, (scale, self.loading, self.variance))
        return replace(
            process,
            walk=process.walk * factor,
            slope=process.slope * factor,
            passing=process.passing * factor / loading.square(),
            noise=process.noise * factor / variance,
            spread=process.spread * factor[:, None],
            wander=process.wander * factor[:, None],
        )
