"""Survival curves from the rows alone and from the fit, and the scores that censored rows allow."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from anchornet.errors import InputError
from anchornet.features.rows import Rows
from anchornet.features.sources import MemorySource
from anchornet.inspection import tallies
from anchornet.model import metrics, scoring
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.lifetimes import Spans
from anchornet.model.metrics import Estimate
from anchornet.model.model import Model

ROUNDS, SETTLED = 2_000, 1e-8  # of Turnbull's iteration, and the change in the curve at which it ends
TIMES, DRAWS, CURVE_ROWS = 60, 200, 1_000  # of a fitted curve
MAX_CURVES = 10
UNLIKELY = 1e-3  # a chance of staying uncensored below which no row weighs more


class Steps(NamedTuple):
    times: np.ndarray
    survival: np.ndarray  # just after each

    def at(self, times: np.ndarray, side: str = "right") -> np.ndarray:
        """On the "left" side, it is the value just before each time."""
        return np.r_[1.0, self.survival][np.searchsorted(self.times, times, side)]  # type: ignore[call-overload]


def product_limit(spans: Spans) -> Steps:
    """Kaplan and Meier's curve. With intervals it is Turnbull's, whose rounds share each out by the curve so far."""
    ended = np.isfinite(spans.high)
    times, weight = np.unique(spans.high[ended]), spans.weight[ended]
    last = times.searchsorted(spans.high[ended])
    first = np.minimum(times.searchsorted(spans.low[ended], "right"), last)

    def running(places: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        return np.bincount(places, amounts, len(times) + 1).cumsum()[:-1]

    entered = running(times.searchsorted(spans.entry, "right"), spans.weight)
    lost = running(times.searchsorted(spans.low[~ended], "right"), spans.weight[~ended])
    survival, exact = np.linspace(1, 0, len(times) + 2)[:-1], first == last
    for _ in range(1 if exact.all() else ROUNDS):
        claims = np.where(exact, 0.0, weight / (survival[first] - survival[last + 1]).clip(1e-12))
        events = -np.diff(survival) * (running(first, claims) - running(last + 1, claims))
        events += np.bincount(last[exact], weight[exact], len(times))
        at_risk = entered - lost - (events.cumsum() - events)
        before, survival = survival, np.r_[1.0, (1 - events / at_risk.clip(1e-300)).clip(0, 1).cumprod()]
        if np.abs(survival - before).max() < SETTLED:
            break
    return Steps(times, survival[1:])


def curves(
    model: Model, frame: pd.DataFrame, by: str | None, level: float, largest: float | None
) -> tuple[dict[str, pd.DataFrame], dict[str, pd.Series], str, str]:
    """For each set of rows the fit's curve and, if they have responses, their own. Then the names of y and of that."""
    outcome, observed = model.encoder.outcome, tallies.has_responses(model, frame)
    rows = model.observed(frame) if observed else model.encoder.encode(frame).rows
    if outcome.classes is not None or not len(rows) or largest is None:
        raise InputError("Survival curves need a response of numbers, and at least one row.")
    drawn, steps = {}, {}
    for name, own in sets_of(rows, frame, by).items():
        start, end = 0.0, largest
        if observed:
            spans = Spans.of(own)
            first = spans.entry.min()
            start, end = first if np.isfinite(first) else min(0.0, spans.last_seen.min()), spans.last_seen.max()
            found = product_limit(spans)
            times = np.r_[start, found.times, end]
            steps[name] = pd.Series(found.at(times), times)
        drawn[name] = fitted_curve(model, own, start, end, level)
    return drawn, steps, outcome.name, "Turnbull" if observed and Spans.of(rows).has_intervals else "Kaplan-Meier"


def sets_of(rows: Rows, frame: pd.DataFrame, by: str | None) -> dict[str, Rows]:
    """Those of each curve."""
    if by is None:
        return {"fit": rows}
    codes, levels = tallies.sets_by(by, frame.iloc[rows.row.numpy()], MAX_CURVES)
    return {f"{by} = {name}": rows[codes == at] for at, name in enumerate(levels)}


def fitted_curve(model: Model, rows: Rows, start: float, end: float, level: float) -> pd.DataFrame:
    """The rows' average curve, with its band. With entries, each stretch is that of the rows that are in by then."""
    rows, times = MemorySource(rows).subset(CURVE_ROWS), np.linspace(start, end, TIMES)
    family, predictive = model.family.given(rows.trials), model.predictive(rows)
    eta = model.problem.eta(model.joint(rows, DRAWS, 0).mean, rows)

    def alive(at: np.ndarray) -> np.ndarray:
        """(1 + draws, rows), for a time in each row: what `predict` gives, and then the draws."""
        return np.vstack([1 - predictive.cdf(at), family.survival(torch.from_numpy(at), eta).numpy()])

    entry = np.full(len(rows), -np.inf) if rows.entry is None else rows.entry.numpy()
    reached = np.where(np.isfinite(entry), alive(np.where(np.isfinite(entry), entry, start)), 1.0)
    share = rows.weight.numpy() / reached.clip(1e-300)
    curve, before, now = np.ones((1 + DRAWS, TIMES + 1)), reached, -np.inf
    for at, time in enumerate(times):
        after, inside = alive(np.full(len(rows), time)), share * (entry <= now)
        were, are = (inside * before).sum(1), (inside * after).sum(1)
        curve[:, at + 1] = curve[:, at] * np.divide(are, were, out=np.ones(len(are)), where=were > 0)
        before, now = after, time
    lower, upper = np.quantile(curve[1:, 1:], [(1 - level) / 2, (1 + level) / 2], axis=0)
    return pd.DataFrame({"time": times, "share": curve[0, 1:], "lower": lower, "upper": upper})


def standing_for(spans: Spans, time: float) -> np.ndarray:
    """A row whose state at a time is known also stands for those like it that were censored (Graf and others, 1999)."""
    _, high, entry, weight = spans
    lost, left = ~np.isfinite(high), spans.last_seen
    # An event at the time of a censoring comes first, so such a row is no longer at risk of it.
    earlier = np.nextafter(left, -np.inf)
    staying = product_limit(Spans(np.where(lost, left, earlier), np.where(lost, left, np.inf), entry, weight))
    chance = staying.at(np.minimum(left, time), "left") / staying.at(entry).clip(UNLIKELY)
    known = (entry < time) & ((left >= time) | ~lost)  # a row that is censored at the time has outlived it
    return known * weight / chance.clip(UNLIKELY)


def brier(spans: Spans, predictive: Predictive, time: float) -> Estimate:
    """The squared error of the chance of outliving a time. An interval across that is shared out by the prediction."""
    low, high, entry, _ = spans
    if not (weight := standing_for(spans, time)).any():
        return Estimate(np.nan, np.full(len(low), np.nan))
    predicted = predictive.survival(time, entry=entry)[:, 0]
    from_low, to_high, to_time = (predictive.cdf(own) for own in (low, high, time))
    beyond = ((to_high - to_time) / (to_high - from_low).clip(1e-300)).clip(0, 1)
    alive = np.select([high <= time, low >= time], [0.0, 1.0], beyond)
    errors = alive * (1 - predicted) ** 2 + (1 - alive) * predicted**2
    return metrics.mean(errors, weight)


def expected_events(predictive: Predictive, rows: Rows) -> np.ndarray:
    """The hazard that each row has run up. If the fit is right, its mean is that of the events."""
    assert rows.censored is not None
    low, high = (-np.log1p(-own.clip(max=1 - 1e-15)) for own in predictive.rank_range(scoring.seen(rows)))
    width = (high - low).clip(1e-12)
    return low + np.where(rows.censored == 1, 0.0, (1 - width / np.expm1(width)).clip(0))  # its mean within the range
