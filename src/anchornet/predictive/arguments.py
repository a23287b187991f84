"""Check what a user passes to a Predictive, and give one value a row."""

from typing import Any

import numpy as np
import pandas as pd

from anchornet.data import labels
from anchornet.errors import InputError

_EVENT = {"1": 0, "true": 0, "yes": 0, "0": 1, "false": 1, "no": 1}
_CENSORED = {"none": 0, "0": 0, "left": -1, "-1": -1, "right": 1, "1": 1}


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
    _refuse("y", array, codes == -2, "one of the classes seen in training")
    return np.where(codes < 0, np.nan, codes)


def censoring(event: Any, censored: Any, y: np.ndarray) -> np.ndarray | None:
    """-1, 0 or 1 for left-censored, observed and right-censored rows. Rows without a y need not say."""
    if event is None and censored is None:
        return None
    if event is not None and censored is not None:
        raise InputError("Give event or censored, not both.")
    name, meanings = ("censored", _CENSORED) if event is None else ("event", _EVENT)
    array = per_row(name, censored if event is None else event, len(y))
    positions, found = pd.factorize(array)
    codes = np.array([*(meanings.get(labels.key(value).lower(), 9) for value in found), 9])[positions]
    _refuse(name, array, (codes == 9) & ~np.isnan(y), "none, left or right" if event is None else "true or false")
    return np.where(codes == 9, 0, codes)


def _refuse(name: str, values: np.ndarray, bad: np.ndarray, wanted: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise InputError(f"{name} has {labels.key(values[row])!r} in row {row + 1}, where it needs {wanted}.")
