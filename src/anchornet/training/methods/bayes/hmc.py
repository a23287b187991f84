"""Full Bayes by Hamiltonian Monte Carlo, with diagnostics of the fitted functions."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from anchornet.errors import InputError, check_number, check_whole
from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.predictors.neural.draws import Draws
from anchornet.model.problem import Problem
from anchornet.runtime import Runtime, Stream, generator
from anchornet.theory.networks import Network
from anchornet.threads import single_thread
from anchornet.training.methods.bayes.diagnostics import diagnose
from anchornet.training.methods.bayes.method import Bayesian, draws_of
from anchornet.training.methods.bayes.prior import Prior, linear_prior
from anchornet.training.methods.bayes.sampler import Chains, sample
from anchornet.training.methods.neural.descent import Schedule, Stepper
from anchornet.training.methods.neural.loop import descend

MAX_ROWS = 100_000
CLIMB = 150  # steps of Adam before the warm-up
CLIMB_RATE = 0.03  # for weights whose prior sd is at most the intercept's, 3
# Bounded units keep the curvature bounded, so that one step size suits the whole posterior.
NETWORK = Network(width=32, depth=1, activation="tanh", weight_var=4.0, bias_var=2.0, output_weight_var=3.0)


@dataclass(frozen=True, kw_only=True)
class HMC(Bayesian):
    """A Bayesian network, sampled by Hamiltonian Monte Carlo. Read `Fit.diagnostics` afterwards.

    Args:
        chains: how many, run as one batch.
        warmup: the draws in which the step size and the mass adapt.
        draws: those that are kept from each chain.
        max_steps: the most leapfrog steps in a trajectory.
        target_acceptance: raise it against divergences.

    Example:
        >>> method = an.HMC(warmup=300, draws=300)
    """

    name: ClassVar[str] = "hmc"

    chains: int = 8
    warmup: int = 120
    draws: int = 150
    max_steps: int = 128
    target_acceptance: float = 0.85

    def __post_init__(self) -> None:
        for name, low, high in (("chains", 2, 256), ("warmup", 0, 10**6), ("draws", 8, 10**5), ("max_steps", 1, 10**5)):
            check_whole(name, getattr(self, name), low, high)
        check_number("target_acceptance", self.target_acceptance, 0, 1)

    def fit(self, problem: Problem, source: Source, seed: int, runtime: Runtime) -> Draws:
        return self.explore(Prior(problem, problem.network or NETWORK), source, seed, runtime)

    def explore(self, prior: Prior, source: Source, seed: int, runtime: Runtime) -> Draws:
        if source.rows > MAX_ROWS or len(source.sample) < source.rows:
            raise InputError(f"Sampling takes at most {MAX_ROWS:,} rows, not {source.rows:,}. Use 'svi' or 'erm'.")
        prior.function.check_size(self.chains * self.draws)
        task = partial(self._chains, prior, source.sample, seed)
        if runtime.client is None:
            chains = task(list(range(self.chains)), runtime)
        else:
            each = runtime.map(task, [[index] for index in range(self.chains)], "chains")
            chains = Chains(*map(torch.cat, zip(*each, strict=True)))
        networks, findings = prior.to("cpu").networks(chains.draws.flatten(0, 1)), diagnose(prior, chains, source)
        return draws_of(prior, networks, source, runtime, findings=findings, sampled_references=True)

    @single_thread()
    def _chains(self, prior: Prior, rows: Rows, seed: int, indices: list[int], runtime: Runtime) -> Chains:
        prior, rows = prior.to(runtime.device), rows.to(runtime.device)

        def log_density(u: Tensor) -> Tensor:
            fit = prior.problem.log_likelihood(prior.z(u, rows), rows) @ rows.weight
            return fit - 0.5 * u.square().sum(1, dtype=torch.float64)

        start = torch.stack([prior.start(seed, index) for index in indices]).to(runtime.device)
        rate = start.new_tensor(CLIMB_RATE / max(1.0, float(prior.scales.max()) / 3))
        climb = Stepper(start, lambda u, *_: -log_density(u).sum(), Schedule(steps=CLIMB, rates=rate))
        descend(climb, lambda _: rows, replace(runtime, progress=False))
        return sample(
            log_density,
            climb.weights.detach(),
            [generator(seed, Stream.CHAINS, index) for index in indices],
            warmup=self.warmup,
            draws=self.draws,
            max_steps=self.max_steps,
            target=self.target_acceptance,
            runtime=runtime,
        )


def sample_linear(problem: Problem, source: Source, seed: int, runtime: Runtime, *, flat: bool) -> Draws:
    """A linear posterior is nearly Gaussian, so short trajectories do."""
    return HMC(max_steps=48, target_acceptance=0.9).explore(linear_prior(problem, flat=flat), source, seed, runtime)
