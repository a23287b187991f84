"""What can be seen to be wrong before anything is fitted."""

import re
from dataclasses import replace

import numpy as np
import torch

from anchornet.data import screening
from anchornet.data.batches import Batch
from anchornet.data.encoding.design import Design
from anchornet.data.formula import parse, parse_term
from anchornet.data.records import Records
from anchornet.errors import InputError, Notes
from anchornet.families import Family
from anchornet.fitting import response
from anchornet.fitting.recipe import Recipe
from anchornet.methods import Problem

SCREENED_ROWS = 20_000
WILD_OFFSET = 50.0  # as a logarithm, this range would make one row's exposure 1e21 times another's
CLEAR_GAIN = 10.0  # nats, by which the offset's logarithm must fit better than the offset
LARGE_COUNT = 10.0  # the mean weight from which rows that could not recur by chance are unlikely to be counts
MISCOUNT = 1.25  # how far the weights' total may be from the rows that they are worth: 12% of an interval's width
_LOGGED = re.compile(r"log|(\b|_)ln(\b|_)", re.IGNORECASE)


def refuse_wild_offset(design: Design, family: Family, rows: Batch) -> None:
    if rows.offset is not None and _is_logarithmic(family) and np.ptp(rows.offset.numpy()) > WILD_OFFSET:
        span = f"from {rows.offset.min():g} to {rows.offset.max():g}"
        raise InputError(f"The offset runs {span}, which is far too much for a logarithm. {_take_logs(design)}")


def check_offset(design: Design, problem: Problem, rows: Batch, notes: Notes) -> None:
    """Compare two fits without covariates: one with the offset, and one with its logarithm."""
    if rows.offset is None or rows.offset.min() <= 0 or not _is_logarithmic(problem.family):
        return
    if _LOGGED.search(str(design.outcome.offset)):
        return
    as_given, logged = (_null_fit(problem, replace(rows, offset=own)) for own in (rows.offset, rows.offset.log()))
    if logged > as_given + CLEAR_GAIN:
        notes.warn(f"The offset's logarithm fits the response far better than the offset does. {_take_logs(design)}")


def _is_logarithmic(family: Family) -> bool:
    """Whether an offset multiplies the response, its rate or its odds."""
    return family.parameters[0].link != "identity" or family.bounds[0] == 0


def _take_logs(design: Design) -> str:
    return f"An offset is added on the log scale, so give an exposure as offset='log({design.outcome.offset})'."


def _null_fit(problem: Problem, rows: Batch) -> float:
    origin, unit = response.start(problem.family, rows)
    z = torch.zeros(len(rows), problem.q, dtype=torch.float64)
    return float(replace(problem, origin=origin, unit=unit).log_likelihood(z, rows) @ rows.weight)


def screen(recipe: Recipe, design: Design, problem: Problem, sample: Batch, records: Records, notes: Notes) -> None:
    """`sample` has a row for each record. None of this changes the fit, so refits skip it."""
    if records.copies:
        notes.note(
            f"{records.describe_copies()}. They add to its weight, and are held out with it. If they are not separate "
            "observations, drop them, or effects will seem more certain than they are."
        )
    if recipe.weights and recipe.weight_type == "frequency":
        _check_counts(design, records, notes)
    chosen = slice(None, None, -(-len(records) // SCREENED_ROWS))
    rows, frame, outcome = sample[chosen], records.frame.iloc[chosen], design.outcome
    assert rows.y is not None
    x = rows.x.numpy()
    notes.notes.extend(screening.duplicates(x, design.public().names))
    if problem.group_level:
        inputs = zip(design.inputs, design.spans, strict=True)
        names = [item.term.name for item, span in inputs if span[0] in problem.group_level]
        notes.note(
            f"Constant within groups: {', '.join(map(repr, names))}. "
            f"Check unseen groups with by_group={'NAME' if len(design.factors) > 1 else True} in an.compare."
        )
    notes.notes.extend(screening.collinear(x, design.inputs, design.spans))
    labelled = outcome.classes is not None
    notes.warnings.extend(screening.leaks(design.covariates, frame, rows.y.numpy(), outcome.name, labels=labelled))
    if rows.censored is not None and (source := outcome.event or outcome.censored):
        name = parse_term(source).name
        notes.warnings.extend(
            screening.leaks(design.covariates, frame, (rows.censored.abs() == 1).numpy(), name, labels=True)
        )


def check_dot(formula: str, design: Design, notes: Notes) -> None:
    if parse(formula).dot and not design.inputs and not design.slopes and not design.factors and not design.clock:
        notes.warn(
            "The '.' of the formula found no usable column, so every row gets the same prediction. The other notes "
            "say which were left out. If they hold numbers, check the file's decimal mark and delimiter."
        )


def _check_counts(design: Design, records: Records, notes: Notes) -> None:
    """Frequency weights say how often a row occurred. Warn where these cannot be that."""
    weight = design.outcome.weight(records.table)
    total, worth = weight.sum(), weight.sum() / np.average(weight, weights=weight / weight.max())
    if (weight % 1 == 0).all():
        is_tally = records.coarse and not records.tied  # each combination of a few values stands once, with its count
        doubtful = weight.mean() >= LARGE_COUNT and not is_tally
    else:
        doubtful = not 1 / MISCOUNT <= total / worth <= MISCOUNT
    if doubtful:
        notes.warn(
            f"The weights are read as counts, so these {len(weight):,} rows count as {total:,.6g} observations, which "
            "sets the width of every interval. For survey or importance weights, pass weight_type='sampling'."
        )
