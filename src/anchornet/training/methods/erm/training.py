"""Training some members of an ensemble, each stopped on the rows that it holds out."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet import failures
from anchornet.model.predictors.neural.networks import Networks
from anchornet.runtime import Runtime, Stream, derive_seed
from anchornet.threads import single_thread
from anchornet.training.methods.erm import budget
from anchornet.training.methods.erm.members import Member
from anchornet.training.methods.erm.nodes import log_predictive
from anchornet.training.methods.erm.objective import Objective
from anchornet.training.methods.erm.plan import Plan
from anchornet.training.methods.erm.pooling import IN_TRAINING, Pooling
from anchornet.training.methods.erm.rates import Rates
from anchornet.training.methods.neural.descent import Stepper
from anchornet.training.methods.neural.loop import Checkpoint, descend

# A member stops after this much of the budget without a better score: the least where its best came at once, as it
# does in noise, and the most once its best is that late.
LEAST_PATIENCE, MOST_PATIENCE = 0.1, 0.35
FEWEST_WAITED = 30  # steps, which the warm-up of the learning rate may take
# What a member may add to its log scale when it is scored. Calibration will mend an overconfident scale, so that should
# not stop a mean that is still improving.
WIDENINGS = (0.0, 0.3, 0.8)
START_SPREAD = 0.3  # s before any rows are read
CENTRING_ROWS = 2_000
# Nats by which a member must beat its start, where that is hard to beat: the plain rates of rare classes, or a linear
# mixed model. Among the states that it is scored in, one will gain this much on its few held-out rows by chance.
LUCK = 2.0
IMPOSSIBLE = -1e30  # the log likelihood given to a row where it fails, which rules that state of the member out


class Trained(NamedTuple):
    networks: Networks
    stopped: Tensor  # the step that each member kept


class Run:
    """Some members in training. It is the `Watcher` of their descent."""

    def __init__(self, plan: Plan, members: list[Member], device: str) -> None:
        self.plan, self.function, self.problem, self.device = plan, plan.function, plan.function.problem, device
        self.current = Networks.plain(plan.start(members).to(device), plan.function)
        self.current.spread.fill_(START_SPREAD)
        self.objective = Objective(plan, members, self.current, device)
        self.stepper = stepper_for(plan, members, self.objective, device)
        self.current = replace(self.current, weights=self.stepper.average)
        self.scored = self.objective.holdout.scored_rows(plan.source)
        self.features = self.function.fixed_features(self.scored.x.float())
        self.checkpoints = budget.checkpoints(plan.steps, plan.checks)
        self.poolings = budget.poolings(self.checkpoints, plan.source.rows, plan.batch_size)
        self.rates = Rates.of(self.problem, plan.source)
        self.best = self.current.apply(torch.clone)
        self.best_score = torch.full((len(members),), -math.inf, dtype=torch.float64, device=device)
        self.best_step = torch.zeros(len(members), dtype=torch.int64, device=device)
        widenings = WIDENINGS if self.problem.spreads.any() else (0.0,)
        self.widenings = torch.where(self.problem.spreads, torch.tensor(widenings).view(-1, 1, 1, 1), 0.0).to(device)

    def check(self, step: int) -> bool:
        """Keep each member that has improved. Gives whether any may improve still."""
        if self.problem.groups and step in self.poolings:
            self._update_references(self.poolings[step], at_start=step == 0)
        score, active = self._score(), self.objective.active
        if step == 0:
            score += LUCK if self.rates.rare or self.function.linear else 0.0
        better = (score >= self.best_score) & active
        self.best_score[better], self.best_step[better] = score[better], step
        for name, value in vars(self.best).items():
            value[better] = getattr(self.current, name)[better]
        patience = (LEAST_PATIENCE + self.best_step / self.plan.steps).clamp_max(MOST_PATIENCE)
        active &= step - self.best_step <= (patience * self.plan.steps).clamp_min(FEWEST_WAITED)
        return bool(active.any())

    def state(self) -> dict[str, Tensor]:
        state = {f"current.{name}": value for name, value in vars(self.current).items()}
        state |= {f"best.{name}": value for name, value in vars(self.best).items()}
        return state | {"best_score": self.best_score, "best_step": self.best_step, "active": self.objective.active}

    def _score(self) -> Tensor:
        function, x, current = self.function, self.scored.x, self.current
        outputs = current.outputs(function, x, current.trunk(function, x, self.features))
        mean, loading = current.moments(outputs, self.scored.group)
        variance = None if loading is None else loading.square().sum(-1)
        mean = mean + self.rates.shifts(mean, variance, self.scored)
        values = log_predictive(self.problem, mean + self.widenings, variance, self.scored)
        return (failures.finite(values, "held-out likelihoods", IMPOSSIBLE) * self.scored.weight).sum(-1).amax(0)

    def _update_references(self, rounds: int, *, at_start: bool) -> None:
        """Of the members that still train. At the start a fold's all predict alike, so one stands for them."""
        function, source, active = self.function, self.plan.source, self.objective.active.nonzero()[:, 0]
        kinds = self.objective.holdout.folds[active, 0] if at_start else active
        solved, stands = (kinds[:, None] == kinds).int().argmax(1).unique(return_inverse=True)
        current, rows = (
            self.current.apply(lambda own: own[active[solved]]),
            source.subset(CENTRING_ROWS).to(self.device),
        )
        holdout = replace(self.objective.holdout, folds=self.objective.holdout.folds[active[solved]])
        if (b := replace(current, b_mean=0 * current.b_mean).outputs(function, rows.x).b) is not None:
            current.b_mean.copy_((rows.weight / rows.weight.sum()).float()[None] @ b)
        pool = Pooling(
            function=function,
            cells=self.plan.cells,
            weigh=lambda batch: torch.where(holdout.informs(batch), batch.weight, 0.0),
            counted=holdout.counted(self.problem.factors),
            manner=IN_TRAINING,
        )
        pooled = current
        for _ in range(rounds):
            pooled = pool(pooled, source.chunks(current.chunk_rows(function), self.device))
        for name in ("b_mean", "spread", "mean", "root"):
            getattr(self.current, name)[active] = getattr(pooled, name)[stands]
        offsets = torch.zeros_like(self.current.offsets).index_put_((active,), pooled.offsets[stands])
        for weights in (self.stepper.weights, self.stepper.average):  # descent goes on from the solved terms
            function.intercept.shift(function.weights(weights.detach()).views, offsets)


@single_thread()
@torch.no_grad()
def train(plan: Plan, members: list[Member], runtime: Runtime) -> Trained:
    """A member depends on the plan and on itself alone, whichever others are trained beside it."""
    plan = plan.for_training(members)
    run, source = Run(plan, members, runtime.device), plan.source
    options = {
        name: value for name, value in vars(plan).items() if name not in ("function", "source", "levels", "cells")
    }
    descend(
        run.stepper,
        run.stepper.feed(source).minibatches(plan.batch_size, derive_seed(plan.seed, Stream.BATCHES)),
        runtime,
        checkpoints=run.checkpoints,
        watcher=run,
        checkpoint=Checkpoint(runtime, source, plan.function, options, members),
    )
    return Trained(run.best.apply(Tensor.cpu), run.best_step.cpu())


def stepper_for(plan: Plan, members: list[Member], objective: Objective, device: str) -> Stepper:
    """The fused one where it applies. All take the same steps, up to rounding."""
    start, schedule = objective.current.weights, plan.schedule(members, device)
    if plan.function.stretch is None or device != "cpu" or plan.optimizer == "sgd":
        return Stepper(start, objective.loss, schedule)
    from anchornet.training.methods.erm.fused import FusedStepper  # numba takes a second to import

    return FusedStepper(plan, members, objective, schedule)
