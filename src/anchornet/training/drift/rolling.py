"""Forecasts of a fit's own later rows, each from the observations some time before it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.latent import CHUNK_ROWS
from anchornet.model.stages.drift.process import CORE, Process, State
from anchornet.model.stages.drift.static import Static
from anchornet.model.stages.drift.timeline import Timeline, risen
from anchornet.model.stages.drift.track import INSTANT, Forecast, Track
from anchornet.runtime import lottery
from anchornet.training.drift.prior import LONG
from anchornet.training.drift.residuals import Layer

ENTRIES, ROWS = 2**22, (3_000, 12_000)  # of the states that are kept at the origins; and limits on the rows
# The horizons are these shares of a usual series, which then has 8 to 32 separate forecasts in its later half; but at
# least so many steps, and at most a quarter of it.
SHARES, STEPS, LONGEST = np.array([1 / 64, 1 / 32, 1 / 16]), np.array([2, 4, 8]), 0.25
EARLIER = 30  # times beyond its half, up to two thirds, that a series has before any of its rows is forecast


class Lengths(NamedTuple):
    """Of a usual series."""

    times: float
    span: float
    step: float

    @classmethod
    def of(cls, layer: Layer) -> "Lengths":
        starts = np.diff(layer.series, prepend=-1) != 0
        gaps, ends = np.diff(layer.time, prepend=0.0)[~starts], np.roll(starts, -1)
        spans, times = layer.time[ends] - layer.time[starts], np.bincount(starts.cumsum() - 1)
        return cls(float(np.median(times)), float(np.median(spans)), float(np.median(gaps)) if len(gaps) else 1.0)


def some_series(series: ndarray, time: ndarray, most: int) -> ndarray:
    """About so many rows, as a mask. They are those of whole series, or the latest of long ones."""
    if len(series) <= most:
        return np.ones(len(series), dtype=bool)
    names, series, counts = np.unique(series, return_inverse=True, return_counts=True)
    longest, order = most // min(len(names), 10), lottery(names, 0).argsort()
    latest = np.lexsort([-time, series]).argsort() - (counts.cumsum() - counts)[series] < longest
    return latest & np.isin(series, order[counts[order].clip(max=longest).cumsum() <= most])


class Rolling:
    """The timeline's tracks have all their observations. `later` marks the rows that the fit has not memorised."""

    def __init__(self, timeline: Timeline, rows: Rows, static: Static, later: ndarray) -> None:
        time, series = rows.fields()["time"].numpy(), timeline.series(rows)[-1].numpy()
        layer = Layer(series, time)
        place = np.unique(layer.series, return_inverse=True)[1]
        counts = np.bincount(place)
        rank = np.arange(len(place)) - (counts.cumsum() - counts)[place]
        late = (rank >= np.minimum(2 * counts // 3, counts // 2 + EARLIER)[place])[layer.cell]
        chosen = np.flatnonzero(late & later if (late & later).any() else later)
        size = max(CORE + len(track.terms) for track in timeline.strands[0].tracks)
        self.chosen = chosen[some_series(series[chosen], time[chosen], int(np.clip(ENTRIES // size**2, *ROWS)))]
        self.timeline, self.rows, self.static = timeline, rows[self.chosen], static.rows(torch.from_numpy(self.chosen))
        self.time, self.unit = self.rows.fields()["time"], timeline.unit(self.rows, self.static)
        lengths = Lengths.of(layer)
        _, span, step = lengths if lengths.times >= LONG else Lengths.of(Layer(0 * series, time))
        steps = np.maximum(SHARES * span / step, STEPS).clip(max=LONGEST * span / step).round().clip(1)
        self.step = step
        self.horizons: list[float] = (np.unique(steps) * step).tolist()

    def before(self, horizon: float) -> Tensor:
        """Origins at this distance from each row; with 0, just before it."""
        return self.time - horizon + (INSTANT if horizon else -INSTANT)

    def tiled(self, horizon: float) -> Tensor:
        """Origins this far apart, the last of which is one horizon before the last row."""
        end = self.time.max()
        return end - horizon * (1 + ((end - self.time + INSTANT) / horizon).floor()) + INSTANT

    def forecasts(self, origin: Tensor, centre: int = 0) -> list[Forecast]:
        """Each track's, in its own unit."""
        return [own.forecast(origin) for own in self._tracks[centre]]

    def mean(self, origin: Tensor) -> ndarray:
        return (self.unit * sum(own.mean for own in self.forecasts(origin))).numpy()

    def of_means(self, origin: Tensor, stretches: Layer, horizon: float, ramp: list[float]) -> tuple[ndarray, ndarray]:
        """The variance of the drift's mean over each stretch, and the part of that which the far factor widens."""
        variance, gained = np.sum([own.of_means(origin, stretches, horizon, ramp) for own in self._tracks[0]], 0)
        squares = stretches.total(self.unit.numpy() ** 2) / np.bincount(stretches.cell)
        return squares * variance, squares * gained

    @cached_property
    def _tracks(self) -> list[list["_Origins"]]:
        series, loading, reach = self.timeline.series(self.rows), self.static.sd / self.unit, self.horizons[-1]
        return [
            [_Origins(track, own, self.time, loading, reach) for track, own in zip(strand.tracks, series, strict=True)]
            for strand in self.timeline.strands
        ]


class _Origins:
    """A track's states at every origin within `reach` of some rows."""

    def __init__(self, track: Track, series: Tensor, time: Tensor, loading: Tensor, reach: float) -> None:
        self.series, self.time, self.loading, self.terms = series, time, loading, track.terms.at(time)
        self.process = track.process[track.places(series)]
        self.seen = seen = track.observations[np.isin(track.observations.series, series)]
        first, last = (seen.up_to(series, own).numpy() for own in (time - reach - INSTANT, time))
        opened, closed = (np.bincount(own, minlength=len(seen) + 1) for own in ((first - 1).clip(0), last))
        kept = np.cumsum(opened - closed)[:-1] > 0
        self.slots = torch.from_numpy((kept.cumsum() - 1).clip(0))
        self.states = Track(track.process, seen, track.own, track.terms).filter(kept=kept).states

    def _at(self, origin: Tensor, rows: Tensor) -> tuple[Process, State, Tensor]:
        """As `Track.latest`."""
        series, time, process = self.series[rows], self.time[rows], self.process[rows]
        at, known = self.seen.is_of(self.seen.up_to(series, origin[rows]) - 1, series)
        state = self.states[self.slots[at]].or_else(known, process.initial(self.loading[rows]))
        return process, state, torch.where(known, time - self.seen.time[at], 0.0)

    def forecast(self, origin: Tensor) -> Forecast:
        def of_rows(rows: Tensor) -> Forecast:
            process, state, gaps = self._at(origin, rows)
            return Forecast(
                *process.ahead(state, self.terms[rows], gaps, self.loading[rows]), process.gained(gaps), gaps
            )

        return Forecast(*map(torch.cat, zip(*map(of_rows, torch.arange(len(origin)).split(CHUNK_ROWS)), strict=True)))

    def of_means(self, origin: Tensor, stretches: Layer, horizon: float, ramp: list[float]) -> ndarray:
        """The state's own error counts exactly, and the shocks after it as if the rows were evenly spread."""
        count, process = np.bincount(stretches.cell), self.process
        first = torch.from_numpy(np.unique(stretches.cell, return_index=True)[1])
        _, state, gaps = self._at(origin, first)
        gaps = (self.time + (gaps - self.time[first])[stretches.cell]).clamp_min(0)

        def mean(values: Tensor) -> ndarray:
            return stretches.total(values.numpy()) / count

        seen = np.column_stack([*map(mean, process.seen_after(self.terms, gaps).T)])
        memories = horizon / process.memory[first].numpy()
        kept = np.maximum(2 * (memories + np.expm1(-memories)) / memories**2, 1 / count)  # of an AR(1)'s variance
        gained, widened = (
            mean(process.gained(gaps) * own) * (2 * count + 1) / (3 * count) for own in (1, risen(gaps, ramp))
        )
        shocks = (
            gained + kept * mean(process.passed(gaps, self.loading)) + mean(process.wandered(self.terms, gaps)) / count
        )
        return np.stack([state.along(torch.from_numpy(seen))[1].numpy() + shocks, widened])
