"""Empirical risk minimisation: an ensemble that is stopped, weighted and calibrated on held-out rows."""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch

from anchornet.data.batches import Source
from anchornet.errors import check_number, check_whole, unknown
from anchornet.methods.base import Method
from anchornet.methods.calibration import calibrate, located, sharpen, stopping_scores
from anchornet.methods.descent import OPTIMIZERS
from anchornet.methods.drift import Drift
from anchornet.methods.ensemble import Ensemble, centring
from anchornet.methods.model import Members, Model
from anchornet.methods.pooling import pool
from anchornet.methods.problem import Problem
from anchornet.methods.training import VARIANTS, Plan, closed_form, train
from anchornet.networks import Network
from anchornet.runtime import Runtime

MANY_GROUPS = 200  # from here on, enough groups can be held out to stop a network that sees group-level columns
DRIFT_ROWS = 50_000
MAX_WAVES = 48  # over all inputs
# For tables of up to so many rows: the default network's width and depth, sines of each input, and rows in a batch.
# The fused loops need widths that are multiples of 16.
SIZES = {2_000: (48, 2, 4, 96), 20_000: (32, 3, 8, 128), 200_000: (64, 3, 8, 256), math.inf: (64, 3, 8, 512)}


@dataclass(frozen=True, kw_only=True)
class ERM(Method):
    """An ensemble of `members` networks. `steps` and `batch_size` grow with the table unless they are given.

    `optimizer` is "adam" or "sgd" (with momentum). `weight_decay` multiplies the members' own decays.
    """

    name: ClassVar[str] = "erm"
    random: ClassVar[bool] = True
    streams: ClassVar[bool] = True
    resumes: ClassVar[bool] = True

    members: int = 12
    steps: int | None = None
    batch_size: int | None = None
    optimizer: str = "adam"
    learning_rate: float | None = None
    weight_decay: float = 1.0

    def __post_init__(self) -> None:
        check_whole("members", self.members, 1, 1_000)
        for name in ("steps", "batch_size"):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), 1, 10**7)
        if self.optimizer not in OPTIMIZERS:
            raise unknown("optimizer", self.optimizer, OPTIMIZERS)
        if self.learning_rate is not None:
            check_number("learning_rate", self.learning_rate)
        check_number("weight_decay", self.weight_decay, high=100, closed=True)

    @property
    def posterior(self) -> type[Ensemble]:
        return Ensemble

    def plan(self, problem: Problem, source: Source, seed: int) -> Plan:
        rows, whole_groups = source.rows, bool(problem.group_level) and problem.groups >= MANY_GROUPS
        level = [] if whole_groups else problem.group_level
        width, depth, waves, size = next(sizes for most, sizes in SIZES.items() if rows <= most)
        if problem.network is None:
            waves = min(waves, MAX_WAVES // max(len(problem.numeric), 1))
            network = Network(width=width, depth=depth)
            model = Model(problem, network, waves=waves, extras=True, level=level)
        else:
            model = Model(problem, problem.network, level=level)
        model.check_size(self.members)
        size = self.batch_size or size
        longer = min(2, max(1, (4_000 / rows) ** 0.5)) if closed_form(problem, source) else 1
        steps = self.steps or int(min(max(300, longer * 62 * rows**0.41), max(12_000, rows / size)))
        rate = self.learning_rate or (0.02 if self.optimizer == "adam" else 1.0)
        share = 0.25 if rows < 250 or whole_groups else max(0.01, min(0.125, 4_000 / rows))
        reserve = (
            min(0.04, 1_000 / len(source.sample))
            if rows >= 5_000 and located(problem.family) and not whole_groups
            else 0.0
        )
        options = (self.optimizer, rate, self.weight_decay, share, reserve, whole_groups)
        return Plan(model, source, seed, steps, min(size, rows), *options)

    def fit(self, problem: Problem, source: Source, seed: int, runtime: Runtime) -> Ensemble:
        plan, indices = self.plan(problem, source, seed), list(range(self.members))
        if runtime.client is None:
            blocks = [train(plan, indices, runtime)]
        else:
            parts = [indices[start : start + len(VARIANTS)] for start in indices[:: len(VARIANTS)]]
            blocks = runtime.map(partial(train, plan), parts, "training")
        model, members = plan.model, Members.concatenate([block.members for block in blocks])
        holdout = plan.holdout(indices)
        scored = holdout.scored_rows(source)
        rows = source.subset(4_000)
        a_mean = (rows.weight / rows.weight.sum()) @ members.parts(model, rows.x).a.double()
        even = torch.full((self.members,), 1 / self.members, dtype=torch.float64)
        drift = Drift.learn(model, members, even, source, 4_000)
        variance = torch.stack([drift.factor(scored[index]).square().sum(-1) for index in indices])
        calibrated = calibrate(model, members, scored, a_mean, variance)
        members, noise, contraction = sharpen(model, calibrated, scored, source.sample[holdout.reserves(source.sample)])
        for _ in range((4 if source.rows < 100_000 else 2) * bool(problem.groups)):
            batches = source.chunks(2 * model.chunk_rows(self.members))
            counted = holdout.counted(problem.groups)
            members = pool(model, members, batches, lambda batch: batch.weight, counted, training=False)
        drift = Drift.learn(model, members, calibrated.shares, source, DRIFT_ROWS)
        if source.rows == len(source.sample) <= DRIFT_ROWS:  # a subset's score would be mostly noise
            drift = drift.corrected(model, members, source.sample)
        if problem.sampled:
            excess = drift.excess(model, members, calibrated.shares, source)
            drift = drift.with_variance(torch.eye(len(excess)) + excess)
        tensors = {"shares": calibrated.shares, "noise": noise, "contraction": contraction}
        tensors |= centring(model, members, source, runtime)
        tensors |= {f"drift.{name}": value for name, value in vars(drift).items()}
        stopped = torch.cat([block.stopped for block in blocks])
        info = {"notes": _notes(plan, stopped), "stopping": stopping_scores(problem, calibrated, scored)}
        return Ensemble.of(model, members, tensors, info)


def _notes(plan: Plan, stopped: torch.Tensor) -> list[str]:
    model = plan.model
    extras = ", with a linear path and learnt input scales" + " and sines" * bool(model.waved) if model.extras else ""
    notes = [
        f"{len(stopped)} networks of widths {list(model.network.widths)}{extras}, stopped after "
        f"{int(stopped.min()):,} to {int(stopped.max()):,} of {plan.steps:,} steps."
    ]
    if model.level:
        notes.append("Columns that are constant within groups enter linearly, so that no network memorises the groups.")
    if plan.whole_groups:
        notes.append("Whole groups were held out, so that no network memorises them through group-level columns.")
    return notes
