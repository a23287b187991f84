"""What the drift leaves of the rows' noise, and how wide forecasts of the later rows had to be."""

from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray
from scipy import optimize, special
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.drift.residuals import Residuals, Static, information
from anchornet.methods.drift.timeline import Timeline, is_dispersed, variance_along
from anchornet.methods.problem import Problem

ROWS = 4_000
LEVEL = 0.9  # of the intervals that are made to cover
SHIFTS = np.linspace(-6, 6, 25)  # of a spread on its link, between which it is interpolated
NEAR_ROWS = 50  # that "no change" is worth, as in the ensemble's own covering
HORIZONS = (1 / 64, 1 / 32, 1 / 16)  # of the training span: the later half has 8 to 32 separate forecasts that long
FAR_FORECASTS = 5  # that "no change" is worth there
NEAR = (0.5, 2.0)  # a guard on that factor
FAR = (0.8, 2.0)  # a few calm years are no reason to expect much less drift than the likelihood found


def calibrated(timeline: Timeline, problem: Problem, rows: Batch, static: Static) -> Timeline:
    """From later rows, which `static` should not have memorised."""
    some = slice(None, None, -(-len(rows) // ROWS))
    rows, static = rows[some], Static(static.z[some], static.sd[some])
    if problem.family.located:
        timeline = _Forecasts(timeline, problem, rows, static).covering()
    if not is_dispersed(problem):
        return timeline
    return replace(timeline, shifts=_shifts(problem, rows, static.z, timeline.noise * timeline.near**2))


def _shifts(problem: Problem, rows: Batch, z: Tensor, noise: float) -> Tensor:
    """Of the spreads, so that the inverse of the information about the centre is multiplied by `noise`, or nearly."""
    moved, rows, z = problem.spreads.double(), rows[:: -(-len(rows) // 100)], z[:: -(-len(rows) // 100)]
    if problem.family.located:
        return moved * np.log(noise) / 2
    logs = torch.stack([information(problem, z + float(shift) * moved, rows)[:, 0].log().mean() for shift in SHIFTS])
    misses = (logs[len(SHIFTS) // 2] - logs - np.log(noise)).numpy()
    fine = np.linspace(SHIFTS[0], SHIFTS[-1], 1_201)
    cost = np.abs(np.interp(fine, SHIFTS, misses)) + 0.01 * np.abs(fine)  # where the information levels off, stop there
    return moved * float(fine[cost.argmin()])


class _Forecasts:
    """Of each row from the observations some time before it. The likelihood fits variances one step ahead, which suits
    neither heavy tails nor long horizons where the process is not quite right.
    """

    def __init__(self, timeline: Timeline, problem: Problem, rows: Batch, static: Static) -> None:
        self.timeline, self.rows, self.static = timeline, rows, static
        unit, drift = timeline.unit(rows, static), timeline.at(rows, static).mean
        self.value = unit * Residuals.of(problem, rows, static, drift, unit)[0].value

    def covering(self) -> Timeline:
        errors, variances, _ = self.ahead(np.finfo(float).eps * 4)
        near = _shrunk(np.quantile(errors / np.sqrt(variances), LEVEL) / _REACH, len(errors), NEAR_ROWS, NEAR)
        errors, variances, gained = np.hstack([self.ahead(horizon) for horizon in HORIZONS])

        def excess(far: float) -> float:
            return float(np.quantile(errors / np.sqrt(variances + (far**2 - 1) * gained), LEVEL)) - near * _REACH

        low, high = FAR
        far = low if excess(low) < 0 else high if excess(high) > 0 else optimize.brentq(excess, low, high, xtol=0.01)
        assert self.rows.time is not None
        forecasts = float(np.ptp(self.rows.time.numpy())) / np.median(HORIZONS)
        return replace(self.timeline, near=near, far=_shrunk(far, forecasts, FAR_FORECASTS, FAR))

    def ahead(self, horizon: float) -> ndarray:
        """Each row's absolute error, its variance, and the part of that which the levels gained over the horizon."""
        timeline, rows = self.timeline, self.rows
        assert rows.time is not None
        time, seen = rows.time.numpy(), timeline.seen(rows, self.static)
        error, variance, gained = self.value, timeline.noise * self.static.sd**2, np.zeros(len(rows))
        for track, series in zip(timeline.strands[0].tracks, timeline.series(rows), strict=True):
            mean, covariance = track.forecast(series, time, time - horizon)
            error, variance = error - (seen * mean).sum(1), variance + variance_along(seen, covariance)
            gained = gained + track.gained(series, time, time - horizon) * seen[:, 0] ** 2
        return np.stack([np.abs(error), variance, gained])


_REACH = float(special.ndtri((1 + LEVEL) / 2))


def _shrunk(factor: float, evidence: float, prior: float, bounds: tuple[float, float]) -> float:
    return float(np.clip(factor, *bounds) ** (evidence / (evidence + prior)))
