"""Why a row got its prediction: each column's Shapley contribution, against some other rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from anchornet.errors import InputError
from anchornet.inspection.effects import targets
from anchornet.inspection.effects.shapley import Coalitions
from anchornet.inspection.effects.study import chosen_classes
from anchornet.inspection.effects.targets import Target
from anchornet.inspection.tallies import weights_in
from anchornet.model.model import Model
from anchornet.training.report.population import players_of, standing_for
from anchornet.training.report.report import Report

BASELINE = "baseline"
AGAINST = 256  # the most of the user's rows that are used as they are
MIXED_CELLS = 2**20  # in one table of mixed rows
MAX_PLAYERS = 500


@dataclass(frozen=True, eq=False)
class Explainer:
    model: Model
    target: Target
    chosen: int | None  # the class whose probability is explained
    background: pd.DataFrame
    shares: np.ndarray

    @classmethod
    def of(cls, model: Model, report: Report, against: Any, of: Any, label: Any) -> "Explainer":
        classes = model.encoder.outcome.classes
        target, chosen = (
            targets.resolve(of, classes, model.family.horizon),
            chosen_classes(classes, model.family, label),
        )
        if len(chosen) > 1:
            raise InputError(f"Say with label= which class's probability to explain: one of {classes!r:.200}.")
        if against is not None:
            frame = model.encoder.read(against)
            if not (weight := weights_in(model, frame)).any():
                raise InputError("against= needs at least one row.")
            background, shares = standing_for(model, frame, weight, AGAINST)
        elif report.population is None:
            raise InputError("This model file is too old to know its typical rows. Give some as against=.")
        else:
            background, shares = report.population.frame(model), np.array(report.population.weight)
        return cls(model, target, chosen[0] if chosen else None, background, shares)

    @property
    def title(self) -> str:
        outcome = self.model.encoder.outcome
        if self.chosen is None or outcome.classes is None:
            return self.target.title(outcome.name)
        return f"probability of {outcome.classes[self.chosen]}"

    def table(self, rows: pd.DataFrame) -> pd.DataFrame:
        players = players_of(self.model.encoder)
        if len(players) > MAX_PLAYERS:
            raise InputError(f"explain takes up to {MAX_PLAYERS} columns, and this fit has {len(players):,}.")
        own, usual = self.values(rows), self.values(self.background)
        found = np.empty((len(rows), len(players)))
        if players:
            coalitions = Coalitions.of(len(players), self.shares, self.model.cost)
            quick = replace(self, model=self.model.quick)
            step = max(1, MIXED_CELLS // max(coalitions.own.size, 1))
            for some in (slice(first, first + step) for first in range(0, len(rows), step)):
                part = rows.iloc[some]
                mixed = quick.values(self._mixed(part, players, coalitions)).reshape(len(part), -1)
                found[some] = coalitions.contributions(mixed, usual, own[some])
        names = [f"`{name}`" if name == BASELINE else name for name in players]
        return pd.DataFrame(
            np.column_stack([np.full(len(rows), self.shares @ usual), found]), rows.index, [BASELINE, *names]
        )

    def values(self, frame: pd.DataFrame) -> np.ndarray:
        predictive = self.model.predictive(self.model.encoder.encode(frame).rows)
        if self.chosen is None:
            return self.target.predicted(predictive)
        return predictive.probabilities().to_numpy()[:, self.chosen]

    def _mixed(self, rows: pd.DataFrame, players: dict[str, list[str]], coalitions: Coalitions) -> pd.DataFrame:
        columns = {}
        for at, names in enumerate(players.values()):
            source = np.where(coalitions.own[:, at], np.arange(len(rows))[:, None], len(rows) + coalitions.background)
            for name in names:
                columns[name] = _stacked(rows[name], self.background[name]).take(source.ravel()).array
        return pd.DataFrame(columns)


def _stacked(first: pd.Series, second: pd.Series) -> pd.Series:
    """Each may hold its numbers, dates or labels in a type of its own."""
    if first.dtype != second.dtype and first.dtype.kind not in "Mif":
        first, second = (
            pd.Series(own / pd.Timedelta(days=1)) if own.dtype.kind == "m" else own.astype(object)
            for own in (first, second)
        )
    if second.isna().all() and first.dtype.kind in "Mf":
        second = second.astype(first.dtype)
    return pd.concat([first, second])
