"""Values as other programs store and write them."""

import datetime
import decimal
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fit_cases import base, numbers
from pyarrow import parquet

import anchornet as an
from anchornet.data.io.parquet import pieces_of

THIS_YEAR = datetime.date.today().year


def read(tmp_path, *cells):
    pd.DataFrame({"a": cells, "y": range(len(cells))}).to_csv(tmp_path / "table.csv", index=False)
    return an.read_table(tmp_path / "table.csv", date_order="dmy")["a"]


def test_a_stored_number_is_not_read_by_the_decimal_mark_of_training(tmp_path):
    base().round(2).to_csv(tmp_path / "train.csv", sep=";", decimal=",", index=False)
    fit, exact = an.fit("y ~ a", tmp_path / "train.csv", method="linear"), [*map(decimal.Decimal, ("1.250", "2.125"))]
    parquet.write_table(pa.table({"a": exact}), tmp_path / "new.parquet")
    streamed = next(pieces_of(tmp_path / "new.parquet")[0].frames())
    for rows in (tmp_path / "new.parquet", streamed, {"a": exact}, pd.DataFrame({"a": [1.25, 2.125]}, dtype=object)):
        np.testing.assert_allclose(numbers(fit, rows), numbers(fit, {"a": [1.25, 2.125]}))
    assert an.read_table(tmp_path / "new.parquet")["a"].tolist() == [1.25, 2.125]


def test_int96_keeps_the_year_9999(tmp_path):
    table = pa.table({"until": [datetime.datetime(2024, 5, 1), datetime.datetime(9999, 12, 31)]})
    parquet.write_table(table, tmp_path / "spark.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    for frame in (an.read_table(tmp_path / "spark.parquet"), next(pieces_of(tmp_path / "spark.parquet")[0].frames())):
        assert frame["until"].dt.year.tolist() == [2024, 9999]


def test_a_folder_that_polars_has_partitioned_by_a_categorical(tmp_path):
    table = pl.DataFrame({"kind": ["01", "c d", "01"], "y": [1.0, 3.0, 2.0]}).cast({"kind": pl.Categorical})
    table.write_parquet(tmp_path / "parts", partition_by="kind")
    streamed = pd.concat(frame for piece in pieces_of(tmp_path / "parts") for frame in piece.frames())
    for frame in (an.read_table(tmp_path / "parts"), streamed):
        assert frame.to_dict("list") == {"kind": ["01", "01", "c d"], "y": [1, 2, 3]}


def test_128_bit_integers_are_read_from_memory_and_named_in_a_file(tmp_path):
    plain = base(50).assign(a=np.arange(50) % 7)
    wide = pl.from_pandas(plain).cast({"a": pl.Int128})
    np.testing.assert_allclose(*(numbers(an.fit("y ~ a", own, method="linear"), own) for own in (wide, plain)))
    wide.write_parquet(tmp_path / "wide.parquet")
    with pytest.raises(an.InputError, match=r"Column 'a' .* has 128-bit integers"):
        an.read_table(tmp_path / "wide.parquet")


@pytest.mark.parametrize(
    ("offset", "utc"), [("+00", "12:00"), ("-05", "17:00"), ("+0530", "06:30"), ("+05:30", "06:30")]
)
def test_offsets_from_utc(tmp_path, offset, utc):
    assert read(tmp_path, f"2024-03-01 12:00:00{offset}")[0] == pd.Timestamp(f"2024-03-01 {utc}", tz="UTC")


def test_durations_are_days_however_they_are_written(tmp_path):
    spans, book = [datetime.timedelta(hours=hours) for hours in (1.5, 26.25, 600, -6)], openpyxl.Workbook()
    for row in (["a", "y"], *([span, 1] for span in spans)):
        book.active.append(row)
    book.save(tmp_path / "jobs.xlsx")
    exported = read(tmp_path, "1:30:00", "26:15:00", "600:00:00", "-6:00:00")
    for found in (an.read_table(tmp_path / "jobs.xlsx")["a"], read(tmp_path, *spans), exported):
        np.testing.assert_allclose(24 * found, [1.5, 26.25, 600, -6])


def test_a_two_digit_year_is_never_put_in_the_future_unremarked(tmp_path):
    past, soon = (f"{(THIS_YEAR + years) % 100:02}" for years in (29, 2))
    assert read(tmp_path, f"31/12/{past}", f"14 Feb {past}", "29/02/00").dt.year.tolist() == [THIS_YEAR - 71] * 2 + [
        2000
    ]
    with pytest.warns(an.FitWarning, match=f"read as in the future, such as '01/06/{soon}' in row 1"):
        assert read(tmp_path, f"01/06/{soon}", "01/06/2020").dt.year.tolist() == [THIS_YEAR + 2, 2020]
    births = read(tmp_path, f"21/06/{soon}", f"21/06/{(THIS_YEAR + 15) % 100:02}").to_frame().assign(y=[1.0, 2.0])
    with pytest.raises(an.InputError, match="whose century the other dates leave open"):
        an.fit("y ~ a", births, method="linear")


@pytest.mark.parametrize(
    "options", [{"formula": "y ~ town"}, {"formula": "y ~ a", "group": "town"}, {"formula": "town ~ y"}]
)
def test_an_accent_is_one_level_whether_or_not_it_is_composed(options):
    clean = base(60).assign(town=np.resize(["Orléans", "Nice", "Nîmes"], 60))
    mixed = clean.assign(
        town=[unicodedata.normalize("NFD" if at % 2 else "NFC", own) for at, own in enumerate(clean.town)]
    )
    np.testing.assert_allclose(*(numbers(an.fit(data=own, method="linear", **options), own) for own in (mixed, clean)))
