"""Codes and slips in the response are named, and honest tails are not."""

import numpy as np
import pytest
from fit_cases import allow, base, fit

import anchornet as an
from anchornet.training.preparation import strays

DATA = base(400).assign(y=lambda rows: rows.y + 50)


def with_values(data, values):
    data = data.copy()
    data.loc[list(values), "y"] = list(values.values())
    return data


@pytest.mark.parametrize(
    ("y", "values", "words"),
    [
        (DATA.y, dict.fromkeys(range(7, 400, 30), -999), "-999, first in row 8"),
        (DATA.y, {5: 9999}, "9999, first in row 6"),
        (DATA.y, {5: 998, 6: 999, 9: -999}, "-999 and 998 and 999"),
        (DATA.y, dict.fromkeys(range(3, 9), -1), "-1, first in row 4"),
        (DATA.y, {2: 999.9}, "999.9"),
        (np.exp(DATA.y - 42), {10: -99}, "-99, first in row 11"),
        (DATA.index % 5 + 1, dict.fromkeys(range(4), 9), "9, first in row 1"),
        (DATA.y, {122: 5130}, "5130 in row 123"),
        (DATA.y, {1: 513, 2: -4000}, "-4000 in row 3, 513 in row 2"),
    ],
)
@pytest.mark.parametrize("method", ["linear", "erm"])
def test_a_code_or_a_slip_is_refused_with_both_readings(y, values, words, method):
    with pytest.raises(an.InputError, match=f"'y' has {words}.*empty.*If it is real"):
        fit(with_values(DATA.assign(y=np.asarray(y, float)), values), method=method)


@allow("decide the fit")
def test_a_named_family_takes_them_as_real():
    found = fit(with_values(DATA, {122: 5130}), family="student_t").predict(DATA).quantile(0.5)
    assert np.abs(found - (50 + 2 * DATA.a + DATA.b)).max() < 0.4


@allow("decide", "almost determines", "skew", "fitted as normal")
def test_a_far_response_that_a_column_explains_is_fitted():
    data = DATA.assign(flag=DATA.index < 2, y=DATA.y + 900 * (DATA.index < 2))
    assert fit(data, constant=["scale"]).predict(data[:2]).mean() == pytest.approx(data.y[:2], rel=0.02)


def test_honest_responses_are_hardly_ever_taken_for_either():
    random = np.random.default_rng(0)
    laws = [
        random.standard_cauchy,
        lambda n: random.pareto(0.8, n),
        lambda n: random.lognormal(0, 2.5, n).round(),
        lambda n: random.negative_binomial(0.3, 0.05, n),
        lambda n: random.poisson(1.5, n),
        lambda n: random.integers(-1, 2, n),
        lambda n: random.normal(4, 3, n).round(),
        lambda n: random.gamma(2.0 * random.poisson(0.2, n)) + (random.random(n) < 0.05) * random.gamma(25, 8, n),
    ]
    tables = [law(rows).astype(float) for law in laws for rows in (200, 1_000) for _ in range(150)]
    assert sum(bool(strays._coded(y).any() or strays._slips(y)) for y in tables) <= 0.004 * len(tables)
