"""A timeline after later rows, by a Kalman filter that starts from each series' last state.

It takes one time after another, so many small updates give the states of one large one. The tracks' errors are taken as
independent. Each track sees what the coarser ones leave, and counts the finer ones' uncertainty as noise.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from anchornet.data.disclosure import FEW_ROWS
from anchornet.features.rows import Rows
from anchornet.model.problem import Problem
from anchornet.model.stages.drift.observations import Observations
from anchornet.model.stages.drift.process import State, seen_with
from anchornet.model.stages.drift.static import Static
from anchornet.model.stages.drift.timeline import Moments, Strand, Timeline
from anchornet.model.stages.drift.track import Ends, Forecast, Track, among
from anchornet.training.drift import condensing
from anchornet.training.drift.residuals import ROUNDS, Residuals, is_linear, next_step
from anchornet.training.drift.tracks import sizes


def advanced(timeline: Timeline, problem: Problem, rows: Rows, static: Static) -> tuple[Timeline, Moments]:
    """Of rows in time order. Also gives the drift that was forecast for each, from all the earlier times."""
    rows, located = rows.weighted(rows.weight / timeline.weight), timeline.is_located(problem)
    plain = Residuals.of(problem, rows, static, np.zeros((len(rows), len(timeline.strands))), located=located)
    timeline = _with_units(timeline, problem, rows, static, plain[0].value)
    time, unit, series = rows.fields()["time"], timeline.unit(rows, static), timeline.series(rows)
    noise, linear = timeline.noise(rows).numpy(), is_linear(problem, rows)
    strands = [
        [
            _Filter(track, own, time, static.sd / unit, rows.weight / static.sd**2)
            for track, own in zip(strand.tracks, series, strict=True)
        ]
        for strand in timeline.strands
    ]
    forecasts = torch.zeros(2, len(rows), len(strands), dtype=torch.float64)
    for at in map(slice, *zip(*pairwise([0, *np.flatnonzero(np.diff(time)) + 1, len(time)]), strict=True)):
        steps, own_unit = [[own.step(at) for own in filters] for filters in strands], unit[at].numpy()
        for centre, own in enumerate(steps):
            for step in own:
                forecasts[:, at, centre] += torch.stack(timeline.scaled(step.forecast, unit[at]))
        drift = forecasts[0, at].numpy()
        for _ in range(ROUNDS):
            left = (
                [own[at] for own in plain]
                if linear
                else Residuals.of(problem, rows[at], static.rows(at), drift, located=located)
            )
            found = [_corrected(own, each.per(own_unit), noise[at]) for own, each in zip(steps, left, strict=True)]
            fitted = np.column_stack([own_unit * sum(step.at_rows for step in own) for own in found])
            if linear or (move := next_step(fitted - drift, static.rows(at), located=located)) is None:
                break
            drift = drift + move
        for filters, own in zip(strands, found, strict=True):
            for each, step in zip(filters, own, strict=True):
                each.keep(step, time[at.start])
    return replace(timeline, strands=[Strand([own.track() for own in filters]) for filters in strands]), Moments(
        *forecasts
    )


def _with_units(timeline: Timeline, problem: Problem, rows: Rows, static: Static, value: ndarray) -> Timeline:
    """Where a series' unit is its size, a new one takes that from its first row."""
    series, first = np.unique(timeline.series(rows)[-1], return_index=True)
    new = ~among(timeline.finest.last.series, torch.from_numpy(series))[1].numpy()
    if not timeline.proportional or not new.any():
        return timeline
    units = np.r_[timeline.units, np.full(max(series.max() + 1 - len(timeline.units), 0), timeline.new_unit)]
    found = sizes(problem, static, value)[first[new]]
    units[series[new]] = np.where(found > 0, found, timeline.new_unit or 1.0)
    return replace(timeline, units=torch.from_numpy(units))


class _Step(NamedTuple):
    """One track at one time."""

    series: ndarray  # those that have rows then, by their places in the filter
    cell: ndarray  # each row's among them
    late: ndarray  # the series whose state is already past that time, and so stays as it is
    loading: Tensor
    seen: Tensor
    state: State
    forecast: Forecast  # at the rows
    mean: ndarray  # of what is seen of each series
    variance: ndarray
    value: ndarray | float = 0.0  # of their observations, once they are made
    precision: ndarray | float = 0.0

    @property
    def at_rows(self) -> ndarray:
        return self.mean[self.cell]


def _corrected(steps: list[_Step], rows: Residuals, noise: ndarray) -> list[_Step]:
    """The tracks of one centre after the rows' residuals."""
    found, value, together = [], rows.value, np.bincount(steps[-1].cell)[steps[-1].cell]
    for depth, step in enumerate(steps):
        finer, state = steps[depth + 1 :], step.state
        weight = 1 / (noise / rows.precision + together * sum(own.variance[own.cell] for own in finer))
        total = np.bincount(step.cell, weight)
        seen = np.bincount(step.cell, weight * (value - sum(own.at_rows for own in finer))) / total
        precision, pull = ~step.late / (step.variance + 1 / total), (state.covariance @ step.seen[..., None])[..., 0]
        score = precision * (seen - step.mean)
        shrunk = state.covariance - pull[:, :, None] * pull[:, None] * torch.from_numpy(precision)[:, None, None]
        state = State(state.mean + pull * torch.from_numpy(score)[:, None], shrunk)
        found.append(step._replace(state=state, mean=step.mean + step.variance * score, value=seen, precision=total))
        value = value - found[-1].at_rows
    return found


class _Filter:
    """The running states of those series of a track that the rows are in."""

    def __init__(self, track: Track, series: Tensor, time: Tensor, loading: Tensor, weight: Tensor) -> None:
        self.before, self.time, self.loading, self.weight = track, time, loading.numpy(), weight.numpy()
        own, first, self.place = np.unique(series, return_index=True, return_inverse=True)
        self.series, self.seen = torch.from_numpy(own), seen_with(track.terms.at(time))
        self.process, self.state, gaps = track.latest(self.series, time[first], loading[first])
        at, known = among(track.last.series, self.series)
        self.since = torch.where(known, track.last.time[at], time[first] - gaps)
        self.late = track.has_seen(series, time).numpy()
        self.made: list[tuple[ndarray, ...]] = []

    def step(self, at: slice) -> _Step:
        (series, cell), time = np.unique(self.place[at], return_inverse=True), self.time[at.start]
        weight, own = self.weight[at], torch.from_numpy(series)
        loading = torch.from_numpy(np.bincount(cell, weight * self.loading[at]) / np.bincount(cell, weight))
        process, gaps = self.process[own], (time - self.since[own]).clamp_min(0)
        state, seen = process.moved(self.state[own], gaps, loading), self.seen[at.start].expand(len(own), -1)
        mean, variance = state.along(seen)
        if (late := torch.from_numpy(np.bincount(cell, self.late[at]) > 0)).any():
            mean[late], variance[late], *_ = self.before.at(
                self.series[own][late], time.expand(int(late.sum())), loading[late]
            )
        forecast = Forecast(mean[cell], variance[cell], process.gained(gaps)[cell], gaps[cell])
        return _Step(series, cell, late.numpy(), loading, seen, state, forecast, mean.numpy(), variance.numpy())

    def keep(self, step: _Step, time: Tensor) -> None:
        series, new = step.series[~step.late], ~step.late
        self.state.mean[series], self.state.covariance[series] = step.state.mean[new], step.state.covariance[new]
        self.since[series] = time
        precision = step.precision * self.process.noise.numpy()[step.series]
        fields = self.series[step.series], np.full(len(new), time), step.value, precision, step.loading
        self.made.append((*(np.asarray(own)[new] for own in fields), np.bincount(step.cell)[new]))

    def track(self) -> Track:
        """Its past gains the blocks of each series that has enough rows for one."""
        before, last = self.before, self.before.last
        others = ~torch.isin(last.series, self.series)
        pairs = (
            (last.series, self.series),
            (last.time, self.since),
            *zip(vars(last.state).values(), vars(self.state).values(), strict=True),
        )
        series, time, *state = (torch.cat([old[others], new]) for old, new in pairs)
        ends, past = Ends(series[order := series.argsort()], time[order], State(*state)[order]), before.observations
        *fields, rows = map(np.concatenate, zip(*self.made, strict=True))
        made = np.lexsort([fields[1], fields[0]])
        if len(made := made[np.bincount(fields[0], rows, 1)[fields[0][made]] >= FEW_ROWS]):
            seen = Observations(*(torch.from_numpy(own[made]) for own in (*fields, 0 * fields[1])))
            past = past.joined(condensing.in_blocks(replace(before, observations=seen), ends, rows[made]))
        return replace(before, observations=past, ends=ends)
