"""Whether series follow the population, and whether anything beats repeating the last season. Forecasts decide both."""

import numpy as np
from numpy import ndarray

from anchornet.model import metrics
from anchornet.model.stages.drift.timeline import Timeline
from anchornet.training.drift import tracks
from anchornet.training.drift.residuals import Layer, is_linear
from anchornet.training.drift.rolling import Rolling, some_series
from anchornet.training.drift.tracks import Form, Panel

ROWS = 4_000
SHARING = 0.01  # of the error, which sharing must gain, since it stakes every series on one forecast of the population
# It may lose this share where it leaves the series only so much of their seasons' variance, for a new one to borrow.
LENDING, BORROWED = 0.03, 0.3
# The naive form must be better by this share of the error, and by so many standard errors.
NAIVE_GAIN, NAIVE_ERRORS = 0.05, 2.0


def usual_form(panel: Panel) -> Form:
    """Short series cannot do without the population."""
    return Form(shared=not panel.has_long_series, sized=_has_sizes(panel) and panel.has_long_series)


def best_form(panel: Panel) -> Form:
    forms = [usual_form(panel)]
    if not panel.has_long_series:
        return forms[0]
    if panel.problem.groups:
        forms += [Form(sized=own) for own in {False, _has_sizes(panel)}]
    if is_linear(panel.problem, panel.rows):
        forms.append(forms[0]._replace(naive=True))
    if len(forms) == 1:
        return forms[0]
    some = panel.some(some_series(panel.series, panel.rows.fields()["time"].numpy(), ROWS))
    first = tracks.learn(some, forms[0], robust=False)
    found = [first, *(tracks.learn(some, own, robust=False, start=first.drift) for own in forms[1:])]
    rollings = [
        Rolling(own.blind, some.rows, some.static, some.rows.fields()["time"].numpy() >= some.since) for own in found
    ]
    rolling = min(rollings, key=lambda own: len(own.chosen))
    rows = some.residuals(first.drift)[0][rolling.chosen]
    misses = np.array([_misses(own, rows.value, rolling.chosen) for own in rollings]) * np.sqrt(rows.precision)
    series = np.unique(some.series[rolling.chosen], return_inverse=True)[1]
    misses /= (np.bincount(series, misses.mean(0)) / np.bincount(series)).clip(1e-300)[series]
    lends = [_seasons(own.timeline) < BORROWED * _seasons(first.timeline) for own in found]
    scores = misses.mean(1) + np.where(lends, -LENDING, SHARING) * [own.shared for own in forms]
    best = int(scores[: len(forms) - forms[-1].naive].argmin())
    gains, origin = misses[best] - misses[-1], rolling.tiled(rolling.horizons[-1]).numpy()
    estimate, by_origin = metrics.mean(gains, np.ones(len(gains))), np.unique(origin, return_inverse=True)[1]
    error = np.nanmax([estimate.error(Layer(series, origin).cell), estimate.error(by_origin), 0.0])
    return forms[-1] if forms[-1].naive and gains.mean() > max(NAIVE_GAIN, NAIVE_ERRORS * error) else forms[best]


def _misses(rolling: Rolling, value: ndarray, chosen: ndarray) -> ndarray:
    """At the `chosen` rows, which are among its own; a step ahead and at its longest horizon."""
    origins, among = (rolling.before(0), rolling.before(rolling.horizons[-1])), np.isin(rolling.chosen, chosen)
    return np.mean([np.abs(value - rolling.mean(own)[among]) for own in origins], 0)


def _seasons(timeline: Timeline) -> float:
    """Their variance in a usual series."""
    return float(timeline.finest.usual.spread[0, 1:].sum()) * timeline.usual_unit**2


def _has_sizes(panel: Panel) -> bool:
    """On a logarithm or any other link, a move is relative as it is."""
    return bool(panel.problem.groups) and panel.problem.family.located
