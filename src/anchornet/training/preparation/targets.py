"""What the scores of a text or a place are to predict."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy  # which loads its parts only when they are used

from anchornet.features.blocks.block import Block
from anchornet.features.blocks.ridge import Target
from anchornet.features.clock import Clock
from anchornet.spec.outcome import Outcome

MOST_CLASSES = 24  # the commonest, which get a score each
FEW_SCORES = 3  # beyond which a second set of them would cost more time than it is worth
MOST_CONTROLS, CONTROL_ROWS = 300, 10  # and the rows that each needs
STRETCHES = 16  # of the times, whose means are no text's doing


@dataclass(frozen=True, eq=False)
class Targets:
    """The response as it stands, and then beside the other columns.

    The second keeps their effects out of the scores. The first predicts better, where a place also stands for them.
    """

    outcome: Outcome
    frame: pd.DataFrame
    others: list[Block]
    clock: Clock | None

    def __call__(self, chosen: np.ndarray) -> list[Target]:
        frame = self.frame.iloc[chosen]
        exposure, y = self.outcome.exposure(frame), self.outcome.y(frame)
        values = self._values(y / exposure["trials"].clip(1) if "trials" in exposure else y)
        given = np.column_stack([np.zeros((len(y), 0)), *(normal_scores(own) for own in exposure.values())])
        if self.clock:
            stretch = pd.qcut(
                scipy.stats.rankdata(self.clock.encode(frame)), STRETCHES, labels=False, duplicates="drop"
            )
            given = np.column_stack([given, np.eye(STRETCHES)[np.nan_to_num(stretch).astype(int)]])
        if not self.others or values.shape[1] > FEW_SCORES:
            return [Target(values, given)]
        numbers_first = sorted(self.others, key=lambda item: len(item.names))
        x = np.column_stack([item.encode(frame).values for item in numbers_first[:MOST_CONTROLS]])
        x = x[:, : min(MOST_CONTROLS, len(y) // CONTROL_ROWS)]
        return [Target(values, given), Target(values, np.column_stack([given, x]))]

    def _values(self, y: np.ndarray) -> np.ndarray:
        if (classes := self.outcome.classes) is None:
            return normal_scores(y)[:, None]
        commonest = np.argsort(-np.bincount(y.astype(int), minlength=len(classes)), kind="stable")
        return 1.0 * (y[:, None] == ([1] if len(classes) == 2 else commonest[:MOST_CLASSES]))


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Normal scores of the ranks, which suit any family."""
    return scipy.special.ndtri(scipy.stats.rankdata(values) / (len(values) + 1))
