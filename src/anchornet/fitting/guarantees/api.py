"""`conformalize`, and what `fit` does with the rows that it has reserved."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from anchornet.data.formula import column
from anchornet.data.readings import Reading
from anchornet.errors import InputError, warn
from anchornet.fitting.fitted import own_settings
from anchornet.fitting.guarantees.coverage import Coverage
from anchornet.fitting.guarantees.losses import Choice
from anchornet.fitting.guarantees.record import Guarantees
from anchornet.fitting.guarantees.risk import Risk, unseen_losses
from anchornet.fitting.guarantees.unseen import Unseen
from anchornet.fitting.result import Fit

DELTA = 0.05


@own_settings()
def conformalize(fit: Fit, rows: Any, *, by: str | None = None) -> Fit:
    """Prove the coverage of a fit's intervals and label sets, from rows that it never saw.

    Args:
        fit: a `Fit`.
        rows: a table or a path, with the response. They must be drawn as the new rows will be.
        by: a column within each of whose levels the coverage is to hold.

    Returns:
        A new `Fit`, whose `guarantees` say what is proved. Its means and quantiles are unchanged.

    Example:
        >>> an.conformalize(fit, new).guarantees["coverage"]["status"]
        'proved'
    """
    if not isinstance(fit, Fit):
        raise InputError(f"conformalize takes the result of an.fit, not a {type(fit).__name__}.")
    if not isinstance(by, str | None):
        raise InputError(f"by= takes the name of a column, not a {type(by).__name__}.")
    design = fit._fitted.design
    if by in design.outcome.terms[0].columns:
        raise InputError(f"by={by!r} is the response, which a new row does not have.")
    if by is not None:  # so that every later table spells its levels as this one does
        design = replace(design, readings={by: Reading("label")} | design.readings)
        fit = replace(fit, _fitted=replace(fit._fitted, design=design))
    frame = design.read(rows)
    if by is not None:
        column(by).evaluate(frame)
    risk = fit._guarantees.risk if fit._guarantees else None
    return _guaranteed(fit, Unseen.of(fit._fitted, fit._report, frame), frame, by, risk, [])


@own_settings()
def with_reserved(fit: Fit, table: pd.DataFrame, reserved: np.ndarray, note: str) -> Fit:
    """`fit` was trained on the other rows of the table."""
    fitted, constant = fit._fitted, fit._report.constant
    assert constant is not None
    frame = fitted.design.read(table)
    unseen = Unseen.of(fitted, fit._report, frame, reserved=reserved)
    loss = Choice().learn(fitted.design.outcome, fitted.problem, constant)
    risk = Risk.of(loss, unseen_losses(fitted, [loss], unseen)[0], unseen.units, DELTA, unseen)
    return _guaranteed(fit, unseen, frame, None, risk, [note])


def _guaranteed(
    fit: Fit, unseen: Unseen, frame: pd.DataFrame, by: str | None, risk: Risk | None, notes: list[str]
) -> Fit:
    predictive = fit._fitted.predictive(unseen.rows)
    predictive.floor = fit._report.floor
    coverage = Coverage.learn(unseen, predictive, frame, by)
    found = Guarantees(coverage.public(), risk, [*notes, *unseen.notes], [*unseen.warnings, *coverage.warnings])
    for message in found.warnings:
        warn(message)
    if coverage.doubts:
        warn(f"Coverage is estimated and not proved, since {' and '.join(coverage.doubts)}.")
    return replace(fit, _guarantees=found)
