"""How far rows lie out in their predictions. Training rows lie nearer than new ones, which would prove too much."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import special

from anchornet.features.rows import Rows
from anchornet.model import scoring
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.scoring import Predicted

CALIBRATED = math.sqrt(2 / math.pi), 1 - 2 / math.pi  # the mean and the variance of a normal score's size
FURTHEST = 1e-3  # the tail probability beyond which a row counts no more, so that outliers decide nothing
SLIGHT = 0.05  # of the mean. Training rows that are nearer by less would cost 90% intervals under two points
MOST_LEVERAGE = 0.9
ROWS = 2_000  # that are scored


@dataclass(frozen=True)
class Surprise:
    """The mean size of the rows' normal scores."""

    mean: float  # for rows that the fit did not see
    variance: float
    rows: int  # behind those two
    trained: float  # the mean for training rows

    @classmethod
    def learn(cls, trained_on: Predicted, held_out: list[Predicted]) -> "Surprise":
        """Where no row was held out, each is taken as it would lie had it been, which its leverage tells."""
        own = _sizes(*trained_on)
        if held_out:
            unseen = np.concatenate([_sizes(*part) for part in held_out])
            return cls(float(unseen.mean()), float(unseen.var()), len(unseen), float(own.mean()))
        leverage = _leverage(trained_on[0])
        unseen = np.minimum(own * np.sqrt((1 + leverage) / (1 - leverage)), -special.ndtri(FURTHEST))
        mean = min(unseen.mean(), max(own.mean(), CALIBRATED[0]))
        return cls(float(mean), float(unseen.var()), len(own), float(own.mean()))

    @property
    def overfits(self) -> bool:
        return self.trained < (1 - SLIGHT) * self.mean

    def lead(self, predictive: Predictive, rows: Rows) -> float:
        """By how many standard errors these rows lie nearer than unseen ones did.

        It is taken on the log scale, where a mean of sizes is nearly normal.
        """
        sizes = _sizes(predictive, rows)
        error = math.sqrt(self.variance * (1 / len(sizes) + 1 / self.rows)) / self.mean
        return math.log(self.mean / max(sizes.mean(), 1e-9)) / max(error, 1e-9)


def _sizes(predictive: Predictive, rows: Rows) -> np.ndarray:
    """Each averaged over the ranks that its row may have. Labels are ranked from the likeliest."""
    assert rows.y is not None
    if predictive.family.kind == "label":
        table = predictive.probabilities().to_numpy()
        own = table[np.arange(len(rows)), rows.y.long()][:, None]
        low, high = ((1 + (table * before).sum(1)) / 2 for before in (table > own, table >= own))
    else:
        low, high = predictive.rank_range(scoring.seen(rows))
    low, high = (np.nan_to_num(own, nan=1.0).clip(FURTHEST, 1 - FURTHEST) for own in (low, high))
    narrow = high - low < 1e-6
    return np.where(narrow, np.abs(special.ndtri(low)), (_area(high) - _area(low)) / np.where(narrow, 1, high - low))


def _area(rank: np.ndarray) -> np.ndarray:
    """The integral of a normal score's size, from the middle rank to this one."""
    score = special.ndtri(rank)
    return -np.sign(score) * np.expm1(-(score**2) / 2) / math.sqrt(2 * math.pi)


def _leverage(predictive: Predictive) -> np.ndarray:
    """The variance of each row's first parameter, times the information that one row gives about it."""
    weights = predictive.marginals.weights
    means = predictive.marginals.mean
    covariance = predictive.marginals.covariance
    centre = torch.tensordot(weights, means, 1)
    variance = weights @ ((means - centre)[..., 0].square() + (0.0 if covariance is None else covariance[..., 0, 0]))
    information = predictive.family.given(predictive.trials).information(centre)[..., 0, 0]
    return (variance * information).nan_to_num().clamp(0, MOST_LEVERAGE).numpy()
