"""The drift of a fit's references: the population's, and then each factor's groups' about what the coarser leave."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.latent import CHUNK_ROWS, LatentGaussian
from anchornet.model.problem import Problem
from anchornet.model.stages.drift.paths import Paths
from anchornet.model.stages.drift.static import Static
from anchornet.model.stages.drift.track import Forecast, Track

TAILS = (0.8, 0.2)  # the chances that a series' next stretch is calm, or restless


class Moments(NamedTuple):
    """On the scale of z."""

    mean: Tensor
    variance: Tensor


@dataclass(frozen=True, eq=False)
class Strand:
    """The tracks of one centre, such as the mean or one class's logit."""

    tracks: list[Track]


@dataclass(frozen=True, kw_only=True, eq=False)
class Timeline:
    strands: list[Strand]
    order: list[int]  # the factors, from the fewest groups to the most
    units: Tensor  # (groups,), or (1,) without any: how far a step of 1 in a track moves that series' z
    weight: float  # that counts as one row
    shifts: Tensor  # (q,): added to the z of a usual series, so that its noise no longer holds the drift
    near: float = 1.0  # a factor on the sd of every error
    far: float = 1.0  # and a further one on what the level gains after a series' last observation
    ramp: list[float] = field(default_factory=list)  # the horizons between which that factor comes in; none, at once
    widening: float = 0.0  # that gain grows by this share for each unit of time, since long forecasts were tried on few
    slope_error: Tensor | None = None  # as `Slopes.error`
    new_unit: float | None = None  # of an unseen series. In a file of format 2, each row's `Static.sd` stands for it
    proportional: bool = False  # whether a series' unit is its size
    logged: bool = False  # whether the fit is located in log y
    correlation: float = 0.0  # between the shocks of two series, beyond what the coarser tracks explain
    tails: list[float] = field(default_factory=list)  # factors on a located forecast's errors, with the chances TAILS

    @property
    def finest(self) -> Track:
        return self.strands[0].tracks[-1]

    @property
    def usual_unit(self) -> float:
        series = self.finest.last.series
        return float(self.units[series[series < len(self.units)]].log().mean().exp())

    def is_located(self, problem: Problem) -> bool:
        return problem.family.located or self.logged

    def series(self, rows: Rows) -> list[Tensor]:
        """Each row's series in each track."""
        groups = [] if rows.group is None else [rows.group[:, at] for at in self.order]
        return [torch.zeros(len(rows), dtype=torch.int64), *groups]

    def unit(self, rows: Rows, static: Static) -> Tensor:
        finest, last = self.series(rows)[-1], len(self.units) - 1
        return torch.where(finest <= last, self.units[finest.clamp_max(last)], self.new_unit or static.sd)

    def noise(self, rows: Rows) -> Tensor:
        """The factor on each row's variance that the drift leaves."""
        return self.finest.process.noise[self.finest.places(self.series(rows)[-1])]

    def shifts_at(self, problem: Problem, rows: Rows) -> Tensor:
        return self.shifts + problem.spreads * (self.noise(rows) / self.finest.usual.noise).log()[:, None] / 2

    def is_observed(self, rows: Rows) -> Tensor:
        assert rows.time is not None
        return self.finest.has_seen(self.series(rows)[-1], rows.time)

    def at(self, rows: Rows, static: Static) -> Moments:
        """Each (rows, centres)."""
        totals = [torch.stack([*map(torch.stack, self._parts(own, rows, static))]).sum(0) for own in self.strands]
        return Moments(*torch.stack(totals, -1))

    def scaled(self, forecast: Forecast, unit: Tensor) -> Moments:
        """A track's part, at the width that the fit has learnt."""
        far = (1 + (self.far**2 - 1) * risen(forecast.gap, self.ramp)) * (1 + self.widening * forecast.gap.clamp_max(1))
        variance = forecast.variance + (far - 1) * forecast.gained
        return Moments(unit * forecast.mean, (self.near * unit).square() * variance)

    def moved(
        self, problem: Problem, latent: LatentGaussian, rows: Rows, drift: Moments, *, tails: bool
    ) -> LatentGaussian:
        """With this drift, and the noise that it leaves. With `tails`, each member is there once for each of those."""
        latent = latent.moved(padded(drift.mean, problem.q) + self.shifts_at(problem, rows))
        variance = torch.diag_embed(padded(drift.variance, problem.q))[None]
        if not (tails and self.tails):
            return latent.widened(variance)
        each = [latent.moved(problem.spreads.double() * math.log(own)).widened(own**2 * variance) for own in self.tails]
        return LatentGaussian(
            torch.cat([share * latent.weights for share in TAILS]),
            torch.cat([own.mean for own in each]),
            torch.cat([own.row_covariance.expand(len(latent.weights), -1, -1, -1) for own in each]),
            None if latent.loading is None else torch.cat([latent.loading] * len(each)),
        )

    def errors(self, problem: Problem, rows: Rows, static: Static, count: int, seed: int) -> Tensor:
        """Joint draws of the drift about its mean, (count, rows, leading entries of z). A series shares its tail."""
        assert rows.time is not None
        random, errors = np.random.default_rng(seed), np.zeros((count, len(rows), len(self.strands)))
        chunks, loading = torch.arange(len(rows)).split(CHUNK_ROWS), static.sd / self.unit(rows, static)
        for centre, strand in enumerate(self.strands):
            sds = torch.cat([self._sds(strand, rows[at], static.rows(at)) for at in chunks], 1).numpy()
            for track, series, sd in zip(strand.tracks, self.series(rows), sds, strict=True):
                shared = self.correlation if track is strand.tracks[-1] else 0.0
                errors[..., centre] += sd * Paths(track, series, rows.time, loading).standard(count, random, shared)
        if not self.tails:
            return torch.from_numpy(errors)
        names, places = np.unique(self.series(rows)[-1], return_inverse=True)
        factors = torch.from_numpy(random.choice(self.tails, (count, len(names)), p=TAILS)[:, places, None])
        return padded(factors * torch.from_numpy(errors), problem.p) + problem.spreads[: problem.p] * factors.log()

    def _sds(self, strand: Strand, rows: Rows, static: Static) -> Tensor:
        return torch.stack([own.variance.sqrt() for own in self._parts(strand, rows, static)])

    def _parts(self, strand: Strand, rows: Rows, static: Static) -> list[Moments]:
        """Each track's, for one centre."""
        assert rows.time is not None
        unit, pairs = self.unit(rows, static), zip(strand.tracks, self.series(rows), strict=True)
        return [self.scaled(track.at(series, rows.time, static.sd / unit), unit) for track, series in pairs]


def padded(centres: Tensor, size: int) -> Tensor:
    return torch.nn.functional.pad(centres, (0, size - centres.shape[-1]))


def risen(gaps: Tensor, ramp: list[float]) -> Tensor | float:
    return ((gaps - ramp[0]) / (ramp[1] - ramp[0])).clamp(0, 1) if ramp else 1.0
