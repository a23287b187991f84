"""Rows in time order, as a user meets them."""

import warnings

import numpy as np
import pandas as pd
import pytest
from fit_cases import QUICK, allow, base, noted, numbers
from simulations import drifting

import anchornet as an
from anchornet.families import FAMILIES

pytestmark = allow("unseen in training")


def dated(table, frequency="D", zone=None):
    dates = pd.date_range("2021-01-04", periods=table.t.max() + 1, freq=frequency, tz=zone)
    return table.assign(t=dates[table.t])


def forecaster(table, formula="y ~ x", method="linear", **options):
    return an.fit(formula, table, time="t", method=QUICK[method], **options)


@pytest.fixture(scope="module")
def single():
    table = drifting(700, 0)
    return forecaster(table[:600], constant=["scale"]), table


def test_intervals_widen_with_the_horizon_and_draws_share_the_drift(single):
    fit, table = single
    future = table[600:].assign(x=0.0)
    predictive, draws = fit.predict(future), fit.sample(future, 4_000, seed=0)
    assert (np.diff(predictive.std()) > 0).all() and predictive.std()[-1] > 1.4 * predictive.std()[0]
    np.testing.assert_allclose(draws.std(0), predictive.std(), rtol=0.06)
    np.testing.assert_allclose(draws.mean(0), predictive.mean(), atol=0.1)
    assert draws[:, -7:].sum(1).std() > 2 * np.linalg.norm(predictive.std()[-7:])
    assert not predictive.extrapolating.any()
    np.testing.assert_allclose(fit.components(future).sum(axis=1), predictive.mean(), atol=1e-8)
    np.testing.assert_allclose(fit.predict(future[50:51]).std(), predictive.std()[50], rtol=1e-9)


def test_given_rows_do_nearly_what_a_refit_would(single):
    fit, table = single
    ours, refit = fit.predict(table[690:], given=table[600:690]), forecaster(table[:690]).predict(table[690:])
    np.testing.assert_allclose(ours.mean(), refit.mean(), atol=0.15)
    np.testing.assert_allclose(ours.std(), refit.std(), rtol=0.1)
    assert ours.std()[0] < 0.7 * fit.predict(table[690:]).std()[0]
    np.testing.assert_allclose(fit.predict(table[690:], given=table[:690]).std(), ours.std())  # the past counts once
    np.testing.assert_allclose(
        fit.sample(table[690:], 3_000, given=table[600:690], seed=0).std(0), ours.std(), rtol=0.06
    )


def test_a_gap_is_bridged_and_the_time_before_the_table_is_less_certain():
    table = drifting(500, 1, passing=0.0, walk=0.3)
    fit = forecaster(table[~table.t.between(200, 299) & (table.t > 50)])
    sds = fit.predict(table.assign(x=0.0)).std()
    assert sds[250] > 1.5 * sds[201] > 1.5 * sds[150] and sds[298] == pytest.approx(sds[201], rel=0.1)
    assert sds[0] > 2 * sds[50] > 2 * sds[150]


def test_the_dot_keeps_a_price_that_only_rises_and_drops_what_counts_the_time():
    random, date = np.random.default_rng(0), pd.Series(pd.date_range("2021-10-01", periods=700))
    price = 10 + (random.uniform(0.2, 1.5, 700) * (random.random(700) < 0.02)).cumsum()
    table = pd.DataFrame({"t": date, "price": price, "y": 200 - 8 * price + random.normal(0, 2, 700)})
    clocks = {
        "year": date.dt.year,
        "month": 100 * date.dt.year + date.dt.month,
        "worked": (date.dt.weekday < 5).cumsum(),
    }
    fit = forecaster(table.assign(**clocks), "y ~ .")
    assert fit.formula == "y ~ price" and fit.coefficients.estimate["mean", "price"] == pytest.approx(-8, abs=0.7)


def test_a_steady_rise_is_carried_on_and_not_credited_to_a_column_that_rises_too():
    table = drifting(500, 2, walk=0.02, passing=0.2).assign(y=lambda rows: rows.y + 0.05 * rows.t)
    table = table.assign(year=table.t // 50, price=0.02 * table.t + np.random.default_rng(0).normal(size=500))
    fit = forecaster(table[:450].drop(columns=["g", "drift"]), "y ~ .")
    assert fit.formula == "y ~ x + price" and noted(fit, "'year' only counts the time")
    assert abs(fit.coefficients.estimate["mean", "price"]) < 0.1
    assert np.mean(np.abs(fit.predict(table[450:]).pit(table.y[450:]) - 0.5) < 0.45) > 0.85
    assert np.diff(fit.predict(table.iloc[[460, 499]].assign(x=0.0, price=9.0)).mean()) > 1


@pytest.mark.parametrize("method", ["linear", "erm"])
def test_the_calendar_is_learnt(method):
    table = dated(drifting(24 * 40, 3, walk=0.02, passing=0.2), "h")
    calendar = 2.0 * (table.t.dt.day_of_week >= 5) + 1.5 * np.sin(table.t.dt.hour * np.pi / 6)
    table["y"] += calendar
    options = {"method": an.ERM(members=3, steps=200) if method == "erm" else method}
    fit = an.fit("y ~ x + t", table[:-168], time="t", family="normal", **options)
    assert np.std(fit.predict(table[-168:].assign(x=0.0)).mean() - calendar[-168:]) < 0.25
    assert fit.formula == "y ~ x" and fit.effects(table, draws=10).column.tolist() == ["x"]


@pytest.mark.parametrize("acts", ["not at all", "under a strong drift", "on the spread", "on a slope"])
def test_the_calendar_is_left_out_only_where_it_tells_nothing(acts):
    table = dated(drifting(700, 1, walk=2.0 if "drift" in acts else 0.0, passing=0.0))
    sunday, noise = table.t.dt.day_of_week == 6, table.y - table.x - table.drift
    changes = {"under a strong drift": 1.0, "on the spread": 4 * noise, "on a slope": -2 * table.x}
    table["y"] += sunday * changes.get(acts, 0.0)
    fit = an.fit("y ~ x", table, time="t", family="normal", method=an.ERM(members=3))
    assert noted(fit, "The calendar of 't' was left out") == (acts == "not at all")
    assert np.isfinite(numbers(fit, table)).all()


def test_a_weekday_may_change_what_it_does():
    table = dated(drifting(700, 4, walk=0.0, passing=0.0))
    table["y"] += np.linspace(0, 4, 700) * (table.t.dt.day_of_week == 6)
    fit, week = an.fit("y ~ x", table, time="t", family="normal", method=an.ERM(members=3)), table[-7:].assign(x=0.0)
    soon, far = (np.diff(fit.predict(week.assign(t=week.t + pd.Timedelta(weeks=n))).mean())[-1] for n in (2, 200))
    assert 3 < soon < 4.5 and far == pytest.approx(soon, abs=0.01)


def test_time_zones_files_and_the_order_of_rows_change_nothing(tmp_path):
    """The clocks go forward within these hours."""
    table = dated(drifting(400, 5)).assign(t=pd.date_range("2021-03-20", periods=400, freq="h", tz="Europe/Paris"))
    fit, future = forecaster(table[:380]), table[380:]
    np.testing.assert_allclose(np.diff(fit._model.encoder.clock.encode(table)), 1 / 379)
    future.assign(t=future.t.dt.tz_convert("Asia/Tokyo")).to_csv(tmp_path / "future.csv")
    fit.save(tmp_path / "model")
    np.testing.assert_allclose(numbers(an.load(tmp_path / "model"), tmp_path / "future.csv"), numbers(fit, future))
    np.testing.assert_allclose(
        numbers(forecaster(table[:380].sample(frac=1, random_state=0)), future), numbers(fit, future)
    )
    assert an.load(tmp_path / "model").summary(details=True) == fit.summary(
        details=True
    ) and "drifts along 't'" in fit.summary(details=True)


@allow("taken as one series")
def test_several_rows_at_a_time_and_uneven_times():
    table = drifting(300, 6, groups=4).assign(y=lambda rows: rows.y - rows.groupby("g").drift.transform("first"))
    table = table.sample(frac=0.5, random_state=0)
    fit = forecaster(table, constant=["scale"])
    assert fit.parameters(table).scale.mean() == pytest.approx(0.5, rel=0.12)
    assert fit.drift.passing_sd.iloc[0] == pytest.approx(0.6, rel=0.3)


@pytest.fixture(scope="module")
def panel():
    table = drifting(130, 7, walk=0.05, passing=0.3, groups=12, own=0.2)
    return forecaster(table[(table.t < 100) & (table.g < 11)], group="g"), table


def test_each_series_goes_on_from_where_it_stands(panel):
    fit, table = panel
    soon = table[(table.t == 100) & (table.g < 11)]
    assert np.std(fit.predict(soon).mean() - soon.x - soon.drift) < 0.45 < soon.drift.std() / 2
    draws = fit.sample(table[table.g.isin([0, 1]) & (table.t >= 128)], 3_000, seed=0)
    same, other = np.corrcoef(draws.T)[0, 1:3]
    assert same > 0.6 > 0.45 > other > 0


def test_one_series_latest_rows_move_that_series(panel):
    fit, table = panel
    given, last = table[table.t.between(100, 128)].assign(y=lambda rows: rows.y + 5), table[table.t == 129]
    before = fit.predict(last)
    for group in (0, 11):  # a known series, and a new one
        after = fit.predict(last, given=given[given.g == group])
        assert after.mean()[group] == pytest.approx(last.eval("x + drift + 5").iloc[group], abs=1.0)
        assert after.std()[group] < 0.75 * before.std()[group]
        assert np.abs(after.mean() - before.mean())[1:11].max() < 2
    assert before.std()[11] > before.std()[:11].max()


def responses(family, signal):
    kind, random = FAMILIES[family], np.random.default_rng(0)
    noisy = signal + 0.4 * random.normal(size=len(signal))
    if kind.needs_trials:
        return random.binomial(8, 1 / (1 + np.exp(-signal)))
    if kind.kind in ("label", "ordinal"):
        return np.digitize(2 * signal + random.logistic(size=len(signal)), [0] if family == "bernoulli" else [-1, 1])
    if kind.kind == "count":
        return random.poisson(np.exp(1 + noisy))
    if kind.kind == "mixed":
        return np.minimum(np.exp(noisy) * (noisy > -0.9) / 3, kind.bounds[1])
    return 1 / (1 + np.exp(-noisy)) if kind.bounds[1] == 1 else np.exp(noisy) if kind().never_negative else noisy


@allow("taken as one series")
@pytest.mark.parametrize(("at", "family"), list(enumerate(FAMILIES)))
@pytest.mark.slow
@allow("'hurdle_gamma' probably does not suit")  # whose chance of a zero does not drift
def test_every_family_follows_a_drift(at, family):
    """Each family meets one of the three methods, and every fourth has groups."""
    table = drifting(360, 8, walk=0.0, passing=0.0).assign(n=8, g=lambda rows: rows.t % 3, t=lambda rows: rows.t // 3)
    table["y"] = responses(family, 0.3 * table.x + 1.2 * np.sin(table.t * np.pi / 47))
    options = {"family": family, "trials": "n" if FAMILIES[family].needs_trials else None}
    options |= {"method": QUICK[("linear", "erm", "spline")[at % 3]], "group": None if at % 4 else "g"}
    timed = an.fit("y ~ x", table[:345], time="t", **options)
    with warnings.catch_warnings(action="ignore", category=an.FitWarning):
        plain = an.fit("y ~ x", table[:345], **options)
    ours, theirs = (fit.predict(table[345:]).log_prob(table.y[345:]).mean() for fit in (timed, plain))
    assert ours > theirs + 0.1
    assert timed.sample(table[345:], 3).shape == (3, 15)


def test_censoring_slopes_weights_and_offsets_go_with_time():
    table, random = drifting(400, 9, walk=0.1, passing=0.0), np.random.default_rng(0)
    table = table.assign(dose=random.integers(2, size=400), w=random.integers(1, 3, 400), o=random.normal(size=400))
    life, end = np.exp(table.y + 0.5 * table.dose + table.o), np.exp(table.drift + 1.5)
    table = table.assign(y=np.minimum(life, end), event=life < end)
    fit = forecaster(table, family="lognormal", varying=["dose"], weights="w", offset="o", event="event")
    assert fit.parameters(table).slope_dose.mean() == pytest.approx(0.5, abs=0.12)
    assert fit.components(table).reference.corr(table.drift) > 0.85


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"t": lambda rows: rows.t.where(rows.t != 7)}, {}, "missing value in row 8, where it needs a time"),
        ({"t": lambda rows: "week " + rows.t.astype(str)}, {}, "takes dates or numbers"),
        ({"t": lambda rows: rows.t // 20}, {}, "at least 10 different times"),
        ({}, {"time": ["t"]}, "takes the name of a column"),
        ({}, {"validation": drifting(5, 0)}, "In the validation rows: 5 have a response"),
        ({}, {"validation": drifting(20, 0).drop(columns="x")}, "In the validation rows: There is no column 'x'"),
    ],
)
def test_refusals(change, options, message):
    with pytest.raises(an.InputError, match=message):
        an.fit("y ~ x", drifting(100, 0).assign(**change), **{"time": "t", "method": "linear", **options})


def test_no_risk_bound_is_claimed(single):
    with pytest.raises(an.InputError, match="none is proved for a fit with time="):
        an.certify_risk(*single)
    with pytest.raises(an.InputError, match="Only a fit with time="):
        _ = an.fit("y ~ a", base(), method="linear").drift


def test_errors_that_run_on_along_a_date_get_a_warning_that_names_the_argument():
    table = dated(drifting(300, 10))
    for rows in (table, table.assign(t=table.t.astype(str))):
        with pytest.warns(an.FitWarning, match="neighbouring rows along 't'.*fit with time='t'"):
            an.fit("y ~ x", rows, method="linear")
    for t in (table.t.sample(frac=1, random_state=0).array, table.t[0]):  # ties are not sorted by y
        assert not an.fit("y ~ x", table.assign(t=t), family="normal", method="linear").notes


def test_validation_rows_stop_and_calibrate_but_do_not_train(tmp_path):
    table, method = base(600), an.ERM(members=6, steps=100)
    noisy = table[400:].assign(y=lambda rows: rows.y + np.random.default_rng(1).normal(size=200))
    noisy.to_csv(tmp_path / "noisy.csv")
    plain, wide = (
        an.fit("y ~ .", table[:400], validation=own, method=method) for own in (table[400:], tmp_path / "noisy.csv")
    )
    assert plain.predict(table).std().mean() == pytest.approx(0.5, rel=0.15)
    assert wide.predict(table).std().mean() == pytest.approx(np.hypot(0.5, 1), rel=0.15)
    assert "400 rows" in wide.summary() and "200 rows held out" in wide.summary()
    beyond = table[400:].assign(c=9.0, y=lambda rows: rows.y + 3)
    fit = an.fit("y ~ .", table[:400], validation=beyond, family="normal", method=method)
    assert (beyond.y - fit.predict(beyond).mean()).mean() > 2


@pytest.mark.parametrize("method", ["linear", "erm"])
def test_forecasts_start_from_the_last_validation_row(method):
    table = drifting(240, 11, groups=3, own=0.1)
    train, later = table[(table.t < 180) & (table.g < 2)], table[table.t.between(180, 238)]
    fit, last = forecaster(train, method=method, group="g", validation=later), table[table.t == 239]
    assert not fit.predict(last).extrapolating.any() and fit.predict(last).std().max() < 0.95
    np.testing.assert_allclose(fit.predict(last).mean(), last.x + last.drift, atol=1.0)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["erm", "linear"])
def test_without_a_drift_time_costs_under_two_percent(method):
    scores = np.zeros(2)
    for table in (dated(drifting(1_300, seed, walk=0.0, passing=0.0)) for seed in range(4)):
        fits = (an.fit("y ~ x", table[:1_000], time=time, method=method) for time in ("t", None))
        scores += [fit.predict(table[1_000:]).crps(table.y[1_000:]).mean() for fit in fits]
    assert scores[0] < 1.02 * scores[1]


@pytest.mark.slow
def test_forecasts_and_totals_cover_on_simulated_drift():
    hits = []
    for table in (drifting(440, seed) for seed in range(60)):
        fit, future = forecaster(table[:400]), table[400:]
        covered = np.abs(fit.predict(future).pit(future.y) - 0.5) < 0.45
        low, high = np.quantile(fit.sample(future, 500, seed=0).sum(1), [0.05, 0.95])
        hits.append([covered[:10].mean(), covered[-10:].mean(), low < future.y.sum() < high])
    np.testing.assert_allclose(np.mean(hits, 0), 0.9, atol=0.07)


@pytest.mark.slow
def test_an_effects_interval_allows_for_errors_that_run_on():
    """Where the column runs on too, the rows are worth about a fifth as many."""
    found = []
    for seed in range(24):
        table = drifting(400, seed, walk=0.0, passing=1.0, noise=0.2)
        table = table.assign(x=drifting(400, 100 + seed, walk=0.0).drift, y=table.y - table.x)
        fit = forecaster(table, constant=["scale"])
        effect, slope = fit.effects(table, draws=200).iloc[0], fit.coefficients.loc["mean", "x"]
        found.append([effect.effect, (effect.upper - effect.lower) / 3.29, slope.sd])
    effects, *sds = np.transpose(found)
    np.testing.assert_allclose(np.mean(sds, 1), np.sqrt(np.mean(effects**2)), rtol=0.3)


@allow("were left out")
def test_rows_without_a_response_need_no_time_and_unused_columns_may_hold_anything():
    table = dated(drifting(100, 0, walk=0.0, passing=0.0))[["y", "x", "t"]]
    blank = table.reindex(range(102))
    np.testing.assert_array_equal(numbers(forecaster(blank, "y ~ ."), table), numbers(forecaster(table), table))
    odd = table.assign(lists=[[1]] * 100, dates=["03/04/2025"] * 99 + ["soon"], none=None)
    assert not an.fit("y ~ x", odd, family="normal", method="linear").notes
    assert len(forecaster(table).predict(table[:0])) == 0 and forecaster(table).sample(table[:0], 2).shape == (2, 0)


def test_an_estimator_takes_time(single):
    fit, table = single
    estimator = an.Regressor(method="linear", time="t", constant=["scale"]).fit(table[["t", "x"]][:600], table.y[:600])
    np.testing.assert_allclose(estimator.predict(table[["t", "x"]]), fit.predict(table).mean())
