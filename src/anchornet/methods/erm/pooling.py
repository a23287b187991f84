"""Partial pooling for fitted networks: Gaussian references and empirical Bayes, by one Newton pass over the rows."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.neural.anchored import Anchored, Outputs
from anchornet.methods.neural.networks import Networks
from anchornet.methods.references import add_by_group, conditional_root, determined, mackay, times
from anchornet.runtime import generator

STEP = 1.5  # the furthest that one pass moves a reference, since it trusts a quadratic model of the likelihood
GROWTH = 2.0  # and the most that it multiplies their spread by
SPREAD_RANGE = (0.3, 10.0)  # that s may always reach in one pass, and that it never exceeds
SPREAD_PRIOR = 2.0  # the scale of a half-normal prior, which holds s where the data say little, as for a mixture
SURPRISE = 3.0  # standard deviations of a row's score, beyond which Fisher's information is too small for a step
INTERCEPT_PRECISION = 0.1  # of a vague prior on its step
ROUNDS = 2  # of updating the shared terms and s, for one pass over the rows
DIFFERENCE = 0.01  # in a reference, for the derivative of z


class Manner(NamedTuple):
    bend: float  # how much of the difference that b and W make between a reference and the intercept is heeded
    least_spread: float


# In training a can make up for what the intercept cannot. So the references are centred as if b and W hardly acted,
# which keeps the components apart; and s is kept from zero, from which it could not return once the networks improve.
IN_TRAINING = Manner(bend=0.03, least_spread=0.03)
FINAL = Manner(bend=1.0, least_spread=1e-3)


class Sums(NamedTuple):
    """Each group's expected score and information. b and W act on its reference but not on the intercept, so the two
    have their own: (members, groups, q) and (members, groups, q, q).
    """

    score: Tensor
    information: Tensor
    intercept_score: Tensor
    intercept_information: Tensor
    cross: Tensor  # the intercept by the reference

    def eased(self, bend: float) -> "Sums":
        return self._replace(
            intercept_score=self.score.lerp(self.intercept_score, bend),
            intercept_information=self.information.lerp(self.intercept_information, bend),
            cross=self.information.lerp(self.cross, bend),
        )


def pool(
    function: Anchored,
    networks: Networks,
    batches: Iterable[Batch],
    weigh: Callable[[Batch], Tensor],
    counted: Tensor,
    manner: Manner,
) -> Networks:
    """Raise the variational bound in the references, their spread s, and the shared terms: the intercept and the
    group-level slopes, which go to `offsets`.

    `weigh` gives each member's row weights. Only the groups `counted`, (members, groups), decide s.
    """
    sums, level = _statistics(function, networks, batches, weigh)
    sums, old, spread = sums.eased(manner.bend), networks.mean.double(), networks.spread.double()
    varies, most = function.problem.varies.to(spread), (GROWTH * spread).clamp(*SPREAD_RANGE)
    target = times(sums.information, old) + sums.score
    slopes = (function.intercept.coefficients(function.weights(networks.weights)) + networks.offsets[:, 1:]).double()
    shared = _Shared(level, slopes, varies)

    def solve(spread: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        spread = spread.clamp_min(manner.least_spread).minimum(most) * varies
        root = conditional_root(sums.information, spread)
        return spread, root, times(root, times(root.mT, target - times(sums.cross.mT, level @ shared.shift)))

    for _ in range(ROUNDS):
        spread, root, mean = solve(spread)
        absorbed = sums.cross @ root
        left = _majorant((sums.intercept_information - absorbed @ absorbed.mT) * varies * varies[:, None])
        moved = times(sums.intercept_information, level @ shared.shift) + times(sums.cross, mean - old)
        step, leverage = shared.advance(sums.intercept_score - moved, left)
        mean = mean - times(root, times(absorbed.mT, level @ step))
        prior = spread.square().clamp_min(manner.least_spread**2)[:, None]
        freedom = determined(root.square().sum(-1), prior) * varies * (1 - leverage)
        squares, freedom = (torch.where(counted[..., None], own, 0.0).sum(1) for own in (mean.square(), freedom))
        spread = mackay(squares, freedom + (spread / SPREAD_PRIOR).square()).sqrt()
    spread, root, mean = solve(spread)
    return replace(
        networks,
        offsets=networks.offsets + shared.shift.clamp(-STEP, STEP).float(),
        spread=spread.float(),
        mean=(old + (mean - old).clamp(-STEP, STEP)).float(),
        root=root.float(),
    )


class _Shared:
    """The intercept and the group-level slopes, solved one parameter at a time. The slopes share a learnt variance."""

    def __init__(self, level: Tensor, slopes: Tensor, varies: Tensor) -> None:
        self.level, self.varies = level, varies
        self.start = torch.nn.functional.pad(slopes, (0, 0, 1, 0))  # the intercept's prior is about where it stands
        self.shift = torch.zeros_like(self.start)
        self.variance = (slopes.square().sum(1) / max(slopes.shape[1], 1)).clamp_min(0.01)

    def advance(self, score: Tensor, information: Tensor) -> tuple[Tensor, Tensor]:
        """A Newton step, from each group's score and information, (members, groups, q). Also each group's leverage."""
        level = self.level
        precision = (1 / self.variance)[..., None].repeat(1, 1, level.shape[1])
        precision[..., 0] = INTERCEPT_PRECISION
        gram = torch.einsum("gi,mgq,gj->mqij", level, information, level)
        covariance = torch.linalg.inv(gram + torch.diag_embed(precision))
        step = times(covariance, (level.T @ score).mT - precision * (self.start + self.shift).mT).mT * self.varies
        self.shift = self.shift + step
        freedom = determined(covariance.diagonal(0, -2, -1), 1 / precision)[..., 1:].sum(-1)
        self.variance = mackay((self.start + self.shift)[:, 1:].square().sum(1), freedom).clamp(1e-5, 10.0)
        return step, torch.einsum("gi,mqij,gj->mgq", level, covariance, level) * information


def _majorant(matrices: Tensor) -> Tensor:
    """A diagonal above each positive matrix, so that steps taken a parameter at a time do not overshoot together."""
    sd = matrices.diagonal(0, -2, -1).clamp_min(1e-12).sqrt()
    return sd * times(matrices.abs().minimum(sd[..., None] * sd[..., None, :]), 1 / sd)


def _statistics(
    function: Anchored, networks: Networks, batches: Iterable[Batch], weigh: Callable[[Batch], Tensor]
) -> tuple[Sums, Tensor]:
    """Each group's sums, and its row of 1 and the group-level inputs."""
    problem, random, bent = function.problem, generator(0), function.has_b or function.has_w
    level = networks.mean.new_ones(problem.groups, 1 + len(function.level), dtype=torch.float64)
    shapes = [networks.mean.shape, networks.root.shape]
    totals = [level.new_zeros(shape) for shape in ([*shapes, *shapes, networks.root.shape] if bent else shapes)]
    for batch in batches:
        assert batch.group is not None
        level[batch.group, 1:] = batch.x[:, function.level].double()
        outputs, (mean, root) = networks.outputs(function, batch.x), networks.reference(batch.group)
        # Two opposite draws carry the reference's variance into the score, or small groups' scales would collapse.
        signs = (2 * torch.randint(2, (len(batch), 1, problem.q), generator=random) - 1).to(root)
        noise, centre = (root * signs).sum(-1), outputs.z(mean)
        score = problem.score(torch.stack([outputs.z(mean + noise), outputs.z(mean - noise)]), batch).mean(0)
        fisher, weight = problem.information(centre, batch, score), weigh(batch)[..., None]
        surprise = (score.square() / fisher.diagonal(0, -2, -1).clamp_min(1e-12)).amax(-1, keepdim=True).sqrt()
        score, fisher = weight * score, (weight * (surprise / SURPRISE).clamp_min(1))[..., None] * fisher
        values = [score, fisher]
        if bent:
            jacobian = _jacobian(outputs, mean, centre)
            cross = fisher @ jacobian
            values = [times(jacobian.mT, score), jacobian.mT @ cross, score, fisher, cross]
        for total, value in zip(totals, values, strict=True):
            add_by_group(total, value, batch.group, dim=1)
    return Sums(*(totals if bent else [*totals, *totals, totals[1]])), level


def _jacobian(outputs: Outputs, mean: Tensor, centre: Tensor) -> Tensor:
    steps = DIFFERENCE * torch.eye(mean.shape[-1], dtype=mean.dtype, device=mean.device)
    return torch.stack([outputs.z(mean + step) - centre for step in steps], -1).double() / DIFFERENCE
