"""Looks at the columns that end in a note: identifiers, counts of the time, duplicates and leaks."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from anchornet.data.columns import days, kind_of, numbers
from anchornet.features.blocks.block import Block
from anchornet.features.blocks.calendar import CalendarBlock
from anchornet.features.blocks.levels import LevelBlock
from anchornet.features.blocks.products import ProductBlock

MOST_COPIES = 10  # a value that recurs more often than this is a level, even if its rows are all alike
# The share of the target's variance that a leak leaves unexplained. An honest column can leave little of a number's.
LEAKED_LABELS, LEAKED_RANKS = 0.03, 0.004
_ID_NAME = re.compile(r"(.*[_ .])?(id|index|idx)|row.?(names?|num(ber)?)?|unnamed: \d+|__index_level_\d+__", re.I)
_NUMBERING = re.compile(r"X|(?i:(.*[_ .])?(no|nr|key)|obs|case|serial)")  # what a row counter is called. X is R's
STRAIGHT = 0.999  # the correlation with time from which a column tells nothing else
UNEVEN = 1.25  # times the shortest stretch between two steps, that the longest may be. Months differ by a tenth
CHANCE = 1e-4  # that the response seems to follow a counter which it does not
OTHER_COLUMNS = 50  # that are allowed for in that test


def identifiers(frame: pd.DataFrame, names: Sequence[str], others: Sequence[str], y: np.ndarray) -> list[str]:
    """Those of `names` that count or name the rows. Copies of a row, judged with the columns `others`, count once."""
    candidates = [name for name in names if kind_of(frame[name]) != "date"]
    candidates = [name for name in candidates if frame[name].nunique() >= len(frame) / MOST_COPIES]
    if not candidates:
        return []
    distinct = frame[~frame.duplicated([*names, *others])]
    found = [name for name in candidates if _is_identifier(distinct[name])]
    rest = frame[[name for name in names if name not in found][:OTHER_COLUMNS]]
    return [name for name in found if not _measures(frame[name], rest, y)]


def _measures(counter: pd.Series, rest: pd.DataFrame, y: np.ndarray) -> bool:
    """Whether it counts something that the response follows, such as cycles of wear.

    In a table that is sorted by the response or by another column, a mere row number would seem to.
    """
    if kind_of(counter) != "number" or any(own.fullmatch(str(counter.name)) for own in (_ID_NAME, _NUMBERING)):
        return False
    order = numbers(counter).argsort(kind="stable")
    order = order[~np.isnan(y[order])]
    columns = [*(rest[name].iloc[order] for name in rest), pd.Series(y[order])]
    if len(order) < len(columns) + 20 or any(map(_is_sorted, columns)):
        return False
    *ranks, target = (_ranks(own) for own in columns if kind_of(own) != "category")
    errors = []
    for degree in (0, 3):
        x = np.column_stack([*ranks, np.vander(np.linspace(-1, 1, len(order)), degree + 1)])
        errors.append(np.square(target - x @ np.linalg.lstsq(x, target)[0]).sum())
    freedom = len(order) - x.shape[1]
    return bool(errors[1] < errors[0] * special.betaincinv(freedom / 2, 3 / 2, CHANCE))  # the F test of the cubic


def _ranks(values: pd.Series) -> np.ndarray:
    return pd.Series((days if kind_of(values) == "date" else numbers)(values)).rank(pct=True).fillna(0.5).to_numpy()


def _is_sorted(values: pd.Series) -> bool:
    if kind_of(values) == "category":
        codes = pd.factorize(values)[0]
        return 0 < codes.max() < len(codes) / 2 and bool((np.diff(codes) >= 0).all())
    steps = np.diff(_ranks(values.dropna()))
    return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))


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
    """Those of `names` that only count the time, such as the year. A price that rises now and then does not."""
    order, found = np.argsort(time, kind="stable")[: np.isfinite(time).sum()], []
    for name in names:
        if (kind := kind_of(frame[name])) != "category" and frame[name].nunique() > 2:
            values = (days if kind == "date" else numbers)(frame[name])[order]
            steps = np.diff(values)
            if (steps >= 0).all() and not steps[np.diff(time[order]) == 0].any() and _keeps_time(values, time[order]):
                found.append(name)
    return found


def _keeps_time(values: np.ndarray, time: np.ndarray) -> bool:
    """Whether it is a straight line in the time, or steps at even intervals, as a year does and 202401."""
    (changes,), line = np.nonzero(np.diff(values)), np.corrcoef(values, time)[0, 1]
    steps, stretches = np.diff(values)[changes], np.diff(time[changes + 1])
    longest = np.diff(np.r_[time[0], time[changes + 1], time[-1]]).max()
    even = longest <= UNEVEN * stretches.min() and (len(changes) > 3 or np.ptp(steps) == 0)
    return bool(line > STRAIGHT or even)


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
