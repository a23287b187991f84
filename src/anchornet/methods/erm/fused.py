"""The objective's gradient in compiled loops."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from anchornet.data.batches import Batch, Source
from anchornet.families.classes import Bernoulli, Categorical
from anchornet.families.flexible import Flexible
from anchornet.families.normal_mixture import NormalMixture
from anchornet.families.real import Normal
from anchornet.methods.erm.members import Member
from anchornet.methods.erm.objective import Objective
from anchornet.methods.erm.plan import Plan
from anchornet.methods.neural.descent import Course
from anchornet.methods.neural.fused import likelihoods
from anchornet.methods.neural.fused.trunk import FusedAdam, FusedTrunk

CLOSED_FORMS = (Normal, NormalMixture, Flexible, Bernoulli, Categorical)


class FusedStepper(FusedAdam):
    """The trunk is always fused. So is the likelihood where the loops know it, which halves the cost of a step."""

    def __init__(self, plan: Plan, members: list[Member], objective: Objective, course: Course) -> None:
        problem, family = objective.problem, objective.problem.family
        self.objective = objective
        self.fused = FusedTrunk(plan.function, [plan.habits(member) for member in members], plan.batch_size)
        plain = not problem.groups and not problem.slope_means and plan.source.sample.censored is None
        self.closed_form = plain and type(family) in CLOSED_FORMS
        self.likelihood = likelihoods.Likelihood(
            labels=family.kind == "label",
            origin=np.array(problem.origin),
            unit=np.array(problem.unit),
            varies=problem.varies.double().numpy() if plan.function.has_a else np.zeros(problem.q),
            floor=(family.resolution / 2) ** 2 if isinstance(family, NormalMixture) else 0.0,
            tempering=objective.tempering.numpy().ravel(),
        )
        loss = partial(objective.loss, trunk=self.fused)
        super().__init__(objective.current.weights, loss, course, objective.active)

    def feed(self, source: Source) -> Source:
        return source.mapped(self._for_loops) if self.closed_form else source

    def _for_loops(self, batch: Batch) -> Batch:
        """With y and the weights as `fill_gradient` takes them, so that no step has to work them out."""
        assert batch.y is not None
        family = self.objective.problem.family
        ends = family.to_latent(batch.y) if isinstance(family, Flexible) else (batch.y, batch.y)
        offset = torch.zeros_like(batch.y) if batch.offset is None else batch.offset
        shares = self.objective.shares(batch).T * len(batch)
        return Batch(batch.x, batch.row, shares.float().contiguous(), torch.stack([*ends, offset], 1))

    def gradient(self, batch: Batch) -> Tensor:
        if not self.closed_form:
            return super().gradient(batch)
        assert batch.y is not None
        fused, gradient = self.fused, np.zeros(self.weights.shape, np.float32)
        fused.load(batch.x)
        likelihoods.fill_gradient(
            self.moments.weights,
            fused.views,
            fused.trunk,
            fused.kept[0],
            self.likelihood,
            batch.y.numpy(),
            batch.weight.numpy(),
            self.active,
            gradient,
        )
        return torch.from_numpy(gradient)
