"""A few rows that stand for many, for `explain` to compare a row with."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from pandas.api import types

from anchornet.data import labels
from anchornet.data.columns import numbers
from anchornet.fitting.fitted import Fitted
from anchornet.methods import inference

CANDIDATES, FEATURES = 2_000, 100  # the most rows to choose among, and columns of x to match
PASSES = 3  # over the strata. A fourth seldom changes a choice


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
    nearly the whole table's mean and variance in each input.
    """
    if len(frame) <= count:
        return frame, weight / weight.sum()
    if len(frame) > (most := max(count, inference.rows_for(fitted.problem, CANDIDATES))):
        some = np.random.default_rng(0).choice(len(frame), most, replace=False)
        frame, weight = frame.iloc[some], weight[some]
    rows, share = fitted.design.encode(frame).batch, weight / weight.sum()
    centre = fitted.unconstrained.centre(rows)[:, 0].numpy()
    x = rows.x[:, :FEATURES].double().numpy()
    features = np.column_stack([centre, x, x**2])
    features -= share @ features
    features /= np.sqrt(share @ features**2).clip(1e-12)
    features[:, 0] *= np.sqrt(features.shape[1])  # the prediction counts as much as all the inputs
    order = centre.argsort(kind="stable")
    ends = share[order].cumsum().searchsorted(np.linspace(0, 1, count + 1)).clip(max=len(order) - 1)
    strata = [order[first : last + 1] for first, last in pairwise(ends)]
    chosen = np.array([own[len(own) // 2] for own in strata])
    for at in [*range(count)] * PASSES:
        others = features[chosen].sum(0) - features[chosen[at]]
        chosen[at] = strata[at][np.square(others + features[strata[at]]).sum(1).argmin()]
    return frame.iloc[chosen], np.full(count, 1 / count)


def _plain(values: pd.Series) -> list:
    if types.is_timedelta64_dtype(values):
        values = pd.Series(numbers(values))
    return [None if pd.isna(value) else labels.plain(value) for value in values]
