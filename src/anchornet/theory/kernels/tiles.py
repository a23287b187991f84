"""Kernels that need no gradient, written tile by tile into the result, so that little else is held."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anchornet.theory.kernels.plain import KINDS, Recursion, block, propagate
from anchornet.theory.kernels.series import Series
from anchornet.threads import side_by_side, single_thread

SIDE = 416  # whole vectors, but no power of two, whose columns would compete for the same cache sets
STRETCH = 4  # by which a tile that goes straight to memory is wider and lower, since long rows are written sooner
CUDA_SIDE = 2048
SMALL = 2**16  # entries up to which plain torch takes less time than loading numba

Tiler = Callable[[slice, slice], Sequence[Any]]


def compute(state: Recursion, x1: Tensor, x2: Tensor | None, kinds: Sequence[str], fused: bool) -> list[Tensor]:
    """The named kernels of `prepare(net, x1, x2, ...)`."""
    shape = (len(x1), len(x1 if x2 is None else x2))
    if not x1.is_cpu or shape[0] * shape[1] <= SMALL:
        tensors = {kind: x1.new_empty(shape) for kind in kinds}
        tiler = fused_tiler(state) if fused and x1.is_cuda else partial(block, state)
        for rows, columns in _tiles(*shape, x2 is None, CUDA_SIDE):
            _write(tensors, tiler, x2 is None, rows, columns)
        return list(tensors.values())

    from anchornet.theory.kernels import tuned

    # NumPy asks for huge pages, which makes the first write to a large result several times cheaper than in torch.
    arrays = {kind: np.empty(shape, np.float32 if x1.dtype == torch.float32 else np.float64) for kind in kinds}
    compiled = tuned.Tiler(state, single=x1.dtype == torch.float32)
    if x2 is not None and compiled.can_write(arrays[kinds[0]]):
        write, places = partial(compiled.write, arrays), _tiles(*shape, False, SIDE, STRETCH)
    else:
        write, places = partial(_write, arrays, compiled, x2 is None), _tiles(*shape, x2 is None, SIDE)
    with single_thread():
        side_by_side(lambda tile: write(*tile), places)
    return [torch.from_numpy(array) for array in arrays.values()]


def fused_tiler(state: Recursion) -> Tiler:
    """The plain recursion under torch.compile. A series stays unfused, since its length depends on the data."""
    if isinstance(state.dual, Series):
        return partial(block, state)
    # As tensors, other variances cause no new compilation.
    variances = [(weight, bias) for weight, bias in state.points.new_tensor(state.variances)]
    return partial(block, state._replace(variances=variances), run=_compiled())


@cache
def _compiled() -> Callable[..., tuple[Tensor, Tensor]]:
    return torch.compile(propagate, dynamic=True)


def _tiles(n: int, m: int, symmetric: bool, side: int, stretch: int = 1) -> list[tuple[slice, slice]]:
    if not n * m:
        return []
    height, width = side**2 // min(m, side * stretch), side**2 // min(n, side // stretch)
    return [
        (slice(i, min(i + height, n)), slice(j, min(j + width, m)))
        for i in range(0, n, height)
        for j in range(i if symmetric else 0, m, width)
    ]


def _write(results: dict[str, Any], tiler: Tiler, symmetric: bool, rows: slice, columns: slice) -> None:
    # The recursion lists the rows of x2 after those of x1.
    shift = 0 if symmetric else len(next(iter(results.values())))
    tiles = tiler(rows, slice(columns.start + shift, columns.stop + shift))
    for kind, result in results.items():
        tile = tiles[KINDS.index(kind)]
        if symmetric and rows == columns:
            tile = tile / 2 + tile.T / 2
        elif symmetric:
            result[columns, rows] = tile.T
        result[rows, columns] = tile
