"""Training rows that methods can read again and again, from memory or from files."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.runtime import Runtime, generator
from anchornet.threads import in_turn

MOST_PARTITIONS = 16


class Source(ABC):
    """Training rows that can be read again and again. `sample` is all of them, or a random part that fits in memory."""

    rows: int
    weight: float
    sample: Rows

    @abstractmethod
    def __iter__(self) -> Iterator[Rows]:
        """Every row once."""

    @abstractmethod
    def shuffled(self, seed: int) -> Iterator[Rows]:
        """Every row once, in a random order."""

    @abstractmethod
    def partitions(self) -> Sequence[Any]:
        """Iterables of batches that together hold every row once, for separate workers to read."""

    def mapped(self, function: Callable[[Rows], Rows]) -> "Source":
        """The same rows, each changed by a function that does not look at the others."""
        return MappedSource(self, function)

    def chunks(self, size: int, device: torch.device | str = "cpu") -> Iterator[Rows]:
        return (chunk.to(device) for batch in self for chunk in batch.chunks(size))

    def total(self, statistics: Callable[[Rows], list[Tensor]], size: int, runtime: Runtime) -> list[Tensor]:
        """The sum of `statistics` over all rows, taken partition by partition where there is a cluster."""
        task = partial(_total, statistics, size)
        if runtime.client is None:
            return task(self, runtime)
        parts = replace(runtime, progress=False).map(task, runtime.spread(self, self.partitions), "partitions")
        return [torch.stack(terms).sum(0) for terms in zip(*filter(None, parts), strict=True)]

    def subset(self, rows: int, seed: int = 0) -> Rows:
        if len(self.sample) <= rows:
            return self.sample
        return self.sample[torch.randperm(len(self.sample), generator=generator(seed))[:rows].sort().values]

    def minibatches(self, size: int, seed: int) -> Callable[[int], Rows]:
        """A function that gives the next so many shuffled batches of exactly `size` rows, as one, without end."""
        stream = (batch for epoch in itertools.count() for batch in self.shuffled(seed + epoch))
        pending = self.sample[:0]

        def take(count: int) -> Rows:
            nonlocal pending
            parts, wanted = [], count * size
            while wanted > len(pending):
                parts.append(pending)
                wanted, pending = wanted - len(pending), next(stream)
            last, pending = pending[:wanted], pending[wanted:]
            return Rows.concatenate([*parts, last]) if parts else last

        return take


def _total(statistics: Callable[[Rows], list[Tensor]], size: int, batches: Any, runtime: Runtime) -> list[Tensor]:
    sums: list[Tensor] = []
    for batch in batches:
        for terms in in_turn(lambda chunk: statistics(chunk.to(runtime.device)), batch.chunks(size)):
            sums = [total + term for total, term in zip(sums, terms, strict=True)] if sums else terms
    return sums


@dataclass(frozen=True)
class Mapped:
    batches: Iterable[Rows]
    function: Callable[[Rows], Rows]

    def __iter__(self) -> Iterator[Rows]:
        return map(self.function, self.batches)


class MappedSource(Source):
    def __init__(self, source: Source, function: Callable[[Rows], Rows]) -> None:
        self.source, self.function = source, function
        self.sample, self.rows, self.weight = function(source.sample), source.rows, source.weight

    def __iter__(self) -> Iterator[Rows]:
        return map(self.function, self.source)

    def shuffled(self, seed: int) -> Iterator[Rows]:
        return map(self.function, self.source.shuffled(seed))

    def partitions(self) -> Sequence[Any]:
        return [Mapped(part, self.function) for part in self.source.partitions()]


class MemorySource(Source):
    def __init__(self, batch: Rows) -> None:
        self.sample, self.rows, self.weight = batch, len(batch), float(batch.weight.sum())

    def __iter__(self) -> Iterator[Rows]:
        yield self.sample

    def mapped(self, function: Callable[[Rows], Rows]) -> Source:
        return MemorySource(function(self.sample))

    def shuffled(self, seed: int) -> Iterator[Rows]:
        order = torch.randperm(self.rows, generator=generator(seed))
        return (self.sample[rows] for rows in order.split(2**16))

    def partitions(self) -> Sequence[Any]:
        size = max(2**12, math.ceil(self.rows / MOST_PARTITIONS))
        return [MemorySource(chunk.apply(torch.clone)) for chunk in self.sample.chunks(size)]
