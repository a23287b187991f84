"""Every parameter linear in x."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from anchornet.data.batches import Source
from anchornet.errors import InputError, unknown
from anchornet.methods.bayes.hmc import sample_linear
from anchornet.methods.bayes.posterior import Draws
from anchornet.methods.contract import Method, Posterior
from anchornet.methods.latent import runaway
from anchornet.methods.latent.bases import Columns
from anchornet.methods.latent.features import ADDITIVE, Span
from anchornet.methods.latent.posterior import LatentPosterior
from anchornet.methods.latent.stages import FLAT, Prior, Stages, check_room, moments, shaped
from anchornet.methods.problem import Problem
from anchornet.runtime import Runtime

PRIORS = ("hierarchical", "flat")
SAMPLERS = ("laplace", "hmc")


def slopes(inputs: int) -> Span:
    return Span(inputs, 1 / max(inputs, 1), kept=True)


def refuse_network(problem: Problem, name: str) -> None:
    if problem.network is not None:
        raise InputError(f"method={name!r} has no network. Leave network= out, or choose another method.")


class LinearPosterior(LatentPosterior):
    def coefficients(self) -> tuple[Tensor, Tensor]:
        layout, q, inputs = self.features.layout, self.problem.q, self.problem.inputs
        rotation = self.features.a(torch.eye(inputs, dtype=torch.float64))
        means, covariances = rotation.new_zeros(q, inputs), rotation.new_zeros(q, inputs, inputs)
        for index in range(q):
            if (chosen := (layout.output == index) & (layout.component == ADDITIVE)).any():
                root = rotation @ self.root[chosen]
                means[index], covariances[index] = rotation @ self.weights[chosen], root @ root.T
        return means, covariances


@dataclass(frozen=True, kw_only=True)
class Linear(Method):
    """The anchored model with linear a and W.

    Under the "hierarchical" prior a parameter's slopes share a variance, which is estimated; "flat" gives maximum
    likelihood. `sampler` is "laplace" or "hmc".
    """

    name = "linear"
    title = "linear fit"
    linear = True
    interacts = False
    streams = True
    drifts = True
    tails = "straight"

    prior: str = "hierarchical"
    sampler: str = "laplace"

    def __post_init__(self) -> None:
        if self.prior not in PRIORS:
            raise unknown("prior", self.prior, PRIORS)
        if self.sampler not in SAMPLERS:
            raise unknown("sampler", self.sampler, SAMPLERS)
        if self.sampler == "hmc":
            object.__setattr__(self, "random", True)
            object.__setattr__(self, "streams", False)

    @property
    def posterior(self) -> type[Posterior]:
        return Draws if self.sampler == "hmc" else LinearPosterior

    def may_overfit_noise(self, problem: Problem) -> bool:
        least_squares = self.prior == "flat" and not (problem.spreads & problem.varies).any()
        return self.sampler == "laplace" and not least_squares

    def fit(self, problem: Problem, source: Source, seed: int, runtime: Runtime) -> Posterior:
        refuse_network(problem, self.name)
        flat, outputs = self.prior == "flat", shaped(problem)
        if self.sampler == "hmc":
            return sample_linear(problem, source, seed, runtime, flat=flat)
        check_room(problem, problem.q + len(outputs) * problem.inputs, "Drop columns, name parameters in constant=")

        def solve(terms: Prior, *, flat: bool) -> LinearPosterior:
            return Stages(problem, source, runtime, outputs, terms, flat=flat).fit(LinearPosterior)

        terms = identified(problem, source, runtime) if flat else (Columns(), [slopes(problem.inputs)])
        posterior = solve(terms, flat=flat)
        if unbounded := runaway.inputs(posterior):
            basis, (span,) = terms
            posterior = runaway.held(solve((basis, [Span(span.size, runaway.PRIOR, learnt=False)]), flat=False), source)
            posterior = replace(posterior, findings=replace(posterior.findings, unbounded=unbounded))
        return posterior.robust(source)


def identified(problem: Problem, source: Source, runtime: Runtime) -> Prior:
    """The directions in which x varies. Collinear columns then get the shortest of the best sets of slopes."""
    own = source.total(partial(moments, Columns(), list(range(problem.inputs))), 4096, runtime)[0].cpu()
    values, vectors = torch.linalg.eigh(own[1:, 1:] - own[1:, :1] * own[:1, 1:] / own[0, 0])
    rotation = vectors[:, values > 1e-12 * values.sum()]
    return Columns(rotation), [Span(rotation.shape[1], FLAT, learnt=False)]
