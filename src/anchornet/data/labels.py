"""One spelling for each level, group or class, however a table stores it."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

MISSING = "(missing)"
_PLAIN_NUMBER = re.compile(r"[+-]?(0|[1-9]\d{0,14})(\.\d+)?")
_STAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d.*")


def key(value: Any) -> str:
    """The text by which a label is matched: 1, 1.0 and " 1" agree, as do True and "TRUE"; "007" stays as it is."""
    if isinstance(value, float | np.floating):
        return str(int(value)) if float(value).is_integer() else str(value)
    text = " ".join(str(value).split())  # a no-break space looks like any other
    if _PLAIN_NUMBER.fullmatch(text):
        whole, _, fraction = text.lstrip("+").partition(".")
        return f"{whole}.{fraction}".rstrip("0").rstrip(".")
    return text.capitalize() if text.lower() in ("true", "false") else text


def codes(values: Any, labels: Sequence[Any]) -> np.ndarray:
    """The position of each value among the labels; -1 where it is missing and -2 where it is not among them."""
    values = _widened(values) if isinstance(values, pd.Series) else np.asarray(values, dtype=object)
    positions, distinct = pd.factorize(values)
    index = {key(label): position for position, label in enumerate(labels)}
    return np.array([*(index.get(key(value), -2) for value in distinct), -1], dtype=np.int64)[positions]


def distinct(values: pd.Series) -> list[Any]:
    """The labels that occur, as JSON values: in a categorical's own order, else numbers by size and text by letter."""
    present = _widened(values).dropna().unique()
    ordered = isinstance(values.dtype, pd.CategoricalDtype)
    found = {key(value): plain(value) for value in (present.sort_values() if ordered else present)}
    if ordered:
        return list(found.values())
    return sorted(found.values(), key=lambda value: (isinstance(value, str), value))


def _widened(values: pd.Series) -> pd.Series:
    """Narrow floats by their spelling, so that 0.1 is one label in every precision."""
    if values.dtype not in (np.float16, np.float32):
        return values
    return pd.Series(values.to_numpy().astype(str).astype(float))


def has_words(labels: Sequence[Any]) -> bool:
    """Whether any label is text, other than that of a missing value or a date."""
    return any(isinstance(label, str) and label != MISSING and not _STAMP.fullmatch(label) for label in labels)


def plain(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, float | np.floating) and np.isfinite(value):
        return int(value) if float(value).is_integer() else float(key(value))
    return str(value).strip()
