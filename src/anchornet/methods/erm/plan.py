"""Everything that decides how a member is trained, apart from the member itself."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from anchornet.data.batches import Source
from anchornet.methods.erm.era import with_era
from anchornet.methods.erm.level_effects import CrossFitted
from anchornet.methods.erm.members import Member
from anchornet.methods.neural.anchored import Anchored
from anchornet.methods.neural.descent import Course
from anchornet.methods.neural.parts import Habits
from anchornet.methods.references import Cells
from anchornet.methods.splits import Split
from anchornet.runtime import Stream, derive_seed, generator

DECAY = 0.01  # for each step at the peak rate, on a table of up to DECAY_ROWS
DECAY_ROWS = 1_000  # beyond which it falls as the root of the rows, since the data then hold the weights
CLIP = 3.0  # a gradient's length: a few times the usual, so that one wild row cannot throw a member


def with_inputs(source: Source, levels: CrossFitted | None, fold: int | None = None) -> Source:
    """With the inputs that the method derives: the levels' effects, and then the era."""
    source = levels.source(source, fold) if levels else source
    return source if source.sample.time is None else source.mapped(with_era)


@dataclass(frozen=True, kw_only=True)
class Plan:
    function: Anchored
    source: Source  # with each row's level effects as the team that holds it out sees them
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

    def habits(self, member: Member) -> Habits:
        setting = member.setting
        return Habits(
            adam=self.optimizer == "adam",
            rate=setting.rate,
            frequency=setting.frequency,
            scores=setting.scores,
            ramps=setting.ramps,
            shortcut=setting.shortcut,
        )

    def for_training(self, members: list[Member]) -> "Plan":
        """Level effects differ from team to team, so with them the members must all hold out one fold."""
        if self.levels is None:
            return self
        (fold,) = {member.fold for member in members}
        return replace(self, source=with_inputs(self.source, self.levels, fold))

    def start(self, members: list[Member]) -> Tensor:
        draws = (generator(self.seed, Stream.START, member.seed) for member in members)
        return torch.stack(
            [self.function.start(self.habits(own), draw) for own, draw in zip(members, draws, strict=True)]
        )

    def course(self, members: list[Member], device: str) -> Course:
        decayed = self.function.per_weight(lambda _, block: 1.0 if block.decays else 0.0)
        strength = self.weight_decay * DECAY * min(1, math.sqrt(DECAY_ROWS / self.source.rows))
        rates = [self.learning_rate * own.setting.rate * self.function.rates(self.habits(own)) for own in members]
        # Adam divides a gradient by its sd in one batch, so the standard error over all rows is this much of a step.
        error = math.sqrt(self.batch_size / self.source.rows) if self.optimizer == "adam" else 0.0
        thinned = self.function.per_weight(lambda _, block: error if block.thins and self.function.stretch else 0.0)
        sparsity = torch.tensor([own.setting.sparsity for own in members], dtype=torch.float32)
        return Course(
            steps=self.steps,
            rates=torch.stack(rates).to(device),
            thinning=(sparsity[:, None] * thinned * torch.stack(rates)).to(device),
            decay=torch.stack([strength * own.setting.decay * decayed for own in members]).to(device),
            optimizer=self.optimizer,
            clip=CLIP,
            seed=derive_seed(self.seed, Stream.STEP_NOISE),
            capturable=self.function.problem.family.capturable and self.source.sample.censored is None,
        )
