"""Parquet folders as tools really write them, loaded and streamed."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fit_cases import base, fit
from pyarrow import parquet

import anchornet as an
from anchornet.data.io.parquet import pieces_of
from anchornet.features import streaming


def streamed(path):
    return pd.concat([frame for piece in pieces_of(path) for frame in piece.frames()])


both_ways = pytest.mark.parametrize("read", [an.read_table, streamed])


def write(path, **columns):
    path.parent.mkdir(exist_ok=True)
    parquet.write_table(pa.table(columns), path)


def values(column):
    return [None if pd.isna(value) else value for value in column]


@both_ways
@pytest.mark.parametrize("writer", [write, lambda path, **columns: pd.DataFrame(columns).to_parquet(path)])
def test_files_that_differ_get_one_schema(tmp_path, read, writer):
    writer(tmp_path / "0.parquet", n=[1, 2], note=[None, None])
    writer(tmp_path / "1.parquet", n=[2.5], note=["late"], added=[7])
    found = {name: values(column) for name, column in read(tmp_path).items()}
    assert found == {"n": [1, 2, 2.5], "note": [None, None, "late"], "added": [None, None, 7]}


@both_ways
def test_files_that_cannot_agree_are_refused_by_name(tmp_path, read):
    write(tmp_path / "0.parquet", n=[1])
    write(tmp_path / "1.parquet", n=["one"])
    with pytest.raises(an.InputError, match="Field n has incompatible types"):
        read(tmp_path)


@both_ways
def test_partitions_and_parts_are_as_written(tmp_path, read):
    for part, code in ((10, "01234"), (2, "01234"), (1, "90210")):
        (tmp_path / "year=2024").mkdir(exist_ok=True)
        write(tmp_path / "year=2024" / f"zip={code}" / f"part.{part}.parquet", n=[part])
    assert read(tmp_path).to_dict("list") == {"n": [2, 10, 1], "year": [2024] * 3, "zip": ["01234", "01234", "90210"]}


@both_ways
def test_large_ids_with_a_gap_stay_apart(tmp_path, read):
    ids = [2**60 + 1, 2**60 + 2, None]
    write(tmp_path / "0.parquet", id=ids)
    assert values(read(tmp_path)["id"]) == ids


def test_large_ids_are_groups_of_their_own():
    table = pa.table({**base(90), "id": [2**60 + 1, 2**60 + 2, None] * 30})
    assert fit(table, group="id").references.index[2:].tolist() == [2**60 + 1, 2**60 + 2, "(missing)"]


@pytest.mark.parametrize("name", [None, "stamp"])
def test_a_saved_index_is_no_column_at_any_size(tmp_path, monkeypatch, name):
    data = base().set_axis(pd.Index(np.random.default_rng(0).random(300), name=name))
    data.to_parquet(tmp_path / "table.parquet")
    loaded = fit(tmp_path / "table.parquet")
    monkeypatch.setattr(streaming, "STREAM_FROM", 100)
    assert fit(tmp_path / "table.parquet").formula == loaded.formula == "y ~ a + b + c"
