"""Lower bounds from single inputs, where a network with one hidden layer is a scale mixture of normals."""

import math
from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri

from anchornet.theory.networks import Network
from anchornet.theory.width.gaussian import activate, line

AGREEMENT = 1e-3
MAX_INVERTED_WIDTH = 10**8  # beyond it, rounding hides the difference between the two laws
T_STEP, X_STEP = 0.05, 0.05
T = T_STEP * np.arange(1, 501)
X = -X_STEP * np.arange(1, 241)


def distances(net: Network, kappas: np.ndarray, width: float, invert: bool) -> np.ndarray:
    """A lower bound on W2(f(x), G(x)) for each pre-activation variance. With `invert` it is nearly exact."""
    distinct, places = np.unique(kappas, return_inverse=True)
    z, weights = line(1.0)
    squares = net.output_weight_var * activate(net.phi, np.outer(np.sqrt(distinct), z)) ** 2
    variances = squares @ weights + net.output_bias_var
    squares /= np.where(variances > 0, variances, 1.0)[:, None]
    centred = squares - (squares @ weights)[:, None]
    second, third = centred**2 @ weights, centred**3 @ weights
    finite, limit = (15 * (1 + 3 * second / width + third / width**2)) ** (1 / 6), 15 ** (1 / 6)
    found = np.where(second > 1e-20, 3 * second / (width * (finite + limit) * (finite**2 + limit**2)), 0.0)
    if invert and width <= MAX_INVERTED_WIDTH:
        for i in np.flatnonzero(found > 1e-11):
            found[i] = max(found[i], _inverted(squares[i], weights, width))
    return (found * np.sqrt(variances))[places]


@cache
def _waves() -> tuple[np.ndarray, np.ndarray]:
    return np.sin(np.outer(X, T)) / (math.pi * T), np.cos(np.outer(X, T)) / math.pi


def _inverted(squares: np.ndarray, weights: np.ndarray, width: float) -> float:
    """W2 at unit variance, from the characteristic function; 0 if two step sizes disagree."""
    mean = np.expm1(np.outer(T**2 / (-2 * width), squares)) @ weights
    excess = width * np.log1p(mean.clip(-1 + 1e-16)) + (squares @ weights) * T**2 / 2
    # Adding the same noise to both laws makes the transform decay, and can only bring them closer.
    variance = max(1.0, 2 * (excess[-1] + 36) / T[-1] ** 2)
    gap = -np.exp(excess - variance * T**2 / 2) * np.expm1(-excess)
    deviation, (sines, cosines), results = math.sqrt(variance), _waves(), []
    for stride in (1, 2):
        chosen = slice(stride - 1, None, stride)
        part = stride * T_STEP * gap[chosen]
        cdf = ndtr(X / deviation) + sines[:, chosen] @ part
        density = np.exp(-(X**2) / (2 * variance)) / math.sqrt(2 * math.pi * variance) + cosines[:, chosen] @ part
        seen = cdf > 1e-13
        results.append(math.sqrt(2 * X_STEP * density[seen].clip(0) @ (X[seen] - deviation * ndtri(cdf[seen])) ** 2))
    return min(results) * (1 - AGREEMENT) if abs(results[0] - results[1]) <= AGREEMENT * results[0] else 0.0
