"""The likelihood of each of many series under each of many processes.

It is `kalman.forward` with the processes along the last axis of every array, where the processor takes several at once.
Only the lower triangle of a covariance is kept.
"""

import math

import numpy as np
from numpy import ndarray

from anchornet.compiled import compiler, inner
from anchornet.model.stages.drift.kalman import step

DIFFUSE = 1e6  # the variance of the starting level, where a step's is about 1
PRODUCT = 8  # variances that are multiplied before their logarithm is taken


@inner("contract")
def _advance(
    mean: ndarray, covariance: ndarray, moves: ndarray, wander: ndarray, gap: float, loading: float, jump: float
) -> None:
    for k in range(mean.shape[1]):
        push, slope, passing = moves[0, k], moves[1, k], moves[2, k]
        mean[0, k] += push * mean[1, k]
        mean[1, k] *= slope
        mean[2, k] *= passing
        both, own = covariance[1, 0, k], covariance[1, 1, k]
        covariance[0, 0, k] += push * (2 * both + push * own) + moves[3, k] + jump
        covariance[1, 0, k] = slope * (both + push * own) + moves[4, k]
        covariance[1, 1, k] = slope * slope * own + moves[5, k]
    for k in range(mean.shape[1]):
        covariance[2, 0, k] = moves[2, k] * (covariance[2, 0, k] + moves[0, k] * covariance[2, 1, k])
        covariance[2, 1, k] *= moves[1, k] * moves[2, k]
        covariance[2, 2, k] = moves[2, k] ** 2 * covariance[2, 2, k] + loading**2 * moves[6, k]
    for i in range(3, len(mean)):
        for k in range(mean.shape[1]):
            covariance[i, 0, k] += moves[0, k] * covariance[i, 1, k]
            covariance[i, 1, k] *= moves[1, k]
            covariance[i, 2, k] *= moves[2, k]
        for k in range(mean.shape[1]):
            covariance[i, i, k] += wander[i - 3, k] * gap


@inner("contract")
def _observe(
    mean: ndarray, covariance: ndarray, seen: ndarray, pull: ndarray, innovation: ndarray, total: ndarray, gain: ndarray
) -> None:
    """`innovation` comes as the value, and `total` as its error's variance."""
    size, lanes = mean.shape
    for i in range(size):
        for k in range(lanes):
            pull[i, k] = covariance[i, i, k] * seen[i]
        for j in range(i):
            first, second = seen[i], seen[j]
            for k in range(lanes):
                pull[i, k] += covariance[i, j, k] * second
            for k in range(lanes):
                pull[j, k] += covariance[i, j, k] * first
    for i in range(size):
        weight = seen[i]
        for k in range(lanes):
            innovation[k] -= weight * mean[i, k]
            total[k] += weight * pull[i, k]
    for k in range(lanes):
        total[k] = 1 / max(total[k], 1e-20)  # from here on a precision
    for i in range(size):
        for k in range(lanes):
            gain[k] = pull[i, k] * total[k]
            mean[i, k] += gain[k] * innovation[k]
        for j in range(i + 1):
            for k in range(lanes):
                covariance[i, j, k] -= gain[k] * pull[j, k]


@compiler("contract")
def sums(
    observations: ndarray, seen: ndarray, part: ndarray, core: ndarray, initial: ndarray, wander: ndarray
) -> ndarray:
    """(2, parts, series, processes): of the standardised innovations' squares, and of the logs of their variances.

    An observation is (gap, value, variance, sampling, loading, jump), and counts in one of two parts, or in none (-1).
    `core` ends with the noise, a factor on the variance.
    """
    (size, lanes), series = initial.shape, -1
    found = np.zeros((2, 2, (observations[:, 0] < 0).sum(), lanes))
    mean, covariance, pull = np.zeros((size, lanes)), np.zeros((size, size, lanes)), np.zeros((size, lanes))
    moves, last, product, factors = np.zeros((7, lanes)), -1.0, np.ones(lanes), 0
    innovation, total, gain = np.zeros(lanes), np.zeros(lanes), np.zeros(lanes)
    for n in range(len(observations)):
        gap, value, variance, sampling, loading, jump = observations[n]
        if gap < 0:
            series, mean[:], covariance[:] = series + 1, 0.0, 0.0
            for k in range(lanes):
                for i in range(size):
                    covariance[i, i, k] = initial[i, k] * (loading**2 if i == 2 else 1.0)
                mean[0, k], covariance[0, 0, k] = value, DIFFUSE
        else:
            if abs(gap - last) > 1e-9 * gap:
                last = gap
                for k in range(lanes):
                    own = step(gap, core[0, k], core[1, k], core[2, k], core[3, k], core[4, k])
                    for i in range(7):
                        moves[i, k] = own[i]
            _advance(mean, covariance, moves, wander, gap, loading, jump)
        for k in range(lanes):
            innovation[k], total[k] = value, core[5, k] * variance + sampling
        _observe(mean, covariance, seen[n], pull, innovation, total, gain)
        if part[n] >= 0:
            squares, logs, factors = found[0, part[n], series], found[1, part[n], series], factors + 1
            for k in range(lanes):
                squares[k] += innovation[k] ** 2 * total[k]
                product[k] *= total[k]
            if factors == PRODUCT or n + 1 == len(part) or part[n + 1] != part[n]:
                for k in range(lanes):
                    logs[k] -= math.log(product[k])
                product[:], factors = 1.0, 0
    return found
