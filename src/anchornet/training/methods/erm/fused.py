"""The objective's descent in compiled loops."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from anchornet.compiled import address_of
from anchornet.families import Family
from anchornet.families.amounts import HurdleGamma, HurdleLogNormal, ZeroOrAmount
from anchornet.families.beta_binomial import BetaBinomial
from anchornet.families.classes import Bernoulli, Categorical
from anchornet.families.counts import NegativeBinomial, Poisson
from anchornet.families.flexible import Flexible
from anchornet.families.inflated_beta import ZeroOneInflatedBeta
from anchornet.families.normal_mixture import NormalMixture
from anchornet.families.positive import Gamma, LogNormal, Weibull
from anchornet.families.proportions import Beta, Binomial
from anchornet.families.real import Normal, SqrtNormal, StudentT
from anchornet.families.tweedie import Tweedie
from anchornet.families.zeros import ZeroInflatedNegativeBinomial
from anchornet.features.rows import Rows
from anchornet.features.sources import MappedSource, MemorySource, Source
from anchornet.threads import side_by_side
from anchornet.training.methods.erm.members import Member
from anchornet.training.methods.erm.objective import Objective
from anchornet.training.methods.erm.plan import Plan
from anchornet.training.methods.neural.descent import Schedule
from anchornet.training.methods.neural.fused import scores, steps
from anchornet.training.methods.neural.fused.member import FusedAdam, FusedMember, features

SCORES: dict[type[Family], Callable] = {
    **dict.fromkeys((Normal, Flexible, LogNormal, SqrtNormal), scores.normal),
    **dict.fromkeys((Bernoulli, Categorical), scores.labels),
    NormalMixture: scores.mixture,
    StudentT: scores.student_t,
    Binomial: scores.binomial,
    Poisson: scores.poisson,
    NegativeBinomial: scores.negative_binomial,
    Gamma: scores.gamma,
    Weibull: scores.weibull,
    Tweedie: scores.tweedie,
    Beta: scores.beta,
    BetaBinomial: scores.beta_binomial,
    ZeroOneInflatedBeta: scores.zero_one_inflated_beta,
    ZeroInflatedNegativeBinomial: scores.zero_inflated_negative_binomial,
    HurdleGamma: scores.hurdle_gamma,
    HurdleLogNormal: scores.hurdle_lognormal,
}
KEPT_CELLS = 2**25  # of features. Those of a larger table are worked out again in each pass
RUN_ROWS = 2**16  # in one call of the loops, which Ctrl-C must wait for
RUN_CELLS = 2**21  # of their features, where those are copied


class FusedStepper(FusedAdam):
    """The function is always fused. Where the loops know the likelihood too, each member takes many steps in one call,
    and the members share the cores.
    """

    def __init__(self, plan: Plan, members: list[Member], objective: Objective, schedule: Schedule) -> None:
        super().__init__(objective.current.weights, objective.loss, schedule, objective.active)
        self.objective, self.size = objective, plan.batch_size
        self.members = [FusedMember(plan.function, plan.hyperparameters(member), plan.batch_size) for member in members]
        self.score = _score_of(objective.problem.family, plan.source.sample)
        self.table: Rows | None = None
        self.found = np.zeros(tuple(self.weights.shape), np.float32)  # the last gradient
        self.likelihoods = [self._likelihood(self.score, m) for m in range(len(members))] if self.score else []

    def feed(self, source: Source) -> Source:
        """The loops fetch the rows of a table that is kept, so then a batch need only name them."""
        if source.rows * self.objective.function.fixed > KEPT_CELLS:
            return MappedSource(source, self._for_loops)
        if not self.score or not isinstance(source, MemorySource):
            return source.mapped(self._for_loops)
        self.table, places = self._for_loops(source.sample), torch.arange(source.rows)
        return MemorySource(Rows(x=places, row=places, weight=places))

    def run(self, first: int, count: int, take: Callable[[int], Rows]) -> Iterator[int]:
        for member, b_mean in zip(self.members, self.objective.current.b_mean.numpy(), strict=True):
            member.head.b_mean[:] = b_mean[0]
        if not self.score:
            yield from super().run(first, count, take)
            return
        most = max(1, (RUN_ROWS if self.table else RUN_CELLS // self.objective.function.fixed) // self.size)
        for start in range(first, first + count, most):
            taken = min(most, first + count - start)
            self._take_steps(self.factors[start : start + taken].numpy(), take(taken))
            yield taken

    def gradient(self, batch: Rows) -> Tensor:
        """With autograd for the likelihood alone."""
        objective, loaded = self.objective, batch.x.numpy()
        if batch.group is not None:
            for member, deviation in zip(self.members, objective.deviation(batch.group, self.random), strict=True):
                member.head.deviation[:] = deviation.numpy()
        z = torch.zeros(len(self.members), len(batch), objective.problem.q, dtype=torch.float32)
        for m in self.active:
            z[m] = self.members[m].z(self.moments[m].weights, loaded)
        with torch.enable_grad():
            (of_z,) = torch.autograd.grad(objective.at(z.requires_grad_(), batch, batch.weight.T / len(batch)), z)
        for m in self.active:
            self.members[m].backward(self.moments[m].weights, of_z.numpy()[m], self.found[m])
        return torch.from_numpy(self.found)

    def _take_steps(self, factors: np.ndarray, batch: Rows) -> None:
        table, order = (batch, np.arange(len(batch))) if self.table is None else (self.table, batch.row.numpy())
        rows = steps.StepRows(*map(np.ascontiguousarray, (table.x, table.weight, table.y, table.offset, table.t)))
        orders, current = order.reshape(len(factors), -1), self.objective.current
        references: dict[int, steps.References] = {}
        if table.group is not None:
            noise = current.mean.new_empty(*orders.shape, table.group.shape[1], current.mean.shape[-1])
            shared = np.ascontiguousarray(table.group), noise.normal_(generator=self.random).numpy()
            references = {
                m: steps.References(current.mean[m].numpy(), current.root[m].numpy(), *shared) for m in self.active
            }

        def advance(m: int) -> int:
            own = self.members[m]
            state = self.likelihoods[m], own.trunk, own.kept, own.head, own.w, self.moments[m], self.found[m]
            return steps.take_steps(factors, orders, rows, references.get(m), m, *state)

        dearest_first = sorted(self.active, key=lambda m: not self.members[m].trunk.waving)
        self.failed += sum(side_by_side(advance, dearest_first))

    def _likelihood(self, score: Callable, m: int) -> steps.Likelihood:
        objective, problem = self.objective, self.objective.problem
        return steps.Likelihood(
            score=address_of(score),
            origin=np.array(problem.origin),
            unit=np.array(problem.unit),
            scale=objective.scale or 0,
            beta=float(objective.beta[m]),
            eta=np.zeros(problem.p),
            work=np.zeros(4 * problem.p + scores.ROOM),
            beta_weights=np.zeros(self.size),
        )

    def _for_loops(self, batch: Rows) -> Rows:
        """With x, y and the weights as the loops take them, so that no step has to work them out."""
        problem, loaded = self.objective.problem, features(self.objective.function, batch.x)
        shares = (self.objective.shares(batch).T * len(batch)).contiguous()
        if not self.score:
            return replace(batch, x=loaded, weight=shares)
        shifted = problem.eta(torch.zeros(len(batch), problem.q), batch) - problem.scaling(batch.x.device)[0]
        count = batch.drift.shape[1] if batch.drift is not None else int(batch.offset is not None)
        t = torch.zeros(len(batch), 0, dtype=torch.float64) if batch.t is None else batch.t
        y = _responses(problem.family, batch)
        return Rows(
            x=loaded,
            row=batch.row,
            weight=shares.float(),
            y=y,
            group=batch.group,
            t=t,
            offset=shifted[:, :count].contiguous(),
        )


def _score_of(family: Family, rows: Rows) -> Callable | None:
    """None where the loops do not know the family, or this way of censoring it."""
    score = SCORES.get(type(family))
    if rows.censored is None:
        return score
    only_right = rows.upper is None and not (rows.censored < 0).any()
    known = type(family) in (Normal, Flexible, LogNormal, SqrtNormal) or (type(family) is Weibull and only_right)
    return score if known and rows.entry is None else None


def _responses(family: Family, batch: Rows) -> Tensor:
    """(rows, 3), as the family's score takes them."""
    assert batch.y is not None
    low, high = batch.y, batch.y if batch.upper is None else batch.upper
    if isinstance(family, Flexible):
        exact = batch.y.isfinite() if batch.censored is None else batch.censored == 0
        low, high = torch.where(exact, torch.stack(family.to_latent(low)), family.up_to(torch.stack([low, high])))
    elif isinstance(family, SqrtNormal):
        exact_zero = (low == 0) if batch.censored is None else (low == 0) & (batch.censored == 0)
        low, high = low.sqrt().masked_fill(exact_zero, -scores.OPEN), high.sqrt()
    elif isinstance(family, ZeroOrAmount):
        low = high = low.where(low > 0, 1.0).log()
    elif isinstance(family, LogNormal | Gamma | Weibull):
        low, high = low.log(), high.log()
    if batch.censored is not None:
        low = low.masked_fill(batch.censored == -1, -scores.OPEN)
        high = high.masked_fill(batch.censored == 1, scores.OPEN)
    last = torch.zeros_like(low) if batch.trials is None else batch.trials
    if isinstance(family, NormalMixture):
        last = last + (family.resolution / 2) ** 2
    elif isinstance(family, Tweedie):
        high, last = last if batch.offset is None else batch.offset, last + math.log(family.unit)
    elif isinstance(family, ZeroOrAmount):
        last = last + (batch.y == 0)
    return torch.stack([low, high, last], 1)
