import functools
import json

import numpy as np
import pandas as pd
import pytest
import torch
from fit_cases import allow, packed
from scipy import special

import anchornet as an
from anchornet.inspection.risk import procedure, randomised
from anchornet.runtime import Runtime
from anchornet.theory import risk as bounds
from anchornet.training.guarantees.losses import Choice

QUICK = {"method": an.SVI(steps=60, draws=4, learning_rate=0.1), "network": an.Network(width=8, depth=1)}


certify = functools.partial(an.certify_risk, seed=0)


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, rows))
    y = 50 + 10 * x + 3 * random.normal(size=rows)
    label = np.where(random.random(rows) < special.expit(4 * x - 1), "sick", "well")
    columns = {"x": x, "z": z, "kind": random.choice(list("abc"), rows), "y": y, "label": label}
    columns |= {"score": 2 * np.digitize(y, [43, 50, 57]), "exposure": z / 4, "tries": random.integers(1, 9, rows)}
    columns |= {"count": random.poisson(np.exp(x + z / 4)), "hits": random.binomial(columns["tries"], special.expit(x))}
    return pd.DataFrame({**columns, "site": random.integers(0, 60, rows)})


DATA, NEW = table(450), table(3_000, 1)


@pytest.fixture(scope="module")
def regression():
    return an.fit("y ~ x + z + kind", DATA, **QUICK)


@pytest.fixture(scope="module")
def classifier():
    return an.fit("label ~ x + z", DATA, **QUICK)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"loss": "nll"}, {"prior": "network"}])
@allow("no better than a constant")
def test_the_bound_rows_cannot_change_the_prior_the_preprocessing_or_the_loss(options, monkeypatch):
    priors, train = [], randomised.train
    monkeypatch.setattr(randomised, "train", lambda *given: priors.append(torch.cat(given[2])) or train(*given))
    fit = an.fit("y ~ x + z + kind", DATA, group="site", method=an.SVI(steps=10, draws=2), network=QUICK["network"])
    first, rest = procedure.split(len(DATA), 0)
    changed, touched = DATA.copy(), DATA.copy()
    changed.loc[rest, ["x", "y", "site"]] = 100 * DATA.loc[rest, ["x", "y", "site"]] + 7
    changed.loc[rest[:50], "kind"] = "other"
    changed.loc[rest[:9], "z"] = changed.loc[rest[9:20], "y"] = np.nan
    touched.loc[first[:80], ["x", "y"]] *= 2
    results = [certify(fit, data, **options) for data in (DATA, changed, touched)]

    def fixed(result):
        held, shared = result.holdout_fit._model, result.fit._model
        weights = held.predictor.networks.weights.tolist()
        return [held.encoder, shared.encoder, packed(shared.problem)[0], result.to_dict()["settings"], weights]

    assert fixed(results[0]) == fixed(results[1])
    assert torch.equal(priors[0], priors[1])
    assert results[0].bound != results[1].bound
    assert all(a != b for a, b in zip(fixed(results[0]), fixed(results[2]), strict=True))
    assert torch.equal(priors[0], priors[2]) == ("prior" in options)


@pytest.mark.parametrize(
    ("formula", "spec", "options", "name"),
    [
        ("y ~ x + z", {}, {}, "absolute"),
        ("y ~ x + z", {}, {"tolerance": 5}, "tolerance"),
        ("y ~ x", {"family": "student_t", "varying": ["z"]}, {"loss": "nll"}, "nll"),
        ("y ~ x", {"group": "site"}, {}, "absolute"),
        ("y ~ x + z", {"method": "linear", "network": None}, {"prior": "network"}, "absolute"),
        ("label ~ x + z", {}, {"loss": "brier"}, "brier"),
        ("score ~ x", {"family": "categorical"}, {}, "zero_one"),
        ("score ~ x", {"family": "ordinal"}, {"loss": "absolute"}, "absolute"),
        ("count ~ x", {"family": "poisson", "offset": "exposure"}, {"loss": "nll"}, "nll"),
        ("hits ~ x", {"trials": "tries"}, {}, "absolute"),
    ],
)
@allow("no better than a constant")
@pytest.mark.slow
def test_the_bounds_hold_on_new_rows_and_are_close(formula, spec, options, name):
    result = certify(an.fit(formula, DATA, **(QUICK | spec)), DATA, **options)
    test = result.score(NEW)
    assert result.loss == name
    assert test["randomised"] < result.bound < test["randomised"] + 0.25
    assert test["holdout_fit"] < result.holdout_bound < test["holdout_fit"] + 0.15
    assert result.empirical_risk < min(result.constant_risk, result.bound)
    assert result.bound == bounds.pac_bayes(result.empirical_risk, 300, result.passes, result.kl, 0.05).maurer
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False)) == result.to_dict()


def test_the_figures_are_those_of_the_predictors_that_users_run(regression, tmp_path):
    result = certify(regression, DATA, clip=8)
    first, rest = (DATA.iloc[rows] for rows in procedure.split(len(DATA), 0))
    repeated = pd.concat([rest] * 50)

    def risk(guess, rows):
        return np.minimum(np.abs(guess - rows["y"]), 8).mean()

    drawn = result.predict(repeated, seed=1).mean()
    assert risk(drawn, repeated) == pytest.approx(result.in_units(result.empirical_risk), rel=0.02)
    assert risk(result.holdout_fit.predict(rest).mean(), rest) == pytest.approx(8 * result.holdout_risk)
    assert risk(first["y"].median(), rest) == pytest.approx(8 * result.constant_risk, rel=0.05)
    again = an.fit("y ~ x + z + kind", first, **QUICK)
    assert np.array_equal(again.predict(rest).mean(), result.holdout_fit.predict(rest).mean())
    assert len(np.unique(drawn[:: len(rest)])) == 50
    assert not np.array_equal(result.predict(rest).mean(), result.predict(rest).mean())
    assert len(result.predict(rest.head(0))) == 0
    result.fit.save(tmp_path / "model")
    assert np.array_equal(an.load(tmp_path / "model").predict(rest).mean(), result.fit.predict(rest).mean())
    assert f"{8 * result.bound:.4g} in units of 'y'" in str(result)


def test_the_error_rates_follow_the_threshold_and_the_positive_class(classifier):
    result = certify(classifier, DATA, positive="sick", threshold=0.2)
    rest = DATA.iloc[procedure.split(len(DATA), 0)[1]]

    def rates(predictor, rows):
        said, sick = predictor(rows).probabilities()["sick"] > 0.2, rows["label"] == "sick"
        return said[~sick].mean(), 1 - said[sick].mean()

    sides = (result.false_positive, result.false_negative)
    assert [side.rows for side in sides] == [(rest["label"] == label).sum() for label in ("well", "sick")]
    assert [side.holdout_empirical for side in sides] == pytest.approx(rates(result.holdout_fit.predict, rest))
    assert sum(side.rows * side.empirical for side in sides) / 300 == pytest.approx(result.empirical_risk)
    for side, rate in zip(sides, rates(lambda rows: result.predict(rows, seed=0), NEW), strict=True):
        assert rate < side.bound == bounds.pac_bayes(side.empirical, side.rows, result.passes, result.kl, 0.05).maurer


@pytest.mark.slow
def test_an_overfitted_network_is_caught_unless_its_prior_saw_the_bound_rows():
    random = np.random.default_rng(0)
    noise = pd.DataFrame(random.normal(size=(150, 100))).add_prefix("x").assign(y=random.choice(["a", "b"], 150))
    options = {
        "method": an.SVI(steps=100, draws=2, learning_rate=0.2),
        "network": an.Network(depth=0, output_weight_var=400),
    }
    fit = an.fit("y ~ .", noise, **options)
    with pytest.warns(an.FitWarning, match="no better than a constant"):
        honest = certify(fit, noise)
    leaky = procedure.certify(fit._model.spec, noise, noise, Choice(), 0.05, "learnt", 0, Runtime())
    assert leaky.bound < 0.5 < honest.bound


def test_training_on_the_bound_pays_for_what_it_learns(classifier):
    result = certify(classifier, DATA, prior="network")
    weights = result._randomised.weights.to(torch.float64)
    expected = (weights.mean**2 + (2 * weights.log_sd).exp() - 1 - 2 * weights.log_sd).sum() / 2
    assert result.kl == pytest.approx(float(expected))
    assert result.bound < 0.48


def test_it_is_reproducible_and_warns_of_a_missed_target(classifier):
    state = torch.get_rng_state()
    with pytest.warns(an.FitWarning, match="above the target, 1.00%"):
        first = certify(classifier, DATA, target=0.01)
    with torch.inference_mode():
        second = certify(classifier, DATA, target=0.9)
    assert first.bound == second.bound != certify(classifier, DATA, seed=1).bound
    assert second.warnings == []
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("which", "options", "message"),
    [
        ("regression", {"loss": "squared"}, "no loss 'squared'"),
        ("regression", {"loss": "brier"}, "is for classes"),
        ("regression", {"loss": "tolerance"}, "needs tolerance="),
        ("regression", {"loss": "nll", "clip": -50}, "must exceed"),
        ("regression", {"clip": 0}, "clip must be"),
        ("regression", {"delta": 1}, "delta must be"),
        ("regression", {"target": 4}, "bound's scale"),
        ("regression", {"prior": "learned"}, "Did you mean 'learnt'"),
        ("regression", {"threshold": 0.3}, "with classes"),
        ("classifier", {"positive": "ill"}, "no class 'ill'"),
        ("classifier", {"loss": "absolute"}, "no size"),
        ("classifier", {"loss": "brier", "clip": 1}, "clip= is for"),
    ],
)
def test_bad_options_are_refused(which, options, message, request):
    with pytest.raises(an.InputError, match=message):
        certify(request.getfixturevalue(which), DATA, **options)


def test_unsuitable_tables_are_refused(classifier):
    data = DATA.assign(seen=DATA["z"] > 0)
    for role, message in (({"weights": "tries"}, "weights="), ({"event": "seen"}, "censoring")):
        with pytest.raises(an.InputError, match=message):
            certify(an.fit("y ~ x", data, family="normal", method="linear", **role), data)
    with pytest.raises(an.InputError, match="at least 30 rows"):
        certify(classifier, DATA.head(20))
    with pytest.raises(an.InputError, match="'dead' in row 401"):
        certify(classifier, DATA.assign(label=DATA["label"].mask(DATA.index == 400, "dead")))
    with pytest.raises(an.InputError, match=r"random third.*constant"):
        certify(classifier, DATA.assign(label="well"))


SORTED = pd.DataFrame({"y": np.repeat(["no", "yes"], [640, 210])})


@allow("no better than a constant")
def test_the_split_is_fresh_unless_a_seed_is_given():
    fit = an.fit("y ~ 1", SORTED, method=an.SVI(steps=5, draws=2))
    first, second = (an.certify_risk(fit, SORTED) for _ in range(2))
    assert first.seed != second.seed and f"seed {first.seed}" in first.notes[0]
    again = an.certify_risk(fit, SORTED, seed=first.seed)
    assert (again.bound, again.holdout_bound) == (first.bound, first.holdout_bound)
    assert "For a sorted table, leave seed= out" in again.notes[0]


@pytest.mark.slow
@allow("no better than a constant")
def test_the_holdout_bound_holds_on_sorted_tables():
    """A bound that fails 5% of the time fails over 27 times in 200 with probability below one in a million."""
    random, failures = np.random.default_rng(0), 0
    fit = an.fit("y ~ 1", SORTED, method=an.SVI(steps=2, draws=2))
    for _ in range(200):
        labels = np.sort(np.where(random.random(850) < 0.25, "yes", "no"))
        failures += an.certify_risk(fit, {"y": labels}).holdout_bound < 0.25
    assert failures <= 27
