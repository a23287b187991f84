"""What every method must do, with every family. A method in the table METHODS is tested here."""

import numpy as np
import pandas as pd
import pytest
from fit_cases import allow
from simulations import anchored

import anchornet as an
from anchornet.families import FAMILIES
from anchornet.spec.spec import COMPONENTS
from anchornet.training.methods import METHODS

pytestmark = allow("chains have not converged", "group of 'g' unseen", "longest follow-up")

QUICK = {
    "erm": an.ERM(members=4, steps=60),
    "svi": an.SVI(steps=150, draws=12),
    "hmc": an.HMC(chains=2, warmup=12, draws=8, max_steps=4),
    "nngp": an.NNGP(scales=False),
    "ntk": an.NTK(scales=False),
}


def table(family, rows=160):
    """y rises with x."""
    random = np.random.default_rng(0)
    x, g = random.normal(size=rows), random.integers(6, size=rows)
    signal = x + 0.3 * random.normal(size=6)[g]
    noisy = signal + 0.5 * random.normal(size=rows)
    kind, y = FAMILIES[family], noisy
    if kind.needs_trials:
        y = random.binomial(8, 1 / (1 + np.exp(-signal)))
    elif kind.kind in ("label", "ordinal"):
        y = np.digitize(noisy, [0] if family == "bernoulli" else [-0.5, 0.5])
    elif kind.kind == "count":
        y = random.poisson(np.exp(0.5 + 0.8 * noisy))
    elif kind.kind == "mixed":
        y = (np.exp(noisy) * (noisy > -0.7)) if kind.bounds[1] > 1 else (0.5 + noisy / 4).clip(0, 1)
    elif kind().never_negative:
        y = 1 / (1 + np.exp(-noisy)) if kind.bounds[1] == 1 else np.exp(noisy)
    others = {"t": random.integers(2, size=rows), "w": random.integers(1, 3, rows), "o": 0.1 * random.normal(size=rows)}
    level, event = random.choice(list("abc"), rows), random.random(rows) < 0.85
    return pd.DataFrame({"y": y, "x": x, "level": level, "g": g, "n": 8, "event": event, **others})


def fit(method, family, data, **options):
    trials = "n" if FAMILIES[family].needs_trials else None
    return an.fit("y ~ x + level", data, family=family, method=QUICK.get(method, method), trials=trials, **options)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("method", METHODS)
def test_learns_with_every_family(method, family):
    """Each family meets groups under some methods, and each method under some families."""
    data, grouped = table(family, 120), (list(METHODS).index(method) + list(FAMILIES).index(family)) % 3 == 0
    model = fit(method, family, data, group="g" if grouped else None)
    right, wrong = (model.predict(rows).log_prob(data.y) for rows in (data, data.assign(x=-data.x)))
    assert np.isfinite(right).all()
    assert right.mean() > wrong.mean() + (0.05 if method == "svi" else 0.2)  # a mean field underfits so few rows
    assert np.isfinite(model.parameters(data[:3]).to_numpy()).all()
    assert model.sample(data[:3], 2, seed=0).shape == (2, 3)


@pytest.fixture(scope="module", params=METHODS)
def whole(request):
    """A fit with every role at once."""
    data = table("weibull")
    return fit(request.param, "weibull", data, group="g", weights="w", offset="o", event="event", varying=["t"]), data


def test_survives_save_and_load(whole, tmp_path):
    model, data = whole
    model.save(tmp_path / "model", keep_rows=True)
    loaded = an.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict(data[:9]).to_frame(), model.predict(data[:9]).to_frame())
    pd.testing.assert_frame_equal(loaded.references, model.references)
    assert loaded.summary(details=True) == model.summary(details=True)
    assert f"{data.event.sum()} events" in model.summary()


def test_rows_do_not_depend_on_each_other(whole):
    model, data = whole
    np.testing.assert_allclose(model.predict(data[5:6]).mean(), model.predict(data).mean()[5], rtol=1e-7)
    assert model.predict(data[:0]).to_frame().shape == (0, 4)


def test_additive_part_has_weighted_mean_zero(whole):
    model, data = whole
    for parameter in (None, "slope_t"):
        additive = model.components(data, parameter=parameter).additive
        assert abs(np.average(additive, weights=data.w)) < 1e-4


def test_an_unseen_group_is_less_certain_until_its_rows_are_given(whole):
    model, data = whole
    new = data.assign(g="new", y=data.y * 1.5)
    assert model.predict(new).extrapolating.all()
    assert model.parameters(new).iloc[:, 1].mean() > model.parameters(data).iloc[:, 1].mean()
    before, after = (
        model.predict(new[:80], given=rows).log_prob(new.y[:80], new.event[:80]) for rows in (None, new[80:])
    )
    assert after.mean() > before.mean()


@allow("No row was followed")
def test_effects_have_the_right_sign(whole):
    model, data = whole
    effects = model.effects(data, draws=20).set_index(["column", "contrast"])
    assert effects.ratio["x", "per unit"] > 1.5
    assert effects.importance["x", "per unit"] == effects.importance.max()
    assert ("t", "average slope (link scale)") in effects.index


@pytest.mark.parametrize("method", METHODS)
def test_components_and_joint_draws_agree_with_predictions(method):
    data = table("normal")
    model = fit(method, "normal", data, group="g")
    rows = pd.concat([data[:4], data[:4].assign(g=99)])
    predictive, draws = model.predict(rows), model.sample(rows, 4_000, seed=0)
    np.testing.assert_allclose(model.components(rows).sum(axis=1), predictive.mean(), atol=1e-5)
    np.testing.assert_allclose(draws.mean(0), predictive.mean(), atol=0.06)
    np.testing.assert_allclose(draws.std(0), predictive.std(), rtol=0.08)
    assert np.corrcoef(draws[:, 4], draws[:, 5])[0, 1] > 0.05


@pytest.mark.parametrize("method", ["erm", "svi", "hmc", "linear", "spline", "nngp"])
def test_each_component_is_found_apart_and_they_sum_to_the_mean(method):
    data = anchored(400, 12, 0)
    options = {"group": "g", "components": list(COMPONENTS), "method": QUICK.get(method, method)}
    model = an.fit("y ~ x1 + x2 + x3", data, **options)
    found = model.components(data)
    assert found.modulated.std() > 1e-3
    np.testing.assert_allclose(found.sum(axis=1), model.predict(data).mean(), atol=1e-5)


@pytest.mark.parametrize("family", ["poisson", "zero_inflated_poisson"])
@pytest.mark.parametrize("method", ["linear", "spline", "nngp"])
def test_an_unseen_groups_sd_is_of_the_size_of_the_counts(method, family):
    """Here W takes up overdispersion, by large slopes on references that the first pass shrank to nearly 0."""
    data = table(family, 120)
    model = fit(method, family, data, group="g")
    assert model.components(data).modulated.std() > 0.1
    assert model.predict(data.assign(g=-1)).std().max() < 2 * data.y.std()
