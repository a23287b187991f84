"""Everything that decides how a member is trained, apart from the member itself."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.predictors.ensemble.time_input import with_time_input
from anchornet.model.predictors.neural.anchored import Anchored
from anchornet.model.predictors.neural.parts import Hyperparameters
from anchornet.runtime import Stream, derive_seed, generator
from anchornet.training.folds.stopping import Split
from anchornet.training.methods.erm.level_effects import CrossFitted
from anchornet.training.methods.erm.members import Member
from anchornet.training.methods.neural.descent import Schedule
from anchornet.training.references.statistics import Cells

DECAY = 0.01  # for each step at the peak rate, on a table of up to DECAY_ROWS
DECAY_ROWS = 1_000  # beyond which it falls as the root of the rows, since the data then hold the weights
CLIP = 3.0  # a gradient's length: a few times the usual, so that one wild row cannot throw a member


def with_inputs(source: Source, levels: CrossFitted | None, fold: int | None = None) -> Source:
    """With the inputs that the method derives: the levels' effects, and then the time input."""
    source = levels.source(source, fold) if levels else source
    return source if source.sample.time is None else source.mapped(with_time_input)


@dataclass(frozen=True, kw_only=True)
class Plan:
    function: Anchored
    source: Source  # with each row's level effects as the members that hold it out see them
    levels: CrossFitted | None
    cells: Cells
    split: Split
    seed: int
    steps: int
    checks: int  # about how often the members are scored
    batch_size: int
    optimizer: str
    learning_rate: float
    weight_decay: float

    def hyperparameters(self, member: Member) -> Hyperparameters:
        configuration = member.configuration
        return Hyperparameters(
            adam=self.optimizer != "sgd",
            rate=configuration.rate,
            frequency=configuration.frequency,
            scores=configuration.scores,
            ramps=configuration.ramps,
            shortcut=configuration.shortcut,
        )

    def for_training(self, members: list[Member]) -> "Plan":
        """Level effects differ from fold to fold, so with them the members must all hold out one fold."""
        if self.levels is None:
            return self
        (fold,) = {member.fold for member in members}
        return replace(self, source=with_inputs(self.source, self.levels, fold))

    def start(self, members: list[Member]) -> Tensor:
        draws = (generator(self.seed, Stream.START, member.seed) for member in members)
        return torch.stack(
            [self.function.start(self.hyperparameters(own), draw) for own, draw in zip(members, draws, strict=True)]
        )

    def schedule(self, members: list[Member], device: str) -> Schedule:
        decayed = self.function.per_weight(lambda _, block: 1.0 if block.decays else 0.0)
        strength = self.weight_decay * DECAY * min(1, math.sqrt(DECAY_ROWS / self.source.rows))
        rates = [
            self.learning_rate * own.configuration.rate * self.function.rates(self.hyperparameters(own))
            for own in members
        ]
        # Adam divides a gradient by its sd in one batch, so the standard error over all rows is this much of a step.
        error = math.sqrt(self.batch_size / self.source.rows) if self.optimizer != "sgd" else 0.0
        thinned = self.function.per_weight(lambda _, block: error if block.thins and self.function.stretch else 0.0)
        sparsity = torch.tensor([own.configuration.sparsity for own in members], dtype=torch.float32)
        matrices = torch.tensor(
            [self.function.matrices(self.hyperparameters(own)) for own in members], dtype=torch.int64
        )
        matrices = matrices.view(len(members), self.function.architecture.network.depth, 3)
        matrices[..., 1] *= torch.tensor([self.optimizer == "muon" or own.configuration.muon for own in members])[
            :, None
        ]
        return Schedule(
            steps=self.steps,
            rates=torch.stack(rates).to(device),
            thinning=(sparsity[:, None] * thinned * torch.stack(rates)).to(device),
            decay=torch.stack([strength * own.configuration.decay * decayed for own in members]).to(device),
            optimizer=self.optimizer,
            matrices=matrices if matrices[..., 1].any() else None,
            clip=CLIP,
            seed=derive_seed(self.seed, Stream.STEP_NOISE),
            capturable=self.function.problem.family.capturable and self.source.sample.censored is None,
        )


def as_forecast(rows: Rows, held: Tensor) -> Rows:
    """With the time input, which must be their last, kept at the start of each held-out block, as a forecast's is."""
    assert rows.fold is not None
    x = rows.x.clone()
    for fold in rows.fold[held].unique():
        x[rows.fold == fold, -1] = x[rows.fold == fold, -1].min()
    return replace(rows, x=x)
