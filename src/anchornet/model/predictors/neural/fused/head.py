"""z and its gradient as numba loops, round those of the trunk. `Anchored.outputs` and `Outputs.z` define them."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from anchornet.compiled import add_product, block, compiler, flattened, inner, kept_apart, kept_small
from anchornet.model.predictors.neural.fused import loops
from anchornet.model.predictors.neural.fused.loops import Kept, Trunk, clear, cleared, copy, padded
from anchornet.model.predictors.neural.parts import Modulation

ORIGIN, LINEAR, HYPER, HYPER_BIAS, SLOPES = range(5)  # positions in `at`, which holds each block's start
UNITS = Modulation.WIDTH  # a constant here, so that a loop over them is one vector

_inner = inner("contract", "reassoc", "nsz", "arcp")
_entry = compiler(allocates=False)
_f = np.float32


class Head(NamedTuple):
    """Where one member's head's weights lie, a batch's inputs, and what the forward pass keeps."""

    at: ndarray
    own: ndarray  # the diagonal of `Placed.mixing`
    first: ndarray  # and how each slope enters the first parameter
    varies: ndarray
    has_b: bool
    linear: ndarray  # (rows, inputs of the linear term)
    deviation: ndarray  # (rows, q); zero without groups
    b_mean: ndarray  # (q,)
    z: ndarray  # (rows, q); its gradient before the backward pass
    of_out: ndarray


class Modulating(NamedTuple):
    """What the forward pass keeps of W. A fit without W has None, so that its loops are never compiled."""

    slopes: ndarray  # (rows, q * UNITS), padded
    hidden: ndarray  # (rows + 1, UNITS); the last line is at a deviation of zero
    scratch: ndarray


@_inner
def tanh(values: ndarray) -> None:
    """In place, from a Taylor series of the exponential of a small part."""
    kept_apart()
    for i in range(len(values)):
        u = min(max(values[i], _f(-9)), _f(9)) * _f(1 / 16)
        e = _f(1 / 24) + u * (_f(1 / 120) + u * (_f(1 / 720) + u * _f(1 / 5040)))
        less_one = u * (_f(1) + u * (_f(1 / 2) + u * (_f(1 / 6) + u * e)))
        for _ in range(5):
            less_one *= less_one + _f(2)
        values[i] = less_one / (less_one + _f(2))


@_inner
def modulate(flat: ndarray, trunk: Trunk, head: Head, w: Modulating) -> None:
    kept_apart()
    q, z, slopes, hidden, deviation = trunk.q, head.z, w.slopes, w.hidden, head.deviation
    hyper, bias, last = block(flat, head.at[HYPER], q, UNITS), flat[head.at[HYPER_BIAS] :], len(head.z)
    matrix = block(flat, head.at[SLOPES], trunk.linear, q * UNITS)
    clear(flattened(slopes))
    add_product(
        trunk.x, copy(matrix, cleared(block(w.scratch, 0, trunk.linear, slopes.shape[1]))), slopes, np.bool_(False)
    )
    for i in range(last + 1):
        for k in range(UNITS):
            hidden[i, k] = bias[k]
        for j in range(q if i < last else 0):
            for k in range(UNITS):
                hidden[i, k] += deviation[i, j] * hyper[j, k]
    tanh(flattened(hidden))
    for i in range(last):
        for j in range(q):
            total = _f(0)
            for k in range(UNITS):
                total += slopes[i, j * UNITS + k] * (hidden[i, k] - hidden[last, k])
            z[i, j] += head.varies[j] * total


@_inner
def modulation_gradient(trunk: Trunk, head: Head, w: Modulating, result: ndarray) -> None:
    """It overwrites the kept slopes with their gradient."""
    kept_apart()
    q, of_z, slopes, hidden, deviation = trunk.q, head.z, w.slopes, w.hidden, head.deviation
    of_hyper, of_bias, last = block(result, head.at[HYPER], q, UNITS), result[head.at[HYPER_BIAS] :], len(head.z)
    for i in range(last):
        of_hidden = w.scratch
        for k in range(UNITS):
            of_hidden[k] = 0
        for j in range(q):
            pull = head.varies[j] * of_z[i, j]
            for k in range(UNITS):
                of_hidden[k] += pull * slopes[i, j * UNITS + k]
                slopes[i, j * UNITS + k] = pull * (hidden[i, k] - hidden[last, k])
        for k in range(UNITS):
            of_bias[k] += of_hidden[k] * (hidden[last, k] * hidden[last, k] - hidden[i, k] * hidden[i, k])
            of_hidden[k] *= _f(1) - hidden[i, k] * hidden[i, k]
        for j in range(q):
            for k in range(UNITS):
                of_hyper[j, k] += of_hidden[k] * deviation[i, j]
    product = cleared(block(w.scratch, 0, padded(trunk.linear), slopes.shape[1]))
    add_product(trunk.x, slopes, product, np.bool_(True))
    copy(product, block(result, head.at[SLOPES], trunk.linear, q * UNITS))


@_inner
def forward(flat: ndarray, trunk: Trunk, kept: Kept, head: Head) -> None:
    """Fill z from the trunk's outputs, all but W."""
    kept_small()
    q, out, deviation, p = trunk.q, kept.out, head.deviation, trunk.q - len(head.first)
    linear = block(flat, head.at[LINEAR], head.linear.shape[1], q)
    for j in range(q):
        origin, own, varies, b_mean = flat[head.at[ORIGIN] + j], head.own[j], head.varies[j], head.b_mean[j]
        for i in range(len(head.z)):
            total = origin + deviation[i, j] + own * out[i, j]
            for k in range(len(linear)):
                total += head.linear[i, k] * linear[k, j]
            if head.has_b:
                total += (varies * out[i, q + j] - b_mean) * deviation[i, j]
            head.z[i, j] = total
            if j >= p:
                head.z[i, 0] += head.first[j - p] * out[i, j]


@_inner
def backward(trunk: Trunk, head: Head, gradient: ndarray) -> None:
    """Start the gradient, and fill `of_out`. The linear term takes no steps, so it gets none."""
    kept_small()
    q, of_z, of_out, p = trunk.q, head.z, head.of_out, trunk.q - len(head.first)
    clear(gradient)
    for j in range(q):
        total, first = _f(0), head.first[j - p] if j >= p else _f(0)
        for i in range(len(of_z)):
            total += of_z[i, j]
            of_out[i, j] = of_z[i, j] * head.own[j] + of_z[i, 0] * first
            if head.has_b:
                of_out[i, q + j] = of_z[i, j] * head.varies[j] * head.deviation[i, j]
        gradient[head.at[ORIGIN] + j] = total


@_entry
def fill_z(
    flat: ndarray, features: ndarray, order: ndarray, trunk: Trunk, kept: Kept, head: Head, w: Modulating | None
) -> None:
    loops.load(features, order, trunk, head.linear)
    loops.forward(flat, trunk, kept)
    forward(flat, trunk, kept, head)
    if w is not None:
        modulate(flat, trunk, head, w)


@_entry
def fill_gradient(flat: ndarray, trunk: Trunk, kept: Kept, head: Head, w: Modulating | None, gradient: ndarray) -> None:
    backward(trunk, head, gradient)
    loops.backward(flat, trunk, kept, head.of_out, gradient)
    if w is not None:
        modulation_gradient(trunk, head, w, gradient)
