"""Every parameter linear in x."""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from anchornet.errors import InputError, unknown
from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.predictor import Predictor
from anchornet.model.predictors.latent.bases import Columns
from anchornet.model.predictors.latent.features import ADDITIVE, Span
from anchornet.model.predictors.latent.linear import LinearPosterior, Unshrunk
from anchornet.model.predictors.neural.draws import Draws
from anchornet.model.problem import Problem
from anchornet.runtime import Runtime
from anchornet.training.methods.bayes.hmc import sample_linear
from anchornet.training.methods.latent import additive, runaway
from anchornet.training.methods.latent.robust import robust
from anchornet.training.methods.latent.selection import (
    FLAT,
    Candidate,
    Prior,
    Selection,
    check_room,
    evidence,
    moments,
    shaped,
)
from anchornet.training.methods.latent.unshrinking import unshrunk
from anchornet.training.methods.method import Method
from anchornet.training.references.statistics import for_groups

PRIORS = ("hierarchical", "flat")
SAMPLERS = ("laplace", "hmc")
CLEAR = 5.0  # the log Bayes factor that Kass and Raftery (1995) call very strong
ROWS_PER_INPUT = 2  # with fewer, slopes without their prior would be mostly noise


def refuse_network(problem: Problem, name: str) -> None:
    if problem.network is not None:
        raise InputError(f"method={name!r} has no network. Leave network= out, or choose another method.")


@dataclass(frozen=True, kw_only=True)
class Linear(Method):
    """A GLM or mixed model, whose parameters are linear in the columns, apart from any s().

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
    picks_terms = True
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
            object.__setattr__(self, "picks_terms", False)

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
        flat = self.prior == "flat"
        if self.sampler == "hmc":
            return sample_linear(problem, source, seed, runtime, flat=flat)
        if flat and _is_mixed_model(problem, source):
            components = [own for own in problem.components if own == "additive" or not problem.shrink]
            problem = replace(problem, constant=sorted({*problem.constant, *_shapes(problem)}), components=components)
        fitted = partial(_fitted, problem, source, runtime, flat)
        posterior = additive.with_knots(problem, source, additive.bending(problem, linear=True), None, fitted)
        if posterior.unshrunk is None:
            return robust(posterior, source)
        free = robust(posterior.debiased(), source)
        return replace(robust(posterior, source), unshrunk=Unshrunk(free.weights, free.root))


def _fitted(
    problem: Problem, source: Source, runtime: Runtime, flat: bool, sample: Rows, knots: additive.Knots
) -> LinearPosterior:
    # With fewer rows than inputs, the rows say nothing of most directions, and the solve can leave those out.
    wide = source.rows == len(source.sample) < problem.inputs and not knots and not problem.fed
    size = source.rows if wide else problem.inputs
    check_room(problem, problem.q + len(shaped(problem)) * size, "Drop columns, name parameters in constant=")
    terms: Prior
    if wide:
        terms = Columns(rotation := spanned(source)), [additive.slopes(problem.inputs)._replace(size=rotation.shape[1])]
    else:
        terms = additive.terms(problem, sample, knots, partial(identified, source, runtime) if flat else None)
    selection = Selection(problem, source, runtime, shaped(problem), _fixed(terms, FLAT) if flat else terms, flat=flat)
    selection, fitted = _simplest(selection)
    posterior = selection.posterior(fitted, LinearPosterior)
    if (flat or not wide) and (unbounded := runaway.inputs(posterior)):
        selection = replace(selection, a=_fixed(terms, runaway.PRIOR), flat=False)
        posterior = runaway.held(selection.fit(LinearPosterior), source)
        posterior = replace(posterior, findings=replace(posterior.findings, unbounded=unbounded))
    elif not flat and (wide or source.weight < ROWS_PER_INPUT * problem.inputs):
        return replace(posterior, spanned=wide)
    elif not flat and not problem.family.horizon:
        posterior = unshrunk(posterior, fitted)
    # A mixture of causes is far from its Gaussian: on 200 rows its tests rejected a quarter of noise at the 5% level.
    return replace(posterior, residual=None if problem.family.horizon else _residual(selection.problem, source, fitted))


def _fixed(terms: Prior, variance: float) -> Prior:
    """With this prior variance for every slope."""
    return terms[0], [Span(own.size, variance, False, output=own.output) if own.kept else own for own in terms[1]]


def _is_mixed_model(problem: Problem, source: Source) -> bool:
    """Series in time are not: they differ in size, and each needs its own noise."""
    return problem.groups > 0 and not problem.fed and source.sample.time is None


def _shapes(problem: Problem) -> list[int]:
    return [at for at in range(problem.family.leading, problem.p) if problem.varies[at]]


def _simplest(selection: Selection) -> tuple[Selection, Candidate]:
    """In a mixed model a parameter of shape is constant, unless its slopes and its groups clearly gain together."""
    problem, first, notes = selection.problem, selection.additive(), []
    if _is_mixed_model(problem, selection.source) and _shapes(problem):
        gaussian, spread = first.optimum.gaussian, first.optimum.spread
        variances = gaussian.variances(restricted=False).references.clamp_min(1e-300)
        priors = for_groups(problem.factors, spread)
        gains = (gaussian.mean.references.square() / variances + (variances / priors).log()).sum(0) / 2
        for slot, own in zip(first.slots, evidence(first.slots, first.optimum, ADDITIVE), strict=True):
            gains[slot.output] += own
        if idle := [at for at in _shapes(problem) if gains[at] < CLEAR]:
            problem = replace(problem, constant=sorted({*problem.constant, *idle}))
            selection = replace(selection, problem=problem, outputs=shaped(problem))
            first = selection.additive()
        if names := [problem.family.parameters[at].name for at in _shapes(problem)]:
            notes.append(
                f"The rows clearly differ in {' and '.join(names)}. For a plain mixed model, give constant={names}."
            )
    fitted = selection.widened(first)
    return selection, fitted._replace(notes=[*notes, *fitted.notes])


def _residual(problem: Problem, source: Source, fitted: Candidate) -> float:
    """The rows, less the weights that they determine. A sandwich rests on as many draws as it has units."""
    if (unit := source.sample.unit) is not None:
        return max(len(unit.unique()) - 1.0, 1.0)
    if not problem.sampled and not (problem.spreads.any() and problem.family.kind == "continuous"):
        return math.inf
    sizes, optimum = torch.tensor([slot.span.size for slot in fitted.slots]), fitted.optimum
    shares = 1 - optimum.gaussian.root.square().sum(1).cpu() / optimum.variances.cpu().repeat_interleave(sizes)
    layout = fitted.features.layout
    counted = (layout.column > 0) | (layout.output < problem.family.leading) | (layout.output >= problem.p)
    return max((source.rows if problem.sampled else source.weight) - round(float(shares[counted].sum()), 3), 1.0)


def identified(source: Source, runtime: Runtime, inputs: list[int]) -> Tensor:
    """The directions in which these inputs vary. Collinear columns then get the shortest of the best sets of slopes."""
    own = source.total(partial(moments, Columns(), inputs), 4096, runtime)[0].cpu()
    values, vectors = torch.linalg.eigh(own[1:, 1:] - own[1:, :1] * own[:1, 1:] / own[0, 0])
    return vectors[:, values > 1e-12 * values.sum()]


def spanned(source: Source) -> Tensor:
    """The same from the rows themselves, which is quicker where they are few."""
    x, weight = source.sample.x.double(), source.sample.weight
    _, singular, directions = torch.linalg.svd(x - weight @ x / weight.sum(), full_matrices=False)
    return directions[singular.square() > 1e-12 * singular.square().sum()].T.contiguous()
