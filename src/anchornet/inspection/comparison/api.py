"""`compare`, and the checks that its fits can be ranked together."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from anchornet.data.io.files import as_frame
from anchornet.data.readings import conform
from anchornet.data.records import Records
from anchornet.errors import InputError, check_whole
from anchornet.features.clock import Clock
from anchornet.inspection.comparison.refits import cross_validate, held_out_factor, whole_units, with_crps
from anchornet.inspection.comparison.result import Comparison
from anchornet.inspection.fit import Fit, model_of
from anchornet.model.model import Model
from anchornet.runtime import Runtime, check_device
from anchornet.spec.formula import column, role_term
from anchornet.threads import takes_threads
from anchornet.training.folds.folds import Folds
from anchornet.training.preparation.prepared import records_of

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
        raise InputError(
            "compare takes a dict of names and fits of one response, as {'poisson': fit1, 'hurdle': fit2}."
        )
    check_whole("folds", folds, 2, MAX_FOLDS)
    check_whole("seed", seed, 0, 2**62)
    runtime = Runtime(check_device(device), client, progress)
    models = {name: model_of(fit) for name, fit in fits.items()}
    check_comparable(models)
    records, outcome = records_for(list(models.values()), data), next(iter(models.values())).encoder.outcome
    factor = held_out_factor(models.values(), by_group)
    specs = {name: own.spec for name, own in models.items()}
    units, clock = whole_units(specs.values(), factor, records.frame), None if factor else clock_of(models.values())
    if len(records) < folds:
        raise InputError(f"{folds} folds need at least as many rows with a response, and there are {len(records)}.")
    title = f"{folds}-fold cross-validation of {outcome.name!r} on {len(records.table):,} rows"
    if clock is not None:
        held = Folds.in_time(clock.read(records.frame), folds)
        title = (
            f"Forecasts of {outcome.name!r} for {folds} later blocks of {clock.term.name!r}, {held.scored.sum():,} rows"
        )
    elif units is not None:
        held, count = Folds.of_units(units, folds, seed), len(np.unique(units))
        title += f", by whole groups ({count:,}) of {factor.name!r}" if factor else f", by whole units ({count:,})"
    else:
        strata = [outcome.y(records.frame)] if all(own.encoder.outcome.classes for own in models.values()) else []
        held = Folds.dealt(len(records), folds, seed, *strata)
    if records.copies:
        title += f"\n{records.describe_copies()}, and were held out with it."
    scores = cross_validate(specs, records, held, seed, runtime, with_crps)
    return Comparison.of(scores, records.weight[held.scored], title, held.units)


def clock_of(models: Iterable[Model]) -> Clock | None:
    clocks = {own.encoder.clock.source: own.encoder.clock for own in models if own.encoder.clock}
    if len(clocks) > 1:
        raise InputError(f"The fits differ in their time=: {' and '.join(clocks)}.")
    return next(iter(clocks.values()), None)


def records_for(models: list[Model], data: Any, time: str | None = None) -> Records:
    """Rows are copies if no fit can tell them apart, and neither can their `time`."""
    readings = {name: reading for own in models for name, reading in own.encoder.readings.items()}
    frame = conform(as_frame(data, readings), readings)
    usable = [own.observed(frame).row.numpy() for own in models]  # any fit's complaint comes before the first refit
    columns = [column(name) for own in models for name in own.encoder.terms.describing]
    columns += [] if time is None else [role_term(time, frame.columns)]
    return records_of(models[0].encoder.terms._replace(covariates=columns), frame.iloc[reduce(np.intersect1d, usable)])


def check_comparable(models: Mapping[str, Model]) -> None:
    """Where the rows decided which values have a mass, they also show whether the NLL can rank, or only the CRPS."""
    learnt = any(own.problem.family.warped or own.spec.picked for own in models.values())

    def traits(own: Model) -> dict[str, str]:
        outcome = own.encoder.outcome
        measure = MEASURES.get(own.problem.family.kind, "a probability mass")
        return {
            "Their responses differ": repr(outcome.name),
            "Their weights differ": repr(outcome.weights),
            "Their censoring differs": repr(
                list(filter(None, [outcome.event or outcome.censored, outcome.upper, outcome.entry]))
            ),
            "Their likelihoods are in different units": "numbers" if learnt and not outcome.classes else measure,
        }

    (first, expected), *others = ((name, traits(own)) for name, own in models.items())
    for name, found in others:
        for reason, value in found.items():
            if value != expected[reason]:
                raise InputError(f"{first!r} and {name!r} cannot be ranked. {reason}: {expected[reason]} and {value}.")
