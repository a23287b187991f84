"""Undoing each member's shrinkage in its linear part, so that effects are estimated without that bias."""

import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.neural.anchored import Anchored
from anchornet.methods.neural.networks import Networks
from anchornet.methods.neural.sampling_error import SamplingError, prior_precision
from anchornet.methods.references import by_group

ROUNDS, RETREATS = 5, 10
SLACK = 2.0  # nats by which a step may lower the likelihood, which leaves out the references' prior
FAIR_SHARE = 0.3  # of the gain that a step's slope promises, which it must deliver
SETTLED = 3.0  # a step's length in standard errors, over all terms


def correction(function: Anchored, networks: Networks, error: SamplingError, rows: Batch) -> Tensor:
    """The e of the sampling error that fits all the training rows best, for each member, by Newton's method."""
    problem, root, x = function.problem, error.root.flatten(0, 1), error.regressors(rows.x)
    z, e = networks.at(function, rows)[0].double(), root.new_zeros(len(networks), error.terms)
    prior = root.T @ prior_precision(len(error.root) - 1, problem.q) @ root
    spread = networks.spread.double()[:, None]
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
            move = move - taken_back(step)[:, rows.group]
        least, length = problem.log_likelihood(z, rows) @ rows.weight - SLACK, torch.ones_like(e[:, :1])
        for _ in range(RETREATS):
            reached = problem.log_likelihood(z + length[..., None] * move, rows) @ rows.weight
            good = reached >= least + FAIR_SHARE * (length * step.square()).sum(1)
            if good.all():
                break
            length = torch.where(good[:, None], length, length / 4)
        length = torch.where(good[:, None], length, 0.0)
        e, z = e + length * step, z + length[..., None] * move
        if step.norm(dim=1).median() < SETTLED:
            break
    return e
