"""What the members minimise, and the stepper that does it."""

from collections.abc import Callable

import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.erm.members import Member
from anchornet.methods.erm.plan import Plan
from anchornet.methods.neural.descent import Stepper
from anchornet.methods.neural.networks import Networks


class Objective:
    """Each member's mean negative log likelihood of the rows that it trains on, summed over the members."""

    def __init__(self, plan: Plan, members: list[Member], current: Networks, device: str) -> None:
        """`current` supplies the references. They are updated in place, where a captured step will find them."""
        self.function, self.problem, self.current = plan.function, plan.function.problem, current
        self.holdout = plan.split.holdout([member.fold for member in members], device)
        self.mean_weight = plan.source.weight / plan.source.rows
        scales = self.problem.family.scales
        self.scale = scales[0] if len(scales) == 1 else None  # a mixture has no one scale to temper by
        powers = [0.0 if self.scale is None else member.setting.tempering for member in members]
        self.tempering = torch.tensor(powers, dtype=torch.float32, device=device)[:, None]
        self.active = torch.ones(len(members), dtype=torch.bool, device=device)  # the others need no more steps

    def shares(self, batch: Batch) -> Tensor:
        """Each row's weight in each member's mean, before tempering."""
        return torch.where(self.holdout.trains(batch), batch.weight / (self.mean_weight * len(batch)), 0.0)

    def loss(
        self,
        weights: Tensor,
        batch: Batch,
        random: torch.Generator,
        trunk: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> Tensor:
        """`trunk` may stand in for `Anchored.trunk`."""
        if trunk is None:
            outputs = self.function.outputs(self.function.weights(weights), batch.x)
        else:
            outputs = self.function.outputs(self.function.head_weights(weights), batch.x, trunk(weights, batch.x))
        deviation = None
        if batch.group is not None:  # a draw of each row's reference
            noise = weights.new_empty(batch.group.numel(), 1, self.problem.q).normal_(generator=random)
            mean, root = (
                item.index_select(1, batch.group.flatten()) for item in (self.current.mean, self.current.root)
            )
            deviation = (mean + (root * noise).sum(-1)).unflatten(1, batch.group.shape).sum(2)
            outputs = outputs.centred(self.current.b_mean)
        z, shares = outputs.z(deviation), self.shares(batch)
        if self.scale is not None:
            shares = shares * ((z.detach()[..., self.scale] * self.tempering).softmax(1) * len(batch))
        return -(shares * self.problem.log_likelihood(z, batch)).sum()


def stepper_for(plan: Plan, members: list[Member], objective: Objective, device: str) -> Stepper:
    """The fused one where it applies. All take the same steps, up to rounding."""
    start, course = objective.current.weights, plan.course(members, device)
    if plan.function.stretch is None or device != "cpu" or plan.optimizer != "adam":
        return Stepper(start, objective.loss, course)
    from anchornet.methods.erm.fused import FusedStepper  # numba takes a second to import

    return FusedStepper(plan, members, objective, course)
