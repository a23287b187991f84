"""A category as inputs."""

import zlib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from anchornet.data import disclosure, labels
from anchornet.data.columns import words
from anchornet.errors import DETAIL, InputError, Notes, Revealing
from anchornet.features.blocks.block import STAND_INS, Column, Encoded, Remark, TermBlock, typical
from anchornet.features.rows import MISSING_NOW
from anchornet.runtime import lottery

MAX_LEVELS = 1_000_000
INDICATORS = 128  # the commonest levels get one each; the others share CODE_SIZE columns of fixed random signs
CODE_SIZE = 16
POOLED_FROM = 128  # levels, beyond which a method that can pool them is asked to
COMMON_ROWS = 100  # with which a level of such a column can be learnt by itself, and keeps its indicator
LOOKALIKES = "labels that differ only in their case or their digits"
HOLIDAY_HEIGHT = 12.0  # of a holiday's indicator. It has one row a year, yet its effect is often the largest of all
CONTRASTED = 1_000  # levels in a table of coefficients


@dataclass(frozen=True)
class LevelBlock(TermBlock):
    """Centred indicators of height 2, which gives two even levels an sd of 1. Two levels need only one.

    In a pooled column only the first `common` levels have one, and the method finds the effects of the others.
    """

    levels: list
    means: list[float]
    typical: list[int]  # empty in files of format 1, which predict an unseen level as if it were the average row
    common: int | None = None  # None unless the column is pooled
    rare: list[int] = field(default_factory=list)  # the levels of few rows, whose names stay with those who fitted
    salt: str = ""  # of the hashes that take the place of those names

    @property
    def height(self) -> float:
        return HOLIDAY_HEIGHT if self.term.country else 2.0

    @property
    def coded(self) -> bool:
        return self.common is None and len(self.levels) > INDICATORS

    @property
    def shown(self) -> range:
        """The levels that have an indicator."""
        if self.common is not None:
            return range(self.common)
        return range(1, 2) if len(self.levels) == 2 else range(min(len(self.levels), INDICATORS))

    @property
    def names(self) -> list[str]:
        names = [f"{self.term.name}[{self.levels[index]}]" for index in self.shown]
        if self.coded:
            names += [f"{self.term.name} (code {index})" for index in range(CODE_SIZE)]
        return names

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        values = self.term.evaluate(frame)
        return level_codes(values, self.named_by(values))

    def public(self) -> "LevelBlock":
        return replace(self, levels=hidden(self.levels, self.rare, self.salt))

    def named_by(self, values: pd.Series) -> list:
        return named_by(values, self.levels, self.rare, self.salt)

    def columns(self, codes: np.ndarray) -> np.ndarray:
        """Before centring."""
        indicators = np.where(codes[:, None] == np.array(self.shown), np.float32(self.height), np.float32(0))
        if not self.coded:
            return indicators
        signs = np.sign(lottery(np.maximum(codes, 0)[:, None] * CODE_SIZE + np.arange(CODE_SIZE), 0) - 0.5)
        return np.hstack([indicators, np.where(codes[:, None] >= INDICATORS, 0.5 * signs, 0).astype(np.float32)])

    def pooled(self, codes: np.ndarray) -> np.ndarray | None:
        """As a column of `Rows.levels`."""
        return None if self.common is None else np.maximum(codes - self.common, -1).astype(np.int64)

    def encode(self, frame: pd.DataFrame) -> Encoded:
        codes, unknown = self.read(frame), np.zeros(len(frame), dtype=np.int64)
        untrained = codes < 0
        values = self.columns(codes) - np.array(self.means, np.float32)
        if not untrained.any():
            return Encoded(values, untrained, unknown, [], self.pooled(codes))
        values[untrained] = 0
        strange = self.term.evaluate(frame)[untrained]
        if self.typical:
            unknown[untrained] = [_name_of_unseen(value) for value in words(strange)]
        text = (
            f"{self.term.name!r} has a level unseen in training, such as {labels.plain(strange.iloc[0])!r}, in "
            f"{untrained.sum():,} row(s)"
        )
        return Encoded(values, untrained, unknown, [Remark(text, untrained)], self.pooled(codes))

    def standing_in(self, *, unseen: bool) -> np.ndarray:
        """The codes of the stand-ins. A new level is one more draw among levels, whatever their sizes."""
        if unseen:
            return np.arange(STAND_INS) * len(self.levels) // STAND_INS
        return np.resize(self.typical, STAND_INS).astype(int)

    def stand_ins(self, *, unseen: bool) -> np.ndarray:
        columns = self.columns(self.standing_in(unseen=unseen)).astype(float)
        if not unseen:
            return columns - columns.mean(0)
        # A new level's distance from the mean of `count` known ones has (count + 1) / (count - 1) times their variance.
        count, columns = len(self.levels), columns - np.array(self.means)
        return columns.mean(0) + (columns - columns.mean(0)) * np.sqrt((count + 1) / (count - 1))

    def contrasts(self) -> dict[str, np.ndarray]:
        first, *others = self.columns(np.arange(min(len(self.levels), CONTRASTED))).astype(float)
        return {f"{self.term.name}[{level}]": own - first for level, own in zip(self.levels[1:], others, strict=False)}

    @property
    def baseline(self) -> np.ndarray:
        return self.columns(np.zeros(1, dtype=np.int64))[0] - np.array(self.means)

    def with_rare(self, rare: list[int], entropy: object) -> "LevelBlock":
        """The salt follows from the table, so that one fit always gives one file, and no two tables share hashes."""
        return replace(self, rare=rare, salt=disclosure.salt_of(repr((self.levels, entropy))) if rare else "")

    @classmethod
    def takes(cls, column: Column) -> bool:
        return column.kind == "category"

    @classmethod
    def learn(cls, column: Column) -> "LevelBlock | None":
        term, frame, weight, notes, _, pooled, _ = column
        values = term.evaluate(frame)
        levels, common = pooled or levels_of(values), None
        if len(levels) < 2:
            return None
        rows = np.bincount(level_codes(values, levels), minlength=len(levels))
        rare = {level for level, count in zip(levels, rows, strict=True) if is_rare(level, count) and not term.country}
        note_lookalikes(term.name, [] if term.country else levels, notes, rare)
        if labels.MISSING in levels:
            notes.note(f"{term.name!r} has missing values, which form a level of their own.")
        if pooled or len(levels) > INDICATORS:
            counts = np.bincount(level_codes(values, levels), weight / weight.mean(), len(levels))
            levels = [levels[index] for index in np.argsort(-counts, kind="stable")]
            common = min(int((counts >= COMMON_ROWS).sum()), INDICATORS, len(levels) - 1) if pooled else None
            notes.note(_many_levels(term.name, len(levels), common))
        codes = level_codes(values, levels)
        bare = cls(term.source, levels, [], typical(codes, weight), common)
        bare = bare.with_rare([at for at, level in enumerate(levels) if level in rare], float(weight @ codes))
        shares = np.bincount(codes, weight, len(levels)) / weight.sum()
        with_columns = np.arange(len(levels) if common is None else common)
        return replace(bare, means=(shares[with_columns] @ bare.columns(with_columns)).tolist())


def is_rare(level: Any, rows: float) -> bool:
    """Truth values and the level of the gaps name nobody."""
    return rows < disclosure.FEW_ROWS and labels.key(level) not in (labels.MISSING, "True", "False")


def hidden(levels: list, rare: list[int], salt: str) -> list:
    """With hashes for the names of the rare ones."""
    levels = list(levels)
    for at in (at for at in rare if not disclosure.is_hidden(levels[at])):
        levels[at] = _hidden_names(levels[at], salt)[isinstance(levels[at], str)]
    return levels


def named_by(values: pd.Series, levels: list, rare: list[int], salt: str) -> list:
    """The levels, with the names of the hidden ones that these values have."""
    places = {levels[at]: at for at in rare if disclosure.is_hidden(levels[at])}
    if not places:
        return levels
    levels = list(levels)
    for label in labels.distinct(words(values)):
        names = reversed(_hidden_names(label, salt))
        if (at := next((places[name] for name in names if name in places), None)) is not None:
            levels[at] = label
    return levels


def _hidden_names(label: Any, salt: str) -> list[str]:
    """As a number, which has many spellings, and as text, which has one."""
    as_number = disclosure.hidden_name(labels.value_key(label), salt, of_text=False)
    return [as_number, disclosure.hidden_name(labels.key(label), salt, of_text=True)]


def _many_levels(name: str, levels: int, common: int | None) -> str:
    if common is None:
        return (
            f"{name!r} has {levels:,} levels, and those beyond the commonest {INDICATORS} share a compact code. As "
            "group= it would give every level its own effect."
        )
    return f"{name!r} has {levels:,} levels. The effects of the {levels - common:,} rare ones are shrunk by their rows."


def _name_of_unseen(value: Any) -> int:
    """A positive number that depends on the level alone, so that its rows share their draws in any batch."""
    return MISSING_NOW if pd.isna(value) else 1 + zlib.crc32(labels.key(value).encode(errors="replace"))


def note_lookalikes(name: str, levels: list, notes: Notes, rare: Collection = ()) -> None:
    if sets := labels.lookalikes(levels):
        more = f", and {len(sets) - 1:,} more such set(s)" if len(sets) > 1 else ""
        text = f"{name!r} has {DETAIL}{more}, which were kept apart. If they mean the same, spell them alike."
        named = f"the labels {' and '.join(map(repr, sets[0]))}"
        notes.note(Revealing.of(text, named, LOOKALIKES if any(own in rare for own in sets[0]) else named))


def levels_of(values: pd.Series) -> list:
    values = words(values)
    if values.nunique() > MAX_LEVELS:
        raise InputError(
            f"Column {values.name!r} has {values.nunique():,} levels; the limit is {MAX_LEVELS:,}. "
            "Merge the rare ones, or leave it out."
        )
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
