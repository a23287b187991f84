"""What a series' process may be: a normal prior over ten numbers, and the processes that they stand for."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import torch
from numpy import ndarray
from scipy import special

from anchornet.features.clock import Cycle
from anchornet.model.stages.drift.process import Process, Terms

# Each number's mean and sd for a series of up to SHORT steps, and how both change with the log of a greater length.
# They are wide, and were centred by eye on what the series of the M1, M3 and tourism competitions show before their
# test periods. The first five are the logs of variances in one step, as shares of their sum where the scale is free.
NUMBERS = {
    "noise": (0.0, 1.5, 0.0, 0.0),
    "walk": (0.0, 2.2, -1.0, 0.4),
    "slope": (-3.0, 2.2, -2.5, 0.5),
    "passing": (-1.0, 1.6, -0.3, 0.3),
    "wander": (-3.0, 2.2, -0.7, 0.4),  # of the seasons, in one cycle
    "memory": (0.5, 0.9, 0.3, 0.3),  # logs of steps
    "slope_memory": (1.6, 0.8, 0.6, 0.2),
    "growth": (-3.0, 2.0, -2.0, 0.3),  # the log variance of a steady rise in one step
    "season": (0.0, 3.0, 0.0, 0.0),  # and of the seasons at the start
    "smoothness": (1.0, 0.7, 0.0, 0.0),  # the power of its order by which a wave's variance falls
}
SHORT = 40
LONGEST_MEMORY = 0.25  # of the training span. A slower departure cannot be told from the walk
NONE = -30.0  # the log of a variance that is as good as 0
NARROWEST = 0.7  # of a default variance, and its inverse the widest. So few points estimate ten of them only roughly
LONG = 8  # times, from which a series can be forecast from its own past
# The most that such series move the prior. Their likelihood is of one step ahead, and all of it makes longer forecasts
# miss by more (docs/benchmarks.md).
POOLED = 0.5
DEFAULT_SERIES = 5  # that those defaults count for, beside a table's own


@dataclass(frozen=True, eq=False)
class Gaussian:
    mean: ndarray
    covariance: ndarray

    @classmethod
    def default(cls, steps: float) -> "Gaussian":
        mean, sd, further, wider = np.array(list(NUMBERS.values())).T
        length = math.log(max(steps / SHORT, 1.0))
        return cls(mean + further * length, np.diag((sd + wider * length) ** 2))

    @classmethod
    def of(cls, points: ndarray, weights: ndarray) -> "Gaussian":
        mean = weights @ points
        return cls(mean, (points - mean).T * weights @ (points - mean))

    @cached_property
    def _root(self) -> ndarray:
        return np.linalg.cholesky(self.covariance)

    def points(self, count: int) -> ndarray:
        return self.mean + _standard(count) @ self._root.T

    def log_density(self, points: ndarray) -> ndarray:
        """But for a constant."""
        scores = (points - self.mean) @ np.linalg.inv(self._root).T
        return -np.square(scores).sum(1) / 2 - np.log(self._root.diagonal()).sum()

    def pooled(self, found: "Gaussian", series: int, length: float) -> "Gaussian":
        """This default, moved towards what so many series show. Each borrows from the others, so one moves nothing."""
        share = (POOLED if length >= LONG else 1.0) * (series - 1) / (series - 1 + DEFAULT_SERIES)
        own = self.covariance.diagonal()
        variances = (own + share * (found.covariance.diagonal() - own)).clip(NARROWEST * own, own / NARROWEST)
        return Gaussian(self.mean + share * (found.mean - self.mean), np.diag(variances))


@cache
def _standard(count: int) -> ndarray:
    """Sobol points and their mirror images."""
    engine = torch.quasirandom.SobolEngine(len(NUMBERS), scramble=True, seed=0)
    half = special.ndtri(engine.draw(count // 2, dtype=torch.float64).numpy())
    return np.concatenate([half, -half])


@dataclass(frozen=True, eq=False)
class Shape:
    """What a track's series have in common. Times are in training spans."""

    step: float
    cycles: list[Cycle]
    trends: bool = True  # whether they have a slope and steady growth

    @property
    def plain(self) -> "Shape":
        return replace(self, cycles=[])

    @cached_property
    def _waves(self) -> ndarray:
        """(4, waves): each one's order, phase, cycle in steps, and weight. On a grid the last may have no sine."""
        found = []
        for period, harmonics, lacks_sine in self.cycles:
            for order in range(1, harmonics + 1):
                phases = [math.pi / 2] if lacks_sine and order == harmonics else [math.pi / 2, 0.0]
                found += [(order, phase, period / self.step, len(phases) / 2) for phase in phases]
        return np.array(found).reshape(-1, 4).T

    @cached_property
    def terms(self) -> Terms:
        order, phase, steps, _ = self._waves
        return Terms(torch.tensor(np.r_[0.0, 2 * math.pi * order / steps / self.step]), torch.tensor(np.r_[0.0, phase]))

    @property
    def naive(self) -> ndarray:
        """The numbers under which each place in the first cycle is a random walk of its own, seen without noise."""
        places = max(self.cycles[0].period / self.step, 1.0) if self.cycles else 1.0
        chosen = {"walk": -2 * math.log(places), "wander": math.log(1 - 1 / places + 1e-12), "season": 10.0}
        chosen |= {"noise": -8.0, "memory": 0.0, "slope_memory": 0.0, "smoothness": 0.0}
        return np.array([[chosen.get(name, NONE) for name in NUMBERS]])

    def processes(self, points: ndarray, *, free: bool) -> Process:
        """Where the scale is not `free`, the noise is a factor that stays near 1."""
        logs, (memory, slope_memory, growth, season) = points[:, :5].copy(), np.exp(points[:, 5:9].T)
        logs[:, [2, 4]] += np.where([self.trends, bool(self.cycles)], 0.0, NONE)
        growth *= self.trends
        shares = special.softmax(logs, 1) if free else np.exp(logs * [1 / 3, 1, 1, 1, 1])
        (noise, walk, slope, passing, wander), step = shares.T, self.step
        memory = np.minimum(memory, max(LONGEST_MEMORY / step, 1.0))
        order, _, steps, weight = self._waves
        waves = weight * order ** -points[:, 9:].clip(0)
        waves *= 2 / waves.sum(1, keepdims=True).clip(1e-300)  # a wave's mean square is a half
        fields = {
            "walk": walk / step,
            "slope": slope * slope_memory / 2 / step**2,
            "slope_memory": slope_memory * step,
            "passing": passing / -np.expm1(-2 / memory),
            "memory": memory * step,
            "noise": noise,
            "unknown": 0 * noise,
            "spread": np.column_stack([growth / step**2, season[:, None] * waves]),
            "wander": np.column_stack([0 * noise, wander[:, None] * waves / steps / step]),
        }
        return Process(**{name: torch.tensor(own) for name, own in fields.items()})
