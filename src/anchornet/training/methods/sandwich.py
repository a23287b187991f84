"""The variance of a fit under sampling weights.

A likelihood takes a row of weight w to carry w rows' information. A sampled row carries one row's, and pulls w times
as hard. So the variance that the likelihood assumes of the rows' total pull is replaced by the variance that it has.
"""

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.problem import Problem

ROWS = 50_000
MOST_LEVERAGE = 0.9  # a row that the fit passes through has no residual to scale up


def excess(problem: Problem, rows: Rows, z: Tensor, factor: Tensor) -> Tensor:
    """The observed variance less the assumed one, (terms, terms), where z moves by `factor` @ e for standard normal e.

    Each score is divided by one minus its row's leverage, which gives about the jackknife's variance (HC3).
    """
    score = problem.score(z, rows)
    information = problem.information(z, rows, score) * rows.weight[:, None, None]
    leverage = information.diagonal(0, -2, -1) * factor.square().sum(-1)
    pulls = rows.weight[:, None] * score / (1 - leverage.clamp_max(MOST_LEVERAGE))
    pulls = torch.einsum("nq,nqt->nt", pulls, factor)
    return pulls.T @ pulls - factor.flatten(0, 1).T @ (information @ factor).flatten(0, 1)
