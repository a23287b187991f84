"""Censored responses as spans of time, and how well predictions order them."""

from typing import NamedTuple

import numpy as np

from anchornet.features.rows import Rows
from anchornet.model import scoring
from anchornet.model.metrics import Estimate

PAIRED_ROWS = 10_000  # the most that concordance compares


class Spans(NamedTuple):
    """Each row's event lies in (low, high], or at high where the two are equal."""

    low: np.ndarray
    high: np.ndarray
    entry: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, rows: Rows) -> "Spans":
        y, sides, upper, entry = scoring.seen(rows)
        sides = np.zeros(len(y)) if sides is None else sides
        entry = np.full(len(y), -np.inf) if entry is None else entry
        high = np.where(sides == 1, np.inf, y if upper is None else upper)
        return cls(np.where(sides == -1, entry, y), high, entry, rows.weight.numpy())

    @property
    def has_intervals(self) -> bool:
        return bool(((self.low < self.high) & np.isfinite(self.high)).any())

    @property
    def last_seen(self) -> np.ndarray:
        return np.where(np.isfinite(self.high), self.high, self.low)


def concordance(spans: Spans, risk: np.ndarray) -> Estimate:
    """Harrell's: among pairs whose order is known, the share in which the first to end had the higher risk."""
    count = len(risk)
    some = np.random.default_rng(0).permutation(count)[:PAIRED_ROWS]
    (low, high, entry, weight), risk = (own[some] for own in spans), risk[some]
    agreed, compared = np.zeros(len(some)), np.zeros(len(some))
    ended = np.flatnonzero(np.isfinite(high))
    for first in np.array_split(ended, len(ended) // 256 + 1):
        end = high[first, None]
        pairs = weight[first, None] * weight * ((end <= low) & (end < high) & (entry < end))
        for total, values in ((compared, pairs), (agreed, pairs * (np.sign(risk[first, None] - risk) + 1) / 2)):
            total[first] += values.sum(1)
            total += values.sum(0)
    if not compared.any():
        return Estimate(np.nan, np.full(count, np.nan))
    value, influence = agreed.sum() / compared.sum(), np.zeros(count)
    influence[some] = 2 * (agreed - value * compared) / compared.sum()
    return Estimate(float(value), influence)
