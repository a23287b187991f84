"""The default method against known truth."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import torch
from erm_cases import planned
from fit_cases import allow
from scipy import stats
from simulations import anchored, trial
from sklearn.ensemble import HistGradientBoostingRegressor

import anchornet as an
from anchornet.families.real import Normal
from anchornet.model.predictors.neural.networks import Networks
from anchornet.runtime import Runtime
from anchornet.theory.networks import ACTIVATIONS
from anchornet.training.methods.erm.objective import Objective
from anchornet.training.methods.erm.training import train
from anchornet.training.methods.neural.descent import Stepper

FORMULA = "y ~ x1 + x2 + x3"


def wavy(rows, seed):
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, (rows, 2))
    mean, sd = np.sin(2 * x[:, 0]), 0.3 * np.exp(0.5 * x[:, 1])
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "mean": mean, "sd": sd, "y": random.normal(mean, sd)})


def excess(fit, rows):
    return (stats.norm.logpdf(rows.y, rows["mean"], rows.sd) - fit.predict(rows).log_prob(rows.y)).mean()


@pytest.mark.slow
def test_recovers_the_mean_and_the_scale():
    fit, test = an.fit("y ~ a + b", wavy(1_500, 0)), wavy(4_000, 1)
    assert excess(fit, test) < 0.04
    assert fit.parameters(test).scale.corr(test.sd) > 0.95
    lower, upper = fit.predict(test).interval(0.9)
    assert 0.87 < test.y.between(lower, upper).mean() < 0.93
    assert "rows held out of training" in fit.summary()


@pytest.mark.parametrize("seed", [0, 1])
@allow("almost determines")
@pytest.mark.slow
def test_calibration_keeps_a_mixture_sharp_where_noise_is_slight(seed):
    rows, test = (wavy(count, count).eval("y = 3 * a + mean + 0.02 * (y - mean)") for count in (400, 1_000))
    normal, mixture = (
        an.fit("y ~ a + b", rows, family=name, seed=seed).predict(test) for name in ("normal", "normal_mixture")
    )
    assert mixture.log_prob(test.y).mean() > normal.log_prob(test.y).mean() - 0.3
    assert 0.87 < test.y.between(*mixture.interval(0.9)).mean() < 0.98


def test_a_constant_parameter_does_not_vary():
    data = wavy(300, 0)
    scale = an.fit("y ~ a + b", data, constant=["scale"], method=an.ERM(members=3)).parameters(data).scale
    assert np.ptp(scale) < 1e-9


def test_falls_back_to_the_reference_without_signal():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(4_400, 21))).add_prefix("x").rename(columns={"x20": "y"})
    fit, test = an.fit("y ~ .", data[:400]), data[400:]
    assert fit.predict(test).mean().std() < 0.1
    assert excess(fit, test.assign(mean=0, sd=1)) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "optimizer"),
    [
        *((an.Network(width=24, activation=name), "adam") for name in ACTIVATIONS),
        (an.Network(width=[24, 8, 8], activation=torch.sin), "adam"),
        (an.Network(width=16, activation=an.Polynomial([0, 1, 0.3, -0.1])), "adam"),
        (an.Network(width=256, depth=1, parametrization="mean_field"), "adam"),
        (an.Network(width=128, depth=1, parametrization="mean_field", activation="relu"), "sgd"),
        (an.Network(width=32, activation="relu"), "sgd"),
        (None, "sgd"),
    ],
)
def test_any_network_learns(network, optimizer):
    fit = an.fit("y ~ a + b", wavy(600, 0), network=network, method=an.ERM(members=1, steps=600, optimizer=optimizer))
    assert excess(fit, wavy(1_000, 1)) < 0.4  # a linear fit's is 0.9


def test_flags_rows_that_break_a_correlation():
    random = np.random.default_rng(0)
    a = random.normal(size=500)
    data = pd.DataFrame({"a": a, "b": a + 0.1 * random.normal(size=500), "y": random.normal(size=500)})
    fit = an.fit("y ~ a + b", data[:400], method=an.ERM(members=1, steps=5))
    assert fit.predict(pd.DataFrame({"a": [1, 1], "b": [1, -1]})).extrapolating.tolist() == [False, True]
    assert fit.predict(data[400:]).extrapolating.mean() < 0.05


@pytest.mark.slow
def test_recovers_each_component():
    data = anchored(8_000, 60, 0)
    fit, test = an.fit(FORMULA, data[:4_000], group="g"), data[4_000:]
    found = fit.components(test)
    assert min(found[name].corr(test[name]) for name in found) > 0.95
    assert excess(fit, test.assign(mean=test.truth, sd=0.5)) < 0.05
    # In one group b(x) (r - r0) is a multiple of b, so it must have mean zero and no part along x.
    b = fit.components(data[:4_000].assign(g=int(data.g[data.reference.idxmax()]))).multiplicative
    regressors = np.column_stack([np.ones(4_000), data[["x1", "x2", "x3"]][:4_000]])
    assert np.abs(regressors.T @ b / 4_000).max() < 1e-4 * b.std()


@allow("unseen in training")
@pytest.mark.slow
def test_absent_components_are_dormant_and_unseen_groups_are_covered():
    options = {"b": 0, "w": 0, "noise_columns": 5}
    data = anchored(1_800, 60, 1, **options)
    fit = an.fit(FORMULA + " + z0 + z1 + z2 + z3 + z4", data, group="g")
    assert (
        next(line for line in fit.summary(details=True).splitlines() if line.startswith("mean")).count("dormant") == 2
    )
    assert any("constant within groups" in note for note in fit.notes)
    new = anchored(3_000, 300, 2, first_group=100, **options)
    # The true model, with the spread that these 60 groups happen to have.
    spread = data.groupby("g").reference.first().std()
    best = np.mean(np.abs(new.y - new.additive) < 1.645 * np.hypot(spread, 0.5))
    assert np.mean(np.abs(fit.predict(new).cdf(new.y) - 0.5) < 0.45) == pytest.approx(best, abs=0.015)
    draws, groups = fit.sample(new, 300, seed=0), new.groupby("g").indices.values()
    ranks = np.array([np.mean(draws[:, rows].mean(1) < new.y.iloc[rows].mean()) for rows in groups])
    errors = (new.y - new.additive).groupby(new.g).agg(["mean", "size"])
    best = np.mean(errors["mean"].abs() < 1.645 * np.hypot(spread, 0.5 / np.sqrt(errors["size"])))
    assert np.mean(np.abs(ranks - 0.5) < 0.45) == pytest.approx(best, abs=0.03)


@pytest.mark.slow
def test_many_small_groups_with_group_level_columns():
    data = anchored(1_500, 600, 3, b=0, w=0, noise_columns=3)
    fit = an.fit(FORMULA + " + z0 + z1 + z2", data.assign(y=data.y + np.abs(2 * data.z0)), group="g")
    assert any("Whole groups" in note for note in fit.notes)
    assert 0.85 < fit.references.loc["(s)", "mean"] < 1.3  # 1.56 if the networks could not see z0


@allow("unseen in training")
def test_a_ceiling_with_rare_exceptions_does_not_inflate_the_spread_between_groups():
    random = np.random.default_rng(0)
    group, x = random.integers(300, size=3_000), random.normal(size=3_000)
    y = np.clip(x + random.normal(size=300)[group] + random.normal(size=3_000), -3, 3)
    y[(x > 0.8) & (random.random(3_000) > 0.003)] = 3
    data = pd.DataFrame({"g": group, "x": x, "y": y})
    fit = an.fit("y ~ x", data, group="g", method=an.ERM(members=3, steps=600))
    assert 0.5 < fit.references.loc["(s)", "mean"] < 1.1
    assert fit.predict(data.assign(g=-1)).std().max() < 2


def test_matches_a_linear_mixed_model():
    data = anchored(3_000, 150, 4, b=0, w=0, s=0.5)
    data["y"] += data.x1 - 0.5 * data.x2 - data.additive
    train_rows, test = data[:1_500], data[1_500:]
    fit = an.fit(FORMULA, train_rows, group="g", constant=["scale"], components=["additive"])
    mixed = smf.mixedlm(FORMULA, train_rows, groups="g").fit(reml=False)
    effects = pd.Series({group: value.iloc[0] for group, value in mixed.random_effects.items()})
    variances = pd.Series({group: value.iloc[0, 0] for group, value in mixed.random_effects_cov.items()})
    references = fit.references["mean"]
    assert references["(s)"] == pytest.approx(np.sqrt(mixed.cov_re.iloc[0, 0]), rel=0.04)
    np.testing.assert_allclose(references.iloc[2:] - references["(population)"], effects, atol=0.05)
    theirs = test.assign(
        mean=mixed.predict(test) + test.g.map(effects), sd=np.sqrt(mixed.scale + test.g.map(variances))
    )
    assert abs(excess(fit, theirs)) < 0.015


@pytest.mark.slow
def test_per_row_effects_beat_a_t_learner():
    data = trial(8_000, 0)
    rows, test, x = data[:5_000], data[5_000:], [f"x{index}" for index in range(6)]
    ours = an.fit("y ~ . - effect", rows, varying=["t"]).parameters(test)
    assert test.effect.between(ours.slope_t_lower, ours.slope_t_upper).mean() > 0.85
    trees = HistGradientBoostingRegressor(early_stopping=True, random_state=0)
    arms = [trees.fit(arm[x], arm.y).predict(test[x]) for _, arm in rows.groupby("t")]
    assert np.mean((ours.slope_t - test.effect) ** 2) < np.mean((arms[1] - arms[0] - test.effect) ** 2)


def test_a_member_does_not_depend_on_the_others():
    plan, members = planned(FORMULA, anchored(300, 10, 0), group="g")
    together, alone = (train(plan, chosen, Runtime()).networks for chosen in (members[:5], members[4:5]))
    torch.testing.assert_close(alone.weights[0], together.weights[4], rtol=0, atol=2e-3)
    assert (together.weights[1] - together.weights[4]).abs().max() > 0.1


def test_a_step_reads_nothing_back_to_the_host():
    """Tensors on the meta device have no values, so any read raises. A CUDA graph needs the same."""
    plan, members = planned(FORMULA, anchored(300, 10, 0).assign(t=np.arange(300) % 2), group="g", varying=("t",))
    current = Networks.plain(plan.start(members).to("meta"), plan.function)
    stepper = Stepper(current.weights, Objective(plan, members, current, "meta").loss, plan.schedule(members, "meta"))
    stepper.random = None
    stepper.advance(plan.source.sample[:32].to("meta"))
    assert stepper.average.shape == (12, plan.function.size)


def test_the_budget_does_not_depend_on_the_stepper():
    data, own = wavy(500, 0), an.Network(width=8)
    fused, plain = (planned("y ~ a + b", data, an.ERM(), network=network)[0] for network in (None, own))
    assert fused.steps == plain.steps == planned("y ~ a + b", data, an.ERM(optimizer="sgd"))[0].steps


def test_calibration_leaves_the_trained_weights_alone():
    data, method = anchored(300, 10, 0), an.ERM(members=3, steps=40)
    trained = method.train(planned(FORMULA, data, method, group="g")[0], Runtime()).networks
    assert torch.equal(
        an.fit(FORMULA, data, method=method, group="g")._model.predictor.networks.weights, trained.weights
    )


def test_failed_gradients_are_counted_and_reported():
    class Brittle(Normal):
        name = "brittle"

        def log_prob(self, y, eta):
            root = (eta[..., 0] * 0 + (y < 1)).sqrt()  # where y is large it is 0, and its slope undefined
            return super().log_prob(y, eta) + 0 * root

    fit = an.fit("y ~ a + b", wavy(200, 0), family=Brittle(), method=an.ERM(members=2, steps=30))
    assert any("undefined" in note and "gradients in training" in note for note in fit.notes)
    assert not any("undefined" in note for note in an.fit("y ~ a + b", wavy(200, 0), method=an.ERM(steps=30)).notes)


def panel(people, seed):
    """x acts with a slope of 1 within a person, and of 0 between people, where nearly all its variance lies."""
    random, person = np.random.default_rng(seed), np.arange(5 * people) // 5
    usual = 5 * random.normal(size=people)[person]
    x = usual + random.normal(size=len(person))
    level = random.normal(size=people)[person] - usual
    return pd.DataFrame({"g": person + 1_000 * seed, "x": x, "y": level + x + 0.3 * random.normal(size=len(x))})


@allow("unseen in training")
def test_a_slope_within_groups_is_learnt_and_new_groups_get_the_one_between():
    data, new = panel(100, 0), panel(100, 1)
    fit, linear = (an.fit("y ~ x", data, group="g", method=method) for method in (an.ERM(steps=100), "linear"))
    effect = fit.effects(data, groups="new").iloc[0]
    assert (fit.predict(data.assign(x=data.x + 1)).mean() - fit.predict(data).mean()).mean() == pytest.approx(
        1, abs=0.04
    )
    assert effect.effect == pytest.approx(1, abs=0.04) and abs(effect.predicted) < 0.15
    assert np.mean(np.abs(fit.predict(new).pit(new.y) - 0.5) < 0.45) == pytest.approx(0.9, abs=0.06)
    assert fit.predict(new).log_prob(new.y).mean() > linear.predict(new).log_prob(new.y).mean() + 1
    np.testing.assert_allclose(fit.components(new).sum(axis=1), fit.predict(new).mean(), atol=1e-5)
    ours, theirs = (own.predict(new[1::2], given=new[::2]).log_prob(new.y[1::2]).mean() for own in (fit, linear))
    assert ours == pytest.approx(theirs, abs=0.05)


def test_a_trials_arm_may_act_with_time_though_it_is_constant_within_groups():
    random, person = np.random.default_rng(0), np.arange(400) // 10
    data = pd.DataFrame({"g": person, "arm": person % 2, "week": np.arange(400) % 10, "age": random.random(40)[person]})
    data["y"] = random.normal(size=40)[person] + 0.3 * data.arm * data.week + 0.3 * random.normal(size=400)
    plan, _ = planned("y ~ arm + week + age", data, group="g")
    assert plan.function.level == [2] and plan.function.linear == [2, 0, 1]
    fit = an.fit("y ~ arm + week + age", data, group="g", components=["additive"], method=an.ERM(members=3))
    np.testing.assert_allclose(fit.effects(data, columns="week", by="arm").predicted, [0, 0.3], atol=0.03)
