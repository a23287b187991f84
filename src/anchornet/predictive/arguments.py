"""Check what a user passes to a Predictive, and give one value a row."""

from typing import Any

import numpy as np
import pandas as pd

from anchornet.data import labels
from anchornet.errors import InputError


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


def censoring(event: Any, censored: Any, y: np.ndarray) -> np.ndarray | None:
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
