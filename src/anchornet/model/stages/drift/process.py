"""How a series moves. Time is in training spans, and ends at 1.

Its state is (level, slope, passing), and then a coefficient for each of its `Terms`. The level is a random walk,
which the slope pushes. The slope and the passing part are Ornstein-Uhlenbeck processes, and each coefficient walks.
"""

from dataclasses import dataclass, field, fields, replace

import torch
from torch import Tensor

CORE = 3  # the entries of a state before the coefficients


@dataclass(frozen=True, eq=False)
class Terms:
    """Functions of time: waves for the seasons, and at a frequency of 0 a straight line for steady growth."""

    frequency: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.float64))
    phase: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.float64))

    def __len__(self) -> int:
        return len(self.frequency)

    @property
    def is_wave(self) -> Tensor:
        return self.frequency > 0

    def at(self, time: Tensor) -> Tensor:
        since = time[:, None] - 1
        return torch.where(self.is_wave, (self.frequency * since + self.phase).sin(), since)


@dataclass(frozen=True, eq=False)
class Process:
    """Each field has an entry for each of some series."""

    walk: Tensor  # the variance that the level gains in a unit of time, beside its slope's
    slope: Tensor  # the slope's variance
    slope_memory: Tensor  # the time in which that fades by a factor of e
    passing: Tensor  # the variance of the passing part
    memory: Tensor  # the time in which that fades so
    noise: Tensor  # a factor on the rows' own variance
    unknown: Tensor  # the variance of the starting level, beside that of a walk's start about its mean
    spread: Tensor  # (series, terms): the variances of the starting coefficients
    wander: Tensor  # (series, terms): those that they gain in a unit of time

    def __post_init__(self) -> None:
        *numbers, spread, wander = (own.shape for own in vars(self).values())
        if set(numbers) != {spread[:1]} or wander != spread or len(spread) != 2:
            raise ValueError("its variances differ in length")  # the compiled loops would read past the end

    def __len__(self) -> int:
        return len(self.walk)

    def __getitem__(self, chosen: Tensor | slice) -> "Process":
        return Process(*(own[chosen] for own in vars(self).values()))

    @property
    def without_terms(self) -> "Process":
        return replace(self, spread=self.spread[:, :0], wander=self.wander[:, :0])

    def joined(self, other: "Process") -> "Process":
        return Process(*(torch.cat([getattr(self, own.name), getattr(other, own.name)]) for own in fields(self)))

    def over(self, gaps: Tensor, loading: Tensor | float = 1.0) -> tuple[Tensor, Tensor]:
        """The transition of the state's core and the covariance that it gains, each (gaps, 3, 3).

        A noisier row has a larger `loading` on its passing shock. Were that on the passing part itself, the filter
        would read the level from how residuals differ between noisy hours and quiet ones.
        """
        lost, passed = self._lost(gaps)
        zero, both = torch.zeros_like(lost), self.slope * self.slope_memory * lost.square()
        move = zero + 1, self.slope_memory * lost, zero, zero, 1 - lost, zero, zero, zero, 1 - passed
        slope, passing = self.slope * lost * (2 - lost), self.passed(gaps, loading)
        noise = self.gained(gaps), both, zero, both, slope, zero, zero, zero, passing
        return torch.stack(move, 1).view(-1, CORE, CORE), torch.stack(noise, 1).view(-1, CORE, CORE)

    def gained(self, gaps: Tensor) -> Tensor:
        """The variance that the level gains."""
        lost = self._lost(gaps)[0]
        swept = (2 * (gaps / self.slope_memory - lost) - lost.square()).clamp_min(0)
        return self.walk * gaps + self.slope * self.slope_memory.square() * swept

    def initial(self, loading: Tensor | float = 1.0) -> Tensor:
        """The variance of each entry of the first state. A walk's ends lie about its mean with a third of its gain."""
        level = self.unknown + self.gained(torch.ones_like(self.walk)) / 3
        return torch.cat([torch.stack([level, self.slope, self.passing * loading**2], 1), self.spread], 1)

    def moved(self, state: "State", gaps: Tensor, loading: Tensor | float = 1.0) -> "State":
        (move, noise), terms = self.over(gaps, loading), self.wander.shape[1]
        if terms:
            move, noise = (torch.nn.functional.pad(own, (0, terms, 0, terms)) for own in (move, noise))
            move.diagonal(0, 1, 2)[:, CORE:], noise.diagonal(0, 1, 2)[:, CORE:] = 1.0, self.wander * gaps[:, None]
        return State((move @ state.mean[..., None])[..., 0], move @ state.covariance @ move.mT + noise)

    def ahead(self, state: "State", terms: Tensor, gaps: Tensor, loading: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance of what is seen of the `moved` state, at less cost."""
        mean, variance = state.along(self.seen_after(terms, gaps))
        return mean, variance + self.gained(gaps) + self.passed(gaps, loading) + self.wandered(terms, gaps)

    def seen_after(self, terms: Tensor, gaps: Tensor) -> Tensor:
        """What a row sees of the state some time before it."""
        lost, passed = self._lost(gaps)
        return torch.cat([torch.stack([torch.ones_like(lost), self.slope_memory * lost, 1 - passed], 1), terms], 1)

    def passed(self, gaps: Tensor, loading: Tensor | float) -> Tensor:
        """The variance that the passing part gains."""
        return self.passing * loading**2 * -(-2 * gaps / self.memory).expm1()

    def wandered(self, terms: Tensor, gaps: Tensor) -> Tensor:
        """The variance that the sum of these terms gains."""
        return (self.wander * terms.square()).sum(1) * gaps

    def _lost(self, gaps: Tensor) -> tuple[Tensor, Tensor]:
        """The shares of the slope and of the passing part that fade."""
        return -(-gaps / self.slope_memory).expm1(), -(-gaps / self.memory).expm1()


@dataclass(frozen=True, eq=False)
class State:
    mean: Tensor  # (rows, entries)
    covariance: Tensor  # (rows, entries, entries)

    def __getitem__(self, chosen: Tensor) -> "State":
        return State(self.mean[chosen], self.covariance[chosen])

    def along(self, seen: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance of each row's sum of entries with these weights."""
        return (self.mean * seen).sum(1), (seen[:, None] @ self.covariance @ seen[..., None])[:, 0, 0].clamp_min(0)

    def or_else(self, known: Tensor, variances: Tensor) -> "State":
        """Where a row's state is not known, independent entries with these variances."""
        initial = variances[:, None] * torch.eye(variances.shape[1], dtype=torch.float64)
        return State(self.mean * known[:, None], torch.where(known[:, None, None], self.covariance, initial))


def seen_with(terms: Tensor) -> Tensor:
    """What a row sees of a state: level + passing + the terms."""
    return torch.cat([terms.new_ones(len(terms), 1) * torch.tensor([1.0, 0.0, 1.0], dtype=torch.float64), terms], 1)
