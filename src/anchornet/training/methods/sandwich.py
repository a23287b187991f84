"""The variance of a fit under sampling weights, or to rows that come in units.

A likelihood takes a row of weight w to carry w rows' information. A sampled row carries one row's, and pulls w times
as hard; the rows of a unit pull together. So the variance that the likelihood assumes of the rows' total pull is
replaced by the variance that it has.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import pairwise

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.latent import times
from anchornet.model.problem import Problem
from anchornet.runtime import lottery

ROWS = 50_000
MOST_LEVERAGE = 0.9  # a row that the fit passes through has no residual to scale up


def is_needed(problem: Problem, source: Source) -> bool:
    return problem.sampled or source.sample.unit is not None


def excess(problem: Problem, source: Source, moments: Callable[[Rows], tuple[Tensor, Tensor]], chunk: int) -> Tensor:
    """The observed variance less the assumed one, (terms, terms).

    `moments` gives each row's z, and the factor by which a standard normal e moves it.
    """
    rows = source.subset(ROWS)
    if (unit := source.sample.unit) is None:
        parts = list(replace(rows, unit=torch.arange(len(rows))).chunks(chunk))
    else:
        rows = source.sample[torch.from_numpy(lottery(unit.numpy(), 0).argsort(kind="stable")[:ROWS])]
        ends = rows.fields()["unit"].unique_consecutive(return_counts=True)[1].cumsum(0)
        cuts = [0, *ends[(ends // chunk).diff(append=ends.new_tensor([-1])) != 0].tolist()]
        parts = [rows[start:end] for start, end in pairwise(cuts)]
    return reduce(torch.add, (_excess(problem, own, *moments(own)) for own in parts)) * source.rows / len(rows)


def _excess(problem: Problem, rows: Rows, z: Tensor, factor: Tensor) -> Tensor:
    """Each unit's pull is divided by one minus its leverage along that pull, much as the jackknife does (CR3)."""
    score, place = problem.score(z, rows), rows.fields()["unit"].unique_consecutive(return_inverse=True)[1]
    informed = problem.information(z, rows, score) * rows.weight[:, None, None] @ factor
    own = torch.einsum("nq,nqt->nt", rows.weight[:, None] * score, factor)
    pulls = own.new_zeros(int(place[-1]) + 1, own.shape[1]).index_add_(0, place, own)
    along = (times(factor, pulls[place]) * times(informed, pulls[place])).sum(1)
    leverage = along.new_zeros(len(pulls)).index_add_(0, place, along) / pulls.square().sum(1).clamp_min(1e-300)
    pulls = pulls / (1 - leverage.clamp_max(MOST_LEVERAGE))[:, None]
    return pulls.T @ pulls - factor.flatten(0, 1).T @ informed.flatten(0, 1)
