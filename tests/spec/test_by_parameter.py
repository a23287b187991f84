"""A formula for each parameter, and smooth terms beside linear ones."""

import numpy as np
import pandas as pd
import pytest
from fit_cases import allow
from numpy.testing import assert_allclose
from scipy import optimize, stats

import anchornet as an

EACH = {"mean": "y ~ s(age) + dose", "scale": "~ dose"}


def table(rows=600, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"age": random.uniform(20, 80, rows), "kind": random.choice(list("abc"), rows)})
    data["dose"] = 2 + np.sin(data.age / 6) + random.normal(size=rows)
    noise = 0.3 * np.exp(0.3 * data.dose) * random.normal(size=rows)
    return data.assign(y=3 * np.sin(data.age / 6) + 0.5 * data.dose + noise)


DATA = table()


@pytest.mark.parametrize("method", ["linear", an.Linear(prior="flat"), "spline"])
def test_a_smooth_confounder_leaves_the_slope_right(method):
    fit = an.fit(EACH, DATA, method=method)
    grid = pd.DataFrame({"age": np.linspace(22, 78, 30), "dose": 2.0})
    found = fit.parameters(grid)
    assert np.abs(found["mean"] - 3 * np.sin(grid.age / 6) - 1).max() < 0.25 and np.ptp(found["scale"]) < 1e-9
    along = fit.predict(pd.DataFrame({"age": 50, "dose": np.arange(5.0)})).mean()
    assert_allclose(np.diff(along), np.diff(along)[0], atol=1e-6)
    assert np.diff(along)[0] == pytest.approx(0.5, abs=0.06)


def test_the_table_has_the_straight_terms_and_the_fit_survives_a_file(tmp_path):
    an.fit(EACH, DATA, method="linear").save(tmp_path / "model")
    fit = an.load(tmp_path / "model")
    assert fit.formula == {"mean": "y ~ s(age) + dose", "scale": "y ~ dose"} and "scale: y ~ dose" in fit.summary()
    found = fit.coefficients
    assert list(found.index.get_level_values("term")) == ["(intercept)", "dose"] * 2
    truth = [3 * np.sin(DATA.age / 6).mean(), 0.5, np.log(0.3), 0.3]
    assert (np.abs(found.estimate - truth) < 3 * found.sd).all()
    assert_allclose(an.fit(fit.formula, DATA, method="linear").coefficients, found, rtol=1e-6)


@allow("does not suit")
def test_each_parameter_has_only_its_own_terms_at_their_likeliest():
    fit = an.fit({"mean": "y ~ age", "scale": "~ dose"}, DATA, method=an.Linear(prior="flat"), family="normal")

    def loss(b):
        return -stats.norm.logpdf(DATA.y, b[0] + b[1] * DATA.age, np.exp(b[2] + b[3] * DATA.dose)).sum()

    found = fit.coefficients
    assert (np.abs(found.estimate - optimize.minimize(loss, np.zeros(4)).x) < 0.1 * found.sd).all()


@pytest.mark.parametrize(
    ("given", "spelt"),
    [
        ({"mean": "y ~ . - kind", "scale": "~ kind"}, ["age + dose", "kind"]),
        ({"scale": "~ . - age", "mean": "y ~ s(age) + log(age)"}, ["s(age) + log(age)", "kind + dose"]),
        ({"mean": "y ~ s(age) + age:kind", "scale": "~ age"}, ["s(age) + kind + age:kind", "age"]),
        ({"mean": "y ~ s(log(age))", "scale": "~ 1"}, ["s(log(age))", "1"]),
    ],
)
def test_formulas_are_spelt_out(given, spelt):
    fit = an.fit(given, DATA, method="linear", family="normal")
    assert fit.formula == {"mean": f"y ~ {spelt[0]}", "scale": f"y ~ {spelt[1]}"}
    assert len(fit.effects(DATA)) and np.isfinite(fit.coefficients.p).all()


def test_a_parameter_without_a_formula_is_constant():
    fit = an.fit({"mean": "y ~ s(age) + dose"}, DATA, method="linear", family="normal", group="kind")
    assert np.ptp(fit.parameters(DATA)["scale"]) < 1e-9


def test_networks_read_a_smooth_term_as_its_column():
    smooth, plain = (
        an.fit(f"y ~ {term} + dose", DATA, method=an.ERM(members=3, steps=30)) for term in ("s(age)", "age")
    )
    assert_allclose(smooth.predict(DATA).mean(), plain.predict(DATA).mean())


def test_refits_keep_the_formulas():
    fits = {"each": an.fit(EACH, DATA, method="linear"), "straight": an.fit("y ~ age + dose", DATA, method="linear")}
    scores = an.compare(fits, DATA, folds=2).table["nll"]
    assert scores["each"] < scores["straight"] - 0.5


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ({"mean": "~ age"}, {}, "one response"),
        ({"mean": "y ~ age", "scale": "dose ~ age"}, {}, "one response"),
        ({"mean": "y ~ age", "scale": "dose"}, {}, "look like"),
        ({"mean": "y ~ age", "sigma": "~ dose"}, {}, "sigma.*scale"),
        ({"scale": "y ~ age"}, {}, "in the formula of 'mean'"),
        (EACH, {"constant": ["scale"]}, "same for all rows"),
        (EACH, {"method": "erm"}, "method='linear'"),
        (EACH, {"group": "kind", "components": ["modulated"]}, "only with the additive"),
        ("y ~ s(age)", {"method": an.Linear(sampler="hmc")}, "without a sampler"),
        ("y ~ s(kind)", {}, "has levels"),
        ("y ~ s(age, k=5)", {}, "one column or term"),
        ("y ~ s(age):kind", {}, "no part in an interaction"),
        ("y ~ log(s(age))", {}, "a term of its own"),
        ("s(y) ~ age", {}, "right of the formula"),
    ],
)
def test_mistakes_are_named(formula, options, message):
    with pytest.raises(an.InputError, match=message):
        an.fit(formula, DATA, **{"method": "linear"} | options)
