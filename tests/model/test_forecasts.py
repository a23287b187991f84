"""Many series, each with its own scale, trend and season, against simulations with a known truth."""

import numpy as np
import pandas as pd
import pytest
from fit_cases import allow, noted

import anchornet as an
from anchornet.cli import main

pytestmark = allow("unseen in training")
MONTHS = pd.date_range("2015-01-01", periods=84, freq="MS")
SEASON = np.array([-1, -2, 0.5, 0, 1, -0.5, 1.5, -1.5, 0, 0.5, -1.5, 3]) / 10


def shops(count, seed, *, shared=True, common=0.0):
    """Of sizes from 10 to 10,000, each with its own growth, and with one season or each with its own."""
    random, steps = np.random.default_rng(seed), np.arange(84)
    season = np.tile(SEASON, (count, 7)) if shared else np.tile(random.normal(0, 0.15, (count, 12)), 7)
    walks = 0.01 * random.normal(size=(count, 84)) + common * random.normal(size=84)
    logs = random.uniform(2.3, 9.2, (count, 1)) + random.normal(0.004, 0.006, (count, 1)) * steps + walks.cumsum(1)
    truth = np.exp(logs + season).ravel()
    table = pd.DataFrame({"shop": np.repeat([f"s{at}" for at in range(count)], 84), "month": np.tile(MONTHS, count)})
    return table.assign(truth=truth, y=truth * random.lognormal(0, 0.03, len(truth)))


def split(table, end="2021"):
    return table[table.month < end], table[table.month >= end]


def panel_fit(table, **options):
    return an.fit("y ~ 1", table, time="month", group="shop", **options)


def relative_miss(fit, rows):
    return np.abs(fit.predict(rows).mean() / rows.truth - 1).mean()


@pytest.fixture(scope="module")
def chain():
    past, future = split(shops(30, 0))
    return panel_fit(past[(past.shop != "s0") & ((past.shop != "s1") | (past.month >= "2020-10"))]), past, future


def test_each_series_has_its_own_size_growth_and_season():
    past, future = split(shops(30, 1, shared=False))
    fit = panel_fit(past)
    assert (
        fit.family in ("lognormal", "sqrt_normal")
        and fit.method == "erm"
        and noted(fit, "nothing for networks to learn")
    )
    assert relative_miss(fit, future) < 0.04
    assert np.mean(np.abs(fit.predict(future).pit(future.y) - 0.5) < 0.4) == pytest.approx(0.8, abs=0.08)


def test_a_series_of_three_rows_borrows_the_season_in_training_and_in_an_update(chain):
    fit, past, future = chain
    assert relative_miss(fit, future[future.shop == "s1"]) < 0.09
    later = fit.update(past[(past.shop == "s0") & (past.month >= "2020-10")])
    assert relative_miss(later, future[future.shop == "s0"]) < 0.09 < relative_miss(fit, future[future.shop == "s0"])
    assert "s0" in set(later.forecast(1).shop)


def test_the_summary_and_the_backtest_show_the_seasonal_naive_forecast(chain):
    fit, past, _ = chain
    own, naive = (
        next(line for line in fit.summary().splitlines() if line.startswith(name)) for name in ("this", "seas")
    )
    assert "MASE" in fit.summary() and float(own.split()[-1]) < 0.7 * float(naive.split()[-1])
    some = past[past.shop < "s13"]
    test = an.backtest(fit, some, horizon="1 year", origins=1)
    by_shop = some.pivot(index="month", columns="shop", values="y")
    scale = (by_shop[:60].diff(12)).abs().mean()
    expected = (by_shop.diff(12)[60:].abs() / scale).to_numpy().mean()
    assert test.table.loc[("seasonal naive", "all"), "mase"] == pytest.approx(expected)
    assert test.table.loc[("erm", "all"), "mase"] == pytest.approx(
        (np.abs(test.rows.y - test.rows["median"]) / scale[test.rows.series].to_numpy()).mean()
    )
    assert test.rows.naive.sum() == pytest.approx(by_shop[48:60].to_numpy().sum()) and len(test.rows) == 12 * 5


@pytest.mark.slow
@pytest.mark.parametrize("period", [1, 7])
def test_where_the_naive_forecast_is_the_best_there_is_the_fit_is_as_good(period):
    y = np.random.default_rng(period).normal(size=(420 // period, period)).cumsum(0).ravel()
    table = pd.DataFrame({"day": pd.date_range("2022-01-01", periods=420), "y": y - y.mean()})
    fit = an.fit("y ~ 1", table, time="day")
    mase = an.backtest(fit, table, horizon="7D", origins=8).table.xs("all", level="horizon").mase
    assert mase["erm"] < 1.08 * mase["seasonal naive"]


@pytest.mark.slow
def test_totals_over_series_and_over_time_cover():
    hits = []
    for seed in range(30):
        past, future = split(shops(12, seed, shared=seed % 2, common=0.008))
        draws = (
            panel_fit(past).sample(future, 400, seed=0)
            / future.truth.groupby(future.shop).transform("first").to_numpy()
        )
        actual = future.y / future.truth.groupby(future.shop).transform("first")
        for key in (future.shop, future.month):
            ends = pd.DataFrame(draws.T).groupby(key.to_numpy()).sum().quantile([0.05, 0.95], axis=1).to_numpy()
            hits.append(actual.groupby(key).sum().between(*ends).mean())
    np.testing.assert_allclose(np.reshape(hits, (-1, 2)).mean(0), 0.9, atol=0.07)


def test_growth_by_a_factor_keeps_its_season():
    truth = 100 * np.exp(0.03 * np.arange(84) + 2 * np.tile(SEASON, 7))
    table = pd.DataFrame(
        {"month": MONTHS, "truth": truth, "y": truth * np.random.default_rng(0).lognormal(0, 0.03, 84)}
    )
    past, future = split(table)
    assert relative_miss(an.fit("y ~ 1", past, time="month"), future) < 0.04


@allow("left its course")
@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ x"])
def test_a_passing_collapse_is_not_learnt_as_a_season(formula):
    random, truth = np.random.default_rng(0), 100 + 40 * np.tile(SEASON, 7)
    table = pd.DataFrame({"month": MONTHS, "x": random.normal(size=84), "y": truth + random.normal(0, 1.5, 84)})
    table.loc[51:53, "y"] -= 60
    found = an.fit(formula, table[:72], time="month").predict(table[72:])
    assert np.abs(found.mean() - truth[72:]).max() < 4
    lower, upper = found.interval(0.8)
    assert (upper - lower).max() < 60  # the depth of the collapse


def test_a_falling_series_stays_above_zero():
    truth = 3 + 15 * np.logaddexp(0, (190 - 0.5 * np.arange(480)) / 15)
    table = pd.DataFrame(
        {"day": pd.date_range("2022-01-01", periods=480), "y": np.random.default_rng(1).poisson(truth)}
    )
    lower, upper = an.fit("y ~ 1", table[:360], time="day").predict(table[360:]).interval()
    assert lower.min() >= 0 and table.y[360:].between(lower, upper).mean() > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("family", ["auto", "negative_binomial", "tweedie"])
def test_products_that_never_sold_or_have_stopped(family):
    rates = np.r_[0, 0, 0, np.linspace(0.2, 3, 6), 20][:, None] * np.ones(42)
    rates[-1, 26:] = 0
    table = pd.DataFrame({"shop": np.arange(10).repeat(42), "month": np.tile(MONTHS[:42], 10), "rate": rates.ravel()})
    past, future = split(table.assign(y=np.random.default_rng(0).poisson(table.rate)), "2018")
    means = panel_fit(past, family=family).predict(future).mean().reshape(10, 6).mean(1)
    assert (
        means[:3].max() < 0.15 and means[-1] < 1.5 and means[3:-1].sum() == pytest.approx(rates[3:-1, 0].sum(), rel=0.3)
    )


@pytest.mark.slow
@pytest.mark.parametrize("counts", [True, False])
def test_a_closed_day_has_no_sales(counts):
    random, day = np.random.default_rng(0), pd.date_range("2023-01-02", periods=210)
    sales = random.poisson(30, 210) if counts else random.gamma(20, 15, 210)
    fit = an.fit("y ~ 1", pd.DataFrame({"day": day, "y": sales * (day.weekday < 6)}), time="day")
    week = fit.forecast(7)
    assert week["upper"][6] <= 0.04 * sales.mean() and week["mean"][6] < 0.05 * sales.mean()
    np.testing.assert_allclose(week["mean"][:6], sales.mean(), rtol=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "value"), [("normal", 0.0), ("normal", -3.0), ("auto", 0.0), ("auto", 7.5)])
def test_a_series_that_never_moves_goes_on_so(family, value):
    past, future = split(shops(8, 2))
    fit = panel_fit(past.assign(y=past.y.where(past.shop != "s3", value)), family=family)
    np.testing.assert_allclose(fit.predict(future[future.shop == "s3"]).mean(), value, atol=0.5)
    assert relative_miss(fit, future[future.shop != "s3"]) < 0.07


def test_numbers_may_count_a_season():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"t": np.arange(84), "y": 30 * np.tile(SEASON, 7) + 0.3 * random.normal(size=84).cumsum()})
    found = an.fit("y ~ 1", table[:72], time="t").forecast(12)
    assert found.t.tolist() == [*range(72, 84)] and np.std(found["mean"] - 30 * SEASON) < 0.4
    assert an.fit("y ~ 1", table.assign(y=random.normal(size=84).cumsum()), time="t").drift.season_sd.item() == 0


def test_a_forecast_has_every_series_next_rows(chain, tmp_path, capsys):
    fit, _, future = chain
    found = fit.forecast("1 year", level=0.8, quantiles=[0.5])
    assert list(found) == ["shop", "month", "mean", "sd", "lower", "upper", "q_0.5"] and len(found) == 29 * 12
    pd.testing.assert_frame_equal(found.iloc[:, :6], fit.forecast(12, level=0.8))
    both = future.merge(found)
    assert len(both) == len(found) and both.upper.tolist() == pytest.approx(fit.predict(both).interval(0.8)[1])
    assert fit.sample(found, 3).shape == (3, len(found))
    assert fit.update(future[future.month < "2021-03"]).forecast(1).month.unique() == [pd.Timestamp("2021-03-01")]
    fit.save(tmp_path / "model")
    assert main(["forecast", str(tmp_path / "model"), "--horizon", "4quarters", "--out", str(tmp_path / "f.csv")]) == 0
    assert pd.read_csv(tmp_path / "f.csv")["mean"].tolist() == pytest.approx(found["mean"].tolist())
    assert main(["forecast", str(tmp_path / "model"), "--horizon", "0"]) == 2 and "horizon" in capsys.readouterr().err


def test_a_forecast_asks_for_its_columns_and_matches_them():
    random, day = np.random.default_rng(0), pd.bdate_range("2024-01-01", periods=63)
    table = pd.DataFrame(
        {"day": np.tile(day, 3), "shop": np.repeat([7, 8, 9], 63), "price": np.tile(random.random(63), 3)}
    )
    table["y"] = table.shop - 20 * table.price + random.normal(size=189)
    fit = an.fit("y ~ price", table[table.day < day[60]], time="day", group="shop", method="linear")
    with pytest.raises(an.InputError, match=r"needs 'price' from 2024-03-25.* to 2024-03-27"):
        fit.forecast(3)
    by_day = fit.forecast(3, columns=table[["day", "price"]].assign(day=table.day.dt.strftime("%Y-%m-%d")))
    np.testing.assert_allclose(by_day["mean"], fit.predict(table[table.day >= day[60]]).mean())
    assert fit.forecast(6, columns={"price": 0.5}).day.iloc[-1] == pd.Timestamp("2024-04-01")  # over a weekend
    assert len(fit.forecast("1 week", columns={"price": 0.5})) == 15
    for columns, message in ((table, "no row for shop 7, day 2024-03-28"), (table[["shop", "price"]], "several rows")):
        with pytest.raises(an.InputError, match=message):
            fit.forecast(4, columns=columns)
    for horizon in (0, 2.5, "soon", "12", True, 10**9, "999 years"):
        with pytest.raises(an.InputError, match="horizon"):
            fit.forecast(horizon)


def test_only_even_times_can_be_forecast():
    table = pd.DataFrame({"t": np.random.default_rng(0).random(40), "y": np.random.default_rng(1).normal(size=40)})
    for time, message in (("t", "no even step"), (False, "Only a fit with time=")):
        with pytest.raises(an.InputError, match=message):
            an.fit("y ~ 1", table, time=time, method="linear").forecast(3)


def test_holidays_are_a_term_of_the_formula(tmp_path):
    day, random = pd.date_range("2019-01-01", "2023-12-31"), np.random.default_rng(0)
    thanksgiving = (day.month == 11) & (day.weekday == 3) & (day.day >= 22) & (day.day <= 28)
    table = pd.DataFrame({"day": day, "y": random.normal(size=len(day)) - 12 * thanksgiving})
    an.fit('y ~ holidays(day, "US")', table[day < "2023"], time="day", method="linear").save(tmp_path / "model")
    fit = an.load(tmp_path / "model")
    found = fit.forecast("1 year").set_index("day")["mean"]
    assert found.idxmin() == pd.Timestamp("2023-11-23") and found.min() == pytest.approx(-12, abs=2)
    effects = fit.effects(table[:400], draws=20)
    assert "Thanksgiving" in effects.contrast[effects.effect.idxmin()]
    for formula, rows, message in (
        ("y ~ holidays(day, 'XX')", table, "no calendar of holidays for 'XX'"),
        ("y ~ holidays(day)", table, "a column of dates and a country"),
        ("y ~ holidays(x, 'DE', 'BY')", table.assign(x=table.y), "needs a column of dates"),
        ("y ~ holidays(day, 'US')", table[::7], "rows of single days"),
    ):
        with pytest.raises(an.InputError, match=message):
            an.fit(formula, rows, time="day", method="linear")


@pytest.mark.slow
@pytest.mark.parametrize("change", ["noise", "jumps", "none"])
def test_after_updates_intervals_cover_in_the_long_run_whatever_happens(change):
    random, t = np.random.default_rng(0), np.arange(500)
    later = {"noise": 4 * random.normal(size=500), "jumps": 30.0 * (-1) ** (t // 3), "none": 0 * t}[change]
    table = pd.DataFrame(
        {"t": t, "y": 0.1 * random.normal(size=500).cumsum() + random.normal(size=500) + later * (t >= 100)}
    )
    fit = first = an.fit("y ~ 1", table[:100], time="t")
    held = []
    for at in range(100, 160):
        held.append(table.y[at : at + 1].between(*fit.predict(table[at : at + 1]).interval(0.9)).item())
        fit = fit.update(table[at : at + 1])
    assert not first.guarantees and f"60 so far they held {np.mean(held):.1%}" in fit.guarantees["coverage"]["claim"]
    np.testing.assert_allclose(fit.forecast(2).upper, first.update(table[100:160]).forecast(2).upper)
    last = fit.update(table[160:])
    share = float(last.summary().partition("they held ")[2].partition("%")[0]) / 100
    assert last.guarantees["coverage"]["status"] == "proved" and 0.9 - 32 / 400 <= share < 0.92


def test_the_year_stays_where_only_single_dates_stand_out():
    day, random = pd.date_range("2012-01-01", "2023-12-31"), np.random.default_rng(0)
    dates = day.strftime("%m%d")
    table = pd.DataFrame({"day": day, "x": random.normal(size=len(day))})
    for size, kept in ((0, False), (4, True)):
        table["y"] = table.x + (day.weekday > 4) + size * (1.0 * (dates == "0704") - (dates == "0706"))
        table["y"] += 0.5 * random.normal(size=len(day))
        fit = an.fit("y ~ x", table, time="day", family="normal", method=an.ERM(members=3, steps=20))
        assert kept != any("year's cycle" in note for note in fit.notes)


def test_intervals_widen_in_a_restless_spell():
    def width(spell):
        random = np.random.default_rng(0)
        steps = random.normal(size=(40, 120))
        steps[:, -14:] += spell * random.choice([-1, 1], (40, 1))
        table = pd.DataFrame({"t": np.tile(np.arange(120), 40), "shop": np.arange(40).repeat(120)})
        fit = an.fit("y ~ 1", table.assign(y=steps.cumsum(1).ravel()), time="t", group="shop", family="normal")
        return fit.forecast(8).query("t == 127").sd.median()

    assert width(0) == pytest.approx(8**0.5, rel=0.2)
    assert width(1.5) > 1.8 * 8**0.5
