"""Check what a user passes to a Predictive, and give one value a row."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from anchornet.data import intervals, labels
from anchornet.errors import InputError, unknown
from anchornet.families import Family
from anchornet.families.causes import Causes


def per_row(name: str, values: Any, rows: int) -> np.ndarray:
    """Values are matched to rows by position, never by a Series's index."""
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.shape not in ((), (rows,), (rows, 1)):
        raise InputError(f"{name} must be one value, or one for each of the {rows:,} rows, not of shape {array.shape}.")
    return np.broadcast_to(array.reshape(-1), rows)


def numbers(name: str, values: Any, rows: int) -> np.ndarray:
    array = per_row(name, values, rows)
    try:
        return np.where(pd.isna(array), np.nan, array).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}.") from error


def row_levels(values: Any, rows: int) -> np.ndarray:
    """A plain list would be paired with the rows whenever it happened to be as long."""
    if isinstance(values, list | tuple) or (np.ndim(values) == 1 and len(values) != rows):
        raise InputError(
            f"q must be one value, or an array with one for each of the {rows:,} rows. For several levels in every "
            "row, use quantiles(levels)."
        )
    return levels(values, rows)


def levels(values: Any, rows: int) -> np.ndarray:
    q = numbers("q", values, rows)
    if (bad := ~((q > 0) & (q < 1))).any():
        raise InputError(f"q must be above 0 and below 1, not {q[bad][0]:g}.")
    return q


def class_codes(values: Any, classes: list, rows: int) -> np.ndarray:
    """The position of each label among the classes; NaN where it is missing."""
    array = per_row("y", values, rows)
    codes = labels.codes(array, classes)
    _refuse("y", array, codes == labels.UNSEEN, "one of the classes seen in training")
    return np.where(codes < 0, np.nan, codes)


def cause_code(cause: Any, family: Family) -> int:
    if not isinstance(family, Causes) or len(family.causes) < 2:
        raise InputError("An incidence is for a fit whose event= has several causes. With one cause, use cdf.")
    if np.ndim(cause) or (code := int(labels.codes([cause], family.causes)[0])) < 0:
        raise unknown("cause", cause, family.causes)
    return code


def events(values: Any, causes: list, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """As true or false, and as the position of each one's cause."""
    array = per_row("event", values, rows)
    codes, lost = labels.codes(array, causes), labels.censoring(array, as_event=True) == 1
    _refuse("event", array, (codes == labels.UNSEEN) & ~lost, "0 or one of the causes seen in training")
    return np.where(codes >= 0, 1, np.where(lost, 0, np.nan)), codes


class Seen(NamedTuple):
    """What is known of each row's y, as in a `Rows`."""

    y: np.ndarray  # numbers, or the codes of classes
    censored: np.ndarray | None = None
    upper: np.ndarray | None = None
    entry: np.ndarray | None = None

    @classmethod
    def of(cls, y: Tensor, *others: Tensor | None) -> "Seen":
        return cls(y.cpu().double().numpy(), *(None if own is None else own.cpu().numpy() for own in others))


def seen(y: np.ndarray, event: Any, censored: Any, upper: Any, entry: Any) -> Seen:
    sides, ends, starts = _censoring(event, censored, y), None, None
    if upper is not None:
        y, sides, ends = intervals.read(y, numbers("upper", upper, len(y)), sides, name="upper")
    if entry is not None:
        starts = intervals.entries(numbers("entry", entry, len(y)), y, sides, name="entry")
    return Seen(y, sides, ends, starts)


def grid(name: str, values: Any) -> np.ndarray:
    found = numbers(name, np.ravel(values), np.size(values))
    if np.isnan(found).any():
        raise InputError(f"{name} must not have a missing value.")
    return found


def _censoring(event: Any, censored: Any, y: np.ndarray) -> np.ndarray | None:
    """-1, 0 or 1 for left-censored, observed and right-censored rows. Rows without a y need not say."""
    if event is None and censored is None:
        return None
    if event is not None and censored is not None:
        raise InputError("Give event or censored, not both.")
    if event is None:
        name, wanted, array = "censored", "none, left or right", per_row("censored", censored, len(y))
    else:
        name, wanted, array = "event", "true or false", per_row("event", event, len(y))
    sides = labels.censoring(array, as_event=event is not None)
    _refuse(name, array, (sides == labels.NO_SIDE) & ~np.isnan(y), wanted)
    return np.where(sides == labels.NO_SIDE, 0, sides)


def _refuse(name: str, values: np.ndarray, bad: np.ndarray, wanted: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise InputError(f"{name} has {labels.key(values[row])!r} in row {row + 1}, where it needs {wanted}.")
