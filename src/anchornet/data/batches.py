"""Encoded rows, and the re-iterable sources that methods read them from."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anchornet.runtime import Runtime, generator
from anchornet.threads import in_turn

MISSING_NOW = -1  # marks a value that is missing from a column that had no gaps in training
MOST_PARTITIONS = 16


@dataclass(frozen=True)
class Batch:
    """Rows as tensors. The numbers are float64 and in the user's units, except x and t."""

    x: Tensor  # (rows, inputs), scaled and centred; float32 unless the inputs are straight
    row: Tensor  # the position in the table; in a Source, the number that decides whether the row is held out
    weight: Tensor
    y: Tensor | None = None
    group: Tensor | None = None  # (rows, factors): numbered through all the factors, and on from there if unseen
    t: Tensor | None = None  # (rows, varying slopes), scaled
    offset: Tensor | None = None
    trials: Tensor | None = None
    censored: Tensor | None = None  # -1 left, 0 observed, 1 right, 2 between y and `upper`
    upper: Tensor | None = None  # y itself in a row that is not censored so
    entry: Tensor | None = None  # the row is there only because y exceeded this; -inf if nothing was needed
    held: Tensor | None = None  # (rows, monotone columns), as the table has them
    levels: Tensor | None = None  # (rows, pooled columns): the level among those without an indicator, or else -1
    focus: Tensor | None = None  # like `levels`: true for a column whose levels an effect compares
    regressors: Tensor | None = None  # stand in for x in the linear term of a sampling error
    time: Tensor | None = None  # 0 at the first training row, and 1 at the last
    drift: Tensor | None = None  # (rows, centres): added to z while a method is fitted
    fold: Tensor | None = None  # where the rows' folds are not left to chance
    unknown: Tensor | None = None  # (rows, terms): 0, MISSING_NOW, or a positive name for an unseen level

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Any) -> "Batch":
        return self.apply(lambda tensor: tensor[rows])

    @property
    def hides_responses(self) -> bool:
        """Whether censoring or delayed entry keeps y from showing its own distribution."""
        return self.censored is not None and (bool(self.censored.any()) or self.entry is not None)

    def fields(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def apply(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(**{name: function(value) for name, value in self.fields().items()})

    def to(self, device: torch.device | str) -> "Batch":
        return self.apply(lambda tensor: tensor.to(device))

    def chunks(self, size: int) -> Iterator["Batch"]:
        """At least one chunk, so that no rows still give results of the right shape."""
        return (self[start : start + size] for start in range(0, max(len(self), 1), size))

    def weighted(self, weight: Tensor) -> "Batch":
        return replace(self, weight=weight)

    @staticmethod
    def concatenate(batches: Sequence["Batch"]) -> "Batch":
        return Batch(**{name: torch.cat([batch.fields()[name] for batch in batches]) for name in batches[0].fields()})


def scrambled(ids: np.ndarray) -> np.ndarray:
    """A pseudo-random 64-bit number for each id (SplitMix64)."""
    z = ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def lottery(ids: np.ndarray, seed: int) -> np.ndarray:
    """A uniform number for each id that does not depend on how rows are split into chunks."""
    return (scrambled(ids.astype(np.uint64) + np.uint64(seed % 2**62 + 1)) >> np.uint64(11)) / 2.0**53


class Source(ABC):
    """Training rows that can be read again and again. `sample` is all of them, or a random part that fits in memory."""

    rows: int
    weight: float
    sample: Batch

    @abstractmethod
    def __iter__(self) -> Iterator[Batch]:
        """Every row once."""

    @abstractmethod
    def shuffled(self, seed: int) -> Iterator[Batch]:
        """Every row once, in a random order."""

    @abstractmethod
    def partitions(self) -> Sequence[Any]:
        """Iterables of batches that together hold every row once, for separate workers to read."""

    def mapped(self, function: Callable[[Batch], Batch]) -> "Source":
        """The same rows, each changed by a function that does not look at the others."""
        return MappedSource(self, function)

    def chunks(self, size: int, device: torch.device | str = "cpu") -> Iterator[Batch]:
        return (chunk.to(device) for batch in self for chunk in batch.chunks(size))

    def total(self, statistics: Callable[[Batch], list[Tensor]], size: int, runtime: Runtime) -> list[Tensor]:
        """The sum of `statistics` over all rows, taken partition by partition where there is a cluster."""
        task = partial(_total, statistics, size)
        if runtime.client is None:
            return task(self, runtime)
        parts = replace(runtime, progress=False).map(task, runtime.spread(self, self.partitions), "partitions")
        return [torch.stack(terms).sum(0) for terms in zip(*filter(None, parts), strict=True)]

    def subset(self, rows: int, seed: int = 0) -> Batch:
        if len(self.sample) <= rows:
            return self.sample
        return self.sample[torch.randperm(len(self.sample), generator=generator(seed))[:rows].sort().values]

    def minibatches(self, size: int, seed: int) -> Callable[[int], Batch]:
        """A function that gives the next so many shuffled batches of exactly `size` rows, as one, without end."""
        stream = (batch for epoch in itertools.count() for batch in self.shuffled(seed + epoch))
        pending = self.sample[:0]

        def take(count: int) -> Batch:
            nonlocal pending
            parts, wanted = [], count * size
            while wanted > len(pending):
                parts.append(pending)
                wanted, pending = wanted - len(pending), next(stream)
            last, pending = pending[:wanted], pending[wanted:]
            return Batch.concatenate([*parts, last]) if parts else last

        return take


def _total(statistics: Callable[[Batch], list[Tensor]], size: int, batches: Any, runtime: Runtime) -> list[Tensor]:
    sums: list[Tensor] = []
    for batch in batches:
        for terms in in_turn(lambda chunk: statistics(chunk.to(runtime.device)), batch.chunks(size)):
            sums = [total + term for total, term in zip(sums, terms, strict=True)] if sums else terms
    return sums


@dataclass(frozen=True)
class Mapped:
    batches: Iterable[Batch]
    function: Callable[[Batch], Batch]

    def __iter__(self) -> Iterator[Batch]:
        return map(self.function, self.batches)


class MappedSource(Source):
    def __init__(self, source: Source, function: Callable[[Batch], Batch]) -> None:
        self.source, self.function = source, function
        self.sample, self.rows, self.weight = function(source.sample), source.rows, source.weight

    def __iter__(self) -> Iterator[Batch]:
        return map(self.function, self.source)

    def shuffled(self, seed: int) -> Iterator[Batch]:
        return map(self.function, self.source.shuffled(seed))

    def partitions(self) -> Sequence[Any]:
        return [Mapped(part, self.function) for part in self.source.partitions()]


class MemorySource(Source):
    def __init__(self, batch: Batch) -> None:
        self.sample, self.rows, self.weight = batch, len(batch), float(batch.weight.sum())

    def __iter__(self) -> Iterator[Batch]:
        yield self.sample

    def mapped(self, function: Callable[[Batch], Batch]) -> Source:
        return MemorySource(function(self.sample))

    def shuffled(self, seed: int) -> Iterator[Batch]:
        order = torch.randperm(self.rows, generator=generator(seed))
        return (self.sample[rows] for rows in order.split(2**16))

    def partitions(self) -> Sequence[Any]:
        size = max(2**12, math.ceil(self.rows / MOST_PARTITIONS))
        return [MemorySource(chunk.apply(torch.clone)) for chunk in self.sample.chunks(size)]
