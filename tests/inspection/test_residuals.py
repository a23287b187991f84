"""Quantile residuals are standard normal under a right fit, and show each way of being wrong."""

import io

import numpy as np
import pandas as pd
import pytest
from fit_cases import allow
from numpy.testing import assert_allclose
from scipy import signal, stats
from statsmodels.tsa.stattools import acf

import anchornet as an

ALONE = {"method": "linear", "group": False, "time": False}


def table(rows=1_500, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.normal(size=rows), "kind": random.choice(["$a$", "b", None], rows)})
    life, end = np.exp(data.x) * random.weibull(2, rows), random.uniform(0, 4, rows)
    return data.assign(
        y=data.x + random.normal(size=rows),
        n=random.poisson(np.exp(data.x)),
        label=np.array(list("uvw"))[(random.gumbel(size=(rows, 3)) + np.outer(data.x, [0, 1, -1])).argmax(1)],
        months=np.minimum(life, end),
        died=life < end,
    )


@pytest.mark.parametrize(
    ("response", "options"),
    [("y", {}), ("n", {"family": "poisson"}), ("label", {}), ("months", {"family": "weibull", "event": "died"})],
)
def test_a_right_fit_has_standard_normal_residuals(response, options):
    found = an.fit(f"{response} ~ x + kind", table(4_000), **ALONE, **options).residuals(table(seed=1))
    assert stats.kstest(found.values, "norm").pvalue > 0.005
    assert (np.abs(found.shape.value - found.shape.expected) < 3.5 * found.shape.sd).all()
    (figure := found.plot()).savefig(io.BytesIO())
    assert [axes.get_xlabel() for axes in figure.axes[1:]] == ["normal quantile", "x", "kind"]


@allow("does not suit")
def test_they_follow_the_rows_and_show_overdispersion():
    data = table().assign(n=lambda own: own.n * 3.0).set_axis(range(5, 1_505))
    fit = an.fit("n ~ x", data, family="poisson", **ALONE)
    found = fit.residuals(data.assign(n=data.n.mask(data.index == 7)))
    assert found.values.index.equals(data.index) and list(data.index[found.values.isna()]) == [7]
    assert found.shape.value["sd"] > 1.3 and found.correlation.empty and "1,499 rows" in repr(found)


def test_correlation_along_time_is_the_autocorrelation_in_any_order_of_rows():
    data = table().assign(day=pd.date_range("2020-01-01", periods=1_500))
    data["y"] = data.x + signal.lfilter([1], [1, -0.6], data.y - data.x)
    fit = an.fit("y ~ x", data, **ALONE)
    found = fit.residuals(data.sample(frac=1, random_state=0), time="day")
    assert_allclose(
        found.correlation.loc["day", "correlation"], acf(found.values.sort_index(), True, 24)[1:], atol=0.005
    )
    assert "one step apart along day" in repr(found) and len(found.plot().axes) == 5


def test_correlation_within_groups_is_the_intraclass_one_and_lags_stay_within_them():
    data = table().assign(g=np.arange(1_500) // 5, visit=np.arange(1_500) % 5)
    data["y"] += np.random.default_rng(1).normal(size=300)[data.g]
    found = an.fit("y ~ x", data, **ALONE).residuals(data, group="g", time="visit").correlation
    assert list(found.index) == [("g", 0), *(("visit", lag) for lag in (1, 2, 3, 4))]
    assert_allclose(found.correlation, 0.5, atol=0.08)
    assert_allclose(found.sd**-2, [3_000, 1_200, 900, 600, 300])


def test_of_many_columns_the_one_with_a_bend_is_drawn_first():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 21))).add_prefix("x")
    data = data.assign(y=data.pop("x20") + data.x17**2)
    figure = an.fit("y ~ .", data, family="normal", **ALONE).residuals(data).plot()
    assert len(figure.axes) == 14 and figure.axes[2].get_xlabel() == "x17"


def test_mistakes_are_named():
    fit = an.fit("y ~ x", data := table(50), **ALONE)
    cases = {"4 rows": (data[:3], {}), "'y'": (data[["x"]], {}), "labels": (data, {"time": "label"})}
    for message, (rows, options) in (cases | {"name of a column": (data, {"group": data.kind})}).items():
        with pytest.raises(an.InputError, match=message):
            fit.residuals(rows, **options)
