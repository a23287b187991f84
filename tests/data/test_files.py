import bz2
import gzip
import io
import lzma
import sys
import zipfile
from contextlib import suppress

import numpy as np
import openpyxl
import pandas as pd
import pytest
from fit_cases import allow, fit, numbers, table
from hypothesis import given, settings
from hypothesis import strategies as st

import anchornet as an
from anchornet.data import columns
from anchornet.data.io import limits, writing

CLEAN = "price,town,day\n1.5,Zürich,2024-01-15\n-20.25,Besançon,2024-02-03\n,Málaga,2024-03-30\n1200,,2024-12-01\n"
EXPECTED = pd.DataFrame({
    "price": [1.5, -20.25, np.nan, 1200],
    "town": pd.Series(["Zürich", "Besançon", "Málaga", np.nan], dtype=object),
    "day": np.array(["2024-01-15", "2024-02-03", "2024-03-30", "2024-12-01"], "datetime64[us]"),
})  # fmt: skip


def dated(pattern):
    text = CLEAN
    for day in EXPECTED["day"]:
        text = text.replace(f"{day:%Y-%m-%d}", day.strftime(pattern))
    return text


VARIANTS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Prices, by town\nExported today\n\n" + CLEAN,
    "padded": CLEAN.replace(",", " ,  "),
    "missing": CLEAN.replace("\n,", "\n-,").replace(",,", ",N/A,"),
    "currency": CLEAN.replace("1200", '"$1,200.00"').replace("-20.25", "(20.25)"),
    "day first": dated("%d.%m.%Y"),
    "month first": dated("%m/%d/%y"),
    "month names": dated("%d %b %Y"),
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")},
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return an.read_table(tmp_path / name, **options)

    return read


def assert_expected(frame):
    pd.testing.assert_frame_equal(frame.astype({"town": object}), EXPECTED)


def workbook(rows):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(stream)
    return stream.getvalue()


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_as_the_clean_file(read, variant):
    assert_expected(read(VARIANTS[variant]))


def test_compressed_files_and_standard_input(read, monkeypatch):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("table.csv", CLEAN)
    assert_expected(read(packed.getvalue(), "table.zip"))
    for suffix, module in (("gz", gzip), ("bz2", bz2), ("xz", lzma)):
        content = module.compress(CLEAN.encode())
        assert_expected(read(content, f"table.csv.{suffix}"))
        for damaged in (content[:40], content[:20] + bytes(20) + content[40:]):
            with pytest.raises(an.InputError, match="Cannot read"):
                read(damaged, f"table.csv.{suffix}")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert_expected(an.read_table("-"))


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".xlsx"])
def test_every_format_gives_the_same_fit(tmp_path, suffix):
    data, path = table().round(6), tmp_path / f"table{suffix}"
    writing.write_table([data[:30], data[30:]], path)
    np.testing.assert_array_equal(numbers(fit(path), path), numbers(fit(data), data))


def test_a_sheet_with_a_title(read):
    rows = EXPECTED.astype(object).where(EXPECTED.notna(), None).to_numpy().tolist()
    content = workbook([["Prices"], [], list(EXPECTED), *rows])
    assert_expected(read(content, "table.xlsx", sheet="Sheet"))
    with pytest.raises(an.InputError, match="Did you mean 'Sheet'"):
        read(content, "table.xlsx", sheet="Sheet1")


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_sheets_own_numbers_are_never_ambiguous(read, decimal):
    frame = read(workbook([["stored", "typed"], [1.234, "1,5"], [2.345, "2,25"]]), "table.xlsx", decimal=decimal)
    assert frame.to_numpy().tolist() == [[1.234, 1.5], [2.345, 2.25]]


def test_a_row_of_totals_is_left_out(read):
    with pytest.warns(an.FitWarning, match="totals"):
        assert read("n,y\n1,2\n2,3.5\nTotal,5.5\n").to_numpy().tolist() == [[1, 2], [2, 3.5]]
    assert len(read("firm,y\nBP,2\nShell,3.5\nTotal,4\n")) == 3


@pytest.mark.parametrize(
    ("cells", "flag", "options", "value"),
    [
        (["1,234", "2,500", "3"], "--decimal", {"decimal": ","}, 1.234),
        (["1,234", "2,500", "3"], "--decimal", {"decimal": "."}, 1234),
        (["1.234", "2.500", "3"], "--decimal", {"decimal": ","}, 1234),
        (["03/04/2025", "05/06/2025", ""], "--date-order", {"date_order": "dmy"}, pd.Timestamp("2025-04-03")),
        (["03/04/2025", "05/06/2025", ""], "--date-order", {"date_order": "mdy"}, pd.Timestamp("2025-03-04")),
    ],
)
def test_an_ambiguous_column_names_its_flag(read, cells, flag, options, value):
    text = "y;x\n" + "".join(f"{y};{cell}\n" for y, cell in enumerate(cells))
    with pytest.raises(an.InputError, match=f"Column 'x' has '{cells[0]}' in row 1.*{flag}"):
        fit(read(text))
    assert read(text, **options)["x"][0] == value


@allow("fitted as normal", "only 4 rows")
def test_a_stray_word_never_makes_categories(read):
    frame = read("y,x\n1,0.5\n2,1.5\n4,oops\n3,05\n")
    with pytest.raises(an.InputError, match="'x' should hold numbers, but has 'oops' in row 3"):
        fit(frame)
    assert fit(frame, "y ~ C(x)").formula == "y ~ C(x)"


def test_columns_keep_their_training_types(tmp_path):
    data = table()
    data = data.assign(kind=data["kind"].map({"a": "10%", "b": "free", "c": "other"}))
    data.query("kind == '10%'").to_csv(tmp_path / "new.csv", index=False)
    model = fit(data)
    np.testing.assert_allclose(numbers(model, tmp_path / "new.csv"), numbers(model, data.query("kind == '10%'")))
    with pytest.raises(an.InputError, match="'x' should hold numbers, but has 'high'"):
        model.predict(data.assign(x="high"))


def test_codes_keep_their_zeros(read):
    assert read("zip,n\n01234,1\n90210,2\n")["zip"].tolist() == ["01234", "90210"]


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "t.csv", "no rows"),
        ("a,a\n1,2\n", "t.csv", "Two columns are named 'a'"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "t.csv", "line 4"),
        ("a,b\n1,x\0y\n", "t.csv", "Line 2 has a NUL"),
        ("a,b\n", "t.xlsx", "not a zip"),
        ("a,b\n", "t.xls", "save it as"),
        ("a,b\n", "t.parquet", "as Parquet"),
        ("title\n" + ",".join(map(str, range(5_001))) + "\n" + "1," * 5_000 + "1\n", "t.csv", "5,001 columns"),
        (workbook([["a"], {16_384: 1}]), "t.xlsx", "16,384 columns"),
    ],
    ids=range(9),
)
def test_a_bad_file_gives_its_cause(read, content, name, cause):
    with pytest.raises(an.InputError, match=cause):
        read(content, name)


def test_the_limit_on_text_counts_unpacked_bytes(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 6_000)
    text = CLEAN * 100
    for content, name in ((text, "t.csv"), (gzip.compress(text.encode()), "t.gz"), (workbook([["a"]]), "t.xlsx")):
        with pytest.raises(an.InputError, match="MB of text"):
            read(content, name)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from([*',;\t"\n\r 1.-%(ée/', "\n", ",", "NA", "1,234", "1/2/2020", "2020-13-45"])))
def test_any_text_gives_a_table_or_an_input_error(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes("".join(pieces).encode())
    with suppress(an.InputError):
        assert {columns.kind_of(values) for _, values in an.read_table(path).items()} <= {"number", "date", "category"}


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_written_text_is_no_formula(tmp_path, suffix):
    writing.write_table([pd.DataFrame({"=a": ["=1+1", "@x", "-b", "fine"], "n": -1.5})], tmp_path / f"t{suffix}")
    frame = an.read_table(tmp_path / f"t{suffix}")
    assert frame.to_dict("list") == {"'=a": ["'=1+1", "'@x", "'-b", "fine"], "n": [-1.5] * 4}


def test_spacing_within_a_level_makes_no_new_level():
    clean = pd.DataFrame({"town": ["New York", "Oslo"] * 10, "y": np.sin(np.arange(20))})
    pasted = clean.copy()
    pasted.loc[[0, 2], "town"] = ["New\u00a0York", "New  York"]
    first, second = (an.fit("y ~ town", rows, method="linear").predict(pasted).mean() for rows in (clean, pasted))
    np.testing.assert_allclose(first, second)
    assert first[0] == first[2] == first[4]


@pytest.mark.parametrize("decimal", [",", None])
def test_points_that_can_only_mark_thousands(read, decimal):
    assert read("y;price\n1;1.234.567\n2;2.500.000\n3;900.000\n", decimal=decimal).price[2] == 900_000


def test_addresses_are_no_numbers(read):
    assert read("host\n192.168.100.200\n172.160.100.201\n10.0.0.1\n").host[2] == "10.0.0.1"


@pytest.mark.parametrize("signs", ["\u2713\u2717", "\u2714\u2718", "\u00b5\u00b0", "\U0001f44d\U0001f44e"])
def test_utf_8_with_only_signs(read, signs):
    assert read("ok,n\n" + f"{signs[0]},1\n{signs[1]},2\n" * 20).ok[:2].tolist() == list(signs)


@pytest.mark.parametrize("names", [["1", "2", "3"], ["Mazda", "Fiat", "Volvo"]])
def test_a_header_without_a_cell_for_the_row_names(read, names):
    rows = "".join(f'"{name}"\t{at}.5\t"{kind}"\n' for at, (name, kind) in enumerate(zip(names, "aba", strict=True)))
    found = read('"y"\t"kind"\n' + rows)
    assert (found.y.tolist(), found.kind.tolist()) == ([0.5, 1.5, 2.5], ["a", "b", "a"])


def test_a_header_that_lacks_some_other_name(read):
    with pytest.raises(an.InputError, match="header has 2 names, and the rows have 3 cells"):
        read("y,x\n0.5,1,2\n1.5,2,3\n")


def zipped(*names):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name in names:
            archive.writestr(name, "" if name.endswith("/") else CLEAN)
    return packed.getvalue()


def test_a_zip_holds_one_table(read):
    assert_expected(read(zipped("data/", "data/table.csv", "__MACOSX/data/._table.csv", "data/README"), "t.zip"))
    with pytest.raises(an.InputError, match=r"2 files: 'a\.csv', 'b\.csv'"):
        read(zipped("a.csv", "b.csv"), "t.zip")


@pytest.mark.parametrize("cover", [[], [["Notes"], ["Exported today"], ["By the sales office"]]])
def test_a_table_on_the_second_sheet(tmp_path, cover):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as writer:
        pd.DataFrame(cover).to_excel(writer, sheet_name="About", index=False, header=False)
        table().to_excel(writer, sheet_name="Data", index=False)
    with pytest.raises(an.InputError, match="'About' was read, and the workbook also has 'Data'"):
        fit(tmp_path / "book.xlsx")
