"""The drift of a fit's references: the population's, and then each factor's groups' about what the coarser leave."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.drift.likelihood import Likelihood
from anchornet.methods.drift.residuals import Layer, Residuals, Static
from anchornet.methods.drift.track import Observations, Track, keys_of
from anchornet.methods.problem import Problem

ROUNDS = 8  # of Fisher scoring
SETTLED = 0.02  # the rms change of the drift in a round, in sds of the noise or on a link
LONGEST_STEP = 1.5  # on a link that is not the identity

# From the depth of a layer, its rows' residuals and their observations, to its track.
Follow = Callable[[int, Layer, Residuals, Observations], Track]


class Drift(NamedTuple):
    """On the scale of z, each (rows, centres)."""

    mean: ndarray
    variance: ndarray


@dataclass(frozen=True, eq=False)
class Strand:
    """The tracks of one centre, such as the mean or one class's logit."""

    tracks: list[Track]
    between: float | None = None  # the variance of the groups' drifts, once it is known


@dataclass(frozen=True, kw_only=True, eq=False)
class Timeline:
    strands: list[Strand]
    order: list[int]  # the factors, from the fewest groups to the most
    units: Tensor  # (groups,), or (1,) without any: the usual `Static.sd`, so that large and small series drift alike
    weight: float  # that counts as one row
    shifts: Tensor  # (q,): added to z, so that the rows' noise no longer holds the drift
    near: float = 1.0  # a factor on the sd of every error
    far: float = 1.0  # and a further one on what the level gains after a series' last observation
    slope_error: Tensor | None = None  # as `Slopes.error`

    @classmethod
    def blank(cls, problem: Problem, rows: Batch, static: Static) -> "Timeline":
        """Where the noise has a free scale, weights say only how the rows compare."""
        order = sorted(range(len(problem.factors)), key=lambda at: len(problem.factors[at]))
        finest = np.zeros(len(rows), dtype=np.int64) if rows.group is None else rows.group[:, order[-1]].numpy()
        size = max(problem.groups, 1)
        logs = np.bincount(finest, np.log(static.sd), size) / np.bincount(finest, minlength=size).clip(1)
        return cls(
            strands=[Strand([]) for _ in range(problem.family.leading)],
            order=order,
            units=torch.from_numpy(np.exp(logs)),
            weight=float(rows.weight.mean()) if is_dispersed(problem) else 1.0,
            shifts=torch.zeros(problem.q, dtype=torch.float64),
        )

    @property
    def noise(self) -> float:
        """The factor on the rows' variance that the drift leaves."""
        return self.strands[0].tracks[-1].process.noise

    @property
    def usual_unit(self) -> float:
        finest = self.strands[0].tracks[-1].observations.series.unique()
        return float(self.units[finest].log().mean().exp())

    def series(self, rows: Batch) -> list[ndarray]:
        """Each row's series in each track."""
        groups = [] if rows.group is None else [rows.group[:, at].numpy() for at in self.order]
        return [np.zeros(len(rows), dtype=np.int64), *groups]

    def unit(self, rows: Batch, static: Static) -> ndarray:
        """An unseen group has none, so each of its rows stands for it."""
        finest = self.series(rows)[-1]
        return np.where(finest < len(self.units), self.units.numpy()[finest.clip(max=len(self.units) - 1)], static.sd)

    def learnt(self, problem: Problem, rows: Batch, static: Static, since: float = 0.0) -> "Timeline":
        """With the processes under which these rows are likeliest, from the time `since` on."""

        def follow(strand: Strand) -> Follow:
            def track(depth: int, layer: Layer, left: Residuals, seen: Observations) -> Track:
                if depth == len(self.order):
                    noise = None if is_dispersed(problem) else 1.0
                    likelihood = Likelihood(seen, since, noise, *layer.within(left, seen, since))
                else:  # with the finest layer's noise, so that a shock which its series share is not taken for noise
                    likelihood = Likelihood(seen, since, strand.tracks[-1].process.noise if strand.tracks else 1.0)
                start = strand.tracks[depth].process if strand.tracks else None
                process = likelihood.best(start)
                return Track(replace(process, unknown=0.0) if depth else process, seen)  # a group's level stays pooled

            return track

        return self._scored(problem, rows, static, lambda _, strand: follow(strand), learning=True)

    def observing(self, problem: Problem, rows: Batch, static: Static, *, keep: bool) -> "Timeline":
        """With the same processes, and these rows as observations: beside the present ones, if those are kept."""

        def follow(centre: int, _: Strand) -> Follow:
            def track(depth: int, layer: Layer, left: Residuals, seen: Observations) -> Track:
                own = self.strands[centre].tracks[depth]
                return Track(own.process, own.observations.joined(seen) if keep else seen)

            return track

        return self._scored(problem, rows, static, follow, learning=False, adding=keep)

    def is_observed(self, rows: Batch) -> ndarray:
        assert rows.time is not None
        return np.isin(keys_of(self.series(rows)[-1], rows.time.numpy()), self.strands[0].tracks[-1].observations.keys)

    def _scored(
        self,
        problem: Problem,
        rows: Batch,
        static: Static,
        follow: Callable[[int, Strand], Follow],
        *,
        learning: bool,
        adding: bool = False,
    ) -> "Timeline":
        """Fisher scoring. Each round filters the working residuals about the last round's drift."""
        assert rows.time is not None
        time = rows.time.numpy()
        rows, unit, series = rows.weighted(rows.weight / self.weight), self.unit(rows, static), self.series(rows)
        layers, strands = [Layer(own, time) for own in series], self.strands
        unsampled = _unsampled(problem, layers, self.order) * (_run(layers) if adding else 1.0)
        drift = np.zeros((len(rows), len(strands))) if learning else self.at(rows, static).mean
        for _ in range(ROUNDS):
            residuals = Residuals.of(problem, rows, static, drift, unit)
            found = [
                _followed(own, layers, unsampled, strand.between, follow(centre, strand))
                for centre, (own, strand) in enumerate(zip(residuals, strands, strict=True))
            ]
            strands = [
                new if learning else replace(new, between=old.between)
                for (new, _), old in zip(found, strands, strict=True)
            ]
            step = np.column_stack([fitted for _, fitted in found]) * unit[:, None] - drift
            if not problem.family.located:  # several logits, each moved as if the others stood still, would overshoot
                step = step.clip(-LONGEST_STEP, LONGEST_STEP) / min(len(strands), 2)
            if np.sqrt(np.mean((step / static.sd[:, None]) ** 2)) < SETTLED:
                break
            drift = drift + step
        return replace(self, strands=strands)

    def at(self, rows: Batch, static: Static) -> Drift:
        parts = [
            [_total(own) for own in zip(*self._parts(strand, rows, static), strict=True)] for strand in self.strands
        ]
        return Drift(*(np.column_stack(own) for own in zip(*parts, strict=True)))

    def trend(self, rows: Batch, static: Static) -> ndarray:
        """The mean without its passing part."""
        assert rows.time is not None
        series, time = self.series(rows), rows.time.numpy()
        levels = [
            _total([track.state(own, time).mean[:, 0] for track, own in zip(strand.tracks, series, strict=True)])
            for strand in self.strands
        ]
        return np.column_stack(levels) * self.unit(rows, static)[:, None]

    def errors(self, rows: Batch, static: Static, count: int, seed: int) -> ndarray:
        """Joint draws of the drift about its mean: (count, rows, centres)."""
        assert rows.time is not None
        random, time, seen = np.random.default_rng(seed), rows.time.numpy(), self.seen(rows, static)
        errors = np.zeros((count, len(rows), len(self.strands)))
        for centre, strand in enumerate(self.strands):
            for track, series, part in zip(
                strand.tracks, self.series(rows), self._parts(strand, rows, static), strict=True
            ):
                drawn = np.einsum("cni,ni->cn", track.errors(series, time, count, random), seen)
                variance = variance_along(seen, track.forecast(series, time, time).covariance)
                errors[..., centre] += drawn * np.sqrt(part.variance / variance.clip(np.finfo(float).tiny))
        return errors

    def seen(self, rows: Batch, static: Static) -> ndarray:
        """How z moves with a state: (rows, 3)."""
        return np.column_stack([self.unit(rows, static), np.zeros(len(rows)), static.sd])

    def _parts(self, strand: Strand, rows: Batch, static: Static) -> list[Drift]:
        """Each track's, for one centre."""
        assert rows.time is not None
        time, seen, parts = rows.time.numpy(), self.seen(rows, static), []
        for track, series in zip(strand.tracks, self.series(rows), strict=True):
            mean, covariance = track.state(series, time)
            gained = track.gained(series, time, np.full_like(time, np.inf)) * seen[:, 0] ** 2
            variance = variance_along(seen, covariance) + (self.far**2 - 1) * gained
            parts.append(Drift((seen * mean).sum(1), self.near**2 * variance))
        return parts


def is_dispersed(problem: Problem) -> bool:
    return bool(problem.spreads.any())


def variance_along(seen: ndarray, covariance: ndarray) -> ndarray:
    return np.einsum("ni,nij,nj->n", seen, covariance, seen).clip(0)


def _total(arrays: list[ndarray] | tuple[ndarray, ...]) -> ndarray:
    return np.sum(arrays, 0)


def _unsampled(problem: Problem, layers: list[Layer], order: list[int]) -> ndarray | float:
    """At each time, the groups that have rows are a sample of all. This is their mean's variance, over one's."""
    if not order:
        return 0.0
    present = np.bincount(np.searchsorted(layers[0].time, layers[-1].time))
    return (1 / present - 1 / len(problem.factors[order[-1]])).clip(0)


def _run(layers: list[Layer]) -> float:
    """For how many times in a row a series has rows, on average. A few series say the same thing each time."""
    place = np.searchsorted(layers[0].time, layers[-1].time)
    follows = (np.diff(place) == 1) & (np.diff(layers[-1].series) == 0)
    return len(place) / (len(place) - follows.sum())


def _followed(
    rows: Residuals, layers: list[Layer], unsampled: ndarray | float, between: float | None, follow: Follow
) -> tuple[Strand, ndarray]:
    """Each layer in turn, on what the earlier ones leave. Also gives the drift at the rows."""
    left, tracks, of_population = rows, [], rows.value
    sampling = unsampled * (_variance(rows.value, rows.precision) if between is None else between)
    for depth, layer in enumerate(layers):
        tracks.append(follow(depth, layer, left, layer.observations(left, 0.0 if depth else sampling)))
        left = left.less(tracks[-1].fitted[tracks[-1].last_before(layer.series, layer.time)][layer.cell])
        if not depth:
            of_population = left.value
    return Strand(tracks, _variance(of_population - left.value, rows.precision)), rows.value - left.value


def _variance(values: ndarray, weight: ndarray) -> float:
    return float(np.average(values**2, weights=weight))
