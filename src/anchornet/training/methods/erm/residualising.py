"""Debiasing each block of a wide table by itself, as double machine learning does (Chernozhukov and others 2018).

A block is residualised on all the others by ridge regression, and the fit's errors are regressed on what is left. One
factorisation serves every block: it gives the posterior where all slopes have the ridge's prior, and a small update
then makes one block's own prior vague.
"""

from itertools import pairwise

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.latent import symmetric_root
from anchornet.model.predictors.ensemble.residualised import Residualised
from anchornet.model.predictors.neural.sampling_error import linear_regressors
from anchornet.model.problem import Problem
from anchornet.training.methods.erm.debiasing import SLOPE_PRECISION, Fitted
from anchornet.training.references.statistics import by_group, for_groups

ROWS = 50_000  # that give the information. All the rows give the score
CHUNK = 2**22  # rows x inputs, at a time


def learn_residualised(fitted: Fitted, shares: Tensor) -> Residualised:
    problem, source = fitted.problem, fitted.source
    rows, inputs, centres = source.subset(ROWS), problem.inputs + len(problem.slope_means), problem.family.leading
    z = torch.tensordot(shares, fitted.z(rows), 1)
    score = problem.score(z, rows)
    weights = problem.information(z, rows, score).diagonal(0, -2, -1) * rows.weight[:, None] * source.rows / len(rows)
    pulls = sum(
        _columns(problem, part).T @ (own * part.weight[:, None]) for part, own in fitted.scores(CHUNK // inputs)
    )
    assert isinstance(pulls, Tensor)
    # With under two rows to an input, the others can be told apart only under a prior on their total.
    ridge = max(SLOPE_PRECISION, inputs - source.rows / 2)
    starts = [*problem.block_starts, *range(problem.inputs, inputs + 1)]
    spread = for_groups(problem.factors, torch.tensordot(shares, fitted.networks.spread.double(), 1))
    slopes = pulls.new_zeros(len(shares), inputs, centres)
    roots = pulls.new_zeros(inputs, centres, max(end - start for start, end in pairwise(starts)))
    for at in range(centres):
        x, mean = _centred(problem, rows, weights[:, at], spread[:, at])
        directions, shrinking = _inverse(x * weights[:, at, None].sqrt(), ridge)
        pull = pulls[:, 1:, at] - pulls[:, :1, at] * mean
        ridged = pull / ridge + (pull @ directions * shrinking) @ directions.T
        widening = _for_units(rows, x, rows.weight * score[:, at], directions, shrinking, ridge)
        for start, end in pairwise(starts):
            own, identity = directions[start:end], torch.eye(end - start, dtype=torch.float64)
            precision = torch.linalg.inv(identity / ridge + own * shrinking @ own.T)
            covariance = torch.linalg.inv(precision - (ridge - SLOPE_PRECISION) * identity)
            slopes[:, start:end, at] = ridged[:, start:end] @ precision @ covariance
            if start >= problem.inputs:  # the sampling error already has that of a varying slope by itself
                covariance = (covariance - 1 / (weights[:, at] @ x[:, start].square() + SLOPE_PRECISION)).clamp_min(0)
            roots[start:end, at, : end - start] = widening[start:end, None] * symmetric_root(covariance)
    return Residualised(slopes, roots, starts)


def _columns(problem: Problem, rows: Rows) -> Tensor:
    """[1, x, t], each less its means within any pooled levels."""
    x = linear_regressors(rows, problem.inputs)
    if rows.t is None:
        return x
    return torch.cat([x, rows.t - (0.0 if rows.regressors is None else rows.regressors[:, problem.inputs :])], 1)


def _centred(problem: Problem, rows: Rows, weight: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
    """x without its mean, which is given too, and without the share of each group's that its reference takes."""
    x = _columns(problem, rows)[:, 1:]
    x = x - (mean := weight @ x / weight.sum())
    for codes in () if rows.group is None else rows.group.T:
        totals = by_group(weight, codes[:, None], problem.groups).clamp_min(1e-300)
        taken = (1 - (1 + spread.square() * totals).rsqrt()) / totals
        x = x - (by_group(weight[:, None] * x, codes[:, None], problem.groups) * taken[:, None])[codes]
    return x, mean


def _inverse(x: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """(V, d), where (x'x + ridge)^-1 is 1 / ridge + V diag(d) V'. From the smaller of x's two sides."""
    tall = len(x) >= x.shape[1]
    values, vectors = torch.linalg.eigh(x.T @ x if tall else x @ x.T)
    values = values.clamp_min(1e-12)
    return vectors if tall else x.T @ vectors / values.sqrt(), 1 / (values + ridge) - 1 / ridge


def _for_units(rows: Rows, x: Tensor, score: Tensor, directions: Tensor, shrinking: Tensor, ridge: float) -> Tensor:
    """The factor on each slope's sd, where the rows of a unit pull together."""
    if rows.unit is None:
        return x.new_ones(x.shape[1])
    pulls = (x / ridge + (x @ directions * shrinking) @ directions.T) * score[:, None]
    units, place = rows.unit.unique(return_inverse=True)
    together = by_group(pulls, place[:, None], len(units)).square().sum(0)
    return (together / pulls.square().sum(0).clamp_min(1e-300)).clamp_min(1).sqrt()
