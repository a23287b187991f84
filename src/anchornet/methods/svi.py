"""Stochastic variational inference: independent Gaussians for the weights and the references."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from anchornet.data.batches import Batch, Source
from anchornet.errors import check_number, check_whole
from anchornet.methods.base import Method
from anchornet.methods.bayes import Prior
from anchornet.methods.descent import Checkpoint, Descent
from anchornet.methods.ensemble import Ensemble, evenly
from anchornet.methods.problem import Problem
from anchornet.networks import Network
from anchornet.runtime import Runtime, derive_seed, generator

CHECKPOINTS = 20
# Narrow, because a mean-field posterior leaves spare units at their prior, where they only add noise.
NETWORK = Network(width=16, depth=2, weight_var=4.0, bias_var=2.0, output_weight_var=4.0)


class Gaussian(NamedTuple):
    """Over the unknowns of a `Prior`; each tensor is (1, size)."""

    mean: Tensor
    log_sd: Tensor

    @classmethod
    def standard(cls, size: int) -> "Gaussian":
        return cls(*torch.zeros(2, 1, size, dtype=torch.float32))

    def to(self, *arguments: Any) -> "Gaussian":
        return Gaussian(self.mean.to(*arguments), self.log_sd.to(*arguments))

    def divergence(self, other: "Gaussian") -> Tensor:
        """KL(self || other)."""
        ratio = 2 * (self.log_sd - other.log_sd)
        return (ratio.expm1() - ratio + ((self.mean - other.mean) * (-other.log_sd).exp()).square()).sum() / 2


Objective = Callable[[Gaussian, Batch, torch.Generator], Tensor]


@dataclass(frozen=True, kw_only=True)
class SVI(Method):
    """A mean-field Gaussian posterior under the network's prior. Predictions average `draws` fixed draws from it."""

    name: ClassVar[str] = "svi"
    random: ClassVar[bool] = True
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

    @property
    def posterior(self) -> type[Ensemble]:
        return Ensemble

    def prior(self, problem: Problem) -> Prior:
        prior = Prior(problem, problem.network or NETWORK)
        prior.model.check_size(self.draws)
        return prior

    def may_overfit_noise(self, problem: Problem) -> bool:
        return False

    def fit(self, problem: Problem, source: Source, seed: int, runtime: Runtime) -> Ensemble:
        prior = self.prior(problem)
        return self.ensemble(prior, self.approximate(prior, source, seed, runtime), source, seed, runtime)

    def approximate(self, prior: Prior, source: Source, seed: int, runtime: Runtime) -> Gaussian:
        """Maximise the evidence lower bound."""
        standard = Gaussian.standard(prior.size).to(runtime.device)

        def objective(posterior: Gaussian, batch: Batch, random: torch.Generator) -> Tensor:
            z = prior.fresh_z(posterior.mean, posterior.log_sd.exp(), batch, random)
            fit = (prior.problem.log_likelihood(z, batch) * batch.weight).sum() * (source.rows / len(batch))
            return (posterior.divergence(standard) - fit) / source.weight

        return self.minimise(objective, prior, self.start(prior, seed), source, seed, runtime)

    def start(self, prior: Prior, seed: int) -> Gaussian:
        mean = prior.start(seed, 0)[None]
        log_sd = torch.full_like(mean, math.log(0.02))
        log_sd[:, prior.size - prior.sizes[3] :] = math.log(0.3)
        return Gaussian(mean, log_sd)

    def minimise(
        self, objective: Objective, prior: Prior, start: Gaussian, source: Source, seed: int, runtime: Runtime,
        rates: Tensor | None = None, *, capture: bool = True,
    ) -> Gaussian:  # fmt: skip
        size = min(self.batch_size, source.rows)
        steps = self.steps or int(min(max(2_000, 100 * source.rows**0.4), max(15_000, source.rows / size)))
        if rates is None:
            rates = torch.ones(2 * prior.size, dtype=torch.float32)
            rates[: prior.problem.q] = 0.3  # the intercept's prior is wide
        prior.to(runtime.device)
        descent = Descent(
            torch.cat(start, 1).to(runtime.device),
            lambda flat, batch, random: objective(Gaussian(*flat.chunk(2, 1)), batch, random),
            steps, self.learning_rate * rates.to(runtime.device), derive_seed(seed, 3),
            capture=capture and prior.problem.family.capturable and source.sample.censored is None, clip=100.0,
        )  # fmt: skip
        checkpoint, done = Checkpoint(runtime, source, prior.model, self, seed), 0
        if (saved := checkpoint.read()) is not None:
            descent.restore(saved)
            done = int(saved["step"])
        whole = size == len(source.sample) == source.rows
        batches = itertools.repeat(source.sample) if whole else source.minibatches(size, derive_seed(seed, 4))
        with runtime.bar(steps, "training") as bar:
            for step, batch in enumerate(itertools.islice(batches, done, steps), done + 1):
                descent.step(step - 1, batch)
                bar.update(step - bar.n)
                if step % max(1, steps // CHECKPOINTS) == 0:
                    checkpoint.write({**descent.state(), "step": torch.tensor(step)})
        prior.to("cpu")
        return Gaussian(*descent.average.cpu().chunk(2, 1))

    def ensemble(self, prior: Prior, posterior: Gaussian, source: Source, seed: int, runtime: Runtime) -> Ensemble:
        """Draws in opposite pairs. The references stay Gaussian, so that new rows can update them."""
        noise = torch.randn((self.draws + 1) // 2, prior.size, generator=generator(seed, 5), dtype=torch.float32)
        first_group, sd = prior.size - prior.sizes[3], posterior.log_sd.exp()
        noise[:, first_group:] = 0
        members = prior.members(posterior.mean + sd * torch.cat([noise, -noise])[: self.draws], sd[:, first_group:])
        tensors = evenly(prior.model, members, source, runtime)
        note = (
            f"A Gaussian posterior over a network of widths {list(prior.model.network.widths)}. Its weights are taken "
            "as independent, which tends to make intervals for parameters and effects too narrow."
        )
        return Ensemble.of(prior.model, members, tensors, {"notes": [note]})
