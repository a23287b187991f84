"""Choosing the rungs for a finished fit: as few as follow its curves."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchornet.data import disclosure
from anchornet.data.batches import Batch
from anchornet.data.columns import kind_of, numbers
from anchornet.data.encoding.design import Design, Terms
from anchornet.data.encoding.numbers import NumberInput
from anchornet.errors import InputError, unknown
from anchornet.families import Family
from anchornet.fitting.monotone.constraint import Constraint, on_rungs
from anchornet.fitting.monotone.ladder import Ladder
from anchornet.fitting.monotone.means import Means
from anchornet.methods.contract import Fields
from anchornet.runtime import generator

QUANTILES, EVEN = 49, 17  # candidates: where the rows are, and across a long tail
MOST_RUNGS = 33
MOST_COMBINATIONS = 256  # each costs one evaluation of the fit, for every row that is predicted
MOST_ANCHORS = 6
ROUGH = 1e-3  # of the variance of the means: what interpolation may lose, or 1 / rows, their own error, if that is less
FEW = 1e-3  # rows that count as near a rung that has none


def check_columns(monotone: Mapping[str, int], terms: Terms, family: Family, frame: pd.DataFrame) -> None:
    """A column must be a number that only terms of its own read."""
    if monotone and family.kind == "label" and len(terms.outcome.classes or ()) > 2:
        raise InputError("monotone= needs a mean, or two labels. For classes in an order, use family='ordinal'.")
    covariates = [name for term in terms.covariates for name in term.columns]
    roles = terms._replace(covariates=[]).columns
    for name in monotone:
        own = [term for term in terms.covariates if name in term.columns]
        if name in roles:
            raise InputError(f"monotone= is for columns of the formula alone, and {name!r} has another role.")
        if not own:
            raise unknown("column of the formula, as monotone= needs, called", name, covariates)
        if kind_of(frame[name]) != "number" or any(term.categorical for term in own):
            raise InputError(f"monotone= needs numbers, and {name!r} has levels or dates. Give its order as numbers.")
        products = (part for parts in terms.products for part in parts)
        if any(len(term.columns) > 1 for term in own) or any(name in part.columns for part in products):
            raise InputError(f"monotone= cannot hold {name!r}, since a term combines it with another column.")


def learn(
    monotone: Mapping[str, int], design: Design, frame: pd.DataFrame, rows: Batch, posterior: Fields, means: Means
) -> Constraint | None:
    """`frame` has the training rows, and `rows` some of them. None where the columns were constant, and left out."""
    candidates = [own for name in design.held if (own := _candidates(name, monotone[name], design, frame))]
    if not candidates:
        return None
    field = posterior.field(rows)
    if (direction := means.direction(field, rows)) is None:
        raise InputError(
            f"monotone= needs a family whose first parameter moves its mean, not {means.problem.family!r}."
        )
    exact = means.of(field, rows)
    allowed = float(exact.var()) * min(ROUGH, 1 / len(frame))
    curves = [on_rungs(posterior, means, rows, [ladder]) for ladder in candidates]

    def missed(constraint: Constraint) -> Tensor:
        return exact - replace(constraint, ordered=False).targets(posterior, means, rows)

    choices = []
    if len(candidates) > 1:
        apart = [_thinned([ladder], [curve], allowed)[0] for ladder, curve in zip(candidates, curves, strict=True)]
        added = Constraint(apart, direction, _anchors(apart))
        gaps = missed(added)
        choices.append((replace(added, offset=float(gaps.mean())), float(gaps.var())))
    if 2 ** len(candidates) <= MOST_COMBINATIONS:
        joint = Constraint(_thinned(candidates, curves, allowed), direction)
        choices.append((joint, float(missed(joint).square().mean()) if choices else 0.0))
    return min(choices, key=lambda choice: choice[1])[0]


def _anchors(ladders: list[Ladder]) -> Tensor:
    """A Latin square of the columns' quantiles, as large as can be afforded."""
    count = min(max(MOST_COMBINATIONS // sum(map(len, ladders)), 1), MOST_ANCHORS)
    orders = (torch.randperm(count, generator=generator(at)) for at in range(len(ladders)))
    return torch.stack(
        [own.near((order + 0.5).double() / count) for own, order in zip(ladders, orders, strict=True)], 1
    )


def _candidates(name: str, direction: int, design: Design, frame: pd.DataFrame) -> Ladder | None:
    inputs = {at: item for at, item in enumerate(design.inputs) if name in item.term.columns}
    values = numbers(frame[name])
    for item in inputs.values():
        assert isinstance(item, NumberInput)
        values = np.where(item.lacks(item.read(frame)), np.nan, values)
    values = values[np.isfinite(values)]
    if len(np.unique(values)) < 2:
        return None
    rungs = disclosure.rounded_knots(values)
    if len(rungs) > QUANTILES:
        common = np.quantile(values, np.linspace(0, 1, QUANTILES), method="nearest")
        rungs = np.union1d(common, rungs[rungs.searchsorted(np.linspace(rungs[0], rungs[-1], EVEN)[:-1])])
    x = np.hstack([item.encode(pd.DataFrame({name: rungs})).values for item in inputs.values()])
    columns = [column for at in inputs for column in design.spans[at]]
    counts = np.bincount(((rungs[1:] + rungs[:-1]) / 2).searchsorted(values), minlength=len(rungs)) + FEW
    tensors = map(torch.from_numpy, (rungs, x, counts / counts.sum()))
    return Ladder(design.held.index(name), direction, list(inputs), columns, *tensors)


def _thinned(ladders: list[Ladder], curves: list[Tensor], allowed: float) -> list[Ladder]:
    """From each one's ends, add the rung at which interpolation is worst, while any is needed and affordable."""
    kept = [[0, len(ladder) - 1] for ladder in ladders]

    def errors(at: int) -> Tensor:
        ladder, curve, count = ladders[at], curves[at], len(kept[at])
        affordable = count < MOST_RUNGS and math.prod(map(len, kept)) // count * (count + 1) <= MOST_COMBINATIONS
        drawn = curve[:, kept[at]] @ ladder.only(kept[at]).between(ladder.rungs).T
        return affordable * ladder.shares * (drawn - curve).square().mean(0)

    while True:
        at, worst = max(enumerate(map(errors, range(len(ladders)))), key=lambda pair: float(pair[1].sum()))
        if not worst.sum() > allowed:
            return [ladder.only(own) for ladder, own in zip(ladders, kept, strict=True)]
        kept[at] = sorted([*kept[at], int(worst.argmax())])
