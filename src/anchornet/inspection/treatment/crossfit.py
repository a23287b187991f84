"""Each row's chance of each arm and its expected response under each, from fits that never saw it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from anchornet.data import labels
from anchornet.errors import InputError
from anchornet.inspection.effects.study import chosen_classes
from anchornet.inspection.effects.targets import Mean, RestrictedMean, Survival
from anchornet.inspection.treatment import censoring
from anchornet.inspection.treatment.sample import Sample
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.model import Model
from anchornet.runtime import Runtime
from anchornet.spec.formula import Term, joined, parse, parse_term, quote
from anchornet.spec.outcome import Outcome
from anchornet.spec.spec import Spec
from anchornet.threads import single_thread
from anchornet.training import fitting

WEIGHT, LOST, FOLLOWED = "(weight)", "(lost)", "(followed)"  # columns that the fits are given beside the table's
UNHEARD_OF = 1e-9  # the least propensity, which only keeps a weight finite
FEWEST_LOST = 30  # rows, from which the chance of being censored may depend on the columns

Quantity = Mean | Survival | RestrictedMean


@dataclass(frozen=True, eq=False)
class Nuisances:
    propensity: np.ndarray  # (entries, arms)
    means: np.ndarray  # (entries, arms)
    residual: np.ndarray  # under each one's own arm
    before: "Nuisances | None" = None  # as they were before the sieve corrected them


@dataclass(frozen=True, eq=False)
class Crossfit:
    spec: Spec  # of the response's model, with the treatment among its terms
    outcome: Outcome
    treatment: str
    quantity: Quantity
    label: object
    sample: Sample

    def run(self, runtime: Runtime) -> Nuisances:
        sample = self.sample
        propensity = self._held_out(self._of_treatment(), sample.frame, _propensity, runtime).clip(UNHEARD_OF)
        found = self._held_out(self.spec, sample.frame, _responses, runtime)
        means, curves = found[:, : len(sample.arms)], found[:, len(sample.arms) :]
        if self.outcome.event:
            return Nuisances(propensity, means, self._censored(curves, runtime))
        return Nuisances(propensity, means, curves[:, 0] - (means * sample.received).sum(1))

    def _of_treatment(self) -> Spec:
        """Exposure is one more thing that the arms may differ in."""
        formula, outcome = parse(self.spec.formula), self.outcome
        exposure = [parse_term(own) for own in (outcome.offset, outcome.trials) if own]
        terms: list[Term] = [*formula.added, *map(joined, formula.products), *exposure]
        others = " + ".join(term.source for term in terms if self.treatment not in term.columns) or "1"
        return self._beside(f"C({quote(self.treatment)}) ~ {others}")

    def _beside(self, formula: str, **options: Any) -> Spec:
        spec = self.spec
        kept = {name: getattr(spec, name) for name in ("method", "group", "units", "weights", "weight_type", "seed")}
        return replace(Spec(formula, None, **kept), **options)

    def _censored(self, curves: np.ndarray, runtime: Runtime) -> np.ndarray:
        assert not isinstance(self.quantity, Mean)
        frame, end = self.sample.frame, self.quantity.time
        y, ended = (
            self.outcome.y(frame),
            np.asarray(self.outcome.censoring(frame, np.ones(len(frame), dtype=bool))) == 0,
        )
        censoring.check_follow_up(self.sample, y, ended, end)
        lost, risk = ~ended & (y < end), np.zeros(len(y))
        if self.sample.count(lost) >= FEWEST_LOST:
            formula = f"{quote(FOLLOWED)} ~ {self.spec.formula.removeprefix(f'{self.outcome.response} ~ ')}"
            spec = self._beside(formula, family=censoring.FAMILY, event=LOST, constant=censoring.CONSTANT)
            followed = frame.assign(**{FOLLOWED: y.clip(end / censoring.TIMES, end), LOST: lost})
            risk = self._held_out(spec, followed, _risk, runtime)[:, 0]
        staying = censoring.Staying.learn(y, lost, risk, self.sample.weight)
        errors = censoring.residuals(censoring.times(end), curves, y, ended, staying)
        return errors[:, -1] if isinstance(self.quantity, Survival) else np.trapezoid(errors, censoring.times(end))

    def _held_out(self, spec: Spec, frame: pd.DataFrame, ask: "Question", runtime: Runtime) -> np.ndarray:
        if spec.weights or (self.sample.weight != 1).any():
            spec, frame = replace(spec, weights=WEIGHT), frame.assign(**{WEIGHT: self.sample.weight})
        folds = np.unique(self.sample.fold).tolist()
        parts = runtime.map(partial(self._fold, spec, frame, ask), folds, "folds")
        return np.concatenate(parts)[self.sample.fold.argsort(kind="stable").argsort()]

    def _fold(self, spec: Spec, frame: pd.DataFrame, ask: "Question", fold: int, runtime: Runtime) -> np.ndarray:
        held = self.sample.fold == fold
        try:
            model = fitting.refit(spec, frame[~held], runtime)
        except InputError as error:
            raise InputError(f"{spec.formula[:60]!r} could not be fitted without fold {fold + 1}. {error}") from error
        with single_thread():
            return ask(self, model, frame[held])


Question = Callable[[Crossfit, Model, pd.DataFrame], np.ndarray]


def _predictive(model: Model, frame: pd.DataFrame) -> Predictive:
    return model.quick.predictive(model.encoder.encode(model.encoder.read(frame)).rows)


def _propensity(study: Crossfit, model: Model, frame: pd.DataFrame) -> np.ndarray:
    found = _predictive(model, frame).probabilities()
    return found.to_numpy()[:, labels.codes(study.sample.arms, list(found.columns))]


def _responses(study: Crossfit, model: Model, frame: pd.DataFrame) -> np.ndarray:
    """The quantity under each arm. Then what the row shows of it, or with censoring its own survival curve."""
    quantity, classes = study.quantity, model.encoder.outcome.classes
    each = [_predictive(model, frame.assign(**{study.treatment: arm})) for arm in study.sample.arms]
    y = model.encoder.outcome.y(frame)
    if classes is not None:
        chosen = chosen_classes(classes, model.family, study.label)
        values = np.eye(len(classes))[chosen[0]] if chosen else np.array(classes, dtype=float)
        return np.column_stack([*(own.probabilities().to_numpy() @ values for own in each), values[y.astype(int)]])
    means = [quantity.predicted(own) for own in each]
    if isinstance(quantity, Mean):
        return np.column_stack([*means, y])
    if study.outcome.event:
        return np.column_stack([*means, _predictive(model, frame).survival(censoring.times(quantity.time))])
    return np.column_stack([*means, y > quantity.time if isinstance(quantity, Survival) else y.clip(0, quantity.time)])


def _risk(study: Crossfit, model: Model, frame: pd.DataFrame) -> np.ndarray:
    """The log of the hazard of censoring that a row would run up."""
    assert not isinstance(study.quantity, Mean)
    return np.log(-np.log(_predictive(model, frame).survival(study.quantity.time).clip(1e-12, 1 - 1e-12)))
