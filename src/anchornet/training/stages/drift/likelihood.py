"""A process's variances, by the marginal likelihood of its observations."""

from dataclasses import dataclass, replace

import numpy as np
import scipy  # which loads its parts only when they are used
from numpy import ndarray

from anchornet.model.stages.drift.process import Process
from anchornet.model.stages.drift.track import Observations, Track
from anchornet.threads import quiet_blas

MOST_OBSERVATIONS = 30_000  # decide five numbers well enough
SLOPE_PRICE = 4.0  # nats that a slope must gain, about three standard errors: a false one is carried far ahead
LONGEST_MEMORY = 0.1  # of the training span. A slower departure cannot be told from the walk
UNKNOWN = 25.0  # the variance of a level that is all but free, in sds of the noise or on a link
WALKS = 21  # on the grid of the posterior, a factor of 2 apart
NAMES = ("walk", "passing", "memory", "noise", "slope")
SEARCH = {"ftol": 1e-7, "maxiter": 60, "eps": 1e-5}


@dataclass(frozen=True, eq=False)
class Likelihood:
    observations: Observations
    since: float  # only observations from this time on are scored
    noise: float | None  # the factor on the rows' variance, where that is not to be learnt
    squares: float = 0.0  # of the scored rows about their observations' values, in units of their noise
    freedom: float = 0.0  # how many more such rows there are than observations

    def __call__(self, process: Process) -> float:
        within = -(self.freedom * np.log(process.noise) + self.squares / process.noise) / 2
        scored = self.observations.time.numpy() >= self.since
        return float(Track(process, self.observations).log_likelihoods[scored].sum() + within)

    def best(self, start: Process | None = None) -> Process:
        """Without a `start`, the search begins once with a short memory and once with a long one.

        Each series' level is taken as unknown. The fit has centred it, which would otherwise pass for a pull to zero.
        """
        some = self._thinned()
        gaps = some.observations.steps[0][some.observations.steps[1][some.observations.steps[1] >= 0]]
        # What is gone by the next time is noise, unless most times have several rows or the noise is known.
        gap = float(np.median(gaps)) if len(gaps) else 1.0
        shared = some.freedom > (some.observations.time >= self.since).sum() / 2
        shortest = min(gap if self.noise is None and not shared else gap / 5, LONGEST_MEMORY)
        size = float(some.observations.value.var()) if len(some.observations) > 1 else 0.0
        size = max(size, float(1 / some.observations.precision.median()))
        bounds = np.log(
            [
                (1e-6 * size, 1e3 * size),
                (1e-6 * size, 10 * size),
                (shortest, LONGEST_MEMORY),
                (1e-4, 1e2) if self.noise is None else (self.noise, self.noise),
                (1e-3 * size, 1e4 * size),
            ]
        )
        memories = np.geomspace(shortest, LONGEST_MEMORY, 5)[1:4:2]
        starts = [start] if start else [Process(size / 2, 0.0, size / 4, own, 0.7, UNKNOWN) for own in memories]
        flat = max((some.climbed(replace(own, slope=0.0, unknown=UNKNOWN), bounds[:-1]) for own in starts), key=some)
        sloped = some.climbed(replace(flat, slope=(start and start.slope) or 10 * size), bounds)
        return some.with_median_walk(sloped if some(sloped) > some(flat) + SLOPE_PRICE else flat, size)

    def with_median_walk(self, process: Process, size: float) -> Process:
        """The walk's posterior median, under a flat prior on its sd. The likeliest of a noisy series is often none."""
        coarse = size * np.geomspace(1e-4, 1e2, WALKS)
        walks = np.unique(np.r_[coarse, process.walk * np.geomspace(0.5, 2, 5)])
        logs = np.array([self(replace(process, walk=float(own))) for own in walks])
        masses = scipy.special.softmax(logs + np.log(np.gradient(np.sqrt(walks))))
        return replace(process, walk=float(np.exp(np.interp(0.5, masses.cumsum() - masses / 2, np.log(walks)))))

    @quiet_blas()
    def climbed(self, start: Process, bounds: ndarray) -> Process:
        names, count = NAMES[: len(bounds)], len(self.observations)

        def at(point: ndarray) -> Process:
            return replace(start, **dict(zip(names, np.exp(point).tolist(), strict=True)))

        first = np.log([getattr(start, name) for name in names]).clip(*bounds.T)
        return at(
            scipy.optimize.minimize(lambda point: -self(at(point)) / count**0.5, first, bounds=bounds, options=SEARCH).x
        )

    def _thinned(self) -> "Likelihood":
        """Every so many series, and of those the latest observations."""
        seen = self.observations
        if len(seen) <= MOST_OBSERVATIONS:
            return self
        rank = np.unique(seen.series, return_inverse=True)[1]
        chosen = np.flatnonzero(rank % (len(seen) // MOST_OBSERVATIONS) == 0)
        chosen = np.sort(chosen[np.argsort(seen.time.numpy()[chosen], kind="stable")[-MOST_OBSERVATIONS:]])
        share = len(chosen) / len(seen)
        return replace(self, observations=seen[chosen], squares=share * self.squares, freedom=share * self.freedom)
