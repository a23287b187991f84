"""Upper ends and entries, as users write them."""

from typing import NamedTuple

import numpy as np

from anchornet.data.labels import INTERVAL, NO_SIDE
from anchornet.errors import InputError


class Intervals(NamedTuple):
    """As in `Rows`."""

    y: np.ndarray
    censored: np.ndarray
    upper: np.ndarray


def read(
    y: np.ndarray,
    upper: np.ndarray,
    sides: np.ndarray | None,
    *,
    name: str,
    floor: float | None = None,
    ceiling: float | None = None,
) -> Intervals:
    """The event lies in (y, upper], or at y where the two are equal. An end that is missing, infinite or at the
    family's `floor` or `ceiling` is open. Without an upper end `sides` says what y is, or else it is right-censored.
    """
    _refuse(upper < y, f"{name} is below the response", "The event must lie between the two.")
    bounded = upper < (np.inf if ceiling is None else ceiling)
    open_below = bounded & (upper != y) & (np.isnan(y) | (y == -np.inf) | (y == floor))
    if sides is None:
        sides = np.full(len(y), 1)
    else:
        clash = bounded & (upper > y) & (sides == 1)
        _refuse(clash, f"{name} has a value for a row that is marked right-censored", "Empty it, or mark the event.")
        bounded &= (upper != y) | (sides == 0) | (sides == NO_SIDE)
        sides = np.where(np.isnan(upper) | (upper == y), sides, 1)
    sides = np.select([open_below, bounded & (upper == y), bounded], [-1, 0, INTERVAL], sides).astype(np.int8)
    y = np.where(open_below, upper, y)
    return Intervals(y, sides, np.where(sides == INTERVAL, upper, y))


def entries(
    entry: np.ndarray, y: np.ndarray, sides: np.ndarray | None, *, name: str, floor: float | None = None
) -> np.ndarray:
    """A row without one, or with one at the family's `floor`, was watched from the start."""
    by_then = np.ones(len(y), dtype=bool) if sides is None else sides <= 0
    late = (entry > y) | ((entry == y) & by_then)
    _refuse(late, f"{name} is not before the response", "Measure both from the same origin, or leave that row out.")
    return np.where(entry > (-np.inf if floor is None else floor), entry, -np.inf)


def _refuse(bad: np.ndarray, problem: str, remedy: str) -> None:
    if bad.any():
        raise InputError(f"{problem}, in row {bad.argmax() + 1}. {remedy}")
