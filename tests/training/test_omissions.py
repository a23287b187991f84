"""A role that was forgotten is named, and one that was given, or is not called for, is not."""

import numpy as np
import pandas as pd
import pytest

import anchornet as an

RANDOM = np.random.default_rng(0)
MONTHS = pd.date_range("2020", periods=24, freq="MS").strftime("%Y %b")
TABLE = pd.MultiIndex.from_product([MONTHS, list("abc")], names=["month", "shop"]).to_frame(index=False)
TABLE = TABLE.assign(x=RANDOM.normal(size=72), y=RANDOM.normal(size=72), days=RANDOM.exponential(size=72))
TABLE = TABLE.assign(status=RANDOM.random(72) < 0.7, exposure=RANDOM.uniform(0.5, 1, 72), n=RANDOM.poisson(2, 72))


@pytest.mark.parametrize(
    ("formula", "columns", "given", "role"),
    [
        ("days ~ x", ["days", "x", "status"], {"family": "weibull"}, {"event": "status"}),
        ("n ~ x", ["n", "x", "exposure"], {"family": "poisson"}, {"offset": "log(exposure)"}),
        ("y ~ 1", ["y", "x", "month", "shop"], {"time": "month"}, {"group": "shop"}),
        ("y ~ month", ["y", "month"], {}, {"time": "month"}),
    ],
)
def test_the_warning_spells_out_the_role_and_goes_once_that_is_given(formula, columns, given, role):
    with pytest.warns(an.FitWarning) as said:
        an.fit(formula, TABLE[columns], method="linear", **given)
    assert ["{}={!r}".format(*next(iter(role.items()))) in str(own.message) for own in said] == [True]
    an.fit(formula, TABLE[columns], method="linear", **given, **role)


@pytest.mark.parametrize("formula", ["y ~ x + exposure", "y ~ C(month) + exposure", "days ~ status + exposure"])
def test_no_warning_where_the_columns_have_a_use(formula):
    assert "There are no warnings." in an.fit(formula, TABLE, method="linear").summary()


@pytest.mark.parametrize(
    ("formula", "roles"), [("y ~ 1", {"time": "month", "group": False}), ("y ~ month", {"time": False})]
)
def test_nor_where_the_role_is_ruled_out(formula, roles):
    assert (
        "There are no warnings." in an.fit(formula, TABLE[["y", "month", "shop"]], method="linear", **roles).summary()
    )
