"""What a summary leads with: the fit's error beside a linear fit's and a constant's, and the columns that matter."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy import special

from anchornet.errors import InputError
from anchornet.features.rows import Rows
from anchornet.features.sources import MemorySource, Source
from anchornet.model import importance, metrics, scoring
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.latent import marginals_of
from anchornet.model.model import Model
from anchornet.model.problem import Problem
from anchornet.model.scoring import Predicted, Scores
from anchornet.runtime import Runtime
from anchornet.training.drift import naive
from anchornet.training.drift.fitting import Forecasts
from anchornet.training.methods import Linear
from anchornet.training.report import errors
from anchornet.training.report.constant import Constant
from anchornet.training.report.errors import Figures
from anchornet.training.stages.training import Training, rows_to_score

OWN, LINEAR = "this fit", "a linear fit"
ROWS, FEWEST_ROWS = 500, 20  # that are scored: enough for two digits, and the fewest that say anything
SCORED_SHARE = 0.02  # of the table, where that is more rows. A large table's response is often rare
CLEAR = 2.0  # standard errors
LINEAR_ROWS, LINEAR_WEIGHTS = 3_000, 400  # so that the linear fit costs little beside a network's


@dataclass(frozen=True)
class Headline:
    figures: dict[str, Figures]  # by the fit's name
    rows: int
    unseen: bool  # whether training never saw those rows
    linear_rows: int | None  # where the linear fit had only a part of the table
    columns: dict[str, float]  # each main column's share of how far shuffling moves the predictions
    horizon: float | None = None  # with time=, the longest of the forecasts that were scored, in training spans
    nll: float | None = None  # of the fit, on those rows
    clear: bool = True  # whether they tell its error from a constant's


def measure(
    model: Model, training: Training, trained_on: Predicted, held: list[Predicted], constant: Constant
) -> Headline:
    """Some training rows' predictions serve where none were held out."""
    source = training.prepared.source
    columns = importance.main_columns(model, source)
    if source.rows < FEWEST_ROWS:
        return Headline({}, 0, False, None, columns)
    if training.forecasts:
        return _of_forecasts(model, training.forecasts[0], columns)
    return scored(model, held or [trained_on], source, constant, columns, unseen=bool(held))


def _of_forecasts(model: Model, forecasts: Forecasts, columns: dict[str, float]) -> Headline:
    (found, rows, repeated, horizon), problem = forecasts, model.problem
    predictive = Predictive(found.family, found.marginals, trials=found.trials, classes=model.encoder.outcome.classes)
    scores = errors.guesses(problem, rows, predictive)
    figures = {OWN: errors.figures(problem, rows, scores)}
    if "error" in figures[OWN] and (known := np.isfinite(repeated.scale)).any():
        reach = special.ndtri((1 + errors.LEVEL) / 2) * repeated.sd
        ends = {"y": scores["y"], "interval": repeated.value[:, None] + reach[:, None] * [0, -1, 1]}
        medians = {OWN: (scores, predictive.quantile(0.5)), naive.NAME: (ends, repeated.value)}
        for name, (own, median) in medians.items():
            mase = np.average(naive.scaled_errors(scores["y"], median, repeated)[known], weights=rows.weight[known])
            some = {key: values[known] for key, values in own.items()}
            figures[name] = errors.figures(problem, rows[known], some) | {"mase": float(mase)}
        rows = rows[known]
    return Headline(figures, len(rows), True, None, columns, horizon)


def scored(
    model: Model,
    parts: list[Predicted],
    source: Source | None,
    constant: Constant,
    columns: dict[str, float],
    *,
    unseen: bool = True,
) -> Headline:
    problem, parts, linear_rows = model.problem, _enough(parts, source), None
    rows, guess = Rows.concatenate([own for _, own in parts]), partial(errors.guesses, problem)
    scores = {OWN: scoring.joined(guess(own, predictive) for predictive, own in parts)}
    if source is not None and _has_linear_rival(model, source):
        training = source.subset(LINEAR_ROWS)
        with suppress(InputError):  # too many groups for its solve
            rivals = [(own, _linear(model, _without(training, own) if unseen else training, own)) for _, own in parts]
            scores[LINEAR] = scoring.joined(guess(*pair) for pair in rivals)
            linear_rows = len(training) if source.rows > len(training) else None
    scores[errors.CONSTANT] = guess(rows, constant.predictive(problem, rows, None))
    found = {name: errors.figures(problem, rows, own) for name, own in scores.items()}
    nll = metrics.mean(scores[OWN]["nll"], rows.weight.numpy()).value
    clear = not problem.inputs or _differ(problem, rows, scores[OWN], scores[errors.CONSTANT])
    return Headline(found, len(rows), unseen, linear_rows, columns, nll=nll, clear=clear)


def _differ(problem: Problem, rows: Rows, first: Scores, second: Scores) -> bool:
    """Whether their errors clearly do, or differ in the way that their likelihoods clearly do."""
    pairs = [errors.losses(problem, rows, own) for own in (first, second)], [first["nll"], second["nll"]]
    error, nll = (metrics.mean(a - b, rows.weight.numpy()) for a, b in pairs)
    return any(own.value * np.sign(error.value) > CLEAR * own.error() for own in (error, nll))


def _enough(parts: list[Predicted], source: Source | None) -> list[Predicted]:
    """Each part costs a linear fit."""
    most = max(rows_to_score(source.sample, ROWS), SCORED_SHARE * source.rows) if source else ROWS
    found: list[Predicted] = []
    for predictive, rows in parts:
        if sum(len(own) for _, own in found) < most // 2:
            kept = slice(None, None, math.ceil(len(rows) / most))
            found.append((predictive[kept], rows[kept]))
    return found


def _has_linear_rival(model: Model, source: Source) -> bool:
    """A part of the rows would leave each group with too few, which is no fair rival."""
    problem = model.problem
    fair = source.rows <= LINEAR_ROWS or not problem.groups
    return fair and not model.spec.method.linear and 0 < problem.inputs * problem.family.leading <= LINEAR_WEIGHTS


def _without(training: Rows, rows: Rows) -> Rows:
    return training[~torch.isin(training.row, rows.row)]


def _linear(model: Model, training: Rows, rows: Rows) -> Predictive:
    """An ordinary GLM or mixed model: only the mean varies by row."""
    problem = model.problem.unmixed
    constant = sorted({*problem.constant, *range(problem.family.leading, problem.p)})
    problem = replace(problem, network=None, components=problem.components[:1], constant=constant, smooth=[])
    posterior = Linear().fit(problem, MemorySource(training), 0, Runtime(progress=False))
    marginals = marginals_of(problem, posterior.latent(rows), rows)
    return Predictive(problem.family, marginals, trials=rows.trials)
