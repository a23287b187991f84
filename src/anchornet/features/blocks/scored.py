"""What text and places share: each enters as a few scores, which `ridge` learns from the response."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from anchornet.features.blocks.block import TermBlock
from anchornet.features.blocks.ridge import Ridge

LEARNT_ROWS = 200_000  # at most, which bounds the time and memory
REACH = 6.0  # sds, at which a score is cut off, since no network has seen what lies beyond


@dataclass(frozen=True, eq=False)
class ScoredBlock(TermBlock):
    ridge: Ridge

    @property
    def names(self) -> list[str]:
        return [f"{self.term.name} (score {at + 1})" for at in range(self.ridge.scores)]

    @property
    def numeric(self) -> list[int]:
        return list(range(len(self.names)))

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """The first score, which rises with the response or with the chance of a class."""
        return self.encode(frame).values[:, 0]

    def contrasts(self) -> dict[str, np.ndarray]:
        return dict(zip(self.names, np.eye(len(self.names)), strict=True))
