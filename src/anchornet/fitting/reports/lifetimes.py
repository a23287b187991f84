"""Survival curves from the rows alone and from the fit, and the scores that censored rows allow."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from anchornet.data.batches import Batch, MemorySource
from anchornet.errors import InputError
from anchornet.fitting.fitted import Fitted
from anchornet.fitting.reports import metrics, tallies
from anchornet.fitting.reports.metrics import Estimate
from anchornet.methods import inference
from anchornet.predictive import Predictive

ROUNDS, SETTLED = 2_000, 1e-8  # of Turnbull's iteration, and the change in the curve at which it ends
TIMES, DRAWS, CURVE_ROWS = 60, 200, 1_000  # of a fitted curve
MAX_CURVES = 10
PAIRED_ROWS = 10_000  # the most that concordance compares
UNLIKELY = 1e-3  # a chance of staying uncensored below which no row weighs more


class Spans(NamedTuple):
    """Each row's event lies in (low, high], or at high where the two are equal."""

    low: np.ndarray
    high: np.ndarray
    entry: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, rows: Batch) -> "Spans":
        y, sides, upper, entry = inference.seen(rows)
        sides = np.zeros(len(y)) if sides is None else sides
        entry = np.full(len(y), -np.inf) if entry is None else entry
        high = np.where(sides == 1, np.inf, y if upper is None else upper)
        return cls(np.where(sides == -1, entry, y), high, entry, rows.weight.numpy())

    @property
    def has_intervals(self) -> bool:
        return bool(((self.low < self.high) & np.isfinite(self.high)).any())

    @property
    def last_seen(self) -> np.ndarray:
        return np.where(np.isfinite(self.high), self.high, self.low)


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
    fitted: Fitted, frame: pd.DataFrame, by: str | None, level: float, largest: float | None
) -> tuple[dict[str, pd.DataFrame], dict[str, pd.Series], str, str]:
    """For each set of rows the fit's curve and, if they have responses, their own. Then the names of y and of that."""
    outcome, observed = fitted.design.outcome, tallies.has_responses(fitted, frame)
    rows = fitted.observed(frame) if observed else fitted.design.encode(frame).batch
    if outcome.classes is not None or not len(rows) or largest is None:
        raise InputError("Survival curves need a response of numbers, and at least one row.")
    codes, names = np.zeros(len(rows)), ["fit"]
    if by is not None:
        codes, levels = tallies.sets_by(by, frame.iloc[rows.row.numpy()], MAX_CURVES)
        names = [f"{by} = {name}" for name in levels]
    drawn, steps = {}, {}
    for at, name in enumerate(names):
        own, start, end = rows[codes == at], 0.0, largest
        if observed:
            spans = Spans.of(own)
            first = spans.entry.min()
            start, end = first if np.isfinite(first) else min(0.0, spans.last_seen.min()), spans.last_seen.max()
            found = product_limit(spans)
            times = np.r_[start, found.times, end]
            steps[name] = pd.Series(found.at(times), times)
        drawn[name] = fitted_curve(fitted, own, start, end, level)
    return drawn, steps, outcome.name, "Turnbull" if observed and Spans.of(rows).has_intervals else "Kaplan-Meier"


def fitted_curve(fitted: Fitted, rows: Batch, start: float, end: float, level: float) -> pd.DataFrame:
    """The rows' average curve, with its band. With entries, each stretch is that of the rows that are in by then."""
    rows, times = MemorySource(rows).subset(CURVE_ROWS), np.linspace(start, end, TIMES)
    family, predictive = fitted.problem.family.given(rows.trials), fitted.predictive(rows)
    eta = fitted.problem.eta(inference.joint(fitted.averaged, rows, DRAWS, 0)[0], rows)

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
    return pd.DataFrame({"time": times, "survival": curve[0, 1:], "lower": lower, "upper": upper})


def concordance(spans: Spans, risk: np.ndarray) -> Estimate:
    """Harrell's: among pairs whose order is known, the share in which the first to end had the higher risk."""
    count = len(risk)
    some = np.random.default_rng(0).permutation(count)[:PAIRED_ROWS]
    (low, high, entry, weight), risk = (own[some] for own in spans), risk[some]
    agreed, compared = np.zeros(len(some)), np.zeros(len(some))
    ended = np.flatnonzero(np.isfinite(high))
    for first in np.array_split(ended, len(ended) // 256 + 1):
        end = high[first, None]
        pairs = weight[first, None] * weight * ((end <= low) & (end < high) & (entry < end))
        for total, values in ((compared, pairs), (agreed, pairs * (np.sign(risk[first, None] - risk) + 1) / 2)):
            total[first] += values.sum(1)
            total += values.sum(0)
    if not compared.any():
        return Estimate(np.nan, np.full(count, np.nan))
    value, influence = agreed.sum() / compared.sum(), np.zeros(count)
    influence[some] = 2 * (agreed - value * compared) / compared.sum()
    return Estimate(float(value), influence)


def brier(spans: Spans, predictive: Predictive, time: float) -> Estimate:
    """The squared error of the chance of outliving a time. A row whose state then is known also stands for those like
    it that were censored (Graf and others, 1999). An interval across the time is shared out by the prediction.
    """
    low, high, entry, weight = spans
    lost, left = ~np.isfinite(high), spans.last_seen
    # An event at the time of a censoring comes first, so such a row is no longer at risk of it.
    earlier = np.nextafter(left, -np.inf)
    staying = product_limit(Spans(np.where(lost, left, earlier), np.where(lost, left, np.inf), entry, weight))
    stayed = np.where(left > time, staying.at(np.array(time)), staying.at(left, "left"))
    chance = stayed / staying.at(entry).clip(UNLIKELY)
    known = (entry < time) & ((left > time) | ~lost)
    if not known.any():
        return Estimate(np.nan, np.full(len(low), np.nan))
    predicted = predictive.survival(time, entry=entry)[:, 0]
    from_low, to_high, to_time = (predictive.cdf(own) for own in (low, high, time))
    beyond = ((to_high - to_time) / (to_high - from_low).clip(1e-300)).clip(0, 1)
    alive = np.select([low > time, high <= time], [1.0, 0.0], beyond)
    errors = alive * (1 - predicted) ** 2 + (1 - alive) * predicted**2
    return metrics.mean(errors, known * weight / chance.clip(UNLIKELY))


def expected_events(predictive: Predictive, rows: Batch) -> np.ndarray:
    """The hazard that each row has run up. If the fit is right, its mean is that of the events."""
    assert rows.censored is not None
    low, high = (-np.log1p(-own.clip(max=1 - 1e-15)) for own in predictive.rank_range(inference.seen(rows)))
    width = (high - low).clip(1e-12)
    return low + np.where(rows.censored == 1, 0.0, (1 - width / np.expm1(width)).clip(0))  # its mean within the range
