"""The seasonal naive forecast, which repeats the last season, and the scale that it gives to errors (MASE)."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from anchornet.features.clock import Clock
from anchornet.training.drift.residuals import Layer

NAME = "seasonal naive"


class Repeated(NamedTuple):
    """For some rows. All are NaN for a series without a past, and the last two for one that never changed."""

    value: ndarray
    sd: ndarray  # of its error, were each place in the season a random walk
    scale: ndarray  # the mean error of that forecast one season ahead, in the series' past


class Naive:
    """Of these rows. Times are the clock's own."""

    def __init__(self, clock: Clock, series: ndarray, time: ndarray, y: ndarray) -> None:
        self.clock, self.rows = clock, (series, time, y)

    def at(self, series: ndarray, time: ndarray, origin: ndarray) -> Repeated:
        """A place in the season that a series has not had yet gets its last value."""
        found = self._repeated(self.clock.season, series, time, origin)
        fallback = self._repeated(1, series, time, origin) if np.isnan(found).any() else found
        return Repeated(*np.where(np.isnan(found), fallback, found))

    def _repeated(self, season: int, series: ndarray, time: ndarray, origin: ndarray) -> ndarray:
        def places(series: ndarray, time: ndarray) -> ndarray:
            return (
                series * season
                + ((time - self.clock.last) / (self.clock.step or 1.0)).round().astype(np.int64) % season
            )

        cells, wanted = Layer(places(*self.rows[:2]), self.rows[1]), places(series, time)
        y = cells.total(self.rows[2]) / np.bincount(cells.cell)
        size = max(series.max(initial=0), self.rows[0].max()) + 1
        at = np.searchsorted(cells.series + 1j * cells.time, wanted + 1j * origin, side="right") - 1
        later = np.flatnonzero(np.diff(cells.series) == 0) + 1
        steps, owner, gaps = y[later] - y[later - 1], cells.series[later] // season, np.diff(cells.time)[later - 1]
        with np.errstate(invalid="ignore", divide="ignore"):
            scale = np.bincount(owner, np.abs(steps), size) / np.bincount(owner, minlength=size)
            walk = np.bincount(owner, steps**2, size) / np.bincount(owner, gaps, size)
            spreads = np.where(
                scale[series] > 0, [np.sqrt(walk[series] * (time - cells.time[at])), scale[series]], np.nan
            )
        return np.where((at >= 0) & (cells.series[at] == wanted), [y[at], *spreads], np.nan)


def scaled_errors(y: ndarray, guess: ndarray, naive: Repeated) -> ndarray:
    """Their mean is the MASE. It is NaN in the rows that the naive forecast gives no scale."""
    return np.abs(y - guess) / naive.scale
