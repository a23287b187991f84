"""One spelling for each level, group or class, however a table stores it."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from anchornet.errors import InputError

MISSING = "(missing)"
ABSENT, UNSEEN = -1, -2
INTERVAL = 2  # as a code of censoring
NO_SIDE = 9
_TRUTH = {"True": "1", "False": "0"}
_EVENT = {"1": 0, "yes": 0, "0": 1, "no": 1, "censored": 1, "censor": 1, "none": 1}
_CENSORED = {"none": 0, "0": 0, "left": -1, "-1": -1, "right": 1, "1": 1}
_PLAIN_NUMBER = re.compile(r"[+-]?(0|[1-9]\d{0,14})(\.\d+)?")
_STAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d.*")


def key(value: Any) -> str:
    """The text by which a label is matched. 1, 1.0 and " 1" agree, as do True and "TRUE"; "1.1" and "1.10" do not."""
    if isinstance(value, float | np.floating):
        return str(int(value)) if float(value).is_integer() else str(value)
    text = unicodedata.normalize("NFC", " ".join(str(value).split()))  # whatever looks alike, such as a no-break space
    return text.capitalize() if text.lower() in ("true", "false") else text


def value_key(value: Any) -> str:
    """As `key`, but text that spells a number or a truth value stands for that number."""
    text = key(value)
    if _PLAIN_NUMBER.fullmatch(text):
        whole, _, fraction = text.lstrip("+").partition(".")
        return f"{whole}.{fraction}".rstrip("0").rstrip(".")
    return _TRUTH.get(text, text)


def codes(values: Any, labels: Sequence[Any]) -> np.ndarray:
    """The position of each value among the labels; ABSENT where it is missing and UNSEEN where it is not among them."""
    values = _widened(values) if isinstance(values, pd.Series) else np.asarray(values, dtype=object)
    positions, distinct = pd.factorize(values)
    by_key = {key(label): position for position, label in enumerate(labels)}
    as_typed = {label: position for position, label in enumerate(labels) if isinstance(label, str)}
    by_value: dict[str, list[int]] = {}
    for position, label in enumerate(labels):
        by_value.setdefault(value_key(label), []).append(position)

    def find(value: Any) -> int:
        if value in as_typed:  # older model files keep apart some labels that now share a key
            return as_typed[value]
        equal = by_value.get(value_key(value), [])
        spelt = [labels[position] for position in equal if _is_spelt(labels[position])]
        if len(spelt) > 1 and not _is_spelt(value):
            raise InputError(
                f"The number {key(value)} could be the label {spelt[0]!r} or {spelt[1]!r}. Give that column as text."
            )
        if key(value) in by_key:
            return by_key[key(value)]
        two_spellings = _is_spelt(value) and bool(spelt)
        return equal[0] if len(equal) == 1 and not two_spellings else UNSEEN

    return np.array([*map(find, distinct), ABSENT], dtype=np.int64)[positions]


def _is_spelt(label: Any) -> bool:
    """Whether the label's spelling is its identity. A number or a truth value has many spellings."""
    return isinstance(label, str) and key(label) not in _TRUTH


def spells_number(label: Any) -> bool:
    return isinstance(label, str) and bool(_PLAIN_NUMBER.fullmatch(label))


def lookalikes(labels: Sequence[Any]) -> list[list[Any]]:
    """The sets of labels that differ only in their case, or in how they write one number."""
    sets: dict[str, list[Any]] = {}
    for label in labels:
        sets.setdefault(value_key(label).casefold(), []).append(label)
    return [alike for alike in sets.values() if len(alike) > 1]


def censoring(values: Any, *, as_event: bool) -> np.ndarray:
    """-1, 0 or 1 for left-censored, observed and right-censored; NO_SIDE for a value that says none of these."""
    meanings = _EVENT if as_event else _CENSORED
    positions, found = pd.factorize(values)
    sides = [meanings.get(value_key(value).lower(), NO_SIDE) for value in found]
    return np.array([*sides, NO_SIDE], np.int8)[positions]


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
    return unicodedata.normalize("NFC", str(value).strip())
