"""`treatment_effect`."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from anchornet import families
from anchornet.data.columns import words
from anchornet.data.readings import conform
from anchornet.errors import InputError, check_number, check_whole, unknown, warn
from anchornet.families import Family
from anchornet.features.encoder import Encoder
from anchornet.features.factors import groups_of
from anchornet.inspection.effects import targets
from anchornet.inspection.effects.study import chosen_classes
from anchornet.inspection.treatment import overlap, sieve
from anchornet.inspection.treatment.crossfit import Crossfit, Quantity
from anchornet.inspection.treatment.result import TreatmentEffect, Wording
from anchornet.inspection.treatment.sample import Sample, arms_of, is_mixed
from anchornet.inspection.treatment.scores import TARGETS, Scores
from anchornet.runtime import Runtime, check_device
from anchornet.spec.formula import parse, quote, written
from anchornet.spec.spec import Spec
from anchornet.spec.units import Units
from anchornet.threads import own_settings, takes_threads
from anchornet.training import methods
from anchornet.training.methods import Method
from anchornet.training.preparation.dependence import Search
from anchornet.training.preparation.prepared import Prepared, encoded, records_of, settled
from anchornet.training.preparation.table import TrainingTable

MOST_FOLDS = 20


@takes_threads
def treatment_effect(
    formula: str,
    data: Any,
    *,
    treatment: str,
    target: str = "all",
    base: Any = None,
    of: Any = None,
    label: Any = None,
    level: float = 0.9,
    family: str | Family = "auto",
    method: str | Method = "erm",
    effort: str = "normal",
    group: str | Literal[False] | None = None,
    weights: str | None = None,
    weight_type: str = "auto",
    offset: str | None = None,
    trials: str | None = None,
    event: str | None = None,
    folds: int = 5,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
    client: Any = None,
    progress: bool = True,
) -> TreatmentEffect:
    """Estimate what a treatment does to the response, from cross-fitted models of both.

    It is a cause only if the formula has every column that affects both, and none that the treatment affects.

    Args:
        formula: the response and the columns to adjust for, such as "y ~ ." for every other column.
        data: a table or the path of one.
        treatment: a column with 2 to 10 arms.
        target: whose average effect it is. "all" rows; the "treated", who are outside the base arm; or the "overlap",
            which weighs each row by how easily it could have had any arm.
        base: the arm that the others are set against. None is one called control, placebo or the like, or the first.
        of: a `Survival` or a `RestrictedMean`, in place of the mean. A response with `event` needs one.
        label: the class whose probability is meant. Of two, None is the second.
        level: of the intervals.
        family, method, effort, weights, weight_type, offset, trials, event: as in `fit`.
        group: a column whose groups are the independent draws. With None it looks for rows that belong together.
        folds: how many. Each model is fitted once without each.
        seed: of the folds and the fits.
        threads, device, client, progress: as in `fit`.

    Returns:
        A `TreatmentEffect`.

    Example:
        >>> found = an.treatment_effect("y ~ x + z", data, treatment="kind", target="overlap", method="linear")
        >>> list(found.effect.index)
        ['b', 'c']
    """
    if not isinstance(target, str) or target not in TARGETS:
        raise InputError(f"target= is 'all' for the ATE, 'treated' for the ATT, or 'overlap', not {target!r:.40}.")
    if not isinstance(treatment, str):
        raise InputError(f"treatment= takes the name of a column, not a {type(treatment).__name__}.")
    check_number("level", level, 0, 1)
    check_whole("folds", folds, 2, MOST_FOLDS)
    asked = parse(formula)  # to subtract the treatment asks only that it be no confounder
    asked = replace(asked, removed=tuple(own for own in asked.removed if own.name != treatment))
    spec = Spec(
        formula=f"{written(asked)} + C({quote(treatment)})",
        family=None if family == "auto" else families.resolve(family),
        method=methods.resolve(method, effort),
        group=group or None,
        weights=weights,
        weight_type=weight_type,
        offset=offset,
        trials=trials,
        event=event,
        seed=seed,
    )
    runtime = Runtime(check_device(device), client, progress)
    with own_settings():
        table = TrainingTable.open(spec, data, runtime, whole=True)
        known = _with_treatment(table, treatment)
        arms = arms_of(table.frame[treatment][known & table.keep], base)
        under = partial(encoded, data=table.frame[known], runtime=runtime)
        prepared = settled(Search(spec, under, False).run(under(spec), units=group is None, dates=False))
    quantity = _quantity(of, label, prepared)
    for message in prepared.notes.warnings:
        warn(message)
    used = np.flatnonzero(known)[prepared.table.keep]
    spec, sample = _sample(prepared, treatment, arms, folds)
    study = Crossfit(spec, prepared.encoder.outcome, treatment, quantity, label, sample)
    scores, encoder = Scores(sample, study.run(runtime), target), prepared.encoder
    overlap.check(scores, treatment)
    inputs = _inputs(encoder, treatment, sample)
    scores = replace(scores, nuisances=sieve.corrected(scores, inputs.to_numpy()))
    title = quantity.title(encoder.outcome.name)
    if chosen := chosen_classes(classes := encoder.outcome.classes or [], prepared.problem.family, label):
        title = f"probability that {encoder.outcome.name} is {classes[chosen[0]]}"
    result = TreatmentEffect(
        scores, inputs, Wording(treatment, title, bool(event), encoder.predicting), level, seed, table.frame, used
    )
    overlap.check_balance(result.balance)
    return result


def _inputs(encoder: Encoder, treatment: str, sample: Sample) -> pd.DataFrame:
    """Those that do not depend on the treatment."""
    spans = zip(encoder.blocks, encoder.spans, strict=True)
    kept = [at for item, span in spans if treatment not in item.term.columns for at in span]
    x = encoder.encode(sample.frame).rows.x[:, kept].double().numpy()
    return pd.DataFrame(x, columns=[encoder.names[at] for at in kept])


def _with_treatment(table: TrainingTable, treatment: str) -> np.ndarray:
    if treatment not in table.frame:
        raise unknown("column", treatment, table.frame.columns)
    known = words(table.frame[treatment]).notna().to_numpy()
    if not known.all():
        warn(f"{(~known).sum():,} row(s) where {treatment!r} is missing were left out.")
    return known


def _quantity(of: Any, label: Any, prepared: Prepared) -> Quantity:
    outcome = prepared.encoder.outcome
    found = targets.resolve(of, outcome.classes)
    if not isinstance(found, Quantity):
        raise InputError(
            "A treatment's effect is on the mean, an.Survival(time) or an.RestrictedMean(time). For anything else, "
            "such as one cause's incidence, adjust by a single fit with fit.effects."
        )
    if outcome.event and (isinstance(found, targets.Mean) or found.time <= 0 or outcome.y(prepared.frame).min() < 0):
        raise InputError(
            "Censoring hides the mean. Ask for of=an.Survival(time) or of=an.RestrictedMean(time), at a time above 0 "
            "of a response that is never negative."
        )
    if len(chosen_classes(outcome.classes, prepared.problem.family, label)) > 1:
        raise InputError(f"{outcome.name!r} has more than two classes. Name one with label=.")
    return found


def _sample(prepared: Prepared, treatment: str, arms: list, folds: int) -> tuple[Spec, Sample]:
    """With the spec of the response's model. Groups that are held out whole have no use for references."""
    spec, encoder, table = prepared.spec, prepared.encoder, prepared.table
    records = records_of(encoder.terms, conform(table.frame, encoder.readings)[table.keep])
    values, cluster = records.frame[treatment], None
    if encoder.factors:
        each = [groups_of(own, records.frame) for own in encoder.factors]
        cluster, widest = min(zip(each, encoder.factors, strict=True), key=lambda pair: pair[0].max())
        if any((pd.Series(cluster).groupby(own).nunique() > 1).any() for own in each):
            raise InputError("Clusters cannot cross. Give group= one column, and name the others in the formula.")
        if not is_mixed(pd.factorize(values)[0], cluster):
            units = Units([name for term in widest.grouping.terms for name in term.columns])
            spec = replace(spec, group=None, found_group=False, units=units)
    elif spec.units:
        cluster = pd.factorize(spec.units.of(records.frame))[0]
    counts = bool(spec.weights) and spec.weight_type == "frequency"
    return spec, Sample.of(records, values, arms, counts=counts, cluster=cluster, folds=folds, seed=spec.seed)
