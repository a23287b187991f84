"""A method's fit to rows in time order, and the timeline of what it leaves.

The networks must not learn the trend, through the calendar or through a column that happens to rise with it. So a
quick pilot finds the trend first, and the method is fitted with that taken out. The passing part stays in its noise.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.features.sources import MemorySource
from anchornet.model.model import Model
from anchornet.model.predictor import Predictor
from anchornet.model.problem import Problem
from anchornet.model.stages.drift.stage import Drift
from anchornet.model.stages.drift.static import Static
from anchornet.model.stages.drift.timeline import Strand, Timeline
from anchornet.runtime import Runtime
from anchornet.training.folds.stopping import TIME_BLOCKS, blocks_in_time
from anchornet.training.methods.latent import Spline
from anchornet.training.stages.drift import calibration
from anchornet.training.stages.drift.condensing import condensed_timeline
from anchornet.training.stages.drift.residuals import is_dispersed
from anchornet.training.stages.drift.slopes import Slopes
from anchornet.training.stages.drift.tracks import Learning, Observing
from anchornet.training.stages.training import Training

PILOT_KNOTS = 6
PILOT = Spline(knots=PILOT_KNOTS)
PILOTS = 2
SLOPE_ROUNDS, SETTLED = 3, 0.1  # of slopes and variances in turn, until the slopes move z by this many sds
PILOT_WEIGHTS = 400  # about; columns beyond them are left to the method


def detrended(problem: Problem, rows: Rows, runtime: Runtime) -> Rows:
    """Rows that come with folds are training and validation rows. Otherwise the later half stop and calibrate."""
    assert rows.time is not None
    fold = blocks_in_time(rows.time) if rows.fold is None else rows.fold
    return replace(rows, fold=fold, drift=_trend(problem, rows, runtime))


def learn_drift(model: Model, training: Training) -> Drift | None:
    rows, method = training.source.sample, training.method
    if rows.time is None or rows.fold is None:
        return None
    later, held_out = (rows.fold >= 0) & (rows.fold < TIME_BLOCKS // 2), None
    if method.stops_early or training.prepared.validation is None:  # or else the later rows are unseen as it is
        held_out = method.held_out(model.predictor, training.source, later, model.spec.seed, training.runtime)
    return Drift(timeline_of(model.predictor, replace(rows, drift=None), later, held_out))


def timeline_of(predictor: Predictor, rows: Rows, later: Tensor, held_out: Tensor | None) -> Timeline:
    """The process is learnt from `held_out` z where there is any. The state then follows the fit that will predict."""
    assert rows.time is not None
    problem, static, since = predictor.problem, Static.at(predictor, rows), 0.0
    honest = static
    if held_out is not None:
        shapes = slice(problem.family.leading, problem.p)
        held_out[:, shapes] = static.z[:, shapes]
        honest, since = static._replace(z=held_out), min(float(rows.time[later].min()), 0.5)
    timeline = Learning(blank_timeline(problem, rows, static), problem, rows, honest, since).run()
    timeline = calibration.calibrated(timeline, problem, rows[later], Static(honest.z[later], honest.sd[later]))
    if held_out is not None:
        timeline = Observing(timeline, problem, rows, static).run()
    return condensed_timeline(replace(timeline, slope_error=Slopes.of(timeline, problem, rows, static).error), rows)


def _trend(problem: Problem, rows: Rows, runtime: Runtime) -> Tensor:
    """With mean zero, so that a reference stays the average over the training rows.

    Where the drift moves the pilot's slopes, its bends will have taken some of the trend too, and it is fitted again.
    """
    pilot, quiet = _pilot(problem), replace(runtime, progress=False)
    rows, trend = replace(rows, x=rows.x[:, : pilot.inputs], levels=None), None
    for _ in range(PILOTS):
        static = Static.at(PILOT.fit(pilot, MemorySource(replace(rows, drift=trend)), 0, quiet), rows)
        timeline, moved = Learning(blank_timeline(pilot, rows, static), pilot, rows, static).run(), False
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
    problem = problem.unmixed  # a mixture would make components of a trend's low and high stretches
    inputs, shapes = min(problem.inputs, PILOT_WEIGHTS // (2 * problem.q)), range(problem.family.leading, problem.p)
    bent = PILOT_WEIGHTS // (2 * PILOT_KNOTS * problem.q)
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


def blank_timeline(problem: Problem, rows: Rows, static: Static) -> Timeline:
    """Where the noise has a free scale, weights say only how the rows compare."""
    order = sorted(range(len(problem.factors)), key=lambda at: len(problem.factors[at]))
    finest = np.zeros(len(rows), dtype=np.int64) if rows.group is None else rows.group[:, order[-1]].numpy()
    size = max(problem.groups, 1)
    logs = np.bincount(finest, np.log(static.sd), size) / np.bincount(finest, minlength=size).clip(1)
    return Timeline(
        strands=[Strand([]) for _ in range(problem.family.leading)],
        order=order,
        units=torch.from_numpy(np.exp(logs)),
        weight=float(rows.weight.mean()) if is_dispersed(problem) else 1.0,
        shifts=torch.zeros(problem.q, dtype=torch.float64),
    )
