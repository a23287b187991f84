"""How one term of the formula becomes inputs of the model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from anchornet.data import labels
from anchornet.data.batches import lottery
from anchornet.data.columns import days, numbers, words
from anchornet.data.formula import Term, parse_term
from anchornet.errors import InputError

MAX_LEVELS = 1_000_000
INDICATORS = 128  # the commonest levels get one each; the others share CODE_SIZE columns of fixed random signs
CODE_SIZE = 16
WILD = 1_000.0  # a value this many robust ranges away is taken as a mistake, and treated as missing
LARGEST = 1e290  # sums of larger values could overflow
_CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}


class Encoded(NamedTuple):
    values: np.ndarray  # (rows, columns)
    outside: np.ndarray  # rows with a value unlike any in training
    remark: str = ""


@dataclass(frozen=True)
class NumberInput:
    """A number or a date: kept as it is within [low, high], squashed beyond, then scaled and centred.

    Dates also get a sine and cosine for each of `cycles`. If any value was missing in training, a last column marks it.
    """

    source: str
    date: bool
    low: float
    high: float
    least: float
    most: float
    centre: float
    scale: float
    cycles: list[str]
    means: list[float]  # of the columns after the first
    marked: bool

    @property
    def term(self) -> Term:
        return parse_term(self.source)

    @property
    def names(self) -> list[str]:
        waves = [f"{self.term.name} ({wave} of {cycle})" for cycle in self.cycles for wave in ("sine", "cosine")]
        return [self.term.name, *waves, *[f"{self.term.name} {labels.MISSING}"] * self.marked]

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        return (days if self.date else numbers)(self.term.evaluate(frame))

    def encode(self, frame: pd.DataFrame) -> Encoded:
        raw = self.read(frame)
        values, missing = _squash(raw, self.low, self.high)
        encoded = np.where(missing, 0.0, (values - self.centre) / self.scale)[:, None]
        if self.means:
            encoded = np.hstack([encoded, _extras(raw, missing, self.cycles, self.marked) - self.means])
        margin = 0.05 * (self.most - self.least)
        outside = (raw < self.least - margin) | (raw > self.most + margin)
        if self.marked or not missing.any():
            return Encoded(encoded, outside)
        remark = f"{self.term.name!r} is missing or absurd in {missing.sum():,} row(s), which get its training mean."
        return Encoded(encoded, outside | missing, remark)

    @classmethod
    def learn(cls, term: Term, date: bool, frame: pd.DataFrame, weight: np.ndarray, notes: list[str]) -> "Input | None":
        raw = (days if date else numbers)(term.evaluate(frame))
        found = np.unique(raw[np.abs(raw) < LARGEST])
        if len(found) == 0 or (len(found) == 1 and np.isfinite(raw).all()):
            return None
        # Ranks of the distinct values give a range also where most rows share one value.
        trim = max(len(found) // 100, len(found) > 2)
        inner = found[trim : len(found) - trim] if len(found) > 3 else _closest_pair(found)
        width = float(inner[-1] - inner[0]) or 1.0
        low, high = float(inner[0]) - 2 * width, float(inner[-1]) + 2 * width
        values, missing = _squash(raw, low, high)
        kept, share = values[~missing], weight[~missing]
        centre = float(inner[0] + np.average(kept - inner[0], weights=share))
        scale = width * float(np.sqrt(np.average(((kept - centre) / width) ** 2, weights=share))) or 1.0
        least, most = float(raw[~missing].min()), float(raw[~missing].max())
        cycles = [
            cycle
            for cycle, period in _CYCLES.items()
            if date and most - least >= 2 * period and len(np.unique(np.round(found % period, 6))) > 2
        ]
        means = np.average(_extras(raw, missing, cycles, bool(missing.any())), axis=0, weights=weight).tolist()
        for count, what in (
            (np.isnan(raw).sum(), "missing value(s), imputed by the mean and marked"),
            ((missing & ~np.isnan(raw)).sum(), "infinite or absurdly distant value(s), treated as missing"),
            (((raw < low) | (raw > high))[~missing].sum(), "far-out value(s), pulled in towards the rest"),
        ):
            if count:
                notes.append(f"{term.name!r} has {count:,} {what}.")
        return cls(term.source, date, low, high, least, most, centre, scale, cycles, means, bool(missing.any()))


def _closest_pair(found: np.ndarray) -> np.ndarray:
    start = int(np.diff(found).argmin()) if len(found) > 1 else 0
    return found[start : start + 2]


def _squash(raw: np.ndarray, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    width = (high - low) / 5
    inside = np.minimum(np.maximum(raw, low), high)
    with np.errstate(over="ignore"):
        beyond = (raw - inside) / width
    return inside + width * np.tanh(beyond), ~(np.abs(beyond) < WILD)


def _extras(raw: np.ndarray, missing: np.ndarray, cycles: list[str], marked: bool) -> np.ndarray:
    turns = 2 * np.pi * np.where(missing, 0.0, raw)
    waves = [wave(turns / _CYCLES[cycle]) * ~missing for cycle in cycles for wave in (np.sin, np.cos)]
    columns = waves + [2.0 * missing] * bool(marked)
    return np.array(columns).reshape(len(columns), len(raw)).T


@dataclass(frozen=True)
class LevelInput:
    """Categories as centred indicators of height 2; one for two levels. An unseen level gets the average row."""

    source: str
    levels: list
    means: list[float]

    @property
    def term(self) -> Term:
        return parse_term(self.source)

    @property
    def shown(self) -> list:
        """The levels that have an indicator."""
        return self.levels[1:] if len(self.levels) == 2 else self.levels[:INDICATORS]

    @property
    def names(self) -> list[str]:
        codes = [f"{self.term.name} (code {index})" for index in range(CODE_SIZE * (len(self.levels) > INDICATORS))]
        return [f"{self.term.name}[{level}]" for level in self.shown] + codes

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        return level_codes(self.term.evaluate(frame), self.levels)

    def columns(self, codes: np.ndarray) -> np.ndarray:
        first = int(len(self.levels) == 2)
        indicators = np.float32(2) * (codes[:, None] == np.arange(first, first + len(self.shown)))
        if len(self.levels) <= INDICATORS:
            return indicators
        signs = np.sign(lottery(np.maximum(codes, 0)[:, None] * CODE_SIZE + np.arange(CODE_SIZE), 0) - 0.5)
        return np.hstack([indicators, (0.5 * signs * (codes >= INDICATORS)[:, None]).astype(np.float32)])

    def encode(self, frame: pd.DataFrame) -> Encoded:
        codes = self.read(frame)
        unseen = codes < 0
        values = (self.columns(codes) - np.array(self.means, np.float32)) * ~unseen[:, None]
        if not unseen.any():
            return Encoded(values, unseen)
        example = self.term.evaluate(frame).iloc[unseen.argmax()]
        remark = f"{self.term.name!r} has a level unseen in training, such as {example!r}, in {unseen.sum():,} row(s)."
        return Encoded(values, unseen, remark)

    @classmethod
    def learn(cls, term: Term, frame: pd.DataFrame, weight: np.ndarray, notes: list[str]) -> "Input | None":
        levels = levels_of(term.evaluate(frame))
        if len(levels) < 2:
            return None
        if labels.MISSING in levels:
            notes.append(f"{term.name!r} has missing values, which form a level of their own.")
        if len(levels) > INDICATORS:
            counts = np.bincount(level_codes(term.evaluate(frame), levels), weight)
            levels = [levels[index] for index in np.argsort(-counts, kind="stable")]
            notes.append(
                f"{term.name!r} has {len(levels):,} levels, and those beyond the commonest {INDICATORS} share a "
                "compact code. As group= it would give every level its own reference."
            )
        bare = cls(term.source, levels, [])
        shares = np.bincount(bare.read(frame), weight) / weight.sum()
        return cls(term.source, levels, (shares @ bare.columns(np.arange(len(levels)))).tolist())


Input = NumberInput | LevelInput


def levels_of(values: pd.Series) -> list:
    values = words(values)
    if values.nunique() > MAX_LEVELS:
        raise InputError(f"Column {values.name!r} has {values.nunique():,} levels; the limit is {MAX_LEVELS:,}.")
    levels = labels.distinct(values)
    return levels + [labels.MISSING] * bool(values.isna().any() and labels.MISSING not in levels)


def level_codes(values: pd.Series, levels: list) -> np.ndarray:
    """Positions among the levels, negative where unseen."""
    codes = labels.codes(values, levels)
    if labels.MISSING in levels and (codes < 0).any():
        codes[(codes < 0) & words(values).isna().to_numpy()] = levels.index(labels.MISSING)
    return codes
