"""The inequalities, for losses in [0, 1]. Each fails with probability at most its delta."""

import math
from typing import NamedTuple

from scipy import special

FEWEST_ROWS = 8  # Maurer's inequality is stated from here on
SAMPLING_SHARE = 0.1  # of delta, paid because the empirical risk is itself sampled


class Bounds(NamedTuple):
    empirical: float  # an upper bound on the empirical risk
    mcallester: float
    maurer: float


def kl_inverse(mean: float, budget: float) -> float:
    """The largest p with kl(mean || p) <= budget, from above. NaN gives 1."""
    low, high = mean, 1.0
    for _ in range(60):
        p = (low + high) / 2
        low, high = (low, p) if special.rel_entr(mean, p) + special.rel_entr(1 - mean, 1 - p) > budget else (p, high)
    return high


def confidence_term(rows: int, delta: float) -> float:
    return math.log(2 * math.sqrt(rows) / (1 - SAMPLING_SHARE)) - math.log(delta)


def pac_bayes(mean: float, rows: int, passes: int, kl: float, delta: float) -> Bounds:
    """`mean` is over rows * passes losses, each with its own draw of the weights.

    They are independent but not alike, which Hoeffding's kl inequality allows.
    """
    if rows < FEWEST_ROWS or not math.isfinite(kl):
        return Bounds(1.0, 1.0, 1.0)
    empirical = kl_inverse(mean, -(math.log(SAMPLING_SHARE) + math.log(delta)) / (rows * passes))
    complexity = kl + confidence_term(rows, delta)
    mcallester = min(1.0, empirical + math.sqrt(complexity / (2 * (rows - 1))))
    return Bounds(empirical, mcallester, kl_inverse(empirical, complexity / rows))


def holdout(mean: float, rows: int, delta: float, *, binary: bool) -> float:
    """For a predictor that never saw the rows: Clopper and Pearson's bound for a loss of 0 or 1, else Hoeffding's."""
    if rows == 0 or mean >= 1:
        return 1.0
    if not binary:
        return kl_inverse(mean, -math.log(delta) / rows)
    misses = round(mean * rows)
    return float(special.betainccinv(misses + 1, rows - misses, delta))
