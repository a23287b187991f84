"""What happened against what a fit expected, summed over sets of rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from anchornet.features.rows import Rows
from anchornet.inspection import tallies
from anchornet.inspection.evaluation import lifetimes
from anchornet.model import scoring
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.model import Model

DECILES = 10


@dataclass(frozen=True, eq=False)
class Experience:
    quantity: str
    actual: np.ndarray
    expected: np.ndarray
    exposure: np.ndarray | None
    risk: np.ndarray  # by which the rows are ranked
    weight: np.ndarray
    clusters: np.ndarray | None

    @classmethod
    def of(
        cls,
        model: Model,
        rows: Rows,
        predictive: Predictive,
        chosen: int | None,
        time: float | None,
        clusters: np.ndarray | None,
    ) -> "Experience":
        """With censoring it is of the events, and with a `chosen` class of the rows that have it."""
        seen, exposure, weight = scoring.seen(rows), tallies.exposure_of(model, rows), rows.weight.numpy()
        if seen.censored is not None:
            risk = (
                -predictive.probabilities().to_numpy() @ predictive.class_scores
                if time is None
                else predictive.cdf(time)
            )
            expected = lifetimes.expected_events(predictive, rows)
            return cls("events", seen.censored != 1, expected, None, risk, weight, clusters)
        if chosen is not None and predictive.classes is not None:
            quantity, actual = f"rows of {predictive.classes[chosen]}", seen.y == chosen
            expected = predictive.probabilities().to_numpy()[:, chosen]
        else:
            quantity, expected = model.encoder.outcome.name, predictive.mean()
            actual = scoring.responses(predictive, rows).astype(float)
        risk = expected if exposure is None else expected / exposure.clip(1e-300)
        return cls(quantity, actual, expected, exposure, risk, weight, clusters)

    @property
    def size(self) -> np.ndarray:
        return self.weight if self.exposure is None else self.weight * self.exposure

    def deciles(self) -> pd.DataFrame:
        """Rows with one prediction stay together, so there may be fewer than ten."""
        rank = np.unique(self.risk, return_inverse=True)[1]
        sizes = np.bincount(rank, self.size)
        tenth = (DECILES * (sizes.cumsum() - sizes / 2) / sizes.sum()).astype(int).clip(max=DECILES - 1)
        used, codes = np.unique(tenth[rank], return_inverse=True)
        return self.table(codes, pd.Index(used + 1, name="decile"))

    @np.errstate(divide="ignore", invalid="ignore")
    def table(self, codes: np.ndarray, index: pd.Index) -> pd.DataFrame:
        def total(values: np.ndarray) -> np.ndarray:
            return np.bincount(codes, values, len(index))

        size, actual, expected = total(self.size), total(self.weight * self.actual), total(self.weight * self.expected)
        ratio = actual / expected
        errors = pd.Series(self.weight * (self.actual - ratio[codes] * self.expected))
        units = np.arange(len(codes)) if self.clusters is None else self.clusters
        error = np.sqrt((errors.groupby([codes, units]).sum() ** 2).groupby(level=0).sum().to_numpy())
        found = {"rows": np.bincount(codes), "exposure": size, "actual": actual, "expected": expected, "ratio": ratio}
        found |= {"ratio_se": error / np.abs(expected), "actual_rate": actual / size, "expected_rate": expected / size}
        found["lift"] = actual / size / (actual.sum() / size.sum())
        return pd.DataFrame(found, index).drop(columns=["exposure"] if self.exposure is None else [])
