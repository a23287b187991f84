"""xlsx workbooks."""

import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from anchornet.data.io import limits
from anchornet.data.io.cells import HEADER_SEARCH_ROWS, Cells, header_row, named
from anchornet.data.readings import other_sheets
from anchornet.errors import InputError, unknown


def read_sheet(file: Path, name: str | None) -> Cells:
    from openpyxl import load_workbook

    with zipfile.ZipFile(file) as archive:
        limits.check_bytes(sum(part.file_size for part in archive.infolist()), file)
    with closing(load_workbook(file, read_only=True, data_only=True)) as book:
        if name is not None and name not in book.sheetnames:
            raise unknown("sheet", name, book.sheetnames)
        sheet = book.worksheets[0] if name is None else book[name]
        sheets = list(dict.fromkeys([sheet.title, *book.sheetnames]))
        rows, fractions = _rows(sheet, file)
    if len(rows) < 2 and len(sheets) > 1:
        raise InputError(f"{file} has no table where it was looked for. {other_sheets(sheets)}")
    width = max(map(len, rows), default=0)
    rows = [row + [""] * (width - len(row)) for row in rows[header_row(rows[:HEADER_SEARCH_ROWS]) :]]
    stored = {rows[0][position].strip() for position in fractions}
    return Cells(named(pd.DataFrame(rows, dtype=object)), stored=stored, sheets=sheets)


def _rows(sheet: Any, file: Path) -> tuple[list[list[str]], set[int]]:
    """The rows that are not empty, as text; and the positions of the columns with stored fractions."""
    rows, fractions, width = [], set(), 0
    sheet.reset_dimensions()
    for row in sheet.iter_rows(values_only=True):
        filled = [position for position, cell in enumerate(row) if cell is not None]
        if not filled:
            continue
        rows.append(["" if cell is None else str(cell) for cell in row[: filled[-1] + 1]])
        fractions |= {position for position in filled if isinstance(row[position], float)}
        width = max(width, len(rows[-1]))
        limits.check_width(width)
        if len(rows) * width > limits.MAX_SHEET_CELLS:
            raise InputError(f"{file} has more than {limits.MAX_SHEET_CELLS:,} cells. Save it as CSV or Parquet.")
    return rows, fractions
