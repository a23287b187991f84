"""What the members minimise, and the stepper that does it."""

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.predictors.neural.networks import Networks
from anchornet.training.methods.erm.members import Member
from anchornet.training.methods.erm.plan import Plan


class Objective:
    """Each member's mean negative log likelihood of the rows that it trains on, summed over the members."""

    def __init__(self, plan: Plan, members: list[Member], current: Networks, device: str) -> None:
        """`current` supplies the references. They are updated in place, where a captured step will find them."""
        self.function, self.problem, self.current = plan.function, plan.function.problem, current
        self.holdout = plan.split.holdout([member.fold for member in members], device)
        self.mean_weight = plan.source.weight / plan.source.rows
        scales = self.problem.family.scales
        self.scale = scales[0] if len(scales) == 1 else None  # a mixture has no one scale for beta-NLL
        powers = [0.0 if self.scale is None else member.configuration.beta for member in members]
        self.beta = torch.tensor(powers, dtype=torch.float32, device=device)[:, None]
        self.active = torch.ones(len(members), dtype=torch.bool, device=device)  # the others need no more steps

    def shares(self, batch: Rows) -> Tensor:
        """Each row's weight in each member's mean, before that of beta-NLL."""
        return torch.where(self.holdout.trains(batch), batch.weight / (self.mean_weight * len(batch)), 0.0)

    def loss(self, weights: Tensor, batch: Rows, random: torch.Generator) -> Tensor:
        outputs = self.function.outputs(self.function.weights(weights), batch.x).centred(self.current.b_mean)
        deviation = None if batch.group is None else self.deviation(batch.group, random)
        return self.at(outputs.z(deviation), batch, self.shares(batch))

    def deviation(self, group: Tensor, random: torch.Generator) -> Tensor:
        """A draw of each row's r - r0."""
        mean, root = (own.index_select(1, group.flatten()) for own in (self.current.mean, self.current.root))
        noise = mean.new_empty(group.numel(), 1, self.problem.q).normal_(generator=random)
        return (mean + (root * noise).sum(-1)).unflatten(1, group.shape).sum(2)

    def at(self, z: Tensor, batch: Rows, shares: Tensor) -> Tensor:
        if self.scale is not None:
            shares = shares * ((z.detach()[..., self.scale] * self.beta).softmax(1) * len(batch))
        return -(shares * self.problem.log_likelihood(z, batch)).sum()
