"""`backtest`: refits at rolling origins, scored on the rows that followed."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from anchornet.comparison.api import check_comparable, clock_of, records_for
from anchornet.comparison.folds import refit_and_score
from anchornet.comparison.forecasts import FAN, Backtest
from anchornet.comparison.origins import Window, windows_of
from anchornet.data.batches import Batch
from anchornet.data.encoding.clock import Clock
from anchornet.data.encoding.design import Design
from anchornet.data.records import Records
from anchornet.errors import InputError, check_whole, warn
from anchornet.fitting import Fit, fitted_of
from anchornet.fitting.fitted import Fitted
from anchornet.fitting.formulas import role_term
from anchornet.fitting.recipe import Recipe
from anchornet.fitting.reports.scores import Scores, scores_with_crps
from anchornet.predictive import Predictive
from anchornet.runtime import Runtime, check_device, derive_seed
from anchornet.threads import takes_threads

MAX_ORIGINS = 1_000


@takes_threads
def backtest(
    fit: Fit | Mapping[str, Fit],
    data: Any,
    *,
    horizon: str | timedelta | float | None = None,
    origins: int = 8,
    time: str | None = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
    client: Any = None,
    progress: bool = True,
) -> Backtest:
    """Score forecasts: refit on the rows up to each of several origins, and predict what followed.

    The origins lie one horizon apart, and the last forecast ends with the table.

    Args:
        fit: a `Fit`, or a dict of them by name.
        data: a table or a path.
        horizon: for dates a duration, such as "28D" or "3 months", and a number otherwise. With None the origins share
            the later half.
        origins: how many.
        time: the column of times, where no fit has time=.
        seed: of the scores' random parts.
        threads, device, client, progress: as in `fit`.

    Returns:
        A `Backtest`.

    Example:
        >>> test = an.backtest(fit, data.assign(day=range(80)), time="day", horizon=10, origins=3)
    """
    fits = {fit.method: fit} if isinstance(fit, Fit) else fit
    if not isinstance(fits, Mapping) or not fits or not all(isinstance(own, Fit) for own in fits.values()):
        raise InputError("backtest takes a fit, or a dict of names and fits.")
    check_whole("origins", origins, 1, MAX_ORIGINS)
    check_whole("seed", seed, 0, 2**62)
    if not isinstance(time, str | None):
        raise InputError(f"time= takes the name of a column, not a {type(time).__name__}.")
    runtime = Runtime(check_device(device), client, progress)
    fitted = {name: fitted_of(own) for name, own in fits.items()}
    check_comparable(fitted)
    records, clock = records_for(list(fitted.values()), data, time), clock_of(fitted.values())
    if time is not None:
        clock = Clock.bare(role_term(time, records.frame.columns), records.frame)
    if clock is None:
        raise InputError("backtest needs to know the order of the rows. Give time= to the fit, or here.")
    windows = windows_of(clock, records.frame, horizon, origins)
    _warn_of_constant_columns((own.design for own in fitted.values()), records.frame, windows)
    tasks = [(name, own.recipe, at) for name, own in fitted.items() for at in range(origins)]
    scores = runtime.map(partial(_forecast, records, windows, seed), tasks, "origins")
    by_fit = {name: scores[at * origins : (at + 1) * origins] for at, name in enumerate(fitted)}
    return Backtest.of(by_fit, windows, records, clock, next(iter(fitted.values())).design)


def _warn_of_constant_columns(designs: Iterable[Design], frame: pd.DataFrame, windows: list[Window]) -> None:
    names = dict.fromkeys(name for own in designs for item in own.covariates for name in item.term.columns)
    for name in names:
        codes = pd.factorize(frame[name])[0]
        if any(not np.ptp(codes[own.trains]) and np.ptp(codes[own.trains | own.scored]) for own in windows):
            warn(
                f"{name!r} first changes after one of the origins, so that refit could not learn its effect. Judge "
                "the fit by the other origins, in the backtest's rows."
            )


def _forecast(
    records: Records, windows: list[Window], seed: int, task: tuple[str, Recipe, int], runtime: Runtime
) -> Scores:
    name, recipe, at = task
    try:
        return refit_and_score(recipe, records, *windows[at][1:], derive_seed(seed, at), runtime, _scores)
    except InputError as error:
        raise InputError(f"{name!r} could not be refitted at origin {at + 1}. {error}") from error


def _scores(fitted: Fitted, rows: Batch, predictive: Predictive, seed: int) -> Scores:
    scores = scores_with_crps(fitted, rows, predictive, seed)
    if predictive.classes is not None:
        return scores
    return scores | {"mean": predictive.mean(), "fan": predictive.quantiles(list(FAN.values()))}
