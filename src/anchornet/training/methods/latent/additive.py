"""The basis of an additive model: each parameter's straight inputs, and penalised cubic splines of those that bend."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from anchornet.data.disclosure import with_outer_ends
from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model.latent import CHUNK_ROWS
from anchornet.model.predictors.latent.bases import Curve, Curves, radial
from anchornet.model.predictors.latent.features import EVERY, Span
from anchornet.model.predictors.latent.posterior import LatentPosterior
from anchornet.model.problem import Problem
from anchornet.training.methods.latent.selection import Prior, check_room, room, shaped

SAMPLE = 20_000  # rows that place the knots
KNOTS, HALVINGS = 12, 4  # that an input starts with by default, and how often an interval between them may be halved
PARTS, MISFIT = 4, 25.0  # of an interval; and the chi-square of their mean pulls that chance passes once in 20,000
FEWEST_ROWS = 20  # in an interval that is halved

Knots = dict[int, Tensor]  # by input
P = TypeVar("P", bound=LatentPosterior)


def slopes(inputs: int) -> Span:
    return Span(inputs, 1 / max(inputs, 1), kept=True)


def bending(problem: Problem, *, linear: bool) -> list[int]:
    """The inputs in s(). Where there is none, every number bends unless the method is `linear`."""
    return sorted({at for own in problem.smooth for at in own}) or ([] if linear else problem.numeric)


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


def even_knots(sample: Rows, numeric: list[int], count: int) -> Knots:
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


def curves(sample: Rows, straight: list[int], knots: Knots, numeric: int) -> tuple[Curves, list[Span]]:
    curved = [Curve(at, own, _bends(sample.x[:, at].double(), sample.weight, own)) for at, own in knots.items()]
    spans = [Span(own.mixing.shape[1], 0.3 / numeric) for own in curved]
    return Curves(straight, curved), [slopes(len(straight)), *spans]


def terms(
    problem: Problem, sample: Rows, knots: Knots, directions: Callable[[list[int]], Tensor] | None = None
) -> Prior:
    """Those of a. Slopes lie along the `directions` of their inputs, (those inputs, any number), if there are any."""
    every, bent = list(range(problem.inputs)), len(bending(problem, linear=False))
    fed = {at: problem.fed[at] for at in shaped(problem)} if problem.fed else {EVERY: every}
    curved, straight, bends = [], [], []
    rotations = [directions(inputs) for inputs in fed.values()] if directions else []
    for at, (output, inputs) in enumerate(fed.items()):
        own = {
            index: knots[index] for index in (problem.smooth[output] if problem.smooth else inputs) if index in knots
        }
        basis, (first, *others) = curves(sample, inputs, own, bent)
        curved += basis.curved
        straight.append(first._replace(size=rotations[at].shape[1] if rotations else first.size, output=output))
        bends += [span._replace(output=output) for span in others]
    listed = [index for inputs in fed.values() for index in inputs]
    return Curves(listed, curved, torch.block_diag(*rotations) if rotations else None), straight + bends


def with_knots(
    problem: Problem, source: Source, inputs: list[int], most: int | None, fit: Callable[[Rows, Knots], P]
) -> P:
    """Without a `most`, it fits again with more knots for as long as the rows bend faster than they can."""
    sample = source.subset(SAMPLE)
    # More bends than rows would only slow the solve.
    count = min(most or KNOTS, 3 + int(max(source.rows, source.weight)) // max(len(inputs), 1))
    knots = even_knots(sample, inputs, count)
    if knots:
        check_room(problem, _weights(problem, knots), "Use fewer knots or columns, name parameters in constant=")
    posterior = fit(sample, knots)
    for _ in range(HALVINGS if knots and most is None else 0):
        z = torch.cat([posterior.latent(chunk).centre for chunk in sample.chunks(CHUNK_ROWS)])
        pulls = problem.score(z, sample)[:, 0] * sample.weight
        finer = {index: refined(own, sample.x[:, index].double(), pulls) for index, own in knots.items()}
        if not _weights(problem, knots) < _weights(problem, finer) <= room(problem):
            break
        knots, posterior = finer, fit(sample, finer)
    return posterior


def _weights(problem: Problem, knots: Knots) -> int:
    return problem.q + len(shaped(problem)) * (problem.inputs + sum(len(own) - 2 for own in knots.values()))
