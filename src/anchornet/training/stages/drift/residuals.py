"""From a fit's rows to observations of the drift, by Fisher scoring about the drift as it stands."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy import ndarray

from anchornet.features.rows import Rows
from anchornet.model.problem import Problem
from anchornet.model.stages.drift.static import Static, information
from anchornet.model.stages.drift.track import Observations, keys_of


@dataclass(frozen=True, eq=False)
class Residuals:
    """For each row and one centre: value = level + passing + an error, in units of its series."""

    time: ndarray
    value: ndarray
    precision: ndarray
    loading: ndarray

    @classmethod
    def of(cls, problem: Problem, rows: Rows, static: Static, drift: ndarray, unit: ndarray) -> list["Residuals"]:
        """One for each centre. `drift` is (rows, centres), on the scale of z."""
        assert rows.time is not None
        moved = replace(rows, drift=torch.from_numpy(drift))
        informations = information(problem, static.z, moved).numpy()
        values = drift + problem.score(static.z, moved).numpy()[:, : drift.shape[1]] / informations
        precisions = static.sd[:, None] ** -2 if problem.family.located else informations
        return [
            cls(rows.time.numpy(), value / unit, rows.weight.numpy() * precision * unit**2, static.sd / unit)
            for value, precision in zip(values.T, precisions.T, strict=True)
        ]

    def less(self, state: ndarray) -> "Residuals":
        return replace(self, value=self.value - state[:, 0] - state[:, 2])


class Layer:
    """The rows of some series, gathered into one observation for each series and time."""

    def __init__(self, series: ndarray, time: ndarray) -> None:
        self.keys, self.cell = np.unique(keys_of(series, time), return_inverse=True)
        self.series, self.time = self.keys.real.astype(np.int64), self.keys.imag.copy()

    def total(self, values: ndarray) -> ndarray:
        return np.bincount(self.cell, values, len(self.keys))

    def observations(self, rows: Residuals, sampling: ndarray | float = 0.0) -> Observations:
        precision = self.total(rows.precision)
        value, loading = (self.total(rows.precision * own) / precision for own in (rows.value, rows.loading))
        arrays = self.series, self.time, value, precision, loading, sampling + np.zeros_like(value)
        return Observations(*map(torch.from_numpy, arrays))

    def within(self, rows: Residuals, seen: Observations, since: float) -> tuple[float, float]:
        """From this time on, the rows' squares about their observations, and how many are free."""
        scored = rows.time >= since
        squares = rows.precision * (rows.value - seen.value.numpy()[self.cell]) ** 2
        return float(squares[scored].sum()), float(scored.sum() - (self.time >= since).sum())


def is_dispersed(problem: Problem) -> bool:
    return bool(problem.spreads.any())
