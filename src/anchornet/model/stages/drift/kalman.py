"""The Kalman filter and de Jong's smoother, as numba loops over the observations of many series, one after another.

The state is (level, slope, passing), and an observation sees level + passing. `step` gives each observation's
transition from the one before it, as a position in `moves` and `noises`; it is -1 at the start of a series. The shock
to the passing part in that step is multiplied by the observation's `loading`. An observation that is a mean over
some time sees only a `share` of the passing part. One that is `known` is a state, by its position among those given.
"""

import numpy as np
from numpy import ndarray

from anchornet.compiled import compiler

_compiled = compiler()


@_compiled
def _congruent(left: ndarray, matrix: ndarray, work: ndarray) -> None:
    """matrix = left matrix left', in place."""
    for i in range(3):
        for j in range(3):
            work[i, j] = left[i, 0] * matrix[0, j] + left[i, 1] * matrix[1, j] + left[i, 2] * matrix[2, j]
    for i in range(3):
        for j in range(3):
            matrix[i, j] = work[i, 0] * left[j, 0] + work[i, 1] * left[j, 1] + work[i, 2] * left[j, 2]


@_compiled
def _apply(left: ndarray, vector: ndarray) -> None:
    first, second, third = vector[0], vector[1], vector[2]
    for i in range(3):
        vector[i] = left[i, 0] * first + left[i, 1] * second + left[i, 2] * third


@_compiled
def forward(
    step: ndarray,
    moves: ndarray,
    noises: ndarray,
    initial: ndarray,
    value: ndarray,
    variance: ndarray,
    loading: ndarray,
    share: ndarray,
    known: ndarray,
    known_means: ndarray,
    known_covariances: ndarray,
) -> tuple[ndarray, ndarray, ndarray, ndarray, ndarray]:
    """After each observation: the state's mean and covariance, the gain, the innovation and its variance."""
    count = len(value)
    means, covariances, gains = np.empty((count, 3)), np.empty((count, 3, 3)), np.empty((count, 3))
    innovations, totals = np.empty(count), np.empty(count)
    mean, covariance, work = np.zeros(3), np.zeros((3, 3)), np.empty((3, 3))
    for k in range(count):
        if step[k] >= 0:
            _apply(moves[step[k]], mean)
            _congruent(moves[step[k]], covariance, work)
        for i in range(3):
            mean[i] = mean[i] if step[k] >= 0 else 0.0
            for j in range(3):
                covariance[i, j] = covariance[i, j] + noises[step[k], i, j] if step[k] >= 0 else initial[i, j]
        covariance[2, 2] += (loading[k] ** 2 - 1) * (noises[step[k], 2, 2] if step[k] >= 0 else initial[2, 2])
        for i in range(3):
            gains[k, i] = covariance[i, 0] + share[k] * covariance[i, 2]
        totals[k] = max(gains[k, 0] + share[k] * gains[k, 2], 0.0) + variance[k]
        innovations[k] = value[k] - mean[0] - share[k] * mean[2]
        for i in range(3):
            gains[k, i] /= totals[k]
        for i in range(3):
            mean[i] += gains[k, i] * innovations[k]
            if known[k] >= 0:
                mean[i] = known_means[known[k], i]
            means[k, i] = mean[i]
            for j in range(3):
                covariance[i, j] -= gains[k, i] * gains[k, j] * totals[k]
                if known[k] >= 0:
                    covariance[i, j] = known_covariances[known[k], i, j]
                covariances[k, i, j] = covariance[i, j]
    return means, covariances, gains, innovations, totals


@_compiled
def backward(
    step: ndarray, moves: ndarray, gains: ndarray, innovations: ndarray, totals: ndarray, share: ndarray, known: ndarray
) -> tuple[ndarray, ndarray]:
    """The score and the information that each observation and the later ones give about the state just before it."""
    count = len(step)
    scores, informations = np.empty((count, 3)), np.empty((count, 3, 3))
    score, information, seen = np.zeros(3), np.zeros((3, 3)), np.array([1.0, 0.0, 1.0])
    left, work = np.empty((3, 3)), np.empty((3, 3))
    for k in range(count - 1, -1, -1):
        seen[2] = share[k]
        if known[k] >= 0:  # a known state does not follow from the ones before it, so it says nothing of them
            score[:], information[:] = 0.0, 0.0
        for i in range(3):
            for j in range(3):
                left[i, j] = (1.0 if i == j else 0.0) - seen[i] * gains[k, j]
        _apply(left, score)
        _congruent(left, information, work)
        for i in range(3):
            score[i] += seen[i] * innovations[k] / totals[k]
            scores[k, i] = score[i]
            for j in range(3):
                information[i, j] += seen[i] * seen[j] / totals[k]
                informations[k, i, j] = information[i, j]
                left[i, j] = moves[step[k], j, i] if step[k] >= 0 else 0.0
        _apply(left, score)
        _congruent(left, information, work)
    return scores, informations
