"""Whether a fit without time= has errors that run on along a column of dates."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from anchornet.data.columns import kind_of
from anchornet.errors import InputError
from anchornet.features.blocks.numbers import NumberBlock
from anchornet.features.clock import instants
from anchornet.features.rows import Rows
from anchornet.model import scoring
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.model import Model

ROWS = 3_000  # the latest, since rows drawn at random would no longer be neighbours
COLUMNS = 4  # of dates, at most
LOOKED_AT = 200  # rows, to see whether text holds dates
FEWEST_ROWS = 50
LEAST, ERRORS = 0.1, 4.0  # a correlation must be above the first, and above so many standard errors


class Serial(NamedTuple):
    column: str
    correlation: float

    def describe(self) -> str:
        return (
            f"The errors of neighbouring rows along {self.column!r} have a correlation of {self.correlation:.2f}, so "
            f"intervals for later rows will be too narrow. To forecast, fit with time={self.column!r}."
        )


def find(model: Model, frame: pd.DataFrame) -> Serial | None:
    """`frame` has a training row for each record. Its dates count whether or not the formula uses them."""
    if model.encoder.clock or len(frame) < FEWEST_ROWS:
        return None
    found = [Serial(name, _correlation(model, frame, name, time)) for name, time in _dates(frame).items()]
    return max((own for own in found if own.correlation), key=lambda own: own.correlation, default=None)


def _dates(frame: pd.DataFrame) -> dict[str, np.ndarray]:
    found: dict[str, np.ndarray] = {}
    for name, values in frame.select_dtypes(exclude=["number", "bool", "category"]).items():
        try:
            if len(found) < COLUMNS and kind_of(values.iloc[:LOOKED_AT]) == "date":
                found[str(name)] = instants(values)
        except InputError:  # a column that the fit does not use need not be readable
            continue
    return found


def _correlation(model: Model, frame: pd.DataFrame, name: str, time: np.ndarray) -> float:
    """The largest that is clear, over all the rows and within each factor's groups; or 0. Ties fall at random."""
    order = np.lexsort([np.random.default_rng(0).random(len(time)), time])
    rows = model.observed(frame.iloc[order[~np.isnan(time[order])][-ROWS:]])
    if len(rows) < FEWEST_ROWS:
        return 0.0
    kinds, clear = [_errors(model.predictive(rows), rows), *_without_trend(model, rows, name)], [0.0]
    for errors, group in product(kinds, [np.zeros(len(rows)), *(() if rows.group is None else rows.group.T.numpy())]):
        order = np.argsort(group, kind="stable")
        pairs = np.flatnonzero(np.diff(group[order]) == 0)
        correlation = errors[order[pairs]] @ errors[order[pairs + 1]] / max(len(pairs), 1)
        if correlation > max(LEAST, ERRORS / max(len(pairs), 1) ** 0.5):
            clear.append(float(correlation))
    return max(clear)


def _without_trend(model: Model, rows: Rows, name: str) -> list[np.ndarray]:
    """A flexible fit can trace its errors by the date itself, which hides them and forecasts nothing. So here its date
    is held still, and a cubic in it stands for any true trend.
    """
    inputs = zip(model.encoder.blocks, model.encoder.spans, strict=True)
    trends = [span.start for item, span in inputs if item.term.name == name and isinstance(item, NumberBlock)]
    if not trends or model.spec.method.linear or model.encoder.outcome.classes or rows.censored is not None:
        return []
    assert rows.y is not None
    x, powers = rows.x.clone(), np.vander(rows.x[:, trends[0]].double().numpy(), 4)
    x[:, trends[0]] = x[:, trends[0]].median()
    errors = rows.y.numpy() - model.predictive(replace(rows, x=x)).quantile(0.5)
    errors -= powers @ np.linalg.lstsq(powers, errors)[0]
    return [errors / (errors.std() or 1.0)]


def _errors(predictive: Predictive, rows: Rows) -> np.ndarray:
    """With mean 0 and variance 1. For labels, those of the commonest class's probability."""
    assert rows.y is not None
    if predictive.family.kind == "label":
        commonest = int(rows.y.long().bincount().argmax())
        errors = (rows.y.numpy() == commonest) - predictive.probabilities().to_numpy()[:, commonest]
    else:
        errors = special.ndtri(scoring.pit(predictive, rows).clip(1e-3, 1 - 1e-3))
    return (errors - errors.mean()) / (errors.std() or 1.0)
