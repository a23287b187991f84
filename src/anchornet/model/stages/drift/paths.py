"""Joint draws of a track's errors. The rows of a series share one path, unless an observation lies between them."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from anchornet.model.latent import CHUNK_ROWS, symmetric_root
from anchornet.model.stages.drift.process import CORE, State, seen_with
from anchornet.model.stages.drift.track import Track


class Paths:
    """The distinct cells of some rows, by series and time. A stretch of them shares a path from its `first`."""

    def __init__(self, track: Track, series: Tensor, time: Tensor, loading: Tensor) -> None:
        cells, self.cell = np.unique(series.numpy() + 1j * time.numpy(), return_inverse=True)
        series, time = torch.from_numpy(cells.real.astype(np.int64)), torch.from_numpy(cells.imag.copy())
        self.loading = torch.from_numpy(np.bincount(self.cell, loading) / np.bincount(self.cell))
        stretch = torch.where(track.has_seen(series, time), track.observations.up_to(series, time), -1)
        starts = torch.tensor(np.diff(np.column_stack([series, stretch]), axis=0, prepend=-2).any(1))
        self.first, self.stretch = np.flatnonzero(starts), starts.cumsum(0) - 1
        self.time, self.terms, self.process = time, track.terms.at(time), track.process[track.places(series)]
        process, state, gaps = track.latest(series[starts], time[starts], self.loading[starts])
        self.start: State = process.moved(state, gaps.clamp_min(0), self.loading[starts])

    def standard(self, count: int, random: np.random.Generator, shared: float) -> ndarray:
        """(count, rows), each with a variance of 1. Two series' shocks at one time have the correlation `shared`."""
        seen, moment = seen_with(self.terms).numpy(), np.unique(self.time, return_inverse=True)[1]
        common = shared**0.5 * random.standard_normal(
            (moment.max(initial=0) + 1 if shared else 0, seen.shape[1], count)
        )

        def shocks(at: ndarray) -> ndarray:
            own = random.standard_normal((len(at), seen.shape[1], count))
            return (1 - shared) ** 0.5 * own + common[moment[at]] if shared else own

        gaps = self.time.diff(prepend=self.time[:1]).clamp_min(0)
        moves, noise = self.process.over(gaps, self.loading)
        wander = (self.process.wander * gaps[:, None]).sqrt().numpy()
        move, root, lengths = moves.numpy(), _roots(noise), np.diff(self.first, append=len(seen))
        at, left, found = self.first, lengths - 1, np.empty((len(seen), count))
        paths = _roots(self.start.covariance) @ shocks(at)
        while len(at):
            found[at] = (seen[at, None] @ paths)[:, 0]
            if not (going := left > 0).all():
                at, left, paths = at[going], left[going], paths[going]
            at, left, new = at + 1, left - 1, shocks(at + 1)
            paths[:, :CORE] = move[at] @ paths[:, :CORE] + root[at] @ new[:, :CORE]
            paths[:, CORE:] += wander[at, :, None] * new[:, CORE:]
        return (found / self._sds()[:, None])[self.cell].T

    def _sds(self) -> ndarray:
        gaps = self.time - self.time[self.first][self.stretch]
        variances = [
            self.process[at].ahead(self.start[self.stretch[at]], self.terms[at], gaps[at], self.loading[at])[1]
            for at in torch.arange(len(gaps)).split(CHUNK_ROWS)
        ]
        return torch.cat(variances).clamp_min(1e-300).sqrt().numpy()


def _roots(covariance: Tensor) -> ndarray:
    """By way of the correlations, since a state's entries differ by many orders of magnitude."""
    sds = covariance.diagonal(0, 1, 2).clamp_min(1e-300).sqrt()
    return (sds[..., None] * symmetric_root((covariance / sds[..., None] / sds[:, None]).clamp(-1, 1))).numpy()
