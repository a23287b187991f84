"""What a summary leads with: the fit's error beside a linear fit's and a constant's, and the columns that matter."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from anchornet.data.batches import Batch, MemorySource, Source
from anchornet.data.encoding.design import Design
from anchornet.display import Block
from anchornet.errors import InputError
from anchornet.fitting.fitted import Fitted
from anchornet.fitting.reports import errors
from anchornet.fitting.reports.errors import Figures
from anchornet.fitting.reports.scores import Scores
from anchornet.methods import Linear, Problem, inference
from anchornet.predictive import Predictive
from anchornet.runtime import Runtime

OWN, LINEAR = "this fit", "a linear fit"
ROWS, FEWEST_ROWS = 500, 20  # that are scored: enough for two digits, and the fewest that say anything
LINEAR_ROWS, LINEAR_WEIGHTS = 3_000, 400  # so that the linear fit costs little beside a network's
SHUFFLED_ROWS, SHUFFLED_CELLS = 200, 10_000  # for one column, and for all together
LISTED = 5


@dataclass(frozen=True)
class Headline:
    figures: dict[str, Figures]  # by the fit's name. None are given for a fit with time=
    rows: int
    unseen: bool  # whether training never saw those rows
    linear_rows: int | None  # where the linear fit had only a part of the table
    columns: dict[str, float]  # each main column's share of how far shuffling moves the predictions


def measure(fitted: Fitted, source: Source) -> Headline:
    problem, columns = fitted.problem, _main_columns(fitted, source)
    if fitted.timeline or source.rows < FEWEST_ROWS:
        return Headline({}, 0, False, None, columns)
    held, training = _held_out(fitted), source.subset(LINEAR_ROWS)
    some = source.subset(inference.rows_for(problem, ROWS))
    parts = held or [(fitted.predictive(some), some)]
    rows, guess = Batch.concatenate([own for _, own in parts]), partial(errors.guesses, problem)
    scores = {OWN: _joined([guess(own, predictive) for predictive, own in parts])}
    if _has_linear_rival(fitted, source):
        rivals = [_linear(problem, _without(training, own) if held else training, own) for _, own in parts]
        if all(rival is not None for rival in rivals):
            scores[LINEAR] = _joined(
                [guess(own, rival) for rival, (_, own) in zip(rivals, parts, strict=True) if rival]
            )
    scores[errors.CONSTANT] = guess(rows, errors.constant(problem, training, rows, None))
    found = {name: errors.figures(problem, rows, own) for name, own in scores.items()}
    cut = LINEAR in found and source.rows > len(training)
    return Headline(found, len(rows), bool(held), len(training) if cut else None, columns)


def describe(fitted: Fitted, headline: Headline) -> list[Block]:
    if fitted.timeline:
        return ["Its own rows cannot say how well it forecasts: an.backtest or an.audit measures that."]
    if not headline.figures:
        return []
    rows = "rows held out of training" if headline.unseen else "training rows, which flatter a fit"
    lines = [f"Estimated on {headline.rows:,} {rows}; fit.evaluate scores rows of your own."]
    if headline.linear_rows:
        lines.append(f"The linear fit had only {headline.linear_rows:,} of the rows.")
    lines.append(errors.legend(fitted.problem, fitted.design.outcome.name, headline.figures[OWN]))
    return [errors.table(headline.figures), "\n".join(lines)]


def describe_columns(fitted: Fitted, headline: Headline) -> list[str]:
    listed = ", ".join(f"{name} {share:.0%}" for name, share in headline.columns.items())
    others = [name for name, own in (("the time", fitted.timeline), ("the groups", fitted.design.factors)) if own]
    besides = f", besides {' and '.join(others)}" if others else ""
    return [f"The columns that move its predictions most{besides}: {listed}."] if listed else []


def _held_out(fitted: Fitted) -> list[tuple[Predictive, Batch]]:
    """Enough of the method's own held-out predictions, with the rows as the design encodes them."""
    held, found, wanted = fitted.posterior.findings.held_out, [], ROWS
    for predictive, rows in held.parts if held else ():
        if wanted > ROWS // 2 and len(rows):
            kept = slice(None, None, math.ceil(len(rows) / ROWS))
            found.append((predictive[kept], replace(rows, x=rows.x[:, : fitted.problem.inputs])[kept]))
            wanted -= len(found[-1][1])
    return found


def _has_linear_rival(fitted: Fitted, source: Source) -> bool:
    """A part of the rows would leave each group with too few, which is no fair rival."""
    problem = fitted.problem
    fair = source.rows <= LINEAR_ROWS or not problem.groups
    return fair and not fitted.recipe.method.linear and 0 < problem.inputs * problem.family.leading <= LINEAR_WEIGHTS


def _without(training: Batch, rows: Batch) -> Batch:
    return training[~torch.isin(training.row, rows.row)]


def _linear(problem: Problem, training: Batch, rows: Batch) -> Predictive | None:
    """An ordinary GLM or mixed model: only the mean varies by row."""
    constant = sorted({*problem.constant, *range(problem.family.leading, problem.p)})
    problem = replace(problem, network=None, components=problem.components[:1], constant=constant)
    try:
        posterior = Linear().fit(problem, MemorySource(training), 0, Runtime(progress=False))
    except InputError:  # too many groups for its solve
        return None
    marginals = inference.marginals_of(problem, posterior.field(rows), rows)
    return Predictive(problem.family, marginals, np.zeros(len(rows), bool), trials=rows.trials)


def _joined(parts: list[Scores]) -> Scores:
    return {name: np.concatenate([own[name] for own in parts]) for name in parts[0]}


def _main_columns(fitted: Fitted, source: Source) -> dict[str, float]:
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
    before, *after = _predictions(fitted, Batch.concatenate([rows, *changed.values()])).split(len(rows))
    moves = torch.stack([rows.weight @ (own - before).abs().sum(1) for own in after])
    if not 0 < moves.sum() < math.inf:
        return {}
    ranked = sorted(zip(changed, (moves / moves.sum()).tolist(), strict=True), key=lambda pair: -pair[1])
    return {name: share for name, share in ranked[:LISTED] if share >= 0.005}


def _predictions(fitted: Fitted, rows: Batch) -> torch.Tensor:
    """(rows, 1) means or (rows, classes) probabilities. With censoring, medians, since the tail decides a mean."""
    problem, fields = fitted.problem, fitted.unconstrained.averaged
    parts = [fields.field(own) for own in rows.chunks(inference.rows_for(problem))]
    eta = problem.eta(torch.cat([torch.tensordot(own.weights, own.mean, 1) for own in parts]), rows)
    family = problem.family.given(rows.trials)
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
