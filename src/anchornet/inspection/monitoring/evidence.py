"""Evidence against a claim about each row, which may be looked at after every row (Ramdas et al., arXiv:2210.01948).

A bet on each row multiplies a stake by a factor whose mean is at most 1 while the claim holds. The stake is spread over
several sizes of bet and over every row at which a change may begin. By Ville's inequality, the chance that it ever
grows to 1 / alpha times its size is then at most alpha.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

BETS = (0.03, 0.2, 0.6, 0.95)  # shares of the stake, for changes from slight to plain
# The first so many rows have half of the stake. With fewer an early change would show sooner, but a user who gives each
# day's rows by themselves would start afresh with too large a stake.
EARLY_ROWS = 3_000
SECOND_MOMENT = 1.5  # times the predicted one, up to which a bet on a fall in the total is fair


class Claim(NamedTuple):
    """That some figure of each row is on average no higher, or no lower, than it may be."""

    figure: str  # in the table's words
    found: np.ndarray  # that figure in each row
    expected: np.ndarray | float
    log_factors: Callable[[float], np.ndarray]  # of each row, given the bet

    def in_order(self, order: np.ndarray) -> "Claim":
        expected = np.broadcast_to(self.expected, len(order))[order]
        return Claim(self.figure, self.found[order], expected, lambda bet: self.log_factors(bet)[order])


def within(
    figure: str,
    found: np.ndarray,
    expected: float,
    tolerance: float,
    ends: tuple[float, float] = (0.0, 1.0),
    *,
    both: bool = True,
) -> list[Claim]:
    """For a figure between two ends. Without `both`, it may be as low as it likes."""

    def beyond(limit: float, end: float) -> Claim:
        return Claim(figure, found, expected, lambda bet: np.log1p(bet * (found - limit) / (limit - end)))

    limits = [(expected + tolerance, ends[0]), *[(expected - tolerance, ends[1])] * both]
    return [beyond(limit, end) for limit, end in limits if ends[0] < limit < ends[1]]


def totals(figure: str, y: np.ndarray, mean: np.ndarray, variance: np.ndarray, tolerance: float) -> list[Claim]:
    """For amounts of 0 or more, whose means may be off by a share."""
    mean, y = mean.clip(1e-300), y.clip(0)
    size = variance / mean + mean  # of the amounts that make up the mean

    def higher(bet: float) -> np.ndarray:
        return np.log1p(bet * (y - (1 + tolerance) * mean) / np.maximum(size, (1 + tolerance) * mean))

    def lower(bet: float) -> np.ndarray:
        """exp(-x) is at most 1 - x + x^2 / 2."""
        return -bet * y / size - np.log1p(bet * mean / size * (SECOND_MOMENT * bet / 2 - 1 + tolerance))

    return [Claim(figure, y, mean, own) for own in (higher, lower)]


class Evidence(NamedTuple):
    path: np.ndarray  # the logarithm of the stake after each row
    claim: Claim  # against which it was greatest
    rows: slice  # that made it so


def against(claims: list[Claim], weight: np.ndarray) -> Evidence:
    """A row bets its weight, of at most 1, times the whole bet."""
    places = np.arange(len(weight))
    log_shares = np.log(EARLY_ROWS / (places + EARLY_ROWS) / (places + EARLY_ROWS + 1) / len(claims) / len(BETS))
    path, best = np.full(len(weight), -np.inf), (-np.inf, claims[0], slice(None))
    for claim in claims:
        for bet in BETS:
            logs = claim.log_factors(bet)
            logs = logs if (weight == 1).all() else np.log1p(weight * np.expm1(logs.clip(-30, 700)))
            so_far = logs.cumsum()
            starts = log_shares - so_far + logs
            own = so_far + np.logaddexp.accumulate(starts)
            path, peak = np.logaddexp(path, own), int(own.argmax())
            if own[peak] > best[0]:
                best = own[peak], claim, slice(int(starts[: peak + 1].argmax()), peak + 1)
    return Evidence(path, *best[1:])
