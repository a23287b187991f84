"""An interaction, for a method that cannot find one itself."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import numpy as np
import pandas as pd

from anchornet.data.encoding.inputs import STAND_INS, Encoded, Input
from anchornet.data.encoding.levels import LevelInput
from anchornet.data.encoding.numbers import NumberInput
from anchornet.data.formula import Term, joined


@dataclass(frozen=True)
class ProductInput(Input):
    """Every product of its parts' centred columns. So each part's own slope is that at the others' average."""

    parts: list[NumberInput | LevelInput]
    means: list[float]

    @property
    def term(self) -> Term:
        return joined([part.term for part in self.parts])

    @property
    def names(self) -> list[str]:
        return [":".join(names) for names in product(*(part.names[_used(part)] for part in self.parts))]

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        return np.prod([part.read(frame) for part in self.parts], 0)

    def columns(self, frame: pd.DataFrame) -> np.ndarray:
        """Before centring. A part that is missing or unseen counts as average."""
        values = (part.encode(frame).values[:, _used(part)].astype(float) for part in self.parts)
        return reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), a.shape[1] * b.shape[1]), values)

    def encode(self, frame: pd.DataFrame) -> Encoded:
        """The parts are inputs too, and say what is unusual."""
        nothing = np.zeros(len(frame), dtype=np.int64)
        return Encoded(self.columns(frame) - self.means, nothing > 0, nothing, [])

    def stand_ins(self, *, unseen: bool) -> np.ndarray:
        return np.zeros((STAND_INS, len(self.means)))

    def contrasts(self) -> dict[str, np.ndarray]:
        each = [list(part.contrasts().items())[_used(part)] for part in self.parts]
        each = [[(name, own[_used(part)]) for name, own in found] for part, found in zip(self.parts, each, strict=True)]
        chosen = (zip(*pairs, strict=True) for pairs in product(*each))
        return {":".join(names): reduce(np.kron, steps) for names, steps in chosen}

    def public(self) -> "ProductInput":
        return replace(self, parts=[part.public() for part in self.parts])

    @classmethod
    def bare(cls, parts: list[NumberInput | LevelInput]) -> "ProductInput":
        return cls(joined([part.term for part in parts]).source, parts, [])

    def centred(self, frame: pd.DataFrame, weight: np.ndarray) -> "ProductInput":
        return replace(self, means=np.average(self.columns(frame), axis=0, weights=weight).tolist())


def size_of(parts: list[NumberInput | LevelInput]) -> float:
    return np.prod([float(len(part.names[_used(part)])) for part in parts]).item()


def _used(part: Input) -> slice:
    """A number's cycles and its mark of a missing value take no part."""
    return slice(1) if isinstance(part, NumberInput) else slice(None)
