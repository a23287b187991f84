"""The drift of a fit's references: the population's, and then each factor's groups' about what the coarser leave."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.stages.drift.static import Static
from anchornet.model.stages.drift.track import Track


class Moments(NamedTuple):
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

    @property
    def noise(self) -> float:
        """The factor on the rows' variance that the drift leaves."""
        return self.strands[0].tracks[-1].process.noise

    @property
    def usual_unit(self) -> float:
        finest = self.strands[0].tracks[-1].observations.series.unique()
        return float(self.units[finest[finest < len(self.units)]].log().mean().exp())

    def series(self, rows: Rows) -> list[ndarray]:
        """Each row's series in each track."""
        groups = [] if rows.group is None else [rows.group[:, at].numpy() for at in self.order]
        return [np.zeros(len(rows), dtype=np.int64), *groups]

    def unit(self, rows: Rows, static: Static) -> ndarray:
        """An unseen group has none, so each of its rows stands for it."""
        finest = self.series(rows)[-1]
        return np.where(finest < len(self.units), self.units.numpy()[finest.clip(max=len(self.units) - 1)], static.sd)

    def is_observed(self, rows: Rows) -> ndarray:
        assert rows.time is not None
        return self.strands[0].tracks[-1].has_seen(self.series(rows)[-1], rows.time.numpy())

    def at(self, rows: Rows, static: Static) -> Moments:
        totals = [np.sum(self._parts(strand, rows, static), 0) for strand in self.strands]
        return Moments(*np.stack(totals, -1))

    def trend(self, rows: Rows, static: Static) -> ndarray:
        """The mean without its passing part."""
        assert rows.time is not None
        levels, unit = np.zeros((len(rows), len(self.strands))), self.unit(rows, static)
        for centre, strand in enumerate(self.strands):
            for track, series in zip(strand.tracks, self.series(rows), strict=True):
                levels[:, centre] += unit * track.state(series, rows.time.numpy(), static.sd / unit).mean[:, 0]
        return levels

    def errors(self, rows: Rows, static: Static, count: int, seed: int) -> ndarray:
        """Joint draws of the drift about its mean, (count, rows, centres), scaled to each row's own variance."""
        assert rows.time is not None
        random, time, ones = np.random.default_rng(seed), rows.time.numpy(), np.ones(len(rows))
        seen = np.column_stack([ones, 0 * ones, static.sd / self.unit(rows, static)])
        errors = np.zeros((count, len(rows), len(self.strands)))
        for centre, strand in enumerate(self.strands):
            parts = self._parts(strand, rows, static)
            for track, series, part in zip(strand.tracks, self.series(rows), parts, strict=True):
                drawn = np.einsum("cni,ni->cn", track.errors(series, time, count, random), seen)
                variance = np.einsum("ni,nij,nj->n", seen, track.forecast(series, time, time, ones).covariance, seen)
                errors[..., centre] += drawn * np.sqrt(part.variance / variance.clip(np.finfo(float).tiny))
        return errors

    def _parts(self, strand: Strand, rows: Rows, static: Static) -> list[Moments]:
        """Each track's, for one centre."""
        assert rows.time is not None
        time, unit, parts = rows.time.numpy(), self.unit(rows, static), []
        for track, series in zip(strand.tracks, self.series(rows), strict=True):
            state = track.state(series, time, static.sd / unit)
            variance = state.variance + (self.far**2 - 1) * track.gained(series, time, np.full_like(time, np.inf))
            parts.append(Moments(unit * state.total, (self.near * unit) ** 2 * variance))
        return parts
