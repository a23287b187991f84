"""a:b and a*b."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from fit_cases import QUICK, allow, noted, table

import anchornet as an

DATA = table(300).assign(y=lambda own: own.y + own.x * own.z + 2 * own.x * (own.kind == "c"), two=["u", "v"] * 150)
FLAT = {"method": an.Linear(prior="flat"), "constant": ["scale"]}


@pytest.mark.parametrize(
    "terms", ["x * z", "x * kind + z", "kind * two", "x * z * kind", "x + z + x:z", "x * z * two - x:z"]
)
def test_linear_matches_least_squares(terms, tmp_path):
    an.fit(f"y ~ {terms}", DATA, **FLAT).save(tmp_path / "m")
    fit = an.load(tmp_path / "m")
    assert an.fit(fit.formula, DATA, **FLAT).formula == fit.formula
    if "-" in terms:  # without a lower term, the fit depends on where the columns are centred
        b, x, z = fit.coefficients.estimate["mean"], DATA.x, DATA.z
        first = b["(intercept)"] + b["x"] * x + b["z"] * z + b["x:z"] * x * z
        more = b["two[v]"] + b["x:two[v]"] * x + b["z:two[v]"] * z + b["x:z:two[v]"] * x * z
        np.testing.assert_allclose(fit.predict(DATA).mean(), first + more * (DATA.two == "v"), atol=1e-4)
        assert b["x:z"] == pytest.approx(-b["x:z:two[v]"] * (DATA.two == "v").mean(), rel=1e-4)
    else:
        np.testing.assert_allclose(
            fit.predict(DATA).mean(), smf.ols(f"y ~ {terms}", DATA).fit().fittedvalues, atol=1e-4
        )


def test_coefficients_and_effects_are_in_the_users_units():
    fit, peer = an.fit("y ~ x * z + x:kind", DATA, **FLAT), smf.ols("y ~ x * z + x * kind", DATA).fit()
    found, names = (
        fit.coefficients.loc["mean"].loc[["x:z", "x:kind[b]", "x:kind[c]"]],
        ["x:z", "x:kind[T.b]", "x:kind[T.c]"],
    )
    np.testing.assert_allclose(found.estimate, peer.params[names], atol=1e-4)
    np.testing.assert_allclose(found.sd, peer.bse[names], rtol=0.02)
    slope = (peer.predict(DATA.assign(x=DATA.x + 1)) - peer.fittedvalues).mean()
    assert fit.effects(DATA, columns="x").predicted[0] == pytest.approx(slope, abs=1e-3)


@allow("unseen in training", "missing or absurd")
def test_spline_uses_them_and_a_network_takes_the_columns():
    plain, both = (an.fit(f"y ~ x {sign} z + kind", DATA, method="spline") for sign in "+*")
    assert both.predict(DATA).log_prob(DATA.y).mean() > plain.predict(DATA).log_prob(DATA.y).mean() + 0.2
    assert np.isfinite(both.predict({"x": [np.nan], "z": [1], "kind": ["new"]}).to_frame()).all(axis=None)
    network = an.fit("y ~ x:z", DATA, method=QUICK["erm"])
    assert network.formula == "y ~ x + z" and noted(network, "finds interactions itself")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x:x", "repeats a term"),
        ("y ~ x * z - z", "needs 'z' as a term"),
        ("y ~ a:b:c:d:e", "up to 4"),
        ("y ~ x:", "too soon"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(an.InputError, match=message):
        an.fit(formula, DATA, method="linear")
