"""The default method, from its options to its posterior."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import torch
from torch import Tensor

from anchornet.errors import InputError, check_number, check_whole, unknown
from anchornet.features.sources import Source
from anchornet.model.predictor import Findings, Predictor
from anchornet.model.predictors.ensemble.calibration import Calibration
from anchornet.model.predictors.ensemble.predictor import Ensemble
from anchornet.model.predictors.neural.anchored import Anchored
from anchornet.model.predictors.neural.networks import Networks
from anchornet.model.problem import Problem
from anchornet.model.scoring import Predicted
from anchornet.runtime import Runtime
from anchornet.training.folds.stopping import Split
from anchornet.training.methods.erm import budget, calibration, errors, unseen_groups, width
from anchornet.training.methods.erm.grouped import Arrangement
from anchornet.training.methods.erm.held_out import HeldOut
from anchornet.training.methods.erm.level_effects import CrossFitted
from anchornet.training.methods.erm.members import (
    PILOT,
    Configuration,
    Member,
    configurations,
    line_up,
    replicates,
)
from anchornet.training.methods.erm.plan import Plan, as_forecast, with_inputs
from anchornet.training.methods.erm.pooling import FINAL, Pooling
from anchornet.training.methods.erm.training import Trained, train
from anchornet.training.methods.erm.unseen_groups import learn_unseen_groups
from anchornet.training.methods.method import Method, Movement
from anchornet.training.methods.neural import movement
from anchornet.training.methods.neural.centring import learn_centring
from anchornet.training.methods.neural.descent import OPTIMIZERS
from anchornet.training.references.statistics import Cells

LEARNING_RATES = {"adam": 0.02, "muon": 0.02, "sgd": 1.0}
POOLINGS, QUICK_POOLINGS, QUICK_FROM = 4, 2, 20_000  # final passes over all rows; on many rows fewer get as close
# A pilot fit has one network for each fold, and a part of the steps, so that it costs little beside a fit.
PILOT_STEPS, PILOT_CHECKS = 0.2, 10
PILOT_TOLERANCE = 3e-4  # nats a row, far below any difference that decides a choice


@dataclass(frozen=True, kw_only=True)
class ERM(Method):
    """The default method: an ensemble of networks, stopped and calibrated on held-out rows.

    Args:
        members: how many networks. None suits the effort.
        steps: the most steps of training. None suits the table.
        batch_size: the rows in a step. None suits the table.
        optimizer: "adam", "muon", or "sgd" with momentum. None suits the table.
        learning_rate: the peak of a cosine schedule. None is 0.02, or 1 for "sgd".
        weight_decay: a factor on the members' own decays.
        effort: as in `fit`.
        neighbours: whether "best" may keep the training rows, to predict from the nearest.

    Example:
        >>> fit = an.fit("y ~ x + z", data, method=an.ERM(members=3, steps=200))
    """

    name: ClassVar[str] = "erm"
    title: ClassVar[str] = "network"
    theory: ClassVar[str] = "fixed size"
    random: ClassVar[bool] = True
    stops_early: ClassVar[bool] = True
    streams: ClassVar[bool] = True
    resumes: ClassVar[bool] = True
    pools_levels: ClassVar[bool] = True

    members: int | None = None
    steps: int | None = None
    batch_size: int | None = None
    optimizer: str | None = None
    learning_rate: float | None = None
    weight_decay: float = 1.0
    effort: str = "normal"
    neighbours: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.effort, str) or self.effort not in budget.EFFORTS:
            raise unknown("effort", self.effort, budget.EFFORTS)
        if not isinstance(self.neighbours, bool):
            raise InputError(f"neighbours must be True or False, not {self.neighbours!r:.60}.")
        if self.members is not None:
            check_whole("members", self.members, 1, 1_000)
        for name in ("steps", "batch_size"):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), 1, 10**7)
        if self.optimizer is not None and self.optimizer not in OPTIMIZERS:
            raise unknown("optimizer", self.optimizer, OPTIMIZERS)
        if self.learning_rate is not None:
            check_number("learning_rate", self.learning_rate)
        check_number("weight_decay", self.weight_decay, high=100, closed=True)

    @property
    def predictor(self) -> type[Ensemble]:
        return Ensemble

    def configurations(self, problem: Problem) -> list[Configuration]:
        varied = budget.EFFORTS[self.effort].varied and self.optimizer is None
        return configurations(of_labels=problem.family.kind == "label", varied=varied)

    def count(self, problem: Problem) -> int:
        """Of its members."""
        return self.members or budget.EFFORTS[self.effort].replicates * len(self.configurations(problem))

    @property
    def may_keep_rows(self) -> bool:
        return self.neighbours and self.effort == "best"

    def with_effort(self, effort: str) -> Self:
        return replace(self, effort=effort)

    def plan(self, problem: Problem, source: Source, seed: int, split: Split | None = None) -> Plan:
        arrangement, effort = Arrangement.of(problem, source.sample), budget.EFFORTS[self.effort]
        split = split or budget.split(source, arrangement, seed)
        levels = CrossFitted.learn(problem, source, split) if problem.levels else None
        derived = (levels.stacked.inputs if levels else 0) + (0 if source.sample.time is None else 1)
        function = Anchored(problem, budget.architecture(problem, source, arrangement, derived))
        function.check_size(self.count(problem))
        optimizer = self.optimizer or budget.optimizer(problem, source, effort)
        batch_size = min(self.batch_size or budget.batch_size(source.rows, optimizer), source.rows)
        steps = self.steps or budget.steps(problem, source, batch_size, effort, optimizer)
        return Plan(
            function=function,
            source=with_inputs(source, levels),
            levels=levels,
            cells=Cells.of(problem, source, self.count(problem)),
            split=split,
            seed=seed,
            steps=steps,
            checks=budget.checks(steps * batch_size / source.rows, effort, grouped=problem.groups > 0),
            batch_size=batch_size,
            optimizer=optimizer,
            learning_rate=self.learning_rate or LEARNING_RATES[optimizer],
            weight_decay=self.weight_decay,
        )

    def line_up(self, plan: Plan) -> list[Member]:
        problem = plan.function.problem
        return line_up(self.count(problem), self.configurations(problem), plan.split.folds)

    def train(self, plan: Plan, runtime: Runtime, members: list[Member] | None = None) -> Trained:
        members = members or self.line_up(plan)
        if runtime.client is None and plan.levels is None:
            return train(plan, members, runtime)
        each = runtime.map(partial(train, plan), replicates(members), "training")
        return Trained(Networks.concatenate([own.networks for own in each]), torch.cat([own.stopped for own in each]))

    def fit(self, problem: Problem, source: Source, seed: int, runtime: Runtime) -> Ensemble:
        plan = self.plan(problem, source, seed)
        function, trained = plan.function, self.train(plan, runtime)
        held = HeldOut.of(plan, self.line_up(plan), trained.networks)
        calibrated = calibration.by_likelihood(held)
        final, of_fold = width.rescaled(plan, trained.networks, held, calibrated)
        networks = self._pooled(plan, trained.networks, final)
        networks, joint_error = errors.of_references(plan, networks, final)
        members = final.networks(networks)
        found = errors.learn(plan, members, final.shares)
        ensemble = Ensemble(
            problem=problem,
            findings=Findings(notes=_notes(plan, trained)),
            architecture=function.architecture,
            networks=networks,
            calibration=final,
            centring=learn_centring(function, members, plan.source, runtime),
            sampling_error=found.sampling,
            joint_error=joint_error,
            loosening=found.loosening,
            correction=found.correction,
            residualised=found.residualised,
            within=found.within,
            within_error=found.within_error,
            unseen_groups=learn_unseen_groups(
                function.linear, members, final.shares, source.subset(unseen_groups.ROWS)
            ),
            level_effects=plan.levels.whole if plan.levels else None,
        )
        folds = held.folds(plan, replace(ensemble, networks=trained.networks), of_fold)
        return replace(ensemble, findings=replace(ensemble.findings, folds=folds))

    def pilot(self, problem: Problem, source: Source, split: Split, folds: int) -> list[Predicted]:
        """A quick fit's predictions of the rows in the first so many folds."""
        plan = self.plan(problem, source, split.seed, split)
        plan = replace(plan, steps=math.ceil(plan.steps * PILOT_STEPS), checks=PILOT_CHECKS)
        members = line_up(folds, [PILOT], plan.split.folds)
        held = HeldOut.of(plan, members, self.train(plan, Runtime(), members).networks, with_error=False)
        calibrated = calibration.by_likelihood(held, PILOT_TOLERANCE)
        shares, mean = calibrated.calibration.shares, calibrated.mean.clone()
        mean[..., problem.family.scales] += math.log(width.covering(list(held.by_fold(shares, mean))))
        return list(held.by_fold(shares, mean))

    def held_out(self, predictor: Predictor, source: Source, later: Tensor, seed: int, runtime: Runtime) -> Tensor:
        assert isinstance(predictor, Ensemble)
        plan = self.plan(predictor.problem, source, seed)
        held = ~plan.split.holdout([member.fold for member in self.line_up(plan)]).trains(source.sample)
        shares = predictor.shares[:, None] * (held | ~held.any(0))
        z = predictor.members.at(predictor.function, as_forecast(plan.source.sample, held.any(0)))[0]
        return ((shares / shares.sum(0))[..., None] * z).sum(0)

    def movement(self, predictor: Predictor, source: Source, seed: int) -> Movement:
        assert isinstance(predictor, Ensemble)
        plan = replace(self.plan(predictor.problem, source, seed), function=predictor.function)
        count = movement.networks_to_compare(predictor.function)
        ends = plan.start(self.line_up(plan)[:count]), predictor.networks.weights[:count]
        x = plan.source.subset(movement.ROWS).x
        return movement.measure(predictor.function, x, kernels=ends, weights=ends, against="its start")

    def _pooled(self, plan: Plan, trained: Networks, final: Calibration) -> Networks:
        """With references from all the rows, the held-out ones included, for the members as they will predict."""
        function, source = plan.function, plan.source
        if not function.problem.groups:
            return trained
        counted = plan.split.holdout([member.fold for member in self.line_up(plan)]).counted(function.problem.factors)
        pool = Pooling(function, plan.cells, lambda batch: batch.weight, counted, FINAL)
        pooled = calibrated = final.networks(trained)
        for _ in range(POOLINGS if source.rows < QUICK_FROM else QUICK_POOLINGS):
            pooled = pool(pooled, source.chunks(pooled.chunk_rows(function)))
        return replace(pooled, gates=trained.gates, offsets=trained.offsets + pooled.offsets - calibrated.offsets)


def _notes(plan: Plan, trained: Trained) -> list[str]:
    function, stopped = plan.function, trained.stopped
    notes = [
        f"It averages {len(stopped)} networks of widths {list(function.architecture.network.widths)}, which stopped "
        f"after {int(stopped.min()):,} to {int(stopped.max()):,} of {plan.steps:,} steps."
    ]
    if function.level:
        notes.append("Columns that would tell the groups apart have only linear effects.")
    if plan.split.assigned and plan.split.assigned > 1:
        notes.append("Forecasts of the later rows decided when training stopped.")
    if plan.split.whole_groups:
        notes.append("Whole groups were held out, since some columns would tell the groups apart.")
    return notes
