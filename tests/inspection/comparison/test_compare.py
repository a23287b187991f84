import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from fit_cases import allow
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.metrics import roc_auc_score

import anchornet as an
from anchornet.inspection.comparison.api import records_for
from anchornet.model import metrics
from anchornet.training.folds.folds import Folds


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, 240))
    group = np.arange(240) % 12
    frame = pd.DataFrame({"x": x, "z": z, "g": group, "w": random.uniform(0.2, 3, 240)})
    frame["y"] = x + 0.5 * random.normal(size=240)
    frame["clustered"] = frame.y + 2 * random.normal(size=12)[group]
    frame["count"] = random.poisson(np.exp(1 + 0.5 * x) * random.gamma(1.0, size=240))
    frame["label"] = np.where(random.random(240) < special.expit(2 * x), "yes", "no")
    frame["time"], frame["seen"] = np.exp(frame.y).clip(upper=2), np.exp(frame.y) < 2
    return frame


def linear(formula, data, **options):
    return an.fit(formula, data, method="linear", **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("response", "options"), [("y", {"weights": "w"}), ("time", {"event": "seen", "family": "lognormal"})]
)
@allow("longest follow-up")
def test_scores_match_a_loop_over_folds(data, response, options):
    formulas = {"noise": f"{response} ~ z", "signal": f"{response} ~ x"}
    fits = {name: linear(formula, data, **options) for name, formula in formulas.items()}
    found = an.compare(fits, data, folds=3, seed=4)
    fold = Folds.dealt(len(data), 3, 4).fold[records_for([fit._model for fit in fits.values()], data).record]
    nll, crps = np.zeros((2, len(data))), np.zeros((2, len(data)))
    for at, formula in enumerate(formulas.values()):
        for index in range(3):
            test = data[fold == index]
            predictive = linear(formula, data[fold != index], **options).predict(test)
            nll[at, fold == index] = -predictive.log_prob(test[response], test.seen if "event" in options else None)
            crps[at, fold == index] = predictive.crps(test[response])
    weight = data.w if "weights" in options else np.ones(len(data))
    paired = sm.WLS(nll[0] - nll[1], np.ones(len(data)), weight).fit(cov_type="HC1")
    assert found.best == "signal"
    assert found.table.nll.tolist() == pytest.approx(np.average(nll, 1, weight)[::-1])
    assert found.table.loc["noise", ["nll_diff", "nll_se"]].tolist() == pytest.approx([*paired.params, *paired.bse])
    assert found.table.coverage.between(0.84, 0.96).all()
    if "event" in options:
        assert "crps" not in found.table
    else:
        assert found.table.crps.tolist() == pytest.approx(np.average(crps, 1, weight)[::-1])


@allow("'poisson' probably does not suit")
def test_finds_the_better_family_and_says_so(data):
    families = {"<poisson>": "poisson", "nb": "negative_binomial"}
    found = an.compare({name: linear("count ~ x", data, family=f) for name, f in families.items()}, data, folds=3)
    assert "'nb' has the lowest NLL, by more than two standard errors" in str(found)
    assert found.table.coverage["<poisson>"] < 0.8 < found.table.coverage["nb"]
    assert "&lt;poisson&gt;" in found._repr_html_()


@allow("'poisson' probably does not suit")
def test_evaluate_gives_the_exact_crps(data):
    fit = linear("count ~ x", data[:100], family="poisson")
    exact = fit.predict(data[100:]).crps(data["count"][100:]).mean()
    assert fit.evaluate(data[100:]).table.loc["crps", "fit"] == pytest.approx(exact, rel=1e-12)


def test_labels(data):
    found = an.compare({"x": linear("label ~ x", data), "z": linear("label ~ z", data)}, data, folds=3).table
    assert found.auc["x"] == pytest.approx(roc_auc_score(data.label, data.x), abs=0.02)
    assert found.error["x"] == pytest.approx(((data.x > 0) != (data.label == "yes")).mean(), abs=0.03)
    assert found.auc_diff["z"] < -4 * found.auc_se["z"] < 0
    assert 0.7 < found.calibration_slope["x"] < 1.3
    assert "coverage" not in found


def test_whole_groups_take_away_what_a_reference_knows(data):
    fits = {"pooled": linear("clustered ~ x", data, group="g"), "plain": linear("clustered ~ x", data, family="normal")}
    rows, groups = (an.compare(fits, data, folds=3, by_group=whole).table.nll for whole in (False, True))
    assert rows["plain"] - rows["pooled"] > 0.8
    assert abs(groups["plain"] - groups["pooled"]) < 0.3


@allow("were left out")
def test_rows_without_a_response_or_a_weight_are_left_out(data):
    extra = pd.concat([data.head(5).assign(y=np.nan), data.head(5).assign(w=0.0, y=1e6), data])
    fits = {"only": linear("y ~ x", data, weights="w")}
    pd.testing.assert_frame_equal(an.compare(fits, extra, folds=2).table, an.compare(fits, data, folds=2).table)


def test_a_cluster_gives_the_same_table(data):
    distributed = pytest.importorskip("distributed")
    fits = {"x": linear("y ~ x", data), "z": linear("y ~ z", data)}
    with distributed.Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        remote = an.compare(fits, data, folds=2, client=client)
    pd.testing.assert_frame_equal(remote.table, an.compare(fits, data, folds=2).table)


@pytest.mark.parametrize(
    ("formula", "options", "call", "message"),
    [
        ("count ~ x", {"family": "poisson"}, {}, "a density and a probability mass"),
        ("log(count + 1) ~ x", {}, {}, "responses differ"),
        ("count ~ x", {"weights": "w"}, {}, "weights differ"),
        ("count ~ x", {"event": "seen"}, {}, "censoring differs"),
        ("count ~ x", {}, {"by_group": True}, "one group= column"),
        ("count ~ x", {}, {"by_group": "g"}, "they name 0"),
        ("count ~ x", {"group": "g"}, {"by_group": True, "folds": 13}, "as many groups"),
        ("count ~ x", {}, {"folds": 1}, "folds must be"),
    ],
)
@allow("fitted as normal", "'poisson' probably does not suit", "never negative")
def test_refusals(data, formula, options, call, message):
    with pytest.raises(an.InputError, match=message):
        an.compare(
            {"a": linear("count ~ x", data, family="normal"), "b": linear(formula, data, **options)}, data, **call
        )


def test_a_fold_that_cannot_be_fitted_is_named(data):
    rare = data.assign(label=np.arange(len(data)) == 0)
    with pytest.raises(an.InputError, match=r"'a' could not be refitted without fold \d\. .*constant"):
        an.compare({"a": linear("label ~ x", rare)}, rare)


def labelled(random, rows, classes, sharpness=1.0):
    logits = random.normal(size=(rows, classes))
    y = (logits + random.gumbel(size=logits.shape)).argmax(1)
    return special.softmax(sharpness * logits, axis=1), y, random.uniform(0.5, 2, rows)


def test_auc_and_slope_match_other_libraries():
    p, y, weight = labelled(np.random.default_rng(1), 300, 2, 2.0)
    tied = p.round(1)
    assert metrics.auc(tied, y, weight).value == pytest.approx(roc_auc_score(y, tied[:, 1], sample_weight=weight))
    model = sm.Logit(y, sm.add_constant(special.logit(p[:, 1]))).fit(disp=0, cov_type="HC0")
    slope = metrics.calibration_slope(p, y, np.ones(300))
    assert (slope.value, slope.error()) == pytest.approx((model.params[1], model.bse[1]), rel=0.003)
    assert np.isnan(metrics.calibration_slope(p, p.argmax(1), weight).value)
    p, y, weight = labelled(np.random.default_rng(2), 5000, 4, 2.0)
    assert metrics.auc(p, y, weight).value == pytest.approx(
        roc_auc_score(y, p, multi_class="ovr", sample_weight=weight)
    )
    assert metrics.calibration_slope(p, y, weight).value == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("metric", [metrics.auc, metrics.calibration_slope])
def test_standard_errors_match_the_spread_over_simulations(metric):
    random = np.random.default_rng(3)
    found = [metric(*labelled(random, 300, 3)) for _ in range(300)]
    assert np.mean([item.error() for item in found]) == pytest.approx(np.std([item.value for item in found]), rel=0.12)


def test_clustered_errors_are_those_of_the_clusters_means():
    values, clusters = np.random.default_rng(4).normal(size=60), np.arange(60) // 6
    assert metrics.mean(values, np.ones(60)).error(clusters) == pytest.approx(stats.sem(values.reshape(10, 6).mean(1)))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=80), st.integers(2, 10), st.integers(0, 99))
def test_folds_are_even_within_strata(strata, folds, seed):
    strata = np.array(strata)
    fold = Folds.dealt(len(strata), folds, seed, strata).fold
    assert np.ptp(np.bincount(fold, minlength=folds)) <= 1
    assert all(np.ptp(np.bincount(fold[strata == s], minlength=folds)) <= 2 for s in set(strata))
