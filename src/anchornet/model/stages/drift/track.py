"""Some series that follow one process, with what was observed of them. It gives their state at any time."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from anchornet.model.latent import symmetric_root
from anchornet.model.stages.drift.process import Process


@dataclass(frozen=True, eq=False)
class Observations:
    """One for each series and time, in that order: value = level + passing + an error."""

    series: Tensor
    time: Tensor
    value: Tensor
    precision: Tensor  # of that error, before the process's factor on the noise
    loading: Tensor  # see `Process.over`
    sampling: Tensor  # a further variance, where only some of the groups stand for the population
    share: Tensor = field(default_factory=lambda: torch.ones(0))  # of the passing part that it sees; all, by default

    def __post_init__(self) -> None:
        if not len(self.share):
            object.__setattr__(self, "share", torch.ones_like(self.value))
        if self.time.ndim != 1 or any(getattr(self, item.name).shape != self.time.shape for item in fields(self)):
            raise ValueError("its observations differ in length")  # the compiled loops would read past the end

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, chosen: ndarray) -> "Observations":
        return Observations(*(getattr(self, item.name)[chosen] for item in fields(self)))

    @cached_property
    def keys(self) -> ndarray:
        return keys_of(self.series.numpy(), self.time.numpy())

    @cached_property
    def steps(self) -> tuple[ndarray, ndarray]:
        """The distinct gaps, and each observation's position among them; -1 at the start of a series."""
        starts = np.diff(self.series.numpy(), prepend=-1) != 0
        gaps, step = np.unique(np.where(starts, 0.0, np.diff(self.time.numpy(), prepend=0.0)), return_inverse=True)
        return gaps, np.where(starts, -1, step)

    def joined(self, other: "Observations") -> "Observations":
        both = Observations(*(torch.cat([getattr(self, own.name), getattr(other, own.name)]) for own in fields(self)))
        return both[np.argsort(both.keys, kind="stable")]


def keys_of(series: ndarray, time: ndarray) -> ndarray:
    """Complex numbers sort by their real part and then by their imaginary one."""
    return series + 1j * time


class Filtered(NamedTuple):
    """As `kalman.forward` gives them."""

    mean: ndarray
    covariance: ndarray
    gain: ndarray
    innovation: ndarray
    variance: ndarray


class State(NamedTuple):
    mean: ndarray  # (rows, 3)
    covariance: ndarray  # (rows, 3, 3)

    @property
    def total(self) -> ndarray:
        """The mean of level + passing."""
        return self.mean[:, ::2].sum(1)

    @property
    def variance(self) -> ndarray:
        return self.covariance[:, ::2, ::2].sum((1, 2)).clip(0)

    def moved(self, move: ndarray, noise: ndarray) -> "State":
        return State(_times(move, self.mean), move @ self.covariance @ move.mT + noise)


def _times(matrices: ndarray, vectors: ndarray) -> ndarray:
    return np.einsum("nij,nj->ni", matrices, vectors)


@dataclass(frozen=True, eq=False)
class Ends:
    """Each series' state after its last training row. The observation at that time only marks its place."""

    series: Tensor
    time: Tensor
    mean: Tensor
    covariance: Tensor

    def __post_init__(self) -> None:
        count = len(self.series)
        if (self.time.shape, self.mean.shape, self.covariance.shape) != ((count,), (count, 3), (count, 3, 3)):
            raise ValueError("its states differ in length")  # as for observations

    def cover(self, series: ndarray, time: ndarray) -> ndarray:
        """Whether each time is no later than its series' end."""
        at = np.searchsorted(self.series.numpy(), series).clip(max=len(self.series) - 1)
        return (self.series.numpy()[at] == series) & (time <= self.time.numpy()[at])


@dataclass(frozen=True, eq=False)
class Track:
    process: Process
    observations: Observations
    ends: Ends | None = None

    def has_seen(self, series: ndarray, time: ndarray) -> ndarray:
        """A state holds all that came before it."""
        at = self.last_before(series, np.full_like(time, np.finfo(float).max))
        return (at >= 0) & (time <= self.observations.time.numpy()[at])

    @cached_property
    def _known(self) -> ndarray:
        known = np.full(len(self.observations), -1)
        if self.ends is not None:
            known[self.last_before(self.ends.series.numpy(), self.ends.time.numpy())] = range(len(self.ends.series))
        return known

    @cached_property
    def filtered(self) -> Filtered:
        from anchornet.model.stages.drift import kalman  # numba takes a second to import

        seen, process, (gaps, step) = self.observations, self.process, self.observations.steps
        variance = (process.noise / seen.precision + seen.sampling).numpy()
        arrays = seen.value.numpy(), variance, seen.loading.numpy(), seen.share.numpy(), self._known
        states = np.zeros((0, 3)), np.zeros((0, 3, 3))
        if self.ends is not None:
            states = self.ends.mean.numpy(), self.ends.covariance.numpy()
        return Filtered(*kalman.forward(step, *process.over(gaps), process.initial(np.ones(())), *arrays, *states))

    @cached_property
    def later(self) -> tuple[ndarray, ndarray]:
        """As `kalman.backward` gives them."""
        from anchornet.model.stages.drift import kalman

        gaps, step = self.observations.steps
        return kalman.backward(
            step, self.process.over(gaps)[0], *self.filtered[2:], self.observations.share.numpy(), self._known
        )

    @property
    def log_likelihoods(self) -> ndarray:
        """Of each observation, given those before it."""
        found = self.filtered
        return -(np.log(2 * np.pi * found.variance) + found.innovation**2 / found.variance) / 2

    @property
    def fitted(self) -> ndarray:
        """The smoothed state's mean at each observation."""
        found, (gaps, step) = self.filtered, self.observations.steps
        scores = _times(self.process.over(gaps)[0][step].mT, self.later[0]) * (step >= 0)[:, None]
        return found.mean + _times(found.covariance, np.roll(scores, -1, 0))

    def last_before(self, series: ndarray, time: ndarray) -> ndarray:
        """The position of each series' last observation up to this time, or -1."""
        at = np.searchsorted(self.observations.keys, keys_of(series, time), side="right") - 1
        return np.where(self.observations.series.numpy()[at] == series, at, -1)

    def forecast(self, series: ndarray, time: ndarray, origin: ndarray, loading: ndarray) -> State:
        """From the observations up to `origin`. A series without any starts afresh at the end of training, time 1."""
        at, found = self.last_before(series, origin), self.filtered
        known = (at >= 0)[:, None]
        covariance = np.where(known[..., None], found.covariance[at], self.process.initial(loading))
        since = np.where(at >= 0, self.observations.time.numpy()[at], np.minimum(time, 1.0))
        return State(np.where(known, found.mean[at], 0.0), covariance).moved(*self.process.over(time - since, loading))

    def gained(self, series: ndarray, time: ndarray, origin: ndarray) -> ndarray:
        """The variance that the level gains from a series' last observation up to `origin` until a later time."""
        at = self.last_before(series, np.minimum(origin, np.finfo(float).max))
        since = np.where(at >= 0, self.observations.time.numpy()[at], 1.0)
        return self.process.over((time - since).clip(0))[1][:, 0, 0]

    def state(self, series: ndarray, time: ndarray, loading: ndarray) -> State:
        """From all the observations, the later ones too."""
        seen = self.observations
        following = np.searchsorted(seen.keys, keys_of(series, time), side="right")
        at = following.clip(max=len(seen) - 1)
        inside = (following < len(seen)) & (seen.series.numpy()[at] == series)
        loading = np.where(inside, seen.loading.numpy()[at], loading)  # a gap has one shock, as the filter took it
        mean, covariance = self.forecast(series, time, time, loading)
        if not inside.any():
            return State(mean, covariance)
        at, early = at[inside], inside & (seen.steps[1][at] < 0)
        covariance[early] = self.process.initial(loading[early])
        move, noise = self.process.over(seen.time.numpy()[at] - time[inside])
        pull, (scores, informations) = covariance[inside] @ move.mT, self.later
        mean[inside] += _times(pull, scores[at])
        covariance[inside] -= pull @ informations[at] @ pull.mT
        covariance[early, 0, 0] += noise[early[inside], 0, 0]  # the walk back from a series' first observation
        return State(mean, covariance)

    def errors(self, series: ndarray, time: ndarray, count: int, random: np.random.Generator) -> ndarray:
        """Joint draws of the errors of `forecast` at a loading of 1: (count, rows, 3). A series' rows share one path.

        An observation between two rows parts their paths, so that only rows in one gap, or in the future, share.
        """
        keys, position = np.unique(keys_of(series, time), return_inverse=True)
        series, time = keys.real.astype(np.int64), keys.imag
        stretch = np.column_stack([series, self.last_before(series, time)])
        starts = np.diff(stretch, axis=0, prepend=-2).any(1)
        move, noise = self.process.over(np.where(starts, 0.0, np.diff(time, prepend=0.0)))
        noise[starts] = self.forecast(series, time, time, np.ones(len(time))).covariance[starts]
        errors = symmetric_root(torch.from_numpy(noise)).numpy() @ random.standard_normal((len(keys), 3, count))
        for at in np.flatnonzero(~starts):
            errors[at] += move[at] @ errors[at - 1]
        return errors[position].transpose(2, 0, 1)
