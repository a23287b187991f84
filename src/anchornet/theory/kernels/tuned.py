"""The CPU path: lay the rows' features out for the numba loops, and run those on a tile."""

import math
import threading
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from anchornet.compiled import LANES
from anchornet.theory.kernels import loops
from anchornet.theory.kernels.closed import Erf, Gelu, Relu
from anchornet.theory.kernels.loops import Side, Target
from anchornet.theory.kernels.plain import KINDS, Recursion, advance
from anchornet.theory.kernels.series import HEAD, VARIANCE, Hermite, Series

SINGLE_VARIANCE = 20.0  # of a pre-activation, by which float32's rounding is multiplied
SINGLE_DECADES = 9  # of an sd from 1, so that a product of two stays far within float32's range
FORMS = {Relu: loops.RELU, Erf: loops.ERF, Gelu: loops.GELU}


class Tiler:
    """Called with two slices of a recursion's rows, it gives both kernels between them.

    Threads may share it. What it gives a thread is overwritten by that thread's next call.
    """

    def __init__(self, state: Recursion, *, single: bool) -> None:
        """`single` says that the results are wanted in float32."""
        self.state, self.variances = state, np.array(state.variances)
        self.is_closed = bool(state.tables) and not isinstance(state.dual, Series)
        self.like = np.empty(0, np.float32 if single and self.is_closed and _is_benign(state) else np.float64)
        self.sides: dict[tuple[int, int, bool], Side] = {}
        self.local = threading.local()

    def __call__(self, rows: slice, columns: slice) -> tuple[ndarray, ndarray]:
        left, right = self._side(rows, is_left=True), self._side(columns, is_left=False)
        height, width = rows.stop - rows.start, columns.stop - columns.start
        nngp, ntk = self._scratch(height, width)
        if self.is_closed:
            self._closed(Target(nngp.ravel(), width), Target(ntk.ravel(), width), left, right)
            return nngp, ntk
        padded = loops.aligned(len(left.points), right.points.shape[1], self.like)
        loops.products(padded, left.points, right.points, self.variances[0, 1])
        nngp[:] = ntk[:] = padded[:height, :width]
        for a, b, (weight, bias) in zip(left.features, right.features, self.variances[1:].tolist(), strict=True):
            self._series(nngp, ntk, a, b, weight, bias)
        return nngp, ntk

    def can_write(self, result: ndarray) -> bool:
        return self.is_closed and result.dtype == self.like.dtype

    def write(self, results: dict[str, ndarray], rows: slice, columns: slice) -> None:
        """A tile between two sets of rows, straight into the results. A copy would take a fifth as long again."""
        height, width = next(iter(results.values())).shape
        corner = rows.start * width + columns.start
        unwanted = Target(np.empty(columns.stop - columns.start, self.like.dtype), 0)
        nngp, ntk = (Target(results[kind].ravel()[corner:], width) if kind in results else unwanted for kind in KINDS)
        others = slice(height + columns.start, height + columns.stop)  # the recursion lists those of x2 after x1's
        self._closed(nngp, ntk, self._side(rows, is_left=True), self._side(others, is_left=False))

    def _closed(self, nngp: Target, ntk: Target, left: Side, right: Side) -> None:
        dual, room = self.state.dual, loops.aligned(loops.ROOM, right.points.shape[1], self.like)
        loops.closed(nngp, ntk, left, right, self.variances, FORMS[type(dual)], getattr(dual, "leak", 0.0), room)

    def _series(self, nngp: ndarray, ntk: ndarray, a: Any, b: Any, weight: float, bias: float) -> None:
        """One layer, in place."""
        dual = self.state.dual
        fallback = getattr(dual, "fallback", None)
        hard = loops.series(nngp, ntk, a, b, weight, bias, isinstance(dual, Hermite), fallback is not None)
        if fallback and hard.any():
            i, j = hard.nonzero()
            k, t, q1, q2 = map(torch.from_numpy, (nngp[i, j], ntk[i, j], a[0][VARIANCE, i], b[0][VARIANCE, j]))
            value, slope = fallback.pair(k, q1[None], q2[None])
            nngp[i, j], ntk[i, j] = (part.numpy() for part in advance(value, slope, t, weight, bias))

    def _side(self, rows: slice, *, is_left: bool) -> Side:
        """These rows' points and features. They are copies: a whole table's stride would thrash the cache."""
        key = (rows.start, rows.stop, is_left)
        if key not in self.sides:
            tables = [table.numpy()[:, rows] for table in self.state.tables]
            functions = 1 + self.state.dual.tangent
            features = (
                _packed(np.stack(tables), 1, self.like) if self.is_closed else [_split(t, functions) for t in tables]
            )
            points = _packed(self.state.points.numpy()[rows], LANES, self.like)
            self.sides[key] = Side(points if is_left else _packed(points.T, 1, self.like), features)
        return self.sides[key]

    def _scratch(self, height: int, width: int) -> ndarray:
        # Fresh memory for each tile would cost page faults, a third of the whole.
        if getattr(self.local, "shape", None) != (height, width):
            self.local.shape, self.local.scratch = (height, width), loops.aligned(2 * height, width, self.like)
        return self.local.scratch.reshape(2, height, width)


def _is_benign(state: Recursion) -> bool:
    """Whether float32 keeps about six digits. It cannot where an angle near zero decides the kernel: in relu's tangent
    kernel between rows that are almost alike, and in a smooth activation at a large variance.
    """
    if isinstance(state.dual, Relu):
        sizes = torch.cat([table[0] for table in state.tables])
        return not state.dual.tangent and bool(((sizes == 0) | (sizes.log10().abs() < SINGLE_DECADES)).all())
    return all(table[2].min() > 1 / (1 + SINGLE_VARIANCE) for table in state.tables)


def _packed(array: ndarray, multiple: int, like: ndarray) -> ndarray:
    """An aligned copy, with zeros that bring the last axis but one to a multiple of `multiple`."""
    *outer, count, rows = array.shape
    length = count + -count % multiple
    result = loops.aligned(math.prod(outer) * length, rows, like).reshape(*outer, length, rows)
    result[..., :count, :], result[..., count:, :] = array, 0.0
    return result


def _split(table: ndarray, functions: int) -> tuple[ndarray, ndarray, ndarray]:
    """A series' table as `loops.series` takes it."""
    rows = table.shape[1]
    terms = _packed(table[HEAD:].reshape(-1, functions, rows).swapaxes(0, 1), loops.UNROLL, table)
    stages = terms.reshape(functions, -1, loops.UNROLL, rows)
    tails = np.einsum("fsur,fsur->fsr", stages, stages)[:, ::-1].cumsum(1)[:, ::-1]
    shares = np.sqrt((tails / tails[:, :1].clip(np.finfo(float).tiny)).max(0))
    return _packed(table[:HEAD], 1, table), terms, np.ascontiguousarray(np.column_stack([shares, shares.max(1)]))
