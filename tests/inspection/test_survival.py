"""Delayed entry, interval censoring, survival curves and effects on them."""

import lifelines
import numpy as np
import pandas as pd
import pytest
from fit_cases import QUICK, allow
from lifelines.utils import concordance_index
from scipy import integrate, stats
from simulations import lifetimes, survival_effects_cover

import anchornet as an
from anchornet.cli import main
from anchornet.inspection.evaluation.lifetimes import product_limit
from anchornet.inspection.fit import model_of
from anchornet.model.lifetimes import Spans

pytestmark = allow("beyond the longest follow-up")
CLASSICAL = {"family": "weibull", "method": an.Linear(prior="flat"), "constant": ["shape"]}
TABLE = lifetimes(1_500, 0)
ENTERED = TABLE[TABLE.time > TABLE.entry]


def assert_matches(fit, peer):
    found, expected = fit.coefficients, peer.summary.loc["lambda_"].loc[["x", "arm"]]
    np.testing.assert_allclose(found.estimate["log_location"][["x", "arm"]], expected.coef, atol=2e-3)
    np.testing.assert_allclose(found.sd["log_location"][["x", "arm"]], expected["se(coef)"], rtol=0.1)
    curves = peer.predict_survival_function(TABLE[:20], times=[2, 5, 9]).T
    np.testing.assert_allclose(
        fit.predict(TABLE[:20]).survival([2, 5, 9]), curves, atol=6e-3
    )  # these also average over the error


def test_delayed_entry_matches_lifelines():
    peer = lifelines.WeibullAFTFitter().fit(ENTERED, "time", "event", entry_col="entry", formula="x + arm")
    fit = an.fit("time ~ x + arm", ENTERED, event="event", entry="entry", **CLASSICAL)
    assert_matches(fit, peer)
    total = fit.predict(ENTERED).log_prob(ENTERED.time, ENTERED.event, entry=ENTERED.entry).sum()
    assert total == pytest.approx(peer.log_likelihood_, abs=2)


@pytest.mark.parametrize("spelling", ["ends", "gaps", "events"])
def test_interval_censoring_matches_lifelines_however_open_ends_are_written(spelling):
    peer = lifelines.WeibullAFTFitter().fit_interval_censoring(
        TABLE.assign(low=TABLE.low + 1e-12), "low", "high", formula="x + arm"
    )
    table = TABLE if spelling == "ends" else TABLE.replace({"low": {0: np.nan}, "high": {np.inf: np.nan}})
    event = {"event": "seen"} if spelling == "events" else {}
    fit = an.fit("low ~ x + arm", table.assign(seen=TABLE.high < np.inf), upper="high", **event, **CLASSICAL)
    assert_matches(fit, peer)
    assert f"{((TABLE.low > 0) & (TABLE.high < np.inf)).sum():,} interval-censored" in fit.summary()


def test_rows_that_were_examined_once():
    visit = TABLE.entry + 2
    table = TABLE.assign(low=visit.where(TABLE.true > visit), high=visit.where(TABLE.true <= visit))
    found = an.fit("low ~ x + arm", table, upper="high", **CLASSICAL).coefficients.loc["log_location"]
    assert (abs(found.estimate[["x", "arm"]] - [0.3, 0.4]) < 3 * found.sd[["x", "arm"]]).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::anchornet.FitWarning")
@pytest.mark.parametrize(
    ("method", "family"),
    [*((name, "weibull") for name in QUICK), *(("linear", name) for name in ("lognormal", "gamma", "flexible"))],
)
def test_both_at_once_under_each_method(method, family, tmp_path):
    table = TABLE[TABLE.low >= (entry := TABLE.entry.floordiv(2) * 2)].assign(entry=entry)[:400]
    method = {"svi": an.SVI(steps=200), "hmc": an.HMC(chains=2, warmup=60, draws=30, max_steps=8)}.get(
        method, QUICK[method]
    )
    an.fit("low ~ x + arm", table, upper="high", entry="entry", family=family, method=method).save(
        tmp_path / "m", keep_rows=True
    )
    p = an.load(tmp_path / "m").predict(table)
    assert stats.kstest(p.pit(table.low, upper=table.high, entry=table.entry), "uniform").statistic < 0.08
    assert p.survival(4).mean() == pytest.approx(TABLE.truth_at_4[table.index].mean(), abs=0.07)


def test_probabilities_of_ranges_follow_from_the_cdf():
    p = an.fit("time ~ x", TABLE, event="event", **CLASSICAL).predict(TABLE[:4])
    low, high, entry = [1, 0, 3, 2], [2, 4, np.inf, 40], [0.5, np.nan, 1, 2]
    expected = (p.cdf(high) - p.cdf(low)) / (1 - p.cdf(np.nan_to_num(entry)))
    np.testing.assert_allclose(np.exp(p.log_prob(low, upper=high, entry=entry)), expected)
    np.testing.assert_allclose(p.survival([0, 3, np.inf]), np.column_stack([np.ones(4), 1 - p.cdf(3), np.zeros(4)]))
    np.testing.assert_allclose(p.survival([1, 5], entry=2).T, [np.ones(4), (1 - p.cdf(5)) / (1 - p.cdf(2))])


def test_the_curves_of_the_rows_match_lifelines():
    model = model_of(an.fit("time ~ 1", ENTERED, event="event", entry="entry", **CLASSICAL))
    steps = product_limit(Spans.of(model.observed(ENTERED)))
    peer = lifelines.KaplanMeierFitter().fit(ENTERED.time, ENTERED.event, entry=ENTERED.entry)
    np.testing.assert_allclose(steps.survival, peer.predict(steps.times), atol=1e-12)


def test_turnbulls_curve_is_isotonic_regression_for_rows_examined_once():
    from sklearn.isotonic import IsotonicRegression

    visit, ones = (TABLE.entry.round() + 1).to_numpy(), np.ones(len(TABLE))
    alive = TABLE.true.to_numpy() > visit
    steps = product_limit(Spans(np.where(alive, visit, -np.inf), np.where(alive, np.inf, visit), -np.inf * ones, ones))
    np.testing.assert_allclose(
        steps.survival, IsotonicRegression(increasing=False).fit(visit, alive).predict(steps.times), atol=1e-4
    )


def test_the_plotted_fit_follows_kaplan_and_meier_under_entry():
    fit = an.fit("time ~ x + arm", ENTERED, event="event", entry="entry", **CLASSICAL)
    model, steps, *_ = (line.get_xydata().T for line in fit.plot_survival(ENTERED, by="arm").axes[0].lines)
    assert np.abs(model[1] - np.interp(model[0], *steps)).max() < 0.05
    assert len(fit.plot_survival(ENTERED[["x", "arm"]]).axes[0].lines) == 1


def test_effects_on_each_figure_are_those_of_the_fitted_weibull():
    fit = an.fit("time ~ arm", TABLE, event="event", **CLASSICAL)
    arms = [stats.weibull_min(own.shape, scale=own.location) for own in fit.parameters({"arm": [0, 1]}).itertuples()]
    figures = {
        an.Survival(5): lambda own: own.sf(5),
        an.RestrictedMean(8): lambda own: integrate.quad(own.sf, 0, 8)[0],
        an.Quantile(0.25): lambda own: own.ppf(0.25),
    }
    for target, figure in figures.items():
        (line,) = fit.effects(TABLE[:50], of=target).itertuples()
        expected = figure(arms[1]) - figure(arms[0])
        assert (line.effect, line.predicted) == pytest.approx((expected, expected), rel=0.02)
        assert line.lower < expected < line.upper
        assert (line.rows, line.events) == (TABLE.arm[:50].sum(), (TABLE.arm * TABLE.event)[:50].sum())


@pytest.mark.parametrize("of", [None, "sd", an.Survival(50), an.RestrictedMean(50), an.Quantile(0.95)])
def test_an_effect_that_the_follow_up_does_not_support_has_a_warning(of):
    fit = an.fit("time ~ arm", TABLE, event="event", **CLASSICAL)
    with pytest.warns(an.FitWarning, match="No row was followed beyond .* of=an.RestrictedMean"):
        fit.effects(TABLE[:50], of=of)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linear", "erm"])
def test_the_intervals_of_survival_effects_cover(method):
    assert (
        0.84
        <= np.mean([survival_effects_cover(seed, method) for seed in range(100 if method == "linear" else 30)])
        <= 0.97
    )


def test_concordance_brier_score_and_expected_events():
    fit, new = an.fit("time ~ x + arm", TABLE, event="event", **CLASSICAL), lifetimes(4_000, 1)
    result, alive = fit.evaluate(new, by="arm", time=5), fit.predict(new).survival(5)[:, 0]
    scores = result.table.fit
    assert scores.concordance == pytest.approx(concordance_index(new.time, alive, new.event))
    assert scores.brier == pytest.approx(np.mean((alive - (new.true > 5)) ** 2), abs=0.004)
    assert result.table.constant.concordance == 0.5
    assert result.by.actual.tolist() == new.groupby("arm").event.sum().tolist()
    assert result.by.expected.sum() == pytest.approx(-fit.predict(new).log_prob(new.time, False).sum())
    visits = an.fit("low ~ x + arm", TABLE, upper="high", **CLASSICAL).evaluate(new, time=5)
    assert visits.table.fit.brier == pytest.approx(scores.brier, abs=0.01)
    assert visits.by.ratio.item() == pytest.approx(1, abs=0.08)


def test_a_study_has_a_brier_score_at_its_own_end():
    fit, new = an.fit("time ~ x + arm", TABLE, event="event", **CLASSICAL), lifetimes(1_000, 1)
    new = new.assign(time=new.true.clip(upper=5), event=new.true <= 5)
    exact = np.mean((fit.predict(new).survival(5)[:, 0] - ~new.event) ** 2)
    assert fit.evaluate(new, time=5).table.fit.brier == pytest.approx(exact)


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"upper": "u"}, {"u": 0.001}, "'u' is below the response, in row 1"),
        ({"upper": "u", "event": "event"}, {"u": 99}, "marked right-censored"),
        ({"entry": "e"}, {"e": TABLE.time}, "'e' is not before the response, in row 1"),
        ({"entry": "e", "reserve": 0.2}, {"e": 0}, "proves nothing"),
        ({"entry": "e", "family": "bernoulli"}, {"e": -1, "time": TABLE.arm}, "cannot be censored"),
    ],
)
def test_refusals(options, change, message):
    with pytest.raises(an.InputError, match=message):
        an.fit("time ~ x", TABLE.assign(**change), **{"family": "weibull", "method": "linear"} | options)


@pytest.mark.slow
def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ENTERED.to_csv("t.csv", index=False)
    roles = ["--family", "weibull", "--method", "linear", "--event", "event", "--entry", "entry"]
    assert main(["fit", "t.csv", "time ~ x + arm", *roles, "--out", "m"]) == 0
    assert main(["effects", "m", "t.csv", "--of", "survival=50", "--draws", "20"]) == 0
    assert "--of restricted-mean=time or --of survival=time" in capsys.readouterr().err
    assert main(["survival", "m", "t.csv", "--by", "arm", "--plot", "curves.png"]) == 0
    assert main(["predict", "m", "t.csv", "--survival", "2,5", "--quantiles", "0.1,0.5", "--out", "p.csv"]) == 0
    found, p = pd.read_csv("p.csv"), an.load("m").predict(ENTERED)
    np.testing.assert_allclose(found[["survival_2", "survival_5"]], p.survival([2, 5]))
    np.testing.assert_allclose(found[["q_0.1", "q_0.5"]], p.quantiles([0.1, 0.5]))
    assert (tmp_path / "curves.png").stat().st_size
