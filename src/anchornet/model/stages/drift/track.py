"""Some series, each with its process and its last state. It gives their drift at any time."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from anchornet.model.latent import times
from anchornet.model.stages.drift.observations import Filter, Observations
from anchornet.model.stages.drift.process import CORE, Process, State, Terms, seen_with

INSTANT = 1e-12  # of the training span: more than a time's rounding, and less than any gap between two
PART = 2**16  # observations in one pass of the filter, about


@dataclass(frozen=True, eq=False)
class Ends:
    """Each series' state after its last row."""

    series: Tensor
    time: Tensor
    state: State

    def __post_init__(self) -> None:
        (count, size), state = self.state.mean.shape, self.state
        if (self.series.shape, self.time.shape, state.covariance.shape) != ((count,), (count,), (count, size, size)):
            raise ValueError("its states differ in length")


class Forecast(NamedTuple):
    mean: Tensor
    variance: Tensor
    gained: Tensor  # the part of that which the level gained after the series' last row
    gap: Tensor  # the time since then


def among(ordered: Tensor, series: Tensor) -> tuple[Tensor, Tensor]:
    """Each series' position, and whether it is there at all."""
    at = torch.searchsorted(ordered, series.contiguous()).clamp_max(len(ordered) - 1)
    return at, ordered[at] == series


@dataclass(frozen=True, eq=False)
class Track:
    """Without `ends`, the observations are all that were made. With them, they only sketch the past, less its terms."""

    process: Process  # of each series of `own`, and then of any other
    observations: Observations
    own: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.int64))
    terms: Terms = field(default_factory=Terms)
    ends: Ends | None = None

    def __post_init__(self) -> None:
        if self.process.spread.shape != (len(self.own) + 1, len(self.terms)) or not len(self.observations):
            raise ValueError("its processes are not those of its series")

    @property
    def usual(self) -> Process:
        return self.process[-1:]

    def places(self, series: Tensor) -> Tensor:
        """Of their processes."""
        if not len(self.own):
            return 0 * series
        at, known = among(self.own, series)
        return torch.where(known, at, len(self.own))

    def filter(self, chosen: slice = slice(None), kept: ndarray | None = None, values: ndarray | None = None) -> Filter:
        """Over whole series of a track without `ends`."""
        seen = self.observations[chosen]
        return Filter(seen, self.process, self.places(seen.series), self.terms, kept, values)

    @cached_property
    def last(self) -> Ends:
        if self.ends is not None:
            return self.ends
        seen = self.observations
        is_last = np.roll(seen.starts, -1)
        states = [self.filter(part, is_last[part]).states for part in self.parts]
        state = State(torch.cat([own.mean for own in states]), torch.cat([own.covariance for own in states]))
        return Ends(seen.series[is_last], seen.time[is_last], state)

    @property
    def parts(self) -> list[slice]:
        """Of whole series, and few enough observations for one pass."""
        starts = np.flatnonzero(self.observations.starts)
        edges = [*starts[np.diff(starts // PART, prepend=-1) > 0].tolist(), len(self.observations)]
        return [*map(slice, edges, edges[1:])]

    def has_seen(self, series: Tensor, time: Tensor) -> Tensor:
        """A state holds all that came before it."""
        at, known = among(self.last.series, series)
        return known & (time <= self.last.time[at])

    def latest(self, series: Tensor, time: Tensor, loading: Tensor) -> tuple[Process, State, Tensor]:
        """Each row's process, its series' last state, and the time since. A new series starts when training ended."""
        (at, known), process = among(self.last.series, series), self.process[self.places(series)]
        since = torch.where(known, self.last.time[at], time.clamp_max(1))
        return process, self.last.state[at].or_else(known, process.initial(loading)), time - since

    def at(self, series: Tensor, time: Tensor, loading: Tensor) -> Forecast:
        (process, state, gaps), terms = self.latest(series, time, loading), self.terms.at(time)
        mean, variance = process.ahead(state, terms, gaps.clamp_min(0), loading)
        if (earlier := gaps < -INSTANT).any():
            past = self._past(process.without_terms, series, time, loading).along(seen_with(terms[:, :0]))
            waves = terms * self.terms.is_wave
            coefficients = State(state.mean[:, CORE:], state.covariance[:, CORE:, CORE:])
            of_waves = coefficients.along(waves)[1] + process.wandered(waves, -gaps)
            mean = torch.where(earlier, past[0] + coefficients.along(terms)[0], mean)
            variance = torch.where(earlier, past[1] + of_waves, variance)
        return Forecast(mean, variance, process.gained(gaps.clamp_min(0)), gaps.clamp_min(0))

    @cached_property
    def _sketch(self) -> tuple[State, Tensor, Tensor]:
        """The core's state after each observation, and the score and the information about it just before."""
        seen = self.observations
        found = Filter(
            seen, self.process.without_terms, self.places(seen.series), Terms(), np.ones(len(seen), dtype=bool)
        )
        return found.states, torch.from_numpy(found.smoothed.scores), torch.from_numpy(found.smoothed.informations)

    def _past(self, process: Process, series: Tensor, time: Tensor, loading: Tensor) -> State:
        """The core, from the observations on both sides."""
        seen, (states, scores, informations) = self.observations, self._sketch
        following = seen.up_to(series, time)
        (before, known), (after, inside) = seen.is_of(following - 1, series), seen.is_of(following, series)
        loading = torch.where(inside, seen.loading[after], loading)  # a gap has one shock, as the filter took it
        gaps = torch.where(known, time - seen.time[before], 0.0)
        state = process.moved(states[before].or_else(known, process.initial(loading)), gaps, loading)
        move, noise = process.over((seen.time[after] - time) * inside)
        pull = state.covariance @ move.mT * inside[:, None, None]
        # Before a series' first observation, its level walks back from there.
        back = noise * torch.diag(torch.tensor([1.0, 0.0, 0.0], dtype=torch.float64)) * (inside & ~known)[:, None, None]
        return State(
            state.mean + times(pull, scores[after]), state.covariance - pull @ informations[after] @ pull.mT + back
        )
