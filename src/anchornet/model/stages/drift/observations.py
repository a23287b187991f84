"""What was seen of some series, and one pass of the filter over it."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from anchornet.model.stages.drift.process import Process, State, Terms, seen_with


@dataclass(frozen=True, eq=False)
class Observations:
    """One for each series and time, in that order: value = level + passing + the terms + an error."""

    series: Tensor
    time: Tensor
    value: Tensor
    precision: Tensor  # of that error, before the process's factor on the noise
    loading: Tensor  # see `Process.over`
    sampling: Tensor  # a further variance: of an outlier, or where only some of the groups stand for the population
    share: Tensor = field(default_factory=lambda: torch.ones(0))  # of the passing part that it sees; all, by default
    jump: Tensor = field(default_factory=lambda: torch.ones(0))  # a further variance of the level's step to it

    def __post_init__(self) -> None:
        for name, default in (("share", 1.0), ("jump", 0.0)):
            if not len(getattr(self, name)):
                object.__setattr__(self, name, torch.full_like(self.value, default))
        if self.time.ndim != 1 or any(getattr(self, item.name).shape != self.time.shape for item in fields(self)):
            raise ValueError("its observations differ in length")  # the compiled loops would read past the end

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, chosen: ndarray | slice) -> "Observations":
        return Observations(*(getattr(self, item.name)[chosen] for item in fields(self)))

    @cached_property
    def starts(self) -> ndarray:
        """Whether each is the first of its series."""
        return np.diff(self.series.numpy(), prepend=-1) != 0

    @cached_property
    def gaps(self) -> ndarray:
        """Since the one before; -1 at the start of a series."""
        return np.where(self.starts, -1.0, np.diff(self.time.numpy(), prepend=0.0))

    def up_to(self, series: Tensor, time: Tensor) -> Tensor:
        """The position just after each series' last observation up to this time."""
        return torch.searchsorted(self._keys, self._key(series, time), right=True)

    def is_of(self, at: Tensor, series: Tensor) -> tuple[Tensor, Tensor]:
        """Positions that may lie outside, brought inside; and whether each held an observation of its series."""
        inside = at.clamp(0, len(self) - 1)
        return inside, (inside == at) & (self.series[inside] == series)

    def joined(self, other: "Observations") -> "Observations":
        both = Observations(*(torch.cat([getattr(self, own.name), getattr(other, own.name)]) for own in fields(self)))
        return both[np.lexsort([both.time, both.series])]

    def _key(self, series: Tensor, time: Tensor) -> Tensor:
        """Numbers that sort by the series and then by the time."""
        first, last = self._range
        return 4 * series + ((time - first) / (last - first + 1)).clamp(-1, 2)

    @cached_property
    def _range(self) -> tuple[float, float]:
        return float(self.time.min()), float(self.time.max())

    @cached_property
    def _keys(self) -> Tensor:
        return self._key(self.series, self.time)


class Smoothed(NamedTuple):
    """As `kalman.backward` gives them."""

    errors: ndarray
    precisions: ndarray
    scores: ndarray
    informations: ndarray


class Filter:
    """A pass over the observations' own values, or over some columns in their place. `place` is among the processes."""

    def __init__(
        self,
        seen: Observations,
        process: Process,
        place: Tensor,
        terms: Terms,
        kept: ndarray | None = None,
        values: ndarray | None = None,
    ) -> None:
        from anchornet.model.stages.drift import kalman  # numba takes a second to import

        self.kalman, self.loading = kalman, seen.loading.numpy()
        core = torch.stack([process.walk, process.slope, process.slope_memory, process.passing, process.memory], 1)
        self.steps = seen.gaps, place.numpy(), core.numpy()
        self.variance = (process.noise[place] / seen.precision + seen.sampling).numpy()
        self.seen = seen_with(terms.at(seen.time)).numpy()
        self.seen[:, 2] = seen.share
        self.values = np.ascontiguousarray(seen.value.numpy()[:, None] if values is None else values)
        start = process.initial().numpy(), process.wander.contiguous().numpy()
        rest = self.loading, seen.jump.numpy(), self.values, np.zeros(len(seen), dtype=bool) if kept is None else kept
        self.gains, self.innovations, self.totals, *state = kalman.forward(
            *self.steps, *start, self.seen, self.variance, *rest
        )
        self.states = State(*map(torch.from_numpy, state))  # after the `kept` observations

    @cached_property
    def smoothed(self) -> Smoothed:
        return Smoothed(*self.kalman.backward(*self.steps, self.seen, self.gains, self.innovations, self.totals))

    @property
    def fitted(self) -> ndarray:
        """The smoothed mean of what each observation sees, (observations, columns)."""
        return self.values - self.variance[:, None] * self.smoothed.errors

    @property
    def passing(self) -> ndarray:
        return self.kalman.passing_part(*self.steps, self.loading, self.smoothed.scores)
