"""The fit under audit, its rows, and the refits that several parts of the audit share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from anchornet.comparison.folds import Scorer, cross_validate, deal, groups_of, in_time_order
from anchornet.data.batches import Batch
from anchornet.data.encoding.factors import Factor
from anchornet.data.io import streaming
from anchornet.data.records import Records
from anchornet.errors import InputError
from anchornet.fitting import Fit, fitted_of, report_of
from anchornet.fitting.api import finish
from anchornet.fitting.fitted import Fitted
from anchornet.fitting.preparation import Prepared, prepare, records_of
from anchornet.fitting.recipe import Recipe
from anchornet.fitting.reports import errors, serial
from anchornet.fitting.reports.scores import Scores
from anchornet.methods import Linear
from anchornet.methods.contract import PlainNetwork
from anchornet.networks import Network
from anchornet.predictive import Predictive
from anchornet.runtime import Runtime, Stream, derive_seed

LINEAR = Linear.title
SEEDS, FOLDS = 5, 10
FEWEST_ROWS = 50  # with fewer, almost any fit would pass as calibrated
KEPT_GROUPS = 100  # at least, where a table is cut down


@dataclass(frozen=True, eq=False)
class Subject:
    fit: Fit
    records: Records  # of the audited rows, each with a response and a positive weight
    table_rows: int  # such rows in the whole table
    seed: int
    runtime: Runtime
    factor: Factor | None = None  # whose groups are held out whole

    @classmethod
    def of(
        cls, fit: Fit, data: Any, max_rows: int, seed: int, runtime: Runtime, factor: Factor | None = None
    ) -> "Subject":
        design, random = fitted_of(fit).design, np.random.default_rng(derive_seed(seed, Stream.AUDITED_ROWS))
        pieces = None if design.clock else streaming.streamed_pieces(data)
        survey = streaming.survey(pieces, design.outcome.usable_weight, [], runtime) if pieces else None
        frame = design.read(survey.sample if survey else data)
        usable = design.outcome.usable_weight(frame) > 0
        if usable.sum() <= max_rows:
            fitted_of(fit).observed(frame)  # so that an error has its row's true number
        records = records_of(design.terms, frame[usable])
        total = survey.usable if survey else len(records.table)
        if len(records) > max_rows and design.clock and factor is None:  # the latest, so that neighbours stay so
            records = records.only(
                design.clock.read(records.frame).argsort(kind="stable").argsort() >= len(records) - max_rows
            )
        elif len(records) > max_rows:
            chosen = np.arange(len(records))
            if design.factors:
                finest = factor or max(design.factors, key=len)
                chosen = chosen[_in_few_groups(groups_of(finest, records.frame), max_rows, random)]
            records = records.only(np.isin(np.arange(len(records)), random.choice(chosen, max_rows, replace=False)))
        return cls(fit, records, total, seed, runtime, factor)

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each record. `rows` and `weight` follow it, and held-out scores those that are `scored`."""
        return self.records.frame

    @property
    def recipe(self) -> Recipe:
        return fitted_of(self.fit).recipe

    @property
    def fitted(self) -> Fitted:
        return fitted_of(self.fit)

    @property
    def name(self) -> str:
        return self.recipe.method.title

    @property
    def is_linear(self) -> bool:
        return self.recipe.method.linear

    @property
    def linear_recipe(self) -> Recipe:
        return replace(self.recipe, method=Linear(), network=None)

    @property
    def plain(self) -> PlainNetwork | None:
        return None if self.is_linear else self.fitted.posterior.plain_network

    @property
    def network(self) -> Network | None:
        """Without the inputs and paths that the default adds to it."""
        return self.plain.network if self.plain else None

    @cached_property
    def prepared(self) -> Prepared:
        return prepare(self.recipe, self.records.table, self.runtime, screen=False)

    @cached_property
    def rows(self) -> Batch:
        """As the fit itself encodes them."""
        return fitted_of(self.fit).observed(self.frame).weighted(torch.from_numpy(self.weight))

    @property
    def weight(self) -> np.ndarray:
        return self.records.weight

    @cached_property
    def trained_here(self) -> bool:
        """Whether the fit's own training rows had the number and the statistics of the audited ones."""
        own, again = fitted_of(self.fit), self.prepared
        learnt = [(item.design.public().to_json(), item.problem.to_json()) for item in (own, again)]
        return report_of(self.fit).rows == len(self.records.table) and learnt[0] == learnt[1]

    @cached_property
    def local(self) -> Fit:
        """The recipe fitted to the audited rows."""
        return self.fit if self.trained_here else finish(Fitted.train(self.prepared, self.runtime), self.prepared)

    @cached_property
    def restarts(self) -> list[Fitted]:
        recipes = [replace(self.recipe, seed=derive_seed(self.recipe.seed, self.seed, k)) for k in range(1, SEEDS)]
        return [fitted_of(self.local), *self.runtime.map(partial(_refit, self.records.table), recipes, "seeds")]

    @cached_property
    def linear(self) -> Fitted:
        return Fitted.refit(self.linear_recipe, self.records.table, self.runtime)

    @property
    def forwards(self) -> bool:
        """Whether each refit sees only the rows before those that it is scored on."""
        return self.fitted.design.clock is not None and self.factor is None

    @property
    def serial(self) -> str | None:
        """A column of dates along which the fit's errors in these rows run on."""
        found = serial.find(self.fitted, self.frame)
        return found.column if found else None

    @cached_property
    def scored(self) -> np.ndarray:
        return self.folds(FOLDS) >= 0

    @property
    def scored_weight(self) -> np.ndarray:
        return self.weight[self.scored]

    @cached_property
    def clusters(self) -> np.ndarray | None:
        """The sets of scored rows that are held out together, and so count as one piece of evidence."""
        if self.forwards:
            return self.folds(FOLDS)[self.scored]
        return None if self.factor is None else groups_of(self.factor, self.frame)

    def cross_validate(self, recipes: Mapping[str, Recipe], count: int, scorer: Scorer) -> dict[str, Scores]:
        fold = self.folds(count)
        return cross_validate(recipes, self.records, fold, self.seed, self.runtime, scorer, forwards=self.forwards)

    def folds(self, count: int) -> np.ndarray:
        """Stratified by class, then by quantiles of the first principal component of x; whole groups by their size."""
        if len(self.frame) < FEWEST_ROWS:
            raise InputError(f"Held-out scores need at least {FEWEST_ROWS} rows, and there are {len(self.frame)}.")
        if self.forwards and (clock := self.fitted.design.clock):
            return in_time_order(clock.read(self.frame), count)
        if self.clusters is not None:
            if len(sizes := np.bincount(self.clusters)) < count:
                raise InputError(f"{count} folds need at least as many groups, and there are {len(sizes)}.")
            return deal(len(sizes), count, self.seed, sizes)[self.clusters]
        x, y = self.rows.x.double(), self.rows.y
        assert y is not None
        axis = torch.linalg.svd(x[:: -(-len(x) // 500)], full_matrices=False).Vh[:1].sum(0)
        strata = [y.numpy()] if self.fit.classes else []
        return deal(len(x), count, self.seed, *strata, (x @ axis).numpy())

    @cached_property
    def _held_out(self) -> dict[str, Scores] | InputError:
        recipes = {self.name: self.recipe} | ({} if self.is_linear else {LINEAR: self.linear_recipe})
        try:
            return self.cross_validate(recipes, FOLDS, _scores)
        except InputError as error:
            return error

    @property
    def held_out(self) -> dict[str, Scores]:
        """Of the fit and then of the linear fit. A failure is remembered too, so that the folds run once."""
        if isinstance(self._held_out, InputError):
            raise self._held_out
        return self._held_out


def _in_few_groups(codes: np.ndarray, rows: int, random: np.random.Generator) -> np.ndarray:
    """Rows drawn from all groups would leave small groups with one row each, so some groups are drawn first."""
    rank = random.permutation(codes.max() + 1)[codes]
    return rank <= max(KEPT_GROUPS - 1, np.searchsorted(np.bincount(rank).cumsum(), rows))


def _refit(frame: pd.DataFrame, recipe: Recipe, runtime: Runtime) -> Fitted:
    return Fitted.refit(recipe, frame, runtime)


def _scores(fitted: Fitted, rows: Batch, predictive: Predictive, seed: int) -> Scores:
    return errors.guesses(fitted.problem, rows, predictive, seed) | {"outside": fitted.support.outside(rows.x).numpy()}
