"""The CPU path: lay the rows' features out for the numba loops, and run those on a tile."""

import numpy as np
import torch
from numpy import ndarray

from anchornet.kernels import loops
from anchornet.kernels.closed import Erf, Gelu, Relu
from anchornet.kernels.plain import Recursion, advance
from anchornet.kernels.series import HEAD, VARIANCE, Hermite, Series

FORMS = {Relu: loops.RELU, Erf: loops.ERF, Gelu: loops.GELU}


class Tiler:
    """Called with two slices of a recursion's rows, it gives both kernels between them. Threads may share it."""

    def __init__(self, state: Recursion) -> None:
        self.dual = state.dual
        self.variances = np.array(state.variances)
        self.points = _padded(state.points.numpy().T)
        if isinstance(self.dual, Series) or not state.tables:
            self.tables = None
            self.layers = [_split(table.numpy(), 1 + self.dual.tangent) for table in state.tables]
        else:
            self.tables = torch.stack(state.tables).numpy()

    def __call__(self, rows: slice, columns: slice) -> tuple[ndarray, ndarray]:
        nngp = loops.products(_cut(self.points, rows), _cut(self.points, columns), self.variances[0, 1])
        if self.tables is not None:
            form, leak = FORMS[type(self.dual)], getattr(self.dual, "leak", 0.0)
            left, right = _cut(self.tables, rows), _cut(self.tables, columns)
            return nngp, loops.closed(form, leak, nngp, left, right, self.variances[1:])
        ntk = nngp.copy()
        hermite = isinstance(self.dual, Hermite)
        fallback = self.dual.fallback if isinstance(self.dual, Hermite) else None
        for layer, (weight, bias) in zip(self.layers, self.variances[1:].tolist(), strict=True):
            a, b = (tuple(_cut(array, side) for array in layer) for side in (rows, columns))
            hard = loops.series(nngp, ntk, a, b, weight, bias, hermite, fallback is not None)
            if fallback and hard.any():
                i, j = hard.nonzero()
                k, t, q1, q2 = map(torch.from_numpy, (nngp[i, j], ntk[i, j], a[0][VARIANCE, i], b[0][VARIANCE, j]))
                exact = advance(*fallback.pair(k, q1[None], q2[None]), t, weight, bias)
                nngp[i, j], ntk[i, j] = (part.numpy() for part in exact)
        return nngp, ntk


def _cut(array: ndarray, rows: slice) -> ndarray:
    # A copy: features a whole table row apart would compete for the same cache sets.
    return np.ascontiguousarray(array[..., rows])


def _padded(array: ndarray) -> ndarray:
    """With zeros that bring the last axis but one to a multiple of UNROLL."""
    *outer, count, rows = array.shape
    result = np.zeros((*outer, count + -count % loops.UNROLL, rows))
    result[..., :count, :] = array
    return result


def _split(table: ndarray, functions: int) -> tuple[ndarray, ndarray, ndarray]:
    """A series' table as `loops.series` takes it."""
    rows = table.shape[1]
    terms = _padded(table[HEAD:].reshape(-1, functions, rows).swapaxes(0, 1))
    stages = terms.reshape(functions, -1, loops.UNROLL, rows)
    tails = np.einsum("fsur,fsur->fsr", stages, stages)[:, ::-1].cumsum(1)[:, ::-1]
    return table[:HEAD], terms, np.sqrt((tails / tails[:, :1].clip(np.finfo(float).tiny)).max(0))
