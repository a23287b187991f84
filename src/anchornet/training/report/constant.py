"""The predictor without columns, which a fit is set beside and which gives a loss its range."""

from dataclasses import dataclass, replace

import numpy as np
import scipy  # which loads its parts only when they are used
import torch
from torch import Tensor

from anchornet import failures
from anchornet.data import disclosure
from anchornet.features.rows import Rows
from anchornet.model.distribution.marginals import Marginals
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.problem import Problem

ROWS = 1_000  # evenly spaced in y, that it is fitted to
QUANTILES = 50
FURTHEST = 8.0  # of z


@dataclass(frozen=True, eq=False)
class Constant:
    z: Tensor  # (q,): the likeliest under the fit's family, with its offset
    nll: float  # the median under that
    sd: float  # of y, or of the classes where those are numbers
    quantiles: Tensor  # of the same, each the mean of several rows

    @classmethod
    def learn(cls, problem: Problem, rows: Rows, classes: list | None) -> "Constant":
        assert rows.y is not None
        count = min(len(rows), ROWS)
        rows = rows[rows.y.argsort(stable=True)[((torch.arange(count) + 0.5).double() * len(rows) / count).long()]]
        rows, y = replace(rows, t=None), np.asarray(rows.y)
        if classes and not any(isinstance(label, str) for label in classes):
            y = np.array(classes, dtype=float)[y.astype(int)]
        z, levels = _likeliest(problem, rows), (np.arange(QUANTILES) + 0.5) / QUANTILES
        quantiles = np.quantile(disclosure.microaggregated(y, np.ones(count)), levels, method="inverted_cdf")
        nll = -float(problem.log_likelihood(z.expand(count, -1), rows).median())
        return cls(z, nll, float(y.std(ddof=min(count - 1, 1))), torch.from_numpy(quantiles))

    def eta(self, problem: Problem, rows: Rows) -> Tensor:
        return problem.eta(self.z.expand(len(rows), -1), replace(rows, t=None))

    def predictive(self, problem: Problem, rows: Rows, classes: list | None) -> Predictive:
        marginals = Marginals(self.z.new_ones(1), self.eta(problem, rows)[None])
        return Predictive(problem.family, marginals, trials=rows.trials, classes=classes)


def _likeliest(problem: Problem, rows: Rows) -> Tensor:
    share = rows.weight / rows.weight.sum()

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        z = torch.tensor(point).expand(len(rows), -1)
        value = -failures.finite(share @ problem.log_likelihood(z, rows), "likelihoods", -1e30)
        return float(value), -(share @ problem.score(z, rows)).numpy()

    limits = [(-FURTHEST, FURTHEST)] * problem.p + [(0.0, 0.0)] * (problem.q - problem.p)
    return torch.tensor(scipy.optimize.minimize(objective, np.zeros(problem.q), jac=True, bounds=limits).x)
