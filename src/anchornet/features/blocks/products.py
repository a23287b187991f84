"""An interaction, for a method that cannot find one itself."""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchornet.features.blocks.block import STAND_INS, Block, Encoded
from anchornet.features.blocks.levels import LevelBlock
from anchornet.features.blocks.numbers import NumberBlock
from anchornet.spec.formula import Term, joined


@dataclass(frozen=True)
class ProductBlock(Block):
    """Every product of its parts' centred columns."""

    parts: list[NumberBlock | LevelBlock]
    means: list[float]

    @property
    def term(self) -> Term:
        return joined([part.term.unsmoothed for part in self.parts])

    @property
    def names(self) -> list[str]:
        return [":".join(names) for names in product(*(part.names[_used(part)] for part in self.parts))]

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        return np.prod([part.read(frame) for part in self.parts], 0)

    def columns(self, frame: pd.DataFrame) -> np.ndarray:
        """Before centring. A part that is missing or unseen counts as average."""
        return self.product([torch.from_numpy(part.encode(frame).values) for part in self.parts]).numpy()

    def product(self, columns: list[Tensor]) -> Tensor:
        """Of these columns of each part."""
        values = (own[:, _used(part)].double() for part, own in zip(self.parts, columns, strict=True))
        return reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), a.shape[1] * b.shape[1]), values)

    def encode(self, frame: pd.DataFrame) -> Encoded:
        """The parts are inputs too, and say what is unusual."""
        nothing = np.zeros(len(frame), dtype=np.int64)
        return Encoded(self.columns(frame) - self.means, nothing > 0, nothing, [])

    def stand_ins(self, *, unseen: bool) -> np.ndarray:
        return np.zeros((STAND_INS, len(self.means)))

    def expanded(self) -> dict[tuple[str, ...], np.ndarray]:
        """By the names of some of its parts' contrasts: how they move its columns, with the rest at their baselines."""
        each = [
            [((), part.baseline[_used(part)])]
            + [((name,), own[_used(part)]) for name, own in list(part.contrasts().items())[_used(part)]]
            for part in self.parts
        ]
        chosen = (zip(*pairs, strict=True) for pairs in product(*each))
        return {sum(names, ()): reduce(np.kron, steps) for names, steps in chosen}

    @property
    def baseline(self) -> np.ndarray:
        return self.expanded()[()] - self.means

    def public(self) -> "ProductBlock":
        return replace(self, parts=[part.public() for part in self.parts])

    @classmethod
    def bare(cls, parts: list[NumberBlock | LevelBlock]) -> "ProductBlock":
        return cls(joined([part.term.unsmoothed for part in parts]).source, parts, [])

    def centred(self, frame: pd.DataFrame, weight: np.ndarray) -> "ProductBlock":
        return replace(self, means=np.average(self.columns(frame), axis=0, weights=weight).tolist())


def size_of(parts: list[NumberBlock | LevelBlock]) -> float:
    return np.prod([float(len(part.names[_used(part)])) for part in parts]).item()


def _used(part: Block) -> slice:
    """A number's cycles and its mark of a missing value take no part."""
    return slice(1) if isinstance(part, NumberBlock) else slice(None)
