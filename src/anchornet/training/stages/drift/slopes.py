"""Generalised least squares under the drift. A method takes its rows as independent, so it gives a trend to any column
that rises with it, and is too sure of the slope of any column that changes slowly.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.latent import symmetric_root
from anchornet.model.problem import Problem
from anchornet.model.stages.drift.static import Static
from anchornet.model.stages.drift.timeline import Timeline
from anchornet.model.stages.drift.track import Track
from anchornet.training.stages.drift.residuals import Layer, Residuals

BLOCKS = 100  # the first so many, since each takes a pass of the smoother


class Slopes(NamedTuple):
    """For each centre. One sd of any one column may well move z by 1, which is their prior."""

    change: Tensor  # (centres, inputs): from the fit's slopes to those under the drift
    error: Tensor  # (centres, inputs, inputs): a root of what the drift adds to their covariance

    @classmethod
    def of(cls, timeline: Timeline, problem: Problem, rows: Rows, static: Static) -> "Slopes":
        unit, weighted = timeline.unit(rows, static), rows.weighted(rows.weight / timeline.weight)
        residuals = Residuals.of(problem, weighted, static, timeline.at(rows, static).mean, unit)
        layers = [Layer(own, residuals[0].time) for own in timeline.series(rows)]
        x, changes, errors = rows.x[:, :BLOCKS].double().numpy() / unit[:, None], [], []
        for own, strand in zip(residuals, timeline.strands, strict=True):
            left = [_undrifted(replace(own, value=values), layers, strand.tracks) for values in (*x.T, own.value)]
            pulls, prior, noise = x.T * own.precision, np.eye(x.shape[1]), strand.tracks[-1].process.noise
            products = pulls @ np.column_stack(left) / noise
            generalised = np.linalg.inv((products[:, :-1] + products[:, :-1].T) / 2 + prior)
            changes.append(generalised @ products[:, -1])
            # The slopes are off by what the passing part does to least squares, or by more if the walk hides them.
            assumed, parts = np.linalg.inv(pulls @ x + prior), zip(layers, strand.tracks, strict=True)
            meat = noise * pulls @ x + sum(_passing_variance(pulls * own.loading, *part) for part in parts)
            passing = assumed @ meat @ assumed
            walking = _root(generalised - passing)
            errors.append(_root(passing + walking @ walking.T - assumed))
        return cls(torch.from_numpy(np.stack(changes)), torch.from_numpy(np.stack(errors)))


def _root(variance: ndarray) -> ndarray:
    return symmetric_root(torch.from_numpy(variance)).numpy()


def _passing_variance(pulls: ndarray, layer: Layer, track: Track) -> ndarray:
    """Of pulls @ the passing part at the rows."""
    by_cell, (gaps, step) = np.zeros((len(layer.time), len(pulls))), track.observations.steps
    np.add.at(by_cell, layer.cell, pulls.T)
    kept, earlier = np.where(step < 0, 0.0, np.exp(-gaps / track.process.memory)[step]), np.zeros_like(by_cell)
    for at in range(1, len(by_cell)):
        earlier[at] = kept[at] * (earlier[at - 1] + by_cell[at - 1])
    return track.process.passing * (by_cell.T @ (by_cell + earlier) + earlier.T @ by_cell)


def _undrifted(rows: Residuals, layers: list[Layer], tracks: list[Track]) -> ndarray:
    """What the smoother leaves of these values."""
    for layer, track in zip(layers, tracks, strict=True):
        seen = layer.observations(rows, track.observations.sampling.numpy())
        rows = rows.less(Track(track.process, seen).fitted[layer.cell])
    return rows.value
