"""Undoing each member's shrinkage in its linear part, so that effects are estimated without that bias.

Predictions gain from a prior that keeps all the slopes small together. An effect does not: where a column goes with
others, as a dose does with its confounders, that prior hands part of its effect to them.
"""

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.predictors.neural.anchored import Anchored
from anchornet.model.predictors.neural.networks import Networks
from anchornet.model.predictors.neural.sampling_error import SamplingError
from anchornet.model.problem import Problem
from anchornet.training.methods.neural.sampling_error import prior_precision
from anchornet.training.references.statistics import by_group, for_groups

ROUNDS, RETREATS = 5, 10
SLACK = 2.0  # nats by which a step may lower the likelihood, which leaves out the references' prior
FAIR_SHARE = 0.3  # of the gain that a step's slope promises, which it must deliver
SETTLED = 3.0  # a whole step's length in standard errors, over all terms
SLOPE_PRECISION = 1.0  # of the prior for effects: one sd of any one column may well move z by 1


def vague_precision(problem: Problem, columns: int) -> Tensor:
    """Of beta, for effects. Spreads and shapes keep their prior, without which they would chase single rows."""
    centres = torch.ones(problem.q, dtype=torch.bool)
    if problem.family.kind != "label":
        centres[1 : problem.p] = False
    precision = prior_precision(columns, problem.q).diagonal().view(-1, problem.q).clone()
    precision[1:, centres] = SLOPE_PRECISION
    return torch.diag(precision.flatten())


def loosening(problem: Problem, error: SamplingError) -> Tensor:
    """The root that takes the sampling error from the prior for predictions to the one for effects."""
    root, columns = error.root.flatten(0, 1), len(error.root) - 1
    eased = prior_precision(columns, problem.q) - vague_precision(problem, columns)
    values, vectors = torch.linalg.eigh(torch.eye(error.terms) - root.T @ eased @ root)
    return vectors / values.sqrt() @ vectors.T


def correction(function: Anchored, networks: Networks, error: SamplingError, rows: Rows) -> Tensor:
    """The e of the loosened sampling error that fits all the rows best, for each member, by Newton's method."""
    problem, root, x = function.problem, error.root.flatten(0, 1), error.regressors(rows)
    z, e = networks.at(function, rows)[0].double(), root.new_zeros(len(networks), error.terms)
    prior = root.T @ vague_precision(problem, len(error.root) - 1) @ root
    spread = for_groups(problem.factors, networks.spread.double())
    group_precision = torch.where(spread > 0, spread, torch.inf) ** -2

    def taken_back(e: Tensor) -> Tensor:
        return torch.einsum("gqt,mt->mgq", error.coupling, e)

    for _ in range(ROUNDS):
        score = problem.score(z, rows) * rows.weight[:, None]
        of_groups = by_group(score, rows.group, problem.groups, dim=1) - group_precision * (
            networks.mean - taken_back(e)
        )
        step = (x.T @ score).flatten(1) @ root - e @ prior - torch.einsum("mgq,gqt->mt", of_groups, error.coupling)
        move = x @ torch.einsum("iqt,mt->miq", error.root, step)
        if rows.group is not None:
            move = move - taken_back(step)[:, rows.group].sum(2)
        least, length = problem.log_likelihood(z, rows) @ rows.weight - SLACK, torch.ones_like(e[:, :1])
        for _ in range(RETREATS):
            reached = problem.log_likelihood(z + length[..., None] * move, rows) @ rows.weight
            good = reached >= least + FAIR_SHARE * (length * step.square()).sum(1)
            if good.all():
                break
            length = torch.where(good[:, None], length, length / 4)
        length = torch.where(good[:, None], length, 0.0)
        e, z = e + length * step, z + length[..., None] * move
        settled = (step.norm(dim=1) < SETTLED) & (length[:, 0] == 1)
        if 2 * settled.sum() > len(networks):  # most of the members
            break
    return e
