"""The stage with which some models from files of format 2 predict as they always did."""

from dataclasses import dataclass
from typing import ClassVar

from anchornet.features.rows import Rows
from anchornet.model.model import Model, Prediction, Query, Stage


@dataclass(frozen=True, eq=False)
class QuantileFloor(Stage):
    """Format 2 stopped the quantiles of a response that was never negative at zero, and left the rest as it was."""

    title: ClassVar[str] = "a floor on the quantiles alone"

    floor: float

    def apply(self, before: Model, rows: Rows, query: Query) -> Prediction:
        return before.run(rows, query)._replace(floor=self.floor)
