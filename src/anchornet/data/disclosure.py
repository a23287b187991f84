"""What may stand for the training rows in a model that is passed on: ranges, averages of several rows, and hashes."""

import hashlib
import heapq
import math
from typing import Any

import mmh3
import numpy as np

FEW_ROWS = 5  # a value or a name that fewer rows have is theirs alone. It is the usual least cell of official tables
CLUSTER_ROWS = 20  # the fewest whose centre and spread may stand for whole rows
HIDDEN = "(rare "  # how the name of a hidden level starts
HIGH = 2**16  # the values that its second hash adds


def rounded(value: float, span: float, rounding: Any = round) -> float:
    """To the second digit of a span, which is within a tenth of it and no closer than a hundredth."""
    if not 0 < span < math.inf:
        return value
    digits = 1 - math.floor(math.log10(span))
    found = float(f"{rounding(round(value * 10.0**digits, 6))}e{-digits}") if abs(digits) < 300 else value
    return found if abs(found - value) <= span else value


def outer_range(values: np.ndarray) -> tuple[float, float]:
    """The least and the most, each rounded outwards unless enough rows have it."""
    least, most = float(values.min()), float(values.max())
    span = (most - least) / 10 or abs(most)  # one more digit, so that the range grows by at most a hundredth
    low = least if (values == least).sum() >= FEW_ROWS else min(rounded(least, span, math.floor), least)
    high = most if (values == most).sum() >= FEW_ROWS else max(rounded(most, span, math.ceil), most)
    return low, high


def with_outer_ends(values: np.ndarray) -> np.ndarray:
    """For knots at quantiles, whose outermost would be one row's value."""
    low, high = outer_range(values)
    return np.select([values == values.min(), values == values.max()], [low, high], values)


def rounded_knots(values: np.ndarray) -> np.ndarray:
    """The distinct values, where those of few rows are rounded as the range's ends are. Their sign stays."""
    found, counts = np.unique(values, return_counts=True)
    span, (low, high) = float(np.ptp(found)) / 10, outer_range(values)
    middle = float(np.diff(np.quantile(found, [0.25, 0.75]))[0]) / 10 or span  # a long tail must not coarsen the rest
    step = 10.0 ** (math.floor(math.log10(middle)) - 1)
    knots = np.where(counts < FEW_ROWS, np.round(found / step) * step, found)
    knots = np.r_[low, knots[1:-1], high]
    return np.unique(np.where(np.sign(knots) == np.sign(found), knots, found).clip(low, high))


def microaggregated(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each value as the mean of a run of at least FEW_ROWS neighbours, which keeps the mean of all.

    A value that so many rows share stays as it is. Where too few rows lie between two such values, they borrow some.
    """
    order = values.argsort(kind="stable")
    ranked, count = values[order], len(values)
    starts = np.flatnonzero(np.r_[True, np.diff(ranked) != 0])
    sizes = np.diff(np.r_[starts, count])
    cuts = [0]
    for cut in [*np.union1d(starts[sizes >= FEW_ROWS], (starts + sizes)[sizes >= FEW_ROWS]).tolist(), count]:
        cuts += range(cuts[-1] + FEW_ROWS, cut - FEW_ROWS + 1, FEW_ROWS)
        if cut - cuts[-1] >= FEW_ROWS and count - cut >= FEW_ROWS:
            cuts.append(cut)
    run = np.searchsorted(cuts, np.arange(count), side="right") - 1
    first = ranked[cuts][run]  # means are taken about it, so that a run of one value keeps that value exactly
    share = weight[order].clip(np.finfo(float).tiny)
    found = np.empty(count)
    found[order] = first + (np.bincount(run, share * (ranked - first)) / np.bincount(run, share))[run]
    return found


def clusters(points: np.ndarray, most: int) -> list[np.ndarray]:
    """The rows of up to `most` clusters, each of at least CLUSTER_ROWS. The widest is bisected until none can be."""
    done: list[np.ndarray] = []
    waiting = [(0.0, 0, np.arange(len(points)))]
    while waiting and len(done) + len(waiting) < most:
        rows = heapq.heappop(waiting)[2]
        halves = _bisected(points[rows])
        if halves is None:
            done.append(rows)
        for half in halves or ():
            heapq.heappush(waiting, (-points[rows[half]].var(0).sum() * len(half), rows[half[0]], rows[half]))
    return done + [rows for _, _, rows in sorted(waiting)]


def _bisected(points: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """At the cut across the principal axis that leaves the least variance along it."""
    centred, count = points - points.mean(0), len(points)
    if count < 2 * CLUSTER_ROWS or not centred.any():
        return None
    along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
    order, sizes = along.argsort(kind="stable"), np.arange(CLUSTER_ROWS, count - CLUSTER_ROWS + 1)
    cut = sizes[(along[order].cumsum()[sizes - 1] ** 2 / (sizes * (count - sizes))).argmax()]
    return order[:cut], order[cut:]


def salt_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def seeds(salt: str, *, of_text: bool) -> tuple[int, int]:
    """Of the two hashes that make up a hidden name. A number's differ from a text's."""
    first = int(salt[:7], 16) + 2 * of_text
    return first, first + 1


def hidden_name(key: str, salt: str, *, of_text: bool) -> str:
    """48 bits of MurmurHash3, which an exported graph can work out too.

    It is no cryptographic hash. But 48 bits leave a longer name open, and a shorter one could be guessed under any.
    """
    low, high = (
        mmh3.hash(key.encode(errors="backslashreplace"), own, signed=False) for own in seeds(salt, of_text=of_text)
    )
    return f"{HIDDEN}{high % HIGH * 2**32 + low:012x})"


def hash_in(hidden: str) -> int:
    return int(hidden[len(HIDDEN) : -1], 16)


def is_hidden(label: Any) -> bool:
    return isinstance(label, str) and label.startswith(HIDDEN)
