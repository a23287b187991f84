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
from anchornet.runtime import Runtime, Stream, generator

PRIORS = ("hierarchical", "flat")
SAMPLERS = ("laplace", "hmc")


def slopes(inputs: int) -> Span:
    return Span(inputs, 1 / max(inputs, 1), kept=True)


def refuse_network(problem: Problem, name: str) -> None:
    if problem.network is not None:
        raise InputError(f"method={name!r} has no network. Leave network= out, or choose another method.")


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearPosterior(LatentPosterior):
    # Whether the weights lie only along the training rows. Slopes in any other direction then keep their prior.
    spanned: bool = False

    def remainder(self, x: Tensor, base: Tensor) -> Tensor:
        return self._unspanned(x).square().sum(1, keepdim=True) * self.signal

    def remainder_paths(self, x: Tensor, base: Tensor, count: int, seed: int) -> tuple[Tensor | float, Tensor]:
        if not self.spanned:
            return super().remainder_paths(x, base, count, seed)
        shape, random = (self.problem.inputs, count * self.problem.q), generator(seed, Stream.REMAINDER)
        draws = self._unspanned(x) @ torch.randn(shape, generator=random, dtype=torch.float64)
        return draws.view(len(x), count, -1).transpose(0, 1) * self.signal.sqrt(), base.new_zeros(
            len(x), self.problem.q
        )

    def _unspanned(self, x: Tensor) -> Tensor:
        basis, x = self.features.a, x.double()
        if not self.spanned or not isinstance(basis, Columns) or basis.rotation is None:
            return x[:, :0]
        return x - basis(x) @ basis.rotation.T

    def coefficients(self) -> tuple[Tensor, Tensor]:
        layout, q, inputs = self.features.layout, self.problem.q, self.problem.inputs
        rotation = self.features.a(torch.eye(inputs, dtype=torch.float64))
        means, covariances = rotation.new_zeros(q, inputs), rotation.new_zeros(q, inputs, inputs)
        for index in range(q):
            if (chosen := (layout.output == index) & (layout.component == ADDITIVE)).any():
                root = rotation @ self.root[chosen]
                means[index], covariances[index] = rotation @ self.weights[chosen], root @ root.T
        if self.spanned:
            covariances += self.signal[:, None, None] * self._unspanned(torch.eye(inputs))
        return means, covariances


@dataclass(frozen=True, kw_only=True)
class Linear(Method):
    """A GLM or mixed model, in which every parameter is linear in the columns.

    Args:
        prior: under "hierarchical" a parameter's slopes share a variance, which is estimated. "flat" gives maximum
            likelihood.
        sampler: "laplace" or "hmc".

    Example:
        >>> least_squares = an.fit("y ~ x + z", data, method=an.Linear(prior="flat"), constant=["scale"])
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
        # With fewer rows than inputs, the rows say nothing of most directions, and the solve can leave those out.
        wide = source.rows == len(source.sample) < problem.inputs
        size = source.rows if wide else problem.inputs
        check_room(problem, problem.q + len(outputs) * size, "Drop columns, name parameters in constant=")

        def solve(terms: Prior, *, flat: bool) -> LinearPosterior:
            return Stages(problem, source, runtime, outputs, terms, flat=flat).fit(LinearPosterior)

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
        return replace(posterior.robust(source), spanned=wide and not flat)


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
