"""The objective's gradient in compiled loops."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from anchornet.data.batches import Batch, MappedSource, Source
from anchornet.families.classes import Bernoulli, Categorical
from anchornet.families.flexible import Flexible
from anchornet.families.normal_mixture import NormalMixture
from anchornet.families.real import Normal
from anchornet.methods.erm.members import Member
from anchornet.methods.erm.objective import Objective
from anchornet.methods.erm.plan import Plan
from anchornet.methods.neural.descent import Course
from anchornet.methods.neural.fused import likelihoods
from anchornet.methods.neural.fused.function import FusedAdam, FusedFunction
from anchornet.methods.neural.fused.loops import Kept

CLOSED_FORMS = (Normal, NormalMixture, Flexible, Bernoulli, Categorical)
KEPT_CELLS = 2**25  # of features. Those of a larger table are worked out again in each pass


class FusedStepper(FusedAdam):
    """The function is always fused. So is the likelihood where the loops know it, which halves the cost of a step."""

    def __init__(self, plan: Plan, members: list[Member], objective: Objective, course: Course) -> None:
        problem, family = objective.problem, objective.problem.family
        self.objective = objective
        self.fused = FusedFunction(plan.function, [plan.habits(member) for member in members], plan.batch_size)
        plain = not problem.groups and not problem.slope_means and plan.source.sample.censored is None
        plain = plain and (plan.source.sample.drift is None or family.leading == 1)
        self.closed_form = plain and type(family) in CLOSED_FORMS
        self.likelihood = likelihoods.Likelihood(
            labels=family.kind == "label",
            origin=np.array(problem.origin),
            unit=np.array(problem.unit),
            varies=problem.varies.double().numpy() if plan.function.has_a else np.zeros(problem.q),
            floor=(family.resolution / 2) ** 2 if isinstance(family, NormalMixture) else 0.0,
            tempering=objective.tempering.numpy().ravel(),
        )
        self.found = torch.zeros_like(objective.current.weights)  # the last gradient
        self.kept = Kept(*(own[0] for own in self.fused.kept))  # the closed forms finish one member before the next
        super().__init__(objective.current.weights, objective.loss, course, objective.active)

    def feed(self, source: Source) -> Source:
        fits = source.rows * self.fused.trunk.inputs <= KEPT_CELLS
        return source.mapped(self._for_loops) if fits else MappedSource(source, self._for_loops)

    def _for_loops(self, batch: Batch) -> Batch:
        """With x, y and the weights as the loops take them, so that no step has to work them out."""
        shares = (self.objective.shares(batch).T * len(batch)).contiguous()
        if not self.closed_form:
            return replace(batch, x=self.fused.features(batch.x), weight=shares)
        assert batch.y is not None
        family = self.objective.problem.family
        ends = family.to_latent(batch.y) if isinstance(family, Flexible) else (batch.y, batch.y)
        offset = torch.zeros_like(batch.y) if batch.offset is None else batch.offset
        if batch.drift is not None:
            offset = offset + self.objective.problem.unit[0] * batch.drift[:, 0]
        return Batch(self.fused.features(batch.x), batch.row, shares.float(), torch.stack([*ends, offset], 1))

    def gradient(self, batch: Batch) -> Tensor:
        self.fused.load(batch.x)
        if self.closed_form:
            self._by_closed_form(batch)
        else:
            self._by_autograd(batch)
        return self.found

    def _by_autograd(self, batch: Batch) -> None:
        """Of the likelihood alone."""
        objective, weights = self.objective, self.moments.weights
        if batch.group is not None:
            self.fused.refer(objective.deviation(batch.group, self.random), objective.current.b_mean)
        with torch.enable_grad():
            z = self.fused.z(weights, self.active).requires_grad_()
            (of_z,) = torch.autograd.grad(objective.at(z, batch, batch.weight.T / len(batch)), z)
        self.fused.backward(weights, self.active, of_z, self.found)

    def _by_closed_form(self, batch: Batch) -> None:
        assert batch.y is not None
        fused = self.fused
        likelihoods.fill_gradient(
            self.moments.weights,
            fused.views,
            fused.trunk,
            self.kept,
            self.likelihood,
            batch.y.numpy(),
            batch.weight.numpy(),
            self.active,
            self.found.numpy(),
        )
