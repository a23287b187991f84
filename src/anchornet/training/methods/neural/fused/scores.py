"""The gradient in eta of one row's log likelihood, for each family that the loops know. The families define them.

Each is compiled when it is first needed, and reached by its address, so that the loops are compiled only once.
`y` holds the ends of the interval in which the response lies, and one more number. `score` has room to work in after
its p entries, which lasts from row to row.
"""

import math

from numpy import ndarray

from anchornet.compiled import inner
from anchornet.families.numerics import LOG_SHAPE_LIMIT
from anchornet.families.sums import TABLE, digamma, tweedie_series

ROOM = TABLE  # beyond four for each parameter
OPEN = 1e150  # stands for an infinite end

_inner = inner("contract", "reassoc", "nsz", "arcp")


@_inner
def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


@_inner
def _softmax(values: ndarray, start: int, count: int) -> None:
    top, total = values[start], 0.0
    for i in range(start, start + count):
        top = max(top, values[i])
    for i in range(start, start + count):
        values[i] = math.exp(values[i] - top)
        total += values[i]
    for i in range(start, start + count):
        values[i] /= total


def normal(eta: ndarray, y: ndarray, score: ndarray, p: int) -> None:
    """Of a density, or of the mass between two points, which are mirrored into the lower tail."""
    scale = math.exp(eta[1])
    far, near, sign = (y[0] - eta[0]) / scale, (y[1] - eta[0]) / scale, 1.0
    if y[0] == y[1]:
        score[0], score[1] = far / scale, far * far - 1
        return
    if far + near > 0:
        far, near, sign = -near, -far, -1.0
    if near < -30:  # the mass would underflow, and all of it lies at the near end
        of_far, of_near = 0.0, -near - 1 / near
    else:
        mass = math.sqrt(math.pi / 2) * (math.erfc(-near / math.sqrt(2)) - math.erfc(-far / math.sqrt(2)))
        of_far, of_near = math.exp(-far * far / 2) / mass, math.exp(-near * near / 2) / mass
    score[0], score[1] = sign * (of_far - of_near) / scale, far * of_far - near * of_near


def mixture(eta: ndarray, y: ndarray, score: ndarray, p: int) -> None:
    """y[2] is added to each component's variance."""
    count = (p + 1) // 3
    shares, logs, of_mean, of_scale = p, p + count, p + 2 * count, p + 3 * count
    for k in range(count):
        own = math.exp(2 * eta[1 + k])
        error, variance = y[0] - eta[0] - (eta[count + k] if k else 0.0), own + y[2]
        score[of_mean + k] = error / variance
        score[of_scale + k] = (error * error / variance - 1) * own / variance
        score[shares + k] = eta[2 * count - 1 + k] if k else 0.0
        score[logs + k] = score[shares + k] - 0.5 * (math.log(variance) + error * error / variance)
    _softmax(score, shares, count)
    _softmax(score, logs, count)
    score[0] = 0.0
    for k in range(count):
        part = score[logs + k]
        score[0] += part * score[of_mean + k]
        score[1 + k] = part * score[of_scale + k]
        if k:
            score[count + k], score[2 * count - 1 + k] = part * score[of_mean + k], part - score[shares + k]


def student_t(eta: ndarray, y: ndarray, score: ndarray, p: int) -> None:
    scale, excess = math.exp(eta[1]), math.exp(min(eta[2], LOG_SHAPE_LIMIT))
    z, df = (y[0] - eta[0]) / scale, excess + 2
    pull = (df + 1) / (df + z * z)
    score[0], score[1] = pull * z / scale, pull * z * z - 1
    of_df = digamma((df + 1) / 2) - digamma(df / 2) - math.log1p(z * z / df) + score[1] / df
    score[2] = excess * of_df / 2 if eta[2] < LOG_SHAPE_LIMIT else 0.0


def labels(eta: ndarray, y: ndarray, score: ndarray, p: int) -> None:
    """Two labels are the case of one logit."""
    score[p] = 0.0
    for k in range(p):
        score[p + 1 + k] = eta[k]
    _softmax(score, p, p + 1)
    for k in range(p):
        score[k] = (1.0 if y[0] == 1 + k else 0.0) - score[p + 1 + k]


def binomial(eta: ndarray, y: ndarray, score: ndarray, p: int) -> None:
    """y[2] is the number of trials."""
    score[0] = y[0] - y[2] * _sigmoid(eta[0])


def poisson(eta: ndarray, y: ndarray, score: ndarray, p: int) -> None:
    score[0] = y[0] - math.exp(eta[0])


def negative_binomial(eta: ndarray, y: ndarray, score: ndarray, p: int) -> None:
    log_dispersion = max(eta[1], -LOG_SHAPE_LIMIT)
    size, odds = math.exp(-log_dispersion), math.exp(eta[0] + log_dispersion)
    score[0] = (y[0] - size * odds) / (1 + odds)
    ways = digamma(y[0] + size) - digamma(size) if y[0] else 0.0
    score[1] = score[0] + size * (math.log1p(odds) - ways) if eta[1] > -LOG_SHAPE_LIMIT else 0.0


def gamma(eta: ndarray, y: ndarray, score: ndarray, p: int) -> None:
    """y is on the log scale."""
    log_shape, log_ratio = min(eta[1], LOG_SHAPE_LIMIT), y[0] - eta[0]
    shape, ratio = math.exp(log_shape), math.exp(min(log_ratio, 30.0))
    score[0] = shape * (ratio - 1)
    tamed = ratio * (1 + max(log_ratio - 30, 0.0))
    score[1] = shape * (log_shape + 1 + log_ratio - tamed - digamma(shape)) if eta[1] < LOG_SHAPE_LIMIT else 0.0


def weibull(eta: ndarray, y: ndarray, score: ndarray, p: int) -> None:
    """y is on the log scale, and is observed or right-censored."""
    shape, event = math.exp(eta[1]), 1.0 if y[0] == y[1] else 0.0
    z = shape * (y[0] - eta[0])
    of_z = event - math.exp(min(z, 30.0))
    score[0], score[1] = -shape * of_z, event + z * of_z


def tweedie(eta: ndarray, y: ndarray, score: ndarray, p: int) -> None:
    """y[1] is the log of the exposure, and y[2] that of the family's unit."""
    share = _sigmoid(eta[2])
    rest = 0.95 - 0.9 * share
    shape, log_count = rest / (1 - rest), rest * (eta[0] - y[2]) + (1 - rest) * y[1] - eta[1] - math.log(rest)
    free, log_count = 1.0 if log_count < LOG_SHAPE_LIMIT else 0.0, min(log_count, LOG_SHAPE_LIMIT)
    of_count, of_shape, of_x = -math.exp(log_count), 0.0, 0.0
    if y[0] > 0:
        log_x = math.log(y[0] * shape) - eta[0] + log_count
        _, terms, of_terms = tweedie_series(log_count + shape * log_x, shape, score, p)
        of_x = terms * shape - math.exp(log_x)
        of_count, of_shape = of_count + terms + of_x, terms * log_x + of_terms + of_x / shape
    score[0], score[1] = free * of_count * rest - of_x, -free * of_count
    of_rest = free * of_count * (eta[0] - y[2] - y[1] - 1 / rest) + of_shape / (1 - rest) ** 2
    score[2] = -0.9 * share * (1 - share) * of_rest


def beta(eta: ndarray, y: ndarray, score: ndarray, p: int) -> None:
    shape = math.exp(min(eta[1], LOG_SHAPE_LIMIT))
    a, b = shape * _sigmoid(eta[0]), shape * _sigmoid(-eta[0])
    of_a, of_b = digamma(shape) - digamma(a) + math.log(y[0]), digamma(shape) - digamma(b) + math.log1p(-y[0])
    score[0], score[1] = a * b / shape * (of_a - of_b), a * of_a + b * of_b if eta[1] < LOG_SHAPE_LIMIT else 0.0


def beta_binomial(eta: ndarray, y: ndarray, score: ndarray, p: int) -> None:
    """y[2] is the number of trials."""
    shape = math.exp(min(eta[1], LOG_SHAPE_LIMIT))
    a, b, of_both = shape * _sigmoid(eta[0]), shape * _sigmoid(-eta[0]), digamma(shape) - digamma(shape + y[2])
    of_a, of_b = of_both + digamma(a + y[0]) - digamma(a), of_both + digamma(b + y[2] - y[0]) - digamma(b)
    score[0], score[1] = a * b / shape * (of_a - of_b), a * of_a + b * of_b if eta[1] < LOG_SHAPE_LIMIT else 0.0


_beta, _gamma, _negative_binomial, _normal = map(_inner, (beta, gamma, negative_binomial, normal))


def zero_one_inflated_beta(eta: ndarray, y: ndarray, score: ndarray, p: int) -> None:
    score[0] = score[1] = score[p] = 0.0
    score[p + 1], score[p + 2] = eta[2], eta[3]
    _softmax(score, p, 3)
    score[2], score[3] = (1.0 if y[0] == 0 else 0.0) - score[p + 1], (1.0 if y[0] == 1 else 0.0) - score[p + 2]
    if 0 < y[0] < 1:
        _beta(eta, y, score, p)


def zero_inflated_negative_binomial(eta: ndarray, y: ndarray, score: ndarray, p: int) -> None:
    _negative_binomial(eta, y, score, p)
    log_dispersion = max(eta[1], -LOG_SHAPE_LIMIT)
    log_zero = -math.exp(-log_dispersion) * math.log1p(math.exp(eta[0] + log_dispersion))
    counted = 1.0 if y[0] else _sigmoid(log_zero - eta[2])  # the chance that y came from the count
    score[0], score[1], score[2] = counted * score[0], counted * score[1], _sigmoid(-eta[2]) - counted


def hurdle_gamma(eta: ndarray, y: ndarray, score: ndarray, p: int) -> None:
    """y is on the log scale, and y[2] is 1 for a zero."""
    score[0], score[1], score[2] = 0.0, 0.0, y[2] - _sigmoid(eta[2])
    if not y[2]:
        _gamma(eta, y, score, p)


def hurdle_lognormal(eta: ndarray, y: ndarray, score: ndarray, p: int) -> None:
    """As `hurdle_gamma` takes y."""
    score[0], score[1], score[2] = 0.0, 0.0, y[2] - _sigmoid(eta[2])
    if not y[2]:
        _normal(eta, y, score, p)
