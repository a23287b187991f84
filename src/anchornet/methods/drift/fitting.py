"""A method's fit to rows in time order, and the timeline of what it leaves.

The networks must not learn the trend, through the calendar or through a column that happens to rise with it. So a
quick pilot finds the trend first, and the method is fitted with that taken out. The passing part stays in its noise.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from anchornet.data.batches import Batch, MemorySource
from anchornet.methods import splits
from anchornet.methods.contract import Method, Posterior
from anchornet.methods.drift import calibration
from anchornet.methods.drift.residuals import Layer, Residuals, Static
from anchornet.methods.drift.timeline import Timeline
from anchornet.methods.drift.track import Track
from anchornet.methods.latent import Spline
from anchornet.methods.problem import Problem
from anchornet.runtime import Runtime

PILOT = Spline(knots=6)
PILOT_WEIGHTS = 400  # about; columns beyond them are left to the method


def fit_in_time(
    method: Method, problem: Problem, rows: Batch, seed: int, runtime: Runtime
) -> tuple[Posterior, Timeline]:
    """Rows that come with folds are training and validation rows. Otherwise the later half stop and calibrate."""
    assert rows.time is not None
    fold = splits.blocks_in_time(rows.time) if rows.fold is None else rows.fold
    later, validating = (fold >= 0) & (fold < splits.BLOCKS // 2), rows.fold is not None
    detrended = replace(rows, fold=fold, drift=torch.from_numpy(_trend(problem, rows, runtime)))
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
    timeline = Timeline.blank(problem, rows, static).learnt(problem, rows, honest, since)
    timeline = calibration.calibrated(timeline, problem, rows[later], Static(honest.z[later], honest.sd[later]))
    return timeline if held_out is None else timeline.observing(problem, rows, static, keep=False)


def _trend(problem: Problem, rows: Batch, runtime: Runtime) -> ndarray:
    """With mean zero, so that a reference stays the average over the training rows."""
    inputs = min(problem.inputs, PILOT_WEIGHTS // (2 * problem.q))
    rows = replace(rows, x=rows.x[:, :inputs], levels=None)
    shapes = range(problem.family.leading, problem.p)
    pilot = replace(
        problem,
        network=None,
        inputs=inputs,
        numeric=[index for index in problem.numeric if index < inputs][: PILOT_WEIGHTS // (2 * PILOT.knots * problem.q)],
        group_level=[index for index in problem.group_level if index < inputs],
        constant=sorted({*problem.constant, *(() if problem.groups else shapes)}),
        components=[name for name in problem.components if name == "additive"],
        levels=[],
        sampled=False,
    )
    static = Static.at(PILOT.fit(pilot, MemorySource(rows), 0, replace(runtime, progress=False)), rows)
    timeline = Timeline.blank(pilot, rows, static).learnt(pilot, rows, static)
    if pilot.components:
        static = static._replace(z=static.z + _reslope(timeline, pilot, rows, static))
        timeline = timeline.learnt(pilot, rows, static)
    trend = timeline.trend(rows, static)
    return trend - np.average(trend, 0, rows.weight)


def _reslope(timeline: Timeline, problem: Problem, rows: Batch, static: Static) -> Tensor:
    """The change of z that generalised least squares makes in the slopes. The pilot took its rows as independent, and
    so gave the trend to any column that goes with it.
    """
    unit, series = timeline.unit(rows, static), timeline.series(rows)
    weighted = rows.weighted(rows.weight / timeline.weight)
    residuals = Residuals.of(problem, weighted, static, timeline.at(rows, static).mean, unit)
    layers, x = [Layer(own, residuals[0].time) for own in series], rows.x.double().numpy()
    change = torch.zeros_like(static.z)
    for centre, (own, strand) in enumerate(zip(residuals, timeline.strands, strict=True)):

        def undrifted(values: ndarray) -> ndarray:
            left = replace(own, value=values)  # noqa: B023
            for layer, track in zip(layers, strand.tracks, strict=True):  # noqa: B023
                seen = layer.observations(left, track.observations.sampling.numpy())
                left = left.less(Track(track.process, seen).fitted[layer.cell])
            return left.value

        scaled = x / unit[:, None]
        left = np.column_stack([undrifted(values) for values in (*scaled.T, own.value)])
        products = scaled.T @ (left * own.precision[:, None]) / timeline.noise
        slopes = np.linalg.solve(products[:, :-1] + np.eye(x.shape[1]), products[:, -1])
        change[:, centre] = torch.from_numpy(x @ slopes)
    return change
