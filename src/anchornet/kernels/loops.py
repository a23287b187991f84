"""The recursion on one tile, as numba loops that work in place. `closed` and `series` define what they compute.

Each innermost loop must vectorise: it calls no library function, and its branches are selects. Long formulas
are cut into several loops, because the processor overlaps the iterations of a short loop far better.
"""

import math

import numpy as np
from numpy import ndarray

from anchornet.compiled import compiler, inlined, widest_vectors
from anchornet.kernels.closed import SNAP, TAU
from anchornet.kernels.series import REST, SCALE, TERMS, TOLERANCE

UNROLL = 8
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

# Fused multiply-adds are the only liberty: reordering sums would undo the care taken near a correlation of 1.
_compiled = compiler("contract")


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
def _angles(sines: ndarray, cosines: ndarray, angles: ndarray, c: ndarray, right: float) -> None:
    """atan2 on the right half of the unit circle."""
    c0, c1, c2, c3, c4, c5, c6, c7, c8 = c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7], c[8]
    c9, c10, c11, c12, c13, c14, c15, c16, c17 = c[9], c[10], c[11], c[12], c[13], c[14], c[15], c[16], c[17]
    for j in range(len(angles)):
        z = min(abs(sines[j]), cosines[j])
        u = z * z
        u2 = u * u
        u4 = u2 * u2
        low = (c0 + c1 * u) + (c2 + c3 * u) * u2 + ((c4 + c5 * u) + (c6 + c7 * u) * u2) * u4
        high = (c8 + c9 * u) + (c10 + c11 * u) * u2 + ((c12 + c13 * u) + (c14 + c15 * u) * u2) * u4
        small = z * (low + (high + (c16 + c17 * u) * (u4 * u4)) * (u4 * u4))
        angles[j] = math.copysign(small if abs(sines[j]) < cosines[j] else right - small, sines[j])


@_compiled
def products(nngp: ndarray, ntk: ndarray, left: ndarray, right: ndarray, bias: float) -> None:
    """Set both kernels to left.T @ right + bias, for a multiple of UNROLL inputs. BLAS would bring its own threads."""
    widest_vectors()
    for band in range(0, len(nngp), UNROLL):
        nngp[band : band + UNROLL] = bias
        for start in range(0, len(left), UNROLL):
            b = right[start : start + UNROLL]
            for i in range(band, min(band + UNROLL, len(nngp))):
                a, k = left[start : start + UNROLL, i], nngp[i]
                a0, a1, a2, a3, a4, a5, a6, a7 = a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]
                for j in range(len(k)):
                    low = a0 * b[0, j] + a1 * b[1, j] + a2 * b[2, j] + a3 * b[3, j]
                    k[j] = low + (k[j] + a4 * b[4, j] + a5 * b[5, j] + a6 * b[6, j] + a7 * b[7, j])
        for i in range(band, min(band + UNROLL, len(nngp))):
            for j in range(nngp.shape[1]):
                ntk[i, j] = nngp[i, j]


@_compiled
def closed(
    nngp: ndarray, ntk: ndarray, left: ndarray, right: ndarray, variances: ndarray, form: int, leak: float
) -> None:
    """Take both kernels through every layer. Features have shape (layers, features, rows).

    Every constant is given the kernels' own type, or it would turn a loop in float32 into one in float64.
    """
    widest_vectors()
    width = nngp.shape[1]
    sine, cosine, angle = aligned(1, width, nngp)[0], aligned(1, width, nngp)[0], aligned(1, width, nngp)[0]
    real, terms = nngp.dtype.type, _ASIN.astype(nngp.dtype)
    zero, one, near, slight, quarter = real(0), real(1), real(1 - SNAP), real(2 * SNAP), real(math.pi / 2)
    for i in range(len(nngp)):
        k, t = nngp[i], ntk[i]
        for layer in range(len(left)):
            a, b, weight, bias = left[layer, :, i], right[layer], variances[layer, 0], real(variances[layer, 1])
            a0, a1 = a[0], a[1]
            if form == RELU:
                for j in range(width):
                    rho = _snap(k[j] * a1 * b[1, j], one, near)
                    sine[j], cosine[j] = rho, math.sqrt((one - rho) * (one + rho))
            else:
                a2, factor = a[2], a0 + a0 if form == ERF else a0
                for j in range(width):
                    s, most = k[j] * (factor * b[0, j]), a1 * b[1, j]
                    gap = most - s * s
                    sine[j], cosine[j] = s, math.sqrt(a2 + a1 * b[2, j] + (gap if gap > slight * most else zero))
            _angles(sine, cosine, angle, terms, quarter)
            if form == RELU:
                gain, linear = real(weight * (1 - leak) ** 2 / TAU), real(weight * leak)
                for j in range(width):
                    turn = angle[j] + quarter
                    new = (cosine[j] + sine[j] * turn) * (gain * a0) * b[0, j] + (linear * k[j] + bias)
                    k[j], t[j] = new, new + (gain * turn + linear) * t[j]
            elif form == ERF:
                gain = real(weight * 2 / math.pi)
                for j in range(width):
                    new = gain * angle[j] + bias
                    k[j], t[j] = new, new + (gain + gain) * a0 * b[0, j] / cosine[j] * t[j]
            else:
                a2, a3, gain = a[2], a[3], real(weight / TAU)
                for j in range(width):
                    turn, secant, scale = angle[j] + quarter, one / cosine[j], a0 * b[0, j]
                    tangent, ratio = sine[j] * secant, scale * secant
                    new = gain * (k[j] * turn + cosine[j] * (a3 * b[3, j] + tangent * tangent * scale)) + bias
                    k[j], t[j] = new, new + gain * (turn + tangent * (a2 + b[2, j] + ratio * ratio)) * t[j]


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
