"""The recursion on one tile, as numba loops. `closed` and `series` define what they compute.

Each innermost loop must vectorise: it calls no library function, and its branches are selects. Every constant is
given the kernels' own type, `real`, or it would turn a loop in float32 into one in float64.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from anchornet.compiled import ROWS, add_product, block, compiler, flattened, inlined, inner, widest_vectors
from anchornet.theory.kernels.closed import SNAP, TAU
from anchornet.theory.kernels.series import REST, SCALE, TERMS, TOLERANCE

UNROLL = 8  # terms of a series in one pass
ROOM = ROWS + 4  # rows of scratch: a band of products, and both kernels before and after a layer
RELU, ERF, GELU = range(3)

# asin(z) / z as a polynomial in z^2 on [0, 1/2], to 1.4e-16: mpmath.chebyfit with 18 terms.
_ASIN = np.array(
    [
        0.9999999999999999,
        0.166666666666762,
        0.07499999997954958,
        0.04464285887635292,
        0.03038186720347429,
        0.022374245713577247,
        0.01731559954431618,
        0.014425198539078435,
        0.007444628520337835,
        0.03675841815436629,
        -0.12408231204352452,
        0.4950065878219168,
        -1.3361380175788322,
        2.733327968715509,
        -3.974232006625551,
        3.9651660247789384,
        -2.4213345116985456,
        0.7052735073244606,
    ]
)
_ASIN_TERMS = len(_ASIN)

# Fused multiply-adds are the only liberty: reordering sums would undo the care taken near a correlation of 1.
_compiled, _entry, _inner = compiler("contract"), compiler("contract", allocates=False), inner("contract")

Pair = tuple[ndarray, ndarray]  # a row of each kernel


class Side(NamedTuple):
    """The rows or the columns of a tile."""

    points: ndarray  # on the left (rows, inputs), on the right (inputs, columns); padded for `add_product`
    features: Any  # of a closed form, (layers, features, rows); of a series, a table for each layer


class Target(NamedTuple):
    """Where a tile goes: its row i starts at entries[i * stride]."""

    entries: ndarray
    stride: int


@_compiled
def aligned(rows: int, columns: int, like: ndarray) -> ndarray:
    """An empty matrix that starts on a cache line. A vector that straddles two takes twice as long to load."""
    flat = np.empty(rows * columns + 16, like.dtype)
    start = (64 - np.int64(flat.ctypes.data) % 64) // flat.itemsize
    return flat[start : start + rows * columns].reshape(rows, columns)


@inlined
def _snap(rho: float, one: float, near: float) -> float:
    return math.copysign(one, rho) if abs(rho) > near else rho


@inlined
def _angle(real: Any, sine: float, cosine: float, squared_cosine: float) -> float:
    """atan2 on the right half of the unit circle. Its polynomial runs while the cosine's root is still being taken."""
    u = min(sine * sine, squared_cosine)
    even, odd = real(_ASIN[-2]), real(_ASIN[-1])
    for power in range(_ASIN_TERMS - 4, -1, -2):
        even, odd = even * (u * u) + real(_ASIN[power]), odd * (u * u) + real(_ASIN[power + 1])
    ratio = even + odd * u
    return sine * ratio if u < squared_cosine else math.copysign(real(math.pi / 2) - cosine * ratio, sine)


@inlined
def _squared_cosine(real: Any, sine: float, most: float, least: float) -> float:
    """As in `_Smooth.angle`."""
    gap = most - sine * sine
    return least + (gap if gap > real(2 * SNAP) * most else real(0))


@_inner
def _relu(before: Pair, after: Pair, a: ndarray, b: ndarray, weight: float, bias: float, leak: float) -> None:
    widest_vectors()
    (k, t), (new_k, new_t), real = before, after, b.dtype.type
    gain, linear, one, a0, a1 = real(weight * (1 - leak) ** 2 / TAU), real(weight * leak), real(1), a[0], a[1]
    for j in range(len(new_k)):
        rho = _snap(k[j] * a1 * b[1, j], one, real(1 - SNAP))
        rest = (one - rho) * (one + rho)
        cosine = math.sqrt(rest)
        turn = _angle(real, rho, cosine, rest) + real(math.pi / 2)
        new = (cosine + rho * turn) * (gain * a0) * b[0, j] + (linear * k[j] + real(bias))
        new_k[j], new_t[j] = new, new + (gain * turn + linear) * t[j]


@_inner
def _erf(before: Pair, after: Pair, a: ndarray, b: ndarray, weight: float, bias: float) -> None:
    widest_vectors()
    (k, t), (new_k, new_t), real = before, after, b.dtype.type
    gain, a0, a1, a2 = real(weight * 2 / math.pi), real(2 * a[0]), a[1], a[2]
    for j in range(len(new_k)):
        scale = a0 * b[0, j]
        sine = k[j] * scale
        rest = _squared_cosine(real, sine, a1 * b[1, j], a2 + a1 * b[2, j])
        cosine = math.sqrt(rest)
        new = gain * _angle(real, sine, cosine, rest) + real(bias)
        new_k[j], new_t[j] = new, new + gain * scale * t[j] / cosine


@_inner
def _gelu(before: Pair, after: Pair, a: ndarray, b: ndarray, weight: float, bias: float) -> None:
    widest_vectors()
    (k, t), (new_k, new_t), real = before, after, b.dtype.type
    gain, a0, a1, a2, a3 = real(weight / TAU), a[0], a[1], a[2], a[3]
    for j in range(len(new_k)):
        scale = a0 * b[0, j]
        sine = k[j] * scale
        rest = _squared_cosine(real, sine, a1 * b[1, j], a2 + a1 * b[2, j])
        cosine = math.sqrt(rest)
        turn, secant = _angle(real, sine, cosine, rest) + real(math.pi / 2), real(1) / cosine
        tangent, ratio = sine * secant, scale * secant
        new = gain * (k[j] * turn + cosine * (a3 * b[3, j] + tangent * tangent * scale)) + real(bias)
        new_k[j], new_t[j] = new, new + gain * (turn + tangent * (a2 + b[2, j] + ratio * ratio)) * t[j]


@_entry
def products(found: ndarray, left: ndarray, right: ndarray, bias: float) -> None:
    """Set it to left @ right + bias. BLAS would bring its own threads."""
    widest_vectors()
    flattened(found)[:] = bias
    add_product(left, right, found, np.bool_(False))


@_entry
def closed(
    nngp: Target, ntk: Target, left: Side, right: Side, variances: ndarray, form: int, leak: float, room: ndarray
) -> None:
    """Take both kernels from the points through every layer. `room` has ROOM rows as wide as the right side's points.

    A row of the kernels stays in the cache until the last layer writes it to its target.
    """
    band, depth, width = block(room, 0, ROWS, room.shape[1]), len(left.features), right.features.shape[2]
    for i in range(left.features.shape[2]):
        if i % ROWS == 0:
            products(band, left.points[i : i + ROWS], right.points, variances[0, 1])
        before = band[i % ROWS], band[i % ROWS]
        for layer in range(depth):
            spare = ROWS + 2 * (layer % 2)
            after = room[spare][:width], room[spare + 1][:width]
            if layer == depth - 1:
                after = nngp.entries[i * nngp.stride :][:width], ntk.entries[i * ntk.stride :][:width]
            a, b = left.features[layer, :, i], right.features[layer]
            weight, bias = variances[layer + 1, 0], variances[layer + 1, 1]
            if form == RELU:
                _relu(before, after, a, b, weight, bias, leak)
            elif form == ERF:
                _erf(before, after, a, b, weight, bias)
            else:
                _gelu(before, after, a, b, weight, bias)
            before = after


@_compiled
def series(
    nngp: ndarray,
    ntk: ndarray,
    left: tuple[ndarray, ndarray, ndarray],
    right: tuple[ndarray, ndarray, ndarray],
    weight: float,
    bias: float,
    hermite: bool,
    fallback: bool,
) -> ndarray:
    """Take both kernels through one layer. Pairs that need the fallback are left as they were, and marked.

    Each side has the head of its table, coefficients of shape (functions, terms, rows), and for every UNROLL terms
    the root of the share of E[f^2] that lies in those and all later ones; a last column holds the largest.
    """
    widest_vectors()
    (head1, terms1, tails1), (head2, terms2, tails2) = left, right
    width = nngp.shape[1]
    rho, sums, hard = aligned(1, width, nngp)[0], aligned(2, width, nngp), np.zeros(nngp.shape, np.bool_)
    sums[:] = 0.0
    worst, most_rest = tails2[:, -1], head2[REST].max()
    for i in range(len(nngp)):
        k, t, scale, rest = nngp[i], ntk[i], head1[SCALE, i], head1[REST, i]
        # Doubles that are not negative order like their bits, and a maximum of integers vectorises.
        bits, top = rho.view(np.int64), np.int64(0)
        for j in range(width):
            rho[j] = _snap(k[j] * scale * head2[SCALE, j], 1.0, 1 - SNAP) if hermite else k[j]
        for j in range(width):
            top = max(top, bits[j] & 0x7FFFFFFFFFFFFFFF)
        largest = np.int64(top).view(np.float64)
        stages, power = 1, largest**UNROLL
        while stages < len(worst) and (not hermite or power * tails1[stages, i] * worst[stages] > TOLERANCE / 4):
            stages, power = stages + 1, power * largest**UNROLL
        for part in range(len(terms1)):
            total = sums[part]
            total[:] = 0.0
            for start in range((stages - 1) * UNROLL, -1, -UNROLL):
                a, b = terms1[part, start : start + UNROLL, i], terms2[part, start : start + UNROLL]
                a0, a1, a2, a3, a4, a5, a6, a7 = a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]
                for j in range(width):
                    r = rho[j]
                    r2 = r * r
                    odd = ((total[j] * r + a7 * b[7, j]) * r2 + a5 * b[5, j]) * r2 + a3 * b[3, j]
                    even = (a6 * b[6, j] * r2 + a4 * b[4, j]) * r2 + a2 * b[2, j]
                    total[j] = (odd * r2 + a1 * b[1, j]) * r + (even * r2 + a0 * b[0, j])
        skip = hard[i]
        if fallback and largest**TERMS * rest * most_rest > TOLERANCE:
            for j in range(width):
                skip[j] = abs(rho[j]) ** TERMS * rest * head2[REST, j] > TOLERANCE
        for j in range(width):
            new = weight * sums[0, j] + bias
            k[j], t[j] = k[j] if skip[j] else new, t[j] if skip[j] else new + weight * sums[1, j] * t[j]
    return hard
