"""Scores on the user's own rows, and the tallies behind effects."""

import json

import numpy as np
import pandas as pd
import pytest
from fit_cases import QUICK, allow, base, table
from scipy import stats
from simulations import response_for
from sklearn import metrics

import anchornet as an
from anchornet.cli import main
from anchornet.families import FAMILIES


def policies(rows, seed):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.normal(size=rows), "area": random.choice(list("ABC"), rows)})
    data["years"] = random.uniform(0.1, 1, rows)
    return data.assign(claims=random.poisson(data.years * np.exp(0.5 * data.x + 0.4 * (data.area == "B"))))


@pytest.fixture(scope="module")
def tariff():
    return an.fit("claims ~ x + area", policies(3_000, 0), family="poisson", offset="log(years)", method="linear")


def test_the_scores_of_numbers():
    train, new = base(), base(500, 1)
    fit = an.fit("y ~ a + b", train, method="linear")
    found, p = fit.evaluate(new).table, fit.predict(new)
    plain = -stats.norm(train.y.mean(), train.y.std(ddof=0)).logpdf(new.y)
    own = -p.log_prob(new.y)
    expected = [own.mean(), stats.sem(own), plain.mean(), (own - plain).mean(), stats.sem(own - plain)]
    np.testing.assert_allclose(found.loc["nll"], expected, rtol=1e-4)
    assert found.fit.rmse == pytest.approx(metrics.root_mean_squared_error(new.y, p.mean()))
    assert found.fit.crps == pytest.approx(p.crps(new.y).mean())
    assert found.fit.coverage == pytest.approx(new.y.between(*p.interval()).mean())


def test_the_scores_of_labels():
    train, new = (base(400, seed).assign(y=lambda own: np.where(own.y > 1, "yes", "no")) for seed in (0, 1))
    fit = an.fit("y ~ a", train, method="linear")
    result, chance, truth = fit.evaluate(new), fit.predict(new).probabilities().yes, new.y == "yes"
    expected = [own(truth, chance) for own in (metrics.log_loss, metrics.brier_score_loss, metrics.roc_auc_score)]
    np.testing.assert_allclose(result.table.fit[["nll", "brier", "auc"]], expected)
    assert (result.by.actual.item(), result.by.expected.item()) == pytest.approx((truth.sum(), chance.sum()))
    assert fit.evaluate(new, label="no").by.actual.item() == (~truth).sum()


def test_actual_against_expected_with_exposure(tariff):
    new = policies(5_000, 1)
    result, new = tariff.evaluate(new, by="area"), new.assign(expected=tariff.predict(new).mean())
    sums = new.groupby("area")[["years", "claims", "expected"]].sum()
    np.testing.assert_allclose(result.by[["exposure", "actual", "expected"]], sums)
    np.testing.assert_allclose(result.by.ratio_se, sums.expected**-0.5, rtol=0.1)
    np.testing.assert_allclose(result.deciles.exposure, new.years.sum() / 10, rtol=0.01)
    assert result.deciles.expected_rate.is_monotonic_increasing and result.deciles.lift[10] > 2
    rate = policies(3_000, 0)[["claims", "years"]].sum()
    plain = -stats.poisson(new.years * rate.claims / rate.years).logpmf(new.claims).mean()
    assert result.table.constant.nll == pytest.approx(plain, abs=2e-3)
    assert len(result.plot().axes) == 4 and len(tariff.evaluate(new, by="x").by) == 4


def test_effects_are_a_table_of_relativities(tariff):
    data = policies(3_000, 0)
    found, sums = (
        tariff.effects(data, draws=20),
        data.groupby("area").agg({"x": "size", "years": "sum", "claims": "sum"}),
    )
    np.testing.assert_allclose(found[["rows", "exposure", "events"]], [sums.sum(), sums.loc["B"], sums.loc["C"]])
    np.testing.assert_allclose(found[["base_rows", "base_exposure", "base_events"]][1:], [sums.loc["A"]] * 2)
    assert tariff.effects(data, columns="x", by="area", draws=20).rows.tolist() == sums.x.tolist()
    assert "events" not in tariff.effects(data.drop(columns="claims"), draws=20)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::anchornet.FitWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_beats_its_constant(family):
    data = base(600).assign(n=9)
    data["y"] = response_for(family, data.a.to_numpy() / 2)
    trials = "n" if FAMILIES[family].needs_trials else None
    result = an.fit("y ~ a", data[:400], family=family, trials=trials, method=QUICK["linear"]).evaluate(data[400:])
    assert result.table["diff"].nll < -2 * result.table.diff_se.nll
    assert result.deciles.lift.iloc[0] < 1 < result.deciles.lift.iloc[-1]


@allow("unseen in training")
def test_errors_count_new_groups_and_not_their_rows():
    def grouped(seed):
        data = base(400, seed).assign(g=np.arange(400) % 20 + 100 * seed)
        return data.assign(y=data.y + np.random.default_rng(seed).normal(0, 2, 20)[data.g % 100])

    fit, new = an.fit("y ~ a + b", grouped(0), group="g", method="linear"), grouped(1)
    of_groups = pd.Series(-fit.predict(new).log_prob(new.y)).groupby(new.g).mean()
    assert fit.evaluate(new).table.fit_se.nll == pytest.approx(of_groups.sem())


def test_what_it_warns_of_and_refuses():
    fit = an.fit("y ~ .", table(), method="linear")
    with pytest.warns(an.FitWarning, match="trained on all of these rows"):
        fit.evaluate(table())
    for data, options, message in [
        (table(9, 1).drop(columns="y"), {}, "'y'"),
        (table(1, 1), {}, "at least 2 rows"),
        (table(9, 1), {"time": 3}, "with censoring"),
        (table(9, 1), {"by": "nothing"}, "nothing"),
    ]:
        with pytest.raises(an.InputError, match=message):
            fit.evaluate(data, **options)


def test_the_command(tariff, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tariff.save("m")
    (new := policies(300, 1).replace("A", "B")).assign(note=["<b>", None] * 150).to_csv("new.csv", index=False)
    assert main(["evaluate", "m", "new.csv", "--by", "note", "--json", "--plot", "lift.svg"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [own["actual"] for own in found["by"]] == [new.claims[::2].sum(), new.claims[1::2].sum()]
    assert "<b>" not in tariff.evaluate("new.csv", by="note")._repr_html_()
