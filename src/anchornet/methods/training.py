"""Training some members of an ensemble, each stopped on the rows that it holds out."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from anchornet.data.batches import Batch, Source
from anchornet.families.normal_mixture import NormalMixture
from anchornet.families.real import Normal
from anchornet.methods.descent import Checkpoint, Descent
from anchornet.methods.holdout import Holdout, log_predictive
from anchornet.methods.model import Members, Model, Weights
from anchornet.methods.pooling import pool
from anchornet.methods.problem import Problem
from anchornet.runtime import Runtime, derive_seed, generator, single_thread

USUAL_WIDTH = 64  # the width that the default step size suits
SCALE_SHIFTS = (0.0, 0.3, 0.8)
OCTAVES = 3.0
PATIENCE = 0.35  # of the budget


class Variant(NamedTuple):
    """No one setting suits every table, so members take these in turn, and the held-out rows weigh them."""

    rate: float
    decay: float
    frequency: float  # the sd of the sines' starting frequencies; 0 switches them off
    tempering: float  # rows are weighted by their fitted scale to this power (Seitzer et al. 2022)


VARIANTS = (Variant(1.0, 0.02, 0.0, 1.0), Variant(1.0, 0.05, 3.0, 0.5), Variant(0.4, 1.0, 0.0, 0.0))


def closed_form(problem: Problem, source: Source) -> bool:
    """Whether the fused loops know the likelihood's gradient, which halves the cost of a step."""
    plain = not (problem.groups or problem.slope_means) and source.sample.censored is None
    return plain and problem.network is None and type(problem.family) in (Normal, NormalMixture)


@dataclass(frozen=True)
class Plan:
    """Everything that decides the members, apart from their indices."""

    model: Model
    source: Source
    seed: int
    steps: int
    batch_size: int
    optimizer: str
    learning_rate: float
    weight_decay: float
    share: float
    reserve: float
    whole_groups: bool

    def holdout(self, indices: list[int], device: str = "cpu") -> Holdout:
        folds = torch.tensor(indices, device=device)[:, None] // len(VARIANTS) % int(1 / self.share + 1e-9)
        return Holdout(folds, self.share, self.reserve, derive_seed(self.seed, 1) % 1000 / 1000, self.whole_groups)

    def start(self, index: int) -> Tensor:
        """A draw from the prior, with the outputs at zero so that training sets out from the plain reference."""
        model, frequency = self.model, VARIANTS[index % len(VARIANTS)].frequency
        silent = dict.fromkeys(("origin", "level", "skip", "slopes", "stretch"), 0.0)
        silent |= dict.fromkeys((f"layer{model.network.depth}", f"layer{model.network.depth}.bias"), 0.0)
        factors = model.per_weight({**silent, "frequency": frequency, "phase": 3.0 * bool(frequency)}, 1.0)
        flat = torch.randn(model.size, generator=generator(self.seed, 2, index), dtype=torch.float32)
        flat = flat * model.scales * factors
        if model.waved:  # each input's sines span a range of wavelengths
            octaves = torch.linspace(-OCTAVES, OCTAVES, model.waves + 2)[1:-1].repeat_interleave(
                len(model.waved) // model.waves
            )
            model.weights(flat[None]).views["frequency"] *= 2**octaves
        if model.extras:
            stretch = model.weights(flat[None]).views["stretch"]
            stretch[..., : len(model.seen)] = math.sqrt(1 + len(model.waved) / max(len(model.seen), 1))
            stretch[..., len(model.seen) :] = 1.0
        return flat

    def rates(self, index: int) -> tuple[Tensor, Tensor]:
        """The step size and the decay of each weight."""
        model, variant = self.model, VARIANTS[index % len(VARIANTS)]
        network, rate = model.network, self.learning_rate * variant.rate
        waves = 3.0 * bool(variant.frequency)
        factors = {
            "level": 0.0,
            "origin": 3.0,
            "skip": 1 / variant.rate,
            "stretch": 2.0,
            "frequency": waves,
            "phase": waves,
        }
        factors["slopes"] = 0.3
        for depth, layer in enumerate(network.layers(len(model.seen) + len(model.waved))):
            if self.optimizer == "sgd":  # a step on the standard normal weights
                growth = max(network.widths, default=1) if network.parametrization == "mean_field" else 1
                weight, bias = layer.weight_scale**2 * growth, layer.bias_scale**2 * growth ** (depth < network.depth)
            else:
                # Steps fall as 1 / fan_in to keep outputs stable. Under "ntk" features also slow as the width grows.
                lazy = min(1, USUAL_WIDTH / layer.fan_out) ** 0.5 if network.parametrization == "ntk" else 1
                weight, bias = lazy * min(1, USUAL_WIDTH / max(layer.fan_in, 1)), lazy * bool(layer.bias_scale)
            factors |= {f"layer{depth}": weight, f"layer{depth}.bias": bias}
        rates = rate * model.per_weight(factors, 1.0 if self.optimizer == "adam" else 0.1)
        if self.optimizer == "sgd":
            rates *= model.per_weight(dict.fromkeys(("origin", "skip"), 0.03), 1.0)
        decayed = {name: 1.0 for name in model.blocks if name == "slopes" or name.removeprefix("layer").isdigit()}
        strength = self.weight_decay * variant.decay * 0.01 * min(1, (1_000 / self.source.rows) ** 0.5)
        return rates, strength * model.per_weight(decayed)

    def checks(self) -> set[int]:
        """The steps after which members are scored: close together at first, since noisy tables overfit early."""
        count = 20
        if self.model.problem.groups:  # each check then reads every row
            count = int(min(14, max(4, self.steps * self.batch_size / self.source.rows / 3)))
        steps, step = {self.steps}, max(8, self.steps // count**2)
        while step < self.steps:
            steps.add(step)
            step += max(1, min(step // 2 if count > 8 else 2 * step, self.steps // count))
        return steps


class Trained(NamedTuple):
    members: Members
    stopped: Tensor  # the step that each member kept


class Run:
    """The state of some members in training."""

    def __init__(self, plan: Plan, indices: list[int], device: str) -> None:
        self.plan, self.model, self.problem, self.device = plan, plan.model, plan.model.problem, device
        self.holdout = plan.holdout(indices, device)
        self.scored = self.holdout.scored_rows(plan.source)
        start = torch.stack([plan.start(index) for index in indices]).to(device)
        rates, decay = (torch.stack(item).to(device) for item in zip(*map(plan.rates, indices), strict=True))
        self.trunk, kind = None, Descent
        if self.model.extras and device == "cpu" and plan.optimizer == "adam":
            from anchornet.methods.fused import FusedAdam, Trunk

            waving = [bool(VARIANTS[index % len(VARIANTS)].frequency) for index in indices]
            self.trunk, kind = Trunk(self.model, waving, plan.batch_size), FusedAdam
        self.head_size = sum(block.rows * block.columns for block in self.model.head.values())
        self.descent = kind(
            start, self.loss, plan.steps, rates, derive_seed(plan.seed, 3), decay=decay, optimizer=plan.optimizer,
            clip=3.0, capture=self.problem.family.capturable and plan.source.sample.censored is None,
        )  # fmt: skip
        self.current = Members.plain(self.descent.average, self.problem)
        self.current.spread.fill_(0.3)
        self.best = self.current.apply(torch.clone)
        self.record = torch.tensor([-math.inf, 0.0], dtype=torch.float64, device=device).repeat(len(indices), 1)
        self.active = torch.ones(len(indices), dtype=torch.bool, device=device)
        self.mean_weight = plan.source.weight / plan.source.rows
        self.tempering = torch.tensor([[VARIANTS[i % len(VARIANTS)].tempering] for i in indices]).to(start)
        names = [item.name for item in self.problem.family.parameters]
        self.scale = names.index("scale") if "scale" in names else None
        self.tempering *= self.scale is not None
        self.shifts = (torch.tensor(SCALE_SHIFTS)[:, None, None, None] * self.problem.spreads).to(device)
        if self.trunk is not None and closed_form(self.problem, plan.source):
            self.descent.gradient = self.normal_gradient

    def loss(self, weights: Tensor, batch: Batch, random: torch.Generator) -> Tensor:
        if self.trunk is None:
            parts = self.model.parts(self.model.weights(weights), batch.x)
        else:
            head = Weights(self.model.head, weights[:, : self.head_size])
            parts = self.model.parts(head, batch.x, self.trunk(weights, batch.x))
        deviation = None
        if batch.group is not None:
            noise = weights.new_empty(len(batch), 1, self.problem.q).normal_(generator=random)
            mean, root = (item.index_select(1, batch.group) for item in (self.current.mean, self.current.root))
            deviation = mean + (root * noise).sum(-1)
            parts = parts if parts.b is None else replace(parts, b=parts.b - self.current.b_mean)
        z = parts.z(deviation)
        weight = self.shares(batch)
        if self.scale is not None:
            weight = weight * ((z.detach()[..., self.scale] * self.tempering).softmax(1) * len(batch))
        return -(weight * self.problem.log_likelihood(z, batch)).sum()

    def shares(self, batch: Batch) -> Tensor:
        return self.holdout.trains(batch) * (batch.weight / (self.mean_weight * len(batch)))

    def normal_gradient(self, batch: Batch) -> Tensor:
        assert self.trunk is not None
        return self.trunk.normal_gradient(self.descent.weights, batch, self.shares(batch), self.tempering, self.active)

    def refresh(self) -> None:
        """Update the references in place, where a captured step will find them."""
        model, current, source = self.model, self.current, self.plan.source
        rows = source.subset(2_000).to(self.device)
        if (b := model.parts(model.weights(current.weights), rows.x).b) is not None:
            current.b_mean.copy_((rows.weight / rows.weight.sum()).float()[None] @ b)
        batches = source.chunks(2 * model.chunk_rows(len(current.weights)), self.device)
        pooled = pool(
            model, current, batches, lambda batch: batch.weight * self.holdout.informs(batch),
            self.holdout.counted(self.problem.groups), training=True,
        )  # fmt: skip
        self.descent.weights.add_(pooled.weights - current.weights)
        for name, value in vars(current).items():
            value.copy_(getattr(pooled, name))

    def check(self, step: int) -> bool:
        """Keep each member that has improved. Gives whether any may improve still."""
        if self.problem.groups:
            self.refresh()
        mean, loading = self.current.moments(self.current.parts(self.model, self.scored.x), self.scored.group)
        variance = None if loading is None else loading.square().sum(-1)
        # Calibration will mend an overconfident scale, so it should not stop a mean that is still improving.
        shifted = mean + self.shifts if self.problem.spreads.any() else mean[None]
        values = log_predictive(self.problem, shifted, variance, self.scored).nan_to_num(-1e30, -1e30, -1e30)
        score = (values * self.scored.weight).sum(-1).amax(0)
        self.active &= step - self.record[:, 1] <= PATIENCE * self.plan.steps + 1
        better = (score >= self.record[:, 0]) & self.active
        self.record[better] = torch.stack([score, torch.full_like(score, step)], 1)[better]
        for name, value in vars(self.best).items():
            value[better] = getattr(self.current, name)[better]
        return bool(self.active.any())

    def state(self) -> dict[str, Tensor]:
        members = {
            f"{kind}.{name}": value for kind in ("current", "best") for name, value in vars(getattr(self, kind)).items()
        }
        return {**members, "record": self.record, "active": self.active}


@single_thread()
@torch.no_grad()
def train(plan: Plan, indices: list[int], runtime: Runtime) -> Trained:
    """A member depends on the plan and its index alone, whichever others are trained beside it."""
    run, done, checks = Run(plan, indices, runtime.device), 0, plan.checks()
    options = {name: value for name, value in vars(plan).items() if name not in ("model", "source")}
    checkpoint = Checkpoint(runtime, plan.source, plan.model, options, indices)
    if (saved := checkpoint.read()) is not None:
        run.descent.restore(saved)
        for name, value in run.state().items():
            value.copy_(saved[name])
        done = int(saved["step"])
    else:
        for _ in range(2 * bool(run.problem.groups)):
            run.refresh()
        run.check(0)
    batches = plan.source.minibatches(plan.batch_size, derive_seed(plan.seed, 4))
    with runtime.bar(plan.steps, "training") as bar:
        for step, batch in enumerate(itertools.islice(batches, done, plan.steps), done + 1):
            run.descent.step(step - 1, batch)
            bar.update(step - bar.n)
            if step in checks:
                if not run.check(step):
                    break
                checkpoint.write({**run.descent.state(), **run.state(), "step": torch.tensor(step)})
    return Trained(run.best.apply(Tensor.cpu), run.record[:, 1].cpu())
