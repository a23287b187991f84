"""The objective's gradient in compiled loops."""

from functools import partial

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
from anchornet.methods.neural.fused.trunk import FusedAdam, FusedTrunk

CLOSED_FORMS = (Normal, NormalMixture, Flexible, Bernoulli, Categorical)
KEPT_CELLS = 2**25  # of features. Those of a larger table are worked out again in each pass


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
        self.found = torch.zeros_like(objective.current.weights)  # the last gradient
        loss = partial(objective.loss, trunk=self.fused)
        super().__init__(objective.current.weights, loss, course, objective.active)

    def feed(self, source: Source) -> Source:
        if not self.closed_form:
            return source
        fits = source.rows * self.fused.trunk.inputs <= KEPT_CELLS
        return source.mapped(self._for_loops) if fits else MappedSource(source, self._for_loops)

    def _for_loops(self, batch: Batch) -> Batch:
        """With x, y and the weights as the loops take them, so that no step has to work them out."""
        assert batch.y is not None
        family = self.objective.problem.family
        ends = family.to_latent(batch.y) if isinstance(family, Flexible) else (batch.y, batch.y)
        offset = torch.zeros_like(batch.y) if batch.offset is None else batch.offset
        shares = self.objective.shares(batch).T * len(batch)
        return Batch(
            self.objective.function.fixed_features(batch.x),
            batch.row,
            shares.float().contiguous(),
            torch.stack([*ends, offset], 1),
        )

    def gradient(self, batch: Batch) -> Tensor:
        if not self.closed_form:
            return super().gradient(batch)
        assert batch.y is not None
        fused = self.fused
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
            self.found.numpy(),
        )
        return self.found
