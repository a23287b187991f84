"""Partial pooling for fitted networks: Gaussian references and empirical Bayes, by one Newton pass over the rows."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.model import Members, Model, Parts
from anchornet.runtime import generator

STEP = 1.5  # the furthest that one pass moves a reference


def pool(
    model: Model, members: Members, batches: Iterable[Batch], weigh: Callable[[Batch], Tensor],
    counted: Tensor, floor: float,
) -> Members:  # fmt: skip
    """Raise the variational bound in the references, their spread s, the intercept and the group-level term.

    `weigh` gives each member's row weights. Only the groups `counted`, (members, groups), decide s.
    """
    gradient, information, level = _statistics(model, members, batches, weigh)
    old, spread = members.mean.double(), members.spread.double()
    varies = model.problem.varies.to(spread)
    target = (information @ old[..., None])[..., 0] + gradient
    shift = old.new_zeros(len(old), level.shape[1], old.shape[2])
    current = model.weights(members.weights).views["level"].double()
    current = torch.cat([torch.zeros_like(shift[:, :1]), current], 1)
    ridge = (current[:, 1:].square().sum(1) / max(level.shape[1] - 1, 1)).clamp_min(0.01)
    for final in (False, False, True):
        spread = spread.clamp(floor, 10.0) * varies
        root = _root(information, spread)
        mean = (root @ (root.mT @ (target - (information @ (level @ shift)[..., None])[..., 0])[..., None]))[..., 0]
        if final:
            break
        # Each group is a noisy reading of its reference. Regress the readings on what is constant within groups.
        prior = spread.square().clamp_min(floor**2)[:, None]
        learnt = (1 - root.square().sum(-1) / prior).clamp_min(0) * varies
        penalty = torch.cat(
            [torch.full_like(ridge[..., None], 0.1), (1 / ridge)[..., None].expand(-1, -1, level.shape[1] - 1)], -1
        )
        covariance = torch.linalg.inv(
            torch.einsum("gi,mgq,gj->mqij", level, learnt / prior, level) + torch.diag_embed(penalty)
        )
        pull = (level.T @ (mean / prior)).mT - penalty * (current + shift).mT
        step = (covariance @ pull[..., None])[..., 0].mT * varies
        shift, mean = shift + step, mean - learnt * (level @ step)
        used = 1 - (covariance.diagonal(0, -2, -1) * penalty)[..., 1:]
        ridge = ((current + shift)[:, 1:].square().sum(1) / used.sum(-1).clamp_min(1e-6)).clamp(1e-5, 10.0)
        leverage = torch.einsum("gi,mqij,gj->mgq", level, covariance, level) * learnt / prior
        freedom = (counted[..., None] * learnt * (1 - leverage)).sum(1)
        spread = ((counted[..., None] * mean.square()).sum(1) / freedom.clamp_min(1e-9)).sqrt()  # MacKay's update
    shift = shift.clamp(-STEP, STEP)
    weights = members.weights.clone()
    views = model.weights(weights).views
    views["origin"] += shift[:, :1].float()
    views["level"] += shift[:, 1:].float()
    mean = old + (mean - old).clamp(-STEP, STEP)
    return replace(members, weights=weights, spread=spread.float(), mean=mean.float(), root=root.float())


def _root(information: Tensor, spread: Tensor) -> Tensor:
    """A root of (information + 1 / s^2)^-1 that stays finite where s is 0."""
    s = spread[:, None, :, None]
    identity = torch.eye(s.shape[2], dtype=s.dtype, device=s.device)
    factor = torch.linalg.cholesky_ex(information * s * s.mT + identity).L
    return (s * torch.linalg.solve_triangular(factor.mT, identity, upper=True)).nan_to_num(0.0, 0.0, 0.0)


def _statistics(
    model: Model, members: Members, batches: Iterable[Batch], weigh: Callable[[Batch], Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """Each group's expected score and information, and its row of 1 and the group-level inputs."""
    problem, random = model.problem, generator(0)
    gradient, information = torch.zeros_like(members.mean).double(), torch.zeros_like(members.root).double()
    level = gradient.new_ones(problem.groups, 1 + len(model.level))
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
        if parts.b is not None or parts.slopes is not None:
            jacobian = _jacobian(parts, mean, centre)
            score, fisher = (score[..., None] * jacobian).sum(-2), jacobian.mT @ fisher @ jacobian
        weight = weigh(batch)[..., None]
        gradient.index_add_(1, batch.group, weight * score)
        information.index_add_(1, batch.group, weight[..., None] * fisher)
    return gradient, information, level


def _jacobian(parts: Parts, mean: Tensor, centre: Tensor) -> Tensor:
    steps = 0.01 * torch.eye(mean.shape[-1], dtype=mean.dtype, device=mean.device)
    return torch.stack([parts.z(mean + step) - centre for step in steps], -1).double() / 0.01
