"""A timeline's tracks from some rows, by Fisher scoring: each round filters the residuals about the last drift."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
from numpy import ndarray

from anchornet.features.rows import Rows
from anchornet.model.problem import Problem
from anchornet.model.stages.drift.static import Static
from anchornet.model.stages.drift.timeline import Strand, Timeline
from anchornet.model.stages.drift.track import Observations, Track
from anchornet.training.stages.drift.likelihood import Likelihood
from anchornet.training.stages.drift.residuals import Layer, Residuals, is_dispersed

ROUNDS = 8
SETTLED = 0.02  # the rms change of the drift in a round, in sds of the noise or on a link
LONGEST_STEP = 1.5  # on a link that is not the identity


class Scoring(ABC):
    """The population's layer comes first, and then each factor's on what the earlier ones leave."""

    def __init__(self, timeline: Timeline, problem: Problem, rows: Rows, static: Static) -> None:
        assert rows.time is not None
        self.timeline, self.problem, self.static = timeline, problem, static
        self.rows, self.unit = rows.weighted(rows.weight / timeline.weight), timeline.unit(rows, static)
        self.layers = [Layer(series, rows.time.numpy()) for series in timeline.series(rows)]

    @abstractmethod
    def track(self, centre: int, strand: Strand, depth: int, left: Residuals, seen: Observations) -> Track:
        """For one layer, given the strand of the last round."""

    def start(self) -> ndarray:
        return self.timeline.at(self.rows, self.static).mean

    def between(self, strand: Strand, drifts: ndarray, precision: ndarray) -> float | None:
        return strand.between

    def unsampled(self) -> ndarray | float:
        """At each time, the groups that have rows are a sample of all. This is their mean's variance, over one's."""
        if not self.timeline.order:
            return 0.0
        present = np.bincount(np.searchsorted(self.layers[0].time, self.layers[-1].time))
        return (1 / present - 1 / len(self.problem.factors[self.timeline.order[-1]])).clip(0)

    def run(self) -> Timeline:
        drift, strands = self.start(), self.timeline.strands
        for _ in range(ROUNDS):
            residuals = Residuals.of(self.problem, self.rows, self.static, drift, self.unit)
            found = [self._followed(at, *pair) for at, pair in enumerate(zip(strands, residuals, strict=True))]
            strands = [strand for strand, _ in found]
            step = np.column_stack([fitted for _, fitted in found]) * self.unit[:, None] - drift
            if not self.problem.family.located:  # several logits, each moved as if the others stood still, overshoot
                step = step.clip(-LONGEST_STEP, LONGEST_STEP) / min(len(strands), 2)
            if np.sqrt(np.mean((step / self.static.sd[:, None]) ** 2)) < SETTLED:
                break
            drift = drift + step
        return replace(self.timeline, strands=strands)

    def _followed(self, centre: int, strand: Strand, rows: Residuals) -> tuple[Strand, ndarray]:
        """Also gives the drift at the rows."""
        between = np.average(rows.value**2, weights=rows.precision) if strand.between is None else strand.between
        tracks, lefts = [], [rows]
        for depth, layer in enumerate(self.layers):
            seen = layer.observations(lefts[-1], 0.0 if depth else self.unsampled() * between)
            tracks.append(track := self.track(centre, strand, depth, lefts[-1], seen))
            lefts.append(lefts[-1].less(track.fitted[layer.cell]))
        of_groups = lefts[1].value - lefts[-1].value
        return Strand(tracks, self.between(strand, of_groups, rows.precision)), rows.value - lefts[-1].value


class Learning(Scoring):
    """With the processes under which the rows are likeliest, from the time `since` on."""

    def __init__(self, timeline: Timeline, problem: Problem, rows: Rows, static: Static, since: float = 0.0) -> None:
        super().__init__(timeline, problem, rows, static)
        self.since = since

    def start(self) -> ndarray:
        return np.zeros((len(self.rows), len(self.timeline.strands)))

    def between(self, strand: Strand, drifts: ndarray, precision: ndarray) -> float:
        return float(np.average(drifts**2, weights=precision))

    def track(self, centre: int, strand: Strand, depth: int, left: Residuals, seen: Observations) -> Track:
        if depth == len(self.layers) - 1:
            noise = None if is_dispersed(self.problem) else 1.0
            likelihood = Likelihood(seen, self.since, noise, *self.layers[depth].within(left, seen, self.since))
        else:  # with the finest layer's noise, so that a shock which its series share is not taken for noise
            likelihood = Likelihood(seen, self.since, strand.tracks[-1].process.noise if strand.tracks else 1.0)
        process = likelihood.best(strand.tracks[depth].process if strand.tracks else None)
        return Track(replace(process, unknown=0.0) if depth else process, seen)  # a group's level stays pooled


class Observing(Scoring):
    """With the same processes, and the rows as their only observations."""

    def track(self, centre: int, strand: Strand, depth: int, left: Residuals, seen: Observations) -> Track:
        return Track(strand.tracks[depth].process, seen)
