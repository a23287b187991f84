"""The recursion on one tile, as numba loops that work in place. `closed` and `series` define what they compute.

Each innermost loop must vectorise: it calls no library function, and its branches are selects.
"""

import math

import numpy as np
from numba import njit
from numpy import ndarray

from anchornet.kernels.closed import SNAP, TAU
from anchornet.kernels.series import REST, SCALE, TERMS, TOLERANCE

UNROLL = 8
RELU, ERF, GELU = range(3)

# asin(z) / z as a polynomial in z^2 on [0, 1/2], to 1.4e-16: mpmath.chebyfit with 18 terms.
_ASIN = np.array([
    0.9999999999999999, 0.166666666666762, 0.07499999997954958, 0.04464285887635292, 0.03038186720347429,
    0.022374245713577247, 0.01731559954431618, 0.014425198539078435, 0.007444628520337835, 0.03675841815436629,
    -0.12408231204352452, 0.4950065878219168, -1.3361380175788322, 2.733327968715509, -3.974232006625551,
    3.9651660247789384, -2.4213345116985456, 0.7052735073244606,
])  # fmt: skip

# Fused multiply-adds are the only liberty: reordering sums would undo the care taken near a correlation of 1.
_compiled = njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
_inlined = njit(inline="always")


@_inlined
def _snap(rho: float) -> float:
    return math.copysign(1.0, rho) if abs(rho) > 1 - SNAP else rho


@_inlined
def _angle(sine: float, cosine: float) -> float:
    """atan2 on the right half of the unit circle."""
    z = min(abs(sine), cosine)
    u = z * z
    square, even, odd = u * u, _ASIN[16], _ASIN[17]
    for n in range(8):
        even, odd = even * square + _ASIN[14 - 2 * n], odd * square + _ASIN[15 - 2 * n]
    small = z * (even + u * odd)
    return math.copysign(small if abs(sine) < cosine else math.pi / 2 - small, sine)


@_inlined
def _smooth(k: float, a: tuple[float, ...], b: ndarray, j: int) -> tuple[float, float, float, float]:
    scale, most = a[0] * b[0, j], a[1] * b[1, j]
    sine = k * scale
    gap = most - sine * sine
    cosine = math.sqrt(a[2] + a[1] * b[2, j] + (gap if gap > 2 * SNAP * most else 0.0))
    return _angle(sine, cosine), sine, cosine, scale


@_compiled
def products(left: ndarray, right: ndarray, bias: float) -> ndarray:
    """left.T @ right + bias, for a multiple of UNROLL inputs. BLAS would bring threads of its own."""
    result = np.full((left.shape[1], right.shape[1]), bias)
    for start in range(0, len(left), UNROLL):
        b = right[start : start + UNROLL]
        for i in range(len(result)):
            a, row = left[start : start + UNROLL, i], result[i]
            a0, a1, a2, a3, a4, a5, a6, a7 = a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]
            for j in range(len(row)):
                low = a0 * b[0, j] + a1 * b[1, j] + a2 * b[2, j] + a3 * b[3, j]
                row[j] += low + a4 * b[4, j] + a5 * b[5, j] + a6 * b[6, j] + a7 * b[7, j]
    return result


@_compiled
def closed(form: int, leak: float, nngp: ndarray, left: ndarray, right: ndarray, variances: ndarray) -> ndarray:
    """Take `nngp` through every layer, and return the NTK. Features have shape (layers, features, rows)."""
    ntk = np.empty_like(nngp)
    for i in range(len(nngp)):
        k, t = nngp[i], ntk[i]
        for j in range(len(k)):
            t[j] = k[j]
        for layer in range(len(left)):
            a, b, weight, bias = left[layer, :, i], right[layer], variances[layer, 0], variances[layer, 1]
            if form == RELU:
                root, inverse, gain, linear = a[0], a[1], weight * (1 - leak) ** 2 / TAU, weight * leak
                for j in range(len(k)):
                    rho = _snap(k[j] * inverse * b[1, j])
                    sine = math.sqrt((1 - rho) * (1 + rho))
                    angle = _angle(rho, sine) + math.pi / 2
                    new = (sine + rho * angle) * (gain * root) * b[0, j] + (linear * k[j] + bias)
                    k[j], t[j] = new, new + (gain * angle + linear) * t[j]
                continue
            row = (a[0], a[1], a[2], a[3])
            if form == ERF:
                gain = weight * 2 / math.pi
                for j in range(len(k)):
                    angle, _, cosine, scale = _smooth(2 * k[j], row, b, j)
                    new = gain * angle + bias
                    k[j], t[j] = new, new + 2 * gain * scale / cosine * t[j]
            else:
                gain = weight / TAU
                for j in range(len(k)):
                    angle, sine, cosine, scale = _smooth(k[j], row, b, j)
                    angle, secant = angle + math.pi / 2, 1 / cosine
                    tangent, ratio = sine * secant, scale * secant
                    new = gain * (k[j] * angle + cosine * (row[3] * b[3, j] + tangent * tangent * scale)) + bias
                    k[j], t[j] = new, new + gain * (angle + tangent * (row[2] + b[2, j] + ratio * ratio)) * t[j]
    return ntk


@_compiled
def series(
    nngp: ndarray, ntk: ndarray, left: tuple[ndarray, ndarray, ndarray], right: tuple[ndarray, ndarray, ndarray],
    weight: float, bias: float, hermite: bool, fallback: bool,
) -> ndarray:  # fmt: skip
    """Take both kernels through one layer. Pairs that need the fallback are left as they were, and marked.

    Each side has the head of its table, coefficients of shape (functions, terms, rows), and for every UNROLL terms
    the root of the share of E[f^2] that lies in those and all later ones.
    """
    (head1, terms1, tails1), (head2, terms2, tails2) = left, right
    width = nngp.shape[1]
    rho, sums, hard = np.empty(width), np.zeros((2, width)), np.zeros(nngp.shape, np.bool_)
    worst, most_rest = np.zeros(len(tails2)), 0.0
    for j in range(width):
        most_rest = max(most_rest, head2[REST, j])
        for stage in range(len(worst)):
            worst[stage] = max(worst[stage], tails2[stage, j])
    for i in range(len(nngp)):
        k, t, scale, rest = nngp[i], ntk[i], head1[SCALE, i], head1[REST, i]
        # Doubles that are not negative order like their bits, and a maximum of integers vectorises.
        bits, top = rho.view(np.int64), np.int64(0)
        for j in range(width):
            rho[j] = _snap(k[j] * scale * head2[SCALE, j]) if hermite else k[j]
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
                    high = (((total[j] * r + a7 * b[7, j]) * r + a6 * b[6, j]) * r + a5 * b[5, j]) * r + a4 * b[4, j]
                    total[j] = (((high * r + a3 * b[3, j]) * r + a2 * b[2, j]) * r + a1 * b[1, j]) * r + a0 * b[0, j]
        skip = hard[i]
        if fallback and largest**TERMS * rest * most_rest > TOLERANCE:
            for j in range(width):
                skip[j] = abs(rho[j]) ** TERMS * rest * head2[REST, j] > TOLERANCE
        for j in range(width):
            new = weight * sums[0, j] + bias
            k[j], t[j] = k[j] if skip[j] else new, t[j] if skip[j] else new + weight * sums[1, j] * t[j]
    return hard
