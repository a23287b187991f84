"""Which columns matter to a fit, by how far shuffling each one moves its predictions."""

import math
from dataclasses import replace

import numpy as np
import torch

from anchornet.data.batches import Batch, Source
from anchornet.data.encoding.design import Design
from anchornet.fitting.fitted import Fitted
from anchornet.methods import inference

SHUFFLED_ROWS, SHUFFLED_CELLS = 200, 10_000  # for one column, and for all together
FEWEST_ROWS = 20  # that say anything
LISTED, LEAST_SHARE = 5, 0.005  # a smaller one would be shown as 0%


def main_columns(fitted: Fitted, source: Source) -> dict[str, float]:
    """The leading ones, each with its share of all the columns' moves."""
    design, problem = fitted.design, fitted.problem
    covariates = {item.term.name for item in design.covariates}
    named = {item.term.name: at for at, item in enumerate(design.inputs) if item.term.name in covariates}
    count = min(SHUFFLED_ROWS, SHUFFLED_CELLS // max(len(named), 1), inference.rows_for(problem))
    if len(named) + len(design.slopes) < 2 or count < FEWEST_ROWS:
        return {}
    rows = source.subset(count)
    other = rows[np.random.default_rng(0).permutation(len(rows))]
    changed = {name: with_input_of(design, at, rows, other) for name, at in named.items()}
    changed |= {slope.term.name: _with_slope_of(at, rows, other) for at, slope in enumerate(design.slopes)}
    before, *after = rough_predictions(fitted, Batch.concatenate([rows, *changed.values()])).split(len(rows))
    moves = torch.stack([rows.weight @ (own - before).abs().sum(1) for own in after])
    if not 0 < moves.sum() < math.inf:
        return {}
    ranked = sorted(zip(changed, (moves / moves.sum()).tolist(), strict=True), key=lambda pair: -pair[1])
    return {name: share for name, share in ranked[:LISTED] if share >= LEAST_SHARE}


def rough_predictions(fitted: Fitted, rows: Batch) -> torch.Tensor:
    """(rows, 1) means or (rows, classes) probabilities. With censoring, medians, since the tail decides a mean."""
    family, eta = fitted.problem.family.given(rows.trials), fitted.unconstrained.centre(rows)
    if fitted.design.outcome.classes is not None:
        return family.probabilities(eta)
    return (family.mean(eta) if rows.censored is None else family.quantile(eta.new_tensor(0.5), eta))[:, None]


def with_input_of(design: Design, at: int, rows: Batch, other: Batch) -> Batch:
    """Shuffling encoded rows spares encoding the table for each input."""
    x, span = rows.x.clone(), design.spans[at]
    x[:, span.start : span.stop] = other.x[:, span.start : span.stop]
    if rows.held is not None and other.held is not None:
        own = torch.tensor([name in design.inputs[at].term.columns for name in design.held])
        rows = replace(rows, held=torch.where(own, other.held, rows.held))
    if rows.levels is None or other.levels is None:
        return replace(rows, x=x)
    swapped = torch.tensor([place == at for place in design.pooled])
    return replace(rows, x=x, levels=torch.where(swapped, other.levels, rows.levels))


def _with_slope_of(at: int, rows: Batch, other: Batch) -> Batch:
    assert rows.t is not None and other.t is not None
    return replace(rows, t=torch.where(torch.arange(rows.t.shape[1]) == at, other.t, rows.t))
