"""`Modulation` for many rows at once, as a numba loop."""

import numpy as np
from numpy import ndarray

from anchornet.compiled import compiler, flattened
from anchornet.model.predictors.neural.fused.head import UNITS, tanh

_entry = compiler("contract", "reassoc", "nsz", "arcp", allocates=False)
_f = np.float32


@_entry
def modulate(
    slopes: ndarray,
    hyper: ndarray,
    bias: ndarray,
    deviation: ndarray,
    hidden: ndarray,
    value: ndarray,
    jacobian: ndarray,
) -> None:
    """Fill `Modulation.forward` and, unless it is empty, `Modulation.jacobian`. `hidden` is room to work in."""
    rows, q = deviation.shape[1:]
    for m in range(len(slopes)):
        for i in range(rows + 1):
            for k in range(UNITS):
                hidden[i, k] = bias[m, 0, k]
            for j in range(q if i < rows else 0):
                for k in range(UNITS):
                    hidden[i, k] += deviation[m, i, j] * hyper[m, j, k]
        tanh(flattened(hidden))
        for i in range(rows):
            for j in range(q):
                total = _f(0)
                for k in range(UNITS):
                    total += slopes[m, i, j, k] * (hidden[i, k] - hidden[rows, k])
                value[m, i, j] = total
                for moved in range(jacobian.shape[3]):
                    total = _f(0)
                    for k in range(UNITS):
                        total += slopes[m, i, j, k] * (_f(1) - hidden[i, k] * hidden[i, k]) * hyper[m, moved, k]
                    jacobian[m, i, j, moved] = total
