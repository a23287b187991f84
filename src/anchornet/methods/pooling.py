"""Partial pooling for fitted networks: Gaussian references and empirical Bayes, by one Newton pass over the rows."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.model import Members, Model, Parts
from anchornet.runtime import add_rows, generator

STEP = 1.5  # the furthest that one pass moves a reference
GROWTH = 2.0  # and the most that it multiplies their spread by
SPREAD_PRIOR = 2.0  # the scale of a half-normal prior, which holds s where the data say little, as for a mixture
SURPRISE = 3.0  # standard deviations of a row's score, beyond which Fisher's information is too small for a step


class Sums(NamedTuple):
    """Each group's expected score and information. b and W act on its reference but not on the intercept, so the two
    have their own: (members, groups, q) and (members, groups, q, q).
    """

    score: Tensor
    information: Tensor
    intercept_score: Tensor
    intercept_information: Tensor
    cross: Tensor  # the intercept by the reference

    def eased(self, share: float) -> "Sums":
        """With only this share of the difference between the two."""
        starts = (self.score, self.information, self.information)
        return Sums(*self[:2], *(start.lerp(end, share) for start, end in zip(starts, self[2:], strict=True)))


def pool(
    model: Model, members: Members, batches: Iterable[Batch], weigh: Callable[[Batch], Tensor],
    counted: Tensor, *, training: bool,
) -> Members:  # fmt: skip
    """Raise the variational bound in the references, their spread s, the intercept and the group-level term.

    `weigh` gives each member's row weights. Only the groups `counted`, (members, groups), decide s.
    In `training` a can make up for what the intercept cannot, so the references are centred much more firmly, which
    keeps the components apart.
    """
    sums, level = _statistics(model, members, batches, weigh)
    sums, floor = (sums.eased(0.03), 0.03) if training else (sums, 1e-3)
    old, spread = members.mean.double(), members.spread.double()
    varies = model.problem.varies.to(spread)
    target, most = _times(sums.information, old) + sums.score, (GROWTH * spread).clamp(0.3, 10.0)
    shift = old.new_zeros(len(old), level.shape[1], old.shape[2])
    current = model.weights(members.weights).views["level"].double()
    current = torch.cat([torch.zeros_like(shift[:, :1]), current], 1)
    ridge = (current[:, 1:].square().sum(1) / max(level.shape[1] - 1, 1)).clamp_min(0.01)
    for final in (False, False, True):
        spread = spread.clamp_min(floor).minimum(most) * varies
        root = _root(sums.information, spread)
        mean = _times(root, _times(root.mT, target - _times(sums.cross.mT, level @ shift)))
        if final:
            break
        # A Newton step in the intercept and the group-level term, with the references following it.
        absorbed = sums.cross @ root
        left = _majorant((sums.intercept_information - absorbed @ absorbed.mT) * varies * varies[:, None])
        score = (
            sums.intercept_score - _times(sums.intercept_information, level @ shift) - _times(sums.cross, mean - old)
        )
        prior = spread.square().clamp_min(floor**2)[:, None]
        learnt = (1 - root.square().sum(-1) / prior).clamp_min(0) * varies
        penalty = torch.cat(
            [torch.full_like(ridge[..., None], 0.1), (1 / ridge)[..., None].expand(-1, -1, level.shape[1] - 1)], -1
        )
        covariance = torch.linalg.inv(torch.einsum("gi,mgq,gj->mqij", level, left, level) + torch.diag_embed(penalty))
        step = _times(covariance, (level.T @ score).mT - penalty * (current + shift).mT).mT * varies
        shift, mean = shift + step, mean - _times(root, _times(absorbed.mT, level @ step))
        used = 1 - (covariance.diagonal(0, -2, -1) * penalty)[..., 1:]
        ridge = ((current + shift)[:, 1:].square().sum(1) / used.sum(-1).clamp_min(1e-6)).clamp(1e-5, 10.0)
        leverage = torch.einsum("gi,mqij,gj->mgq", level, covariance, level) * left
        freedom = (counted[..., None] * learnt * (1 - leverage)).sum(1) + (spread / SPREAD_PRIOR).square()
        spread = ((counted[..., None] * mean.square()).sum(1) / freedom.clamp_min(1e-9)).sqrt()  # MacKay's update
    shift = shift.clamp(-STEP, STEP)
    weights = members.weights.clone()
    views = model.weights(weights).views
    views["origin"] += shift[:, :1].float()
    views["level"] += shift[:, 1:].float()
    mean = old + (mean - old).clamp(-STEP, STEP)
    return replace(members, weights=weights, spread=spread.float(), mean=mean.float(), root=root.float())


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices @ vectors[..., None])[..., 0]


def _majorant(matrices: Tensor) -> Tensor:
    """A diagonal above each positive matrix, so that steps taken a parameter at a time do not overshoot together."""
    sd = matrices.diagonal(0, -2, -1).clamp_min(1e-12).sqrt()
    return sd * _times(matrices.abs().minimum(sd[..., None] * sd[..., None, :]), 1 / sd)


def _root(information: Tensor, spread: Tensor) -> Tensor:
    """A root of (information + 1 / s^2)^-1 that stays finite where s is 0."""
    s = spread[:, None, :, None]
    identity = torch.eye(s.shape[2], dtype=s.dtype, device=s.device)
    factor = torch.linalg.cholesky_ex(information * s * s.mT + identity).L
    return (s * torch.linalg.solve_triangular(factor.mT, identity, upper=True)).nan_to_num(0.0, 0.0, 0.0)


def _statistics(
    model: Model, members: Members, batches: Iterable[Batch], weigh: Callable[[Batch], Tensor]
) -> tuple[Sums, Tensor]:
    """Each group's sums, and its row of 1 and the group-level inputs."""
    problem, random = model.problem, generator(0)
    shapes = [members.mean.shape, members.root.shape] * (1 + (bent := model.has_b or model.has_w))
    totals = [members.mean.new_zeros(shape, dtype=torch.float64) for shape in shapes + shapes[-1:] * bent]
    level = totals[0].new_ones(problem.groups, 1 + len(model.level))
    for batch in batches:
        assert batch.group is not None
        level[batch.group, 1:] = batch.x[:, model.level].double()
        parts, (mean, root) = members.parts(model, batch.x), members.reference(batch.group)
        # Two opposite draws carry the reference's variance into the score, or small groups' scales would collapse.
        signs = (2 * torch.randint(2, (len(batch), 1, problem.q), generator=random) - 1).to(root)
        noise = (root * signs).sum(-1)
        score = problem.score(torch.stack([parts.z(mean + noise), parts.z(mean - noise)]), batch).mean(0)
        centre = parts.z(mean)
        fisher = problem.information(centre, batch, score).nan_to_num(0.0, 0.0, 0.0)
        surprise = (score.square() / fisher.diagonal(0, -2, -1).clamp_min(1e-12)).amax(-1, keepdim=True).sqrt()
        weight = weigh(batch)[..., None]
        score, fisher = weight * score, (weight * (surprise / SURPRISE).clamp_min(1))[..., None] * fisher
        values = [score, fisher]
        if bent:
            jacobian = _jacobian(parts, mean, centre)
            cross = fisher @ jacobian
            values = [(score[..., None] * jacobian).sum(-2), jacobian.mT @ cross, score, fisher, cross]
        for total, value in zip(totals, values, strict=True):
            add_rows(total, 1, batch.group, value)
    return Sums(*(totals if bent else [*totals, *totals, totals[1]])), level


def _jacobian(parts: Parts, mean: Tensor, centre: Tensor) -> Tensor:
    steps = 0.01 * torch.eye(mean.shape[-1], dtype=mean.dtype, device=mean.device)
    return torch.stack([parts.z(mean + step) - centre for step in steps], -1).double() / 0.01
