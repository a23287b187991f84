"""The default network's forward pass, backward pass and step as numba loops, one member at a time in the cache.

`Anchored.trunk` and `Stepper.update` define what they compute. Matrices are float32, with rows padded to a multiple of
ROWS and columns to one of LANES.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from anchornet.compiled import ROWS, add_product, block, compiler, flattened, inner, kept_apart, kept_small

FREQUENCY, PHASE, STRETCH, SKIP, LAYERS = range(5)  # positions in `at`, which holds each block's start

_entry = compiler(allocates=False)
_inner = inner("contract", "reassoc", "nsz", "arcp")
_f = np.float32


class Trunk(NamedTuple):
    """Where one member's trunk's weights lie, a batch's inputs, and room to work in."""

    at: ndarray  # the start of each block in a member's weights
    linear: int  # the inputs that the shortcut sees
    inputs: int  # those, and their bends
    fixed: int  # how many of the first of them the member sees. The rest are switched off, and cost no time
    waving: bool  # whether its sines are on
    q: int
    outputs: int
    waved: ndarray  # the input of each sine
    x: ndarray  # (rows, inputs)
    repeated: ndarray  # (rows, sines)
    scratch: ndarray


class Kept(NamedTuple):
    """What one member's forward pass keeps for its backward pass. Along each axis of 2 lie values and slopes."""

    waves: ndarray  # (2, rows, sines)
    hidden: ndarray  # (depth, 2, rows, width)
    out: ndarray  # (rows, outputs)


class Moments(NamedTuple):
    """The optimizer's state, for each of one member's weights, and its constants."""

    weights: ndarray
    average: ndarray
    first: ndarray
    second: ndarray
    rates: ndarray
    decay: ndarray
    thinning: ndarray
    momentum: float
    smoothing: float
    clip: float
    matrices: ndarray  # as `Schedule.matrices`
    muon: tuple[float, float, float, float, int]  # its polynomial, the size of its step, and its iterations
    room: ndarray  # (4, at least a padded matrix)


@_inner
def clear(values: ndarray) -> None:
    kept_apart()
    for i in range(len(values)):
        values[i] = 0


@_inner
def cleared(matrix: ndarray) -> ndarray:
    clear(flattened(matrix))
    return matrix


@_inner
def padded(rows: int) -> int:
    return (rows + ROWS - 1) // ROWS * ROWS


@_inner
def copy(source: ndarray, target: ndarray) -> ndarray:
    """As much as both hold."""
    kept_apart()
    for i in range(min(source.shape[0], target.shape[0])):
        for j in range(min(source.shape[1], target.shape[1])):
            target[i, j] = source[i, j]
    return target


@_inner
def _transpose(source: ndarray, target: ndarray) -> ndarray:
    kept_small()
    for j in range(source.shape[1]):
        for i in range(source.shape[0]):
            target[j, i] = source[i, j]
    return target


@_inner
def _stretch(matrix: ndarray, factors: ndarray) -> ndarray:
    kept_apart()
    for i in range(len(factors)):
        for j in range(matrix.shape[1]):
            matrix[i, j] *= factors[i]
    return matrix


@_inner
def _gelu(values: ndarray, slopes: ndarray) -> None:
    """In place, with the normal cdf of Abramowitz and Stegun 26.2.17."""
    kept_apart()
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


@_inner
def _sines(values: ndarray, cosines: ndarray) -> None:
    """In place, from Taylor series of half the reduced angle."""
    kept_apart()
    for i in range(len(values)):
        turns = values[i] * _f(0.5 / math.pi)
        h = (turns - np.floor(turns + _f(0.5))) * _f(math.pi)
        u = h * h
        s = _f(1 / 120) + u * (_f(-1 / 5040) + u * (_f(1 / 362880) + u * _f(-1 / 39916800)))
        s = h * (_f(1) + u * (_f(-1 / 6) + u * s))
        c = _f(1 / 24) + u * (_f(-1 / 720) + u * (_f(1 / 40320) + u * _f(-1 / 3628800)))
        values[i] = _f(2) * s * (_f(1) + u * (_f(-1 / 2) + u * c))
        cosines[i] = _f(1) - _f(2) * s * s


@_inner
def _fill(target: ndarray, row: ndarray) -> None:
    kept_apart()
    for i in range(len(target)):
        for j in range(len(row)):
            target[i, j] = row[j]


@_inner
def _add_rows(source: ndarray, total: ndarray) -> None:
    kept_apart()
    for i in range(len(source)):
        for j in range(len(total)):
            total[j] += source[i, j]


@_inner
def _multiply(values: ndarray, factors: ndarray) -> None:
    kept_apart()
    for i in range(len(values)):
        values[i] *= factors[i]


@_inner
def _waves(flat: ndarray, trunk: Trunk, kept: Kept) -> None:
    kept_apart()
    sines, frequency, phase = kept.waves[0], flat[trunk.at[FREQUENCY] :], flat[trunk.at[PHASE] :]
    repeated = trunk.repeated
    for i in range(len(sines)):
        for j in range(len(trunk.waved)):
            sines[i, j] = repeated[i, j] * frequency[j] + phase[j]
    _sines(flattened(sines), flattened(kept.waves[1]))


@_inner
def load(features: ndarray, order: ndarray, trunk: Trunk, linear: ndarray) -> None:
    """The rows at the positions in `order`. The features after the trunk's go to `linear`."""
    kept_apart()
    for i in range(len(order)):
        row = features[order[i]]
        for j in range(max(trunk.fixed, trunk.linear)):
            trunk.x[i, j] = row[j]
        for j in range(len(trunk.waved) if trunk.waving else 0):
            trunk.repeated[i, j] = row[trunk.waved[j]]
        for j in range(len(row) - trunk.inputs):
            linear[i, j] = row[trunk.inputs + j]


@_entry
def evaluate(flat: ndarray, features: ndarray, order: ndarray, trunk: Trunk, kept: Kept, outputs: ndarray) -> None:
    kept_small()
    for first in range(0, len(features), len(trunk.x)):
        load(features, order[first : first + len(trunk.x)], trunk, trunk.x)
        forward(flat, trunk, kept)
        copy(kept.out, outputs[first:])


@_inner
def forward(flat: ndarray, trunk: Trunk, kept: Kept) -> None:
    """Fill `kept` at the loaded rows."""
    kept_small()
    at, inputs, fixed, x, hidden, scratch = trunk.at, trunk.inputs, trunk.fixed, trunk.x, kept.hidden, trunk.scratch[0]
    count = len(trunk.waved)
    depth, width, stretch = hidden.shape[0], hidden.shape[3], flat[at[STRETCH] :]
    for layer in range(depth + 1):
        start, fan_in = at[LAYERS + layer], width if layer else inputs + count
        z, columns = (hidden[layer, 0], width) if layer < depth else (kept.out, trunk.outputs)
        matrix = block(flat, start, fan_in, columns)
        _fill(z, flat[start + fan_in * columns : start + (fan_in + 1) * columns])
        if layer:
            add_product(
                hidden[layer - 1, 0], copy(matrix, cleared(block(scratch, 0, width, z.shape[1]))), z, np.bool_(False)
            )
        else:
            add_product(
                x, _stretch(copy(matrix, cleared(block(scratch, 0, fixed, width))), stretch[:fixed]), z, np.bool_(False)
            )
        if layer == 0 and trunk.waving:
            packed = _stretch(
                copy(matrix[inputs:], cleared(block(scratch, 0, count, width))), stretch[inputs : inputs + count]
            )
            _waves(flat, trunk, kept)
            add_product(kept.waves[0], packed, z, np.bool_(False))
        if layer < depth:
            _gelu(flattened(z), flattened(hidden[layer, 1]))
    shortcut = copy(
        block(flat, at[SKIP], trunk.linear, trunk.q), cleared(block(scratch, 0, trunk.linear, kept.out.shape[1]))
    )
    add_product(x, shortcut, kept.out, np.bool_(False))


@_inner
def _first_layer(
    features: ndarray, delta: ndarray, first: int, count: int, flat: ndarray, result: ndarray, trunk: Trunk
) -> None:
    """The gradient of the first layer's rows from `first` on, and of their stretches."""
    kept_apart()
    width = delta.shape[1]
    start, stretch = trunk.at[LAYERS] + first * width, trunk.at[STRETCH] + first
    matrix, of_matrix = block(flat, start, count, width), block(result, start, count, width)
    product = cleared(block(trunk.scratch[0], 0, padded(count), width))
    add_product(features, delta, product, np.bool_(True))
    for i in range(count):
        total, factor = _f(0), flat[stretch + i]
        for j in range(width):
            total += product[i, j] * matrix[i, j]
            of_matrix[i, j] = product[i, j] * factor
        result[stretch + i] = total


@_inner
def backward(flat: ndarray, trunk: Trunk, kept: Kept, of_out: ndarray, result: ndarray) -> None:
    """Fill one member's gradient, `result`, which must start at zero, from that of its outputs."""
    kept_small()
    at = trunk.at
    inputs = trunk.inputs
    count = len(trunk.waved)
    x = trunk.x
    hidden = kept.hidden
    scratch = trunk.scratch
    depth, rows, width = hidden.shape[0], hidden.shape[2], hidden.shape[3]
    delta = copy(of_out, cleared(block(scratch[1 + depth % 2], 0, rows, kept.out.shape[1])))
    product = cleared(block(scratch[0], 0, padded(trunk.linear), delta.shape[1]))
    add_product(x, delta, product, np.bool_(True))
    copy(product, block(result, at[SKIP], trunk.linear, trunk.q))
    for layer in range(depth, 0, -1):
        start, columns = at[LAYERS + layer], width if layer < depth else trunk.outputs
        product = cleared(block(scratch[0], 0, width, delta.shape[1]))
        add_product(hidden[layer - 1, 0], delta, product, np.bool_(True))
        copy(product, block(result, start, width, columns))
        _add_rows(delta, result[start + width * columns : start + (width + 1) * columns])
        earlier = cleared(block(scratch[2 - layer % 2], 0, rows, width))
        transposed = _transpose(block(flat, start, width, columns), cleared(block(scratch[0], 0, columns, width)))
        add_product(delta, transposed, earlier, np.bool_(False))
        _multiply(flattened(earlier), flattened(hidden[layer - 1, 1]))
        delta = earlier
    bias = at[LAYERS] + (inputs + count) * width
    _add_rows(delta, result[bias : bias + width])
    _first_layer(x, delta, np.intp(0), trunk.fixed, flat, result, trunk)
    if not trunk.waving:
        return
    _first_layer(kept.waves[0], delta, inputs, count, flat, result, trunk)
    matrix, columns = block(flat, at[LAYERS] + inputs * width, count, width), kept.waves.shape[2]
    angles = cleared(block(scratch[2], 0, rows, columns))
    add_product(delta, _transpose(matrix, cleared(block(scratch[0], 0, width, columns))), angles, np.bool_(False))
    _multiply(flattened(angles), flattened(kept.waves[1]))
    for start in (at[PHASE], at[FREQUENCY]):
        _add_rows(angles, result[start : start + count])
        _multiply(result[start : start + count], flat[at[STRETCH] + inputs :])
        _multiply(flattened(angles), flattened(trunk.repeated))


@_inner
def _blend(target: ndarray, kept: float, other: ndarray, added: float) -> None:
    kept_apart()
    for i in range(len(target)):
        target[i] = _f(kept) * target[i] + _f(added) * other[i]


@_inner
def _resize(values: ndarray, length: float) -> None:
    kept_apart()
    total = _f(1e-18)
    for i in range(len(values)):
        total += values[i] * values[i]
    _blend(values, length / math.sqrt(total), values, 0.0)


@inner("contract", "reassoc", "arcp")
def _scaled(step: ndarray, first: ndarray, second: ndarray, size: float) -> None:
    kept_apart()
    for i in range(len(step)):
        step[i] = size * first[i] / np.sqrt(second[i])


@_inner
def _muon(step: ndarray, first: ndarray, size: float, state: Moments) -> None:
    """Turn one matrix's gradient into its step, given its momentum."""
    kept_small()
    (linear, cubic, quintic, length, iterations), (rows, width), room = state.muon, step.shape, state.room
    _blend(flattened(step), 1 - state.momentum, flattened(first), state.momentum)
    matrix = copy(step, cleared(block(room[0], 0, padded(rows), width)))
    _resize(flattened(matrix), 1.0)
    for _ in range(iterations):
        gram, factor = cleared(block(room[1], 0, width, width)), cleared(block(room[2], 0, width, width))
        add_product(matrix, matrix, gram, np.bool_(True))
        add_product(gram, gram, factor, np.bool_(False))
        _blend(flattened(factor), quintic, flattened(gram), cubic)
        product = cleared(block(room[3], 0, padded(rows), width))
        add_product(matrix, factor, product, np.bool_(False))
        _blend(flattened(matrix), linear, flattened(product), 1.0)
    _resize(flattened(matrix), size * length * math.sqrt(rows * width))
    copy(matrix, step)


@inner("contract", "reassoc", "arcp")
def adam(g: ndarray, state: Moments, now: ndarray) -> int:
    """One step along the gradient g, which it overwrites. Gives 1 if that had an entry that was not finite."""
    kept_apart()
    size, shrink, blend, fresh, fresher = now[0], now[1], now[2], _f(1 - state.momentum), _f(1 - state.smoothing)
    w, mean, first, second, total, lost = state.weights, state.average, state.first, state.second, _f(0), _f(0)
    rate, pull, thinning = state.rates, state.decay, state.thinning
    for i in range(len(g)):
        finite = abs(g[i]) < _f(np.inf)
        lost += _f(0) if finite else _f(1)
        g[i] = g[i] if finite else _f(0)
        total += g[i] * g[i]
    factor = _f(1 / max(1.0, math.sqrt(total) / state.clip))
    for i in range(len(g)):
        g[i] *= factor
        first[i] += fresh * (g[i] + _f(1e-20) - first[i])  # the tiny terms keep denormal numbers away
        second[i] += fresher * (g[i] * g[i] + _f(1e-18) - second[i])
    done = 0
    for at in range(len(state.matrices)):
        start, rows, width = state.matrices[at, 0], state.matrices[at, 1], state.matrices[at, 2]
        _scaled(g[done:start], first[done:], second[done:], size)
        _muon(block(g, start, rows, width), block(first, start, rows, width), shrink, state)
        done = start + rows * width
    _scaled(g[done:], first[done:], second[done:], size)
    for i in range(len(g)):
        moved = (w[i] + g[i] * rate[i]) * (_f(1) + pull[i] * shrink)
        reach = thinning[i] * shrink  # negative
        moved -= min(max(moved, reach), -reach)
        w[i] = moved
        averaged = mean[i] + blend * (moved - mean[i])
        mean[i] = averaged if abs(averaged) > _f(1e-12) else _f(0)  # or it would fade into denormal numbers
    return 1 if lost else 0


@_entry
def take_step(gradient: ndarray, state: Moments, now: ndarray) -> int:
    return adam(gradient, state, now)
