"""Scores from many sparse features: ridge regressions of the response, one without each part of the rows.

A row's part follows from its own text or place, and it is always scored without that part. So a training row never sees
its own response, and its score is distributed as a new row's is.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads its parts only when they are used
import torch
from numpy import ndarray
from torch import Tensor

from anchornet.data.disclosure import FEW_ROWS

PARTS = 10
MOST_WEIGHTS = 2**22  # over all parts and scores, which the commonest features get
PENALTIES = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1)  # for features whose squares sum to 1 in a row
STEPS, SETTLED = 30, 0.05  # of conjugate gradients, until the gradient is this share of its first length
ROUNDING = 1e-4  # steadies a control that only one part's rows have


class Target(NamedTuple):
    """What some scores are to predict."""

    values: ndarray  # (rows, scores)
    controls: ndarray  # (rows, columns), whose linear effects are fitted beside the features', and not kept


@dataclass(frozen=True, eq=False)
class Ridge:
    size: int  # of the table of hashed features
    features: Tensor  # those that enough rows had, in rising order
    weights: Tensor  # (PARTS, 1 + features, scores). The first line is the intercept

    def __post_init__(self) -> None:
        is_inside = bool(((self.features >= 0) & (self.features < self.size)).all()) and self.size <= MOST_WEIGHTS
        if not is_inside or self.weights.shape[:-1] != (PARTS, 1 + len(self.features)):
            raise ValueError("its hashed features make no sense")

    @property
    def scores(self) -> int:
        return self.weights.shape[-1]

    @cached_property
    def lines(self) -> Tensor:
        """Each hashed feature's line of the weights, or 0 where it has none."""
        return torch.zeros(self.size, dtype=torch.int64).index_put(
            (self.features,), torch.arange(len(self.features)) + 1
        )

    def at(self, counts: Any, part: ndarray) -> ndarray:
        """`counts` is a sparse (rows, size)."""
        kept, found = counts[:, self.features.numpy()], np.empty((len(part), self.scores))
        for own in np.unique(part):
            weights = self.weights[own].double().numpy()
            found[part == own] = weights[0] + kept[part == own] @ weights[1:]
        return found

    @classmethod
    def learn(cls, counts: Any, part: ndarray, weight: ndarray, targets: list[Target], *, by_rarity: bool) -> "Ridge":
        """Its scores have mean 0 and sd 1. `by_rarity` lets a rare feature count for more, as TF-IDF does."""
        rows = np.bincount(counts.indices, minlength=counts.shape[1])
        scores = sum(own.values.shape[1] for own in targets)
        commonest = np.argsort(-rows, kind="stable")[: MOST_WEIGHTS // (PARTS * scores)]
        features = np.sort(commonest[rows[commonest] >= FEW_ROWS])
        sizes = 1 + by_rarity * np.log(len(part) / rows[features])
        root, design = np.sqrt(weight / weight.mean()), counts[:, features].multiply(sizes).tocsr()
        unit = np.sqrt(design.power(2).sum() / len(part)) or 1.0
        design = design.multiply(root[:, None] / unit).tocsr().astype(np.float32)
        found = []
        for values, controls in targets:
            problem = _Regression(design, part, _basis(np.column_stack([np.ones(len(part)), controls]) * root[:, None]))
            found += [problem.solved(own * root) * sizes[:, None] for own in values.T]
        weights = torch.from_numpy(np.pad(np.stack(found, -1).transpose(1, 0, 2), [(0, 0), (1, 0), (0, 0)]))
        raw = cls(counts.shape[1], torch.from_numpy(features), weights)
        for own in range(PARTS):  # over all the rows, since a part's own mean would tell of its responses
            weights[own, 0] = -torch.from_numpy(np.average(raw.at(counts, 0 * part + own), 0, weight))
        sd = np.sqrt(np.average(raw.at(counts, part) ** 2, 0, weight))
        return cls(raw.size, raw.features, (weights / torch.from_numpy(np.where(sd > 0, sd, 1.0))).float())


class _Regression:
    """Of one column on a sparse design and, without a penalty, on an orthonormal `basis`; without each part in turn."""

    def __init__(self, design: Any, part: ndarray, basis: ndarray) -> None:
        self.design, self.transposed, self.basis = design, design.T.tocsr(), basis.astype(np.float32)
        self.trains = (part[:, None] != np.arange(PARTS)).astype(np.float32)
        grams = np.stack([basis[part != own].T @ basis[part != own] for own in range(PARTS)])
        self.inverses = np.linalg.inv(grams + ROUNDING * np.eye(basis.shape[1])).astype(np.float32)

    def solved(self, y: ndarray) -> ndarray:
        """(features, PARTS), under the penalty with which the parts that were left out are predicted best."""
        y = self._projected(y.astype(np.float32)[:, None])
        best, least = np.zeros((self.design.shape[1], PARTS), np.float32), np.inf
        for penalty in PENALTIES:
            weights = self._descended(best, y, penalty)
            if (error := np.square((y - self._fitted(weights)) * (1 - self.trains)).sum()) >= least:
                break
            best, least = weights, error
        return best

    def _descended(self, weights: ndarray, y: ndarray, penalty: float) -> ndarray:
        """By conjugate gradients."""
        slope = direction = self._pulled(y - self._fitted(weights)) - penalty * weights
        length = first = np.square(slope).sum(0)
        for _ in range(STEPS):
            bend = self._pulled(self._fitted(direction)) + penalty * direction
            step = length / (direction * bend).sum(0).clip(1e-30)
            weights, slope, before = weights + step * direction, slope - step * bend, length
            if ((length := np.square(slope).sum(0)) <= SETTLED**2 * first).all():
                break
            direction = slope + length / before.clip(1e-30) * direction
        return weights

    def _projected(self, values: ndarray) -> ndarray:
        """Less their regression on the basis, in each column's own training rows."""
        return values - self.basis @ np.einsum("kij,jk->ik", self.inverses, self.basis.T @ (values * self.trains))

    def _fitted(self, weights: ndarray) -> ndarray:
        return self._projected(self.design @ weights)

    def _pulled(self, residuals: ndarray) -> ndarray:
        return self.transposed @ (residuals * self.trains)


def _basis(columns: ndarray) -> ndarray:
    return scipy.linalg.orth(columns, rcond=1e-6)
