"""Looks at the columns that end in a note: identifiers, duplicates and leaks."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from anchornet.data.columns import days, kind_of, numbers
from anchornet.features.blocks.block import Block
from anchornet.features.blocks.levels import LevelBlock
from anchornet.features.blocks.products import ProductBlock
from anchornet.features.clock import CalendarBlock

MOST_COPIES = 10  # a value that recurs more often than this is a level, even if its rows are all alike
# The share of the target's variance that a leak leaves unexplained. An honest column can leave little of a number's.
LEAKED_LABELS, LEAKED_RANKS = 0.03, 0.004
_ID_NAME = re.compile(r"(.*[_ .])?(id|index|idx)|row.?(names?|num(ber)?)?|unnamed: \d+|__index_level_\d+__", re.I)


def identifiers(frame: pd.DataFrame, names: Sequence[str], others: Sequence[str]) -> list[str]:
    """Those of `names` that count or name the rows. Copies of a row, judged with the columns `others`, count once."""
    candidates = [name for name in names if kind_of(frame[name]) != "date"]
    candidates = [name for name in candidates if frame[name].nunique() >= len(frame) / MOST_COPIES]
    if not candidates:
        return []
    distinct = frame[~frame.duplicated([*names, *others])]
    return [name for name in candidates if _is_identifier(distinct[name])]


def _is_identifier(values: pd.Series) -> bool:
    """A row counter, or text that is different in nearly every row."""
    rows, kind = len(values), kind_of(values)
    if rows < 10 or values.nunique() < (rows if kind == "number" else 0.95 * rows):
        return False
    if kind == "category":
        return True
    found = numbers(values)
    if not np.isfinite(found).all() or (found % 1).any():
        return False
    # Rows may have been shuffled or some dropped since they were numbered, but hardly both without a telling name.
    dense = found.min() in (0, 1) and found.max() <= rows
    rising = (np.diff(found) > 0).all() and found[0] >= 0 and found[-1] <= 2 * rows
    return bool(dense or rising or _ID_NAME.fullmatch(str(values.name)))


def trends(frame: pd.DataFrame, names: Sequence[str], time: np.ndarray) -> list[str]:
    """Those of `names` that never fall as time passes, such as the year. A switch with two values is no trend."""
    order, found = np.argsort(time, kind="stable")[: np.isfinite(time).sum()], []
    for name in names:
        if (kind := kind_of(frame[name])) != "category" and frame[name].nunique() > 2:
            values = (days if kind == "date" else numbers)(frame[name])[order]
            steps = np.diff(values)
            if (steps >= 0).all() and not steps[np.diff(time[order]) == 0].any():
                found.append(name)
    return found


def duplicates(x: np.ndarray, names: Sequence[str]) -> list[str]:
    seen: dict[bytes, str] = {}
    notes = []
    for name, values in zip(names, x.T, strict=True):
        first = seen.setdefault((np.round(values, 4) + 0.0).tobytes(), name)
        if first != name:
            notes.append(f"{name!r} duplicates {first!r}, so the two share their effect.")
    return notes


def collinear(x: np.ndarray, inputs: Sequence[Block], spans: Sequence[range]) -> list[str]:
    """Name the columns that take part in an exact linear relation, beyond that among one factor's indicators."""
    plain = ((item, span) for item, span in zip(inputs, spans, strict=True) if not isinstance(item, ProductBlock))
    owners = [(item.term.name, index) for item, span in plain for index in span[_spare(item) :]]
    if not 1 < len(owners) < min(len(x), 1_000):
        return []
    kept = x[:, [index for _, index in owners]].astype(float)
    kept = (kept - kept.mean(0)) / (kept.std(0) + 1e-12)
    values, vectors = np.linalg.eigh(kept.T @ kept / len(x))
    involved = (vectors[:, values < 1e-9] ** 2).sum(1) > 1e-4
    names = list(dict.fromkeys(name for (name, _), inside in zip(owners, involved, strict=True) if inside))
    return [f"Collinear columns, which share their effects: {', '.join(map(repr, names))}."] if len(names) > 1 else []


def _spare(item: Block) -> int:
    """How many of its columns follow from its others."""
    if isinstance(item, CalendarBlock):
        return 1 if item.weekdays else 0
    return 1 if isinstance(item, LevelBlock) and len(item.levels) > 2 else 0


def leaks(inputs: Sequence[Block], frame: pd.DataFrame, target: np.ndarray, name: str, *, labels: bool) -> list[str]:
    """Name each column whose bins alone predict the target almost perfectly, leaving one row out at a time."""
    if len(frame) < 50:
        return []
    scores = (
        np.eye(int(target.max()) + 1)[target.astype(int)] if labels else pd.Series(target).rank().to_numpy()[:, None]
    )
    scores, unexplained = scores - scores.mean(0), LEAKED_LABELS if labels else LEAKED_RANKS

    def tells(bins: np.ndarray) -> bool:
        bins = np.unique(bins, return_inverse=True)[1]
        sums = np.column_stack([np.bincount(bins, score) for score in scores.T])
        others = (sums[bins] - scores) / np.maximum(np.bincount(bins)[bins] - 1, 1)[:, None]
        return bool(((scores - others) ** 2).sum() < unexplained * (scores**2).sum())

    notes = []
    for item in inputs:
        values = item.read(frame)
        if isinstance(item, LevelBlock):
            missing = item.term.evaluate(frame).isna().to_numpy()
        else:
            missing = np.isnan(values)
            ranks = pd.Series(values).rank(pct=True).to_numpy()
            values = np.where(missing, -1, np.ceil(ranks * min(len(frame) // 4, 200)))
        cause = None
        if tells(missing):
            cause = f"Whether {item.term.name!r} is missing"
        elif tells(values):
            cause = repr(item.term.name)
        if cause:
            notes.append(f"{cause} almost determines {name!r}. If it is not known beforehand it is a leak: remove it.")
    return notes
