"""A penalised cubic spline of each numeric input."""

from dataclasses import dataclass

import torch
from torch import Tensor

from anchornet.data.disclosure import with_outer_ends
from anchornet.errors import check_whole
from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.predictor import Predictor
from anchornet.model.predictors.latent.bases import Curve, Curves, radial
from anchornet.model.predictors.latent.features import Span
from anchornet.model.predictors.latent.posterior import LatentPosterior
from anchornet.model.problem import Problem
from anchornet.runtime import Runtime
from anchornet.training.methods.latent.linear import refuse_network, slopes
from anchornet.training.methods.latent.robust import robust
from anchornet.training.methods.latent.selection import Prior, Selection, check_room, shaped, within
from anchornet.training.methods.method import Method

SAMPLE = 20_000  # rows that place the knots


def _bends(values: Tensor, weight: Tensor, knots: Tensor) -> Tensor:
    """Mixtures of `radial` in which the integrated squared second derivative is a multiple of the squared weights.

    Sum c_k |x - t_k|^3 is linear beyond the knots when c is orthogonal to 1 and t, and its penalty is then 12 c'Ec
    with E_jk = |t_j - t_k|^3.
    """
    at_knots = radial(knots, knots)
    natural = torch.linalg.qr(at_knots[:, :2], mode="complete").Q[:, 2:]
    penalties, vectors = torch.linalg.eigh(natural.T @ at_knots[:, 2:] @ natural)
    kept = penalties > 1e-12 * penalties[-1]
    mixing = natural @ vectors[:, kept] * penalties[kept].rsqrt()
    rows = radial(values, knots) * (weight / weight.sum()).sqrt()[:, None]
    mixing = torch.cat([-torch.linalg.pinv(rows[:, :2]) @ rows[:, 2:] @ mixing, mixing])
    return mixing / (rows @ mixing).norm()


def curves(sample: Rows, straight: list[int], numeric: list[int], count: int) -> Prior:
    spans, curved = [slopes(len(straight))], []
    for index in numeric:
        values = sample.x[:, index].double()
        if len(distinct := torch.from_numpy(with_outer_ends(values.numpy())).unique()) > 2:
            knots = distinct.quantile(torch.linspace(0, 1, min(count, len(distinct)), dtype=torch.float64))
            mixing = _bends(values, sample.weight, knots)
            spans.append(Span(mixing.shape[1], 0.3 / len(numeric)))
            curved.append(Curve(index, knots, mixing))
    return Curves(straight, curved), spans


@dataclass(frozen=True, kw_only=True)
class Spline(Method):
    """An additive model: a natural cubic spline for each number, with its smoothness estimated.

    Args:
        knots: the most that an input gets.

    Example:
        >>> fit = an.fit("y ~ x + z", data, method=an.Spline(knots=6))
    """

    name = "spline"
    title = "spline fit"
    interacts = False
    streams = True
    drifts = True
    tails = "guarded"

    knots: int = 12

    def __post_init__(self) -> None:
        check_whole("knots", self.knots, 3, 200)

    @property
    def predictor(self) -> type[Predictor]:
        return LatentPosterior

    def held_out(self, predictor: Predictor, source: Source, later: Tensor, seed: int, runtime: Runtime) -> None:
        return None

    def fit(self, problem: Problem, source: Source, seed: int, runtime: Runtime) -> Predictor:
        refuse_network(problem, self.name)
        outputs, sample = shaped(problem), source.subset(SAMPLE)
        # More bends than rows would only slow the solve.
        knots = min(self.knots, 3 + int(max(source.rows, source.weight)) // max(len(problem.numeric), 1))
        bends = sum(max(min(knots, len(sample.x[:, index].unique())) - 2, 0) for index in problem.numeric)
        way_out = "Use fewer knots or columns, name parameters in constant="
        check_room(problem, problem.q + len(outputs) * (problem.inputs + bends), way_out)
        a, b = curves(sample, list(range(problem.inputs)), problem.numeric, knots), None
        if "multiplicative" in problem.components:
            inputs = within(problem)
            numeric = [index for index in problem.numeric if index in inputs]
            basis, spans = curves(sample, [] if "modulated" in problem.components else inputs, numeric, knots)
            b = basis, [span._replace(kept=False) for span in spans]
        return robust(Selection(problem, source, runtime, outputs, a, b).fit(LatentPosterior), source)
