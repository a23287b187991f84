"""`backtest`: refits at rolling origins, scored on the rows that followed."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from anchornet.errors import InputError, check_whole, warn
from anchornet.features.clock import Clock
from anchornet.features.encoder import Encoder
from anchornet.features.rows import Rows
from anchornet.inspection.comparison.api import check_comparable, clock_of, records_for
from anchornet.inspection.comparison.forecasts import FAN, Backtest
from anchornet.inspection.comparison.origins import origins_of
from anchornet.inspection.comparison.refits import by_fold
from anchornet.inspection.fit import Fit, model_of
from anchornet.model import scoring
from anchornet.model.model import Model
from anchornet.model.scoring import Scores
from anchornet.runtime import Runtime, check_device
from anchornet.spec.formula import role_term
from anchornet.threads import takes_threads
from anchornet.training.folds.folds import Folds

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
    """Score forecasts beside the seasonal naive one: refit on the rows up to each origin, and predict what followed.

    The origins lie one horizon apart, and the last forecast ends with the table.

    Args:
        fit: a `Fit`, or a dict of them by name.
        data: a table or a path.
        horizon: a number; or for dates a whole number of steps, or a duration such as "28D" or "3 months". With None
            the origins share the later half.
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
    models = {name: model_of(own) for name, own in fits.items()}
    check_comparable(models)
    records, clock = records_for(list(models.values()), data, time), clock_of(models.values())
    if time is not None:
        clock = Clock.bare(role_term(time, records.frame.columns), records.frame).spaced(records.frame)
    if clock is None:
        raise InputError("backtest needs to know the order of the rows. Give time= to the fit, or here.")
    starts = origins_of(clock, records.frame, horizon, origins)
    folds, specs = Folds.after(clock.read(records.frame), starts), {name: own.spec for name, own in models.items()}
    _warn_of_constant_columns((own.encoder for own in models.values()), records.frame, folds)
    scores = by_fold(specs, records, folds, folds.fold, seed, runtime, _scores)
    encoder = max((own.encoder for own in models.values()), key=lambda own: len(own.factors))
    return Backtest.of(scores, starts, folds, records, clock, encoder)


def _warn_of_constant_columns(designs: Iterable[Encoder], frame: pd.DataFrame, folds: Folds) -> None:
    names = dict.fromkeys(name for own in designs for item in own.covariates for name in item.term.columns)
    for name in names:
        codes = pd.factorize(frame[name])[0]
        if not np.ptp(codes[folds.trains(0)]) and np.ptp(codes):
            warn(
                f"{name!r} first changes after one of the origins, so that refit could not learn its effect. Judge "
                "the fit by the other origins, in the backtest's rows."
            )


def _scores(model: Model, rows: Rows, seed: int) -> Scores:
    predictive = model.predictive(rows)
    scores = scoring.with_crps(predictive, rows, seed)
    if predictive.classes is not None:
        return scores
    return scores | {"mean": predictive.mean(), "fan": predictive.quantiles(list(FAN.values()))}
