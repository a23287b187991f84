"""How a column is read belongs to the fit."""

import numpy as np
import pandas as pd
import pytest
from fit_cases import allow, base, fit, noted, numbers

import anchornet as an
from anchornet.cli import main

DATA = base(120)
HOURS = pd.date_range("2024-03-01", periods=960, freq="h")


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def hourly(stamps):
    noise = np.random.default_rng(0).normal(0, 0.3, len(stamps))
    return pd.DataFrame({"t": stamps, "y": 3 * np.sin(HOURS.hour / 24 * 2 * np.pi) + noise})


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "+05:30", "dateutil/Asia/Tokyo"])
def test_times_are_read_on_the_clock_of_training(zone, tmp_path):
    data = hourly(HOURS.tz_localize(zone))
    fit(data).save(tmp_path / "model")
    model = an.load(tmp_path / "model")
    expected = numbers(model, data)
    assert (expected[:, 0] - data.y).std() < 0.32
    for times in (data.t.dt.tz_localize(None), data.t.dt.tz_convert("America/New_York"), data.t.astype(str)):
        np.testing.assert_allclose(numbers(model, data.assign(t=times)), expected)


def test_a_files_offset_is_its_zone(write):
    data = hourly(HOURS.tz_localize("Asia/Tokyo"))
    model = fit(write(data.to_csv(index=False)))
    np.testing.assert_allclose(numbers(model, data.assign(t=HOURS)), numbers(model, data))


def test_times_that_cannot_be_matched_are_refused(write):
    with pytest.raises(an.InputError, match="had no zone in training"):
        fit(hourly(HOURS)).predict({"t": HOURS.tz_localize("Asia/Tokyo")})
    summer = hourly(HOURS.tz_localize("UTC").tz_convert("Europe/Berlin"))
    with pytest.raises(an.InputError, match="had offsets from UTC in training"):
        fit(write(summer.to_csv(index=False))).predict({"t": HOURS})


@pytest.mark.parametrize("trained", [[False, True], ["FALSE", "TRUE"], [0, 1]], ids=str)
@pytest.mark.parametrize(
    "role",
    [{"formula": "y ~ C(flag)"}, {"formula": "y ~ 1", "varying": ["flag"]}, {"formula": "y ~ 1", "group": "flag"}],
)
def test_truth_values_are_0_and_1(trained, role, write):
    model = fit(DATA.assign(flag=np.array(trained)[(DATA.a > 0) * 1]), **role)
    expected = numbers(model, {"flag": trained})
    for new in ({"flag": [0, 1]}, {"flag": [0.0, 1.0]}, {"flag": [False, True]}, write("flag\n0\n1\n")):
        np.testing.assert_array_equal(numbers(model, new), expected)


def german():
    prices = np.linspace(1_000.5, 400_000.5, 120)
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(np.arange(120) * 7 % 200, "D")
    clean = pd.DataFrame({"price": prices, "day": days, "y": DATA.c + prices / 1e5 + days.dayofyear / 50 - 5})
    return clean, clean.to_csv(sep=";", decimal=",", date_format="%d/%m/%Y", index=False)


@pytest.mark.parametrize("source", ["path", "read", "text"])
def test_the_decimal_mark_and_the_date_order_are_those_of_training(write, tmp_path, source):
    path = write(german()[1])
    data = {"path": path, "read": an.read_table(path)[::-1], "text": pd.read_csv(path, sep=";", dtype=str)}[source]
    fit(data).save(tmp_path / "model")
    model = an.load(tmp_path / "model")
    expected = numbers(model, {"price": 250_000, "day": pd.Timestamp("2023-04-03")})
    for new in (write("price;day\n250.000;03/04/2023\n"), {"price": "250.000", "day": "03/04/2023"}):
        np.testing.assert_array_equal(numbers(model, new), expected)


def test_a_table_that_is_plainly_written_another_way(write):
    clean, text = german()
    model = fit(write(text))
    with pytest.warns(an.FitWarning, match="had (a decimal comma|the day first) in training"):
        found = numbers(model, write(clean.to_csv(date_format="%m/%d/%Y", index=False)))
    np.testing.assert_allclose(found, numbers(model, clean))
    with pytest.raises(an.InputError, match="read with a decimal point"):
        model.predict(an.read_table(write("price,day\n250.000,2023-04-03\n")))


def test_the_command_line_remembers_its_flags(write, tmp_path, capsys):
    path = write("y;price\n" + "".join(f"{y:.0f};{100 + at}.000\n" for at, y in enumerate(DATA.c * 9 + range(120))))
    assert main(["fit", str(path), "y ~ price", "--decimal", ",", "--method", "linear", "--out", f"{tmp_path}/m"]) == 0
    capsys.readouterr()
    assert main(["predict", f"{tmp_path}/m", str(write("price\n150.000\n"))]) == 0
    assert float(capsys.readouterr().out.splitlines()[1].split(",")[0]) == pytest.approx(50, abs=3)


VERSIONS = DATA.assign(version=np.where(DATA.a > 0, "1.1", "1.10"))


@pytest.mark.parametrize("role", [{"formula": "y ~ C(version)"}, {"formula": "y ~ 1", "group": "version"}])
def test_labels_that_spell_one_number_stay_two(role, write):
    for data in (VERSIONS, write(VERSIONS.to_csv(index=False))):
        model = fit(data, **role)
        first, second = model.predict(write("version\n1.1\n1.10\n", "new.csv")).mean()
        assert first - second > 2 and noted(model, "'1.1' and '1.10'")
    with pytest.raises(an.InputError, match=r"1\.1 could be the label"):
        model.predict({"version": [1.1]})
    with pytest.warns(an.FitWarning, match=r"made '1\.1.?' and '1\.1.?' one label"):
        fit(an.read_table(write(VERSIONS.to_csv(index=False))), "y ~ a + C(version)")


def test_classes_that_spell_one_number_stay_two(write):
    data = DATA.assign(y=np.select([DATA.y > 1, DATA.y < -1], ["250.0", "250.00"], "401"))
    for source in (data, write(data.to_csv(index=False))):
        assert fit(source, family="categorical").classes == ["250.0", "250.00", "401"]
    assert an.Classifier(method="linear").fit(data[["a", "b"]], data.y).score(data[["a", "b"]], data.y) > 0.75


@allow("unseen in training")
def test_another_spelling_of_a_text_label_is_unseen():
    model = fit(DATA.assign(code=np.where(DATA.a > 0, "1.1", "2.5")), "y ~ C(code)")
    assert model.predict({"code": ["1.1", "1.10", 1.1]}).extrapolating.tolist() == [False, True, False]


def test_levels_that_differ_only_in_case_are_noted():
    assert noted(fit(DATA.assign(town=["Lyon", "LYON", "Nice"] * 40)), "'LYON' and 'Lyon'")


def test_the_pyarrow_backend_gives_the_same_inputs():
    data = DATA.assign(wait=pd.to_timedelta(DATA.b.abs(), "D"), kind=["NA", "a", "b", None] * 30)
    backed = data.convert_dtypes(dtype_backend="pyarrow")
    np.testing.assert_array_equal(numbers(fit(backed), data), numbers(fit(data), backed))
