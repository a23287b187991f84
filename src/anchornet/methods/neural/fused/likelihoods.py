"""The whole gradient as numba loops, for likelihoods with scores in closed form. `Objective.loss` defines it."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from anchornet.compiled import compiler
from anchornet.methods.neural.fused.loops import Kept, Trunk, Views, backward, forward

_compiled = compiler("contract", "reassoc", "nsz", "arcp")


class Likelihood(NamedTuple):
    labels: bool  # or else a mixture of normals
    origin: ndarray  # of each parameter
    unit: ndarray
    varies: ndarray
    floor: float  # added to each component's variance
    tempering: ndarray  # of each member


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
def _interval_score(low: float, high: float, eta: ndarray, score: ndarray) -> None:
    """The gradient in eta of the log of a normal's mass between two points, which are mirrored into its lower tail."""
    scale = math.exp(eta[1])
    far, near, sign = (low - eta[0]) / scale, (high - eta[0]) / scale, 1.0
    if far + near > 0:
        far, near, sign = -near, -far, -1.0
    if near < -30:  # the mass would underflow, and all of it lies at the near end
        of_far, of_near = 0.0, -near - 1 / near
    else:
        mass = math.sqrt(math.pi / 2) * (math.erfc(-near / math.sqrt(2)) - math.erfc(-far / math.sqrt(2)))
        of_far, of_near = math.exp(-far * far / 2) / mass, math.exp(-near * near / 2) / mass
    score[0], score[1] = sign * (of_far - of_near) / scale, far * of_far - near * of_near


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
def _label_score(label: int, eta: ndarray, work: ndarray, score: ndarray) -> None:
    """The gradient in eta of the log probability of `Categorical`, of which `Bernoulli` is the case of one logit."""
    work[0] = 0.0
    for k in range(len(eta)):
        work[1 + k] = eta[k]
    _softmax(work)
    for k in range(len(eta)):
        score[k] = (1.0 if label == 1 + k else 0.0) - work[1 + k]


@_compiled
def fill_gradient(
    weights: ndarray,
    views: Views,
    trunk: Trunk,
    kept: Kept,
    likelihood: Likelihood,
    y: ndarray,
    shares: ndarray,
    active: ndarray,
    gradient: ndarray,
) -> None:
    """For each `active` member in turn. `shares` is (rows, members).

    Each row of y has the two ends of the interval that holds it, NaN for a row to pass over, and then its offset.
    """
    count, q, out = len(y), trunk.q, kept.out
    origin, unit, varies = likelihood.origin, likelihood.unit, likelihood.varies
    of_out, tempered = np.empty((count, q), np.float32), np.empty(count)
    eta, score, logits, work = np.empty(q), np.empty(q), np.empty(q + 1), np.empty((4, (q + 1) // 3))
    for m in np.flatnonzero(active):
        gradient[m] = 0
        forward(weights[m], views.fixed[m], views.waving[m], trunk, kept)
        tempered[:] = 1 / count
        if likelihood.tempering[m]:
            for i in range(count):
                tempered[i] = likelihood.tempering[m] * varies[1] * out[i, 1]
            _softmax(tempered)
        for i in range(count):
            low, high, offset = y[i, 0], y[i, 1], y[i, 2]
            for j in range(q):  # the first weights are the intercepts
                eta[j] = origin[j] + unit[j] * (weights[m, j] + varies[j] * out[i, j])
            eta[0] += offset
            if shares[i, m] == 0 or math.isnan(low):
                score[:] = 0.0
            elif likelihood.labels:
                _label_score(int(low), eta, logits, score)
            elif low == high:
                _mixture_score(low, eta, likelihood.floor, work, score)
            else:
                _interval_score(low, high, eta, score)
            for j in range(q):
                of_z = -shares[i, m] * tempered[i] * unit[j] * score[j]
                of_out[i, j] = varies[j] * of_z
                gradient[m, j] += of_z
        backward(weights[m], views.fixed[m], views.waving[m], trunk, kept, of_out, gradient[m])
