"""Reading tables."""

import csv
import io
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from anchornet.data.columns import Text, words
from anchornet.errors import InputError, unknown, warn

MAX_COLUMNS = 5_000
MAX_TEXT_BYTES = 500 * 2**20
MAX_SHEET_CELLS = 20_000_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_HEADER_SEARCH_ROWS = 30
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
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
    """Read CSV or TSV (also compressed; "-" is standard input), Parquet or xlsx.

    `decimal` ("." or ",") and `date_order` ("dmy" or "mdy") settle what a file leaves ambiguous. Without them such a
    column stays text, and using it in a fit gives an error that names it. Columns in `text` keep their spelling.
    """
    if decimal not in (None, ".", ","):
        raise unknown("decimal mark", decimal, ".,")
    if date_order not in (None, "dmy", "mdy"):
        raise unknown("date order", date_order, ["dmy", "mdy"])
    if delimiter is not None and len(delimiter) != 1:
        raise InputError(f"The delimiter must be one character, not {delimiter!r}.")
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"read_table takes a path, not a {type(path).__name__}.")
    file, stored = Path(path).expanduser(), set[str]()
    try:
        if is_parquet(file):
            return _checked(parquet_dataset(file).to_table().to_pandas())
        if file.suffix.lower() in (".xls", ".ods"):
            raise InputError(f"Cannot read {path}: save it as .xlsx or .csv.")
        if file.suffix.lower() in (".xlsx", ".xlsm"):
            cells, stored = _sheet(file, sheet)
        else:
            cells, delimiter = _split(_decode(file, encoding), delimiter)
    except InputError:
        raise
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or str(error).strip().removeprefix("Error tokenizing data. C error: ")
        raise InputError(f"Cannot read {path}: {cause}.") from error
    cells, spelt = _named(cells), [text] if isinstance(text, str) else text
    typed = partial(_typed, decimal=decimal, order=date_order, delimiter=delimiter, spelt=spelt, stored=stored)
    table = typed(cells)
    if len(table) > 2 and _TOTAL.fullmatch(cells.iloc[-1, 0]):
        values = table.select_dtypes("number")
        if np.isclose(values.iloc[:-1].sum(), values.iloc[-1], rtol=1e-3, atol=0).any():
            warn(f"The last row of {path} holds totals, and was left out.")
            return typed(cells.iloc[:-1])
    return table


def as_frame(data: Any, text: Collection[str] = ()) -> pd.DataFrame:
    """A path, a pandas, polars or pyarrow table, a dict of columns, an array or one row, as a DataFrame."""
    if isinstance(data, str | os.PathLike):
        return read_table(data, text=text)
    if isinstance(data, pd.DataFrame):
        return _checked(data)
    if hasattr(data, "to_pandas"):
        return _checked(data.to_pandas())
    if isinstance(data, pd.Series):
        return _checked(pd.DataFrame([data.to_dict()], index=[0 if data.name is None else data.name]))
    if isinstance(data, Mapping) and all(map(pd.api.types.is_scalar, data.values())):
        data = [data]
    if not isinstance(data, Mapping | np.ndarray | list):
        raise InputError(f"The data must be a table or the path of one, not {type(data).__name__}.")
    try:
        frame = pd.DataFrame(data)
    except (ValueError, TypeError) as error:
        raise InputError(f"The data do not form a table: {error}.") from error
    return _checked(frame.add_prefix("x") if isinstance(frame.columns, pd.RangeIndex) else frame)


def is_parquet(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (".parquet", ".pq")


def parquet_dataset(path: Path) -> Any:
    try:
        from pyarrow import dataset
    except ImportError:
        raise InputError("Reading Parquet needs pyarrow: install anchornet with the 'parquet' extra.") from None
    if not path.exists():
        raise InputError(f"Cannot read {path}: No such file or directory.")
    try:
        found = dataset.dataset(path.resolve(), format="parquet", partitioning="hive")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error
    _check_width(len(found.schema))
    return found


def _sheet(file: Path, name: str | None) -> tuple[pd.DataFrame, set[str]]:
    """The cells from the header down, as text; and the columns with stored fractions, whose mark is the point."""
    from openpyxl import load_workbook

    with zipfile.ZipFile(file) as archive:
        _check_bytes(sum(part.file_size for part in archive.infolist()), file)
    rows, fractions, width = [], set(), 0
    with closing(load_workbook(file, read_only=True, data_only=True)) as book:
        if name is not None and name not in book.sheetnames:
            raise unknown("sheet", name, book.sheetnames)
        sheet = book.worksheets[0] if name is None else book[name]
        sheet.reset_dimensions()
        for row in sheet.iter_rows(values_only=True):
            if filled := [position for position, cell in enumerate(row) if cell is not None]:
                rows.append(["" if cell is None else str(cell) for cell in row[: filled[-1] + 1]])
                fractions |= {position for position in filled if isinstance(row[position], float)}
                _check_width(width := max(width, len(rows[-1])))
                if len(rows) * width > MAX_SHEET_CELLS:
                    raise InputError(f"{file} has more than {MAX_SHEET_CELLS:,} cells. Save it as CSV or Parquet.")
    rows = [row + [""] * (width - len(row)) for row in rows[_header_row(rows[:_HEADER_SEARCH_ROWS]) :]]
    return pd.DataFrame(rows, dtype=object), {rows[0][position].strip() for position in fractions}


def _bounded(stream: Any, file: Path) -> bytes:
    parts, size = [], 0
    while part := stream.read(2**22):
        _check_bytes(size := size + len(part), file)
        parts.append(part)
    return b"".join(parts)


def _check_bytes(size: int, file: Path) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(f"{file} holds more than {MAX_TEXT_BYTES >> 20} MB of text. Parquet files have no such limit.")


def _decode(file: Path, encoding: str | None) -> str:
    import charset_normalizer
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    if str(file) == "-":
        raw = _bounded(sys.stdin.buffer, file)
    else:
        _check_bytes(file.stat().st_size, file)
        with file.open("rb") as packed:
            raw = _bounded(compr[infer_compression(file.name)](packed, mode="rb"), file)
    if encoding:
        return raw.decode(encoding).removeprefix("\ufeff")
    match = charset_normalizer.from_bytes(raw, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if match is None:
        raise InputError(f"{file} is not UTF-8, UTF-16 or Windows text. If it is a table, give its --encoding.")
    return str(match)


def _split(text: str, delimiter: str | None) -> tuple[pd.DataFrame, str]:
    """The cells from the header down, as text."""
    import clevercsv

    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"Line {line} has a NUL byte, so the file is damaged, not text, or needs its --encoding.")
    lines = io.StringIO(text[: 2**22], newline=None).readlines()[:_HEADER_SEARCH_ROWS]
    _check_width(max((line.count(mark) + 1 for line in lines[:1] for mark in ",;\t|"), default=0))
    if delimiter is None:
        dialect = clevercsv.Detector().detect("".join(lines)[:50_000], delimiters=[",", ";", "\t", "|"])
        delimiter = (dialect and dialect.delimiter) or "\x1f"
    rows = [next(csv.reader([line], delimiter=delimiter), []) for line in lines]
    skipped = _header_row(rows)
    _check_width(len(rows[skipped]))
    body = io.StringIO(text, newline=None)
    for _ in range(skipped):
        body.readline()
    # Blank lines in place of the title keep the line numbers in the parser's messages right.
    body = io.StringIO("\n" * skipped + body.read())
    options: dict[str, Any] = {"header": None, "dtype": object, "na_filter": False, "skipinitialspace": True}
    return pd.read_csv(body, sep=delimiter, **options), delimiter


def _header_row(rows: list[list[str]]) -> int:
    """Titles and notes above the header stop short of the table's last column, and fill at most half of it."""
    filled = [[position for position, cell in enumerate(row) if cell.strip()] for row in rows]
    if not any(filled):
        raise InputError("The file has no rows.")
    extents = Counter(cells[-1] for cells in filled if cells)
    last = max(extents, key=lambda extent: (extents[extent], extent))
    return next(i for i, cells in enumerate(filled) if cells and (cells[-1] >= last or len(cells) > max(2, last / 2)))


def _named(cells: pd.DataFrame) -> pd.DataFrame:
    _check_width(cells.shape[1])
    cells = cells.apply(lambda column: column.str.strip())
    cells = cells.loc[(cells != "").any(axis=1), (cells != "").any(axis=0)]
    names = [name or f"Unnamed: {position}" for position, name in enumerate(cells.iloc[0])]
    return _checked(cells.iloc[1:].set_axis(names, axis=1).reset_index(drop=True))


def _typed(
    frame: pd.DataFrame,
    decimal: str | None,
    order: str | None,
    delimiter: str | None,
    spelt: Collection[str],
    stored: set[str],
) -> pd.DataFrame:
    texts = {name: Text(frame[name]) for name in frame}
    kinds = {name: "category" if name in spelt else text.kind() for name, text in texts.items()}
    marks = {name: decimal or text.decimal_mark() for name, text in texts.items() if kinds[name] == "number"}
    evidence = {mark for name, mark in marks.items() if mark and name not in stored}
    marks |= dict.fromkeys(stored, ".")
    columns = {}
    for name, text in texts.items():
        columns[name] = words(frame[name])
        mark = marks.get(name)
        if kinds[name] == "number" and mark is None and ("," in evidence or (delimiter == ";" and not evidence)):
            grouped = text.read_as(",") > text.read_as(".")
            if grouped.any() and evidence != {","}:
                raise InputError(
                    f"Column {name!r} has {text.first(grouped)}, where the point may mark decimals or thousands. "
                    "Say which mark is the decimal one, with --decimal or read_table(..., decimal=)."
                )
            mark = "," if evidence == {","} else None
        try:
            if kinds[name] == "number":
                columns[name] = text.numbers(mark)
            elif kinds[name] == "date":
                columns[name] = text.dates(order)
        except InputError:
            if decimal and kinds[name] == "number" and text.decimal_mark() not in (None, decimal):
                raise InputError(f"Column {name!r} does not use {decimal!r} as its decimal mark.") from None
            # Otherwise it stays text, and the same error comes if the column is ever used.
    return pd.DataFrame(columns, index=frame.index)


def _check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"The table has {columns:,} columns; the limit is {MAX_COLUMNS:,}.")


def _checked(frame: pd.DataFrame) -> pd.DataFrame:
    _check_width(frame.shape[1])
    if not all(isinstance(name, str) for name in frame.columns):
        frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if not frame.columns.is_unique:
        raise InputError(f"Two columns are named {frame.columns[frame.columns.duplicated()][0]!r}. Rename one.")
    return frame
