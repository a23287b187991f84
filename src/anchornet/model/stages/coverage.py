"""The last stage of a conformal fit, which sets its intervals and label sets by rows that it never saw."""

from dataclasses import dataclass
from typing import ClassVar

from anchornet.features.rows import Rows
from anchornet.model.distribution.conformal import Ranking, Rankings
from anchornet.model.model import Model, Prediction, Query, Stage

SHOWN_LEVEL = 0.9


@dataclass(frozen=True, kw_only=True, eq=False)
class Coverage(Stage):
    title: ClassVar[str] = "conformal calibration"

    intervals: list[Ranking]  # one for each level of `by`, or one for all; none for labels without an order
    sets: list[Ranking]  # the same for classes
    by: str | None
    rows: int
    scope: str
    caveats: list[str]  # why nothing is proved, if so
    new_factor: int | None

    def apply(self, before: Model, rows: Rows, query: Query) -> Prediction:
        return before.run(rows, query)._replace(rankings=Rankings(self.intervals, self.sets, not before.spec.picked))

    @property
    def status(self) -> str:
        return "estimated" if self.caveats else "proved"

    @property
    def claim(self) -> str:
        what = "intervals hold the truth" if self.intervals else "label sets hold the true class"
        within = f", also within each level of {self.by!r}" if self.by else ""
        if self.caveats:
            often = f"about {SHOWN_LEVEL:.0%} of the time{within} (estimated, since {' and '.join(self.caveats)})"
        else:
            often = f"at least {SHOWN_LEVEL:.0%} of the time{within} (proved)"
        return f"On {self.scope}, the {SHOWN_LEVEL:.0%} {what} {often}."

    def unproved_for(self, rows: Rows, groups: int) -> str | None:
        """A warning if some rows are not of the kind that the calibration rows stand for."""
        if rows.group is None or self.caveats:
            return None
        new = rows.group >= groups
        others = int((new.any(1) if self.new_factor is None else ~new[:, self.new_factor]).sum())
        kind = "unseen in training" if self.new_factor is None else "that the fit was trained on"
        return f"For the {others:,} row(s) in groups {kind}, coverage is only estimated." if others else None
