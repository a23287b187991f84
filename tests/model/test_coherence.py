"""Whatever its family, roles and stages, a model gives one distribution, and its summary scores that one."""

import numpy as np
import pandas as pd
import pytest
from fit_cases import QUICK
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import special

import anchornet as an
from anchornet.model.stages.coverage import Coverage
from anchornet.model.stages.drift.stage import Drift
from anchornet.model.stages.monotone.constraint import Monotone
from anchornet.model.stages.small_sample import SmallSample

pytestmark = pytest.mark.filterwarnings("ignore::anchornet.FitWarning")

DRAWS = 6_000
RESPONSES = {
    "auto": lambda z, random: np.abs(1.2 + z + 0.8 * random.normal(size=len(z))),
    "normal": lambda z, random: z + random.normal(size=len(z)),
    "student_t": lambda z, random: z + random.standard_t(8, len(z)),
    "flexible": lambda z, random: np.exp(z / 2 + 0.4 * random.normal(size=len(z))),
    "lognormal": lambda z, random: np.exp(z / 2 + 0.4 * random.normal(size=len(z))),
    "gamma": lambda z, random: random.gamma(4, np.exp(z / 2)),
    "weibull": lambda z, random: np.exp(z / 2) * random.weibull(2, len(z)),
    "beta": lambda z, random: random.beta(8 * special.expit(z), 8 * special.expit(-z)),
    "poisson": lambda z, random: random.poisson(np.exp(1 + z / 2)),
    "negative_binomial": lambda z, random: random.poisson(random.gamma(3, np.exp(z / 2))),
    "tweedie": lambda z, random: random.gamma(2.0 * random.poisson(np.exp(z / 2))),
}
ROLES = {
    "group": {"group": "site"},
    "time": {"time": "day"},
    "offset": {"offset": "shift"},
    "weights": {"weights": "count"},
    "varying": {"varying": ["dose"]},
    "monotone": {"monotone": {"x": 1}},
}


def table(family, rows, seed, first=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.uniform(-1, 1, rows), "dose": random.uniform(0, 1, rows)})
    data = data.assign(kind=np.resize(list("ab"), rows), site=np.resize(list("nesmw"), rows))
    data = data.assign(
        day=first + np.arange(rows), shift=random.uniform(0, 0.2, rows), count=random.integers(1, 3, rows)
    )
    return data.assign(y=RESPONSES[family](data.x.to_numpy() + 0.3 * (data.site == "n").to_numpy(), random))


def fitted(family, roles, method, rows, seed, **more):
    options = {name: value for role in roles for name, value in ROLES[role].items()}
    return an.fit("y ~ x + kind", table(family, rows, seed), family=family, method=QUICK[method], **options, **more)


def assert_one_distribution(predictive, joint):
    """By the cdf's own steps and slopes, and by two kinds of draws."""
    levels, rows = np.array([0.02, 0.3, 0.5, 0.8, 0.98]), len(predictive)
    for level, y in zip(levels, predictive.quantiles(levels).T, strict=True):
        step = 1e-3 * predictive.std().clip(max=np.diff(predictive.quantiles([0.02, 0.98]))[:, 0] + 1e-3)
        at, below, above = predictive.cdf(y), predictive.cdf(y - step), predictive.cdf(y + step)
        assert (below <= level + 1e-4).all() and (at >= level - 1e-4).all()
        atom = np.isin(y, predictive.family.heaps) | (predictive.family.kind == "count")
        chance = np.exp(predictive.log_prob(y)) * np.where(atom, 1, 2 * step)
        smooth = atom | (y - 20 * step > predictive.family.reach[0]) & (y + 20 * step < predictive.family.reach[1])
        np.testing.assert_allclose(chance[smooth], np.where(atom, at - below, above - below)[smooth], rtol=0.1)
        for draws in (predictive.sample(DRAWS, 0), joint):
            assert (np.abs((draws <= y).mean(0) - at) < 0.01 + 4.5 * np.sqrt(at * (1 - at) / DRAWS)).all()
    grid = special.ndtr(scores := np.linspace(-6, 6, 1_201))
    by_quantiles = predictive.quantiles(grid) @ special.softmax(-(scores**2) / 2)
    assert len(by_quantiles) == rows and (np.abs(by_quantiles - predictive.mean()) < 0.02 * predictive.std()).all()


cases = given(
    family=st.sampled_from(list(RESPONSES)),
    roles=st.sets(st.sampled_from(list(ROLES)), max_size=3),
    method=st.sampled_from(["linear", "spline", "erm"]),
    seed=st.integers(0, 99),
)


@settings(derandomize=True, max_examples=16, deadline=None)
@cases
@example(family="auto", roles={"monotone"}, method="erm", seed=0)
@example(family="normal", roles={"time", "group", "monotone"}, method="erm", seed=0)
def test_cdf_quantiles_mean_density_and_draws_agree(family, roles, method, seed):
    fit, new = fitted(family, roles, method, 200, seed), table(family, 4, seed + 1, first=210)
    new.loc[0, "site"], new.loc[1, "kind"], new.loc[2, "x"] = "unseen", "unseen", 1.2
    later = {"given": table(family, 10, seed + 2, first=200)} if roles & {"group", "time"} and seed % 2 else {}
    assert_one_distribution(fit.predict(new, **later), fit.sample(new, DRAWS, seed=0, **later))
    assert bool(fit._model.stage(Drift)) == ("time" in roles) and bool(fit._model.stage(Monotone)) == (
        "monotone" in roles
    )


def test_they_agree_for_a_small_table_and_for_a_conformal_fit():
    new, small = table("normal", 4, 1), fitted("normal", [], "erm", 12, 0)
    conformal = an.conformalize(small, table("normal", 50, 2))
    assert small._model.stage(SmallSample) and conformal._model.stage(Coverage)
    for fit in (small, conformal):
        assert_one_distribution(fit.predict(new), fit.sample(new, DRAWS, seed=0))


def test_a_floor_holds_for_all_of_them_and_survives_a_file(tmp_path):
    random = np.random.default_rng(10)
    data = pd.DataFrame({"x": random.uniform(0, 10, 300)})
    an.fit("y ~ x", data.assign(y=np.abs(1 + data.x + random.normal(0, 1.5, 300))), method="linear").save(
        tmp_path / "model"
    )
    fit, new = an.load(tmp_path / "model"), {"x": [-0.5, 0, 0.5, 9]}
    predictive, draws = fit.predict(new), fit.sample(new, DRAWS, seed=0)
    assert fit.family == "normal" and "never below 0" in fit.summary()
    assert draws.min() == 0 == predictive.cdf(-1e-9).max() and predictive.cdf(0)[0] > 0.03
    assert_one_distribution(predictive, draws)
    np.testing.assert_allclose(predictive.std(), draws.std(0), rtol=0.04)
    independent = predictive.sample(DRAWS, 1)
    np.testing.assert_allclose(
        predictive.crps(1), np.abs(draws - 1).mean(0) - np.abs(draws - independent).mean(0) / 2, atol=0.05
    )


@pytest.mark.slow
@settings(derandomize=True, max_examples=12, deadline=None)
@cases
@example(family="flexible", roles={"monotone"}, method="erm", seed=0)
@example(family="auto", roles=set(), method="erm", seed=0)
def test_the_summary_scores_the_model_that_predicts(family, roles, method, seed):
    """A drift, and the ensemble's references, go on to learn from the validation rows, so those have no such rows."""
    roles, validation = roles - {"time"} - ({"group"} if method == "erm" else set()), table(family, 150, seed + 1)
    fit = fitted(family, roles, method, 200, seed, validation=validation)
    predictive, weight = fit.predict(validation), validation["count"] if "weights" in roles else None
    lower, upper = predictive.interval()
    assert fit._report.headline.nll == pytest.approx(
        -np.average(predictive.log_prob(validation.y), weights=weight), abs=1e-4
    )
    figures = fit._report.headline.figures["this fit"]
    assert figures["width"] == pytest.approx(np.average(upper - lower, weights=weight), rel=2e-3)
    assert figures["coverage"] == pytest.approx(
        np.average(validation.y.between(lower, upper), weights=weight), abs=0.01
    )


def test_out_of_fold_scores_pass_through_the_stages():
    """The constraint is against the truth, so it must cost the summary what it costs new rows."""
    data, new = table("normal", 1_500, 0).assign(y=lambda rows: rows.y + 2 * rows.x), table("normal", 3_000, 1)
    for options in ({}, {"monotone": {"x": -1}}):
        fit = an.fit("y ~ x", data, family="normal", method=an.ERM(steps=150), **options)
        nll = -fit.predict(new).log_prob(new.y + 2 * new.x).mean()
        assert fit._report.headline.nll == pytest.approx(nll, rel=0.08) and (nll > 2) == bool(options)


def test_the_summary_of_a_conformal_fit_has_its_conformal_intervals():
    rows = table("normal", 200, 1).assign(y=lambda own: 3 * own.y)
    fit = an.conformalize(fitted("normal", [], "linear", 200, 0), rows)
    lower, upper = fit.predict(rows).interval()
    assert fit._report.headline.figures["this fit"]["width"] == pytest.approx(np.mean(upper - lower))
    assert "conformal calibration" in fit.summary(details=True) and np.mean(upper - lower) > 8
