"""Draws of the weights as a posterior, and what the methods that give them share."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import torch
from torch import Tensor

from anchornet.data.batches import Source
from anchornet.methods.bayes.prior import Prior
from anchornet.methods.contract import Findings, Method, Movement, Posterior
from anchornet.methods.inference import sandwich
from anchornet.methods.neural import movement
from anchornet.methods.neural.networks import Networks
from anchornet.methods.neural.posterior import Centring, NetworkPosterior
from anchornet.methods.neural.sampling_error import SamplingError
from anchornet.methods.problem import Problem
from anchornet.methods.references import JointError
from anchornet.runtime import Runtime, Stream, generator


@dataclass(frozen=True, kw_only=True, eq=False)
class Draws(NetworkPosterior):
    sampled_references: bool  # whether each draw fixes the references too, or keeps a Gaussian for them

    @classmethod
    def of(
        cls,
        prior: Prior,
        networks: Networks,
        source: Source,
        runtime: Runtime,
        *,
        findings: Findings,
        sampled_references: bool,
    ) -> "Draws":
        """Under sampling weights the draws lack some of the variance, which a linear term then adds."""
        function, error = prior.function, None
        if prior.problem.sampled:
            error = SamplingError.learn(function, networks, _even(networks), source, sandwich.ROWS)
            error = error.times(sandwich.root(error.excess(function, networks, _even(networks), source)))
        return cls(
            problem=prior.problem,
            findings=findings,
            architecture=function.architecture,
            networks=networks,
            centring=Centring.learn(function, networks, source, runtime),
            sampling_error=error,
            sampled_references=sampled_references,
        )

    @cached_property
    def shares(self) -> Tensor:
        return _even(self.networks)

    def loosened(self, groups: Tensor) -> Self:
        groups = groups[groups < self.problem.groups]
        if not self.sampled_references or not len(groups):
            return self
        mean = self.members.mean.clone()
        mean[:, groups] = mean[:, groups].mean(0)
        errors = (self.members.mean - mean).movedim(0, -1) / math.sqrt(len(mean) - 1)
        joint = JointError.of(self.problem.factors, errors)
        return replace(self, networks=replace(self.networks, mean=mean), joint_error=joint and joint.loosened())


def _even(networks: Networks) -> Tensor:
    return torch.full((len(networks),), 1 / len(networks), dtype=torch.float64)


@dataclass(frozen=True, kw_only=True)
class Bayesian(Method):
    title: ClassVar[str] = "network"
    theory: ClassVar[str] = "fixed size, Bayesian"
    random: ClassVar[bool] = True

    @property
    def posterior(self) -> type[Draws]:
        return Draws

    def may_overfit_noise(self, problem: Problem) -> bool:
        return False

    def movement(self, posterior: Posterior, source: Source, seed: int) -> Movement:
        """A draw forgets where it started even without data, so the posterior's kernel is set against the prior's."""
        assert isinstance(posterior, Draws)
        function, final = posterior.function, posterior.networks.weights
        after = final[:: -(-len(final) // movement.networks_to_compare(function))]
        before = torch.randn(after.shape, generator=generator(seed, Stream.PRIOR_DRAWS)) * function.scales
        prior = Prior(posterior.problem, posterior.architecture.network)
        start = prior.split(prior.start(seed, 0)[None]).weights * function.scales
        x = source.subset(movement.ROWS).x
        return movement.measure(
            function, x, kernels=(before, after), weights=(start, final[:1]), against="that of the prior"
        )
