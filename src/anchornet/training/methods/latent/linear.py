"""Every parameter linear in x."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from anchornet.errors import InputError, unknown
from anchornet.features.sources import Source
from anchornet.model.predictor import Predictor
from anchornet.model.predictors.latent.bases import Columns
from anchornet.model.predictors.latent.features import Span
from anchornet.model.predictors.latent.linear import LinearPosterior
from anchornet.model.predictors.neural.draws import Draws
from anchornet.model.problem import Problem
from anchornet.runtime import Runtime
from anchornet.training.methods.bayes.hmc import sample_linear
from anchornet.training.methods.latent import runaway
from anchornet.training.methods.latent.robust import robust
from anchornet.training.methods.latent.selection import FLAT, Prior, Selection, check_room, moments, shaped
from anchornet.training.methods.method import Method

PRIORS = ("hierarchical", "flat")
SAMPLERS = ("laplace", "hmc")


def slopes(inputs: int) -> Span:
    return Span(inputs, 1 / max(inputs, 1), kept=True)


def refuse_network(problem: Problem, name: str) -> None:
    if problem.network is not None:
        raise InputError(f"method={name!r} has no network. Leave network= out, or choose another method.")


@dataclass(frozen=True, kw_only=True)
class Linear(Method):
    """A GLM or mixed model, in which every parameter is linear in the columns.

    Args:
        prior: under "hierarchical" a parameter's slopes share a variance, which is estimated. "flat" gives maximum
            likelihood.
        sampler: "laplace" or "hmc".

    Example:
        >>> least_squares = an.fit("y ~ x", data, family="normal", method=an.Linear(prior="flat"), constant=["scale"])
    """

    name = "linear"
    title = "linear fit"
    linear = True
    readable = True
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
    def predictor(self) -> type[Predictor]:
        return Draws if self.sampler == "hmc" else LinearPosterior

    def may_overfit_noise(self, problem: Problem) -> bool:
        least_squares = self.prior == "flat" and not (problem.spreads & problem.varies).any()
        return self.sampler == "laplace" and not least_squares

    def held_out(self, predictor: Predictor, source: Source, later: Tensor, seed: int, runtime: Runtime) -> None:
        return None

    def fit(self, problem: Problem, source: Source, seed: int, runtime: Runtime) -> Predictor:
        refuse_network(problem, self.name)
        flat, outputs = self.prior == "flat", shaped(problem)
        if self.sampler == "hmc":
            return sample_linear(problem, source, seed, runtime, flat=flat)
        # With fewer rows than inputs, the rows say nothing of most directions, and the solve can leave those out.
        wide = source.rows == len(source.sample) < problem.inputs
        size = source.rows if wide else problem.inputs
        check_room(problem, problem.q + len(outputs) * size, "Drop columns, name parameters in constant=")

        def solve(terms: Prior, *, flat: bool) -> LinearPosterior:
            return Selection(problem, source, runtime, outputs, terms, flat=flat).fit(LinearPosterior)

        terms: Prior = Columns(), [slopes(problem.inputs)]
        if flat or wide:
            rotation = spanned(source) if wide else identified(problem, source, runtime)
            span = Span(0, FLAT, learnt=False) if flat else slopes(problem.inputs)
            terms = Columns(rotation), [span._replace(size=rotation.shape[1])]
        posterior = solve(terms, flat=flat)
        if (flat or not wide) and (unbounded := runaway.inputs(posterior)):
            basis, (span,) = terms
            posterior = runaway.held(solve((basis, [Span(span.size, runaway.PRIOR, learnt=False)]), flat=False), source)
            posterior = replace(posterior, findings=replace(posterior.findings, unbounded=unbounded))
        return replace(robust(posterior, source), spanned=wide and not flat)


def identified(problem: Problem, source: Source, runtime: Runtime) -> Tensor:
    """The directions in which x varies. Collinear columns then get the shortest of the best sets of slopes."""
    own = source.total(partial(moments, Columns(), list(range(problem.inputs))), 4096, runtime)[0].cpu()
    values, vectors = torch.linalg.eigh(own[1:, 1:] - own[1:, :1] * own[:1, 1:] / own[0, 0])
    return vectors[:, values > 1e-12 * values.sum()]


def spanned(source: Source) -> Tensor:
    """The same from the rows themselves, which is quicker where they are few."""
    x, weight = source.sample.x.double(), source.sample.weight
    _, singular, directions = torch.linalg.svd(x - weight @ x / weight.sum(), full_matrices=False)
    return directions[singular.square() > 1e-12 * singular.square().sum()].T.contiguous()
