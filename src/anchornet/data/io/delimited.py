"""CSV and TSV files, also compressed."""

import csv
import io
import sys
import zipfile
from pathlib import Path, PurePosixPath
from typing import IO

import pandas as pd

from anchornet.data.columns import Text
from anchornet.data.io.cells import HEADER_SEARCH_ROWS, Cells, header_row, named
from anchornet.data.io.limits import check_bytes, check_width
from anchornet.errors import InputError

DELIMITERS = [",", ";", "\t", "|"]
NO_DELIMITER = "\x1f"  # for a file of one column


def read_delimited(file: Path, encoding: str | None, delimiter: str | None) -> Cells:
    import clevercsv

    text = _decode(_bytes(file), encoding)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"Line {line} has a NUL byte, so the file is damaged, not text, or needs its --encoding.")
    lines = io.StringIO(text[: 2**22], newline=None).readlines()[:HEADER_SEARCH_ROWS]
    check_width(max((line.count(mark) + 1 for line in lines[:1] for mark in DELIMITERS), default=0))
    if delimiter is None:
        dialect = clevercsv.Detector().detect("".join(lines)[:50_000], delimiters=DELIMITERS)
        delimiter = (dialect and dialect.delimiter) or NO_DELIMITER
    rows = [next(csv.reader([line], delimiter=delimiter), []) for line in lines]
    skipped, header = (0, delimiter) if _has_row_names(rows) else (header_row(rows), "")
    check_width(len(rows[skipped]))
    body = io.StringIO(text, newline=None)
    for _ in range(skipped):
        body.readline()
    # Blank lines in place of the title keep the line numbers in the parser's messages right.
    body = io.StringIO("\n" * skipped + header + body.read())
    cells = pd.read_csv(body, sep=delimiter, header=None, dtype=object, na_filter=False, skipinitialspace=True)
    return Cells(named(cells), delimiter)


def _has_row_names(rows: list[list[str]]) -> bool:
    """Whether the header is one cell short because each row starts with its name, as R's write.table has it."""
    header, body = rows[0] if rows else [], [row for row in rows[1:] if row]
    if len(header) < 2 or not body or not all(header) or any(len(row) != len(header) + 1 for row in body):
        return False
    columns = [Text(pd.Series(column)) for column in zip(*body, strict=True)]
    numeric = [text for text in columns if text.present.any() and text.kind() != "category"]
    if not numeric or any(Text(pd.Series(text.spellings[:1])).kind() == "category" for text in numeric):
        return False  # the second line may be the header, and the first a title
    names = columns[0]
    whole = names.kind() == "category" or all(text.isdigit() for text in names.spellings)
    if len(names.spellings) < len(body) or not whole or not columns[-1].present.any():
        raise InputError(f"The header has {len(header)} names, and the rows have {len(header) + 1} cells. Add a name.")
    return True


def _decode(raw: bytes, encoding: str | None) -> str:
    from bs4.dammit import UnicodeDammit

    if encoding:
        return raw.decode(encoding).removeprefix("\ufeff")
    return UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def _bytes(file: Path) -> bytes:
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    if str(file) == "-":
        return _bounded(sys.stdin.buffer, file)
    check_bytes(file.stat().st_size, file)
    if file.suffix.lower() == ".zip":
        with zipfile.ZipFile(file) as archive, archive.open(_only_table(archive, file)) as member:
            return _bounded(member, file)
    with file.open("rb") as packed:
        return _bounded(compr[infer_compression(file.name)](packed, mode="rb"), file)


def _only_table(archive: zipfile.ZipFile, file: Path) -> str:
    members = [part.filename for part in archive.infolist() if not part.is_dir()]
    visible = [name for name in members if not PurePosixPath(name).name.startswith(".")]  # macOS adds ._ files
    tables = [name for name in visible if name.lower().endswith((".csv", ".tsv"))] or visible
    if len(tables) != 1:
        listed = f": {', '.join(map(repr, tables[:10]))}. Unpack it, and give one of them" if tables else ""
        raise InputError(f"{file} should hold one table, but holds {len(tables):,} files{listed}.")
    return tables[0]


def _bounded(stream: IO[bytes], file: Path) -> bytes:
    parts, size = [], 0
    while part := stream.read(2**22):
        size += len(part)
        check_bytes(size, file)
        parts.append(part)
    return b"".join(parts)
