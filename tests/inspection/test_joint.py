"""Fits of several responses, as users meet them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from dependent import KINDS, pair
from fit_cases import allow
from numpy.testing import assert_allclose
from scipy import special, stats

import anchornet as an

LINEAR = {"method": "linear", "group": False}


def table(rows=1_500, seed=0):
    """A number, a count and a label, whose normal scores all have a correlation of 0.7. The labels run c, a, b."""
    random = np.random.default_rng(seed)
    x, z = random.normal(size=rows), random.multivariate_normal(np.zeros(3), 0.7 + 0.3 * np.eye(3), rows)
    count = stats.poisson.ppf(special.ndtr(z[:, 1]), np.exp(0.3 * x - 0.3))
    return pd.DataFrame(
        {"x": x, "y": x + z[:, 0], "n": count, "kind": np.array(list("cab"))[np.digitize(z[:, 2], [-0.4, 0.5])]}
    )


NEW = table(600, 1)


@pytest.fixture(scope="module")
def joint():
    return an.fit("y + n + kind ~ .", table(), **LINEAR)


def test_each_margin_is_its_own_fit_and_ranges_do_not_weaken_the_correlations(joint):
    assert joint.family == {"y": "normal", "n": "poisson", "kind": "categorical"} and joint["n"].formula == "n ~ x"
    assert_allclose(joint.predict(NEW)["y"].mean(), an.fit("y ~ x", table(), **LINEAR).predict(NEW).mean())
    assert_allclose(np.abs(joint.predict(NEW).correlation()[0]), 0.7 + 0.3 * np.eye(3), atol=0.05)
    assert "y and n" in joint.summary() and "correlation_n_kind" in repr(joint.predict(NEW))


def test_the_joint_mass_sums_to_each_margin(joint):
    cells = pd.DataFrame([(0.5, 1.0, n, kind) for n in range(15) for kind in "abc"], columns=["x", "y", "n", "kind"])
    p = joint.predict(cells)
    assert np.exp(p.log_prob(cells)).sum() == pytest.approx(np.exp(p["y"].log_prob(1.0)[0]), rel=0.003)
    assert np.exp(p.log_prob(cells[["n", "kind"]])).sum() == pytest.approx(1, abs=0.003)
    assert_allclose(p.log_prob(cells.assign(n=None, kind=None)), p["y"].log_prob(1.0), atol=1e-9)
    assert np.isnan(p.log_prob({"y": [np.nan] * 45})).all()


@pytest.mark.parametrize("name", ["y", "n", "kind"])
def test_a_conditional_is_the_joint_over_the_others(joint, name):
    p = joint.predict(NEW[:200])
    found = p.conditional(name, NEW[:200])
    expected = p.log_prob(NEW[:200]) - p.log_prob(NEW[:200].drop(columns=name))
    errors = np.abs(found.log_prob(NEW[name][:200]) - expected)
    assert errors.mean() < 0.005 and errors.max() < 0.06
    assert expected.mean() > p[name].log_prob(NEW[name][:200]).mean() + 0.15
    few, draws = found[:5], found[:5].sample(20_000, 0)
    if name == "kind":
        assert_allclose([(draws == own).mean(0) for own in "abc"], few.probabilities().T, atol=0.015)
        return
    assert_allclose([draws.mean(0), draws.std(0)], [few.mean(), few.std()], atol=0.025)
    assert_allclose(few.crps(1), np.abs(draws - 1).mean(0) - np.abs(draws - draws[::-1]).mean(0) / 2, atol=0.015)
    assert_allclose(few.survival([0, 1]), np.stack([(draws > own).mean(0) for own in (0, 1)], 1), atol=0.015)
    assert (few.cdf(few.quantile(0.3)) >= 0.3 - 1e-4).all() and list(few.to_frame()) == ["mean", "sd", "lower", "upper"]
    assert stats.kstest(found.pit(NEW[name][:200]), "uniform").pvalue > 0.01


def test_draws_follow_the_joint_mass(joint):
    cells = pd.DataFrame({"x": 0.0, "n": [0, 0, 2, 2], "kind": ["c", "b", "c", "b"]})
    for draws in (joint.sample(cells[:1], 20_000, seed=0), joint.predict(cells[:1]).sample(20_000, 0)):
        shares = [
            ((draws[:, 0, 1] == n) & (draws[:, 0, 2] == kind)).mean()
            for n, kind in zip(cells.n, cells.kind, strict=True)
        ]
        assert_allclose(shares, np.exp(joint.predict(cells).log_prob(cells)), atol=0.01)
    assert joint.sample(cells, 1).shape == (1, 4, 3) and joint.sample(cells[:0], 2).shape == (2, 0, 3)
    assert (joint.sample(cells, 5, seed=3) == joint.sample(cells, 5, seed=3)).all()


@allow("unseen in training")
def test_the_rows_of_a_new_group_still_share_its_level():
    random = np.random.default_rng(0)
    level, noise = (
        random.normal(size=(2, 60)).repeat(10, 1),
        random.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 600),
    )
    data = pd.DataFrame(level.T + noise, columns=["a", "b"]).assign(g=np.arange(600) // 10)
    joint, new = an.fit("a + b ~ 1", data, group="g", method="linear"), pd.DataFrame({"g": [-1] * 50})
    own = [joint[name].sample(new, 2_000, seed=0).mean(1).std() for name in "ab"]
    assert_allclose(joint.sample(new, 2_000, seed=0).mean(1).std(0), own, rtol=0.1)
    assert joint.update(new.assign(a=3.0 + np.arange(50) / 50, b=np.arange(50) / 50)).predict(new)["a"].mean()[0] > 2.5


def test_rows_may_lack_responses_and_a_lifetime_may_be_censored():
    random, data = np.random.default_rng(2), table(3_000)[["x", "y"]]
    life, end = np.exp(0.7 * (data.y - data.x) + 0.714 * random.normal(size=3_000)), random.uniform(0.2, 3, 3_000)
    data = data.assign(months=np.minimum(life, end), died=life < end).set_axis(range(9, 3_009))
    data = data.assign(y=data.y.mask(random.random(3_000) < 0.3), months=data.months.mask(random.random(3_000) < 0.3))
    joint = an.fit("y + months ~ .", data, event={"months": "died"}, family={"months": "lognormal"}, **LINEAR)
    assert joint["y"].formula == "y ~ x"
    with pytest.warns(an.FitWarning):
        assert joint.predict(data).correlation()[0, 0, 1] == pytest.approx(0.7, abs=0.04)
        assert joint.evaluate(data).table.loc["nll", "diff"] < -0.08


def test_effects_scores_files_and_pickles(joint, tmp_path):
    effects, scores = joint.effects(NEW), joint.evaluate(NEW)
    assert list(effects.response) == ["y", "n", *["kind"] * 3] and effects.effect[0] == pytest.approx(1, abs=0.1)
    assert scores.table.loc["nll", "separate"] == pytest.approx(
        sum(own.table.fit["nll"] for own in scores.margins.values())
    )
    assert scores.table.loc["nll", "diff"] < -0.4 and "separate" in repr(scores)
    joint.save(tmp_path / "model")
    for other in (an.load(tmp_path / "model"), pickle.loads(pickle.dumps(joint))):
        assert_allclose(other.predict(NEW).log_prob(NEW), joint.predict(NEW).log_prob(NEW))


def test_a_warning_about_the_rows_comes_once(joint):
    with pytest.warns(an.FitWarning, match="missing") as caught:
        joint.predict({"x": [np.nan]})
    assert len(caught) == 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_default_finds_a_correlation_that_changes_and_none_that_is_not_there(kind, tmp_path):
    an.fit("a + b ~ .", pair(kind, 3_000, 7)[0]).save(tmp_path / "model")
    new, truth = pair(kind, 3_000, 8)
    p = an.load(tmp_path / "model").predict(new)
    assert np.sqrt(np.mean((p.correlation()[:, 0, 1] - truth) ** 2)) < 0.1 and p.log_probs(new)[1].mean() > -0.005


@pytest.mark.slow
def test_twenty_independent_responses_cost_little_and_one_pair_among_them_is_found():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(3_400, 21))).add_prefix("y").rename(columns={"y20": "x"})
    data["y7"] += data.y3
    joint = an.fit(" + ".join(data.columns[:20]) + " ~ x", data[:400], family="normal", **LINEAR)
    assert joint.predict(data[400:]).log_probs(data[400:])[1].mean() == pytest.approx(np.log(2) / 2, abs=0.04)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y + y ~ x", {}, "twice"),
        ("y + n ~ x + n", {}, "also on the right"),
        ("y + m ~ x", {}, "'m'"),
        (" + ".join(f"y{at}" for at in range(21)) + " ~ x", {}, "limit is 20"),
        ("y + n ~ x", {"family": {"m": "poisson"}}, "response for family="),
        ("y + n ~ x", {"family": "poisson"}, "'y' has"),
        ("y + n ~ x", {"event": "kind"}, "which response"),
        ("n + kind ~ y", {"offset": "x"}, "One offset"),
        ("y + empty ~ x", {}, "value of 'empty'"),
        ("odd + even ~ x", {}, "Only 0 rows have two"),
        ({"mean": "y + n ~ x"}, {}, "one response"),
    ],
)
def test_mistakes_are_named(formula, options, message):
    data = table(100).assign(empty=np.nan, odd=lambda own: own.y[1::2], even=lambda own: own.y[::2])
    with pytest.raises(an.InputError, match=message):
        an.fit(formula, data, **LINEAR | options)


def test_mistaken_questions_are_named(joint):
    p = joint.predict(NEW)
    cases = {"response": lambda: p["m"], "one row for each": lambda: p.log_prob(NEW[:3])}
    cases |= {
        "none of the responses": lambda: p.conditional("y", NEW[["x", "y"]]),
        "JointFit": lambda: an.audit(joint, NEW),
    }
    cases["'n' has"] = lambda: p.conditional("y", NEW.n - 1.5)
    for message, ask in cases.items():
        with pytest.raises(an.InputError, match=message):
            ask()
    with pytest.raises(AttributeError, match=r"fit\[NAME\].explain"):
        joint.explain(NEW)
