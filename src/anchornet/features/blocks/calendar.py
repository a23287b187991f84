"""The inputs that a column of dates gives a fit with `time=`."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from anchornet.data.columns import days
from anchornet.features.blocks.block import STAND_INS, Block, Encoded
from anchornet.features.blocks.numbers import CYCLES
from anchornet.features.clock import Clock

LEAP = 0.002  # of a cycle: two years without a leap day fall this short of two
HARMONICS = {"year": 6, "day": 6}  # enough for a season or a rush hour; networks bend them further
WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")  # from 1 January 1970


@dataclass(frozen=True)
class CalendarBlock(Block):
    """Weekdays, and waves of the day and of the year, by the local clock. It has no trend."""

    weekdays: list[int]
    waves: dict[str, int]  # how many harmonics each cycle has
    means: list[float]
    monthly: Clock | None = None  # the fit's own, where it counts in months

    @property
    def names(self) -> list[str]:
        name = self.term.name
        waves = [(cycle, count + 1) for cycle, counts in self.waves.items() for count in range(counts)]
        of_waves = [f"{name} ({wave} {count} of {cycle})" for cycle, count in waves for wave in ("sine", "cosine")]
        return [*(f"{name}[{WEEKDAYS[day]}]" for day in self.weekdays), *of_waves]

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        return self.monthly.read(frame) if self.monthly else days(self.term.evaluate(frame))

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

    @property
    def cycles(self) -> int:
        return len(self.waves) + bool(self.weekdays)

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
    def learn(cls, clock: Clock, frame: pd.DataFrame, weight: np.ndarray) -> "CalendarBlock | None":
        """Each cycle that the dates run through twice, with as many harmonics as their spacing can show."""
        raw = clock.read(frame) if clock.months else days(clock.term.evaluate(frame))
        found = np.unique(raw)
        gap, span = np.median(np.diff(found)), np.ptp(found)
        seen = [cycle for cycle, period in CYCLES.items() if span + gap >= 2 * period - LEAP * period]
        present = set((np.floor(found) % 7).astype(int).tolist()) if "week" in seen and gap < 3.5 else set()
        weekdays = sorted(present, key=lambda day: (day + 3) % 7) if len(present) > 1 else []
        counts = {own: min(most, int(CYCLES[own] / gap / 2 + 0.1)) for own, most in HARMONICS.items() if own in seen}
        bare = cls(
            clock.source,
            weekdays,
            {cycle: count for cycle, count in counts.items() if count},
            [],
            clock if clock.months else None,
        )
        return replace(bare, means=np.average(bare.columns(raw), 0, weight).tolist()) if bare.names else None
