"""What family="auto" picks, and that its means are right."""

import numpy as np
import pandas as pd
import pytest
from fit_cases import allow, noted
from scipy import special

import anchornet as an
from anchornet.features import streaming
from anchornet.inspection.fit import model_of

SMALL = an.ERM(members=3, steps=300)


def table(shape, rows=900, seed=0):
    random = np.random.default_rng(seed)
    x, noise = random.normal(size=(2, rows))
    rate, share = np.exp(0.5 + 0.6 * x), special.expit(x - 1)
    y = {
        "normal": lambda: x + noise,
        "skewed by x": lambda: np.exp(x) + 0.1 * noise - 5,
        "skewed": lambda: 50 + np.exp(0.4 * x + 0.8 * noise),
        "zeros": lambda: np.expm1(0.5 * x + noise).clip(0),
        "ratings": lambda: np.round(3.5 + 0.6 * x + noise).clip(1, 5),
        "years": lambda: np.round(1990 + 8 * x + 5 * noise),
        "heavy": lambda: x + random.standard_t(2.5, rows),
        "counts": lambda: random.poisson(rate),
        "overdispersed": lambda: random.poisson(rate * random.gamma(1, 1, rows)),
        "extra zeros": lambda: random.poisson(4 * rate) * (noise < 0.5),
        "amounts": lambda: rate * random.gamma(1.5, 1, rows),
        "lognormal": lambda: rate * np.exp(1.2 * noise),
        "zeros at random": lambda: rate * random.gamma(30, 1, rows) * (noise < 0.5),
        "shares": lambda: random.beta(4 * share, 4 * (1 - share)).clip(1e-9, 1 - 1e-9),
    }[shape]()
    return pd.DataFrame({"y": y, "x": x, "g": np.arange(rows) % 9, "t": np.arange(rows) % 2})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "family"),
    [
        ("normal", "normal"),
        ("years", "normal"),
        ("heavy", "student_t"),
        ("counts", "poisson"),
        ("overdispersed", "negative_binomial"),
        ("extra zeros", "zero_inflated_negative_binomial"),
        ("amounts", "gamma"),
        ("lognormal", "lognormal"),
        ("zeros at random", "hurdle_gamma"),
        ("shares", "beta"),
        ("ratings", "flexible"),
    ],
)
def test_a_linear_fit_gets_the_family_that_drew_the_rows(shape, family):
    fit = an.fit("y ~ x", table(shape), method="linear")
    assert fit.family == family and f"family='auto' picked {family!r}" in fit.summary()


@pytest.mark.parametrize(("shape", "family"), [("normal", "normal"), ("skewed by x", "normal"), ("counts", "poisson")])
def test_the_simplest_that_serves_is_kept(shape, family):
    assert an.fit("y ~ x", table(shape), method=SMALL).family == family


@pytest.mark.parametrize("shape", ["skewed", "ratings"])
@allow("never negative")
def test_the_flexible_family_is_picked_where_it_predicts_better(shape):
    train, test = table(shape), table(shape, 3_000, 1)
    picked, normal = (an.fit("y ~ x", train, method=SMALL, family=family) for family in ("auto", "normal"))
    assert picked.family == "flexible" and noted(picked, "'normal' was worse by")
    assert picked.predict(test).crps(test.y).mean() < 0.99 * normal.predict(test).crps(test.y).mean()
    assert picked.predict(test).interval(0.99)[0].min() >= 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (80, {}),
        (400, {"group": "g"}),
        (400, {"varying": ["t"]}),
        (400, {"constant": ["scale"]}),
        (400, {"method": "spline"}),
        (200, {"method": an.NNGP(scales=False)}),
    ],
)
def test_skewed_costs_get_their_shape_under_any_role_method_and_size(rows, options):
    new = table("lognormal", 1_000, 1)
    p = an.fit("y ~ x", table("lognormal", rows), **{"method": SMALL} | options).predict(new)
    assert p.interval(0.9)[0].min() > 0 and np.mean(new.y < p.quantile(0.5)) == pytest.approx(0.5, abs=0.12)


def test_the_regressor_picks_too():
    data = table("overdispersed", 400)
    regressor = an.Regressor(method="linear").fit(data[["x"]], data.y)
    assert regressor.fit_.family == "negative_binomial"
    assert regressor.fit(data[["x"]], data.y > 1).predict(data[["x"]]).mean() == pytest.approx(
        (data.y > 1).mean(), 0.05
    )


@pytest.mark.parametrize("values", [(0, 1), (0.0, 1.0), (-1, 1), (1, 2)])
def test_two_numbers_are_two_labels_that_still_have_a_mean(values):
    data = table("normal", 300)
    as_labels = an.fit("y ~ x", data.assign(y=data.y > 0), method="linear").predict(data).probabilities()[True]
    fit = an.fit("y ~ x", data.assign(y=np.where(data.y > 0, values[1], values[0])), method="linear")
    assert fit.family == "bernoulli" and noted(fit, "only two values")
    np.testing.assert_allclose(fit.predict(data).mean(), values[0] + (values[1] - values[0]) * as_labels)
    assert set(np.ravel(fit.predict(data).interval(0.9))) == set(values)


@pytest.mark.parametrize("rate", [2.5, 0.02])
def test_counts_grow_with_their_exposure_even_if_none_is_above_one(rate):
    random = np.random.default_rng(6)
    data = pd.DataFrame({"x": random.normal(size=1_000), "years": random.uniform(0.1, 2, 1_000)})
    data["y"] = random.poisson(rate * data.years).clip(max=None if rate > 1 else 1)
    fit = an.fit("y ~ x", data, offset="log(years)", method=SMALL)
    short, long = fit.predict({"x": [0, 0], "years": [0.2, 2]}).mean()
    assert long / short == pytest.approx(10, 1e-3) and long == pytest.approx(2 * data.y.sum() / data.years.sum(), 0.15)


def test_an_offset_in_the_response_own_units_stays_so():
    data = table("normal", 300).assign(before=np.linspace(50, 500, 300))
    fit = an.fit("y ~ x", data.assign(y=data.y + data.before), offset="before", method="linear")
    assert np.diff(fit.predict({"x": [0, 0], "before": [100, 200]}).mean()) == pytest.approx(100)


@pytest.mark.parametrize("method", ["linear", SMALL])
def test_everyone_is_alive_at_the_start(method):
    random = np.random.default_rng(7)
    life, followed = random.exponential(100, 400), np.r_[0, random.uniform(50, 400, 399)]
    data = table("normal", 400).assign(y=np.minimum(life, followed), died=life <= followed)
    alive = an.fit("y ~ x", data, event="died", method=method).predict(data).survival([0, 100]).mean(0)
    np.testing.assert_allclose(alive, [1, np.exp(-1)], atol=0.05)


def test_successes_that_vary_more_than_a_binomial_s():
    random, data = np.random.default_rng(0), table("normal", 400).assign(n=30)
    for chance, family in ((0.3, "binomial"), (random.beta(1.5, 3.5, 400), "beta_binomial")):
        rows = data.assign(y=random.binomial(data.n, chance))
        assert an.fit("y ~ x", rows, trials="n", method="linear").family == family


def test_zeros_at_random_leave_the_means_right():
    random, data = np.random.default_rng(0), table("normal", 1_500)
    amount = 30 + 2 * data.x + 6 * data.t
    fit = an.fit("y ~ x + t", data.assign(y=(amount + random.normal(size=1_500)) * (random.random(1_500) < 2 / 3)))
    assert np.sqrt(np.mean((fit.predict(data).mean() - 2 / 3 * amount) ** 2)) < 1.5


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_rare_large_costs_leave_an_effect_right(seed):
    random, data = np.random.default_rng(seed), table("normal", 3_000, seed)
    large = (np.arange(3_000) % 40 < 2) * random.gamma(25, 8, 3_000)
    data["y"] = 20 + 2 * data.x + 4.5 * data.t + random.normal(size=3_000) + large
    line = an.fit("y ~ x + C(t)", data).effects(data[:300], columns=["t"]).iloc[0]
    assert line.effect == pytest.approx(4.5, abs=3) and line.lower < 4.5 < line.upper


def test_other_rows_may_lie_outside_the_support_that_training_showed():
    fit, new = an.fit("y ~ x", table("counts", 300), method="linear"), table("counts", 200, 1).astype(float)
    new.loc[:39, "y"] = np.tile([-1, 2.5], 20)
    assert fit.family == "poisson" and 4 < fit.evaluate(new).table.loc["nll", "fit"] < 7
    with pytest.warns(an.FitWarning, match="unbounded|rule out nothing"):
        lower, upper = an.conformalize(fit, new).predict(new).interval(0.9)
    assert new.y.between(lower, upper).all()


@pytest.mark.slow
def test_a_streamed_table_s_support_is_that_of_all_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "STREAM_FROM", 100)
    monkeypatch.setattr(streaming, "SAMPLE_ROWS", 100)
    data = table("counts", 3_000).astype(float)
    data.to_parquet(tmp_path / "whole.parquet")
    data.assign(y=data.y.where(data.index != 1_234, 0.5)).to_parquet(tmp_path / "one.parquet")
    whole, one = (an.fit("y ~ x", tmp_path / f"{name}.parquet", method="linear") for name in ("whole", "one"))
    assert whole.family == "poisson" and noted(one, "numbers of 0 or more")


@pytest.mark.parametrize(("shape", "by"), [("skewed", "nll"), ("ratings", "crps")])
@allow("never negative")
def test_it_is_ranked_against_a_normal_fit(shape, by):
    data = table(shape)
    fits = {family: an.fit("y ~ x", data, method=SMALL, family=family) for family in ("normal", "auto")}
    result = an.compare(fits, data, folds=2)
    assert (result.best, result.ranked_by) == ("auto", by)
    assert result.table["nll_diff"].isna().all() == (by == "crps")
    assert f"lowest {by.upper()}" in repr(result)


@allow("no better than a constant")
@pytest.mark.slow
def test_a_certificate_picks_again_from_its_prior_rows(tmp_path):
    """The pick looked at the bound rows, so it may not be carried over."""
    an.fit("y ~ x", table("ratings"), method=SMALL).save(tmp_path / "model")
    fit = an.load(tmp_path / "model")
    assert fit.family == "flexible" and model_of(fit).spec.picked
    assert an.certify_risk(fit, table("normal"), seed=0).holdout_fit.family == "normal"
    certificate = an.certify_risk(fit, table("ratings"), seed=0, loss="nll")
    assert certificate.holdout_fit.family == "flexible" and certificate.empirical_risk < certificate.bound < 1


def test_a_normal_gets_a_floor_only_where_it_expects_negative_responses_that_never_came():
    x = np.linspace(0, 10, 300)
    y, new = np.abs(1 + x + np.random.default_rng(10).normal(0, 1.5, 300)), {"x": [-1.0, 0]}
    near, far = (an.fit("y ~ x", {"x": x, "y": y + shift}, method="linear") for shift in (0, 6))
    normal = an.fit("y ~ x", {"x": x, "y": y}, method="linear", family="normal").predict(new).quantiles([0.01, 0.9])
    assert near.family == far.family == "normal" and normal.min() < 0 < far.predict(new).cdf(-1).min()
    np.testing.assert_allclose(near.predict(new).quantiles([0.01, 0.9]), normal.clip(0), rtol=1e-6)


@pytest.mark.slow
def test_far_errors_on_one_side_count_in_the_mean_though_it_varies_far_more():
    random = np.random.default_rng(0)
    x, closed = random.uniform(-2, 2, 2_000), random.random(2_000) < 0.05
    data = pd.DataFrame({"x": x, "y": 20 * x + random.standard_t(4, 2_000) - 15 * closed})
    fit = an.fit("y ~ x", data, method="linear")
    assert fit.predict(data).mean().mean() == pytest.approx(data.y.mean(), abs=0.2)
