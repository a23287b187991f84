"""The column of `time=`: the grid of its times, and where each row stands in the training span."""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from anchornet.data import periods
from anchornet.data.columns import Text, days, kind_of, numbers
from anchornet.errors import InputError
from anchornet.features import spacing
from anchornet.features.blocks.numbers import CYCLES
from anchornet.features.spacing import MONTH, month_of
from anchornet.spec.formula import Term, parse_term
from anchornet.spec.outcome import refuse

FEWEST_TIMES = 10
MOST_SPANS = 1e6  # of training, by which a new time may lie outside it
# So few times, at each end, are strays if they lie further from the rest than its span and so many of its widest gaps.
STRAY_TIMES, STRAY_GAPS = 3, 10
STATE_HARMONICS = {"year": 26, "week": 3, "day": 12}  # which give each week, day and hour a value of its own


class Cycle(NamedTuple):
    """A season that each series may have of its own."""

    period: float  # in training spans
    harmonics: int
    lacks_sine: bool  # whether the last harmonic turns at every step, so that its sine is always 0


@dataclass(frozen=True)
class Clock:
    """Dates count in days. Months are all of one length, and days follow the local clock. Shorter steps count the time
    that has passed, so that a change of the clocks neither repeats an hour nor skips one.
    """

    source: str
    date: bool
    first: float
    last: float
    step: float = 0.0  # of the grid on which the times lie; 0 where there is none
    months: int = 0  # in a step. Any date within one stands for it
    month_ends: bool = False  # whether a step is dated by its end
    latest: float = 0.0  # the last date, in days by the local clock
    open: list[bool] = field(default_factory=list)  # the steps of a week, or a day, that had rows, where some never did
    period: int = 0  # the steps in a season that numbers were found to have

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
        found = self._counted(values) if self.date else numbers(values)
        refuse(values.name, values, ~(np.isfinite(found) | gaps), "a time")
        return found

    @property
    def is_local(self) -> bool:
        return self.date and self.step >= 1

    def _counted(self, values: pd.Series) -> np.ndarray:
        if not self.is_local:
            return instants(values)
        local = days(pd.Series(_stamps(values)))
        return self.of_month(month_of(local)) if self.months else local

    def of_month(self, month: Any) -> Any:
        """The time of the step that holds each month since 1970, in an array or a tensor."""
        past = (month - round(self.last / MONTH)) % self.months
        return MONTH * (month + ((self.months - past) % self.months if self.month_ends else -past))

    @property
    def season(self) -> int:
        """The steps in the cycle that a seasonal naive forecast repeats."""
        steps = self.cycles[0].period * self.span / self.step if self.cycles and self.step else 1.0
        return round(steps)

    @property
    def cycles(self) -> list[Cycle]:
        """Those that the times run through, the shortest first. The year is left to the calendar where days show."""
        step, lengths = self.step or (1 / 24 if self.date else 1.0), {self.period * self.step: STATE_HARMONICS["year"]}
        if self.date:
            names = ("year",) if step > CYCLES["week"] / 2 else ("day", "week")
            lengths = {CYCLES[name]: STATE_HARMONICS[name] for name in names}
        found = []
        for length, most in lengths.items():
            harmonics = min(most, int(length / step / 2 + 0.01))
            if harmonics and self.span >= length:
                found.append(Cycle(length / self.span, harmonics, abs(length / step - 2 * harmonics) < 1e-6))
        return found

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """As `Rows.time`."""
        time = (self.read(frame) - self.first) / self.span
        refuse(self.term.name, self.term.evaluate(frame), np.abs(time) > MOST_SPANS, "a time near those of training")
        return time

    @classmethod
    def bare(cls, term: Term, frame: pd.DataFrame) -> "Clock":
        """One that can read the column, and has no span."""
        values = term.evaluate(frame)
        kind = "date" if periods.are_periods(values) else kind_of(values)
        if kind == "category":
            raise InputError(
                f"time= takes dates or numbers, and {term.name!r} holds labels. "
                "Write them as 2024-01-15, 2024-01 or 2024 Q1."
            )
        return cls(term.source, kind == "date", 0.0, 1.0)

    @classmethod
    def learn(cls, term: Term, frame: pd.DataFrame) -> "Clock":
        bare = cls.bare(term, frame).spaced(frame)
        found = np.unique(bare.read(frame))
        if len(found) < FEWEST_TIMES:
            raise InputError(
                f"time= needs at least {FEWEST_TIMES} different times to learn a drift from, and {term.name!r} has "
                f"{len(found)}. Put it in the formula instead."
            )
        return bare

    def spaced(self, frame: pd.DataFrame) -> "Clock":
        """With the span and the grid of these rows."""
        times = np.unique(self.read(frame))
        found = replace(self, step=spacing.step_of(times, whole=1 / 86_400 if self.date else 1.0))
        if self.date and len(times):
            local = np.unique(days(self.values(frame)))
            months, month_ends = spacing.months_of(local)
            step = MONTH * months or (0.0 if (np.diff(local).round(6) % 1).any() else spacing.step_of(local, whole=1.0))
            found = replace(
                found, step=step or found.step, months=months, month_ends=month_ends, latest=float(local[-1])
            )
            found = replace(
                found, last=MONTH * float(month_of(local[-1:])[0]), open=spacing.open_steps(local, found.step)
            )
            times = np.unique(found.read(frame))
        return replace(found, first=float(times[0]), last=float(times[-1])) if len(times) else found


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
    return (
        pd.DatetimeIndex(values)
        if types.is_datetime64_any_dtype(values)
        else Text(values).dates(periods.form_of(values))
    )


def instants(values: pd.Series) -> np.ndarray:
    """Days since 1970 in UTC, or by the clock for times without a zone."""
    stamps = _stamps(values)
    return days(pd.Series(stamps if stamps.tz is None else stamps.tz_convert("UTC")))
