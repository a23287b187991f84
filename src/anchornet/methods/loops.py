"""The default network's forward pass, backward pass and Adam step as numba loops, one member at a time in the cache.

`Model.trunk` and `Descent.update` define what they compute. Matrices are float32, with rows padded to a multiple of
ROWS and columns to one of LANES.
"""

import math

import numpy as np
from numpy import ndarray

from anchornet.compiled import LANES, ROWS, add_tile, compiler

FREQUENCY, PHASE, STRETCH, SKIP, LAYERS = range(5)  # positions in `at`, which holds each block's start

_compiled = compiler("contract", "reassoc", "nsz", "arcp")
_f = np.float32


@_compiled
def _add_product(a: ndarray, b: ndarray, c: ndarray, transpose: bool) -> None:
    """c += a b, or a' b."""
    across, along = (4, 4 * a.shape[1]) if transpose else (4 * a.shape[1], 4)
    left, right, out, width = np.intp(a.ctypes.data), np.intp(b.ctypes.data), np.intp(c.ctypes.data), 4 * c.shape[1]
    for row in range(0, c.shape[0], ROWS):
        for column in range(0, width, 4 * LANES):
            place = out + row * width + column
            add_tile(left + row * across, across, along, right + column, place, width, b.shape[0])  # type: ignore[call-arg]


@_compiled
def _zeros(scratch: ndarray, rows: int, columns: int) -> ndarray:
    for i in range(rows * columns):
        scratch[i] = 0
    return scratch[: rows * columns].reshape(rows, columns)


@_compiled
def _block(flat: ndarray, start: int, rows: int, columns: int) -> ndarray:
    return flat[start : start + rows * columns].reshape(rows, columns)


@_compiled
def _copy(source: ndarray, target: ndarray) -> ndarray:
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
def forward(
    weights: ndarray, at: ndarray, sizes: ndarray, waving: ndarray, x: ndarray, repeated: ndarray, waves: ndarray,
    hidden: ndarray, scratch: ndarray, out: ndarray,
) -> None:  # fmt: skip
    """`waves` (members, 2, rows, columns) and `hidden` (members, depth, 2, rows, width) keep values and slopes."""
    inputs, count, q, outputs = sizes[0], sizes[1], sizes[2], sizes[3]
    depth, width = hidden.shape[1], hidden.shape[4]
    for m in range(len(weights)):
        flat, stretch = weights[m], weights[m, at[STRETCH] :]
        for layer in range(depth + 1):
            start, fan_in = at[LAYERS + layer], width if layer else inputs + count
            z, columns = (hidden[m, layer, 0], width) if layer < depth else (out[m], outputs)
            matrix = _block(flat, start, fan_in, columns)
            _fill(z, flat[start + fan_in * columns : start + (fan_in + 1) * columns])
            if layer:
                _add_product(hidden[m, layer - 1, 0], _copy(matrix, _zeros(scratch[0], width, z.shape[1])), z, False)
            else:
                _add_product(x, _stretch(_copy(matrix, _zeros(scratch[0], inputs, width)), stretch[:inputs]), z, False)
            if layer == 0 and waving[m]:
                sines, frequency, phase = waves[m, 0], flat[at[FREQUENCY] :], flat[at[PHASE] :]
                for i in range(len(x)):
                    for j in range(count):
                        sines[i, j] = repeated[i, j] * frequency[j] + phase[j]
                _sines(sines.ravel(), waves[m, 1].ravel())
                packed = _copy(matrix[inputs:], _zeros(scratch[0], count, width))
                _add_product(sines, _stretch(packed, stretch[inputs : inputs + count]), z, False)
            if layer < depth:
                _gelu(z.ravel(), hidden[m, layer, 1].ravel())
        _add_product(
            x, _copy(_block(flat, at[SKIP], inputs, q), _zeros(scratch[0], inputs, out.shape[2])), out[m], False
        )


@_compiled
def _first_layer(
    features: ndarray, delta: ndarray, matrix: ndarray, stretch: ndarray, of_matrix: ndarray, of_stretch: ndarray,
    scratch: ndarray,
) -> None:  # fmt: skip
    product = _zeros(scratch, features.shape[1], delta.shape[1])
    _add_product(features, delta, product, True)
    for i in range(len(matrix)):
        total = _f(0)
        for j in range(matrix.shape[1]):
            total += product[i, j] * matrix[i, j]
            of_matrix[i, j] = product[i, j] * stretch[i]
        of_stretch[i] = total


@_compiled
def backward(
    weights: ndarray, at: ndarray, sizes: ndarray, waving: ndarray, x: ndarray, repeated: ndarray, waves: ndarray,
    hidden: ndarray, scratch: ndarray, of_out: ndarray, gradient: ndarray,
) -> None:  # fmt: skip
    """Fill `gradient`, which must start at zero, from that of the outputs."""
    inputs, count, q, outputs = sizes[0], sizes[1], sizes[2], sizes[3]
    depth, rows, width = hidden.shape[1], hidden.shape[3], hidden.shape[4]
    for m in range(len(weights)):
        flat, result = weights[m], gradient[m]
        delta = _copy(of_out[m], _zeros(scratch[1 + depth % 2], rows, -(-outputs // LANES) * LANES))
        product = _zeros(scratch[0], x.shape[1], delta.shape[1])
        _add_product(x, delta, product, True)
        _copy(product, _block(result, at[SKIP], inputs, q))
        for layer in range(depth, 0, -1):
            start, columns = at[LAYERS + layer], width if layer < depth else outputs
            product = _zeros(scratch[0], width, delta.shape[1])
            _add_product(hidden[m, layer - 1, 0], delta, product, True)
            _copy(product, _block(result, start, width, columns))
            _add_rows(delta, result[start + width * columns : start + (width + 1) * columns])
            earlier = _zeros(scratch[2 - layer % 2], rows, width)
            _add_product(
                delta,
                _transpose(_block(flat, start, width, columns), _block(scratch[0], 0, columns, width)),
                earlier,
                False,
            )
            _multiply(earlier.ravel(), hidden[m, layer - 1, 1].ravel())
            delta = earlier
        start, fan_in = at[LAYERS], inputs + count
        matrix, of_matrix = _block(flat, start, fan_in, width), _block(result, start, fan_in, width)
        stretch, of_stretch = flat[at[STRETCH] :], result[at[STRETCH] :]
        _add_rows(delta, result[start + fan_in * width : start + (fan_in + 1) * width])
        _first_layer(x, delta, matrix[:inputs], stretch, of_matrix, of_stretch, scratch[0])
        if waving[m]:
            matrix, stretch = matrix[inputs:], stretch[inputs:]
            _first_layer(waves[m, 0], delta, matrix, stretch, of_matrix[inputs:], of_stretch[inputs:], scratch[0])
            angles = _zeros(scratch[2], rows, waves.shape[3])
            _add_product(delta, _transpose(matrix, _zeros(scratch[0], width, waves.shape[3])), angles, False)
            _multiply(angles.ravel(), waves[m, 1].ravel())
            for start in (at[PHASE], at[FREQUENCY]):
                _add_rows(angles, result[start : start + count])
                _multiply(result[start : start + count], stretch)
                _multiply(angles.ravel(), repeated.ravel())


@_compiled
def _mixture_score(y: float, eta: ndarray, floor: float, work: ndarray, score: ndarray) -> None:
    """The gradient in eta of the log density of `NormalMixture`, of which `Normal` is the case of one component."""
    count = (len(eta) + 1) // 3
    shares, logs, of_mean, of_scale = work[0], work[1], work[2], work[3]
    for k in range(count):
        own = math.exp(2 * eta[1 + k])
        error, variance = y - eta[0] - (eta[count + k] if k else 0.0), own + floor
        of_mean[k] = error / variance
        of_scale[k] = (error * of_mean[k] - 1) * own / variance
        if count == 1:
            score[0], score[1] = of_mean[0], of_scale[0]
            return
        shares[k] = eta[2 * count - 1 + k] if k else 0.0
        logs[k] = shares[k] - 0.5 * (math.log(variance) + error * of_mean[k])
    _softmax(shares)
    _softmax(logs)
    score[0] = 0.0
    for k in range(count):
        score[0] += logs[k] * of_mean[k]
        score[1 + k] = logs[k] * of_scale[k]
        if k:
            score[count + k], score[2 * count - 1 + k] = logs[k] * of_mean[k], logs[k] - shares[k]


@_compiled
def _softmax(values: ndarray) -> None:
    top, total = values[0], 0.0
    for value in values:
        top = max(top, value)
    for i in range(len(values)):
        values[i] = math.exp(values[i] - top)
        total += values[i]
    for i in range(len(values)):
        values[i] /= total


@_compiled
def normal_gradient(
    weights: ndarray, at: ndarray, sizes: ndarray, waving: ndarray, x: ndarray, repeated: ndarray, waves: ndarray,
    hidden: ndarray, scratch: ndarray, out: ndarray, y: ndarray, scaling: ndarray, floor: float, shares: ndarray,
    tempering: ndarray, active: ndarray, gradient: ndarray,
) -> None:  # fmt: skip
    """All of it, for a mixture of normals. `scaling` has each parameter's origin, unit and whether it varies."""
    rows, q, origin, unit, varies = len(y), sizes[2], scaling[0], scaling[1], scaling[2]
    of_out, tempered = np.empty((1, rows, q), np.float32), np.empty(rows)
    eta, score, work = np.empty(q), np.empty(q), np.empty((4, (q + 1) // 3))
    for m in np.flatnonzero(active):
        shared = (weights[m : m + 1], at, sizes, waving[m : m + 1], x, repeated, waves[:1], hidden[:1], scratch)
        forward(*shared, out[:1])
        for i in range(rows):
            tempered[i] = tempering[m] * varies[1] * out[0, i, 1]
        _softmax(tempered)
        for i in range(rows):
            for j in range(q):  # the first weights are the intercepts
                eta[j] = origin[j] + unit[j] * (weights[m, j] + varies[j] * out[0, i, j])
            _mixture_score(y[i], eta, floor, work, score)
            for j in range(q):
                of_z = -shares[m, i] * rows * tempered[i] * unit[j] * score[j]
                of_out[0, i, j] = varies[j] * of_z
                gradient[m, j] += of_z
        backward(*shared, of_out, gradient[m : m + 1])


@compiler("contract", "reassoc", "arcp")
def adam(
    gradient: ndarray, weights: ndarray, average: ndarray, first: ndarray, second: ndarray, rates: ndarray,
    decay: ndarray, now: ndarray, momentum: float, smoothing: float, clip: float,
) -> None:  # fmt: skip
    size, shrink, blend, fresh, fresher = now[0], now[1], now[2], _f(1 - momentum), _f(1 - smoothing)
    for m in range(len(weights)):
        g, w, mean, a, b, rate, pull = gradient[m], weights[m], average[m], first[m], second[m], rates[m], decay[m]
        total = _f(0)
        for i in range(len(g)):
            g[i] = g[i] if abs(g[i]) < _f(np.inf) else _f(0)
            total += g[i] * g[i]
        factor = _f(1 / max(1.0, math.sqrt(total) / clip))
        for i in range(len(g)):
            value = g[i] * factor
            a[i] += fresh * (value + _f(1e-20) - a[i])
            b[i] += fresher * (value * value + _f(1e-18) - b[i])
            g[i] = size * a[i] / np.sqrt(b[i])
        for i in range(len(g)):
            moved = (w[i] + g[i] * rate[i]) * (_f(1) + pull[i] * shrink)
            w[i] = moved
            mean[i] += blend * (moved - mean[i])
