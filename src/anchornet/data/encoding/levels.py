"""A category as inputs."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from anchornet.data import labels
from anchornet.data.batches import MISSING_NOW, lottery
from anchornet.data.columns import words
from anchornet.data.encoding.inputs import STAND_INS, Encoded, Input, Remark, typical
from anchornet.data.formula import Term
from anchornet.errors import InputError, Notes

MAX_LEVELS = 1_000_000
INDICATORS = 128  # the commonest levels get one each; the others share CODE_SIZE columns of fixed random signs
CODE_SIZE = 16
CONTRASTED = 1_000  # levels in a table of coefficients


@dataclass(frozen=True)
class LevelInput(Input):
    """Centred indicators of height 2, which gives two even levels an sd of 1. Two levels need only one."""

    levels: list
    means: list[float]
    typical: list[int]  # empty in files of format 1, which predict an unseen level as if it were the average row

    @property
    def shown(self) -> range:
        """The levels that have an indicator."""
        return range(1, 2) if len(self.levels) == 2 else range(min(len(self.levels), INDICATORS))

    @property
    def names(self) -> list[str]:
        names = [f"{self.term.name}[{self.levels[index]}]" for index in self.shown]
        if len(self.levels) > INDICATORS:
            names += [f"{self.term.name} (code {index})" for index in range(CODE_SIZE)]
        return names

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        return level_codes(self.term.evaluate(frame), self.levels)

    def columns(self, codes: np.ndarray) -> np.ndarray:
        """Before centring."""
        indicators = np.where(codes[:, None] == np.array(self.shown), np.float32(2), np.float32(0))
        if len(self.levels) <= INDICATORS:
            return indicators
        signs = np.sign(lottery(np.maximum(codes, 0)[:, None] * CODE_SIZE + np.arange(CODE_SIZE), 0) - 0.5)
        return np.hstack([indicators, np.where(codes[:, None] >= INDICATORS, 0.5 * signs, 0).astype(np.float32)])

    def encode(self, frame: pd.DataFrame) -> Encoded:
        codes, unknown = self.read(frame), np.zeros(len(frame), dtype=np.int64)
        untrained = codes < 0
        values = self.columns(codes) - np.array(self.means, np.float32)
        if not untrained.any():
            return Encoded(values, untrained, unknown, [])
        values[untrained] = 0
        strange = self.term.evaluate(frame)[untrained]
        if self.typical:
            unknown[untrained] = [_name_of_unseen(value) for value in words(strange)]
        text = (
            f"{self.term.name!r} has a level unseen in training, such as {labels.plain(strange.iloc[0])!r}, in "
            f"{untrained.sum():,} row(s)"
        )
        return Encoded(values, untrained, unknown, [Remark(text, untrained)])

    def stand_ins(self, *, unseen: bool) -> np.ndarray:
        if not unseen:
            columns = self.columns(np.resize(self.typical, STAND_INS).astype(int)).astype(float)
            return columns - columns.mean(0)
        # A new level is one more draw among levels, whatever their sizes. Its distance from the mean of `count`
        # known ones has (count + 1) / (count - 1) times their variance.
        count = len(self.levels)
        columns = self.columns(np.arange(STAND_INS) * count // STAND_INS) - np.array(self.means)
        return columns.mean(0) + (columns - columns.mean(0)) * np.sqrt((count + 1) / (count - 1))

    def contrasts(self) -> dict[str, np.ndarray]:
        first, *others = self.columns(np.arange(min(len(self.levels), CONTRASTED))).astype(float)
        return {f"{self.term.name}[{level}]": own - first for level, own in zip(self.levels[1:], others, strict=False)}

    @classmethod
    def learn(cls, term: Term, frame: pd.DataFrame, weight: np.ndarray, notes: Notes) -> "LevelInput | None":
        values = term.evaluate(frame)
        levels = levels_of(values)
        if len(levels) < 2:
            return None
        note_lookalikes(term.name, levels, notes)
        if labels.MISSING in levels:
            notes.note(f"{term.name!r} has missing values, which form a level of their own.")
        if len(levels) > INDICATORS:
            counts = np.bincount(level_codes(values, levels), weight)
            levels = [levels[index] for index in np.argsort(-counts, kind="stable")]
            notes.note(
                f"{term.name!r} has {len(levels):,} levels, and those beyond the commonest {INDICATORS} share a "
                "compact code. As group= it would give every level its own reference."
            )
        codes = level_codes(values, levels)
        shares = np.bincount(codes, weight) / weight.sum()
        means = shares @ cls(term.source, levels, [], []).columns(np.arange(len(levels)))
        return cls(term.source, levels, means.tolist(), typical(codes, weight))


def _name_of_unseen(value: Any) -> int:
    """A positive number that depends on the level alone, so that its rows share their draws in any batch."""
    return MISSING_NOW if pd.isna(value) else 1 + zlib.crc32(labels.key(value).encode(errors="replace"))


def note_lookalikes(name: str, levels: list, notes: Notes) -> None:
    if sets := labels.lookalikes(levels):
        more = f", and {len(sets) - 1:,} more such set(s)" if len(sets) > 1 else ""
        notes.note(
            f"{name!r} has the labels {' and '.join(map(repr, sets[0]))}{more}, which were kept apart. If they mean "
            "the same, spell them alike."
        )


def levels_of(values: pd.Series) -> list:
    values = words(values)
    if values.nunique() > MAX_LEVELS:
        raise InputError(f"Column {values.name!r} has {values.nunique():,} levels; the limit is {MAX_LEVELS:,}.")
    levels = labels.distinct(values)
    if values.isna().any() and labels.MISSING not in levels:
        levels.append(labels.MISSING)
    return levels


def level_codes(values: pd.Series, levels: list) -> np.ndarray:
    """Positions among the levels, negative where unseen."""
    codes = labels.codes(values, levels)
    if labels.MISSING in levels and (codes < 0).any():
        codes[(codes < 0) & words(values).isna().to_numpy()] = levels.index(labels.MISSING)
    return codes
