"""Writing a table that arrives as consecutive frames."""

import os
from collections.abc import Iterable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from anchornet.errors import InputError
from anchornet.runtime import replacing

SHEET_ROWS = 2**20 - 1


def write_table(frames: Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> None:
    """The suffix picks the format, and is checked before a frame is asked for. A failure leaves the old file intact."""
    writer = _WRITERS.get(Path(path).suffix.lower())
    if writer is None:
        raise InputError(f"Cannot write {path}: the name must end in one of {', '.join(_WRITERS)}.")
    with replacing(path) as temporary:
        writer(frames, temporary)


def write_text(frames: Iterable[pd.DataFrame], stream: TextIO, delimiter: str = ",") -> None:
    for position, frame in enumerate(frames):
        inert(frame).to_csv(stream, sep=delimiter, index=False, header=position == 0, lineterminator="\n")


def inert(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with an apostrophe before any text that a spreadsheet would run as a formula."""

    def defuse(value: Any) -> Any:
        return "'" + value if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    text = frame.select_dtypes(exclude=["number", "bool", "datetime"])
    return frame.assign(**{name: text[name].astype(object).map(defuse) for name in text}).rename(columns=defuse)


def _text(delimiter: str, frames: Iterable[pd.DataFrame], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        write_text(frames, stream, delimiter)


def _parquet(frames: Iterable[pd.DataFrame], path: Path) -> None:
    try:
        from pyarrow import Table, parquet
    except ImportError:
        raise InputError("Writing Parquet needs pyarrow: install anchornet with the 'parquet' extra.") from None
    # A column of Parquet has one type, and labels may mix numbers with words.
    texts = (frame.astype({name: "string" for name in frame if frame[name].dtype == object}) for frame in frames)
    tables = (Table.from_pandas(frame, preserve_index=False) for frame in texts)
    first = next(tables)
    with parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _xlsx(frames: Iterable[pd.DataFrame], path: Path) -> None:
    from openpyxl.utils.exceptions import IllegalCharacterError

    parts, rows = [], 0
    for frame in frames:
        parts.append(inert(frame))
        if (rows := rows + len(frame)) > SHEET_ROWS:
            raise InputError(f"A sheet holds at most {SHEET_ROWS:,} rows. Write .csv or .parquet.")
    try:
        pd.concat(parts).to_excel(path, index=False, engine="openpyxl")
    except IllegalCharacterError:
        raise InputError("A sheet cannot hold the control characters in this text. Write .csv or .parquet.") from None


_WRITERS: dict[str, Any] = {
    ".csv": partial(_text, ","),
    ".tsv": partial(_text, "\t"),
    ".parquet": _parquet,
    ".xlsx": _xlsx,
}
