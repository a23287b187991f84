"""A number or a date as inputs."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from anchornet.data import disclosure, labels
from anchornet.data.columns import days, numbers
from anchornet.errors import DETAIL, Notes, Revealing
from anchornet.features.blocks.block import STAND_INS, Column, Encoded, Remark, TermBlock, typical
from anchornet.features.ranges import MANY_VALUES, Range, range_of_rows, range_of_values
from anchornet.features.rows import MISSING_NOW
from anchornet.spec.formula import Term

CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}
LARGEST = 1e290  # sums of larger values could overflow
MARK = 2.0  # of a missing value: as high as a level's indicator
MANY_GAPS = 40  # from which a fit has learnt both the mean and the wider spread of rows that lack a value
MARGIN = 0.05  # of the training range: a value further outside it is an extrapolation
UNBENT = 2.0  # widths of the usual range, beyond each of its ends, before squashing starts
ABSURD = 1e3  # widths beyond which a value is taken as a mistake, and treated as missing
ABSURD_IF_STRAIGHT = 1e8  # the same without squashing: its square would round the other rows out of a float64 sum
DWARFED = 100.0  # a network cannot see differences in so small a part of an input's range
DECISIVE = 0.9  # of a column's variance: outliers that hold more of it decide its slope


@dataclass(frozen=True)
class NumberBlock(TermBlock):
    """Kept as it is within `unbent` and squashed beyond, then scaled and centred. Outside `credible` it is missing.

    Dates also get a sine and cosine for each of `cycles`. If any value was missing in training, a last column marks it.
    """

    date: bool
    unbent: list[float] | None  # None: nothing is squashed
    credible: list[float]
    least: float
    most: float
    centre: float
    scale: float
    cycles: list[str]
    means: list[float]  # of the columns after the first
    marked: bool
    typical: list[float]  # empty in files of format 1, which predict a missing value as if it were the mean
    gaps: int = MANY_GAPS  # training rows that are marked, up to so many

    @property
    def names(self) -> list[str]:
        waves = [f"{self.term.name} ({wave} of {cycle})" for cycle in self.cycles for wave in ("sine", "cosine")]
        marks = [f"{self.term.name} {labels.MISSING}"] if self.marked else []
        return [self.term.name, *waves, *marks]

    @property
    def numeric(self) -> list[int]:
        return [0]

    @property
    def averages(self) -> bool:
        """Whether a gap is averaged over stand-ins."""
        return bool(self.typical) and (not self.marked or self.gaps < MANY_GAPS)

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        return (days if self.date else numbers)(self.term.evaluate(frame))

    def columns(self, raw: np.ndarray) -> np.ndarray:
        missing = self.lacks(raw)
        first = np.where(missing, 0.0, (self._squashed(raw) - self.centre) / self.scale)
        return np.column_stack([first, self._extras(raw) - self.means])

    def encode(self, frame: pd.DataFrame) -> Encoded:
        raw = self.read(frame)
        untrained = self.lacks(raw) & ~np.isnan(raw) if self.marked else self.lacks(raw)
        outside = untrained | beyond(raw, self.least, self.most)
        averaged = self.lacks(raw) & self.averages
        text = f"{self.term.name!r} is missing or absurd in {untrained.sum():,} row(s)"
        remarks = [Remark(text, untrained)] if untrained.any() else []
        return Encoded(self.columns(raw), outside, np.where(averaged, MISSING_NOW, 0), remarks)

    def stand_ins(self, *, unseen: bool) -> np.ndarray:
        """A marked gap keeps its mark, and so the mean that training showed for it. That mean is unsure by one in
        `gaps` of the values' variance, and the more gaps there were, the more of that variance the fit has itself.
        """
        columns = self.columns(np.resize(self.typical, STAND_INS))
        columns -= columns.mean(0)
        if not self.marked:
            return columns
        share = (1 + 1 / self.gaps) * (1 - self.gaps / MANY_GAPS) ** 2
        return self.columns(np.full(1, np.nan)) + share**0.5 * columns

    def contrasts(self) -> dict[str, np.ndarray]:
        steps = [1 / self.scale, *[1.0] * (2 * len(self.cycles)), MARK]
        return dict(zip(self.names, np.diag(steps[: len(self.names)]), strict=True))

    @property
    def baseline(self) -> np.ndarray:
        """Zero; or for a date, its average."""
        return np.r_[0.0 if self.date else -self.centre / self.scale, -np.array(self.means)]

    def lacks(self, raw: np.ndarray) -> np.ndarray:
        return ~((raw > self.credible[0]) & (raw < self.credible[1]))

    def _squashed(self, raw: np.ndarray) -> np.ndarray:
        raw = raw.clip(self.credible[0], self.credible[1])
        if self.unbent is None:
            return raw
        low, high = self.unbent
        width, inside = (high - low) / (1 + 2 * UNBENT), raw.clip(low, high)
        return inside + width * np.tanh((raw - inside) / width) if width else inside

    def _extras(self, raw: np.ndarray) -> np.ndarray:
        missing = self.lacks(raw)
        turns = 2 * np.pi * np.where(missing, 0.0, raw)
        waves = (wave(turns / CYCLES[cycle]) for cycle in self.cycles for wave in (np.sin, np.cos))
        columns = [np.where(missing, 0.0, wave) for wave in waves]
        if self.marked:
            columns.append(np.where(missing, MARK, 0.0))
        return np.array(columns).reshape(len(columns), len(raw)).T

    @classmethod
    def takes(cls, column: Column) -> bool:
        return column.kind in ("number", "date")

    @classmethod
    def learn(cls, column: Column) -> "NumberBlock | None":
        (term, frame, weight, notes, tails, *_), date = column, column.kind == "date"
        raw = (days if date else numbers)(term.evaluate(frame))
        finite = np.abs(raw) < LARGEST
        found = np.unique(raw[finite])
        if len(found) == 0 or (len(found) == 1 and finite.all()):
            return None
        usual = range_of_rows(raw[finite], weight[finite])
        has_outliers = usual.widened(UNBENT).excludes(found).any()
        straight = tails == "straight" or (tails == "guarded" and not has_outliers)
        credible = usual.widened(ABSURD_IF_STRAIGHT if straight else ABSURD + UNBENT)
        unbent = None if straight else _finest(term, found, usual, notes).widened(UNBENT)
        known = finite & ~credible.excludes(raw)
        least, most = disclosure.outer_range(raw[known])
        if (smallest := raw[known].min()) > 0:  # its order of magnitude stays, so that smaller units show
            least = max(least, min(10.0 ** math.floor(math.log10(smallest)), float(smallest)))
        bare = cls(
            source=term.source,
            date=date,
            unbent=unbent and list(unbent),
            credible=np.clip(credible, -LARGEST, LARGEST).tolist(),
            least=least,
            most=most,
            centre=0.0,
            scale=1.0,
            cycles=_cycles(found, float(np.ptp(raw[known]))) if date else [],
            means=[],
            marked=not known.all(),
            gaps=min(int((~known).sum()), MANY_GAPS),
            typical=typical(disclosure.microaggregated(raw[known], weight[known]), weight[known]),
        )
        centre, scale = _centre_and_scale(bare._squashed(raw[known]), weight[known], usual)
        means = np.average(bare._extras(raw), axis=0, weights=weight).tolist()
        item = replace(bare, centre=centre, scale=scale, means=means)
        item.describe(raw, weight, usual.widened(UNBENT).excludes(raw) & known, notes)
        return item

    def describe(self, raw: np.ndarray, weight: np.ndarray, far: np.ndarray, notes: Notes) -> None:
        name, absurd = self.term.name, self.lacks(raw) & ~np.isnan(raw)
        if np.isnan(raw).any():
            notes.note(f"{name!r} has {np.isnan(raw).sum():,} missing value(s), imputed by the mean and marked.")
        if absurd.any():
            text = (
                f"{name!r} has {absurd.sum():,} infinite or absurdly distant value(s){DETAIL}, which were treated as "
                "missing."
            )
            notes.warn(Revealing.of(text, f", such as {raw[absurd][0]:g}"))
        if not far.any():
            return
        if self.unbent is not None:
            notes.note(f"{name!r} has {far.sum():,} far-out value(s), pulled in towards the rest.")
            return
        squares = weight * self.columns(raw)[:, 0] ** 2
        if squares[far].sum() > DECISIVE * squares.sum():
            text = (
                f"{far.sum():,} row(s) decide the slope of {name!r}{DETAIL}. Mend them if they are mistakes, or fit "
                "the column's logarithm."
            )
            notes.warn(Revealing.of(text, f", with values as far out as {raw[squares.argmax()]:g}"))


def widened(least: float, most: float) -> tuple[float, float]:
    """The ends beyond which a value is an extrapolation. Half of a positive least is one, however wide the range."""
    margin = MARGIN * (most - least)
    return max(least - margin, least / 2) if least > 0 else least - margin, most + margin


def beyond(values: np.ndarray, least: float, most: float) -> np.ndarray:
    low, high = widened(least, most)
    return (values < low) | (values > high)


def _finest(term: Term, found: np.ndarray, usual: Range, notes: Notes) -> Range:
    """The range that a network should resolve: that of the rows, unless one far heap would flatten all the rest."""
    own = range_of_values(found)
    if len(found) < MANY_VALUES or usual.width <= DWARFED * own.width:
        return usual
    far = usual.high if usual.high - own.high > own.low - usual.low else usual.low
    text = (
        f"{term.name!r} has rows{DETAIL} far from its other values. They count as lying just beyond those. If "
        "that is a code for a missing value, empty those cells."
    )
    notes.note(Revealing.of(text, f" at {far:g},"))
    return own


def _centre_and_scale(values: np.ndarray, weight: np.ndarray, usual: Range) -> tuple[float, float]:
    """The mean and the sd, worked relative to the usual range so that neither cancels nor overflows."""
    start = float(np.median(values))
    centre = start + float(np.average(values - start, weights=weight))
    scale = usual.width * float(np.sqrt(np.average(((values - centre) / usual.width) ** 2, weights=weight)))
    return centre, scale or 1.0


def _cycles(found: np.ndarray, span: float) -> list[str]:
    """Those that the dates run through twice, at more than two phases."""
    return [
        cycle
        for cycle, period in CYCLES.items()
        if span >= 2 * period and len(np.unique(np.round(found % period, 6))) > 2
    ]
