"""The last stage of a forecast that has been updated, which sets its intervals by how often they have missed since."""

from dataclasses import dataclass
from typing import Any, ClassVar

from anchornet.features.rows import Rows
from anchornet.model.distribution.adapted import LEVELS, WIDEST
from anchornet.model.model import Model, Prediction, Query, Stage
from anchornet.model.stages.coverage import SHOWN_LEVEL

# Of the log width, for each miss. Noise that triples is made up for in eight misses, and a right width wavers by 14%.
STEP = 0.15


@dataclass(frozen=True, eq=False)
class Adaptation(Stage):
    title: ClassVar[str] = "intervals adapted to later rows"

    widths: list[float]  # the log factor at each of LEVELS
    misses: list[float]  # the same for the sum, over the times, of the share of rows that were missed
    times: int

    def __post_init__(self) -> None:
        if not len(self.widths) == len(self.misses) == len(LEVELS):
            raise ValueError("its widths are not those of its levels")

    def apply(self, before: Model, rows: Rows, query: Query) -> Prediction:
        return before.run(rows, query)._replace(widths=self.widths)

    def for_effects(self) -> None:
        return None

    @property
    def claim(self) -> str:
        held = 1 - self.misses[LEVELS.index(SHOWN_LEVEL)] / self.times
        return (
            f"Whatever the rows do, over T updated times the {SHOWN_LEVEL:.0%} intervals for the next time hold on "
            f"average at least {SHOWN_LEVEL:g} - {(WIDEST + STEP) / STEP:.0f}/T of the rows of known series (proved). "
            "That says little until T is in the hundreds. "
            f"Over the {self.times:,} so far they held {held:.1%}."
        )

    def to_dict(self) -> dict[str, dict[str, Any]]:
        return {"coverage": {"claim": self.claim, "status": "proved", "times": self.times}}
