"""What a summary leads with: the fit's error beside a linear fit's and a constant's, and the columns that matter."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from anchornet.data.batches import Batch, MemorySource, Source
from anchornet.display import Block
from anchornet.errors import InputError
from anchornet.fitting.fitted import Fitted
from anchornet.fitting.guarantees.constant import Constant
from anchornet.fitting.reports import errors, importance
from anchornet.fitting.reports.errors import Figures
from anchornet.fitting.reports.scores import Scores
from anchornet.methods import Linear, Problem, inference
from anchornet.predictive import Predictive
from anchornet.runtime import Runtime

OWN, LINEAR = "this fit", "a linear fit"
ROWS, FEWEST_ROWS = 500, 20  # that are scored: enough for two digits, and the fewest that say anything
LINEAR_ROWS, LINEAR_WEIGHTS = 3_000, 400  # so that the linear fit costs little beside a network's


@dataclass(frozen=True)
class Headline:
    figures: dict[str, Figures]  # by the fit's name. None are given for a fit with time=
    rows: int
    unseen: bool  # whether training never saw those rows
    linear_rows: int | None  # where the linear fit had only a part of the table
    columns: dict[str, float]  # each main column's share of how far shuffling moves the predictions


def measure(fitted: Fitted, source: Source, trained_on: tuple[Predictive, Batch], constant: Constant) -> Headline:
    """Some training rows' predictions serve where the method held none out."""
    problem, columns = fitted.problem, importance.main_columns(fitted, source)
    if fitted.timeline or source.rows < FEWEST_ROWS:
        return Headline({}, 0, False, None, columns)
    held, training = _held_out(fitted), source.subset(LINEAR_ROWS)
    parts = held or [_thinned(*trained_on)]
    rows, guess = Batch.concatenate([own for _, own in parts]), partial(errors.guesses, problem)
    scores = {OWN: _joined([guess(own, predictive) for predictive, own in parts])}
    if _has_linear_rival(fitted, source):
        with suppress(InputError):  # too many groups for its solve
            rivals = [(own, _linear(problem, _without(training, own) if held else training, own)) for _, own in parts]
            scores[LINEAR] = _joined([guess(*pair) for pair in rivals])
    scores[errors.CONSTANT] = guess(rows, constant.predictive(problem, rows, None))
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
            found.append(_thinned(predictive, replace(rows, x=rows.x[:, : fitted.problem.inputs])))
            wanted -= len(found[-1][1])
    return found


def _thinned(predictive: Predictive, rows: Batch) -> tuple[Predictive, Batch]:
    kept = slice(None, None, math.ceil(len(rows) / ROWS))
    return predictive[kept], rows[kept]


def _has_linear_rival(fitted: Fitted, source: Source) -> bool:
    """A part of the rows would leave each group with too few, which is no fair rival."""
    problem = fitted.problem
    fair = source.rows <= LINEAR_ROWS or not problem.groups
    return fair and not fitted.recipe.method.linear and 0 < problem.inputs * problem.family.leading <= LINEAR_WEIGHTS


def _without(training: Batch, rows: Batch) -> Batch:
    return training[~torch.isin(training.row, rows.row)]


def _linear(problem: Problem, training: Batch, rows: Batch) -> Predictive:
    """An ordinary GLM or mixed model: only the mean varies by row."""
    constant = sorted({*problem.constant, *range(problem.family.leading, problem.p)})
    problem = replace(problem, network=None, components=problem.components[:1], constant=constant)
    posterior = Linear().fit(problem, MemorySource(training), 0, Runtime(progress=False))
    marginals = inference.marginals_of(problem, posterior.field(rows), rows)
    return Predictive(problem.family, marginals, trials=rows.trials)


def _joined(parts: list[Scores]) -> Scores:
    return {name: np.concatenate([own[name] for own in parts]) for name in parts[0]}
