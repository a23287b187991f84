"""Each series' process, as its posterior mean under a prior that all the series decide together (empirical Bayes).

Both come from importance sampling: every series is filtered under the same points, which move to where they are likely.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from scipy import special

from anchornet.model.stages.drift.process import CORE, Process
from anchornet.model.stages.drift.track import Track
from anchornet.runtime import lottery
from anchornet.training.drift.likelihood import Likelihood, Scales, Sums
from anchornet.training.drift.prior import Gaussian, Shape

# The observations that decide the prior, and a long series' process: so many covariance entries, within these limits.
ENTRIES, OBSERVATIONS = 2**21, (1_500, 12_000)
POINTS, FEW_POINTS, CHEAP = 256, 128, 2**14  # fewer points beyond so many entries
ROUNDS, FEWEST_ROUNDS = 15, 4  # at most: for one series, and for several, on none of which the points can close in
EM_STEPS = 3
EFFECTIVE = 1 / 6  # the share of the points that must count, or else they move only part of the way
SETTLED = 0.5  # sds by which the prior may still move
SPARE = 0.2  # the share of their covariance that the points keep, so that chance cannot collapse them
FEWEST_SERIES, ALIKE = 4, 0.02  # that can show how scales differ; and the least variance of their logs
FLAT_PRICE = 1.0  # nats. Most real series have a trend, but one that is fitted to a mere walk spoils its forecasts
FLAT_FROM = 100  # observations. Fewer cannot show that there is none
CHUNK = 2**15  # observations at a time
UNKNOWN = 25.0  # the variance of a level that is all but free, in a series' unit
EXACT = 1e10  # times a step's variance: a starting level with more would cost the filter its digits


class Fitted(NamedTuple):
    track: Track
    blind: Track  # with processes that have not seen each series' last observations
    scale: ndarray  # of each series


@dataclass(frozen=True, eq=False)
class Posterior:
    shape: Shape
    points: ndarray
    log_weights: ndarray  # of the prior, over the density from which the points came
    prior: Gaussian
    proposal: Gaussian
    scales: Scales
    evidence: float

    @classmethod
    def learn(cls, whole: Likelihood, shape: Shape) -> "Posterior":
        """The seasons stay only where the rows are likelier with them, and trends unless they are clearly not."""
        some = _thinned(whole, shape)
        shapes = [shape, shape.plain] if shape.cycles else [shape]
        best = max((cls._found(some, own) for own in shapes), key=lambda own: own.evidence)
        if len(some.observations) < FLAT_FROM:
            return best
        flat = cls._found(some, replace(best.shape, trends=False))
        return flat if flat.evidence > best.evidence + FLAT_PRICE else best

    @classmethod
    def naive(cls, whole: Likelihood, shape: Shape) -> "Posterior":
        start = Gaussian(shape.naive[0], np.eye(shape.naive.shape[1]))
        return cls(shape, shape.naive, np.zeros(1), start, start, Scales(), 0.0).again(whole)

    def again(self, whole: Likelihood) -> "Posterior":
        """For observations that are much the same."""
        some = _thinned(whole, self.shape)
        if len(self.points) > 1:
            return self._found(some, self.shape, self)
        sums = some.sums(self.shape, self.points)[0]
        return replace(self, scales=_scales(some, sums, 0 * sums.squares))

    @classmethod
    def _found(cls, some: Likelihood, shape: Shape, start: "Posterior | None" = None) -> "Posterior":
        series, length = len(some.lengths), float(np.median(some.lengths))
        default = Gaussian.default(length)
        prior, proposal = (start.prior, start.proposal) if start else (default, default)
        count = POINTS if len(some.observations) * (CORE + len(shape.terms)) ** 2 <= CHEAP else FEW_POINTS
        scales = start.scales if start else Scales()
        for left in reversed(range(max(ROUNDS // series, FEWEST_ROUNDS))):
            points, before = proposal.points(count), prior
            sums, drawn = some.sums(shape, points)[0], proposal.log_density(points)
            log_weights = prior.log_density(points) - drawn
            scales = _scales(some, sums, some.log_likelihoods(sums, scales) + log_weights)
            logs = some.log_likelihoods(sums, scales)
            for _ in range(EM_STEPS if series > 1 else 0):
                prior = default.pooled(Gaussian.of(points, _average(logs + log_weights)), series, length)
                log_weights = prior.log_density(points) - drawn
            weights, is_tempered = _tempered(logs + log_weights)
            moved = np.abs(prior.mean - before.mean) / np.sqrt(prior.covariance.diagonal())
            if not left or (not is_tempered and moved.max() < SETTLED):
                break
            found = Gaussian.of(points, weights)
            proposal = Gaussian(found.mean, found.covariance + SPARE * (proposal.covariance - found.covariance))
        evidence = float((special.logsumexp(logs + log_weights, 1) - np.log(count)).sum())
        return cls(shape, points, log_weights, prior, proposal, scales, evidence)

    def fitted(self, whole: Likelihood, *, pooled: bool) -> Fitted:
        """The level of a `pooled` series starts at its reference, unless its observations lie clearly elsewhere."""
        longest, starts = _most(self.shape), np.flatnonzero(whole.observations.starts)
        chunks = np.split(np.arange(len(starts)), np.flatnonzero(np.diff(starts // CHUNK)) + 1)
        found = np.concatenate([self._means(whole.some(own, longest)) for own in chunks], 1)
        tracks = (self._track(whole, own[:, :-1], own[:, -1], pooled=pooled) for own in found)
        return Fitted(next(tracks), next(tracks), found[0, :, -1])

    def _means(self, some: Likelihood) -> ndarray:
        """(2, series, numbers and then the scale): from all the observations, and without those that are withheld."""
        found = []
        for sums in some.sums(self.shape, self.points):
            weights = special.softmax(some.log_likelihoods(sums, self.scales) + self.log_weights, 1)
            found.append(np.column_stack([weights @ self.points, some.scale_of(sums, weights, self.scales)]))
        return np.stack(found)

    def _track(self, whole: Likelihood, points: ndarray, scale: ndarray, *, pooled: bool) -> Track:
        if whole.noise == "shared":
            points[:, 0] = np.average(points[:, 0], weights=whole.lengths)
        seen, own = whole.observations, whole.in_units(whole.processes(self.shape, points), scale)
        precision, value, time = (
            torch.from_numpy(np.bincount(whole.series, seen.precision * each)) for each in (1.0, seen.value, seen.time)
        )
        offset = ((value / precision).square() - 4 * own.noise / precision).clamp_min(0)
        unknown = 4 * offset + own.spread[:, 0] * (1 - time / precision).square() + (0.0 if pooled else UNKNOWN)
        own = replace(own, unknown=unknown.minimum(EXACT * torch.from_numpy(scale)))
        return Track(own.joined(_usual(own)), seen, seen.series[seen.starts], self.shape.terms)


def _usual(process: Process) -> Process:
    """For an unseen series, whose level is its reference's: the geometric mean of the others' variances."""
    usual = Process(*(own.log().mean(0, keepdim=True).exp() for own in vars(process).values()))
    return replace(usual, unknown=torch.zeros_like(usual.unknown))


def _most(shape: Shape) -> int:
    return int(np.clip(ENTRIES // (CORE + len(shape.terms)) ** 2, *OBSERVATIONS))


def _thinned(whole: Likelihood, shape: Shape) -> Likelihood:
    """Long series are cut rather than left out, down to a tenth of the observations that there is room for."""
    most, order = _most(shape), lottery(np.arange(len(whole.lengths)), 0).argsort()
    longest = most // min(len(order), 10)
    taken = whole.lengths[order].clip(max=longest).cumsum() <= most
    return whole.some(np.sort(order[taken]), longest)


def _average(logs: ndarray) -> ndarray:
    """Of the series' posterior weights."""
    return special.softmax(logs, 1).mean(0)


def _tempered(logs: ndarray) -> tuple[ndarray, bool]:
    """Those under the highest power that leaves enough points, and whether it is below 1."""
    power = 1.0
    while 1 / np.square(weights := _average(power * logs)).sum() < EFFECTIVE * logs.shape[1]:
        power *= 0.6
    return weights, power < 1


def _scales(some: Likelihood, sums: Sums, logs: ndarray) -> Scales:
    """By the method of moments, from the series that have moved at all."""
    counted = (sums.counts[:, 0] > 0) & (sums.squares[:, 0] > 0)
    if some.noise != "own" or counted.sum() < FEWEST_SERIES:
        return Scales()
    estimate, sampling = some.log_scales(sums)
    estimate, sampling = (special.softmax(logs, 1) * estimate).sum(1)[counted], sampling[counted, 0]
    weight = 1 / (sampling + 1)
    mean = np.average(estimate, weights=weight)
    return Scales(mean, max(np.average((estimate - mean) ** 2 - sampling, weights=weight**2), ALIKE))
