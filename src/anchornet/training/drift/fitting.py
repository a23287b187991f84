"""A method's fit to rows in time order, and the timeline of what it leaves.

The networks must not learn the trend, through the calendar or through a column that happens to rise with it. So a
quick pilot finds the trend first, and the method is fitted with that taken out. The passing part stays in its noise.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from anchornet.features.clock import Clock
from anchornet.features.rows import Rows
from anchornet.features.sources import MemorySource
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.latent import LatentGaussian, marginals_of
from anchornet.model.predictor import Predictor
from anchornet.model.problem import Problem
from anchornet.model.stages.drift.process import CORE
from anchornet.model.stages.drift.static import Static, information
from anchornet.model.stages.drift.timeline import Moments, Timeline, padded
from anchornet.model.stages.drift.track import INSTANT
from anchornet.runtime import Runtime, lottery
from anchornet.training.drift import forms, tracks
from anchornet.training.drift.calibration import Calibration, with_shifts
from anchornet.training.drift.condensing import condensed_timeline
from anchornet.training.drift.naive import Naive, Repeated
from anchornet.training.drift.residuals import Layer, is_linear, is_located
from anchornet.training.drift.rolling import Rolling, some_series
from anchornet.training.drift.slopes import Slopes
from anchornet.training.drift.tracks import Learnt, Panel
from anchornet.training.folds.stopping import blocks_in_time
from anchornet.training.methods.latent import Spline

PILOT_KNOTS = 6
PILOT = Spline(knots=PILOT_KNOTS)
PILOTS = 2
SLOPE_ROUNDS, SETTLED = 3, 0.1  # of slopes and variances in turn, until the slopes move z by this many sds
PILOT_WEIGHTS = 400  # about; columns beyond them are left to the method
TRIAL_ROWS, SCORED_ROWS = 3_000, 1_000  # that a family is tried on; and the later rows whose forecasts are scored


class Forecasts(NamedTuple):
    """Of some of a fit's later rows, from origins one `horizon` apart. A row's unit is its series and origin."""

    predictive: Predictive
    rows: Rows
    naive: Repeated
    horizon: float  # in training spans


def detrended(problem: Problem, rows: Rows, clock: Clock) -> Rows:
    """Rows that come with folds are training and validation rows. Otherwise the later half stop and calibrate."""
    assert rows.time is not None
    rows = replace(rows, fold=blocks_in_time(rows.time) if rows.fold is None else rows.fold)
    return rows if _is_bare(problem, rows) else replace(rows, drift=_trend(_pilot(problem), rows, clock))


def timeline_of(
    predictor: Predictor, rows: Rows, clock: Clock, later: Tensor, held_out: Tensor | None
) -> tuple[Timeline, Forecasts]:
    """The process is learnt from `held_out` z where there is any. The state then follows the fit that will predict."""
    assert rows.time is not None
    problem, static = predictor.problem, Static.at(predictor, rows, located=is_located(predictor.problem))
    panel = honest = Panel(problem, rows, static, clock.cycles)
    if held_out is not None:
        shapes = slice(problem.family.leading, problem.p)
        held_out[:, shapes] = static.z[:, shapes]
        honest = replace(panel, static=static._replace(z=held_out), since=min(float(rows.time[later].min()), 0.5))
    learnt = tracks.learn(honest, forms.best_form(honest))
    learnt, forecasts = _calibrated(honest, learnt, clock)
    if held_out is not None:
        learnt = tracks.observed(panel, learnt)
    slope_error = Slopes.of(panel, learnt).error if problem.inputs else None
    return condensed_timeline(replace(learnt.timeline, slope_error=slope_error), rows), forecasts


def trial(problem: Problem, rows: Rows, clock: Clock) -> Forecasts:
    """A quick fit's, of the same rows under any family."""
    pilot = _pilot(problem)
    finest = max(range(len(problem.factors)), key=lambda at: len(problem.factors[at]), default=0)
    series = np.zeros(len(rows), dtype=np.int64) if rows.group is None else rows.group[:, finest].numpy()
    rows = rows[some_series(series, rows.fields()["time"].numpy(), TRIAL_ROWS)]
    if _is_bare(pilot, rows):
        static = Static(rows.weight.new_zeros(len(rows), pilot.q), torch.ones(len(rows), dtype=torch.float64))
    else:
        static = _static(pilot, replace(rows, drift=_trend(pilot, rows, clock, rough=True)))
    panel = Panel(pilot, rows, static, clock.cycles)
    return _calibrated(panel, tracks.learn(panel, forms.usual_form(panel), robust=False), clock)[1]


def _calibrated(panel: Panel, learnt: Learnt, clock: Clock) -> tuple[Learnt, Forecasts]:
    time = panel.rows.fields()["time"].numpy()
    rolling = Rolling(learnt.blind, panel.rows, panel.static, time >= panel.since)
    # The working residual of a row in a located family's heap is no error of a forecast.
    counted = (time >= panel.since) & ~(panel.located & np.isin(panel.rows.fields()["y"], panel.problem.family.heaps))
    tried = (
        Rolling(learnt.blind, panel.rows, panel.static, counted)
        if 0 < counted.sum() < (time >= panel.since).sum()
        else rolling
    )
    calibration = Calibration(tried, panel.problem, panel.residuals(learnt.drift)[0][tried.chosen])
    timeline = calibration.applied(learnt.timeline)
    blind = replace(timeline, strands=learnt.blind.strands)
    origin, some = rolling.tiled(rolling.horizons[-1]), np.sort(lottery(rolling.chosen, 0).argsort()[:SCORED_ROWS])
    predictive = _predictive(
        panel.problem, with_shifts(blind, panel.problem, rolling.rows, rolling.static.z), rolling, origin
    )
    series = panel.series[rolling.chosen[some]]
    when, since = (clock.first + clock.span * own.numpy()[some] for own in (rolling.time, origin))
    naive = Naive(clock, panel.series, clock.first + clock.span * time, panel.rows.fields()["y"].numpy())
    unit = np.unique(series + 1j * since, return_inverse=True)[1]
    rows = replace(rolling.rows[some], unit=torch.from_numpy(unit))
    forecasts = Forecasts(
        predictive[some], rows, naive.at(series, when, since + 1e-9 * clock.span), rolling.horizons[-1]
    )
    return learnt._replace(timeline=timeline), forecasts


def _predictive(problem: Problem, timeline: Timeline, rolling: Rolling, origin: Tensor) -> Predictive:
    """As the stage would give it. What `Static.sd` has beyond the noise is the fit's own variance."""
    (z, sd), rows = rolling.static, rolling.rows
    each = []
    for centre in range(len(timeline.strands)):
        parts = [torch.stack(timeline.scaled(own, rolling.unit)) for own in rolling.forecasts(origin, centre)]
        each.append(torch.stack(parts).sum(0))
    mean, variance = torch.stack(each, -1)
    latent = LatentGaussian.at(z)
    if timeline.is_located(problem):
        own = (sd.square() - 1 / information(problem, z, rows)[:, 0]).clamp_min(0)
        latent = latent.widened(
            torch.diag_embed(padded((own * timeline.noise(rows) * timeline.near**2)[:, None], problem.q))
        )
    latent = timeline.moved(problem, latent, rows, Moments(mean, variance), tails=True)
    return Predictive(problem.family, marginals_of(problem, latent, rows), trials=rows.trials, classes=None)


def _is_bare(problem: Problem, rows: Rows) -> bool:
    """Whether no column could take the trend, and the drift does not depend on the noise that the fit finds."""
    return not problem.inputs and not problem.slope_means and not problem.levels and is_linear(problem, rows)


def _static(pilot: Problem, rows: Rows) -> Static:
    rows = replace(rows, x=rows.x[:, : pilot.inputs], levels=None)
    predictor = PILOT.fit(pilot, MemorySource(rows), 0, Runtime(progress=False))
    return Static.at(predictor, replace(rows, drift=None), located=is_located(pilot))


def _trend(pilot: Problem, rows: Rows, clock: Clock, *, rough: bool = False) -> Tensor:
    """With mean zero, so that a reference stays the average over the training rows.

    Where the drift moves the pilot's slopes, its bends will have taken some of the trend too, and it is fitted again.
    A `rough` trend does without that.
    """
    rows, trend, learnt = replace(rows, x=rows.x[:, : pilot.inputs]), None, None
    is_coarse = not clock.date or clock.step > 1  # and so has one cycle, of which a shock can be a large part
    for _ in range(PILOTS):
        static = _static(pilot, replace(rows, drift=trend))
        panel = Panel(pilot, rows, static, clock.cycles if not pilot.inputs or is_coarse else [])
        form, moved = forms.usual_form(panel)._replace(shared=True), False
        learnt = tracks.learn(panel, form, robust=is_coarse and not rough, like=learnt)
        for _ in range(SLOPE_ROUNDS if pilot.components and pilot.inputs and not rough else 0):
            change = Slopes.of(panel, learnt).change
            moves = rows.x[:, : change.shape[1]].double() @ change.T
            if (moves / panel.static.sd[:, None]).square().mean().sqrt() < SETTLED:
                break
            panel.static.z[:, : len(change)] += moves
            learnt = tracks.learn(panel, form, robust=is_coarse, start=learnt.drift - moves.numpy(), like=learnt)
            moved = True
        levels = learnt.drift - learnt.passing
        if pilot.inputs and is_coarse:
            levels -= _seasons(panel, learnt.timeline)
        elif pilot.inputs and clock.cycles:  # or else it could follow what the pilot misses of the calendar
            levels = _moving_average(levels, panel.layers[-1], clock.cycles[-1].period)
        trend = torch.from_numpy(levels - np.average(levels, 0, rows.weight))
        if not moved:
            break
    assert trend is not None
    return trend


def _seasons(panel: Panel, timeline: Timeline) -> ndarray:
    """That which the series share, as it stands at the end. It is the calendar's to learn."""
    time, unit = panel.rows.fields()["time"], timeline.unit(panel.rows, panel.static)
    each = (own.tracks[0] for own in timeline.strands)
    return np.column_stack(
        [unit * (own.terms.at(time) * own.terms.is_wave @ own.last.state.mean[0, CORE:]) for own in each]
    )


def _moving_average(values: ndarray, layer: Layer, length: float) -> ndarray:
    """Of each column within each series. At the ends the window stays whole, and moves inwards."""
    starts = np.diff(layer.series, prepend=-1) != 0
    first, last = (layer.time[own][starts.cumsum() - 1] for own in (starts, np.roll(starts, -1)))
    since = np.maximum(np.minimum(layer.time - length / 2, last - length + 2 * INSTANT), first) - INSTANT
    low, high = (
        np.searchsorted(layer.series + 1j * layer.time, layer.series + 1j * own) for own in (since, since + length)
    )
    totals = np.column_stack([np.r_[0, layer.total(own).cumsum()] for own in (np.ones(len(values)), *values.T)])
    sums = totals[high] - totals[low]
    return (sums[:, 1:] / sums[:, :1])[layer.cell]


def _pilot(problem: Problem) -> Problem:
    """Additive, and of a bounded size. Series of different sizes need their own noise; a single one has a constant."""
    problem = problem.unmixed  # a mixture would make components of a trend's low and high stretches
    inputs, shapes = min(problem.inputs, PILOT_WEIGHTS // (2 * problem.q)), range(problem.family.leading, problem.p)
    fixed = [at for at in shapes if problem.family.parameters[at].role != "share"]  # a closed day has its zeros
    bent = PILOT_WEIGHTS // (2 * PILOT_KNOTS * problem.q)
    return replace(
        problem,
        network=None,
        inputs=inputs,
        numeric=[index for index in problem.numeric if index < inputs][:bent],
        group_level=[index for index in problem.group_level if index < inputs],
        constant=sorted({*problem.constant, *(() if problem.groups and is_located(problem) else fixed)}),
        components=[name for name in problem.components if name == "additive"],
        levels=[],
        sampled=False,
        fed=[],
        smooth=[],
    )
