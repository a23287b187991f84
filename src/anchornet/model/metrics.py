"""Held-out scores as estimates with each row's influence, so that any difference has a paired standard error."""

from typing import NamedTuple

import numpy as np
from scipy import special

from anchornet.model import scoring
from anchornet.model.scoring import Scores

NEWTON_STEPS = 50


class Estimate(NamedTuple):
    """To first order, the error of `value` is the sum of `influence` over rows."""

    value: float
    influence: np.ndarray

    def minus(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.influence - other.influence)

    def error(self, clusters: np.ndarray | None = None) -> float:
        """The standard error, where rows are independent, or else the clusters 0, 1, ... are."""
        sums = self.influence if clusters is None else np.bincount(clusters, self.influence)
        return float(np.sqrt(np.square(sums).sum() * len(sums) / (len(sums) - 1))) if len(sums) > 1 else np.nan


@np.errstate(invalid="ignore")
def mean(values: np.ndarray, weight: np.ndarray) -> Estimate:
    share = weight / weight.sum()
    value = float(share @ values)
    return Estimate(value, share * (values - value))


def auc(probabilities: np.ndarray, y: np.ndarray, weight: np.ndarray) -> Estimate:
    """Each class that occurs against the rest, averaged. The influences are those of DeLong and others (1988)."""
    present, value, influence = np.unique(y), 0.0, np.zeros(len(y))
    for label in present:
        rank = np.unique(probabilities[:, label], return_inverse=True)[1]
        inside, outside = (weight * side / (weight @ side) for side in (y == label, y != label))
        masses = np.bincount(rank, outside), np.bincount(rank, inside)
        beats, loses = ((mass.cumsum() - mass / 2)[rank] for mass in masses)
        area = float(inside @ beats)
        value, influence = value + area, influence + inside * (beats - area) + outside * (1 - loses - area)
    return Estimate(value / len(present), influence / len(present))


def calibration_slope(probabilities: np.ndarray, y: np.ndarray, weight: np.ndarray) -> Estimate:
    """b in the best fit of softmax(a + b log p): 1 is calibrated, and less is overconfident.

    With two classes it is the slope of a logistic regression on the logit. NaN where no finite b is best.
    """
    present, y = np.unique(y, return_inverse=True)
    logs, truth = np.log(probabilities[:, present].clip(1e-12)), np.eye(len(present))[y]
    share, point = weight / weight.sum(), np.zeros(len(present))  # b, then a for each class but the first
    for _ in range(NEWTON_STEPS):
        p = special.softmax(point[0] * logs + np.r_[0, point[1:]], axis=1)
        centred, weighted = logs - (p * logs).sum(1, keepdims=True), p * share[:, None]
        scores = share[:, None] * np.column_stack([(truth * centred).sum(1), (truth - p)[:, 1:]])
        information = np.diag(weighted.sum(0)) - weighted.T @ p
        information[0] = information[:, 0] = (weighted * centred).sum(0)
        information[0, 0] = (weighted * centred**2).sum()
        if np.linalg.eigvalsh(information)[0] < 1e-12:
            break
        influence = np.linalg.solve(information, scores.T)
        step = influence.sum(1)
        if np.abs(step).max() < 1e-8:
            return Estimate(float(point[0]), influence[0])
        point += step / max(1, np.abs(step).max() / 2)
    return Estimate(np.nan, np.full(len(y), np.nan))


def measure(scores: Scores, weight: np.ndarray, *, ranks: bool = True) -> dict[str, Estimate]:
    """Every metric that these scores allow; without `ranks`, only those that are means over rows."""
    found: dict[str, Estimate] = {name: mean(scores[name], weight) for name in ("nll", "crps") if name in scores}
    if "pit" in scores:
        found["coverage"] = mean(scoring.covered(scores["pit"], 0.9), weight)
    if "probabilities" in scores:
        probabilities, y = scores["probabilities"], scores["y"].astype(int)
        found["error"] = mean(probabilities.argmax(1) != y, weight)
        if ranks:
            found["auc"] = auc(probabilities, y, weight)
            found["calibration_slope"] = calibration_slope(probabilities, y, weight)
    return found
