"""The default network's forward pass, backward pass and Adam step as numba loops, one member at a time in the cache.

`Anchored.trunk` and `Stepper.update` define what they compute. Matrices are float32, with rows padded to a multiple of
ROWS and columns to one of LANES.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from anchornet.compiled import LANES, ROWS, add_tile, compiler

FREQUENCY, PHASE, STRETCH, SKIP, LAYERS = range(5)  # positions in `at`, which holds each block's start

_compiled = compiler("contract", "reassoc", "nsz", "arcp")
_f = np.float32


class Trunk(NamedTuple):
    """Where the trunk's weights lie, a batch's inputs, and room to work in."""

    at: ndarray  # the start of each block in a member's weights
    linear: int  # the inputs that the shortcut sees
    inputs: int  # those, and their bends
    sines: int
    q: int
    outputs: int
    x: ndarray  # (rows, inputs)
    repeated: ndarray  # (rows, sines): the input of each sine
    scratch: ndarray


class Views(NamedTuple):
    """What each member sees. The rest of its features are switched off, and cost no time."""

    fixed: ndarray  # how many of the first inputs
    waving: ndarray


class Kept(NamedTuple):
    """What one member's forward pass keeps for its backward pass. Along each axis of 2 lie values and slopes."""

    waves: ndarray  # (2, rows, sines)
    hidden: ndarray  # (depth, 2, rows, width)
    out: ndarray  # (rows, outputs)


class Moments(NamedTuple):
    """The state of Adam, each (members, weights)."""

    weights: ndarray
    average: ndarray
    first: ndarray
    second: ndarray
    rates: ndarray
    decay: ndarray
    thinning: ndarray


@_compiled
def add_product(a: ndarray, b: ndarray, c: ndarray, transpose: bool) -> None:
    """c += a b, or a' b."""
    across, along = (4, 4 * a.shape[1]) if transpose else (4 * a.shape[1], 4)
    left, right, out, width = np.intp(a.ctypes.data), np.intp(b.ctypes.data), np.intp(c.ctypes.data), 4 * c.shape[1]
    for row in range(0, c.shape[0], ROWS):
        for column in range(0, width, 4 * LANES):
            place = out + row * width + column
            add_tile(left + row * across, across, along, right + column, place, width, b.shape[0])  # type: ignore[call-arg]


@_compiled
def zeros(scratch: ndarray, rows: int, columns: int) -> ndarray:
    for i in range(rows * columns):
        scratch[i] = 0
    return scratch[: rows * columns].reshape(rows, columns)


@_compiled
def padded(rows: int) -> int:
    return (rows + ROWS - 1) // ROWS * ROWS


@_compiled
def block(flat: ndarray, start: int, rows: int, columns: int) -> ndarray:
    return flat[start : start + rows * columns].reshape(rows, columns)


@_compiled
def copy(source: ndarray, target: ndarray) -> ndarray:
    """As much as both hold."""
    for i in range(min(source.shape[0], target.shape[0])):
        for j in range(min(source.shape[1], target.shape[1])):
            target[i, j] = source[i, j]
    return target


@_compiled
def _transpose(source: ndarray, target: ndarray) -> ndarray:
    for j in range(source.shape[1]):
        for i in range(source.shape[0]):
            target[j, i] = source[i, j]
    return target


@_compiled
def _stretch(matrix: ndarray, factors: ndarray) -> ndarray:
    for i in range(len(factors)):
        for j in range(matrix.shape[1]):
            matrix[i, j] *= factors[i]
    return matrix


@_compiled
def _gelu(values: ndarray, slopes: ndarray) -> None:
    """In place, with the normal cdf of Abramowitz and Stegun 26.2.17."""
    for i in range(len(values)):
        z = values[i]
        size = min(abs(z), _f(6))
        u = size * size * _f(-1 / 32)
        e = _f(1 / 24) + u * (_f(1 / 120) + u * (_f(1 / 720) + u * _f(1 / 5040)))
        e = _f(1) + u * (_f(1) + u * (_f(1 / 2) + u * (_f(1 / 6) + u * e)))
        e = (e * e) * (e * e)
        density = (e * e) * (e * e) * _f(0.3989422804)
        t = _f(1) / (_f(1) + _f(0.2316419) * size)
        tail = _f(-0.356563782) + t * (_f(1.781477937) + t * (_f(-1.821255978) + t * _f(1.330274429)))
        tail = density * t * (_f(0.319381530) + t * tail)
        cdf = _f(1) - tail if z > 0 else tail
        values[i] = z * cdf
        slopes[i] = cdf + math.copysign(size, z) * density


@_compiled
def _sines(values: ndarray, cosines: ndarray) -> None:
    """In place, from Taylor series of half the reduced angle."""
    for i in range(len(values)):
        turns = values[i] * _f(0.5 / math.pi)
        h = (turns - np.floor(turns + _f(0.5))) * _f(math.pi)
        u = h * h
        s = _f(1 / 120) + u * (_f(-1 / 5040) + u * (_f(1 / 362880) + u * _f(-1 / 39916800)))
        s = h * (_f(1) + u * (_f(-1 / 6) + u * s))
        c = _f(1 / 24) + u * (_f(-1 / 720) + u * (_f(1 / 40320) + u * _f(-1 / 3628800)))
        values[i] = _f(2) * s * (_f(1) + u * (_f(-1 / 2) + u * c))
        cosines[i] = _f(1) - _f(2) * s * s


@_compiled
def _fill(target: ndarray, row: ndarray) -> None:
    for i in range(len(target)):
        for j in range(len(row)):
            target[i, j] = row[j]


@_compiled
def _add_rows(source: ndarray, total: ndarray) -> None:
    for i in range(len(source)):
        for j in range(len(total)):
            total[j] += source[i, j]


@_compiled
def _multiply(values: ndarray, factors: ndarray) -> None:
    for i in range(len(values)):
        values[i] *= factors[i]


@_compiled
def _waves(flat: ndarray, trunk: Trunk, kept: Kept) -> ndarray:
    sines, frequency, phase = kept.waves[0], flat[trunk.at[FREQUENCY] :], flat[trunk.at[PHASE] :]
    repeated = trunk.repeated
    for i in range(len(sines)):
        for j in range(trunk.sines):
            sines[i, j] = repeated[i, j] * frequency[j] + phase[j]
    _sines(sines.ravel(), kept.waves[1].ravel())
    return sines


@_compiled
def forward(flat: ndarray, fixed: int, waving: bool, trunk: Trunk, kept: Kept) -> None:
    """Fill `kept` for one member."""
    at, inputs, count, x, hidden, scratch = trunk.at, trunk.inputs, trunk.sines, trunk.x, kept.hidden, trunk.scratch[0]
    depth, width, stretch = hidden.shape[0], hidden.shape[3], flat[at[STRETCH] :]
    for layer in range(depth + 1):
        start, fan_in = at[LAYERS + layer], width if layer else inputs + count
        z, columns = (hidden[layer, 0], width) if layer < depth else (kept.out, trunk.outputs)
        matrix = block(flat, start, fan_in, columns)
        _fill(z, flat[start + fan_in * columns : start + (fan_in + 1) * columns])
        if layer:
            add_product(hidden[layer - 1, 0], copy(matrix, zeros(scratch, width, z.shape[1])), z, False)
        else:
            add_product(x, _stretch(copy(matrix, zeros(scratch, fixed, width)), stretch[:fixed]), z, False)
        if layer == 0 and waving:
            packed = _stretch(copy(matrix[inputs:], zeros(scratch, count, width)), stretch[inputs : inputs + count])
            add_product(_waves(flat, trunk, kept), packed, z, False)
        if layer < depth:
            _gelu(z.ravel(), hidden[layer, 1].ravel())
    shortcut = copy(block(flat, at[SKIP], trunk.linear, trunk.q), zeros(scratch, trunk.linear, kept.out.shape[1]))
    add_product(x, shortcut, kept.out, False)


@_compiled
def _first_layer(
    features: ndarray, delta: ndarray, first: int, count: int, flat: ndarray, result: ndarray, trunk: Trunk
) -> None:
    """The gradient of the first layer's rows from `first` on, and of their stretches."""
    width = delta.shape[1]
    start, stretch = trunk.at[LAYERS] + first * width, trunk.at[STRETCH] + first
    matrix, of_matrix = block(flat, start, count, width), block(result, start, count, width)
    product = zeros(trunk.scratch[0], padded(count), width)
    add_product(features, delta, product, True)
    for i in range(count):
        total, factor = _f(0), flat[stretch + i]
        for j in range(width):
            total += product[i, j] * matrix[i, j]
            of_matrix[i, j] = product[i, j] * factor
        result[stretch + i] = total


@_compiled
def backward(
    flat: ndarray, fixed: int, waving: bool, trunk: Trunk, kept: Kept, of_out: ndarray, result: ndarray
) -> None:
    """Fill one member's gradient, `result`, which must start at zero, from that of its outputs."""
    at, inputs, count, x, hidden, scratch = trunk.at, trunk.inputs, trunk.sines, trunk.x, kept.hidden, trunk.scratch
    depth, rows, width = hidden.shape[0], hidden.shape[2], hidden.shape[3]
    delta = copy(of_out, zeros(scratch[1 + depth % 2], rows, kept.out.shape[1]))
    product = zeros(scratch[0], padded(trunk.linear), delta.shape[1])
    add_product(x, delta, product, True)
    copy(product, block(result, at[SKIP], trunk.linear, trunk.q))
    for layer in range(depth, 0, -1):
        start, columns = at[LAYERS + layer], width if layer < depth else trunk.outputs
        product = zeros(scratch[0], width, delta.shape[1])
        add_product(hidden[layer - 1, 0], delta, product, True)
        copy(product, block(result, start, width, columns))
        _add_rows(delta, result[start + width * columns : start + (width + 1) * columns])
        earlier = zeros(scratch[2 - layer % 2], rows, width)
        transposed = _transpose(block(flat, start, width, columns), block(scratch[0], 0, columns, width))
        add_product(delta, transposed, earlier, False)
        _multiply(earlier.ravel(), hidden[layer - 1, 1].ravel())
        delta = earlier
    bias = at[LAYERS] + (inputs + count) * width
    _add_rows(delta, result[bias : bias + width])
    _first_layer(x, delta, 0, fixed, flat, result, trunk)
    if not waving:
        return
    _first_layer(kept.waves[0], delta, inputs, count, flat, result, trunk)
    matrix, columns = block(flat, at[LAYERS] + inputs * width, count, width), kept.waves.shape[2]
    angles = zeros(scratch[2], rows, columns)
    add_product(delta, _transpose(matrix, zeros(scratch[0], width, columns)), angles, False)
    _multiply(angles.ravel(), kept.waves[1].ravel())
    for start in (at[PHASE], at[FREQUENCY]):
        _add_rows(angles, result[start : start + count])
        _multiply(result[start : start + count], flat[at[STRETCH] + inputs :])
        _multiply(angles.ravel(), trunk.repeated.ravel())


@compiler("contract", "reassoc", "arcp")
def adam(
    gradient: ndarray, state: Moments, active: ndarray, now: ndarray, momentum: float, smoothing: float, clip: float
) -> int:
    """Gives how many members' gradients had an entry that was not finite."""
    size, shrink, blend, fresh, fresher, failed = now[0], now[1], now[2], _f(1 - momentum), _f(1 - smoothing), 0
    for m in np.flatnonzero(active):
        g, w, mean, first, second = gradient[m], state.weights[m], state.average[m], state.first[m], state.second[m]
        rate, pull, thinning, total, lost = state.rates[m], state.decay[m], state.thinning[m], _f(0), _f(0)
        for i in range(len(g)):
            finite = abs(g[i]) < _f(np.inf)
            lost += _f(0) if finite else _f(1)
            g[i] = g[i] if finite else _f(0)
            total += g[i] * g[i]
        if lost:
            failed += 1
        factor = _f(1 / max(1.0, math.sqrt(total) / clip))
        for i in range(len(g)):
            value = g[i] * factor
            first[i] += fresh * (value + _f(1e-20) - first[i])  # the tiny terms keep denormal numbers away
            second[i] += fresher * (value * value + _f(1e-18) - second[i])
            g[i] = size * first[i] / np.sqrt(second[i])
        for i in range(len(g)):
            moved = (w[i] + g[i] * rate[i]) * (_f(1) + pull[i] * shrink)
            reach = thinning[i] * shrink  # negative
            moved -= min(max(moved, reach), -reach)
            w[i] = moved
            averaged = mean[i] + blend * (moved - mean[i])
            mean[i] = averaged if abs(averaged) > _f(1e-12) else _f(0)  # or it would fade into denormal numbers
    return failed
