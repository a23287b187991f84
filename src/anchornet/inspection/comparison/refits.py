"""Scoring each record by a refit that never saw it."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from anchornet.data.records import Records
from anchornet.errors import InputError
from anchornet.features import factors
from anchornet.features.factors import Factor, groups_of
from anchornet.features.rows import Rows
from anchornet.model import scoring
from anchornet.model.model import Model
from anchornet.model.scoring import Scores
from anchornet.runtime import Runtime, derive_seed
from anchornet.spec.spec import Spec
from anchornet.threads import single_thread
from anchornet.training import fitting
from anchornet.training.folds.folds import Folds, units_for

Scorer = Callable[[Model, Rows, int], Scores]


def held_out_factor(fits: Iterable[Model], by_group: Any) -> Factor | None:
    """The one that `by_group` names, among those of the fits. True will do where they have only one."""
    if not isinstance(by_group, bool | np.bool_ | str):
        raise InputError(f"by_group must be True, False or the name of a factor in group=, not {by_group!r}.")
    if not isinstance(by_group, str) and not by_group:
        return None
    known = list({factor.name: factor for own in fits for factor in own.encoder.factors}.values())
    if not known:
        raise InputError(f"by_group={by_group!r} needs the fits to name one group= column, and they name 0.")
    if isinstance(by_group, str):
        return known[factors.find(known, by_group)]
    if len(known) > 1:
        names = ", ".join(repr(factor.name) for factor in known)
        raise InputError(f"by_group=True needs one group= column, and they name {len(known)}. Give it one of {names}.")
    return known[0]


def whole_units(specs: Iterable[Spec], factor: Factor | None, frame: pd.DataFrame) -> np.ndarray | None:
    """What is held out whole: the factor's groups, or else the units that the fits themselves hold out so."""
    if factor is not None:
        return groups_of(factor, frame)
    units = next(filter(None, (units_for(spec, frame) for spec in specs)), None)
    return None if units is None else units.of(frame)


def cross_validate(
    specs: Mapping[str, Spec], records: Records, folds: Folds, seed: int, runtime: Runtime, scorer: Scorer
) -> dict[str, Scores]:
    """The scores of the `scored` records, in their order."""
    by = folds.spread_over_origins()
    order = np.argsort(by[folds.scored], kind="stable").argsort()
    found = by_fold(specs, records, folds, by, seed, runtime, scorer)
    return {name: {key: own[order] for key, own in scoring.joined(parts).items()} for name, parts in found.items()}


def by_fold(
    specs: Mapping[str, Spec],
    records: Records,
    folds: Folds,
    by: np.ndarray,
    seed: int,
    runtime: Runtime,
    scorer: Scorer,
) -> dict[str, list[Scores]]:
    """Each fold's refit scores the records that `by` gives it."""
    used = np.unique(by[folds.scored]).tolist()
    tasks = [(name, spec, fold) for name, spec in specs.items() for fold in used]
    parts = runtime.map(partial(_refit, records, folds, by, seed, scorer), tasks, "folds")
    return {name: parts[at * len(used) : (at + 1) * len(used)] for at, name in enumerate(specs)}


def _refit(
    records: Records,
    folds: Folds,
    by: np.ndarray,
    seed: int,
    scorer: Scorer,
    task: tuple[str, Spec, int],
    runtime: Runtime,
) -> Scores:
    name, spec, fold = task
    try:
        model = fitting.refit(spec, records.rows_of(folds.trains(fold)), runtime)
        with single_thread():
            rows = model.observed(records.frame[by == fold])
            return scorer(model, rows, derive_seed(seed, fold))
    except InputError as error:
        where = f"at origin {fold + 1}" if folds.forwards else f"without fold {fold + 1}"
        raise InputError(f"{name!r} could not be refitted {where}. {error}") from error


def with_crps(model: Model, rows: Rows, seed: int) -> Scores:
    return scoring.with_crps(model.predictive(rows), rows, seed)
