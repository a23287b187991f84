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

from anchornet.data.disclosure import FEW_ROWS
from anchornet.features.rows import Rows
from anchornet.model.problem import Problem
from anchornet.model.stages.drift.static import Static
from anchornet.model.stages.drift.timeline import Timeline
from anchornet.model.stages.drift.track import Ends, Observations, State, Track
from anchornet.training.stages.drift import condensing
from anchornet.training.stages.drift.residuals import Residuals
from anchornet.training.stages.drift.tracks import LONGEST_STEP, ROUNDS, SETTLED


def advanced(timeline: Timeline, problem: Problem, rows: Rows, static: Static) -> Timeline:
    assert rows.time is not None
    order = rows.time.argsort(stable=True).numpy()
    rows, static = rows.weighted(rows.weight / timeline.weight)[order], Static(static.z[order], static.sd[order])
    time, unit, series = rows.fields()["time"].numpy(), timeline.unit(rows, static), timeline.series(rows)
    loading, weight = static.sd / unit, rows.weight.numpy() / static.sd**2
    strands = [
        [_Filter(track, own, time, loading, weight) for track, own in zip(strand.tracks, series, strict=True)]
        for strand in timeline.strands
    ]
    # A normal's residuals do not depend on the drift about which they are taken.
    is_linear = problem.family.latent.name == "normal" and not problem.family.heaps and rows.censored is None
    fixed = Residuals.of(problem, rows, static, np.zeros((len(rows), 1)), unit)[0] if is_linear else None
    for at in map(slice, *zip(*pairwise([0, *np.flatnonzero(np.diff(time)) + 1, len(time)]), strict=True)):
        steps = [[own.step(at) for own in filters] for filters in strands]
        if fixed is None:
            found = _by_scoring(steps, problem, rows[at], Static(static.z[at], static.sd[at]), unit[at])
        else:
            found = [_corrected(steps[0], fixed.value[at], fixed.precision[at])]
        for filters, own in zip(strands, found, strict=True):
            for each, step in zip(filters, own, strict=True):
                each.keep(step, time[at.start])
    found_strands = zip(timeline.strands, strands, strict=True)
    return replace(
        timeline, strands=[replace(own, tracks=[each.track() for each in filters]) for own, filters in found_strands]
    )


class _Step(NamedTuple):
    """One track at one time."""

    series: ndarray  # those that have rows then, by their places in the filter
    cell: ndarray  # each row's among them
    late: ndarray  # the series whose state is already past that time, and so stays as it is
    loading: ndarray
    noise: float
    state: State
    value: ndarray | float = 0.0  # of their observations, once they are made
    precision: ndarray | float = 0.0

    @property
    def at_rows(self) -> ndarray:
        return self.state.total[self.cell]


def _corrected(steps: list[_Step], value: ndarray, precision: ndarray) -> list[_Step]:
    """The tracks of one centre after the rows' residuals."""
    found, together = [], np.bincount(steps[-1].cell)[steps[-1].cell]
    for depth, step in enumerate(steps):
        finer, (mean, covariance) = steps[depth + 1 :], step.state
        unsure = sum(own.state.variance[own.cell] for own in finer)
        weight = 1 / (1 / precision + together * unsure / step.noise)
        total = np.bincount(step.cell, weight)
        seen = np.bincount(step.cell, weight * (value - sum(own.at_rows for own in finer))) / total
        variance = step.state.variance + step.noise / total
        gain = covariance[:, :, ::2].sum(2) * (~step.late / variance)[:, None]
        mean = mean + gain * (seen - step.state.total)[:, None]
        state = State(mean, covariance - gain[:, :, None] * gain[:, None] * variance[:, None, None])
        found.append(step._replace(state=state, value=seen, precision=total))
        value = value - found[-1].at_rows
    return found


def _by_scoring(
    steps: list[list[_Step]], problem: Problem, rows: Rows, static: Static, unit: ndarray
) -> list[list[_Step]]:
    def drift_of(found: list[list[_Step]]) -> ndarray:
        return np.column_stack([unit * sum(step.at_rows for step in own) for own in found])

    drift = drift_of(steps)
    for _ in range(ROUNDS):
        residuals = Residuals.of(problem, rows, static, drift, unit)
        found = [_corrected(own, left.value, left.precision) for own, left in zip(steps, residuals, strict=True)]
        move = drift_of(found) - drift
        if not problem.family.located:
            move = move.clip(-LONGEST_STEP, LONGEST_STEP) / min(len(steps), 2)
        if np.sqrt(np.mean((move / static.sd[:, None]) ** 2)) < SETTLED:
            break
        drift = drift + move
    return found


class _Filter:
    """The running states of those series of a track that the rows are in."""

    def __init__(self, track: Track, series: ndarray, time: ndarray, loading: ndarray, weight: ndarray) -> None:
        self.before, self.ends = track, track.ends or condensing.ends_of(track)
        self.time, self.loading, self.weight = time, loading, weight
        self.series, first, self.place = np.unique(series, return_index=True, return_inverse=True)
        at = np.searchsorted(self.ends.series.numpy(), self.series).clip(max=len(self.ends.series) - 1)
        known = self.ends.series.numpy()[at] == self.series
        self.mean = np.where(known[:, None], self.ends.mean.numpy()[at], 0.0)
        self.covariance = np.where(
            known[:, None, None], self.ends.covariance.numpy()[at], track.process.initial(loading[first])
        )
        self.since = np.where(known, self.ends.time.numpy()[at], np.minimum(time[first], 1.0))  # as in `Track.forecast`
        self.late = self.ends.cover(series, time)
        self.made: list[tuple[ndarray, ...]] = []

    def step(self, at: slice) -> _Step:
        (series, cell), time = np.unique(self.place[at], return_inverse=True), self.time[at.start]
        loading = np.bincount(cell, (self.weight[at] * self.loading[at])) / np.bincount(cell, self.weight[at])
        process, late = self.before.process, np.bincount(cell, self.late[at]) > 0
        moves = process.over((time - self.since[series]).clip(0), loading)
        state = State(self.mean[series], self.covariance[series]).moved(*moves)
        if late.any():
            past = self.before.state(self.series[series[late]], np.full(late.sum(), time), loading[late])
            state.mean[late], state.covariance[late] = past
        return _Step(series, cell, late, loading, process.noise, state)

    def keep(self, step: _Step, time: float) -> None:
        series, new = step.series[~step.late], ~step.late
        self.mean[series], self.covariance[series] = step.state.mean[new], step.state.covariance[new]
        self.since[series] = time
        fields = self.series[step.series], np.full(len(new), time), step.value, step.precision, step.loading
        self.made.append((*(np.asarray(own)[new] for own in fields), np.bincount(step.cell)[new]))

    def track(self) -> Track:
        """Its past gains the blocks of each series that has enough rows for one."""
        process, earlier, ends = self.before.process, self.before.observations, self.ends
        series, time, *rest, rows = map(np.concatenate, zip(*self.made, strict=True))
        order = np.lexsort([time, series])
        order = order[np.bincount(series, rows, 1)[series[order]] >= FEW_ROWS]
        past = earlier[(earlier.precision > condensing.SILENT).numpy()]
        if len(order):
            made = Observations(*(torch.from_numpy(own[order]) for own in (series, time, *rest, 0 * time)))
            past = past.joined(condensing.in_blocks(Track(process, made), rows[order]))
        others = ~np.isin(ends.series, self.series)
        own = self.series, self.since, self.mean, self.covariance
        both = [np.concatenate([old.numpy()[others], new]) for old, new in zip(vars(ends).values(), own, strict=True)]
        return condensing.marked(process, past, Ends(*(torch.from_numpy(part[both[0].argsort()]) for part in both)))
