"""Expectation propagation for counts and labels in small groups.

A group of a few such rows has a skewed posterior. The score and the information at its mode then shrink the spread
between groups, and every slope with it. Here each row gets those of the Gaussian term that can be exchanged for its
likelihood without changing the mean or the variance of its predictor (Minka 2001; Hall and others 2020).
"""

import torch
from torch import Tensor

from anchornet.families.numerics import hermite
from anchornet.features.rows import Rows
from anchornet.model.problem import Problem

NODES, ROUNDS = 9, 3
NARROW = 0.03  # a variance on the link scale, below which the mode's own figures are within about 1%
MOST_LOGITS = 10  # each costs as much as a fit of two labels
LEAST = 0.05  # of the information at the mode. A likelihood that is not concave could otherwise give none


def applies(problem: Problem) -> bool:
    family = problem.family
    return bool(problem.groups) and family.kind in ("count", "label", "ordinal") and family.leading <= MOST_LOGITS


def centres(problem: Problem, rows: Rows) -> Tensor:
    """(rows, leading, q): how each leading predictor moves with z, on the scale of z."""
    leading = problem.family.leading
    unit = problem.scaling(rows.x.device)[1][:leading, None]
    return (problem.jacobian(rows)[:, :leading] / unit).expand(len(rows), -1, -1)


def matched(
    problem: Problem, rows: Rows, z: Tensor, variance: Tensor, score: Tensor, information: Tensor
) -> tuple[Tensor, Tensor]:
    """The score and the information, given those at z. `variance`, (..., rows, leading), is that of the references."""
    plain, score, information = score, score.clone(), information.expand(*score.shape, -1).clone()
    directions = centres(problem, rows) != 0
    for at in range(problem.family.leading):
        wide = (variance[..., at] * problem.unit[at] ** 2 > NARROW).nonzero(as_tuple=True)
        if not len(wide[-1]):
            continue
        tilted, precision = _site(problem, rows[wide[-1]], z[wide].double(), variance[wide][:, at].double(), at)
        at_mode = information[wide][:, at, at].clamp_min(1e-12)
        sound = tilted.isfinite().all(1) & precision.isfinite()
        score[wide] += torch.where(sound[:, None], tilted - plain[wide], 0.0)
        factor = torch.where((sound[:, None] & directions[wide[-1], at]), (precision / at_mode)[:, None], 1.0)
        factor = factor.clamp_min(LEAST).sqrt()
        information[wide] *= factor[:, :, None] * factor[:, None]
    return score, information


def _site(problem: Problem, rows: Rows, z: Tensor, variance: Tensor, at: int) -> tuple[Tensor, Tensor]:
    """The likelihood is taken once, at nodes of the posterior as it stands. The rounds only weigh those again."""
    nodes, masses = (torch.from_numpy(own).to(z)[:, None] for own in hermite(NODES))
    sd, share = variance.sqrt(), rows.weight.clamp_max(1)  # a weight above 1 stands for further rows
    with torch.enable_grad():
        points = (z + (nodes * sd)[..., None] * (torch.arange(problem.q, device=z.device) == at)).requires_grad_()
        values = problem.log_likelihood(points, rows)
        (scores,) = torch.autograd.grad(values.sum(), points)
    pulls = share * sd * scores[..., at]
    slope, curvature = (masses * pulls).sum(0), -(masses * pulls * nodes).sum(0)  # in units of the sd
    for _ in range(ROUNDS):
        weights = (masses.log() + share * values.detach() - slope * nodes + curvature * nodes**2 / 2).softmax(0)
        mean = (weights * nodes).sum(0)
        spread = (weights * (nodes - mean).square()).sum(0).clamp(0.5, 2.0)
        slope, curvature = slope + mean / spread, curvature + 1 / spread - 1
    return (weights[..., None] * scores).sum(0), curvature / (share * variance)
