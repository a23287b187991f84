"""Which columns matter to a model, by what happens when each is shuffled among some rows."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch

from anchornet.features.encoder import Encoder
from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.model import scoring
from anchornet.model.latent import rows_for
from anchornet.model.model import Model
from anchornet.model.stages.monotone.constraint import Monotone
from anchornet.spec.formula import Term
from anchornet.spec.terms import columns_of

SHUFFLED_ROWS, SHUFFLED_CELLS = 200, 10_000  # for one column, and for all together
FEWEST_ROWS = 20  # that say anything
LISTED, LEAST_SHARE = 5, 0.005  # a smaller one would be shown as 0%


def rises_in_nll(model: Model, rows: Rows, names: Iterable[str], seed: int) -> dict[str, float]:
    """For each of these columns or terms."""
    usual, other = scoring.mean_nll(model.predictive(rows), rows), _partners(rows, seed)
    changed = ((name, _taking(model.encoder, name, rows, other)) for name in names)
    return {name: scoring.mean_nll(model.predictive(own), rows) - usual for name, own in changed}


def main_columns(model: Model, source: Source) -> dict[str, float]:
    """The terms that move the predictions furthest, each with its share of all the terms' moves."""
    encoder = model.encoder
    names = [term.name for term in _terms(encoder)]
    count = min(SHUFFLED_ROWS, SHUFFLED_CELLS // max(len(encoder.covariates), 1), rows_for(model.problem))
    if len(names) < 2 or count < FEWEST_ROWS:
        return {}
    rows = source.subset(count)
    other = _partners(rows, 0)
    changed = [_taking(encoder, name, rows, other) for name in names]
    before, *after = rough_predictions(model, Rows.concatenate([rows, *changed])).split(len(rows))
    moves = torch.stack([rows.weight @ (own - before).abs().sum(1) for own in after])
    if not 0 < moves.sum() < math.inf:
        return {}
    ranked = sorted(zip(names, (moves / moves.sum()).tolist(), strict=True), key=lambda pair: -pair[1])
    return {name: share for name, share in ranked[:LISTED] if share >= LEAST_SHARE}


def rough_predictions(model: Model, rows: Rows) -> torch.Tensor:
    """(rows, 1) means or (rows, classes) probabilities. With censoring, medians, since the tail decides a mean."""
    family, eta = model.family.given(rows.trials), model.without(Monotone).centre(rows)
    if model.encoder.outcome.classes is not None:
        return family.probabilities(eta)
    if family.milestones:
        return family.cdf(eta.new_tensor(family.milestones), eta[:, None])
    return (family.mean(eta) if rows.censored is None else family.quantile(eta.new_tensor(0.5), eta))[:, None]


def _terms(encoder: Encoder) -> list[Term]:
    return [
        term for term in (*encoder.terms.covariates, *encoder.terms.varying) if not encoder.is_coordinate(term.name)
    ]


def _partners(rows: Rows, seed: int) -> Rows:
    return rows[np.random.default_rng(seed).permutation(len(rows))]


def _taking(encoder: Encoder, name: str, rows: Rows, other: Rows) -> Rows:
    """With each term that reads this column as the `other` rows have it, which spares encoding the table again."""

    def reads(term: Term) -> bool:
        return name == term.name or bool({name, *encoder.places.get(name, ())} & {*term.columns})

    blocks = [reads(item.term) for item in encoder.blocks]
    columns = columns_of([*filter(reads, (*encoder.terms.covariates, *encoder.terms.varying))])
    masks = {
        "x": [taken for taken, span in zip(blocks, encoder.spans, strict=True) for _ in span],
        "unknown": blocks,
        "levels": [blocks[at] for at in encoder.pooled],
        "t": [reads(slope.term) for slope in encoder.slopes],
        "raw": [column in columns for column in encoder.raw],
    }
    ours, theirs = rows.fields(), other.fields()
    taken = {
        key: torch.where(torch.tensor(masks[key]).bool(), theirs[key], ours[key]) for key in masks.keys() & ours.keys()
    }
    return encoder.with_products(replace(rows, **taken))
