"""Times as people write them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anchornet as an
from anchornet.data import periods
from anchornet.features.clock import Clock
from anchornet.spec.formula import column

SPELLINGS = {
    "M": ["%Y-%m", "%b %Y", "%B %Y", "%Y/%m", "%m/%Y", "%YM%m", "%Y %b", "%b-%Y", "%Y%m", "%Y%m%d"],
    "Q": ["%YQ%q", "%Y-Q%q", "Q%q %Y", "%Y q%q", "%Y%q"],
    "W": ["%G-W%V", "%GW%V", "%G-W%V-1", "%G%V"],
    "D": ["%Y%m%d"],
}


def written(step, form):
    spans = pd.period_range("2019-11-04", periods=62, freq=step)
    return spans.start_time, (spans if step == "Q" else spans.start_time).strftime(form)


def clock_of(times):
    return Clock.learn(column("t"), pd.DataFrame({"t": times}))


@pytest.mark.parametrize(("step", "form"), [(step, form) for step, forms in SPELLINGS.items() for form in forms])
def test_each_spelling_gives_the_clock_of_its_dates(step, form):
    dates, texts = written(step, form)
    assert clock_of(texts) == clock_of(dates)
    if texts[0].isdigit():
        assert clock_of(texts.astype(int)) == clock_of(texts.astype(float)) == clock_of(dates)


@pytest.mark.parametrize(("step", "form"), [("M", "%Y%m"), ("W", "%G%V"), ("Q", "%YQ%q"), ("M", None)])
def test_a_file_of_periods_forecasts_as_dates_do(step, form, tmp_path):
    dates, texts = written(step, form or "%Y-%m")
    y = np.random.default_rng(0).normal(size=62).cumsum() + 3 * (dates.month == 1)
    table = pd.DataFrame({"t": texts if form else dates.to_period(step), "y": y})
    table[:60].to_csv(tmp_path / "past.csv", index=False)
    table[60:].to_csv(tmp_path / "future.csv", index=False)
    an.fit("y ~ .", tmp_path / "past.csv" if form else table[:60], time="t").save(tmp_path / "model")
    expected, fit = an.fit("y ~ 1", table.assign(t=dates)[:60], time="t").forecast(2), an.load(tmp_path / "model")
    for rows in (tmp_path / "future.csv", table[60:], expected):
        np.testing.assert_allclose(fit.predict(rows).mean(), expected["mean"])
    assert expected.t.tolist() == dates[60:].tolist()


def test_counters_and_labels_stay_what_they_are():
    for values in (np.arange(1990, 2020), 200001 + np.arange(12), 200001 + np.arange(150), 20230101 + np.arange(60)):
        assert not clock_of(values).date
    table = pd.DataFrame(
        {"season": ["2009-10", "2010-11", "2011-12", "2012-13"] * 9, "y": np.arange(36) % 4 + np.sin(range(36))}
    )
    assert len(an.fit("y ~ season", table, method="linear").coefficients.loc["mean"]) == 4
    with pytest.raises(an.InputError, match="should hold dates, but has '2021-13' in row 13"):
        clock_of([f"2021-{month:02}" for month in range(1, 14)])


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.dates(pd.Timestamp("1700-01-01").date(), pd.Timestamp("2190-01-01").date()))
def test_iso_weeks_start_where_pandas_says(day):
    monday = pd.Timestamp(day).to_period("W").start_time
    assert periods.first_day(day.strftime("%G-W%V")) == monday.date().isoformat()


@pytest.mark.parametrize("frequency", ["MS", "ME", "BMS", "QS", "QE", "QS-FEB", "YS", "YE"])
def test_months_are_evenly_spaced_and_any_date_within_a_step_stands_for_it(frequency):
    dates = pd.date_range("1995-01-01", periods=25, freq=frequency)
    clock = clock_of(dates)
    np.testing.assert_allclose(np.diff(clock.encode(pd.DataFrame({"t": dates}))), 1 / 24)
    inside = dates[:-1] + (dates[1:] - dates[:-1]) / 2
    expected = dates[1:] if frequency.endswith("E") else dates[:-1]
    np.testing.assert_allclose(*(clock.read(pd.DataFrame({"t": own})) for own in (inside, expected)))


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2020-01-31", periods=40, freq="ME"),
        pd.date_range("2020-01-15", periods=40, freq=pd.DateOffset(months=3)),
        pd.date_range("2021-02-20", periods=40, freq="D", tz="Europe/Paris"),
        pd.date_range("2021-03-26 14:00", periods=40, freq="h", tz="Europe/Paris"),
        pd.date_range("2021-03-01 09:00", periods=123, freq="bh"),
        pd.Index(2010 + np.arange(40) / 4),
    ],
    ids=["month ends", "quarters", "days in a zone", "hours in a zone", "working hours", "decimal years"],
)
def test_a_forecast_goes_on_as_the_times_did(times):
    table = pd.DataFrame({"t": times[:-6], "y": np.random.default_rng(0).normal(size=len(times) - 6)})
    assert an.fit("y ~ 1", table, time="t", method="linear", family="normal").forecast(6).t.tolist() == [*times[-6:]]
