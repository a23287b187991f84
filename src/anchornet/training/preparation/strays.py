"""Responses that may be codes for a missing value, or slips. Only the user knows, and it decides the fit."""

import re

import numpy as np

from anchornet.errors import InputError
from anchornet.features.rows import Rows

_CODE = re.compile(r"-?9+(\.9+)?|-?99+[678]|-[1-8]")  # such as 99, -999, 999.9, 9998 and -1
CODE_ROWS = 3  # that a short code must have, since one 9 among small counts may be chance
FEWEST_VALUES = 10  # beside -1 to -8, which on a short scale are scores
MOST_SLIPS = 3  # more are a kind of row, such as rare large costs
TAIL_ROWS = 20  # the next furthest, which show how heavy the tail is
LEAST_JUMP = 10.0  # times as far out as the next row: a slipped digit
# Under a tail like those rows', the log of the k-th jump is exponential with a mean of their index over k (Hill 1975).
# So many means are chance in about one table of 4,000.
SURPRISE = 12.0
UNUSUAL = 5.0  # sds of an input, beyond which it may explain a far response
REMEDY = "name a family, such as family='flexible' or 'student_t'"


def refuse(rows: Rows, positions: np.ndarray, name: str) -> None:
    """`positions` are the rows' places in the table."""
    assert rows.y is not None
    y = rows.y.numpy()
    if (coded := _coded(y)).any():
        values = " and ".join(f"{own:g}" for own in np.unique(y[coded]))
        raise InputError(
            f"{name!r} has {values}, first in row {positions[coded].min() + 1}, far from all its other values. If that "
            f"is a code for a missing value, empty those cells. If it is real, {REMEDY}."
        )
    slips = [] if rows.offset is not None else [at for at in _slips(y) if not _is_unusual(rows, at)]
    if slips:
        listed = ", ".join(f"{y[at]:g} in row {positions[at] + 1}" for at in slips)
        raise InputError(
            f"{name!r} has {listed}, far beyond all its other values. If that is a slip, mend or empty it. If it is "
            f"real, {REMEDY}."
        )


def _coded(y: np.ndarray) -> np.ndarray:
    """Which rows have a value that reads as a code, and that lies apart from the others or is alone in its sign."""
    values, counts = np.unique(y, return_counts=True)
    ends = [*range(min(MOST_SLIPS, len(values))), *range(max(len(values) - MOST_SLIPS, 0), len(values))]
    like = [at for at in ends if _CODE.fullmatch(f"{values[at]:.10g}")]
    found = []
    for at in like:
        value = values[at]
        others = np.delete(values, [own for own in like if abs(values[own]) >= 0.9 * abs(value)])  # 998 goes with 999
        if len(others) < (FEWEST_VALUES if -9 < value < 0 else 2) or (counts[at] < CODE_ROWS and abs(value) < 99):
            continue
        gap = max(others[0] - value, value - others[-1])
        if gap >= np.ptp(others) or value <= -9 < 0 <= others[0]:
            found.append(value)
    return np.isin(y, found)


def _slips(y: np.ndarray) -> list[int]:
    """The furthest rows from the median, where a jump parts them from the rest that no tail of those would make."""
    distances = np.abs(y - np.median(y))
    order = np.argsort(-distances, kind="stable")[: MOST_SLIPS + TAIL_ROWS + 1]
    if len(order) <= MOST_SLIPS + TAIL_ROWS or not distances[order[-1]]:
        return []
    jumps = -np.diff(np.log(distances[order]))
    scaled = jumps * np.arange(1, len(order))
    clear = (jumps > np.log(LEAST_JUMP)) & (scaled > SURPRISE * scaled[MOST_SLIPS:].mean())
    return order[: np.flatnonzero(clear[:MOST_SLIPS]).max(initial=-1) + 1].tolist()


def _is_unusual(rows: Rows, at: int) -> bool:
    """An indicator of a few rows is, too."""
    inputs = [own for own in (rows.x, rows.t) if own is not None]
    return any(bool((own[at] - own.mean(0)).abs().gt(UNUSUAL * own.std(0)).any()) for own in inputs)
