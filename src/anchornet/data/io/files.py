"""Reading tables."""

import csv
import lzma
import os
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from anchornet.data.io.cells import Cells
from anchornet.data.io.delimited import read_delimited
from anchornet.data.io.frames import from_memory
from anchornet.data.io.parquet import is_parquet, read_parquet
from anchornet.data.io.sheets import read_sheet
from anchornet.data.readings import Reading, Readings
from anchornet.errors import InputError, unknown

_DAMAGE = (
    OSError,
    ValueError,
    LookupError,
    EOFError,
    SyntaxError,
    csv.Error,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


@dataclass(frozen=True)
class TableFile:
    """A path, with the options of `read_table`. It is read once, and typed for each fit that asks."""

    path: str | os.PathLike[str]
    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise unknown("decimal mark", self.decimal, ".,")
        if self.date_order not in (None, "dmy", "mdy"):
            raise unknown("date order", self.date_order, ["dmy", "mdy"])
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise InputError(f"The delimiter must be one character, not {self.delimiter!r}.")
        if not isinstance(self.path, str | os.PathLike):
            raise InputError(f"read_table takes a path, not a {type(self.path).__name__}.")

    @property
    def file(self) -> Path:
        return Path(self.path).expanduser()

    @cached_property
    def _contents(self) -> pd.DataFrame | Cells:
        try:
            if is_parquet(self.file):
                return read_parquet(self.file)
            if self.file.suffix.lower() in (".xls", ".ods"):
                raise InputError(f"Cannot read {self.path}: save it as .xlsx or .csv.")
            if self.file.suffix.lower() in (".xlsx", ".xlsm"):
                return read_sheet(self.file, self.sheet)
            return read_delimited(self.file, self.encoding, self.delimiter)
        except InputError:
            raise
        except _DAMAGE as error:
            cause = getattr(error, "strerror", None) or str(error).strip()
            cause = cause.removeprefix("Error tokenizing data. C error: ")
            raise InputError(f"Cannot read {self.path}: {cause}.") from error

    def read(self, readings: Readings) -> pd.DataFrame:
        if isinstance(self._contents, pd.DataFrame):
            return self._contents
        return self._contents.typed(str(self.path), self.decimal, self.date_order, readings)


def read_table(
    path: str | os.PathLike[str],
    *,
    decimal: str | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    sheet: str | None = None,
    text: Collection[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, xlsx or Parquet file, with its numbers and dates typed. The options settle what it leaves open.

    Args:
        path: of a file or a folder of Parquet files; "-" is standard input.
        decimal: the decimal mark, "." or ",". Without it an ambiguous column stays text, which a fit refuses by name.
        date_order: "dmy" or "mdy".
        encoding: a Python codec, for text that is not UTF-8, UTF-16 or Windows-1252.
        delimiter: the character between cells.
        sheet: the name of a sheet, in place of the first.
        text: columns that keep their spelling.

    Returns:
        A pandas DataFrame.

    Example:
        >>> data.to_csv("rows.csv", sep=";", decimal=",", index=False)
        >>> an.read_table("rows.csv").shape
        (80, 4)
    """
    file = TableFile(path, decimal=decimal, date_order=date_order, encoding=encoding, delimiter=delimiter, sheet=sheet)
    return file.read(dict.fromkeys([text] if isinstance(text, str) else text, Reading("words")))


def as_file(data: Any) -> TableFile | None:
    if isinstance(data, str | os.PathLike):
        return TableFile(data)
    return data if isinstance(data, TableFile) else None


def as_frame(data: Any, readings: Readings) -> pd.DataFrame:
    """A file or a table in memory as a DataFrame. `readings` settle what a file leaves open."""
    file = as_file(data)
    return from_memory(data) if file is None else file.read(readings)
