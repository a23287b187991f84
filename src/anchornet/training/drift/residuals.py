"""From a fit's rows to observations of the drift, by Fisher scoring about the drift as it stands."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy import ndarray

from anchornet.families.positive import LogNormal
from anchornet.features.rows import Rows
from anchornet.model.problem import Problem
from anchornet.model.stages.drift.observations import Observations
from anchornet.model.stages.drift.static import Static, information
from anchornet.model.stages.drift.track import Track

ROUNDS = 12
SETTLED = 0.02  # the rms change of the drift in a round, in sds of the noise or on a link
LONGEST_STEP = 1.5  # on a link that is not the identity


@dataclass(frozen=True, eq=False)
class Residuals:
    """For each row and one centre: value = the drift + an error. They are on the scale of z, or `per` some unit."""

    value: ndarray
    precision: ndarray
    loading: ndarray

    @classmethod
    def of(cls, problem: Problem, rows: Rows, static: Static, drift: ndarray, *, located: bool) -> list["Residuals"]:
        """One for each centre. `drift` is (rows, centres)."""
        moved, sd = replace(rows, drift=torch.from_numpy(drift)), static.sd.numpy()
        informations = information(problem, static.z, moved).numpy()
        if located and problem.family.heaps:  # whose own vanishes far inside a heap. This step is that of EM
            informations = information(replace(problem, family=problem.family.latent), static.z, moved).numpy()
        values = drift + problem.score(static.z, moved).numpy()[:, : drift.shape[1]] / informations
        precisions = rows.weight.numpy()[:, None] * (sd[:, None] ** -2 if located else informations)
        return [cls(value, precision, sd) for value, precision in zip(values.T, precisions.T, strict=True)]

    def __getitem__(self, chosen: ndarray | slice) -> "Residuals":
        return Residuals(self.value[chosen], self.precision[chosen], self.loading[chosen])

    def per(self, unit: ndarray) -> "Residuals":
        return Residuals(self.value / unit, self.precision * unit**2, self.loading / unit)

    def less(self, drift: ndarray) -> "Residuals":
        return replace(self, value=self.value - drift)


class Layer:
    """The rows of some series, gathered into one observation for each series and time."""

    def __init__(self, series: ndarray, time: ndarray) -> None:
        times, moment = np.unique(time, return_inverse=True)
        cells, self.cell = np.unique(series * len(times) + moment, return_inverse=True)
        self.series, self.time = cells // max(len(times), 1), times[cells % max(len(times), 1)]

    def total(self, values: ndarray) -> ndarray:
        return np.bincount(self.cell, values, len(self.series))

    def observations(self, rows: Residuals, sampling: ndarray | float = 0.0) -> Observations:
        precision = self.total(rows.precision)
        value, loading = (self.total(rows.precision * own) / precision for own in (rows.value, rows.loading))
        arrays = self.series, self.time, value, precision, loading, sampling + np.zeros_like(value)
        return Observations(*map(torch.from_numpy, arrays))

    def within(self, rows: Residuals, seen: Observations, since: float) -> ndarray | None:
        """(2, series): from this time on, the rows' squares about their observations, and how many are free."""
        if len(self.cell) == len(seen):
            return None
        squares = self.total(rows.precision * (rows.value - seen.value.numpy()[self.cell]) ** 2)
        series, scored = seen.starts.cumsum() - 1, self.time >= since
        return np.stack([np.bincount(series, own * scored) for own in (squares, np.bincount(self.cell) - 1.0)])


def smoothed(track: Track) -> ndarray:
    """(2, observations): the drift's mean given all of them, and its passing part's."""
    return np.hstack([[own.fitted[:, 0], own.passing] for own in map(track.filter, track.parts)])


def is_dispersed(problem: Problem) -> bool:
    return bool(problem.spreads.any())


def is_located(problem: Problem) -> bool:
    return problem.family.located or isinstance(problem.family, LogNormal)


def is_linear(problem: Problem, rows: Rows) -> bool:
    """Whether the residuals are the same about any drift, as a normal's are."""
    family = problem.family
    is_normal = family.latent.name == "normal" or isinstance(family, LogNormal)
    return is_normal and rows.censored is None and not np.isin(rows.fields()["y"], family.heaps).any()


def next_step(step: ndarray, static: Static, *, located: bool) -> ndarray | None:
    """From the change that a round of scoring asks for; None once it has settled."""
    if not located:  # several logits, each moved as if the others stood still, overshoot
        step = step.clip(-LONGEST_STEP, LONGEST_STEP) / min(step.shape[1], 2)
    return None if np.sqrt(np.mean((step / static.sd.numpy()[:, None]) ** 2)) < SETTLED else step
