"""Nothing that a user has is written over, and calls that are easy to get wrong are not."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from fit_cases import QUICK, allow, base, numbers
from scipy import stats
from simulations import drifting

import anchornet as an
from anchornet.cli import main
from anchornet.model.stages.monotone.constraint import Monotone

DATA = base(80)


@pytest.fixture(scope="module")
def fit():
    return an.fit("y ~ .", DATA, method="linear")


@pytest.fixture
def folder(tmp_path, monkeypatch, fit):
    monkeypatch.chdir(tmp_path)
    for name in ("train.csv", "other.csv", "bare", "table.anchornet", "table.html", "table.png", "other.csv.gz"):
        DATA.to_csv(name, index=False)
    DATA.to_parquet("other.parquet")
    DATA.to_excel("other.xlsx")
    DATA.to_pickle("other.pkl")
    DATA.assign(note='<html> "format":"anchornet"').to_csv("quoting.csv")
    (tmp_path / "link.anchornet").symlink_to("train.csv")
    tables = {path: path.read_bytes() for path in tmp_path.iterdir()}
    fit.save("model")
    yield [path.name for path in tables]
    assert tables == {path: path.read_bytes() for path in tables}


@pytest.mark.slow
def test_neither_a_model_nor_a_page_replaces_a_table(fit, folder):
    audit = an.audit(fit, DATA, seed=0)
    for write, own in ((fit.save, "model"), (audit.to_html, "page")):
        for name in folder:
            with pytest.raises(an.InputError, match="Choose another path"):
                write(name)
        write(own)
        write(own)
    with pytest.raises(an.InputError, match="is no page"):
        audit.to_html("model")


@pytest.mark.parametrize(
    "command",
    [
        "fit train.csv y~a --out other.csv",
        "fit train.csv y~a --report other.xlsx",
        "fit train.csv y~a --report model",
        "fit train.csv y~a --validation other.csv --out other.csv",
        "audit model train.csv --out other.parquet",
        "conformalize model train.csv --out other.csv",
        "conformalize model train.csv --out model",
        "evaluate model train.csv --plot table.png",
        "predict model train.csv --out train.csv",
    ],
)
def test_a_command_refuses_before_it_works(command, folder, capsys):
    assert main(command.split()) == 2
    printed = capsys.readouterr()
    assert "Choose another path" in printed.err and not printed.out


def test_draws_without_a_seed_are_independent(fit):
    network, rows = an.Network(width=8), DATA[:1]
    for draw in (
        lambda **seed: fit.predict(rows).sample(4_000, **seed),
        lambda **seed: fit.sample(rows, 4_000, **seed),
        lambda **seed: network.sample(np.ones((1, 2)), 4_000, **seed),
    ):
        assert abs(np.corrcoef(draw()[:, 0], draw()[:, 0])[0, 1]) < 0.1  # six standard errors
        np.testing.assert_array_equal(draw(seed=3), draw(seed=3))


@pytest.mark.parametrize("levels", [[0.1, 0.5, 0.9], (0.1, 0.5, 0.9), [0.5]])
def test_a_list_of_levels_is_not_paired_with_the_rows(fit, levels):
    with pytest.raises(an.InputError, match=r"use quantiles\(levels\)"):
        fit.predict(DATA[: len(levels)]).quantile(levels)


@pytest.mark.parametrize("wild", ["1970-01-01", "2202-01-01", "9999-12-31"])
def test_a_stray_time_is_named(wild):
    table = drifting(1_096, 0).assign(t=pd.date_range("2021-01-01", periods=1_096).strftime("%Y-%m-%d"))
    stray = table.assign(t=table.t.mask(table.index.isin([122, 700]), wild))
    with pytest.raises(an.InputError, match=f"'{wild}.*' in row 123"):
        an.fit("y ~ x", stray, time="t")
    with pytest.raises(an.InputError, match=r"In the validation rows.*in row 101"):
        an.fit("y ~ x", table[:600], time="t", validation=stray[600:])


def test_times_that_only_thin_out_are_no_strays():
    table = base(120).assign(t=np.repeat([0, 0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 24, 72], 10))
    assert an.fit("y ~ a", table, time="t", method="linear").drift.shape == (1, 5)


@allow("follow", "assumed tail", "probably")
@pytest.mark.parametrize("family", ["weibull", "lognormal", "normal", "poisson"])
def test_a_restricted_mean_far_beyond_the_lifetimes_is_the_mean(family):
    random, arm = np.random.default_rng(0), np.arange(400) % 2
    days = {"normal": random.normal(100 + 3 * arm), "poisson": random.poisson(3 + 3 * arm)}
    table = pd.DataFrame({"arm": arm, "days": days.get(family, random.weibull(2, 400) * (3 + 3 * arm))})
    fit = an.fit("days ~ arm", table, family=family, method="linear")
    expected = fit.effects(table[:40])[["effect", "predicted"]]
    for limit in (3_650, 36_500, 1e9):
        found = fit.effects(table[:40], of=an.RestrictedMean(limit))[["effect", "predicted"]]
        np.testing.assert_allclose(found, expected, rtol=3e-3)


def test_a_restricted_mean_is_the_area_under_the_curve(fit):
    predictive = fit.predict(DATA[:9])
    times = np.linspace(0, 1.5, 3_001)
    area = np.trapezoid(stats.norm.sf(times, predictive.mean()[:, None], predictive.std()[:, None]), times)
    np.testing.assert_allclose(an.RestrictedMean(1.5).predicted(predictive), area, atol=3e-3)


def test_a_tiny_skewed_response_gives_the_same_fit_rescaled():
    table = base(400).assign(y=lambda rows: np.exp(rows.y / 2))
    usual, tiny = (an.fit("y ~ .", table.assign(y=table.y * unit), method=QUICK["erm"]) for unit in (1, 1e-18))
    assert tiny.family == usual.family != "normal"
    np.testing.assert_allclose(1e18 * numbers(tiny, table), numbers(usual, table), rtol=5e-3)


def test_explaining_under_constraints_takes_few_evaluations(monkeypatch):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 8))).add_prefix("x")
    table["y"] = np.tanh(2 * table.x0) * (2 + np.tanh(table.x1)) + table.x2 + 0.1 * table.x7 * table.x6
    fit = an.fit("y ~ .", table, method=QUICK["erm"], monotone={"x0": 1, "x2": 1})
    counts, targets = [], Monotone.targets
    monkeypatch.setattr(Monotone, "targets", lambda *own: counts.append(len(own[-1])) or targets(*own))
    found = fit.explain(table[:1])
    assert sum(counts) < 300 and found.sum(axis=1)[0] == pytest.approx(fit.predict(table[:1]).mean()[0])


@allow("unseen in training")
def test_too_many_given_groups_are_refused_before_any_solve(monkeypatch):
    table = base(200).assign(g=np.arange(200) % 20, h=np.arange(200) % 7)
    fit = an.fit("y ~ a", table, group=["g", "h"], method=an.ERM(steps=10))
    given = base(90_000, 1).assign(g=np.arange(90_000) % 50_000, h=np.arange(90_000) % 4_999)
    monkeypatch.delattr("anchornet.training.stages.update._Search.run")
    with pytest.raises(an.InputError, match=r"in 54,999 groups of several factors, and this fit takes about 43,690"):
        fit.predict(table, given=given)


@pytest.mark.slow
def test_joint_draws_of_a_forecast_take_little_more_than_their_own_memory():
    table = drifting(2_500, 0)
    fit = an.fit("y ~ x", table[:500], time="t", method="linear")
    tracemalloc.start()
    draws = fit.sample(table[500:], 5_000, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * draws.nbytes
    np.testing.assert_allclose(draws.std(0), fit.predict(table[500:]).std(), rtol=0.06)


@pytest.mark.slow
def test_horizons_at_the_edges():
    table = drifting(120, 0).assign(t=pd.date_range("2024-01-01", periods=120))
    fit = an.fit("y ~ x", table, time="t", method="linear")
    for horizon, message in (
        ("999 years", "room for only 0"),
        ("1ns", "shorter than any step"),
        ("9" * 30 + "h", "must be"),
    ):
        with pytest.raises(an.InputError, match=message):
            an.backtest(fit, table, horizon=horizon)
    weeks = (an.backtest(fit, table, horizon=own, origins=2).table for own in (np.timedelta64(7, "D"), "1 week"))
    pd.testing.assert_frame_equal(*weeks)
