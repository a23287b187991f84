"""Draw finite networks, and pair each with the Gaussian process as closely as its last hidden layer allows."""

import math
from collections.abc import Sequence

import numpy as np

from anchornet.theory.width.curves import Unavailable, Value
from anchornet.theory.width.gaussian import activate
from anchornet.theory.width.layers import Hidden, Spectrum

MIN_DRAWS, MAX_DRAWS = 8, 128
MAX_WORK = 2e10  # multiplications in one draw
BLOCK = 2048


def work(widths: Sequence[int], points: int) -> float:
    """Roughly the multiplications in one draw, counting activations, decompositions and overheads as so many."""
    return sum(m * points * (min(m, points) + 200.0) + 20.0 * points * min(m, points) ** 2 + 2e6 for m in widths)


def simulate(
    layers: Sequence[Hidden], widths: Sequence[int], sup: bool, budget: float, rng: np.random.Generator
) -> Value:
    """The root mean square error of the coupling: its largest over the points if `sup`, and per point otherwise."""
    points = len(layers[0].factor)
    if (cost := work(widths, points)) > MAX_WORK:
        raise Unavailable(f"Networks of width {max(widths):,} on {points:,} points are too large to simulate.")
    limit = layers[-1].spectrum.root().T
    squares = np.empty(int(np.clip(budget / cost, MIN_DRAWS, MAX_DRAWS)))
    for draw in range(len(squares)):
        error = _error(_draw(layers, widths, rng), limit)
        if sup:
            squares[draw] = np.square(rng.standard_normal((32, len(error))) @ error).max(1).mean()
        else:
            squares[draw] = np.square(error).sum() / points
    root = math.sqrt(squares.mean())
    return Value(root, float(squares.std(ddof=1)) / math.sqrt(len(squares)) / (2 * root) if root else 0.0)


def _draw(layers: Sequence[Hidden], widths: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """R, where the output less its bias has covariance R^T R given the hidden layers."""
    factor = layers[0].factor.T
    points = factor.shape[1]
    for layer, width in zip(layers, widths, strict=True):
        blocks = (
            activate(layer.net.phi, rng.standard_normal((min(BLOCK, width - start), len(factor))) @ factor)
            for start in range(0, width, BLOCK)
        )
        if width <= points:
            root = np.vstack(list(blocks))
        else:
            root = Spectrum.of(np.asarray(sum(block.T @ block for block in blocks)), 0.0).root().T
        root = root * math.sqrt(layer.variance / width)
        factor = np.vstack([root, np.full(points, math.sqrt(layer.net.bias_var))])
    return root


def _error(finite: np.ndarray, limit: np.ndarray) -> np.ndarray:
    """E, where the optimal coupling of the two Gaussians has an error of covariance E^T E."""
    left, _, right = np.linalg.svd(finite @ limit.T, full_matrices=False)
    ours, theirs = left.T @ finite, right @ limit
    unmatched = finite - left @ ours if len(finite) > len(limit) else limit - right.T @ theirs
    return np.vstack([ours - theirs, unmatched])
