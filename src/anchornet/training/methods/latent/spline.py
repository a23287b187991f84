"""A penalised cubic spline of each numeric input."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor

from anchornet.errors import check_whole
from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.predictor import Predictor
from anchornet.model.predictors.latent.posterior import LatentPosterior
from anchornet.model.problem import Problem
from anchornet.runtime import Runtime
from anchornet.training.methods.latent import additive
from anchornet.training.methods.latent.linear import refuse_network
from anchornet.training.methods.latent.robust import robust
from anchornet.training.methods.latent.selection import Selection, check_room, shaped, within
from anchornet.training.methods.method import Method


@dataclass(frozen=True, kw_only=True)
class Spline(Method):
    """An additive model: a natural cubic spline for each number, with its smoothness estimated.

    Args:
        knots: the most that an input gets. None starts with 12, and adds more where the rows bend faster.

    Example:
        >>> fit = an.fit("y ~ x + z", data, method=an.Spline(knots=6))
    """

    name = "spline"
    title = "spline fit"
    readable = True
    picks_terms = True
    interacts = False
    streams = True
    drifts = True
    tails = "guarded"

    knots: int | None = None

    def __post_init__(self) -> None:
        if self.knots is not None:
            check_whole("knots", self.knots, 3, 200)

    @property
    def predictor(self) -> type[Predictor]:
        return LatentPosterior

    def held_out(self, predictor: Predictor, source: Source, later: Tensor, seed: int, runtime: Runtime) -> None:
        return None

    def fit(self, problem: Problem, source: Source, seed: int, runtime: Runtime) -> Predictor:
        refuse_network(problem, self.name)
        check_room(
            problem, problem.q + len(shaped(problem)) * problem.inputs, "Drop columns, name parameters in constant="
        )
        bent, fitted = additive.bending(problem, linear=False), partial(_fitted, problem, source, runtime)
        return robust(additive.with_knots(problem, source, bent, self.knots, fitted), source)


def _fitted(problem: Problem, source: Source, runtime: Runtime, sample: Rows, knots: additive.Knots) -> LatentPosterior:
    a, b = additive.terms(problem, sample, knots), None
    if "multiplicative" in problem.components:
        inputs = within(problem)
        inside, numeric = {at: knots[at] for at in knots if at in inputs}, len(set(problem.numeric) & set(inputs))
        basis, spans = additive.curves(sample, [] if "modulated" in problem.components else inputs, inside, numeric)
        b = basis, [span._replace(kept=False) for span in spans]
    return Selection(problem, source, runtime, shaped(problem), a, b).fit(LatentPosterior)
