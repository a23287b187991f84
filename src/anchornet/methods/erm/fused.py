"""The objective's gradient in compiled loops."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.families.flexible import Flexible
from anchornet.families.normal_mixture import NormalMixture
from anchornet.families.real import Normal
from anchornet.methods.erm.members import Member
from anchornet.methods.erm.objective import Objective
from anchornet.methods.erm.plan import Plan
from anchornet.methods.neural.descent import Course
from anchornet.methods.neural.fused import loops
from anchornet.methods.neural.fused.trunk import FusedAdam, FusedTrunk


class FusedStepper(FusedAdam):
    """The trunk is always fused. So is the likelihood where the loops know it, which halves the cost of a step."""

    def __init__(self, plan: Plan, members: list[Member], objective: Objective, course: Course) -> None:
        problem = objective.problem
        self.objective = objective
        self.fused = FusedTrunk(plan.function, [member.setting.frequency > 0 for member in members], plan.batch_size)
        plain = not problem.groups and not problem.slope_means and plan.source.sample.censored is None
        self.closed_form = plain and type(problem.family) in (Normal, NormalMixture, Flexible)
        self.scaling = np.array([problem.origin, problem.unit])
        self.varies = problem.varies.double().numpy() if plan.function.has_a else np.zeros(problem.q)
        self.floor = (problem.family.resolution / 2) ** 2 if isinstance(problem.family, NormalMixture) else 0.0
        super().__init__(objective.current.weights, partial(objective.loss, trunk=self.fused), course)

    def gradient(self, batch: Batch) -> Tensor:
        if not self.closed_form:
            return super().gradient(batch)
        assert batch.y is not None
        objective, fused, family = self.objective, self.fused, self.objective.problem.family
        ends = family.to_latent(batch.y) if isinstance(family, Flexible) else (batch.y, batch.y)
        low, high = ((end if batch.offset is None else end - batch.offset).numpy() for end in ends)
        gradient = np.zeros(self.weights.shape, np.float32)
        fused.load(batch.x)
        loops.normal_gradient(
            self.weights.detach().numpy(),
            fused.waving,
            fused.trunk,
            fused.kept[0],
            loops.Rows(low, high, self.scaling[0], self.scaling[1], self.varies, self.floor),
            objective.shares(batch).numpy(),
            objective.tempering.numpy().ravel(),
            objective.active.numpy(),
            gradient,
        )
        return torch.from_numpy(gradient)
