"""The fit under audit, its rows, and the refits that several parts of the audit share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from anchornet.data.records import Records
from anchornet.errors import InputError
from anchornet.features import streaming
from anchornet.features.factors import Factor, groups_of
from anchornet.features.rows import Rows
from anchornet.inspection.comparison.refits import Scorer, cross_validate, whole_units
from anchornet.inspection.fit import Fit, finish, model_of, report_of
from anchornet.model.model import Model
from anchornet.model.predictor import PlainNetwork
from anchornet.model.scoring import Scores
from anchornet.runtime import Runtime, Stream, derive_seed
from anchornet.spec.formula import parse, written
from anchornet.spec.spec import Spec
from anchornet.theory.networks import Network
from anchornet.training import fitting
from anchornet.training.folds.folds import Folds
from anchornet.training.methods import Linear
from anchornet.training.preparation.prepared import Prepared, prepare, records_of
from anchornet.training.report import errors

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
        encoder, random = model_of(fit).encoder, np.random.default_rng(derive_seed(seed, Stream.AUDITED_ROWS))
        pieces = None if encoder.clock else streaming.streamed_pieces(data)
        survey = streaming.survey(pieces, encoder.outcome.usable_weight, [], runtime) if pieces else None
        frame = encoder.read(survey.sample if survey else data)
        usable = encoder.outcome.usable_weight(frame) > 0
        if usable.sum() <= max_rows:
            model_of(fit).observed(frame)  # so that an error has its row's true number
        records = records_of(encoder.terms, frame[usable])
        total = survey.usable if survey else len(records.table)
        if len(records) > max_rows and encoder.clock and factor is None:  # the latest, so that neighbours stay so
            records = records.only(
                encoder.clock.read(records.frame).argsort(kind="stable").argsort() >= len(records) - max_rows
            )
        elif len(records) > max_rows:
            chosen = np.arange(len(records))
            if encoder.factors:
                finest = factor or max(encoder.factors, key=len)
                chosen = chosen[_in_few_groups(groups_of(finest, records.frame), max_rows, random)]
            records = records.only(np.isin(np.arange(len(records)), random.choice(chosen, max_rows, replace=False)))
        return cls(fit, records, total, seed, runtime, factor)

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each record. `rows` and `weight` follow it, and held-out scores those that are `scored`."""
        return self.records.frame

    @property
    def spec(self) -> Spec:
        return model_of(self.fit).spec

    @property
    def model(self) -> Model:
        return model_of(self.fit)

    @property
    def name(self) -> str:
        return self.spec.method.title

    @property
    def is_linear(self) -> bool:
        return self.spec.method.linear

    @property
    def linear_spec(self) -> Spec:
        formula = parse(self.spec.formula)
        straight = written(replace(formula, added=tuple(term.unsmoothed for term in formula.added)))
        return replace(self.spec, formula=straight, formulas=None, method=Linear(), network=None)

    @property
    def plain(self) -> PlainNetwork | None:
        return None if self.is_linear else self.model.predictor.plain_network

    @property
    def network(self) -> Network | None:
        """Without the inputs and paths that the default adds to it."""
        return self.plain.network if self.plain else None

    @cached_property
    def prepared(self) -> Prepared:
        return prepare(self.spec, self.records.table, self.runtime)

    @cached_property
    def rows(self) -> Rows:
        """As the fit itself encodes them."""
        return model_of(self.fit).observed(self.frame).weighted(torch.from_numpy(self.weight))

    @property
    def weight(self) -> np.ndarray:
        return self.records.weight

    @cached_property
    def trained_here(self) -> bool:
        """Whether the fit's own training rows had the number and the statistics of the audited ones."""
        own, again = model_of(self.fit), self.prepared
        learnt = [(item.encoder.public(), item.problem.origin, item.problem.unit) for item in (own, again)]
        return report_of(self.fit).rows == len(self.records.table) and learnt[0] == learnt[1]

    @cached_property
    def local(self) -> Fit:
        """The specification fitted to the audited rows."""
        return self.fit if self.trained_here else finish(fitting.train(self.prepared, self.runtime))

    @cached_property
    def restarts(self) -> list[Model]:
        specs = [replace(self.spec, seed=derive_seed(self.spec.seed, self.seed, k)) for k in range(1, SEEDS)]
        return [model_of(self.local), *self.runtime.map(partial(_refit, self.records.table), specs, "seeds")]

    @cached_property
    def linear(self) -> Model:
        return fitting.refit(self.linear_spec, self.records.table, self.runtime)

    @property
    def forwards(self) -> bool:
        """Whether each refit sees only the rows before those that it is scored on."""
        return self.model.encoder.clock is not None and self.factor is None

    @cached_property
    def scored(self) -> np.ndarray:
        return self.folds(FOLDS).scored

    @property
    def scored_weight(self) -> np.ndarray:
        return self.weight[self.scored]

    @cached_property
    def clusters(self) -> np.ndarray | None:
        """The sets of scored rows that are held out together, and so count as one piece of evidence."""
        return self.folds(FOLDS).units

    def cross_validate(self, specs: Mapping[str, Spec], count: int, scorer: Scorer) -> dict[str, Scores]:
        return cross_validate(specs, self.records, self.folds(count), self.seed, self.runtime, scorer)

    def folds(self, count: int) -> Folds:
        """Stratified by class, then by quantiles of the first principal component of x; whole groups by their size."""
        if len(self.frame) < FEWEST_ROWS:
            raise InputError(f"Held-out scores need at least {FEWEST_ROWS} rows, and there are {len(self.frame)}.")
        if self.forwards and (clock := self.model.encoder.clock):
            return Folds.in_time(clock.read(self.frame), count)
        if (units := whole_units([self.spec], self.factor, self.frame)) is not None:
            return Folds.of_units(units, count, self.seed)
        x, y = self.rows.x.double(), self.rows.y
        assert y is not None
        axis = torch.linalg.svd(x[:: -(-len(x) // 500)], full_matrices=False).Vh[:1].sum(0)
        strata = [y.numpy()] if self.fit.classes else []
        return Folds.dealt(len(x), count, self.seed, *strata, (x @ axis).numpy())

    @cached_property
    def _held_out(self) -> dict[str, Scores] | InputError:
        specs = {self.name: self.spec} | ({} if self.is_linear else {LINEAR: self.linear_spec})
        try:
            return self.cross_validate(specs, FOLDS, _scores)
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


def _refit(frame: pd.DataFrame, spec: Spec, runtime: Runtime) -> Model:
    return fitting.refit(spec, frame, runtime)


def _scores(model: Model, rows: Rows, seed: int) -> Scores:
    return errors.guesses(model.problem, rows, model.predictive(rows), seed) | {
        "outside": model.support.outside(rows.x).numpy()
    }
