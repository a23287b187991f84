"""What the drift leaves of the rows' noise, and how wide forecasts of the later rows had to be."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy  # which loads its parts only when they are used
import torch
from numpy import ndarray
from scipy import special
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.problem import Problem
from anchornet.model.stages.drift.static import Static, information
from anchornet.model.stages.drift.timeline import Timeline
from anchornet.training.stages.drift.residuals import Layer, Residuals, is_dispersed

ROWS = 20_000
LEVEL = 0.9  # of the intervals that are made to cover
SHIFTS = np.linspace(-6, 6, 25)  # of a spread on its link, between which it is interpolated
JUST_BEFORE = 1e-12  # of the training span: less than any gap between two times
NEAR_ROWS = 50  # that "no change" is worth, as in the ensemble's own covering
HORIZONS = (1 / 64, 1 / 32, 1 / 16)  # of the training span: the later half has 8 to 32 separate forecasts that long
NEAR = (0.5, 2.0)  # a guard on that factor
FAR = (1.0, 3.0)  # it never narrows: the fit has seen the rows after each of these forecasts, which flatters them


def calibrated(timeline: Timeline, problem: Problem, rows: Rows, static: Static) -> Timeline:
    """From later rows, which `static` should not have memorised."""
    assert rows.time is not None
    some = rows.time.argsort(stable=True)[-ROWS:].numpy()  # the latest, since totals need their neighbours
    rows, static = rows[some], Static(static.z[some], static.sd[some])
    if problem.family.located:
        timeline = _Forecasts(timeline, problem, rows, static).covering()
    if not is_dispersed(problem):
        return timeline
    return replace(timeline, shifts=_shifts(problem, rows, static.z, timeline.noise * timeline.near**2))


def _shifts(problem: Problem, rows: Rows, z: Tensor, noise: float) -> Tensor:
    """Of the spreads, so that the inverse of the information about the centre is multiplied by `noise`, or nearly."""
    moved, rows, z = problem.spreads.double(), rows[:: -(-len(rows) // 100)], z[:: -(-len(rows) // 100)]
    if problem.family.located:
        return moved * np.log(noise) / 2
    logs = torch.stack([information(problem, z + float(shift) * moved, rows)[:, 0].log().mean() for shift in SHIFTS])
    misses = (logs[len(SHIFTS) // 2] - logs - np.log(noise)).numpy()
    fine = np.linspace(SHIFTS[0], SHIFTS[-1], 1_201)
    cost = np.abs(np.interp(fine, SHIFTS, misses)) + 0.01 * np.abs(fine)  # where the information levels off, stop there
    return moved * float(fine[cost.argmin()])


class Errors(NamedTuple):
    value: ndarray
    variance: ndarray
    gained: ndarray  # the part of that which the levels gained after the origin, and the far factor widens

    @classmethod
    def joined(cls, parts: list["Errors"]) -> "Errors":
        return cls(*np.hstack(parts))

    def standardised(self, far: float) -> ndarray:
        return np.abs(self.value) / np.sqrt(self.variance + (far**2 - 1) * self.gained)

    def quantile(self, far: float) -> float:
        return float(np.quantile(self.standardised(far), LEVEL))

    def rms(self, far: float) -> float:
        """For errors that are too few to show a quantile."""
        return float(np.sqrt(np.mean(self.standardised(far) ** 2)))


class _Forecasts:
    """Of each row from the observations some time before it. The likelihood fits variances one step ahead, which suits
    neither heavy tails nor long horizons where the process is not quite right.
    """

    def __init__(self, timeline: Timeline, problem: Problem, rows: Rows, static: Static) -> None:
        assert rows.time is not None
        self.timeline, self.rows, self.static, self.time = timeline, rows, static, rows.time.numpy()
        self.unit, drift = timeline.unit(rows, static), timeline.at(rows, static).mean
        self.value = self.unit * Residuals.of(problem, rows, static, drift, self.unit)[0].value

    def covering(self) -> Timeline:
        first = self.ahead(self.time - JUST_BEFORE)
        near = _shrunk(first.quantile(1.0) / _REACH, len(self.time), NEAR_ROWS, NEAR)
        rows = Errors.joined([self.ahead(self.time - horizon) for horizon in HORIZONS])
        totals = Errors.joined([self.totals(horizon) for horizon in HORIZONS])
        far = max(_solved(lambda far: rows.quantile(far) / _REACH - near), _solved(lambda far: totals.rms(far) - near))
        forecasts = float(np.ptp(self.time) / np.median(HORIZONS))
        return replace(self.timeline, near=near, far=min(far * _unsure(forecasts), FAR[1]))

    def ahead(self, origin: ndarray) -> Errors:
        return self._parts(origin)[0]

    def totals(self, horizon: float) -> Errors:
        """Of each series' mean over stretches this long. Slow errors hardly show in single rows, but decide these."""
        origin = self.time.max() - horizon * (1 + (self.time.max() - self.time) // horizon)
        (error, _, gained), lasting, fading = self._parts(origin)
        stretches = Layer(self.timeline.series(self.rows)[-1], origin)
        count = stretches.total(np.ones(len(error)))
        error, gained, lasting = (stretches.total(own) / count for own in (error, gained, lasting))
        variance = lasting - gained / 3  # a walk's mean has two thirds of its rows' mean variance
        for memory, own in fading:
            kept = np.maximum(_kept_in_mean(horizon / memory), 1 / count)
            variance = variance + kept * stretches.total(own) / count
        return Errors(error, variance, 2 * gained / 3)

    def _parts(self, origin: ndarray) -> tuple[Errors, ndarray, list[tuple[float, ndarray]]]:
        """Each row's errors. Also the variance of their levels, and those of the other parts with their memories."""
        timeline, unit, time = self.timeline, self.unit, self.time
        error, variance = self.value, timeline.noise * self.static.sd**2
        gained, lasting, fading = np.zeros(len(time)), np.zeros(len(time)), [(JUST_BEFORE, variance)]
        for track, series in zip(timeline.strands[0].tracks, timeline.series(self.rows), strict=True):
            state = track.forecast(series, time, origin, self.static.sd / unit)
            error, variance = error - unit * state.total, variance + unit**2 * state.variance
            gained = gained + unit**2 * track.gained(series, time, origin)
            lasting = lasting + unit**2 * state.covariance[:, 0, 0]
            fading.append((track.process.memory, unit**2 * state.covariance[:, 2, 2]))
        return Errors(error, variance, gained), lasting, fading


def _kept_in_mean(memories: float) -> float:
    """The share of an AR(1)'s variance that is left in its mean over so many memories."""
    return 2 * (memories + math.expm1(-memories)) / memories**2


def _solved(excess: Callable[[float], float]) -> float:
    """The far factor at which an excess of the errors over their sds vanishes."""
    low, high = FAR
    return low if excess(low) < 0 else high if excess(high) > 0 else scipy.optimize.brentq(excess, low, high, xtol=0.01)


_REACH = float(special.ndtri((1 + LEVEL) / 2))


def _unsure(forecasts: float) -> float:
    """How much wider an interval must be when its sd is estimated from so few errors: Student's t over the normal."""
    return float(special.stdtrit(max(forecasts, 1.0), (1 + LEVEL) / 2)) / _REACH


def _shrunk(factor: float, evidence: float, prior: float, bounds: tuple[float, float]) -> float:
    return float(np.clip(factor, *bounds) ** (evidence / (evidence + prior)))
