"""A method's fit to rows in time order, and the timeline of what it leaves.

The networks must not learn the trend, through the calendar or through a column that happens to rise with it. So a
quick pilot finds the trend first, and the method is fitted with that taken out. The passing part stays in its noise.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from anchornet.data.batches import Batch, MemorySource
from anchornet.families import resolve
from anchornet.methods import splits
from anchornet.methods.contract import Method, Posterior
from anchornet.methods.drift import calibration
from anchornet.methods.drift.residuals import Static
from anchornet.methods.drift.scoring import Learning, Observing
from anchornet.methods.drift.slopes import Slopes
from anchornet.methods.drift.timeline import Timeline
from anchornet.methods.latent import Spline
from anchornet.methods.problem import Problem
from anchornet.runtime import Runtime

PILOT = Spline(knots=6)
PILOTS = 2
SLOPE_ROUNDS, SETTLED = 3, 0.1  # of slopes and variances in turn, until the slopes move z by this many sds
PILOT_WEIGHTS = 400  # about; columns beyond them are left to the method


def fit_in_time(
    method: Method, problem: Problem, rows: Batch, seed: int, runtime: Runtime
) -> tuple[Posterior, Timeline]:
    """Rows that come with folds are training and validation rows. Otherwise the later half stop and calibrate."""
    assert rows.time is not None
    fold = splits.blocks_in_time(rows.time) if rows.fold is None else rows.fold
    later, validating = (fold >= 0) & (fold < splits.BLOCKS // 2), rows.fold is not None
    detrended = replace(rows, fold=fold, drift=_trend(problem, rows, runtime))
    source = MemorySource(detrended[~later] if validating and not method.stops_early else detrended)
    posterior = method.fit(problem, source, seed, runtime)
    return posterior, timeline_of(posterior, rows, later, method.held_out(posterior, source, seed))


def timeline_of(posterior: Posterior, rows: Batch, later: Tensor, held_out: Tensor | None) -> Timeline:
    """The process is learnt from `held_out` z where there is any. The state then follows the fit that will predict."""
    assert rows.time is not None
    problem, static, since = posterior.problem, Static.at(posterior, rows), 0.0
    honest = static
    if held_out is not None:
        shapes = slice(problem.family.leading, problem.p)
        held_out[:, shapes] = static.z[:, shapes]
        honest, since = static._replace(z=held_out), min(float(rows.time[later].min()), 0.5)
    timeline = Learning(Timeline.blank(problem, rows, static), problem, rows, honest, since).run()
    timeline = calibration.calibrated(timeline, problem, rows[later], Static(honest.z[later], honest.sd[later]))
    if held_out is not None:
        timeline = Observing(timeline, problem, rows, static).run()
    return replace(timeline, slope_error=Slopes.of(timeline, problem, rows, static).error).condensed(rows)


def _trend(problem: Problem, rows: Batch, runtime: Runtime) -> Tensor:
    """With mean zero, so that a reference stays the average over the training rows.

    Where the drift moves the pilot's slopes, its bends will have taken some of the trend too, and it is fitted again.
    """
    pilot, quiet = _pilot(problem), replace(runtime, progress=False)
    rows, trend = replace(rows, x=rows.x[:, : pilot.inputs], levels=None), None
    for _ in range(PILOTS):
        static = Static.at(PILOT.fit(pilot, MemorySource(replace(rows, drift=trend)), 0, quiet), rows)
        timeline, moved = Learning(Timeline.blank(pilot, rows, static), pilot, rows, static).run(), False
        for _ in range(SLOPE_ROUNDS if pilot.components else 0):
            change = Slopes.of(timeline, pilot, rows, static).change
            moves = rows.x[:, : change.shape[1]].double() @ change.T
            if np.sqrt(np.mean((moves.numpy() / static.sd[:, None]) ** 2)) < SETTLED:
                break
            static.z[:, : len(change)] += moves
            timeline, moved = Learning(timeline, pilot, rows, static).run(), True
        levels = timeline.trend(rows, static)
        trend = torch.from_numpy(levels - np.average(levels, 0, rows.weight))
        if not moved:
            break
    assert trend is not None
    return trend


def _pilot(problem: Problem) -> Problem:
    """Additive, and of a bounded size. Series of different sizes need their own noise; a single one has a constant."""
    if problem.family.swaps_roles:  # a mixture would make components of a trend's low and high stretches
        origin, unit = [problem.origin[0], math.log(problem.unit[0])], [problem.unit[0], 1.0]
        constant = [0] if 0 in problem.constant else []
        problem = replace(problem, family=resolve("normal"), origin=origin, unit=unit, constant=constant)
    inputs, shapes = min(problem.inputs, PILOT_WEIGHTS // (2 * problem.q)), range(problem.family.leading, problem.p)
    bent = PILOT_WEIGHTS // (2 * PILOT.knots * problem.q)
    return replace(
        problem,
        network=None,
        inputs=inputs,
        numeric=[index for index in problem.numeric if index < inputs][:bent],
        group_level=[index for index in problem.group_level if index < inputs],
        constant=sorted({*problem.constant, *(() if problem.groups else shapes)}),
        components=[name for name in problem.components if name == "additive"],
        levels=[],
        sampled=False,
    )
