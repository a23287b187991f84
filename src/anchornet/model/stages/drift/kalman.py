"""The Kalman filter and de Jong's smoother, as numba loops over the observations of many series, one after another.

`gap` is each observation's time since the one before it, and negative at the start of a series. `core` has for each
process the first five fields of a `Process`, and `place` says which is the observation's. The shock to the passing
part is multiplied by the observation's `loading`, and the level's has a further variance `jump`. Several columns of
`values` can be filtered at once, since they share all the variances.
"""

import math

import numpy as np
from numpy import ndarray

from anchornet.compiled import compiler, inner

_compiled = compiler("reassoc", "contract")


@inner()
def step(
    gap: float, walk: float, slope: float, slope_memory: float, passing: float, memory: float
) -> tuple[float, ...]:
    """As `Process.over`: the slope's push and the two shares that stay; and the four entries of the noise."""
    lost, passed = -math.expm1(-gap / slope_memory), -math.expm1(-gap / memory)
    level = walk * gap + slope * slope_memory**2 * max(2 * (gap / slope_memory - lost) - lost**2, 0.0)
    both = slope * slope_memory * lost**2
    of_slope = slope * lost * (2 - lost)
    of_passing = passing * passed * (2 - passed)
    return slope_memory * lost, 1 - lost, 1 - passed, level, both, of_slope, of_passing


@inner()
def _forwards(matrix: ndarray, push: float, slope: float, passing: float) -> None:
    """Multiplies by the transition from the left, in place."""
    for j in range(matrix.shape[1]):
        matrix[0, j] += push * matrix[1, j]
        matrix[1, j] *= slope
        matrix[2, j] *= passing


@inner()
def _backwards(matrix: ndarray, push: float, slope: float, passing: float) -> None:
    """The same by its transpose."""
    for j in range(matrix.shape[1]):
        matrix[1, j] = push * matrix[0, j] + slope * matrix[1, j]
        matrix[2, j] *= passing


@_compiled
def forward(
    gap: ndarray,
    place: ndarray,
    core: ndarray,
    initial: ndarray,
    wander: ndarray,
    seen: ndarray,
    variance: ndarray,
    loading: ndarray,
    jump: ndarray,
    values: ndarray,
    kept: ndarray,
) -> tuple[ndarray, ...]:
    """Each observation's gain, innovations and their variance; and the first column's state after those `kept`."""
    (count, size), columns, slot = seen.shape, values.shape[1], 0
    gains, innovations, totals = np.empty((count, size)), np.empty((count, columns)), np.empty(count)
    means, covariances = np.empty((kept.sum(), size)), np.empty((kept.sum(), size, size))
    mean, covariance = np.zeros((size, columns)), np.zeros((size, size))
    for k in range(count):
        at, gain = place[k], gains[k]
        if gap[k] < 0:
            mean[:], covariance[:] = 0.0, 0.0
            for i in range(size):
                covariance[i, i] = initial[at, i] * (loading[k] ** 2 if i == 2 else 1.0)
        else:
            own = core[at]
            push, slope, passing, level, both, of_slope, of_passing = step(
                gap[k], own[0], own[1], own[2], own[3], own[4]
            )
            _forwards(mean, push, slope, passing)
            _forwards(covariance, push, slope, passing)
            _forwards(covariance.T, push, slope, passing)
            covariance[0, 0] += level + jump[k]
            covariance[0, 1] += both
            covariance[1, 0] += both
            covariance[1, 1] += of_slope
            covariance[2, 2] += of_passing * loading[k] ** 2
            for i in range(3, size):
                covariance[i, i] += wander[at, i - 3] * gap[k]
        total = 0.0
        for i in range(size):
            pull = 0.0
            for j in range(size):
                pull += covariance[i, j] * seen[k, j]
            gain[i] = pull
            total += pull * seen[k, i]
        totals[k] = total = max(total, 0.0) + variance[k]
        for i in range(size):
            gain[i] /= total
        for i in range(size):
            for j in range(size):
                covariance[i, j] -= total * (gain[i] * gain[j])
        for column in range(columns):
            innovation = values[k, column]
            for i in range(size):
                innovation -= seen[k, i] * mean[i, column]
            innovations[k, column] = innovation
            for i in range(size):
                mean[i, column] += gain[i] * innovation
        if kept[k]:
            for i in range(size):
                means[slot, i] = mean[i, 0]
                for j in range(size):
                    covariances[slot, i, j] = (covariance[i, j] + covariance[j, i]) / 2
            slot += 1
    return gains, innovations, totals, means, covariances


@_compiled
def backward(
    gap: ndarray, place: ndarray, core: ndarray, seen: ndarray, gains: ndarray, innovations: ndarray, totals: ndarray
) -> tuple[ndarray, ...]:
    """The score and the information that all the observations give about each one's own error; and those which it and
    the later ones give about the core of the first column's state just before it.
    """
    (count, size), columns = seen.shape, innovations.shape[1]
    errors, precisions = np.empty((count, columns)), np.empty(count)
    scores, informations = np.empty((count, 3)), np.empty((count, 3, 3))
    score, information, pull = np.zeros((size, columns)), np.zeros((size, size)), np.empty(size)
    for k in range(count - 1, -1, -1):
        gain, row, precision = gains[k], seen[k], 1 / totals[k]
        for column in range(columns):
            error = innovations[k, column] / totals[k]
            for i in range(size):
                error -= gain[i] * score[i, column]
            errors[k, column] = error
            for i in range(size):
                score[i, column] += row[i] * error
        for i in range(size):
            total = 0.0
            for j in range(size):
                total += information[i, j] * gain[j]
            pull[i] = total
            precision += total * gain[i]
        precisions[k] = precision
        for i in range(size):
            for j in range(size):
                information[i, j] += precision * row[i] * row[j] - row[i] * pull[j] - pull[i] * row[j]
        for i in range(3):
            scores[k, i] = score[i, 0]
            for j in range(3):
                informations[k, i, j] = information[i, j]
        if gap[k] < 0:
            score[:], information[:] = 0.0, 0.0
        else:
            own = core[place[k]]
            push, slope, passing = step(gap[k], own[0], own[1], own[2], own[3], own[4])[:3]
            _backwards(score, push, slope, passing)
            _backwards(information, push, slope, passing)
            _backwards(information.T, push, slope, passing)
    return errors, precisions, scores, informations


@_compiled
def passing_part(gap: ndarray, place: ndarray, core: ndarray, loading: ndarray, scores: ndarray) -> ndarray:
    """Its smoothed mean, as the sum of its smoothed shocks."""
    found = np.empty(len(gap))
    for k in range(len(gap)):
        stays = 0.0 if gap[k] < 0 else math.exp(-gap[k] / core[place[k], 4])
        found[k] = core[place[k], 3] * loading[k] ** 2 * (1 - stays**2) * scores[k, 2]
        found[k] += 0.0 if gap[k] < 0 else stays * found[k - 1]
    return found
