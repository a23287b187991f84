"""Dealing rows to folds, and scoring each row by a fit that never saw it."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from anchornet.data.batches import Batch
from anchornet.data.encoding import factors
from anchornet.data.encoding.factors import Factor
from anchornet.data.records import Records
from anchornet.errors import InputError
from anchornet.fitting.fitted import Fitted
from anchornet.fitting.recipe import Recipe
from anchornet.fitting.reports.scores import Scores
from anchornet.predictive import Predictive
from anchornet.runtime import GOLDEN, Runtime, derive_seed
from anchornet.threads import single_thread

Scorer = Callable[[Fitted, Batch, Predictive, int], Scores]


def deal(count: int, folds: int, seed: int, *keys: np.ndarray) -> np.ndarray:
    """A fold for each item. In the order of the keys, each run of `folds` items gives one to every fold."""
    random = np.random.default_rng(seed)
    order = np.lexsort([random.random(count), *reversed(keys)])
    runs = random.permuted(np.tile(np.arange(folds), (-(-count // folds), 1)), axis=1)
    return runs.ravel()[order.argsort()]


def in_time_order(time: np.ndarray, folds: int) -> np.ndarray:
    """The later half of the distinct times as that many blocks, from the earliest; and -1 before them."""
    distinct, rank = np.unique(time, return_inverse=True)
    first, later = len(distinct) - len(distinct) // 2, len(distinct) // 2
    if later < folds:
        raise InputError(
            f"{folds} folds in time order need {2 * folds} different times, and there are {len(distinct)}."
        )
    return np.where(rank < first, -1, (rank - first) * folds // later)


def held_out_factor(fits: Iterable[Fitted], by_group: Any) -> Factor | None:
    """The one that `by_group` names, among those of the fits. True will do where they have only one."""
    if not isinstance(by_group, bool | np.bool_ | str):
        raise InputError(f"by_group must be True, False or the name of a factor in group=, not {by_group!r}.")
    if not isinstance(by_group, str) and not by_group:
        return None
    known = list({factor.name: factor for own in fits for factor in own.design.factors}.values())
    if not known:
        raise InputError(f"by_group={by_group!r} needs the fits to name one group= column, and they name 0.")
    if isinstance(by_group, str):
        return known[factors.find(known, by_group)]
    if len(known) > 1:
        names = ", ".join(repr(factor.name) for factor in known)
        raise InputError(f"by_group=True needs one group= column, and they name {len(known)}. Give it one of {names}.")
    return known[0]


def groups_of(factor: Factor, frame: pd.DataFrame) -> np.ndarray:
    """Numbered from 0, whether or not a fit has seen them."""
    return pd.factorize(factors.encode([factor], frame, {})[0][:, 0])[0]


def cross_validate(
    recipes: Mapping[str, Recipe],
    records: Records,
    fold: np.ndarray,
    seed: int,
    runtime: Runtime,
    scorer: Scorer,
    *,
    forwards: bool = False,
) -> dict[str, Scores]:
    """`fold` has an entry for each record. Those of fold -1 are only ever trained on, and the scores are of the others.

    Going `forwards`, a refit sees only the folds before its own, and is scored on a part of that and of each later one.
    """
    refit = _origins(fold) if forwards else fold
    used = np.unique(refit[fold >= 0]).tolist()
    tasks = [(name, recipe, index) for name, recipe in recipes.items() for index in used]
    parts = runtime.map(partial(_hold_out, records, fold, refit, forwards, seed, scorer), tasks, "folds")
    order, found = np.argsort(refit[fold >= 0], kind="stable").argsort(), {}
    for at, name in enumerate(recipes):
        own = parts[at * len(used) : (at + 1) * len(used)]
        found[name] = {key: np.concatenate([part[key] for part in own])[order] for key in own[0]}
    return found


def _origins(fold: np.ndarray) -> np.ndarray:
    """The refit that forecasts each record: any up to its own fold's, evenly. A fit is used for longer than one fold,
    and a flexible one may lose its lead within a few.
    """
    order = np.argsort(fold, kind="stable").argsort()
    return np.where(fold < 0, fold, (order * GOLDEN % 1 * (fold + 1)).astype(int))


def refit_and_score(
    recipe: Recipe,
    records: Records,
    trains: np.ndarray,
    scored: np.ndarray,
    seed: int,
    runtime: Runtime,
    scorer: Scorer,
) -> Scores:
    fitted = Fitted.refit(recipe, records.rows_of(trains), runtime)
    with single_thread():
        rows = fitted.observed(records.frame[scored])
        return scorer(fitted, rows, fitted.predictive(rows), seed)


def _hold_out(
    records: Records,
    fold: np.ndarray,
    refit: np.ndarray,
    forwards: bool,
    seed: int,
    scorer: Scorer,
    task: tuple[str, Recipe, int],
    runtime: Runtime,
) -> Scores:
    name, recipe, index = task
    trains = fold < index if forwards else fold != index
    try:
        return refit_and_score(recipe, records, trains, refit == index, derive_seed(seed, index), runtime, scorer)
    except InputError as error:
        raise InputError(f"{name!r} could not be refitted without fold {index + 1}. {error}") from error
