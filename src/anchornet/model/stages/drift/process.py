"""How a reference moves: a random walk with a slope, and a passing departure that fades. Time is in training spans."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

SLOPE_MEMORY = 0.25  # the time in which a slope fades by a factor of e. One series seldom shows enough to learn it


@dataclass(frozen=True)
class Process:
    """The state is (level, slope, passing). The slope and the passing part are Ornstein-Uhlenbeck processes."""

    walk: float  # the variance that the level gains in a unit of time, beside its slope's
    slope: float  # the slope's variance
    passing: float  # that of the passing part
    memory: float  # the time in which that fades by a factor of e
    noise: float  # a factor on the rows' own variance
    unknown: float  # the variance of the starting level, beside that of a walk's start about its mean

    def over(self, gaps: ndarray, loading: ndarray | float = 1.0) -> tuple[ndarray, ndarray]:
        """The state's transition and the covariance that it gains, each (gaps, 3, 3).

        A noisier row has a larger `loading` on its passing shock. Were that on the passing part itself, the filter
        would read the level from how residuals differ between noisy hours and quiet ones.
        """
        move, noise = np.zeros((2, len(gaps), 3, 3))
        self.fill(move, noise, gaps, loading, np.expm1)
        return move, noise

    def fill(self, move: Any, noise: Any, gaps: Any, loading: Any, expm1: Callable[[Any], Any]) -> None:
        """Writes those over zeros, which may be arrays or tensors."""
        fading = gaps / SLOPE_MEMORY
        lost, passed = -expm1(-fading), -expm1(-gaps / self.memory)
        move[:, 0, 0], move[:, 0, 1], move[:, 1, 1], move[:, 2, 2] = 1, SLOPE_MEMORY * lost, 1 - lost, 1 - passed
        swept = (2 * (fading - lost) - lost**2).clip(0)
        noise[:, 0, 0] = self.walk * gaps + self.slope * SLOPE_MEMORY**2 * swept
        noise[:, 0, 1] = noise[:, 1, 0] = self.slope * SLOPE_MEMORY * lost**2
        noise[:, 1, 1] = self.slope * lost * (2 - lost)
        noise[:, 2, 2] = self.passing * loading**2 * passed * (2 - passed)

    def initial(self, loading: ndarray) -> ndarray:
        """A walk's ends lie about its own mean with a third of the variance that it gains between them."""
        variances = self.unknown + self.over(np.ones(1))[1][0, 0, 0] / 3, self.slope, self.passing * loading**2
        return np.stack(np.broadcast_arrays(*variances), -1)[..., None] * np.eye(3)
