"""Tables in memory, of whatever library, as DataFrames with pandas' usual types."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from anchornet.data.io.limits import check_width
from anchornet.errors import InputError

EXACT_IN_FLOAT = 2**53


def from_memory(data: Any) -> pd.DataFrame:
    """A pandas, polars or pyarrow table, a dict of columns, an array or one row."""
    if isinstance(data, pd.DataFrame):
        return checked(data)
    if hasattr(data, "to_pandas"):
        return checked(from_arrow(_of_polars(data) if hasattr(data, "to_arrow") else data))
    if isinstance(data, pd.Series):
        return checked(pd.DataFrame([data.to_dict()], index=[0 if data.name is None else data.name]))
    if isinstance(data, Mapping) and all(map(pd.api.types.is_scalar, data.values())):
        data = [data]
    if not isinstance(data, Mapping | np.ndarray | list):
        raise InputError(f"The data must be a table or the path of one, not {type(data).__name__}.")
    try:
        frame = pd.DataFrame(data)
    except (ValueError, TypeError) as error:
        raise InputError(f"The data do not form a table: {error}.") from error
    return checked(frame.add_prefix("x") if isinstance(frame.columns, pd.RangeIndex) else frame)


def _of_polars(table: Any) -> Any:
    """Arrow has no 128-bit integers. As text they are read as numbers or, where they are long, as codes."""
    wide = [name for name, kind in getattr(table, "schema", {}).items() if str(kind) in ("Int128", "UInt128")]
    return (table.cast(dict.fromkeys(wide, str)) if wide else table).to_arrow()


def from_arrow(table: Any) -> pd.DataFrame:
    """Integers with gaps become floats, as is usual in pandas, unless that would round large ids into each other."""
    frame = table.to_pandas()
    for name, column in zip(getattr(table, "column_names", ()), getattr(table, "columns", ()), strict=False):
        if name in frame.columns and frame.columns.is_unique and _was_rounded(column, frame[name]):
            frame[name] = column.to_pandas(types_mapper=nullable_integer).array
        elif name in frame.columns and frame.columns.is_unique and _is_fraction(column.type):
            frame[name] = frame[name].astype(float)
    return frame


def _is_fraction(arrow_type: Any) -> bool:
    """A DECIMAL without decimals may be an id, with more digits than a float holds."""
    return getattr(arrow_type, "scale", 0) > 0


def _was_rounded(column: Any, values: pd.Series) -> bool:
    became_float = nullable_integer(column.type) is not None and values.dtype == np.float64
    return became_float and values.abs().max() >= EXACT_IN_FLOAT


def nullable_integer(arrow_type: Any) -> Any:
    return {"int64": pd.Int64Dtype(), "uint64": pd.UInt64Dtype()}.get(str(arrow_type))


def checked(frame: pd.DataFrame) -> pd.DataFrame:
    check_width(frame.shape[1])
    if not all(isinstance(name, str) for name in frame.columns):
        frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if not frame.columns.is_unique:
        raise InputError(f"Two columns are named {frame.columns[frame.columns.duplicated()][0]!r}. Rename one.")
    if spans := [name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.PeriodDtype)]:
        frame = frame.copy(deep=False)
        frame[spans] = frame[spans].apply(lambda own: own.dt.start_time)
    backed = [name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.ArrowDtype)]
    if backed:
        import pyarrow

        usual = from_arrow(pyarrow.table({name: pyarrow.array(frame[name]) for name in backed}))
        frame = frame.copy(deep=False)
        frame[backed] = usual.set_axis(frame.index)
    return frame
