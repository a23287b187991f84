"""Generalised least squares under the drift. A method takes its rows as independent, so it gives a trend to any column
that rises with it, and is too sure of the slope of any column that changes slowly.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from anchornet.model.latent import symmetric_root
from anchornet.model.stages.drift.track import Track
from anchornet.training.drift.residuals import Layer
from anchornet.training.drift.tracks import Learnt, Panel

BLOCKS = 100  # the first so many, since each takes a pass of the smoother


class Slopes(NamedTuple):
    """For each centre. One sd of any one column may well move z by 1, which is their prior."""

    change: Tensor  # (centres, inputs): from the fit's slopes to those under the drift
    error: Tensor  # (centres, inputs, inputs): a root of what the drift adds to their covariance

    @classmethod
    def of(cls, panel: Panel, learnt: Learnt) -> "Slopes":
        timeline, layers, changes, errors = learnt.timeline, panel.layers, [], []
        unit = timeline.unit(panel.rows, panel.static).numpy()
        x = panel.rows.x[:, :BLOCKS].double().numpy() / unit[:, None]
        for rows, strand in zip(panel.residuals(learnt.drift), timeline.strands, strict=True):
            own, finest = rows.per(unit), strand.tracks[-1]
            precision = own.precision / finest.process.noise[finest.places(torch.from_numpy(panel.series))].numpy()
            left = _undrifted(np.column_stack([x, own.value]), precision, layers, strand.tracks)
            pulls, prior, products = x.T * own.precision, np.eye(x.shape[1]), x.T * precision @ left
            # The layers' smoothers are only nearly one, so the change is by least squares on what they leave.
            squares, root = left.T * precision @ left, _root((products[:, :-1] + products[:, :-1].T) / 2)
            changes.append(np.linalg.solve(squares[:-1, :-1] + prior, squares[:-1, -1]))
            generalised = np.linalg.inv(root @ root.T + prior)
            # The slopes are off by what the passing part does to least squares, or by more if the walk hides them.
            assumed, parts = np.linalg.inv(pulls @ x + prior), zip(layers, strand.tracks, strict=True)
            meat = pulls * (own.precision / precision) @ x
            meat += sum(_passing_variance(pulls * own.loading, *part) for part in parts)
            passing = assumed @ meat @ assumed
            walking = _root(generalised - passing)
            errors.append(_root(passing + walking @ walking.T - assumed))
        return cls(torch.from_numpy(np.stack(changes)), torch.from_numpy(np.stack(errors)))


def _root(variance: ndarray) -> ndarray:
    return symmetric_root(torch.from_numpy(variance)).numpy()


def _passing_variance(pulls: ndarray, layer: Layer, track: Track) -> ndarray:
    """Of pulls @ the passing part at the rows."""
    seen, process = track.observations, track.process[track.places(track.observations.series)]
    by_cell = np.column_stack([*map(layer.total, pulls)]) * process.passing.sqrt().numpy()[:, None]
    kept, earlier = np.exp(-seen.gaps.clip(0) / process.memory.numpy()), np.zeros_like(by_cell)
    at = np.flatnonzero(seen.starts)
    goes_on = ~np.roll(seen.starts, -1)
    while len(at := at[goes_on[at]] + 1):  # all the series' next observations
        earlier[at] = kept[at, None] * (earlier[at - 1] + by_cell[at - 1])
    return by_cell.T @ (by_cell + earlier) + earlier.T @ by_cell


def _undrifted(values: ndarray, precision: ndarray, layers: list[Layer], tracks: list[Track]) -> ndarray:
    """What the smoother leaves of each column."""
    for layer, track in zip(layers, tracks, strict=True):
        means = np.column_stack([layer.total(precision * own) for own in values.T]) / layer.total(precision)[:, None]
        values = values - np.vstack([track.filter(part, values=means[part]).fitted for part in track.parts])[layer.cell]
    return values
