"""Many whole steps of one member in one call, which holds no lock of Python's. `Objective.loss` defines the loss."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from anchornet.compiled import call_score, compiler, inner, kept_small
from anchornet.model.predictors.neural.fused import head as heads
from anchornet.model.predictors.neural.fused import loops
from anchornet.model.predictors.neural.fused.head import Head, Modulating
from anchornet.model.predictors.neural.fused.loops import Kept, Moments, Trunk

_inner = inner("contract", "reassoc", "nsz", "arcp")


class StepRows(NamedTuple):
    """A table, from which the steps take their batches."""

    features: ndarray
    shares: ndarray  # (rows, members): in each member's mean, times the size of a batch
    y: ndarray  # (rows, 3), as the scores take it. A row that starts with NaN is passed over
    offsets: ndarray  # (rows, leading parameters): added to eta
    t: ndarray  # (rows, slopes)


class References(NamedTuple):
    """One member's, and what draws them."""

    mean: ndarray  # (groups, q)
    root: ndarray  # (groups, q, q)
    group: ndarray  # (rows, factors)
    noise: ndarray  # (steps, rows of a batch, factors, q), standard normal


class Likelihood(NamedTuple):
    score: int  # the address of a function in `scores`
    origin: ndarray  # of each parameter
    unit: ndarray
    scale: int  # the parameter by which beta-NLL weights the rows
    beta: float
    eta: ndarray  # this and the rest are room to work in
    work: ndarray
    beta_weights: ndarray


@_inner
def _draw_references(references: References, step: int, order: ndarray, deviation: ndarray) -> None:
    kept_small()
    for i in range(len(deviation)):
        for j in range(deviation.shape[1]):
            total = np.float32(0)
            for factor in range(references.group.shape[1]):
                group = references.group[order[i], factor]
                total += references.mean[group, j]
                for k in range(deviation.shape[1]):
                    total += references.root[group, j, k] * references.noise[step, i, factor, k]
            deviation[i, j] = total


@_inner
def _weigh(z: ndarray, likelihood: Likelihood) -> float:
    """Fill in each row's factor, and give their sum."""
    kept_small()
    top, total, beta_weights = -math.inf, 0.0, likelihood.beta_weights
    for i in range(len(z)):
        top = max(top, z[i, likelihood.scale])
    for i in range(len(z)):
        beta_weights[i] = math.exp(likelihood.beta * (z[i, likelihood.scale] - top)) if likelihood.beta else 1.0
        total += beta_weights[i]
    return total


@_inner
def _replace_by_gradient(z: ndarray, rows: StepRows, order: ndarray, member: int, likelihood: Likelihood) -> None:
    """Of the loss in z."""
    kept_small()
    eta, score, unit, p = likelihood.eta, likelihood.work, likelihood.unit, len(likelihood.origin)
    total = _weigh(z, likelihood)
    for i in range(len(z)):
        row, share = order[i], -rows.shares[order[i], member] * likelihood.beta_weights[i] / total
        if share == 0 or math.isnan(rows.y[row, 0]):
            for j in range(z.shape[1]):
                z[i, j] = 0
            continue
        for j in range(p):
            eta[j] = likelihood.origin[j] + unit[j] * z[i, j]
        for j in range(rows.offsets.shape[1]):
            eta[j] += rows.offsets[row, j]
        for j in range(p, z.shape[1]):
            eta[0] += unit[0] * z[i, j] * rows.t[row, j - p]
        call_score(likelihood.score, eta.ctypes.data, rows.y[row].ctypes.data, score.ctypes.data, p)
        for j in range(p):
            z[i, j] = share * unit[j] * score[j]
        for j in range(p, z.shape[1]):
            z[i, j] = share * unit[0] * score[0] * rows.t[row, j - p]


@compiler("contract", "reassoc", "nsz", "arcp", allocates=False)
def take_steps(
    factors: ndarray,
    orders: ndarray,
    rows: StepRows,
    references: References | None,
    member: int,
    likelihood: Likelihood,
    trunk: Trunk,
    kept: Kept,
    head: Head,
    w: Modulating | None,
    state: Moments,
    gradient: ndarray,
) -> int:
    """One step for each line of the schedule, on that line of `orders`. Gives how many gradients were not finite."""
    kept_small()
    failed = 0
    for step in range(len(factors)):
        loops.load(rows.features, orders[step], trunk, head.linear)
        if references is not None:
            _draw_references(references, step, orders[step], head.deviation)
        loops.forward(state.weights, trunk, kept)
        heads.forward(state.weights, trunk, kept, head)
        if w is not None:
            heads.modulate(state.weights, trunk, head, w)
        _replace_by_gradient(head.z, rows, orders[step], member, likelihood)
        heads.backward(trunk, head, gradient)
        loops.backward(state.weights, trunk, kept, head.of_out, gradient)
        if w is not None:
            heads.modulation_gradient(trunk, head, w, gradient)
        failed += loops.adam(gradient, state, factors[step])
    return failed
