"""Quantiles from a distribution function: Newton's method on the probit scale, inside a bracket."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

# Takes values of y and the positions that they belong to, and gives the cdf and the density or mass.
Evaluate = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
Bounds = tuple[float, float]


def to_line(y: np.ndarray, bounds: Bounds) -> np.ndarray:
    """Map the support onto the real line."""
    low, high = bounds
    if math.isinf(low):
        return y
    return np.log(y - low) if math.isinf(high) else special.logit((y - low) / (high - low))


def from_line(t: np.ndarray, bounds: Bounds) -> tuple[np.ndarray, np.ndarray | float]:
    """The inverse of to_line, and its derivative."""
    low, high = bounds
    if math.isinf(low):
        return t, 1.0
    if math.isinf(high):
        return low + np.exp(t), np.exp(t)
    above = (high - low) * special.expit(t)
    return low + above, above * special.expit(-t)


def invert(
    evaluate: Evaluate,
    q: np.ndarray,
    guess: np.ndarray,
    kind: str,
    bounds: Bounds,
    between: Callable[[], np.ndarray] | None,
    close: float = 1e-6,
) -> np.ndarray:
    """The smallest y with cdf(y) >= q, for each position. Each stops on its own, so none depends on another.

    A continuous search takes its last step once the probit is within `close`, which about squares that error.
    For a mixed kind, `between` gives the levels that no heap takes: the cdf at 0, and that just below the top.
    """
    whole = kind not in ("continuous", "mixed")
    result, rows = np.zeros(len(q)), np.arange(len(q))
    if kind == "mixed" and between:
        at_zero, below_top = between()
        result[q > below_top] = bounds[1]
        rows = rows[(at_zero < q) & (q <= below_top)]
    with np.errstate(all="ignore"):
        t = np.floor(guess[rows]).clip(0) if whole else to_line(guess[rows], bounds)
        t, q = np.where(np.isfinite(t), t, 0.0), q[rows]
        target, reach = special.ndtri(q), np.maximum(np.abs(t), 1.0)
        low, high = np.full(len(t), -1.0 if whole else -np.inf), np.full(len(t), np.inf)
        for step in range(300):
            if not len(rows):
                break
            y, stretch = (t, 1.0) if whole else from_line(t, bounds)
            cdf, density = evaluate(y, rows)
            below = cdf < (q * (1 - 1e-13) if whole else q)
            low, high = np.where(below, t, low), np.where(below, high, t)
            z = special.ndtri(cdf)
            move = (target - z) * np.exp(-0.5 * z * z) / (math.sqrt(2 * math.pi) * density * stretch)
            newton, middle = t + move, 0.5 * (low + high)
            closed = np.isfinite(middle)
            usable = (newton >= low) & (newton <= high) & (closed | (np.abs(move) <= reach)) & (density < np.inf)
            # Newton's method can cycle or creep, so after a while every other step is the safe one.
            usable &= step < 8 or step % 2 == 0
            t = np.where(usable, newton, np.where(closed, middle, t + np.where(below, reach, -reach)))
            reach = np.where(usable | closed, reach, 4 * reach)
            if whole:
                t = np.clip(np.ceil(t), low + 1, high - 1)
                done = high - low <= np.maximum(1, 1e-15 * low)
            else:
                done = (usable & (np.abs(target - z) < close)) | (closed & ((middle <= low) | (middle >= high)))
            result[rows] = np.where(np.isnan(cdf), np.nan, high if whole else from_line(t, bounds)[0])
            done |= np.isnan(cdf)
            if done.any():
                rows, t, q, target, reach, low, high = (part[~done] for part in (rows, t, q, target, reach, low, high))
    return result
