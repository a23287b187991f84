"""Choosing the knots for a finished fit: as few as follow its curves."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchornet.data import disclosure
from anchornet.data.columns import numbers
from anchornet.errors import InputError
from anchornet.features.blocks.block import Block
from anchornet.features.blocks.numbers import NumberBlock
from anchornet.features.encoder import Encoder
from anchornet.features.slopes import Slope
from anchornet.model.model import Model
from anchornet.model.stages.monotone.constraint import Monotone, on_knots
from anchornet.model.stages.monotone.grid import Grid
from anchornet.model.stages.monotone.means import Means
from anchornet.runtime import generator
from anchornet.training.stages.training import Training

ROWS = 200  # whose curves decide the knots
QUANTILES, EVEN = 25, 17  # candidates: where the rows are, where the distinct values are, and across a long tail
BEYOND = np.array([0.25, 1.0])  # and so many training ranges past each end, up to which the free fit is followed
LEAST_SHARE = 0.003  # that a candidate counts for when knots are chosen, since a rare value's rows need their mean too
MOST_KNOTS = 33
MOST_COMBINATIONS = 256  # each costs one evaluation of the fit, for every row that is predicted
MOST_ANCHORS = 6
ROUGH = 1e-3  # of the variance of the means: what interpolation may lose, or 1 / rows, their own error, if that is less
FEW = 1e-3  # rows that count as near a knot that has none


def learn_monotone(model: Model, training: Training) -> Monotone | None:
    """None also where the columns were constant, and left out."""
    model, encoder, frame, directions = model.quick, model.encoder, training.prepared.frame, model.spec.monotone or {}
    candidates = [own for name in encoder.raw if (own := _candidates(name, directions[name], encoder, frame))]
    if not candidates:
        return None
    rows, means = training.prepared.source.subset(ROWS), Means(model)
    latent = model.latent(rows)
    if (direction := means.direction(latent, rows)) is None:
        raise InputError(
            f"monotone= needs a family whose first parameter moves its mean, not {means.problem.family!r}."
        )
    exact = means.of(latent, rows)
    allowed = float(exact.var()) * min(ROUGH, 1 / len(frame))
    curves = [on_knots(Means(model), rows, [grid]) for grid in candidates]

    def missed(constraint: Monotone) -> Tensor:
        return exact - replace(constraint, ordered=False).targets(model, rows)

    choices = []
    if len(candidates) > 1:
        apart = [_thinned([grid], [curve], allowed)[0] for grid, curve in zip(candidates, curves, strict=True)]
        added = Monotone(apart, direction, _anchors(apart))
        gaps = missed(added)
        choices.append((replace(added, offset=float(gaps.mean())), float(gaps.var())))
    if 2 ** len(candidates) <= MOST_COMBINATIONS:
        joint = Monotone(_thinned(candidates, curves, allowed), direction)
        choices.append((joint, float(missed(joint).square().mean()) if choices else 0.0))
    return min(choices, key=lambda choice: choice[1])[0]


def _anchors(grids: list[Grid]) -> Tensor:
    """A Latin square of the columns' quantiles, as large as can be afforded."""
    count = min(max(MOST_COMBINATIONS // sum(map(len, grids)), 1), MOST_ANCHORS)
    orders = (torch.randperm(count, generator=generator(at)) for at in range(len(grids)))
    return torch.stack([own.near((order + 0.5).double() / count) for own, order in zip(grids, orders, strict=True)], 1)


def _candidates(name: str, direction: int, encoder: Encoder, frame: pd.DataFrame) -> Grid | None:
    inputs = {at: item for at, item in enumerate(encoder.blocks) if [*item.term.columns] == [name]}
    slopes = {at: item for at, item in enumerate(encoder.slopes) if name in item.term.columns}
    values = numbers(frame[name])
    for item in inputs.values():
        assert isinstance(item, NumberBlock)
        values = np.where(item.lacks(item.read(frame)), np.nan, values)
    values = values[np.isfinite(values)]
    if len(np.unique(values)) < 2:
        return None
    knots = disclosure.rounded_knots(values)
    if len(knots) > 2 * QUANTILES:
        common = [np.quantile(own, np.linspace(0, 1, QUANTILES)) for own in (values, knots)]
        wanted = np.concatenate([*common, np.linspace(knots[0], knots[-1], EVEN)])
        knots = np.unique(knots[knots.searchsorted(wanted).clip(max=len(knots) - 1)])
    knots = np.union1d(knots, _beyond(knots, name, [*inputs.values(), *slopes.values()]))
    at_knots = pd.DataFrame({name: knots})
    x = np.hstack([np.empty((len(knots), 0)), *(item.encode(at_knots).values for item in inputs.values())])
    t = [torch.from_numpy((own.read(at_knots) - own.origin) / own.scale) for own in slopes.values()]
    columns = [column for at in inputs for column in encoder.spans[at]]
    counts = np.bincount(((knots[1:] + knots[:-1]) / 2).searchsorted(values), minlength=len(knots)) + FEW
    placed, encoded, shares = map(torch.from_numpy, (knots, x, counts / counts.sum()))
    of_slopes = torch.stack(t, 1) if t else None
    return Grid(
        encoder.raw.index(name), direction, list(inputs), columns, placed, encoded, shares, list(slopes), of_slopes
    )


def _beyond(knots: np.ndarray, name: str, readers: list[Block | Slope]) -> np.ndarray:
    """A column of one sign keeps it, and each of its terms must have a value there."""
    found = np.r_[knots[0] - BEYOND * np.ptp(knots), knots[-1] + BEYOND * np.ptp(knots)]
    found = found[np.isin(np.sign(found), np.sign(knots))]
    for item in readers:
        found = found[np.isfinite(numbers(item.term.evaluate(pd.DataFrame({name: found}))))]
    return found


def _thinned(grids: list[Grid], curves: list[Tensor], allowed: float) -> list[Grid]:
    """From each one's ends, add the knot at which interpolation is worst, while any is needed and affordable."""
    kept = [[0, len(grid) - 1] for grid in grids]

    def errors(at: int) -> Tensor:
        grid, curve, count = grids[at], curves[at], len(kept[at])
        affordable = count < MOST_KNOTS and math.prod(map(len, kept)) // count * (count + 1) <= MOST_COMBINATIONS
        drawn = curve[:, kept[at]] @ grid.only(kept[at]).between(grid.knots).T
        return affordable * grid.shares.clamp_min(LEAST_SHARE) * (drawn - curve).square().mean(0)

    while True:
        at, worst = max(enumerate(map(errors, range(len(grids)))), key=lambda pair: float(pair[1].sum()))
        if not worst.sum() > allowed:
            return [grid.only(own) for grid, own in zip(grids, kept, strict=True)]
        kept[at] = sorted([*kept[at], int(worst.argmax())])
