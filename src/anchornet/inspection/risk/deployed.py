"""`certify_risk(unseen=True)`: a bound for the very fit that was passed in."""

import math
from typing import Any

import numpy as np
import pandas as pd

from anchornet.errors import InputError, warn
from anchornet.inspection.fit import Fit, model_of, report_of
from anchornet.inspection.risk.certificate import Rate, RiskCertificate, line
from anchornet.model.distribution.predictive import Predictive
from anchornet.training.guarantees.losses import Choice, Loss
from anchornet.training.guarantees.risk import Risk, unseen_losses
from anchornet.training.guarantees.unseen import Unseen


class UnseenCertificate(RiskCertificate):
    """There is one predictor, so `fit` is `holdout_fit`, and `bound` is `holdout_bound`."""

    def predict(self, new: Any, *, seed: int | None = None) -> Predictive:
        return self.fit.predict(new)

    def __str__(self) -> str:
        show, rates = self._loss.show, {"false-positive": self.false_positive, "false-negative": self.false_negative}
        lines = [
            self.notes[0],
            "",
            line("risk, proved", f"at most {show(self.bound)}"),
            *(line(f"{name} rate, proved", f"at most {rate.bound:.2%}") for name, rate in rates.items() if rate),
            line("risk, estimated", show(self.empirical_risk)),
            line("a constant's risk, estimated", show(self.constant_risk)),
            "",
        ]
        notes = [*(f"Warning: {text}" for text in self.warnings), *self.notes[1:]]
        return "\n".join(lines + [f"- {note}" for note in notes])

    __repr__ = __str__


def certify_unseen(fit: Fit, frame: pd.DataFrame, choice: Choice, delta: float) -> UnseenCertificate:
    model, report = model_of(fit), report_of(fit)
    unseen = Unseen.of(model, report, frame)
    if unseen.scope.caveats or report.constant is None:
        raise InputError(f"No bound is proved for these rows, since {' and '.join(unseen.scope.caveats)}.")
    for message in unseen.warnings:
        warn(message)
    outcome, training, y = model.encoder.outcome, report.constant, unseen.rows.y
    assert y is not None
    loss, rule = choice.learn(outcome, model.problem, training), choice.rule(outcome.classes)
    values, units = unseen_losses(model, [loss] if rule is None else [loss, rule], unseen), unseen.units
    risk = Risk.of(loss, values[0], units, delta, unseen)
    rates: list[Rate | None] = [None, None]
    if rule is not None:
        positive = (y.numpy() == rule.code) & ~unseen.strange
        rates = [_rate(rule, values[1, side], units[side], delta, unseen) for side in (~positive, positive)]
    constant = np.where(unseen.strange, 1.0, loss(loss.constant(model.problem, training, unseen.rows), y))
    small_print = (
        f"It is about this very fit, from {len(y):,} rows that it never saw. Each proved figure fails with probability "
        f"at most {delta:g}. Choices made by looking at those rows, such as the best of several fits, are not covered."
    )
    return UnseenCertificate(
        bound=risk.bound,
        mcallester=min(1.0, risk.estimate + math.sqrt(-math.log(delta * (1 - unseen.refused)) / (2 * risk.draws))),
        empirical_risk=risk.estimate,
        kl=0.0,
        holdout_bound=risk.bound,
        holdout_risk=risk.estimate,
        constant_risk=Risk.of(loss, constant, units, delta, unseen).estimate,
        false_positive=rates[0],
        false_negative=rates[1],
        delta=delta,
        target=None,
        prior="none",
        seed=0,
        prior_rows=report.rows,
        bound_rows=len(y),
        passes=1,
        fit=fit,
        holdout_fit=fit,
        notes=[risk.claim, small_print, *unseen.warnings, *unseen.notes],
        _loss=loss,
        _rule=rule,
        _randomised=None,
    )


def _rate(rule: Loss, values: np.ndarray, units: np.ndarray, delta: float, unseen: Unseen) -> Rate:
    if not len(values):
        return Rate(0, None, 1.0, None, 1.0)
    found = Risk.of(rule, values, units, delta, unseen)
    return Rate(len(values), found.estimate, found.bound, found.estimate, found.bound)
