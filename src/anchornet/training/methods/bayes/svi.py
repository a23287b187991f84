"""Stochastic variational inference: independent Gaussians for the weights and the references."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from anchornet.errors import check_number, check_whole
from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.predictor import Findings
from anchornet.model.predictors.neural.draws import Draws
from anchornet.model.problem import Problem
from anchornet.runtime import Runtime, Stream, derive_seed, generator
from anchornet.theory.networks import Network
from anchornet.training.methods.bayes.method import Bayesian, draws_of
from anchornet.training.methods.bayes.prior import Prior
from anchornet.training.methods.neural.descent import Schedule, Stepper
from anchornet.training.methods.neural.loop import Checkpoint, descend

START_SD = 0.02  # of the weights: at the prior's own sd, their noise would drown the gradient
START_GROUP_SD = 0.3
INTERCEPT_RATE = 0.3  # since its prior, and so its unit, is three times as wide as a weight's
CLIP = 100.0  # only against a gradient that has blown up
CHECKPOINTS = 20
# Narrow, because a mean-field posterior leaves spare units at their prior, where they only add noise.
NETWORK = Network(width=16, depth=2, weight_var=4.0, bias_var=2.0, output_weight_var=4.0)


class MeanField(NamedTuple):
    """Over the unknowns of a `Prior`; each tensor is (1, size)."""

    mean: Tensor
    log_sd: Tensor

    @classmethod
    def standard(cls, size: int) -> "MeanField":
        return cls(*torch.zeros(2, 1, size, dtype=torch.float32))

    def to(self, *arguments: Any) -> "MeanField":
        return MeanField(self.mean.to(*arguments), self.log_sd.to(*arguments))

    def divergence(self, other: "MeanField") -> Tensor:
        """KL(self || other)."""
        ratio = 2 * (self.log_sd - other.log_sd)
        return (ratio.expm1() - ratio + ((self.mean - other.mean) * (-other.log_sd).exp()).square()).sum() / 2


Objective = Callable[[MeanField, Rows, torch.Generator], Tensor]


@dataclass(frozen=True, kw_only=True)
class SVI(Bayesian):
    """A variational Bayesian network: an independent Gaussian for each weight, under the network's prior.

    Args:
        steps: of training. None suits the table.
        batch_size: the rows in a step.
        learning_rate: of Adam.
        draws: the fixed draws of the weights that predictions average.

    Example:
        >>> method = an.SVI(steps=5000)
    """

    name: ClassVar[str] = "svi"
    streams: ClassVar[bool] = True
    resumes: ClassVar[bool] = True

    steps: int | None = None
    batch_size: int = 512
    learning_rate: float = 0.06
    draws: int = 100

    def __post_init__(self) -> None:
        if self.steps is not None:
            check_whole("steps", self.steps, 1, 10**7)
        check_whole("batch_size", self.batch_size, 1, 10**7)
        check_whole("draws", self.draws, 2, 10_000)
        check_number("learning_rate", self.learning_rate)

    def prior(self, problem: Problem) -> Prior:
        prior = Prior(problem, problem.network or NETWORK)
        prior.function.check_size(self.draws)
        return prior

    def fit(self, problem: Problem, source: Source, seed: int, runtime: Runtime) -> Draws:
        prior = self.prior(problem)
        note = (
            f"A Gaussian posterior over a network of widths {list(prior.function.architecture.network.widths)}. Its "
            "weights are taken as independent, which tends to make intervals for parameters and effects too narrow."
        )
        return self.drawn(prior, self.approximate(prior, source, seed, runtime), source, seed, runtime, note=note)

    def approximate(self, prior: Prior, source: Source, seed: int, runtime: Runtime) -> MeanField:
        """Maximise the evidence lower bound."""
        standard = MeanField.standard(prior.size).to(runtime.device)

        def objective(posterior: MeanField, batch: Rows, random: torch.Generator) -> Tensor:
            z = prior.fresh_z(posterior.mean, posterior.log_sd.exp(), batch, random)
            fit = (prior.problem.log_likelihood(z, batch) * batch.weight).sum() * (source.rows / len(batch))
            return (posterior.divergence(standard) - fit) / source.weight

        rates = torch.ones(2 * prior.size, dtype=torch.float32)
        rates[: prior.problem.q] = INTERCEPT_RATE
        capturable = prior.problem.family.capturable and source.sample.censored is None
        start = self.start(prior, seed)
        return self.minimise(objective, prior, start, source, seed, runtime, rates=rates, capturable=capturable)

    def start(self, prior: Prior, seed: int) -> MeanField:
        mean = prior.start(seed, 0)[None]
        log_sd = torch.full_like(mean, math.log(START_SD))
        prior.split(log_sd).groups.fill_(math.log(START_GROUP_SD))
        return MeanField(mean, log_sd)

    def budget(self, rows: int) -> int:
        """Steps grow slowly with the rows. Past 15,000 they only make sure that every row is seen once."""
        one_pass = rows / min(self.batch_size, rows)
        return self.steps or int(min(max(2_000, 100 * rows**0.4), max(15_000, one_pass)))

    def minimise(
        self,
        objective: Objective,
        prior: Prior,
        start: MeanField,
        source: Source,
        seed: int,
        runtime: Runtime,
        *,
        rates: Tensor,
        capturable: bool,
    ) -> MeanField:
        def loss(flat: Tensor, batch: Rows, random: torch.Generator) -> Tensor:
            return objective(MeanField(*flat.chunk(2, 1)), batch, random)

        size, steps = min(self.batch_size, source.rows), self.budget(source.rows)
        schedule = Schedule(
            steps=steps,
            rates=self.learning_rate * rates.to(runtime.device),
            clip=CLIP,
            seed=derive_seed(seed, Stream.STEP_NOISE),
            capturable=capturable,
        )
        stepper = Stepper(torch.cat(start, 1).to(runtime.device), loss, schedule)
        whole = size == len(source.sample) == source.rows
        batches = (lambda _: source.sample) if whole else source.minibatches(size, derive_seed(seed, Stream.BATCHES))
        gap, checkpoint = max(1, steps // CHECKPOINTS), Checkpoint(runtime, source, prior.function, self, seed)
        prior.to(runtime.device)
        descend(stepper, batches, runtime, checkpoints=range(gap, steps + 1, gap), checkpoint=checkpoint)
        prior.to("cpu")
        return MeanField(*stepper.average.cpu().chunk(2, 1))

    def drawn(
        self, prior: Prior, posterior: MeanField, source: Source, seed: int, runtime: Runtime, *, note: str
    ) -> Draws:
        """Draws in opposite pairs. The references stay Gaussian, so that new rows can update them."""
        random, sd = generator(seed, Stream.WEIGHT_DRAWS), posterior.log_sd.exp()
        noise = torch.randn((self.draws + 1) // 2, prior.size, generator=random, dtype=torch.float32)
        prior.split(noise).groups.zero_()
        u = posterior.mean + sd * torch.cat([noise, -noise])[: self.draws]
        networks = prior.networks(u, prior.split(sd).groups)
        return draws_of(prior, networks, source, runtime, findings=Findings(notes=[note]), sampled_references=False)
