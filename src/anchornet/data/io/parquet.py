"""Parquet files and folders, with one schema for all their files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from anchornet.data.io.frames import checked, from_arrow, nullable_integer
from anchornet.data.io.limits import check_width
from anchornet.errors import InputError

CELLS = 2**18  # in one read
_READING: dict[str, Any] = {"coerce_int96_timestamp_unit": "us"}  # in nanoseconds, Spark's year 9999 would wrap round
_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,17}")


def is_parquet(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (".parquet", ".pq")


def read_parquet(path: Path) -> pd.DataFrame:
    return checked(from_arrow(_dataset(path).to_table()))


@dataclass(frozen=True)
class Piece:
    """One row group of one file, and the position of its first row in the whole table."""

    fragment: Any
    schema: Any
    start: int
    rows: int

    def frames(self, columns: list[str] | None = None) -> Iterator[pd.DataFrame]:
        """Consecutive frames, indexed by position in the whole table."""
        import pyarrow
        from pyarrow import dataset, parquet

        names = self.schema.names if columns is None else columns
        schema = pyarrow.schema([self.schema.field(name) for name in names])
        keys = dataset.get_partition_keys(self.fragment.partition_expression)
        size, start = max(256, CELLS // max(len(names), 1)), self.start
        try:
            with parquet.ParquetFile(self.fragment.path, buffer_size=2**18, pre_buffer=False, **_READING) as file:
                stored = [name for name in names if name in file.schema_arrow.names]
                for batch in file.iter_batches(size, [self.fragment.row_groups[0].id], stored, use_threads=False):
                    arrays = [batch[n] if n in stored else pyarrow.repeat(keys.get(n), len(batch)) for n in names]
                    # Every piece must give a column the same type, whether or not it has gaps there.
                    frame = pyarrow.table(arrays, names).cast(schema).to_pandas(types_mapper=nullable_integer)
                    yield frame.set_axis(pd.RangeIndex(start, start + len(frame)))
                    start += len(frame)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {self.fragment.path}: {error}") from error


def pieces_of(path: Path) -> list[Piece]:
    found, start, pieces = _dataset(path), 0, []
    schema = found.schema
    for name in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(name, str):  # a RangeIndex is described, not stored
            schema = schema.remove(schema.get_field_index(name))
    for file in found.get_fragments():
        for fragment in file.split_by_row_group():
            pieces.append(Piece(fragment, schema, start, fragment.row_groups[0].num_rows))
            start += pieces[-1].rows
    return [piece for piece in pieces if piece.rows]


def _dataset(path: Path) -> Any:
    try:
        import pyarrow
        from pyarrow import dataset
    except ImportError:
        raise InputError("Reading Parquet needs pyarrow: install anchornet with the 'parquet' extra.") from None
    if not path.exists():
        raise InputError(f"Cannot read {path}: No such file or directory.")
    try:
        reader = dataset.ParquetFileFormat(**_READING)
        found = dataset.dataset(path.resolve(), format=reader)
        if not found.files:
            raise ValueError("the folder has no files")
        stored = [fragment.physical_schema for fragment in found.get_fragments()]
        keys = _partition_keys([Path(file).parent.relative_to(path.resolve().parent) for file in found.files], stored)
        stored = [_with_types(own, keys) for own in stored]
        schema = _one_schema([*stored, keys])
        check_width(len(schema))
        partitioning = dataset.partitioning(keys, flavor="hive")
        return dataset.dataset(sorted(found.files, key=_counting_order), schema, reader, partitioning=partitioning)
    except InputError:
        raise
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        if "more than 64 bits" in str(error):
            raise InputError(
                f"Column {_widest_integers(path)} of {path} has 128-bit integers (Int128), which Arrow cannot read. "
                "Cast it to Int64 or String."
            ) from error
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error


def _widest_integers(path: Path) -> str:
    """Arrow's error names no column, but its reader has the file's own schema by then."""
    from pyarrow import ArrowException, parquet

    reader = parquet.ParquetReader()
    with suppress(ArrowException, OSError):
        reader.open(str(min(path.rglob("*.parquet"), default=path) if path.is_dir() else path))
    columns = reader.metadata.schema if reader.metadata else ()
    return " or ".join(repr(own.name) for own in columns if own.length == 16 and own.logical_type.type == "NONE")


def _with_types(schema: Any, keys: Any) -> Any:
    """A categorical that names the folders has no dictionary there, so it takes the type of its values."""
    for key in (key for key in keys if key.name in schema.names):
        schema = schema.set(schema.get_field_index(key.name), key)
    return schema


def _one_schema(schemas: list[Any]) -> Any:
    import pyarrow

    schema = pyarrow.unify_schemas(schemas, promote_options="permissive")
    if all(own.equals(schemas[0]) for own in schemas[:-1]):
        return schema
    # pandas noted the first file's types, which the widened columns no longer have.
    notes = schema.pandas_metadata or {}
    index = [name for name in notes.get("index_columns", []) if isinstance(name, str)]
    return pyarrow.schema([item for item in schema if item.name not in index])


def _partition_keys(folders: list[Path], stored: list[Any]) -> Any:
    """The schema of the keys in folders named key=value. A key is a number only where that keeps its spelling."""
    import pyarrow

    types = {item.name: getattr(item.type, "value_type", item.type) for schema in stored for item in schema}
    values: dict[str, set[str]] = {}
    for part in (part for folder in folders for part in folder.parts if "=" in part):
        name, _, value = part.partition("=")
        values.setdefault(name, set()).add(value)
    for name, found in values.items():
        whole = all(map(_WHOLE_NUMBER.fullmatch, found - {"__HIVE_DEFAULT_PARTITION__"}))
        types.setdefault(name, pyarrow.int64() if whole else pyarrow.string())
    return pyarrow.schema({name: types[name] for name in values})


def _counting_order(name: str) -> list[Any]:
    """part.2 comes before part.10."""
    return [int(piece) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", name)]
