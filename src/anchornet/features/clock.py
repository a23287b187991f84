"""The column of `time=`: when each row stands in the training span, and its place in the calendar."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd
from pandas.api import types

from anchornet.data.columns import Text, days, kind_of, numbers
from anchornet.errors import InputError
from anchornet.features.blocks.block import STAND_INS, Block, Encoded
from anchornet.features.blocks.numbers import CYCLES
from anchornet.spec.formula import Term, parse_term
from anchornet.spec.outcome import refuse

FEWEST_TIMES = 10
LEAP = 0.002  # of a cycle: two years without a leap day fall this short of two
MOST_SPANS = 1e6  # of training, by which a new time may lie outside it
# So few times, at each end, are strays if they lie further from the rest than its span and so many of its widest gaps.
STRAY_TIMES, STRAY_GAPS = 3, 10
HARMONICS = {"year": 6, "day": 6}  # enough for a season or a rush hour; networks bend them further
WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")  # from 1 January 1970


@dataclass(frozen=True)
class Clock:
    """Dates count in days that have passed, so that a change of the clocks neither repeats an hour nor skips one."""

    source: str
    date: bool
    first: float
    last: float

    @property
    def term(self) -> Term:
        return parse_term(self.source)

    @property
    def span(self) -> float:
        return self.last - self.first

    def values(self, frame: pd.DataFrame) -> pd.Series:
        """As dates or numbers, however they were written."""
        values = self.term.evaluate(frame)
        return pd.Series(_stamps(values) if self.date else numbers(values))

    def read(self, frame: pd.DataFrame, *, gaps: bool = False) -> np.ndarray:
        """A missing time is an error, unless there may be `gaps`."""
        values = self.term.evaluate(frame)
        found = instants(values) if self.date else numbers(values)
        refuse(values.name, values, ~(np.isfinite(found) | gaps), "a time")
        return found

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """As `Rows.time`."""
        time = (self.read(frame) - self.first) / self.span
        refuse(self.term.name, self.term.evaluate(frame), np.abs(time) > MOST_SPANS, "a time near those of training")
        return time

    @classmethod
    def bare(cls, term: Term, frame: pd.DataFrame) -> "Clock":
        """One that can read the column, and has no span."""
        kind = kind_of(term.evaluate(frame))
        if kind == "category":
            raise InputError(f"time= takes dates or numbers, and {term.name!r} holds labels.")
        return cls(term.source, kind == "date", 0.0, 1.0)

    @classmethod
    def learn(cls, term: Term, frame: pd.DataFrame) -> "Clock":
        bare = cls.bare(term, frame)
        found = np.unique(bare.read(frame))
        if len(found) < FEWEST_TIMES:
            raise InputError(
                f"time= needs at least {FEWEST_TIMES} different times to learn a drift from, and {term.name!r} has "
                f"{len(found)}. Put it in the formula instead."
            )
        return replace(bare, first=float(found[0]), last=float(found[-1]))


def refuse_stray_times(clock: Clock, frame: pd.DataFrame) -> None:
    """A code for a missing date, or a slip in a year, would stretch the span on which the whole drift is measured."""
    time = clock.read(frame, gaps=True)
    found = np.unique(time[np.isfinite(time)])
    for early, late in sorted(product(range(STRAY_TIMES + 1), repeat=2), key=sum, reverse=True)[:-1]:
        rest = found[early : max(len(found) - late, 0)]
        if len(rest) < FEWEST_TIMES:
            continue
        reach = max(np.ptp(rest), STRAY_GAPS * np.diff(rest).max())
        stray = (time < rest[0] - reach) | (time > rest[-1] + reach)
        if len(np.unique(time[stray])) == early + late:
            wanted = "a time near the others. Mend it, or leave that row out"
            refuse(clock.term.name, clock.term.evaluate(frame), stray, wanted)


def _stamps(values: pd.Series) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(values) if types.is_datetime64_any_dtype(values) else Text(values).dates()


def instants(values: pd.Series) -> np.ndarray:
    """Days since 1970 in UTC, or by the clock for times without a zone."""
    stamps = _stamps(values)
    return days(pd.Series(stamps if stamps.tz is None else stamps.tz_convert("UTC")))


@dataclass(frozen=True)
class CalendarBlock(Block):
    """Weekdays, and waves of the day and of the year, by the local clock. It has no trend."""

    weekdays: list[int]
    waves: dict[str, int]  # how many harmonics each cycle has
    means: list[float]

    @property
    def names(self) -> list[str]:
        name = self.term.name
        waves = [(cycle, count + 1) for cycle, counts in self.waves.items() for count in range(counts)]
        of_waves = [f"{name} ({wave} {count} of {cycle})" for cycle, count in waves for wave in ("sine", "cosine")]
        return [*(f"{name}[{WEEKDAYS[day]}]" for day in self.weekdays), *of_waves]

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        return days(self.term.evaluate(frame))

    def columns(self, raw: np.ndarray) -> np.ndarray:
        """Before centring. Higher harmonics are lower, so that every method prefers a smooth season."""
        columns = [2.0 * (np.floor(raw) % 7 == day) for day in self.weekdays]
        for cycle, counts in self.waves.items():
            angle = 2 * np.pi * raw / CYCLES[cycle]
            columns += [wave(count * angle) / count**0.5 for count in range(1, counts + 1) for wave in (np.sin, np.cos)]
        return np.column_stack(columns)

    def encode(self, frame: pd.DataFrame) -> Encoded:
        raw = self.read(frame)
        outside = ~np.isin(np.floor(raw) % 7, self.weekdays or range(7))
        return Encoded(self.columns(raw) - self.means, outside, np.zeros(len(raw), dtype=np.int64), [])

    def without_year(self) -> "CalendarBlock":
        bare = replace(self, waves={cycle: count for cycle, count in self.waves.items() if cycle != "year"})
        return replace(bare, means=[self.means[self.names.index(name)] for name in bare.names])

    def stand_ins(self, *, unseen: bool) -> np.ndarray:
        """A time is never unknown."""
        return np.zeros((STAND_INS, len(self.means)))

    def contrasts(self) -> dict[str, np.ndarray]:
        steps, names, days = np.eye(len(self.means)), self.names, len(self.weekdays)
        against_first = {name: 2 * (step - steps[0]) for name, step in zip(names[1:days], steps[1:days], strict=True)}
        return against_first | dict(zip(names[days:], steps[days:], strict=True))

    @classmethod
    def learn(cls, term: Term, frame: pd.DataFrame, weight: np.ndarray) -> "CalendarBlock | None":
        """Each cycle that the dates run through twice, with as many harmonics as their spacing can show."""
        raw = days(term.evaluate(frame))
        found = np.unique(raw)
        gap, span = np.median(np.diff(found)), np.ptp(found)
        seen = [cycle for cycle, period in CYCLES.items() if span + gap >= 2 * period - LEAP * period]
        present = set((np.floor(found) % 7).astype(int).tolist()) if "week" in seen and gap < 3.5 else set()
        weekdays = sorted(present, key=lambda day: (day + 3) % 7) if len(present) > 1 else []
        counts = {own: min(most, int(CYCLES[own] / gap / 2 + 0.1)) for own, most in HARMONICS.items() if own in seen}
        bare = cls(term.source, weekdays, {cycle: count for cycle, count in counts.items() if count}, [])
        return replace(bare, means=np.average(bare.columns(raw), 0, weight).tolist()) if bare.names else None
