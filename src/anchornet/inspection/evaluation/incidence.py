"""Each cause's cumulative incidence, from the rows alone and from the fit, and its Brier score."""

import numpy as np
import pandas as pd
import torch

from anchornet.errors import InputError
from anchornet.families.causes import Causes
from anchornet.features.rows import Rows
from anchornet.features.sources import MemorySource
from anchornet.inspection import tallies
from anchornet.inspection.evaluation import lifetimes
from anchornet.model import metrics
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.lifetimes import Spans
from anchornet.model.metrics import Estimate
from anchornet.model.model import Model

Curves = tuple[dict[str, pd.DataFrame], dict[str, pd.Series]]  # the fit's and the rows' own, by the name of a set


def aalen_johansen(rows: Rows, cause: int) -> pd.Series:
    """By time: each fall of Kaplan and Meier's curve, shared out among the events that made it."""
    assert rows.cause is not None
    spans = Spans.of(rows)
    times, survival = lifetimes.product_limit(spans)
    ended = np.isfinite(spans.high)
    place, weight = times.searchsorted(spans.high[ended]), spans.weight[ended]
    own = np.bincount(place, weight * (rows.cause.numpy()[ended] == cause)) / np.bincount(place, weight)
    values = np.r_[0.0, (-np.diff(survival, prepend=1.0) * own).cumsum()]
    return pd.Series(np.r_[values, values[-1]], np.r_[max(spans.entry.min(), 0.0), times, spans.last_seen.max()])


def curves(model: Model, frame: pd.DataFrame, by: str | None, level: float) -> dict[str, Curves]:
    """For each cause."""
    family, observed = model.family, tallies.has_responses(model, frame)
    if not isinstance(family, Causes) or len(family.causes) < 2:
        raise InputError("Incidences are for a fit whose event= has several causes. Use plot_survival.")
    if not len(rows := model.observed(frame) if observed else model.encoder.encode(frame).rows):
        raise InputError("Incidences are averages over rows, and the table has none.")
    found: dict[str, Curves] = {str(cause): ({}, {}) for cause in family.causes}
    for name, own in lifetimes.sets_of(rows, frame, by).items():
        start, end = (
            (max(Spans.of(own).entry.min(), 0.0), Spans.of(own).last_seen.max()) if observed else (0.0, family.horizon)
        )
        times = np.linspace(start, end or 0.0, lifetimes.TIMES)
        fitted = _fitted(model, family, MemorySource(own).subset(lifetimes.CURVE_ROWS), times)
        for at, (drawn, steps) in enumerate(found.values()):
            lower, upper = np.quantile(fitted[:, 1:, at], [(1 - level) / 2, (1 + level) / 2], axis=1)
            drawn[name] = pd.DataFrame({"time": times, "share": fitted[:, 0, at], "lower": lower, "upper": upper})
            if observed:
                steps[name] = aalen_johansen(own, at)
    return found


def _fitted(model: Model, family: Causes, rows: Rows, times: np.ndarray) -> np.ndarray:
    """(times, 1 + draws, causes): the rows' average from the first time on, as `predict` gives it and then as drawn."""
    eta, predictive = model.problem.eta(model.joint(rows, lifetimes.DRAWS, 0).mean, rows), model.predictive(rows)
    share = (rows.weight / rows.weight.sum()).numpy()
    drawn = np.stack([share @ family.incidences(torch.tensor([time]), eta).numpy() for time in times])
    predicted = np.column_stack([share @ predictive.incidence(times, cause=cause) for cause in family.causes])
    found = np.concatenate([predicted[:, None], drawn], 1)
    return (found - found[0]) / (1 - found[0].sum(-1, keepdims=True))


def briers(rows: Rows, predictive: Predictive, causes: list, time: float) -> dict[str, Estimate]:
    """The squared error of the chance of each cause by a time, weighted as that of survival is."""
    assert rows.cause is not None
    spans = Spans.of(rows)
    if not (weight := lifetimes.standing_for(spans, time)).any():
        return {}
    found, happened = {}, np.where(spans.high <= time, rows.cause.numpy(), -1)
    for at, cause in enumerate(causes):
        predicted = predictive.incidence(time, cause=cause, entry=spans.entry)[:, 0]
        found[f"brier_{cause}"] = metrics.mean((predicted - (happened == at)) ** 2, weight)
    return found
