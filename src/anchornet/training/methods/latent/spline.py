"""A penalised cubic spline of each numeric input."""

from dataclasses import dataclass

import torch
from torch import Tensor

from anchornet.data.disclosure import with_outer_ends
from anchornet.errors import check_whole
from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.latent import CHUNK_ROWS
from anchornet.model.predictor import Predictor
from anchornet.model.predictors.latent.bases import Curve, Curves, radial
from anchornet.model.predictors.latent.features import Span
from anchornet.model.predictors.latent.posterior import LatentPosterior
from anchornet.model.problem import Problem
from anchornet.runtime import Runtime
from anchornet.training.methods.latent.linear import refuse_network, slopes
from anchornet.training.methods.latent.robust import robust
from anchornet.training.methods.latent.selection import Prior, Selection, check_room, room, shaped, within
from anchornet.training.methods.method import Method

SAMPLE = 20_000  # rows that place the knots
KNOTS, HALVINGS = 12, 4  # that an input starts with by default, and how often an interval between them may be halved
PARTS, MISFIT = 4, 25.0  # of an interval; and the chi-square of their mean pulls that chance passes once in 20,000
FEWEST_ROWS = 20  # in an interval that is halved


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


def even_knots(sample: Rows, numeric: list[int], count: int) -> dict[int, Tensor]:
    """At quantiles of the distinct values, for each input that has enough of those to bend."""
    values = {index: torch.from_numpy(with_outer_ends(sample.x[:, index].double().numpy())) for index in numeric}
    distinct = {index: own.unique() for index, own in values.items()}
    levels = {index: torch.linspace(0, 1, min(count, len(own)), dtype=torch.float64) for index, own in distinct.items()}
    return {index: own.quantile(levels[index]) for index, own in distinct.items() if len(own) > 2}


def refined(knots: Tensor, values: Tensor, pulls: Tensor) -> Tensor:
    """With one more in the middle of each interval within which the rows' pulls on the fit do not cancel."""
    steps = torch.arange(PARTS, dtype=torch.float64) / PARTS
    edges = (knots[:-1, None] + knots.diff()[:, None] * steps).flatten()
    part = torch.bucketize(values.contiguous(), edges[1:], right=True)
    totals, squares, rows = (part.bincount(own, len(edges)).view(-1, PARTS) for own in (pulls, pulls**2, pulls * 0 + 1))
    misfit = (totals.square() / squares.clamp_min(1e-300)).sum(1)
    split = (misfit > MISFIT) & (rows.sum(1) >= FEWEST_ROWS) & ((rows > 0).sum(1) > 1)
    return torch.cat([knots, ((knots[:-1] + knots[1:]) / 2)[split]]).sort().values


def curves(sample: Rows, straight: list[int], knots: dict[int, Tensor], numeric: int) -> Prior:
    curved = [Curve(at, own, _bends(sample.x[:, at].double(), sample.weight, own)) for at, own in knots.items()]
    spans = [Span(own.mixing.shape[1], 0.3 / numeric) for own in curved]
    return Curves(straight, curved), [slopes(len(straight)), *spans]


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
        sample = source.subset(SAMPLE)
        # More bends than rows would only slow the solve.
        count = min(self.knots or KNOTS, 3 + int(max(source.rows, source.weight)) // max(len(problem.numeric), 1))
        knots = even_knots(sample, problem.numeric, count)
        check_room(problem, _weights(problem, knots), "Use fewer knots or columns, name parameters in constant=")
        posterior = _fitted(problem, source, sample, knots, runtime)
        for _ in range(HALVINGS if self.knots is None else 0):
            z = torch.cat([posterior.latent(chunk).centre for chunk in sample.chunks(CHUNK_ROWS)])
            pulls = problem.score(z, sample)[:, 0] * sample.weight
            finer = {index: refined(own, sample.x[:, index].double(), pulls) for index, own in knots.items()}
            if not _weights(problem, knots) < _weights(problem, finer) <= room(problem):
                break
            knots, posterior = finer, _fitted(problem, source, sample, finer, runtime)
        return robust(posterior, source)


def _weights(problem: Problem, knots: dict[int, Tensor]) -> int:
    return problem.q + len(shaped(problem)) * (problem.inputs + sum(len(own) - 2 for own in knots.values()))


def _fitted(
    problem: Problem, source: Source, sample: Rows, knots: dict[int, Tensor], runtime: Runtime
) -> LatentPosterior:
    a, b = curves(sample, list(range(problem.inputs)), knots, len(problem.numeric)), None
    if "multiplicative" in problem.components:
        inputs = within(problem)
        inside, numeric = {at: knots[at] for at in knots if at in inputs}, len(set(problem.numeric) & set(inputs))
        basis, spans = curves(sample, [] if "modulated" in problem.components else inputs, inside, numeric)
        b = basis, [span._replace(kept=False) for span in spans]
    return Selection(problem, source, runtime, shaped(problem), a, b).fit(LatentPosterior)
