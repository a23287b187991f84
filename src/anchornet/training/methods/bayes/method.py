"""Draws of the weights as a posterior, and what the methods that give them share."""

from dataclasses import dataclass
from typing import ClassVar

import torch

from anchornet.features.sources import Source
from anchornet.model.latent import symmetric_root
from anchornet.model.predictor import Findings, Predictor
from anchornet.model.predictors.neural.draws import Draws, equal_shares
from anchornet.model.predictors.neural.networks import Networks
from anchornet.model.problem import Problem
from anchornet.runtime import Runtime, Stream, generator
from anchornet.training.methods import sandwich
from anchornet.training.methods.bayes.prior import Prior
from anchornet.training.methods.method import Method, Movement
from anchornet.training.methods.neural import movement
from anchornet.training.methods.neural.centring import learn_centring
from anchornet.training.methods.neural.sampling_error import learn_sampling_error, sampling_excess


@dataclass(frozen=True, kw_only=True)
class Bayesian(Method):
    title: ClassVar[str] = "network"
    theory: ClassVar[str] = "fixed size, Bayesian"
    random: ClassVar[bool] = True

    @property
    def predictor(self) -> type[Draws]:
        return Draws

    def may_overfit_noise(self, problem: Problem) -> bool:
        return False

    def movement(self, posterior: Predictor, source: Source, seed: int) -> Movement:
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


def draws_of(
    prior: Prior,
    networks: Networks,
    source: Source,
    runtime: Runtime,
    *,
    findings: Findings,
    sampled_references: bool,
) -> Draws:
    """Under sampling weights, or with units, the draws lack some of the variance, which a linear term then adds."""
    function, error = prior.function, None
    if sandwich.is_needed(prior.problem, source):
        error = learn_sampling_error(function, networks, equal_shares(networks), source, sandwich.ROWS)
        error = error.times(symmetric_root(sampling_excess(error, function, networks, equal_shares(networks), source)))
    return Draws(
        problem=prior.problem,
        findings=findings,
        architecture=function.architecture,
        networks=networks,
        centring=learn_centring(function, networks, source, runtime),
        sampling_error=error,
        sampled_references=sampled_references,
    )
