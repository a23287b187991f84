"""Learning a warp's knots from the responses, so that their scores are standard normal."""

from typing import NamedTuple

import numpy as np
from scipy import special

from anchornet.data import disclosure
from anchornet.families.base import Responses
from anchornet.families.warp import Warp

HEAP_ROWS = 10  # fewer rows than this can share a rounded value by chance
HEAP_SHARE = 0.05  # of the rows. A smaller heap fits between two knots, as a steep density
SCALE_VALUES = 30  # up to so many values are the steps of a scale, each a heap if it has HEAP_ROWS
MOST_INTERVALS = 24  # between knots. Their count is the cube root of the rows, as a histogram's bins' is
APPROACH = np.array([0.5, 1.5, 3.0])  # scores beyond the last row at which a tail's knots close in on a bound
STEEPEST = 3.0  # the most that the log of its distance from the bound falls for each score
GRID, REACH = 100, 4.0  # scores at which a mixture's cdf is taken, and the sds beyond its parts that they span
NOISY = 0.3  # of the scores' variance. With less noise the mixture follows the rows, and its gaps are mostly chance
SHARE = 0.1  # a response within 0 and 1 that never reaches this is only small, and the bound of 1 says nothing
ROUNDS = 200  # of sharing out the censored rows


class Marginal(NamedTuple):
    """The distribution of y over all rows."""

    values: np.ndarray  # distinct, of the rows that are not censored
    rows: np.ndarray  # that have each value
    below: np.ndarray  # the probability below each value
    above: np.ndarray

    @classmethod
    def of(cls, responses: Responses) -> "Marginal":
        """Turnbull's estimate: each censored row is shared among the values that it allows, by their masses."""
        y, weight, side = responses.y, responses.weight / responses.weight.sum(), responses.sides
        values, position, rows = np.unique(y[side == 0], return_inverse=True, return_counts=True)
        cells = len(values) + 2  # with one below all the values, and one above
        seen = np.bincount(position + 1, weight[side == 0], cells)
        cell = np.searchsorted(values, y, side="right")
        at_most, at_least = (
            np.bincount(cell[side == end] + max(end, 0), weight[side == end], cells) for end in (-1, 1)
        )
        masses = seen.copy()
        masses[[0, -1]] = at_most[0], at_least[-1]
        for _ in range(ROUNDS if side.any() else 0):
            from_above = np.divide(at_most, masses.cumsum(), out=np.zeros(cells), where=at_most > 0)
            from_below = np.divide(at_least, masses[::-1].cumsum()[::-1], out=np.zeros(cells), where=at_least > 0)
            masses = seen + masses * (from_above[::-1].cumsum()[::-1] + from_below.cumsum())
        return cls(values, rows, masses.cumsum()[:-2], masses[::-1].cumsum()[::-1][2:])

    @property
    def masses(self) -> np.ndarray:
        return (1 - self.below - self.above).clip(0)


def learn(responses: Responses) -> Warp:
    marginal, (floor, ceiling) = Marginal.of(responses), _bounds(responses)
    heaped = _heaped(marginal, bounds=[floor, ceiling])
    scores, values = _knots(marginal, heaped)
    closed = [bool(heaped[0] and marginal.below[0] == 0), bool(heaped[-1] and marginal.above[-1] == 0)]
    if len(values) < 2 or values[0] == values[-1]:  # censoring has left one value
        return Warp([0.0, 1.0], [values[0], values[0] + float(np.ptp(responses.y) or 1.0)], [False, False], [])
    values = _rounded(values, marginal.values[heaped], [floor, ceiling])
    if floor is not None and not closed[0] and values[0] > floor:
        scores, values, closed[0] = *_approaching(scores, values, floor), True
    if ceiling is not None and not closed[1] and values[-1] < ceiling:
        scores, values = (-own[::-1] for own in _approaching(-scores[::-1], -values[::-1], -ceiling))
        closed[1] = True
    return Warp(scores.tolist(), (values + 0.0).tolist(), closed, marginal.values[heaped].tolist())


def matched(warp: Warp, weight: np.ndarray, centre: np.ndarray, sd: np.ndarray) -> list[float]:
    """The knots' scores under which a mixture of normal scores gives y the distribution that a standard one does.

    A fit's rows differ in their scales, so together they have heavier tails than the normal that the warp was learnt
    for. A long tail of y would magnify that into a mean that is far too high.
    """
    first, last = np.arcsinh([(centre - REACH * sd).min(), (centre + REACH * sd).max()])
    grid = np.sinh(np.linspace(first, last, GRID))
    standardised = (grid[:, None] - centre) / sd
    reached = _score(special.ndtr(standardised) @ weight, special.ndtr(-standardised) @ weight)
    known = np.isfinite(reached)
    moves = np.interp(warp.scores, reached[known], (grid - reached)[known])
    trust = min(1.0, weight @ sd**2 / NOISY)
    return np.maximum.accumulate(warp.scores + trust * moves).tolist()


def _bounds(responses: Responses) -> tuple[float | None, float | None]:
    """0 for a response of one sign, and 1 for a share; unless a censored row may lie beyond them."""
    y, side = responses.y, responses.sides
    floor = 0.0 if y.min() >= 0 and not (side[y == 0] < 0).any() else None
    ceiling = 0.0 if y.max() <= 0 else 1.0 if y.min() >= 0 and SHARE <= y.max() <= 1 and not (side > 0).any() else None
    return floor, None if (side[y == ceiling] > 0).any() else ceiling


def _heaped(marginal: Marginal, bounds: list[float | None]) -> np.ndarray:
    """Which values get a mass. One that lies on a bound must, since the warp has no density there."""
    common = (marginal.masses >= HEAP_SHARE) | (len(marginal.values) <= SCALE_VALUES)
    on_bound = np.isin(marginal.values, [bound for bound in bounds if bound is not None])
    return (common & (marginal.rows >= HEAP_ROWS)) | on_bound


def _knots(marginal: Marginal, heaped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both edges of each heap, the outermost values, and between them values at even steps of the score."""
    values, below, above = marginal.values, marginal.below, marginal.above
    centres = _score(below + marginal.masses / 2, above + marginal.masses / 2)
    boundaries = _score(np.r_[below, 1 - above[-1]], np.r_[1 - below[0], above])
    edges = np.r_[boundaries[:-1][heaped], boundaries[1:][heaped]]
    steps = np.linspace(centres[0], centres[-1], 1 + int(np.clip(np.cbrt(marginal.rows.sum()), 2, MOST_INTERVALS)))
    chosen = np.unique(np.abs(centres - steps[:, None]).argmin(1))
    crowded = (np.abs(centres[chosen, None] - edges) < (steps[1] - steps[0]) / 3).any(1)
    chosen = chosen[~heaped[chosen] & (~crowded | np.isin(chosen, [0, len(values) - 1]))]
    scores, at = np.r_[centres[chosen], edges], np.r_[values[chosen], np.tile(values[heaped], 2)]
    order = np.lexsort([scores, at])
    order = order[np.isfinite(scores[order])]
    return np.maximum.accumulate(scores[order]), at[order]


def _rounded(values: np.ndarray, heaps: np.ndarray, bounds: list[float | None]) -> np.ndarray:
    """Knots are single rows' responses. Each is rounded by at most a twentieth of the way to its nearest neighbour."""
    stops = np.unique([*values, *(bound for bound in bounds if bound is not None)])
    gaps = np.minimum(np.diff(stops, prepend=-np.inf), np.diff(stops, append=np.inf))[stops.searchsorted(values)]
    return np.where(np.isin(values, heaps), values, [*map(disclosure.rounded, values, gaps)])


def _score(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """From the smaller tail, which keeps its precision."""
    return np.where(below < above, special.ndtri(below), -special.ndtri(above))


def _approaching(scores: np.ndarray, values: np.ndarray, bound: float) -> tuple[np.ndarray, np.ndarray]:
    """With knots in front that fall geometrically towards a bound, and reach it where next to no mass is left."""
    distance = values[0] - bound
    slope = (values[1] - values[0]) / (scores[1] - scores[0]) if scores[1] > scores[0] else 0.0
    rate = min(slope / distance, STEEPEST) or 1.0
    beyond = np.r_[APPROACH[-1] + max(1 / rate, APPROACH[-1]), APPROACH[::-1]]
    nearer = np.r_[bound, bound + distance * np.exp(-rate * APPROACH[::-1])]
    return np.r_[scores[0] - beyond, scores], np.r_[nearer, values]
