"""What the drift leaves of the rows' noise, and how wide forecasts of the later rows had to be.

The likelihood fits variances one step ahead, which suits neither heavy tails nor long horizons where the process is not
quite right.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from scipy import special
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.problem import Problem
from anchornet.model.stages.drift.static import information
from anchornet.model.stages.drift.timeline import TAILS, Timeline, risen
from anchornet.model.stages.drift.track import INSTANT
from anchornet.training.drift.residuals import Layer, Residuals, is_dispersed
from anchornet.training.drift.rolling import Rolling

LEVEL = 0.9  # of the intervals that are made to cover
REACH = float(special.ndtri((1 + LEVEL) / 2))
SHIFTS = np.linspace(-6, 6, 25)  # of a spread on its link, between which it is interpolated
NEAR_ROWS = 50  # that "no change" is worth, as in the ensemble's own covering
NEAR, FAR = (0.5, 2.0), (0.7, 8.0)  # guards on the two factors
# The far factor is at most the errors' excess to this power. Where the level gains little within the horizons that were
# tried, a slight excess would otherwise buy a large factor, and blow up every longer forecast.
LEVERAGE = 8
ALIKE = 1.1  # the ratio up to which two sets of errors count as being of one size
TOTAL_STEPS = 12  # from which a total can show slow errors that its rows do not
RAMP = 8  # steps, or the shortest horizon if that is longer, by which the far factor is whole
LINK_FAR = 1.5  # at most, on a link, where a wider drift also lifts the mean
RATIOS = np.geomspace(1, 4, 11)  # of the two tails' factors
TAIL_PRICE = 2.0  # nats that they must gain
STUDENT = 1.85  # over n: how much more variance an interval at LEVEL needs when that is estimated from n errors
SEPARATE = 2 / 3  # what a forecast adds to that n: less than 1, since the next begins where it ends
RECENT = 1.5  # longest horizons. Restless times come in spells, so the rows of the last so many must be covered too
MANY = 100  # errors, which show a quantile
ENOUGH = 30  # separate forecasts, from which the far factor may also narrow them


class Errors(NamedTuple):
    value: ndarray
    variance: ndarray
    gained: ndarray  # the part of that which the far factor widens

    @classmethod
    def joined(cls, parts: list["Errors"]) -> "Errors":
        return cls(*np.hstack(parts))

    def scores(self, far: float) -> ndarray:
        return np.abs(self.value) / np.sqrt(self.variance + (far**2 - 1) * self.gained)

    def size(self, far: float = 1.0) -> float:
        """As a multiple of what their variances say."""
        scores = self.scores(far)
        return float(np.quantile(scores, LEVEL) / REACH if len(scores) >= MANY else np.sqrt(np.mean(scores**2)))


class Calibration:
    """`rows` has the residuals of the rows that are forecast."""

    def __init__(self, rolling: Rolling, problem: Problem, rows: Residuals) -> None:
        self.rolling, self.problem, self.value = rolling, problem, rows.value
        timeline, weight = rolling.timeline, rolling.rows.weight.numpy()
        self.located, self.series = timeline.is_located(problem), timeline.series(rolling.rows)[-1].numpy()
        whole = min(rolling.horizons[-1], max(rolling.horizons[0], RAMP * rolling.step))
        self.ramp = [rolling.step, max(whole, 2 * rolling.step)]
        self.noise = timeline.noise(rolling.rows).numpy() * weight / timeline.weight / rows.precision

    def applied(self, timeline: Timeline) -> Timeline:
        rolling, horizons = self.rolling, self.rolling.horizons
        share = len(self.value) / (len(self.value) + NEAR_ROWS)
        first = self.ahead(rolling.before(0))
        later = Errors.joined([self.ahead(rolling.before(own)) for own in horizons])
        size = first.size()
        near = float(np.clip(np.clip(later.size(), size, ALIKE * size), *NEAR) ** share) if self.located else 1.0
        (alike, correlation), count = self.correlations(), len(np.unique(self.series))
        # The errors' squares have the square of their correlation.
        forecasts = len(self.totals(middle := horizons[len(horizons) // 2]).value) / (1 + (count - 1) * alike**2)
        # No far factor mends an error one step ahead, so it answers only for what the later ones have beyond those.
        far = _far(self._to_cover(later), allowed=max(near, size) if self.located else near)
        tails = _tails([first, later], far, len(self.value)) if self.located else []
        far = float(np.clip(far, FAR[0] if forecasts >= ENOUGH else 1.0, FAR[1] if self.located else LINK_FAR))
        widening = STUDENT / (SEPARATE * max(forecasts, 1.0)) / middle
        found = replace(
            timeline, near=near, ramp=self.ramp, far=far, widening=widening, correlation=correlation, tails=tails
        )
        return with_shifts(found, self.problem, rolling.rows, rolling.static.z)

    def _to_cover(self, later: Errors) -> list[Errors]:
        """The working residuals of a family that is not located are near normal only in their totals."""
        time, horizons = self.rolling.time, self.rolling.horizons
        if not self.located:
            return [Errors.joined([*map(self.totals, horizons)])]
        found = [later]
        if long := [own for own in horizons if own >= TOTAL_STEPS * self.rolling.step]:
            found.append(Errors.joined([*map(self.totals, long)]))
        recent = (time > time.max() - RECENT * horizons[-1] + INSTANT).numpy()
        if recent.sum() >= MANY:
            lately = Errors(*np.array(later)[:, np.tile(recent, len(horizons))])
            found.append(lately._replace(value=lately.value / ALIKE))
        return found

    def ahead(self, origin: Tensor) -> Errors:
        unit = self.rolling.unit.numpy()
        forecasts = self.rolling.forecasts(origin)
        mean, variance, *_ = np.sum(forecasts, 0)
        gained = sum((own.gained * risen(own.gap, self.ramp)).numpy() for own in forecasts)
        return Errors(self.value - unit * mean, self.noise + unit**2 * variance, unit**2 * gained)

    def totals(self, horizon: float) -> Errors:
        """Of each series' mean over stretches this long. Slow errors hardly show in single rows, but decide these."""
        origin = self.rolling.tiled(horizon)
        stretches = Layer(self.series, origin.numpy())
        count = np.bincount(stretches.cell)
        variance, gained = self.rolling.of_means(origin, stretches, horizon, self.ramp)
        error = stretches.total(self.value - self.rolling.mean(origin)) / count
        return Errors(error, variance + stretches.total(self.noise) / count**2, gained)

    def correlations(self) -> tuple[float, float]:
        """Between two series' errors at one time; and that of their own drifts, which the coarser tracks leave open."""
        rolling, origin = self.rolling, self.rolling.before(self.rolling.horizons[len(self.rolling.horizons) // 2])
        (error, variance, _), (*coarser, own) = self.ahead(origin), rolling.forecasts(origin)
        moment, cells = np.unique(rolling.time, return_inverse=True)[1], Layer(self.series, rolling.time.numpy()).cell

        def pairs(values: ndarray) -> float:
            return float(np.square(np.bincount(moment, values)).sum() - np.square(np.bincount(cells, values)).sum())

        if (count := pairs(np.ones(len(error)))) < 1:
            return 0.0, 0.0
        scores, share = (error / np.sqrt(variance)).clip(-3, 3), rolling.unit.numpy() ** 2 / variance
        found = pairs(scores) / np.mean(scores**2).clip(1e-300)
        explained = pairs(np.sqrt(share * coarser[0].variance.numpy()))
        left = (found - explained) / max(pairs(np.sqrt(share * own.variance.numpy())), 1e-300)
        return float(np.clip(found / count, 0, 1)), float(np.clip(left, 0, 1))


def with_shifts(timeline: Timeline, problem: Problem, rows: Rows, z: Tensor) -> Timeline:
    """Of the spreads, so that a usual series' noise is what the drift leaves, or nearly."""
    if not is_dispersed(problem):
        return timeline
    moved, target = problem.spreads.double(), np.log(float(timeline.finest.usual.noise) * timeline.near**2)
    if timeline.is_located(problem):
        return replace(timeline, shifts=moved * target / 2)
    rows, z = rows[:: -(-len(rows) // 100)], z[:: -(-len(rows) // 100)]
    logs = torch.stack([information(problem, z + float(shift) * moved, rows)[:, 0].log().mean() for shift in SHIFTS])
    misses = (logs[len(SHIFTS) // 2] - logs - target).numpy()
    fine = np.linspace(SHIFTS[0], SHIFTS[-1], 1_201)
    cost = np.abs(np.interp(fine, SHIFTS, misses)) + 0.01 * np.abs(fine)  # where the information levels off, stop there
    return replace(timeline, shifts=moved * float(fine[cost.argmin()]))


def _far(tried: list[Errors], allowed: float) -> float:
    """The factor at which no set of errors is above the allowed size, by bisection."""
    low, high = FAR
    for _ in range(9):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if max(own.size(middle) for own in tried) > allowed else (low, middle)
    return min(low, max(*(own.size() / allowed for own in tried), 1.0) ** LEVERAGE)


def _tails(errors: list[Errors], far: float, rows: int) -> list[float]:
    """The two factors under which the errors are likeliest, of those that leave the interval at LEVEL as it is."""
    factors = np.column_stack([np.ones(len(RATIOS)), RATIOS])
    reach, shares = np.linspace(0, 4 * REACH, 1_000), np.array(TAILS)
    held = (2 * special.ndtr(reach[:, None] / factors[:, None]) - 1) @ shares
    factors *= REACH / np.array([np.interp(LEVEL, own, reach) for own in held])[:, None]
    each = [(own.scores(far) / own.size(far)).clip(max=6.0)[:, None] / factors[:, None] for own in errors]
    gains = rows * np.mean([np.log((np.exp(-(own**2) / 2) / factors[:, None]) @ shares).mean(1) for own in each], 0)
    return factors[gains.argmax()].tolist() if gains.max() > gains[0] + TAIL_PRICE else []
