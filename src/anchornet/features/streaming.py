"""Parquet files and folders that are read piece by piece, so that memory does not grow with the rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Protocol

import numpy as np
import pandas as pd
import torch

from anchornet.data.io.files import as_file
from anchornet.data.io.parquet import CELLS, Piece, is_parquet, pieces_of
from anchornet.errors import InputError
from anchornet.features.rows import Rows
from anchornet.features.sources import Source
from anchornet.runtime import Runtime, generator, lottery

STREAM_FROM = 500_000  # rows; a smaller file is simply loaded
SAMPLE_ROWS = 100_000
OPEN_PIECES = 16

Weigh = Callable[[pd.DataFrame], np.ndarray]  # each row's weight, 0 where it cannot be used


class Listed(Protocol):
    """A term, or several together, whose distinct values a survey lists."""

    @property
    def source(self) -> str: ...

    def evaluate(self, frame: pd.DataFrame) -> pd.Series | pd.DataFrame: ...


def streamed_pieces(data: Any) -> list[Piece] | None:
    """The pieces of a Parquet file or folder that is too large to load."""
    table = as_file(data)
    if table is None or not is_parquet(table.file):
        return None
    pieces = pieces_of(table.file)
    return pieces if sum(piece.rows for piece in pieces) >= STREAM_FROM else None


@dataclass(frozen=True)
class Survey:
    """What one pass learns. Surveys of parts merge into that of the whole, in any order."""

    sample: pd.DataFrame  # the usable rows with the lowest lottery numbers
    rows: int
    usable: int
    weight: float
    squared_weight: float
    distinct: dict[str, Any]  # every value of the terms that were asked for

    def merge(self, other: "Survey") -> "Survey":
        sample = pd.concat([part for part in (self.sample, other.sample) if len(part)] or [self.sample])
        kept = min(SAMPLE_ROWS, 20 * CELLS // sample.shape[1])
        if len(sample) > kept:
            sample = sample.iloc[np.argpartition(lottery(sample.index.to_numpy(), 0), kept)[:kept]]
        distinct = {name: pd.concat([values, other.distinct[name]]) for name, values in self.distinct.items()}
        return Survey(
            sample=sample,
            rows=self.rows + other.rows,
            usable=self.usable + other.usable,
            weight=self.weight + other.weight,
            squared_weight=self.squared_weight + other.squared_weight,
            distinct={name: values.drop_duplicates() for name, values in distinct.items()},
        )


def survey(pieces: Sequence[Piece], weigh: Weigh, listed: Sequence[Listed], runtime: Runtime) -> Survey:
    parts = runtime.map(partial(_survey, weigh, listed), _shares(pieces), "survey")
    whole = reduce(Survey.merge, parts)
    return replace(whole, sample=whole.sample.sort_index())


def _survey(weigh: Weigh, listed: Sequence[Listed], pieces: list[Piece], _: Runtime) -> Survey:
    def one(frame: pd.DataFrame) -> Survey:
        weight = located(weigh, frame)
        usable = frame[weight > 0]
        distinct = {term.source: term.evaluate(usable).drop_duplicates() for term in listed}
        return Survey(usable, len(frame), len(usable), float(weight.sum()), float(weight @ weight), distinct)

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
    """Pieces, with the function that encodes a frame's usable rows.

    Rows cannot be sorted or merged as they stream by. So that copies are still held out together, `by_content`
    numbers each row by its values instead of its position.
    """

    pieces: Sequence[Piece]
    columns: list[str]
    encode: Callable[[pd.DataFrame], Rows]
    by_content: bool

    def batch(self, frame: pd.DataFrame) -> Rows:
        batch = self.encode(frame)
        positions = torch.tensor(frame.index.to_numpy())[batch.row]
        return replace(batch, row=_content_numbers(batch) if self.by_content else positions)

    def __iter__(self) -> Iterator[Rows]:
        for piece in self.pieces:
            for frame in piece.frames(self.columns):
                batch = located(self.batch, frame)
                if len(batch):
                    yield batch


def _content_numbers(batch: Rows) -> torch.Tensor:
    columns = [tensor for name, tensor in batch.fields().items() if name not in ("row", "weight", "unknown")]
    bits = torch.column_stack([tensor.float() for tensor in columns]).numpy().view(np.uint32)
    multipliers = (lottery(np.arange(bits.shape[1]), 0) * 2**53).astype(np.uint64)
    return torch.from_numpy((lottery(bits @ multipliers, 0) * 2**31).astype(np.int64))


class ParquetSource(Source):
    def __init__(self, reader: Reader, sample: pd.DataFrame, rows: int, weight: float) -> None:
        self.reader, self.rows, self.weight, self.sample = reader, rows, weight, reader.batch(sample)

    def __iter__(self) -> Iterator[Rows]:
        return iter(self.reader)

    def shuffled(self, seed: int) -> Iterator[Rows]:
        """Pieces are read side by side in a random order, and their rows mixed."""
        random = generator(seed)
        pieces = [self.reader.pieces[index] for index in torch.randperm(len(self.reader.pieces), generator=random)]
        streams = [iter(replace(self.reader, pieces=share)) for share in _shares(pieces, OPEN_PIECES)]
        while found := [batch for stream in streams if (batch := next(stream, None)) is not None]:
            mixed = Rows.concatenate(found)
            yield from (mixed[rows] for rows in torch.randperm(len(mixed), generator=random).split(2**16))

    def partitions(self) -> Sequence[Any]:
        return [replace(self.reader, pieces=share) for share in _shares(self.reader.pieces, 32)]
