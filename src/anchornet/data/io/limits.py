"""How large a table may be."""

from pathlib import Path

from anchornet.errors import InputError

MAX_COLUMNS = 5_000
MAX_TEXT_BYTES = 500 * 2**20
MAX_SHEET_CELLS = 20_000_000


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"The table has {columns:,} columns; the limit is {MAX_COLUMNS:,}. Keep only those that the fit needs."
        )


def check_bytes(size: int, file: Path) -> None:
    if size > MAX_TEXT_BYTES:
        raise InputError(f"{file} holds more than {MAX_TEXT_BYTES >> 20} MB of text. Parquet files have no such limit.")
