"""From a fit's rows to observations of the drift, by Fisher scoring about the drift as it stands."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.contract import Field, Fields
from anchornet.methods.drift.track import Observations, keys_of
from anchornet.methods.inference import ROWS
from anchornet.methods.problem import Problem

LEAST_INFORMATION = 1e-8  # of a row, which is then all but ignored


class Static(NamedTuple):
    """What a fit says of some rows without the drift."""

    z: Tensor  # (rows, q)
    sd: ndarray  # (rows,): of y about that in a located family, on the scale of z; in any other, 1

    @classmethod
    def of(cls, problem: Problem, field: Field, rows: Batch) -> "Static":
        z = torch.tensordot(field.weights, field.mean, 1)
        if not problem.family.located:
            return cls(z, np.ones(len(rows)))
        along = problem.jacobian(rows)[:, 0] / problem.unit[0]
        doubt = ((field.mean - z) * along).sum(-1).square()
        if field.covariance is not None:
            doubt = doubt + (along[:, None] @ field.covariance @ along[..., None])[..., 0, 0]
        return cls(z, (1 / information(problem, z, rows)[:, 0] + field.weights @ doubt).sqrt().numpy())

    @classmethod
    def at(cls, posterior: Fields, rows: Batch) -> "Static":
        z, sd = zip(*(cls.of(posterior.problem, posterior.field(own), own) for own in rows.chunks(ROWS)), strict=True)
        return cls(torch.cat(z), np.concatenate(sd))


def information(problem: Problem, z: Tensor, rows: Batch) -> Tensor:
    """About each centre, as if no row were censored: (rows, centres)."""
    found = problem.information(z, replace(rows, censored=None), z).diagonal(0, -2, -1)
    return found.expand_as(z)[:, : problem.family.leading].clamp_min(LEAST_INFORMATION)


@dataclass(frozen=True, eq=False)
class Residuals:
    """For each row and one centre: value = level + passing + an error, in units of its series."""

    time: ndarray
    value: ndarray
    precision: ndarray
    loading: ndarray

    @classmethod
    def of(cls, problem: Problem, rows: Batch, static: Static, drift: ndarray, unit: ndarray) -> list["Residuals"]:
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
