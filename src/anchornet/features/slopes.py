"""A column whose slope varies by row."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from anchornet.data import labels
from anchornet.data.columns import kind_of, words
from anchornet.errors import InputError, Notes
from anchornet.spec.formula import Term, parse_term
from anchornet.spec.outcome import complete, refuse


@dataclass(frozen=True)
class Slope:
    """A column t with a varying slope, as (t - origin) / scale. Two labels count as 0 and 1."""

    source: str
    levels: list | None
    origin: float = 0.0
    scale: float = 1.0
    mean: float = 0.0  # of the scaled column

    @property
    def term(self) -> Term:
        return parse_term(self.source)

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        if self.levels is None:
            return complete(self.source, frame, "a number, since its slope varies", np.isfinite)
        values = self.term.evaluate(frame)
        codes = labels.codes(values, self.levels)
        refuse(self.term.name, values, codes < 0, " or ".join(map(repr, self.levels)))
        return codes.astype(float)

    @classmethod
    def learn(cls, term: Term, frame: pd.DataFrame, weight: np.ndarray, notes: Notes) -> "Slope":
        values = term.evaluate(frame)
        levels = labels.distinct(words(values)) if kind_of(values) == "category" else None
        if levels is not None and len(levels) != 2:
            raise InputError(f"A varying slope needs numbers or two labels, and {term.name!r} has {len(levels)}.")
        bare = cls(term.source, levels)
        t = bare.read(frame)
        if np.ptp(t) == 0:
            raise InputError(f"{term.name!r} is constant, so it cannot have a slope. Leave it out of varying=.")
        mean = float(np.average(t, weights=weight))
        scale = float(np.sqrt(np.average((t - mean) ** 2, weights=weight)))
        origin = mean if abs(mean) > 2 * np.ptp(t) else 0.0
        if origin:
            notes.note(f"{term.name!r} lies far from zero, so its slope pivots on its mean, {origin:.6g}.")
        if levels is not None:
            notes.note(f"The slope of {term.name!r} is that of {levels[1]!r} against {levels[0]!r}.")
        return replace(bare, origin=origin, scale=scale, mean=(mean - origin) / scale)
