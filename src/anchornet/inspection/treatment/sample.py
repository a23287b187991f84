"""The rows of a study: their arms, their folds, and which of them are independent draws."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from anchornet.data import labels
from anchornet.data.columns import words
from anchornet.data.records import Records
from anchornet.errors import InputError, unknown
from anchornet.model.metrics import Estimate
from anchornet.training.folds.folds import Folds

MOST_ARMS = 10
FEWEST_DRAWS = 10  # in an arm. With fewer, a normal interval for its mean would be a guess
# The base, wherever such a name sorts. The earlier pattern wins.
CONTROLS = (r"(control|placebo|sham)s?\b", r"(usual|standard)\b", r"(none|no|not|non)\b", r"un\w+ed\b")


@dataclass(frozen=True, eq=False)
class Sample:
    """An entry is a record, or the part of a record's count that falls in one fold."""

    records: Records
    arms: list  # the base first
    record: np.ndarray  # of each entry, as are the rest
    arm: np.ndarray
    fold: np.ndarray
    weight: np.ndarray
    draws: np.ndarray  # how many independent rows it stands for
    cluster: np.ndarray | None  # numbered from 0, where those are the independent draws instead

    @cached_property
    def frame(self) -> pd.DataFrame:
        return self.records.frame.iloc[self.record].reset_index(drop=True)

    @cached_property
    def received(self) -> np.ndarray:
        """(entries, arms): 1 for each one's own arm."""
        return np.eye(len(self.arms))[self.arm]

    def mean(self, values: np.ndarray, counted: np.ndarray) -> Estimate:
        """The weighted sum of the values over that of `counted`."""
        total = self.weight @ counted
        value = float(self.weight @ values / total)
        return Estimate(value, self.weight * (values - value * counted) / total)

    def independent(self, terms: np.ndarray) -> np.ndarray:
        """Terms of a sum over the entries, (entries, ...), as terms whose squares sum to its variance."""
        if self.cluster is None:
            return (terms.T / np.sqrt(self.draws)).T
        sums = np.zeros((self.cluster.max() + 1, *terms.shape[1:]))
        np.add.at(sums, self.cluster, terms)
        return sums

    def count(self, chosen: np.ndarray) -> float:
        """Of the independent draws among these entries."""
        return float(self.draws[chosen].sum() if self.cluster is None else len(np.unique(self.cluster[chosen])))

    def summary(self, estimate: Estimate, level: float, remainder: float) -> dict[str, float]:
        """By Student's t. Where a few draws hold most of the variance, it has as few degrees of freedom.

        The `remainder` is the size of an error that the draws do not show.
        """
        squares, count = self.independent(estimate.influence) ** 2, self.count(estimate.influence != 0)
        if count < 2:
            return dict.fromkeys(("sd", "lower", "upper", "p"), np.nan)
        sd = np.sqrt(squares.sum() * count / (count - 1) + remainder**2)
        each = self.draws if self.cluster is None else 1.0
        # Satterthwaite's, from the scatter of the squares.
        scatter = (np.square(squares / squares.sum()) / each).sum() - 1 / count
        freedom = min(count - 1, 2 / max(scatter, 1e-12))
        margin = sd * special.stdtrit(freedom, (1 + level) / 2)
        p = 2 * special.stdtr(freedom, -abs(estimate.value) / sd)
        return {"sd": sd, "lower": estimate.value - margin, "upper": estimate.value + margin, "p": p}

    @classmethod
    def of(
        cls,
        records: Records,
        values: pd.Series,
        arms: list,
        *,
        counts: bool,
        cluster: np.ndarray | None,
        folds: int,
        seed: int,
    ) -> "Sample":
        """`values` and `cluster` are those of the records. With `counts`, their weights are frequencies."""
        arm, record, weight = labels.codes(words(values), arms), np.arange(len(records)), records.weight
        draws = np.ones(len(record))
        if cluster is not None and not is_mixed(arm, cluster):
            sizes, arm_of = np.bincount(cluster), pd.Series(arm).groupby(cluster).first().to_numpy()
            fold = Folds.dealt(len(sizes), folds, seed, arm_of, sizes).fold[cluster]
        elif counts:  # held out whole, a large count would leave the other folds with no row like it
            whole = np.ceil(weight).astype(np.int64)
            parts = np.random.default_rng(seed).multinomial(whole, np.full(folds, 1 / folds))
            record, fold = parts.nonzero()
            weight = draws = parts[record, fold] * (weight / whole)[record]
        else:
            fold = Folds.dealt(len(record), folds, seed, arm).fold
        found = cls(
            records, arms, record, arm[record], fold, weight, draws, None if cluster is None else cluster[record]
        )
        for at, name in enumerate(arms):
            if (count := found.count(found.arm == at)) < FEWEST_DRAWS:
                kind = "rows" if cluster is None else "groups"
                raise InputError(
                    f"Each arm needs {FEWEST_DRAWS} {kind} or more, and {name!r} has {count:g}. "
                    "Merge it with another, or drop its rows."
                )
        return found


def is_mixed(arm: np.ndarray, cluster: np.ndarray) -> bool:
    """Whether the arms mostly differ within the clusters, and not between them."""
    return bool((pd.Series(arm).groupby(cluster).transform("nunique") > 1).mean() > 0.5)


def arms_of(values: pd.Series, base: Any) -> list:
    arms = labels.distinct(words(values))
    if not 2 <= len(arms) <= MOST_ARMS:
        remedy = " For a dose, cut it into arms, or fit it with varying=." if len(arms) > 1 else ""
        raise InputError(f"A treatment has 2 to {MOST_ARMS} arms, and {values.name!r} has {len(arms):,}.{remedy}")
    if base is None:
        first = next((at for name in CONTROLS for at, arm in enumerate(arms) if re.match(name, str(arm).lower())), 0)
    elif (first := int(labels.codes([base], arms)[0])) < 0:
        raise unknown(f"arm of {values.name!r} called", base, arms)
    return [arms.pop(first), *arms]
