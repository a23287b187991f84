"""A few rows that stand for many, for `explain` to compare a row with."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from pandas.api import types

from anchornet.data import labels
from anchornet.data.columns import numbers
from anchornet.fitting.fitted import Fitted
from anchornet.fitting.reports.importance import rough_predictions
from anchornet.methods import inference

CANDIDATES, FEATURES = 2_000, 100  # the most rows to choose among, and columns of x to match
PASSES = 3  # over the strata. A fourth seldom changes a choice
TINY = 1e-12  # keeps a constant from being divided by 0


@dataclass(frozen=True, eq=False)
class Population:
    """As a model file holds it."""

    columns: dict[str, list[str | float | None]]
    weight: list[float]

    @classmethod
    def of(cls, fitted: Fitted, frame: pd.DataFrame, weight: np.ndarray, count: int) -> "Population":
        frame, weight = standing_for(fitted, frame, weight, count)
        return cls({name: _plain(frame[name]) for name in fitted.design.predicting}, weight.tolist())

    def frame(self, fitted: Fitted) -> pd.DataFrame:
        columns = {name: pd.Series(values, dtype=object).infer_objects() for name, values in self.columns.items()}
        return fitted.design.read(pd.DataFrame(columns)) if columns else pd.DataFrame(index=range(len(self.weight)))


def standing_for(
    fitted: Fitted, frame: pd.DataFrame, weight: np.ndarray, count: int
) -> tuple[pd.DataFrame, np.ndarray]:
    """Up to `count` rows with their shares. One comes from each stratum of the prediction, and together they have
    the candidates' mean of `rough_predictions`, and nearly their mean and variance in each input.
    """
    if len(frame) <= count:
        return frame, weight / weight.sum()
    if len(frame) > (most := max(count, inference.rows_for(fitted.problem, CANDIDATES))):
        some = np.random.default_rng(0).choice(len(frame), most, replace=False)
        frame, weight = frame.iloc[some], weight[some]
    rows, share = fitted.design.encode(frame).batch, weight / weight.sum()
    predicted = rough_predictions(fitted, rows)[:, 0].nan_to_num(0, 0, 0).numpy()
    x = rows.x[:, :FEATURES].double().numpy()
    features = np.column_stack([predicted, x, x**2])
    features -= share @ features
    features /= np.sqrt(share @ features**2).clip(TINY)
    features[:, 0] *= np.sqrt(features.shape[1])  # the prediction counts as much as all the inputs
    order = predicted.argsort(kind="stable")
    ends = share[order].cumsum().searchsorted(np.linspace(0, 1, count + 1)).clip(max=len(order) - 1)
    strata = [order[first : last + 1] for first, last in pairwise(ends)]
    chosen = np.array([own[len(own) // 2] for own in strata])
    for at in [*range(count)] * PASSES:
        others = features[chosen].sum(0) - features[chosen[at]]
        chosen[at] = strata[at][np.square(others + features[strata[at]]).sum(1).argmin()]
    return frame.iloc[chosen], _balanced(features[chosen, 0])


def _balanced(errors: np.ndarray) -> np.ndarray:
    """The shares nearest to equal ones under which these average to 0, as far as no share is negative."""
    spread = errors - errors.mean()
    shares = (1 - errors.mean() * spread / max(spread.var(), TINY)).clip(min=0)
    return shares / shares.sum()


def _plain(values: pd.Series) -> list:
    if types.is_timedelta64_dtype(values):
        values = pd.Series(numbers(values))
    return [None if pd.isna(value) else labels.plain(value) for value in values]
