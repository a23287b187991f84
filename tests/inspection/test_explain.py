"""Shapley contributions."""

from itertools import permutations, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fit_cases import QUICK, allow, base, table

import anchornet as an
from anchornet.cli import main
from anchornet.inspection.effects import shapley

SIX = list("abcdef")


@pytest.fixture(scope="module")
def six():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(1_000, 6)), columns=SIX)
    data["y"] = data.a * data.b + np.sin(2 * data.c) + data.d + 0.2 * np.exp(data.e / 2) * random.normal(size=1_000)
    return an.fit("y ~ .", data, family="normal", method=an.ERM(members=3, steps=600)), data


def test_it_matches_the_average_over_all_orders_of_six_columns(six):
    fit, data = six
    row, against = data.iloc[0], data[10:15]
    sets = list(product([False, True], repeat=6))
    effective_rows = {own: fit.predict(against.assign(**row[SIX][list(own)])).mean().mean() for own in sets}
    expected = np.zeros(6)
    for order in permutations(range(6)):
        steps = [effective_rows[tuple(at in order[:count] for at in range(6))] for count in range(7)]
        expected[list(order)] += np.diff(steps) / 720
    np.testing.assert_allclose(
        fit.explain(data[:1], against=against).iloc[0], [effective_rows[sets[0]], *expected], atol=1e-6
    )


def test_walks_come_close_to_enumeration(six, monkeypatch):
    fit, data = six
    exact = fit.explain(data[:20])
    monkeypatch.setattr(shapley, "EXACT", 0)
    walked = fit.explain(data[:20])
    np.testing.assert_allclose(walked.sum(axis=1), exact.sum(axis=1), atol=1e-9)
    assert np.sqrt(((walked - exact) ** 2).mean(axis=None)) < 0.1 * data.y.std()


def test_noise_gets_about_nothing_and_the_sd_is_owed_to_its_own_column(six):
    fit, data = six
    found, of_sd = (fit.explain(data[:20], of=of) for of in (None, "sd"))
    assert found.f.abs().mean() < 0.03 * found.d.abs().mean()
    assert found.baseline[0] == pytest.approx(fit.predict(data).mean().mean(), abs=0.02)
    assert of_sd[SIX].abs().mean().idxmax() == "e"


def test_the_baseline_is_the_mean_prediction_under_a_log_link(six):
    data = six[1].assign(y=np.random.default_rng(0).poisson(np.exp(six[1].a + 0.5 * six[1].b)))
    fit = an.fit("y ~ .", data, family="poisson", method="linear")
    assert fit.explain(data[:1]).baseline[0] == pytest.approx(fit.predict(data).mean().mean(), rel=0.005)


@pytest.mark.parametrize("method", QUICK)
@allow("not converged", "R-hat", "diverg", "intervals hold only", "mean prediction", "Pareto")
def test_contributions_sum_to_the_prediction_after_a_file(method, tmp_path):
    an.fit("y ~ .", table(), method=QUICK[method]).save(tmp_path / "m", keep_rows=True)
    fit, rows = an.load(tmp_path / "m"), table(3, 1).set_axis(list("pqr"))
    p = fit.predict(rows)
    for of, expected in ((None, p.mean()), ("sd", p.std()), (an.Quantile(0.9), p.quantile(0.9))):
        found = fit.explain(rows, of=of)
        assert list(found.columns) == ["baseline", "x", "z", "kind"] and list(found.index) == list("pqr")
        np.testing.assert_allclose(found.sum(axis=1), expected, rtol=1e-12)


@allow("unseen in training", "missing or absurd")
def test_every_kind_of_column_keeps_its_meaning_in_the_file(tmp_path):
    random, count = np.random.default_rng(0), np.arange(300)
    data = base().assign(
        when=pd.Timestamp("2024-01-01", tz="Europe/Paris") + pd.to_timedelta(random.integers(0, 900, 300), "h"),
        wait=pd.to_timedelta(random.integers(0, 900, 300), "h"),
        code=pd.Series(["01", "1.10", "1.1", None])[count % 4].to_numpy(),
        level=pd.Categorical(count % 7),
        flag=count % 3 == 0,
        whole=pd.array(np.where(count % 9, count % 11, None), dtype="Int64"),
        school=count % 10,
        area=count % 2,
        exposure=random.uniform(1, 2, 300),
    )
    formula = "y ~ a + when + wait + C(code) + level + flag + whole"
    fit = an.fit(formula, data, group="area/school", offset="exposure", varying=["b"], method="linear")
    fit.save(tmp_path / "m")
    rows = data[:3].assign(a=[0, np.nan, 1], school=[0, 1, 99])
    found = an.load(tmp_path / "m").explain(rows)
    assert list(found.columns[-3:]) == ["b", "exposure", "area/school"]
    np.testing.assert_allclose(found.sum(axis=1), fit.predict(rows).mean())
    np.testing.assert_allclose(found, fit.explain(rows, against=data[:256]), atol=0.3)
    assert found.exposure[0] == pytest.approx(rows.exposure[0] - data.exposure.mean(), abs=0.1)


def test_labels_and_edges():
    data = table().assign(high=lambda own: np.where(own.y > 1, "yes", "no"))
    two, three = an.fit("high ~ x + z", data, method="linear"), an.fit("kind ~ y + x", data, method="linear")
    np.testing.assert_allclose(two.explain(data[:4]).sum(axis=1), two.predict(data[:4]).probabilities().yes)
    np.testing.assert_allclose(
        three.explain(data[:4], label="b").sum(axis=1), three.predict(data[:4]).probabilities().b
    )
    assert two.explain(data[:0]).shape == (0, 3)
    for formula in ("y ~ 1", "y ~ x"):
        fit = an.fit(formula, data, method="linear")
        np.testing.assert_allclose(fit.explain(data[:2]).sum(axis=1), fit.predict(data[:2]).mean())
    for fit, options, message in [
        (three, {}, "Say with label="),
        (two, {"of": "sd"}, "for a response of numbers"),
        (two, {"of": "median"}, "of= takes"),
        (two, {"against": data[:0]}, "at least one row"),
    ]:
        with pytest.raises(an.InputError, match=message):
            fit.explain(data, **options)


def test_a_file_of_format_1_needs_rows_to_compare_with():
    folder = Path(__file__).parents[1] / "models"
    fit, rows = an.load(folder / "v1-linear.anchornet"), an.read_table(folder / "rows.csv")[:2]
    with pytest.raises(an.InputError, match="against="):
        fit.explain(rows)
    assert fit.explain(rows[:1], against=rows[:1]).iloc[0, 1:].abs().max() < 1e-9


def test_the_command_and_its_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = table().rename(columns={"x": "$x$"})
    (fit := an.fit("y ~ .", data, method="linear")).save("m")
    data[:5].to_csv("rows.csv", index=False)
    assert main(["explain", "m", "rows.csv", "--of", "quantile=0.9", "--out", "why.csv", "--plot", "why.png"]) == 0
    np.testing.assert_allclose(pd.read_csv("why.csv"), fit.explain(data[:5], of=an.Quantile(0.9)), atol=1e-9)
    labels = [label.get_text() for label in fit.plot_explanation(data[:1]).axes[0].get_yticklabels()]
    assert labels[-1] == f"prediction: {fit.predict(data[:1]).mean()[0]:.4g}"
    assert any(label.startswith(r"\$x\$ = ") for label in labels)


@pytest.mark.filterwarnings("ignore::anchornet.FitWarning")
@pytest.mark.parametrize("rows", [2_000, 20_000])
def test_a_flag_that_few_rows_have_gets_its_exact_contribution(rows):
    random, slopes = np.random.default_rng(0), pd.Series({"a": 2, "b": 1, "flag": 200})
    table = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"]).assign(flag=np.arange(rows) % 200 // 199)
    fit = an.fit("y ~ .", table.assign(y=table @ slopes + random.normal(size=rows)), method="linear", family="normal")
    exact = (table - table.mean()) * slopes
    np.testing.assert_allclose(fit.explain(table[:10])[slopes.index], exact[:10], atol=0.2)
