"""A stretch in which a series left its course once is left out, and nothing else is."""

import numpy as np
import pandas as pd
import pytest

import anchornet as an

STEPS = {"MS": (12, 132), "W": (52.18, 260), "D": (365.25, 1_400)}


def series(frequency, factor, seed=0):
    """`factor` is a function of the years since a point 2.3 years before the end."""
    (year, count), random = STEPS[frequency], np.random.default_rng(seed)
    years = np.arange(count) / year
    table = pd.DataFrame({"date": pd.date_range("2012", periods=count, freq=frequency), "x": random.normal(size=count)})
    table["since"] = years - years[-1] + 2.3
    table["truth"] = (100 + 20 * np.sin(2 * np.pi * years) + 3 * table.x) * factor(table.since)
    return table.assign(y=table.truth + random.normal(0, 1.5, count))


def box(since):
    return 1 - 0.7 * since.between(0, 0.25)


def recovery(since):
    return 1 - 0.8 * (since >= 0) * np.exp(-5 * since.clip(0))


@pytest.mark.slow
@pytest.mark.parametrize(("frequency", "factor"), [("MS", box), ("W", box), ("D", box), ("W", recovery)])
def test_forecasts_are_as_if_it_had_not_happened(frequency, factor):
    table = series(frequency, factor)
    past, future = table[table.since < 1.3], table[table.since >= 1.3]
    with pytest.warns(an.FitWarning, match="left its course and came back"):
        found = an.fit("y ~ x", past, time="date").predict(future)
    lower, upper = found.interval(0.8)
    assert np.abs(found.mean() - future.truth).max() < 7 and (upper - lower).mean() < 20


def test_the_warning_names_the_dates_and_the_rows_of_all_series():
    parts = [series("MS", box, seed).assign(shop=f"shop {seed}") for seed in range(4)]
    with pytest.warns(an.FitWarning, match="From 2020-09-01 to 2020-11-01, 'y' left .* Those 12 rows"):
        an.fit("y ~ 1", pd.concat(parts), time="date", group="shop")


@pytest.mark.slow
@pytest.mark.parametrize(
    "factor",
    [
        pytest.param(lambda since: 1 - 0.6 * (since >= 0), id="a step"),
        pytest.param(lambda since: 1 - 0.6 * (since >= 2.1), id="not over yet"),
        pytest.param(lambda since: 1 + 2.0 * (since % 1 < 0.05), id="every year"),
        pytest.param(lambda since: 1 + 2.0 * (since % 0.73 < 0.05), id="often"),
    ],
)
def test_what_lasts_or_recurs_stays(factor):
    summary = an.fit("y ~ x", series("W", factor), time="date", method="linear").summary()
    assert "260 rows" in str(summary)


def test_a_column_that_marks_it_keeps_its_rows_and_gets_its_effect():
    table = series("W", lambda since: 1).assign(shut=lambda own: own.since.between(0, 0.25).astype(int))
    fit = an.fit("y ~ x + shut", table.assign(y=table.y - 60 * table.shut), time="date", method="linear")
    shut, opened = (fit.predict(table[-1:].assign(shut=own)).mean()[0] for own in (1, 0))
    assert shut - opened == pytest.approx(-60, abs=5)
