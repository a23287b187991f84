"""`compare`, and the checks that its fits can be ranked together."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from anchornet.comparison.folds import cross_validate, deal, groups_of, held_out_factor, in_time_order
from anchornet.comparison.result import Comparison
from anchornet.data.encoding.clock import Clock
from anchornet.data.formula import column
from anchornet.data.io.files import as_frame
from anchornet.data.readings import conform
from anchornet.data.records import Records
from anchornet.errors import InputError, check_whole
from anchornet.fitting import Fit, fitted_of
from anchornet.fitting.fitted import Fitted
from anchornet.fitting.formulas import role_term
from anchornet.fitting.preparation import records_of
from anchornet.fitting.reports.scores import scores_with_crps
from anchornet.runtime import Runtime, check_device
from anchornet.threads import takes_threads

MAX_FOLDS = 1_000
MEASURES = {"continuous": "a density", "mixed": "a mass at zero and a density"}


@takes_threads
def compare(
    fits: Mapping[str, Fit],
    data: Any,
    *,
    folds: int = 5,
    by_group: bool | str = False,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
    client: Any = None,
    progress: bool = True,
) -> Comparison:
    """Rank fits by cross-validation. Each is refitted without each fold, preprocessing included.

    Copies of a row are held out together. If a fit has time=, the folds are blocks of the later half of the rows, and
    each is forecast by refits to earlier rows.

    Args:
        fits: a dict of fits by name, all of one response.
        data: a table or a path.
        folds: how many.
        by_group: whether to hold out whole groups, or the name of the factor.
        seed: of the folds.
        threads, device, client, progress: as in `fit`.

    Returns:
        A `Comparison`.

    Example:
        >>> an.compare({"all": fit, "z alone": an.fit("y ~ z", data, method="linear")}, data).best
        'all'
    """
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(fit, Fit) for fit in fits.values()):
        raise InputError("compare takes a dict of names and fits, such as {'poisson': fit1, 'hurdle': fit2}.")
    check_whole("folds", folds, 2, MAX_FOLDS)
    check_whole("seed", seed, 0, 2**62)
    runtime, fitted = (
        Runtime(check_device(device), client, progress),
        {name: fitted_of(fit) for name, fit in fits.items()},
    )
    check_comparable(fitted)
    records, outcome = records_for(list(fitted.values()), data), next(iter(fitted.values())).design.outcome
    factor = held_out_factor(fitted.values(), by_group)
    groups = None if factor is None else groups_of(factor, records.frame)
    count, units = (len(records), "rows") if groups is None else (len(np.unique(groups)), "groups")
    if count < folds:
        raise InputError(f"{folds} folds need at least as many {units} with a response, and there are {count}.")
    title = f"{folds}-fold cross-validation of {outcome.name!r} on {len(records.table):,} rows"
    clock = None if factor else clock_of(fitted.values())
    if clock is not None:
        fold = in_time_order(clock.read(records.frame), folds)
        groups = fold[fold >= 0]
        title = f"Forecasts of {outcome.name!r} for {folds} later blocks of {clock.term.name!r}, {len(groups):,} rows"
    elif factor is not None and groups is not None:
        fold = deal(count, folds, seed, np.bincount(groups))[groups]
        title += f", by whole groups ({count:,}) of {factor.name!r}"
    elif all(own.design.outcome.classes for own in fitted.values()):
        fold = deal(count, folds, seed, outcome.y(records.frame))
    else:
        fold = deal(count, folds, seed)
    if records.copies:
        title += f"\n{records.describe_copies()}, and were held out with it."
    recipes = {name: own.recipe for name, own in fitted.items()}
    scores = cross_validate(recipes, records, fold, seed, runtime, scores_with_crps, forwards=clock is not None)
    return Comparison.of(scores, records.weight[fold >= 0], title, groups)


def clock_of(fitted: Iterable[Fitted]) -> Clock | None:
    clocks = {own.design.clock.source: own.design.clock for own in fitted if own.design.clock}
    if len(clocks) > 1:
        raise InputError(f"The fits differ in their time=: {' and '.join(clocks)}.")
    return next(iter(clocks.values()), None)


def records_for(fitted: list[Fitted], data: Any, time: str | None = None) -> Records:
    """Rows are copies if no fit can tell them apart, and neither can their `time`."""
    readings = {name: reading for own in fitted for name, reading in own.design.readings.items()}
    frame = conform(as_frame(data, readings), readings)
    usable = [own.observed(frame).row.numpy() for own in fitted]  # any fit's complaint comes before the first refit
    columns = [column(name) for own in fitted for name in own.design.terms.describing]
    columns += [] if time is None else [role_term(time, frame.columns)]
    return records_of(fitted[0].design.terms._replace(covariates=columns), frame.iloc[reduce(np.intersect1d, usable)])


def check_comparable(fitted: Mapping[str, Fitted]) -> None:
    """A warp learns where its masses lie, so only the held-out rows can show whether its likelihood is comparable."""
    warped = any(own.problem.family.warped for own in fitted.values())

    def traits(own: Fitted) -> dict[str, str]:
        outcome = own.design.outcome
        measure = MEASURES.get(own.problem.family.kind, "a probability mass")
        return {
            "Their responses differ": repr(outcome.name),
            "Their weights differ": repr(outcome.weights),
            "Their censoring differs": repr(
                list(filter(None, [outcome.event or outcome.censored, outcome.upper, outcome.entry]))
            ),
            "Their likelihoods are in different units": "numbers" if warped and not outcome.classes else measure,
        }

    (first, expected), *others = ((name, traits(own)) for name, own in fitted.items())
    for name, found in others:
        for reason, value in found.items():
            if value != expected[reason]:
                raise InputError(f"{first!r} and {name!r} cannot be ranked. {reason}: {expected[reason]} and {value}.")
