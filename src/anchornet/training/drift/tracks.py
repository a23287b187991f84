"""A timeline's tracks from some rows, by Fisher scoring: each round filters the residuals about the last drift.

The population's layer comes first, and then each factor's on what the earlier ones leave.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray

from anchornet.errors import InputError
from anchornet.features.clock import Cycle
from anchornet.features.rows import Rows
from anchornet.model.problem import Problem
from anchornet.model.stages.drift.observations import Observations
from anchornet.model.stages.drift.process import Process
from anchornet.model.stages.drift.static import Static
from anchornet.model.stages.drift.timeline import Strand, Timeline
from anchornet.model.stages.drift.track import Track
from anchornet.training.drift import residuals, shocks
from anchornet.training.drift.likelihood import Likelihood, Noise
from anchornet.training.drift.posterior import Fitted, Posterior
from anchornet.training.drift.prior import LONG, Shape
from anchornet.training.drift.residuals import ROUNDS, Layer, Residuals, is_dispersed, is_linear, is_located, next_step
from anchornet.training.drift.rolling import Lengths

OFFSET_PASSES = 10
STILL = 1e-12  # of the largest size: a series with less has none, and takes the usual one
SPARSE = 0.1  # of the rows at zero
QUIET = 0.2  # no series counts for more in the population than the one at this quantile of the noise
COVARIANCES = 2**24  # entries in all the series' last states, beyond which a cycle gets fewer harmonics


class Form(NamedTuple):
    """How the series stand to each other."""

    shared: bool = True  # whether the coarser layers drift at all
    sized: bool = False  # whether they move a series by its size, or all alike
    naive: bool = False  # whether each series only repeats its last season


class Learnt(NamedTuple):
    timeline: Timeline
    blind: Timeline  # as `Fitted.blind`
    drift: ndarray  # (rows, centres), smoothed
    passing: ndarray  # that part of it
    posteriors: list[dict[int, Posterior]]  # of each centre, by layer


@dataclass(frozen=True, eq=False)
class Panel:
    """Rows in time order, and what a fit says of them."""

    problem: Problem
    rows: Rows
    static: Static
    cycles: list[Cycle]
    since: float = 0.0  # only the rows from this time on are scored

    @property
    def located(self) -> bool:
        return is_located(self.problem)

    @cached_property
    def noise(self) -> Noise:
        """Zeros have working residuals that are all alike, and would pass for rows without noise."""
        if self.located:
            return "own"
        is_sparse = (
            self.problem.family.kind in ("count", "mixed") and (self.rows.fields()["y"] == 0).double().mean() > SPARSE
        )
        return "shared" if is_dispersed(self.problem) and not is_sparse else "known"

    @cached_property
    def blank(self) -> Timeline:
        """Where the noise has a free scale, weights say only how the rows compare."""
        problem = self.problem
        return Timeline(
            strands=[],
            order=sorted(range(len(problem.factors)), key=lambda at: len(problem.factors[at])),
            units=torch.ones(max(problem.groups, 1), dtype=torch.float64),
            weight=float(self.rows.weight.mean()) if is_dispersed(problem) else 1.0,
            shifts=torch.zeros(problem.q, dtype=torch.float64),
            new_unit=1.0,
            logged=self.located and not problem.family.located,
        )

    @cached_property
    def series(self) -> ndarray:
        """Each row's finest."""
        return self.blank.series(self.rows)[-1].numpy()

    @cached_property
    def layers(self) -> list[Layer]:
        return [Layer(own.numpy(), self.rows.fields()["time"].numpy()) for own in self.blank.series(self.rows)]

    @cached_property
    def has_long_series(self) -> bool:
        return Lengths.of(self.layers[-1]).times >= LONG

    @cached_property
    def shapes(self) -> list[Shape]:
        def shape(layer: Layer) -> Shape:
            most = max(int((COVARIANCES / len(np.unique(layer.series))) ** 0.5 / 2) - 2, 1)
            cycles = [own if own.harmonics <= most else Cycle(own.period, most, False) for own in self.cycles]
            lengths = Lengths.of(layer)
            return Shape(lengths.step, cycles if lengths.times >= LONG else [])

        return [*map(shape, self.layers)]

    def some(self, chosen: ndarray) -> "Panel":
        return replace(self, rows=self.rows[chosen], static=self.static.rows(torch.from_numpy(chosen)))

    def residuals(self, drift: ndarray) -> list[Residuals]:
        rows = self.rows.weighted(self.rows.weight / self.blank.weight)
        return Residuals.of(self.problem, rows, self.static, drift, located=self.located)

    def in_form(self, form: Form, value: ndarray) -> Timeline:
        """Without strands. A series' size is its mean where the response is never negative, or else its spread."""
        if not form.sized:
            return self.blank
        size, proportional = len(self.blank.units), bool(self.rows.fields()["y"].min() >= 0)

        def means(values: ndarray) -> ndarray:
            return np.bincount(self.series, values, size) / np.bincount(self.series, minlength=size).clip(1)

        units = means(
            sizes(self.problem, self.static, value) if proportional else np.abs(value - means(value)[self.series])
        )
        units *= units > STILL * units.max()
        usual = float(np.exp(np.log(units[units > 0]).mean()))
        units[units == 0] = usual
        return replace(self.blank, units=torch.from_numpy(units), new_unit=usual, proportional=proportional)


def sizes(problem: Problem, static: Static, value: ndarray) -> ndarray:
    """Each row's distance from zero, on the scale of z, given its residual."""
    return (static.z[:, 0].numpy() + value + problem.origin[0] / problem.unit[0]).clip(0)


def learn(
    panel: Panel, form: Form, *, robust: bool = True, start: ndarray | None = None, like: Learnt | None = None
) -> Learnt:
    """With each series' own process. `start` is a drift that is nearly right, and `like` has processes that are."""
    drift = np.zeros((len(panel.rows), panel.problem.family.leading)) if start is None else start
    first = panel.residuals(drift)
    blank = panel.in_form(form, first[0].value)
    unit = blank.unit(panel.rows, panel.static).numpy()
    strands = [_Strand(panel, form) for _ in first]
    if like:
        for strand, earlier, posteriors in zip(strands, like.timeline.strands, like.posteriors, strict=True):
            strand.tracks, strand.posteriors = list(earlier.tracks), dict(posteriors)
    if start is None and not is_linear(panel.problem, panel.rows):
        for strand, own in zip(strands, first, strict=True):
            strand.learn(own.per(unit), robust=False)
            strand.posteriors.clear()  # about no drift, working residuals are far too noisy to start again from
        drift = _scored(panel, strands, unit, drift, ROUNDS)[0]
        first = panel.residuals(drift)
    for strand, own in zip(strands, first, strict=True):
        strand.learn(own.per(unit), robust=robust)
    drift, passing = _scored(panel, strands, unit, drift, ROUNDS)
    timeline = replace(blank, strands=[Strand(own.tracks) for own in strands])
    return Learnt(
        timeline,
        replace(blank, strands=[Strand(own.blind) for own in strands]),
        drift,
        passing,
        [own.posteriors for own in strands],
    )


def observed(panel: Panel, learnt: Learnt) -> Learnt:
    """With the same processes, and this panel's residuals as their observations."""
    timeline, unit = learnt.timeline, learnt.timeline.unit(panel.rows, panel.static).numpy()
    strands = [_Strand(panel, Form(), list(own.tracks)) for own in timeline.strands]
    drift, passing = _scored(panel, strands, unit, learnt.drift, ROUNDS)
    timeline = replace(timeline, strands=[Strand(own.tracks) for own in strands])
    return learnt._replace(timeline=timeline, drift=drift, passing=passing)


def _scored(panel: Panel, strands: list["_Strand"], unit: ndarray, drift: ndarray, rounds: int) -> ndarray:
    """The drift and its passing part, as the tracks stand after so many rounds."""
    for _ in range(rounds):
        pairs = zip(strands, panel.residuals(drift), strict=True)
        found = np.stack([strand.follow(own.per(unit)) for strand, own in pairs], -1) * unit[:, None]
        step = next_step(found[0] - drift, panel.static, located=panel.located)
        if not np.isfinite(found).all():
            raise InputError(
                f"The forecasts grow without limit under the family {panel.problem.family.name!r}. Try another family."
            )
        if step is None or is_linear(panel.problem, panel.rows):
            return found
        drift = drift + step
    return np.stack([drift, found[1]])


class _Strand:
    """The tracks of one centre, while they are learnt."""

    def __init__(self, panel: Panel, form: Form, tracks: list[Track] | None = None) -> None:
        self.panel, self.form, self.tracks = panel, form, tracks or []
        self.posteriors: dict[int, Posterior] = {}
        self.processes: list[Process] = []  # the blind ones

    @property
    def blind(self) -> list[Track]:
        return [replace(track, process=own) for track, own in zip(self.tracks, self.processes, strict=True)]

    def follow(self, rows: Residuals) -> ndarray:
        """Takes these residuals as its observations. Gives the drift at the rows and its passing part."""
        found = np.zeros((2, len(rows.value)))
        for depth, (layer, track) in enumerate(zip(self.panel.layers, self.tracks, strict=True)):
            seen = self._observations(depth, rows.less(found[0]), self._noise_of(self.tracks[-1]))
            seen = replace(seen, sampling=track.observations.sampling, jump=track.observations.jump)
            self.tracks[depth] = replace(track, observations=seen)
            found += residuals.smoothed(self.tracks[depth])[:, layer.cell]
        return found

    def learn(self, rows: Residuals, *, robust: bool) -> None:
        """The coarser layers weigh the series by their own noise, so the finest is first learnt without them."""
        *coarser, _ = layers = self.panel.layers
        found, left = [], rows
        if coarser and self.form.shared:
            alone = self.tracks[-1] if self.tracks else self._fitted(len(coarser), rows, robust=False).track
            noise = self._noise_of(alone)
            if not self.tracks:  # what it found may be the coarser layers', as a season is
                self.posteriors.clear()
            for depth, layer in enumerate(coarser):
                found.append(self._fitted(depth, left, noise, robust=robust))
                left = left.less(residuals.smoothed(found[-1].track)[0, layer.cell])
        else:
            found = [_still(layer.observations(rows)) for layer in coarser]
        found.append(self._fitted(len(layers) - 1, left, robust=robust))
        self.tracks, self.processes = [own.track for own in found], [own.blind.process for own in found]

    def _fitted(self, depth: int, rows: Residuals, noise: ndarray | None = None, *, robust: bool) -> Fitted:
        panel, layer, seen = self.panel, self.panel.layers[depth], self._observations(depth, rows, noise)
        kind = "known" if noise is not None else panel.noise
        within = None if kind == "known" else layer.within(rows, seen, panel.since)
        whole = Likelihood(seen, kind, not panel.located, panel.since, within)
        if depth in self.posteriors:
            posterior = self.posteriors[depth].again(whole)
        else:
            posterior = (Posterior.naive if self.form.naive else Posterior.learn)(whole, panel.shapes[depth])
        found = posterior.fitted(whole, pooled=depth > 0)
        if robust and (seen_again := shocks.with_shocks(found.track, on_link=not panel.located)):
            whole = replace(whole, observations=seen_again, guess=found.scale)
            found = (posterior := posterior.again(whole)).fitted(whole, pooled=depth > 0)
        self.posteriors[depth] = posterior
        return found

    def _noise_of(self, finest: Track) -> ndarray:
        """The factor on each row's variance where it stands for a coarser layer. Its own steps are part of that."""
        series, step = torch.from_numpy(self.panel.series), self.panel.shapes[-1].step
        process, seen = finest.process, finest.observations
        places = finest.places(seen.series)
        own = process[places].gained(torch.tensor(step)) + process[places].passed(torch.tensor(step), seen.loading)
        rows = torch.bincount(places, minlength=len(process)).clamp_min(1)
        factors = process.noise + torch.bincount(places, own * seen.precision, len(process)) / rows
        return factors[finest.places(series)].numpy()

    def _observations(self, depth: int, rows: Residuals, noise: ndarray | None) -> Observations:
        """A coarser layer sees the rows less their series' offsets, so that one which starts late is no step."""
        panel, layer = self.panel, self.panel.layers[depth]
        if noise is None or layer is panel.layers[-1]:
            return layer.observations(rows)
        precision = rows.precision / noise
        if panel.located:
            precision = precision.clip(max=np.quantile(precision, 1 - QUIET))
        rows, offsets = replace(rows, precision=precision), np.zeros(len(precision))
        if panel.has_long_series:
            series, totals = np.unique(panel.series, return_inverse=True)[1], layer.total(precision)
            for _ in range(OFFSET_PASSES):
                left = rows.value - (layer.total(precision * (rows.value - offsets)) / totals)[layer.cell]
                offsets = (np.bincount(series, precision * left) / np.bincount(series, precision))[series]
        seen = layer.observations(rows.less(offsets))
        return replace(seen, sampling=torch.from_numpy(self._sampling(layer, rows.less(offsets), seen)))

    def _sampling(self, layer: Layer, rows: Residuals, seen: Observations) -> ndarray:
        """At each time, the series that have rows are a sample of all. Their own drifts add this to the mean."""
        finest = self.panel.layers[-1]
        first = np.unique(finest.cell, return_index=True)[1]
        present = np.bincount(layer.cell[first], minlength=len(seen)).clip(1)
        squares = rows.precision * (rows.value - seen.value.numpy()[layer.cell]) ** 2
        between = max(squares.sum() - (len(squares) - len(seen)), 0.0) / rows.precision.sum()
        members = Layer(layer.series[layer.cell[first]], finest.series).series
        return between * (1 / present - 1 / np.bincount(members)[layer.series].clip(1)).clip(0)


def _still(seen: Observations) -> Fitted:
    """A track that never leaves zero."""
    zero, one = torch.zeros(1, dtype=torch.float64), torch.ones(1, dtype=torch.float64)
    track = Track(Process(zero, zero, one, zero, one, one, zero, zero[:, None][:, :0], zero[:, None][:, :0]), seen)
    return Fitted(track, track, np.ones(1))
