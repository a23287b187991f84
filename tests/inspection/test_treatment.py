"""Treatment effects, against the known truth of simulations and against closed forms."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from fit_cases import allow
from lifelines import KaplanMeierFitter
from numpy.testing import assert_allclose
from scipy import special
from studies import FORMULA, study

import anchornet as an

LINEAR = {"treatment": "t", "method": "linear", "group": False}


def table(rows=1_500, seed=0):
    """x confounds, and the effect is 1 + (kind == "b")."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.normal(size=rows), "kind": random.choice(["a", "b"], rows)})
    data["t"] = 1 * (random.random(rows) < special.expit(0.8 * data.x + (data.kind == "b") - 0.5))
    return data.assign(y=2 * data.x + data.t * (1 + (data.kind == "b")) + random.normal(size=rows))


def near(found, truth, arm=0):
    line = found.table.iloc[arm]
    return abs(line.effect - truth) < 3 * line.sd


@pytest.fixture(scope="module")
def found():
    return an.treatment_effect("y ~ x + kind * t", table(), family="normal", **LINEAR)


def test_it_undoes_the_confounding_and_says_what_it_assumes(found):
    line = found.table.iloc[0]
    assert near(found, 1.5) and line.sd < 0.08 and line.unadjusted > 2.5 and found.lower < found.effect < found.upper
    assert found.balance.before.abs().max() > 0.6 and found.balance.after.abs().max() < 0.1
    assert "affects both" in repr(found) and "<table" in found._repr_html_()
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["table"][0]["effect"] == found.effect
    found.plot(by="x").savefig(io.BytesIO())


def test_subgroups_rows_and_rules(found):
    data, by = table(), found.by("kind")
    assert (np.abs(by.effect - [1, 2]) < 3 * by.sd).all() and found.heterogeneity < 0.01
    assert np.average(by.effect, weights=by.rows) == pytest.approx(found.effect)
    assert_allclose(found.rows.groupby(data.kind).effect.mean(), [1, 2], atol=0.25)
    assert np.corrcoef(found.rows.propensity, special.expit(0.8 * data.x + (data.kind == "b") - 0.5))[0, 1] > 0.98
    value = found.policy_value(lambda rows: rows.kind == "b")
    assert value.gain["all 0"] == pytest.approx(by.effect["b"] * (data.kind == "b").mean())
    assert value.value["as observed"] == pytest.approx(data.y.mean())
    assert value.equals(found.policy_value((data.kind == "b").sample(frac=1, random_state=0)))


@pytest.mark.slow
def test_each_target_has_its_own_effect():
    data = table(6_000)
    data["y"] += data.t * data.x
    e, effects = special.expit(0.8 * data.x + (data.kind == "b") - 0.5), 1 + (data.kind == "b") + data.x
    for target, weights in {"all": None, "treated": data.t, "overlap": e * (1 - e)}.items():
        own = an.treatment_effect("y ~ x * t + kind * t", data, target=target, family="normal", **LINEAR)
        assert near(own, np.average(effects, weights=weights)) and own.table.sd.item() < 0.05


@pytest.mark.parametrize("wrong", ["response", "treatment"])
@allow("still differ")
@pytest.mark.slow
def test_one_right_model_is_enough(wrong, monkeypatch):
    monkeypatch.setattr("anchornet.inspection.treatment.sieve.corrected", lambda scores, _: scores.nuisances)
    random, data = np.random.default_rng(1), table(8_000)
    bent = np.exp(data.x / 2)
    data["t"] = 1 * (random.random(8_000) < special.expit(bent - 1.5 if wrong == "treatment" else 0.7 * data.x - 1))
    data["y"] = data.t + 2 * (bent if wrong == "response" else data.x) + random.normal(size=8_000)
    assert near(an.treatment_effect("y ~ x", data, family="normal", **LINEAR), 1)


def test_the_sieve_takes_out_a_bend_that_both_models_miss():
    random, data = np.random.default_rng(1), table(3_000)
    bend = np.abs(data.x) - 0.8
    data["t"] = 1 * (random.random(3_000) < special.expit(bend))
    data["y"] = data.t + bend + random.normal(size=3_000)
    assert smf.ols("y ~ t + x", data).fit().params["t"] > 1.25
    assert near(an.treatment_effect("y ~ x", data, family="normal", **LINEAR), 1)


def test_a_constant_effect_has_the_error_and_the_robustness_value_of_least_squares():
    data = table(4_000).eval("y = y - t * (kind == 'b')")
    own = an.treatment_effect("y ~ x + kind", data, target="overlap", family="normal", **LINEAR)
    peer = smf.ols("y ~ t + x + kind", data).fit()
    f = peer.tvalues["t"] ** 2 / peer.df_resid
    assert own.table.sd.item() == pytest.approx(peer.bse["t"], rel=0.05) and own.heterogeneity > 0.05
    assert own.sensitivity.effect.item() == pytest.approx((np.sqrt(f**2 + 4 * f) - f) / 2, rel=0.03)


def test_three_arms_against_the_one_called_placebo():
    random, data = np.random.default_rng(1), table()
    arm = (random.gumbel(size=(1_500, 3)) + np.outer(data.x, [0, 0.5, -0.5])).argmax(1)
    data = data.assign(t=np.array(["placebo", "high", "low"])[arm], y=2 * data.x + np.array([0, 2, 1])[arm])
    own = an.treatment_effect("y ~ . - t", data.assign(y=data.y + random.normal(size=1_500)), **LINEAR)
    assert list(own.effect.index) == ["high", "low"] and near(own, 2) and near(own, 1, 1)
    assert len(own.by("kind")) == 4 and "effect_low" in own.rows
    own.plot("kind").savefig(io.BytesIO())


@pytest.mark.slow
def test_labels_and_counts_over_an_exposure():
    random, data = np.random.default_rng(1), table(3_000)
    data["years"] = random.uniform(0.5, 2, 3_000) * (1 + data.t)
    data["ill"] = np.where(random.logistic(data.x - data.t) > 0, "yes", "no")
    data["n"] = random.poisson(data.years * np.exp(0.5 * data.x + 0.4 * data.t))
    labelled = an.treatment_effect("ill ~ x + kind", data, **LINEAR)
    assert near(labelled, (special.expit(data.x - 1) - special.expit(data.x)).mean()) and "is yes" in repr(labelled)
    counted = an.treatment_effect("n ~ x + kind", data, offset="log(years)", target="overlap", **LINEAR).table.iloc[0]
    assert counted.ratio == pytest.approx(np.exp(0.4), rel=0.08)


def lifetimes(rows, *, randomised):
    random, data = np.random.default_rng(1), table(rows)
    data["t"] = random.integers(2, size=rows) if randomised else data.t
    life = random.exponential(np.exp(0.6 * data.x + 0.5 * data.t))
    end = np.minimum(random.exponential(2 * np.exp(0 if randomised else 0.6 * data.x), rows), 3)
    return data.assign(y=np.minimum(life, end), died=life < end)


@pytest.mark.slow
def test_survival_under_confounding_and_censoring_that_follows_the_columns():
    data = lifetimes(4_000, randomised=False)
    means = [np.exp(0.6 * data.x + 0.5 * arm) for arm in (1, 0)]
    truths = {
        an.Survival(1): lambda mean: np.exp(-1 / mean),
        an.RestrictedMean(2): lambda mean: mean * -np.expm1(-2 / mean),
    }
    for of, truth in truths.items():
        own = an.treatment_effect("y ~ x + kind", data, event="died", of=of, **LINEAR)
        assert near(own, (truth(means[0]) - truth(means[1])).mean()) and "censored" in repr(own)
    with pytest.raises(an.InputError, match="Censoring hides the mean"):
        an.treatment_effect("y ~ x", data, event="died", **LINEAR)
    with pytest.raises(an.InputError, match="earlier time"):
        an.treatment_effect("y ~ x", data, event="died", of=an.Survival(4), **LINEAR)


def test_a_trial_without_columns_has_kaplan_and_meiers_curves():
    data = lifetimes(1_000, randomised=True)
    own = an.treatment_effect("y ~ 1", data, event="died", of=an.Survival(1), **LINEAR).table.iloc[0]
    curves = [KaplanMeierFitter().fit(arm.y, arm.died).predict(1) for _, arm in data.groupby("t")]
    assert_allclose([own.base_mean, own["mean"]], curves, atol=0.006)


def test_counted_rows_are_their_copies_and_sampling_weights_move_the_population():
    data = table(4_000).assign(x=lambda own: own.x.round().clip(-1, 1), y=lambda own: 1 * (own.y > 1))
    counts = data.value_counts().reset_index(name="w")
    whole = an.treatment_effect("y ~ x + kind", data, **LINEAR).table
    counted = an.treatment_effect("y ~ x + kind", counts, weights="w", weight_type="frequency", **LINEAR).table
    assert_allclose(counted[["effect", "sd"]], whole[["effect", "sd"]], rtol=0.03)
    survey = table().assign(w=lambda own: np.where(own.kind == "b", 900.5, 100.5))
    own = an.treatment_effect("y ~ x + kind * t", survey, weights="w", weight_type="sampling", **LINEAR)
    assert near(own, 1.9) and 0.06 < own.table.sd.item() < 0.12


@pytest.mark.parametrize("mixed", [False, True])
def test_groups_are_the_independent_draws(mixed):
    random, data = np.random.default_rng(1), table().assign(g=np.arange(1_500) // 25)
    data["t"] = data.t if mixed else data.g % 2
    level, slope = random.normal(size=(2, 60))[:, data.g]
    data["y"] = data.x + level + data.t * (1 + slope) + random.normal(size=1_500)
    own = an.treatment_effect("y ~ x + kind", data, **LINEAR | {"group": "g"}, family="normal")
    peer = smf.ols("y ~ t + x + kind", data).fit(cov_type="cluster", cov_kwds={"groups": data.g})
    assert own.table.sd.item() == pytest.approx(peer.bse["t"], rel=0.25) and near(own, 1) and "60 groups" in repr(own)


def test_rows_without_counterparts_refuse_the_effect_for_all():
    data = table(3_000).eval("t = t * (x > 0)").eval("y = x + t + y % 1")
    with pytest.raises(an.InputError, match=r"do not overlap.*t = 1.*'treated' or target='overlap'"):
        an.treatment_effect("y ~ x + I(x / abs(x))", data, **LINEAR)
    own = an.treatment_effect("y ~ x + I(x / abs(x))", data, target="treated", **LINEAR)
    assert near(own, 1) and own.rows.effect[data.x < -0.1].isna().all()


def test_rows_without_a_treatment_are_left_out_of_a_file(tmp_path, found):
    extra = pd.DataFrame({"x": [0.0], "kind": ["a"], "t": [None], "y": [50.0]})
    pd.concat([extra, table()]).to_csv(tmp_path / "study.csv", index=False)
    with pytest.warns(an.FitWarning, match="1 row.*missing"):
        own = an.treatment_effect("y ~ x + kind * t", tmp_path / "study.csv", family="normal", **LINEAR)
    assert own.effect == pytest.approx(found.effect, abs=1e-4) and own.rows.iloc[0].isna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treatment": "x"}, "2 to 10 arms"),
        ({"treatment": "arm"}, "column"),
        ({"treatment": "rare"}, "needs 10 rows"),
        ({"treatment": "y"}, "response"),
        ({"base": 2}, "arm of 't'"),
        ({"target": "att"}, "treated"),
        ({"folds": 1}, "folds"),
        ({"level": 90}, "level"),
    ],
)
def test_mistakes_are_named(options, message):
    data = table(200).assign(rare=np.arange(200) < 5, y=lambda own: own.y > 1)
    with pytest.raises(an.InputError, match=message):
        an.treatment_effect("y ~ x", data, **LINEAR | options)


def test_mistaken_questions_are_named(found):
    for ask, message in {lambda: found.by("y"): "not adjusted", lambda: found.policy_value([1]): "each of"}.items():
        with pytest.raises(an.InputError, match=message):
            ask()
    with pytest.raises(an.InputError, match="on the mean"):
        an.treatment_effect("y ~ x", table(200), of="sd", **LINEAR)
    with pytest.raises(an.InputError, match="one of the arms"):
        found.policy_value("kind")


@pytest.mark.slow
@allow("next to no counterparts", "still differ")
def test_the_default_is_about_unbiased_under_bent_confounding():
    errors = []
    for seed in range(500, 506):
        data = study("strong confounding", seed)
        line = an.treatment_effect(FORMULA, data, treatment="t", seed=seed).table.iloc[0]
        errors.append((line.effect - data.effect.mean()) / line.sd)
    assert abs(np.mean(errors)) < 1.2 and np.abs(errors).max() < 3.3
