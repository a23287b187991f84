"""A fit's conformal calibration, as its model file holds it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from anchornet.data import disclosure
from anchornet.data.batches import Batch
from anchornet.data.encoding.levels import level_codes, levels_of
from anchornet.data.formula import column
from anchornet.errors import DETAIL, InputError, Revealing, warn
from anchornet.fitting.fitted import Fitted
from anchornet.fitting.guarantees.unseen import Unseen, equal_units
from anchornet.predictive import Predictive
from anchornet.predictive.conformal import Conformal, Ranking, depths

MAX_STRATA = 1_000
SHOWN_LEVEL = 0.9


@dataclass(frozen=True, kw_only=True, eq=False)
class Coverage:
    intervals: list[Ranking]  # one for each level of `by`, or one for all; none for labels without an order
    sets: list[Ranking]  # the same for classes
    by: str | None
    levels: list[str | int | float]
    rows: int
    scope: str
    doubts: list[str]
    new_factor: int | None

    def __post_init__(self) -> None:
        if {len(self.intervals), len(self.sets)} - {0} != {max(len(self.levels), 1)}:
            raise ValueError("its conformal scores do not match their levels")

    @classmethod
    def learn(cls, unseen: Unseen, predictive: Predictive, frame: pd.DataFrame, by: str | None) -> "Coverage":
        rows, levels, strata = unseen.rows, [], np.zeros(len(unseen.rows), dtype=np.int64)
        assert rows.y is not None
        if by is not None:
            values = column(by).evaluate(frame).iloc[rows.row.numpy()]
            if len(levels := levels_of(values)) > MAX_STRATA:
                raise InputError(f"by={by!r} has {len(levels):,} levels; the limit is {MAX_STRATA:,}. Bin it first.")
            strata = level_codes(values, levels)

        def ranked(scores: np.ndarray) -> list[Ranking]:
            scores, units = np.where(unseen.strange | np.isnan(scores), -np.inf, scores), unseen.units
            each = (strata == at for at in range(max(len(levels), 1)))
            return [Ranking.of(scores[own], equal_units(units[own], rows.weight[own]), unseen.refused) for own in each]

        y, sets = rows.y.numpy(), []
        if predictive.classes is not None:
            sets = ranked(predictive.probabilities().to_numpy()[np.arange(len(y)), y.astype(int)])
        return cls(
            intervals=[] if predictive.family.kind == "label" else ranked(depths(predictive, y)),
            sets=sets,
            by=by,
            levels=levels,
            rows=len(rows),
            scope=unseen.scope.words,
            doubts=unseen.scope.doubts,
            new_factor=unseen.scope.new_factor,
        )

    def public(self) -> "Coverage":
        """A level of so few rows has no finite interval at the usual levels, so it goes, and its name with it."""
        kept = [at for at, own in enumerate(self.intervals or self.sets) if own.size >= disclosure.FEW_ROWS]
        if not self.levels or len(kept) == len(self.levels):
            return self
        levels = [self.levels[at] for at in kept] or [f"{disclosure.HIDDEN}levels)"]
        intervals, sets = (own and [own[at] for at in kept or [0]] for own in (self.intervals, self.sets))
        return replace(self, levels=levels, intervals=intervals, sets=sets)

    def applied(self, plain: Predictive, fitted: Fitted, frame: pd.DataFrame, batch: Batch) -> Conformal:
        strata = np.zeros(len(frame), dtype=np.int64)
        if self.by is not None:
            strata = level_codes(column(self.by).evaluate(frame), self.levels)
        if batch.group is not None and not self.doubts:
            new = batch.group >= fitted.problem.groups
            if others := int((new.any(1) if self.new_factor is None else ~new[:, self.new_factor]).sum()):
                kind = "unseen in training" if self.new_factor is None else "that the fit was trained on"
                warn(f"For the {others:,} row(s) in groups {kind}, coverage is only estimated.")
        return Conformal.of(plain, self.intervals, self.sets, strata)

    @property
    def status(self) -> str:
        return "estimated" if self.doubts else "proved"

    @property
    def claim(self) -> str:
        what = "intervals hold the truth" if self.intervals else "label sets hold the true class"
        within = f", also within each level of {self.by!r}" if self.by else ""
        if self.doubts:
            often = f"about {SHOWN_LEVEL:.0%} of the time{within} (estimated, since {' and '.join(self.doubts)})"
        else:
            often = f"at least {SHOWN_LEVEL:.0%} of the time{within} (proved)"
        return f"On {self.scope}, the {SHOWN_LEVEL:.0%} {what} {often}."

    @property
    def warnings(self) -> list[str]:
        rankings = self.intervals or self.sets
        short = [at for at, own in enumerate(rankings) if own.threshold(SHOWN_LEVEL) == -np.inf]
        if not short:
            return []
        where = f" in {len(short):,} level(s) of {self.by!r}{DETAIL}" if self.by else ""
        units = "rows" if self.new_factor is None else "groups"
        text = (
            f"The {SHOWN_LEVEL:.0%} {'intervals' if self.intervals else 'sets'} rule out nothing{where}: they take at "
            f"least {rankings[0].rows_needed(SHOWN_LEVEL)} unseen {units}."
        )
        return [Revealing.of(text, f", such as {self.levels[short[0]]!r}" if self.by else "")]
