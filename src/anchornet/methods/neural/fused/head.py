"""z and its gradient as numba loops, round those of the trunk. `Anchored.outputs` and `Outputs.z` define them."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from anchornet.compiled import compiler
from anchornet.methods.neural.fused.loops import (
    Kept,
    Trunk,
    Views,
    add_product,
    backward,
    block,
    copy,
    forward,
    padded,
    zeros,
)

ORIGIN, LINEAR, HYPER, HYPER_BIAS, SLOPES = range(5)  # positions in `at`, which holds each block's start

_compiled = compiler("contract", "reassoc", "nsz", "arcp")


class Head(NamedTuple):
    """Where the head's weights lie, a batch's inputs, and what the forward pass keeps of W for each member."""

    at: ndarray
    mixing: ndarray
    varies: ndarray
    has_b: bool
    units: int  # of V; 0 without W
    linear: ndarray  # (rows, inputs of the linear term)
    deviation: ndarray  # (members, rows, q); zero without groups
    b_mean: ndarray  # (members, 1, q)
    slopes: ndarray  # (members, rows, q * units), padded
    hidden: ndarray  # (members, rows + 1, units); the last line is at a deviation of zero
    scratch: ndarray


@_compiled
def _modulate(flat: ndarray, trunk: Trunk, head: Head, m: int, z: ndarray) -> None:
    q, units, slopes, hidden, deviation = trunk.q, head.units, head.slopes[m], head.hidden[m], head.deviation[m]
    hyper, bias = block(flat, head.at[HYPER], q, units), flat[head.at[HYPER_BIAS] :]
    matrix = block(flat, head.at[SLOPES], trunk.linear, q * units)
    slopes[:] = 0
    add_product(trunk.x, copy(matrix, zeros(head.scratch, trunk.linear, slopes.shape[1])), slopes, False)
    for k in range(units):
        hidden[-1, k] = math.tanh(bias[k])
    for i in range(len(z)):
        for k in range(units):
            total = bias[k]
            for j in range(q):
                total += deviation[i, j] * hyper[j, k]
            hidden[i, k] = 1 - 2 / (math.exp(2 * total) + 1)  # tanh, at half the cost
            for j in range(q):
                z[i, j] += head.varies[j] * slopes[i, j * units + k] * (hidden[i, k] - hidden[-1, k])


@_compiled
def _modulation_gradient(flat: ndarray, trunk: Trunk, head: Head, m: int, of_z: ndarray, result: ndarray) -> None:
    """It overwrites the kept slopes with their gradient."""
    q, units, slopes, hidden, deviation = trunk.q, head.units, head.slopes[m], head.hidden[m], head.deviation[m]
    of_hyper, of_bias = block(result, head.at[HYPER], q, units), result[head.at[HYPER_BIAS] :]
    for i in range(len(of_z)):
        for k in range(units):
            of_hidden = 0.0
            for j in range(q):
                of_hidden += head.varies[j] * of_z[i, j] * slopes[i, j * units + k]
                slopes[i, j * units + k] = head.varies[j] * of_z[i, j] * (hidden[i, k] - hidden[-1, k])
            of_bias[k] += of_hidden * (hidden[-1, k] ** 2 - hidden[i, k] ** 2)
            for j in range(q):
                of_hyper[j, k] += of_hidden * (1 - hidden[i, k] ** 2) * deviation[i, j]
    product = zeros(head.scratch, padded(trunk.linear), slopes.shape[1])
    add_product(trunk.x, slopes, product, True)
    copy(product, block(result, head.at[SLOPES], trunk.linear, q * units))


@_compiled
def fill_z(weights: ndarray, views: Views, trunk: Trunk, kept: Kept, head: Head, active: ndarray, z: ndarray) -> None:
    """For each `active` member. Here `kept` has the members along a first axis."""
    q = trunk.q
    for m in np.flatnonzero(active):
        flat, out, deviation = weights[m], kept.out[m], head.deviation[m]
        forward(flat, views.fixed[m], views.waving[m], trunk, Kept(kept.waves[m], kept.hidden[m], out))
        linear = block(flat, head.at[LINEAR], head.linear.shape[1], q)
        for i in range(z.shape[1]):
            for j in range(q):
                total = flat[head.at[ORIGIN] + j] + deviation[i, j]
                for k in range(len(linear)):
                    total += head.linear[i, k] * linear[k, j]
                for k in range(q):
                    total += out[i, k] * head.mixing[k, j]
                if head.has_b:
                    total += (head.varies[j] * out[i, q + j] - head.b_mean[m, 0, j]) * deviation[i, j]
                z[m, i, j] = total
        if head.units:
            _modulate(flat, trunk, head, m, z[m])


@_compiled
def fill_gradient(
    weights: ndarray,
    views: Views,
    trunk: Trunk,
    kept: Kept,
    head: Head,
    active: ndarray,
    of_z: ndarray,
    gradient: ndarray,
) -> None:
    """After `fill_z`. The linear term takes no steps, so it gets no gradient."""
    q, of_out = trunk.q, np.empty((of_z.shape[1], trunk.outputs), np.float32)
    for m in np.flatnonzero(active):
        gradient[m] = 0
        of_out[:] = 0
        for i in range(len(of_out)):
            for j in range(q):
                gradient[m, head.at[ORIGIN] + j] += of_z[m, i, j]
                for k in range(q):
                    of_out[i, k] += of_z[m, i, j] * head.mixing[k, j]
                if head.has_b:
                    of_out[i, q + j] = of_z[m, i, j] * head.varies[j] * head.deviation[m, i, j]
        own = Kept(kept.waves[m], kept.hidden[m], kept.out[m])
        backward(weights[m], views.fixed[m], views.waving[m], trunk, own, of_out, gradient[m])
        if head.units:
            _modulation_gradient(weights[m], trunk, head, m, of_z[m], gradient[m])
