"""Parquet files and folders that are read piece by piece, so that memory does not grow with the rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from anchornet.data.batches import Batch, Source, lottery
from anchornet.data.formula import Term
from anchornet.data.io.files import parquet_dataset
from anchornet.errors import InputError
from anchornet.runtime import Runtime, generator

STREAM_FROM = 500_000  # rows; a smaller file is simply loaded
SAMPLE_ROWS = 100_000
CELLS = 2**18  # in one read
OPEN_PIECES = 16


@dataclass(frozen=True)
class Piece:
    """One row group of one file, and the position of its first row in the whole table."""

    fragment: Any
    schema: Any
    start: int
    rows: int

    def frames(self, columns: list[str] | None = None) -> Iterator[pd.DataFrame]:
        """Consecutive frames, indexed by position in the whole table."""
        from pyarrow import dataset, parquet

        names = self.schema.names if columns is None else columns
        keys = dataset.get_partition_keys(self.fragment.partition_expression)
        size, start = max(256, CELLS // max(len(names), 1)), self.start
        try:
            with parquet.ParquetFile(self.fragment.path, buffer_size=2**18, pre_buffer=False) as file:
                stored = [name for name in names if name in file.schema_arrow.names]
                for batch in file.iter_batches(size, [self.fragment.row_groups[0].id], stored, use_threads=False):
                    frame = batch.to_pandas(ignore_metadata=True)
                    frame = frame.assign(**{name: keys.get(name) for name in names if name not in stored})
                    yield frame.set_axis(pd.RangeIndex(start, start + len(frame)))
                    start += len(frame)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {self.fragment.path}: {error}") from error


def pieces_of(path: Path) -> list[Piece]:
    found, start, pieces = parquet_dataset(path), 0, []
    for file in found.get_fragments():
        for fragment in file.split_by_row_group():
            pieces.append(Piece(fragment, found.schema, start, fragment.row_groups[0].num_rows))
            start += pieces[-1].rows
    return [piece for piece in pieces if piece.rows]


@dataclass(frozen=True)
class Survey:
    """What one pass learns. Surveys of parts merge into that of the whole, in any order."""

    sample: pd.DataFrame  # the usable rows with the lowest lottery numbers
    rows: int
    usable: int
    weight: float
    distinct: dict[str, pd.Series]  # every value of the terms that were asked for

    def merge(self, other: "Survey") -> "Survey":
        sample = pd.concat([part for part in (self.sample, other.sample) if len(part)] or [self.sample])
        kept = min(SAMPLE_ROWS, 20 * CELLS // sample.shape[1])
        if len(sample) > kept:
            sample = sample.iloc[np.argpartition(lottery(sample.index.to_numpy(), 0), kept)[:kept]]
        distinct = {
            name: pd.concat([values, other.distinct[name]]).drop_duplicates() for name, values in self.distinct.items()
        }
        return Survey(sample, self.rows + other.rows, self.usable + other.usable, self.weight + other.weight, distinct)


def survey(
    pieces: Sequence[Piece], weigh: Callable[[pd.DataFrame], np.ndarray], listed: list[Term], runtime: Runtime
) -> Survey:
    """`weigh` gives each row's weight, 0 where it cannot be used."""
    parts = runtime.map(partial(_survey, weigh, listed), _shares(pieces), "survey")
    whole = reduce(Survey.merge, parts)
    return replace(whole, sample=whole.sample.sort_index())


def _survey(weigh: Callable[[pd.DataFrame], np.ndarray], listed: list[Term], pieces: list[Piece], _: Runtime) -> Survey:
    def one(frame: pd.DataFrame) -> Survey:
        weight = located(weigh, frame)
        usable = frame[weight > 0]
        distinct = {term.source: term.evaluate(usable).drop_duplicates() for term in listed}
        return Survey(usable, len(frame), len(usable), float(weight.sum()), distinct)

    return reduce(Survey.merge, (one(frame) for piece in pieces for frame in piece.frames()))


def _shares(pieces: Sequence[Piece], count: int = 8) -> list[list[Piece]]:
    return [list(pieces[start::count]) for start in range(min(count, len(pieces)))]


def located(function: Callable[[pd.DataFrame], Any], frame: pd.DataFrame) -> Any:
    """function(frame), with row numbers in its errors placed in the whole table."""
    try:
        return function(frame)
    except InputError as error:
        if len(frame) == 0 or frame.index[0] == 0 or " row " not in str(error):
            raise
        raise InputError(f"{error} (Counting from row {frame.index[0] + 1:,} of the table.)") from None


@dataclass(frozen=True)
class Reader:
    """Pieces, with the function that encodes a frame's usable rows."""

    pieces: Sequence[Piece]
    columns: list[str]
    encode: Callable[[pd.DataFrame], Batch]

    def __iter__(self) -> Iterator[Batch]:
        for piece in self.pieces:
            for frame in piece.frames(self.columns):
                batch = located(self.encode, frame)
                if len(batch):
                    yield replace(batch, row=batch.row + frame.index[0])


class ParquetSource(Source):
    def __init__(self, reader: Reader, found: Survey) -> None:
        self.reader, self.rows, self.weight = reader, found.usable, found.weight
        self.sample = replace(reader.encode(found.sample), row=torch.tensor(found.sample.index.to_numpy()))

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.reader)

    def shuffled(self, seed: int) -> Iterator[Batch]:
        """Pieces are read side by side in a random order, and their rows mixed."""
        random = generator(seed)
        pieces = [self.reader.pieces[index] for index in torch.randperm(len(self.reader.pieces), generator=random)]
        streams = [iter(replace(self.reader, pieces=share)) for share in _shares(pieces, OPEN_PIECES)]
        while found := [batch for stream in streams if (batch := next(stream, None)) is not None]:
            mixed = Batch.concatenate(found)
            yield from (mixed[rows] for rows in torch.randperm(len(mixed), generator=random).split(2**16))

    def partitions(self) -> Sequence[Any]:
        return [replace(self.reader, pieces=share) for share in _shares(self.reader.pieces, 32)]
