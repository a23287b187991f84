"""What can be seen to be wrong before anything is fitted."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from anchornet.data.columns import kind_of
from anchornet.data.records import Records
from anchornet.errors import InputError, Notes, unknown
from anchornet.families import Family
from anchornet.features import screening
from anchornet.features.encoder import Encoder
from anchornet.features.rows import Rows
from anchornet.model.problem import Problem
from anchornet.spec.formula import parse, parse_term
from anchornet.spec.terms import Terms, columns_of
from anchornet.training.preparation import response

SCREENED_ROWS = 20_000
WILD_OFFSET = 50.0  # as a logarithm, this range would make one row's exposure 1e21 times another's
CLEAR_GAIN = 10.0  # nats, by which the offset's logarithm must fit better than the offset


def refuse_wild_offset(encoder: Encoder, family: Family, rows: Rows) -> None:
    if rows.offset is not None and _is_logarithmic(family) and np.ptp(rows.offset.numpy()) > WILD_OFFSET:
        span = f"from {rows.offset.min():g} to {rows.offset.max():g}"
        raise InputError(f"The offset runs {span}, which is far too much for a logarithm. {_take_logs(encoder)}")


def check_offset(encoder: Encoder, problem: Problem, rows: Rows, notes: Notes) -> None:
    """Compare two fits without covariates: one with the offset, and one with its logarithm."""
    if rows.offset is None or rows.offset.min() <= 0 or not _is_logarithmic(problem.family):
        return
    if response.LOGGED.search(str(encoder.outcome.offset)):
        return
    as_given, logged = (_null_fit(problem, replace(rows, offset=own)) for own in (rows.offset, rows.offset.log()))
    if logged > as_given + CLEAR_GAIN:
        notes.warn(f"The offset's logarithm fits the response far better than the offset does. {_take_logs(encoder)}")


def _is_logarithmic(family: Family) -> bool:
    """Whether an offset multiplies the response, its rate or its odds."""
    return family.parameters[0].link != "identity" or family.bounds[0] == 0


def _take_logs(encoder: Encoder) -> str:
    return f"An offset is added on the log scale, so give an exposure as offset='log({encoder.outcome.offset})'."


def _null_fit(problem: Problem, rows: Rows) -> float:
    origin, unit = response.start(problem.family, rows)
    z = torch.zeros(len(rows), problem.q, dtype=torch.float64)
    return float(replace(problem, origin=origin, unit=unit).log_likelihood(z, rows) @ rows.weight)


def screen(encoder: Encoder, problem: Problem, sample: Rows, records: Records, notes: Notes) -> None:
    """`sample` has a row for each record. None of this changes the fit, so refits skip it."""
    if records.copies:
        notes.note(
            f"{records.describe_copies()}. They add to its weight, and are held out with it. If they are not separate "
            "observations, drop them, or effects will seem more certain than they are."
        )
    chosen = slice(None, None, -(-len(records) // SCREENED_ROWS))
    rows, frame, outcome = sample[chosen], records.frame.iloc[chosen], encoder.outcome
    assert rows.y is not None
    x = rows.x.numpy()
    notes.notes.extend(screening.duplicates(x, encoder.public().names))
    if problem.group_level:
        inputs = zip(encoder.blocks, encoder.spans, strict=True)
        names = [item.term.name for item, span in inputs if span[0] in problem.group_level]
        notes.note(
            f"These columns are constant within groups: {', '.join(map(repr, names))}. "
            f"Check unseen groups with by_group={'NAME' if len(encoder.factors) > 1 else True} in an.compare."
        )
    notes.notes.extend(screening.collinear(x, encoder.blocks, encoder.spans))
    labelled = outcome.classes is not None
    notes.warnings.extend(screening.leaks(encoder.covariates, frame, rows.y.numpy(), outcome.name, labels=labelled))
    if rows.censored is not None and (source := outcome.event or outcome.censored):
        name = parse_term(source).name
        notes.warnings.extend(
            screening.leaks(encoder.covariates, frame, (rows.censored.abs() == 1).numpy(), name, labels=True)
        )


def check_dot(formula: str, encoder: Encoder, notes: Notes) -> None:
    if parse(formula).dot and not encoder.blocks and not encoder.slopes and not encoder.factors and not encoder.clock:
        notes.warn(
            "The '.' of the formula found no usable column, so every row gets the same prediction. The other notes "
            "say which were left out. If they hold numbers, check the file's decimal mark and delimiter."
        )


def check_monotone(monotone: Mapping[str, int], terms: Terms, family: Family, frame: pd.DataFrame) -> None:
    """A column must be a number that only terms of its own read."""
    if monotone and family.kind == "label" and len(terms.outcome.classes or ()) > 2:
        raise InputError("monotone= needs a mean, or two labels. For classes in an order, use family='ordinal'.")
    read = [*terms.covariates, *terms.varying]
    covariates, roles = columns_of(read), terms._replace(covariates=[], varying=[]).columns
    for name in monotone:
        own = [term for term in read if name in term.columns]
        if name in roles:
            raise InputError(f"monotone= is for columns of the formula alone, and {name!r} has another role.")
        if not own:
            raise InputError(f"monotone= is for columns of the formula. {unknown('term', name, covariates)}")
        if kind_of(frame[name]) != "number" or any(term.categorical for term in own):
            raise InputError(f"monotone= needs numbers, and {name!r} has levels or dates. Give its order as numbers.")
        if any(len(term.columns) > 1 for term in own):
            raise InputError(f"monotone= cannot hold {name!r}, since a term combines it with another column.")
