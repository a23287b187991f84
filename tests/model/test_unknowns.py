"""What a fit cannot know widens its intervals."""

import numpy as np
import pandas as pd
import pytest
from fit_cases import QUICK, allow, base, coverage, fit

import anchornet as an

pytestmark = allow("unseen in training", "missing or absurd", "not converged")


def shops(seed=0):
    random = np.random.default_rng(seed)
    effects, shop, x = 5 * random.normal(size=8), random.integers(8, size=400), random.normal(size=400)
    columns = {"shop": [f"s{index}" for index in shop], "x": x, "idle": random.normal(size=400)}
    return pd.DataFrame(columns).assign(y=effects[shop] + 3 * x + random.normal(size=400))


DATA = shops()


@pytest.fixture(scope="module", params=["erm", "linear", "spline", "nngp", "svi"])
def model(request):
    method = {"erm": an.ERM(members=3), "svi": an.SVI(steps=600, draws=20)}.get(request.param, QUICK[request.param])
    return an.fit("y ~ .", DATA, method=method)


@pytest.mark.parametrize("change", [{"shop": "new"}, {"shop": None}, {"x": np.nan}, {"x": np.nan, "shop": "new"}])
def test_an_unknown_value_is_averaged_over(model, change):
    assert 0.82 < coverage(model, DATA.assign(**change)) < 0.99


def test_a_column_that_does_not_matter_widens_nothing(model):
    known, unknown = (model.predict(rows).std().mean() for rows in (DATA, DATA.assign(idle=np.nan)))
    assert unknown == pytest.approx(known, rel=0.05)


@pytest.mark.slow
def test_new_levels_are_covered():
    random = np.random.default_rng(9)
    new = pd.DataFrame({"shop": "new", "x": 0.0, "idle": 0.0, "y": np.sqrt(26) * random.normal(size=500)})
    assert 0.84 < np.mean([coverage(fit(shops(seed)), new) for seed in range(20)]) < 0.94


def test_the_rows_of_an_unseen_level_share_their_draws(model):
    new = pd.DataFrame({"shop": ["new", "new", "other"], "x": 0.0, "idle": 0.0})
    draws = model.sample(new, 3_000, seed=0)
    np.testing.assert_allclose(draws.std(0), model.predict(new).std(), rtol=0.06)
    correlation = np.corrcoef(draws.T)[0]
    assert correlation[1] > 0.85 and abs(correlation[2]) < 0.1
    np.testing.assert_allclose(model.components(new).sum(axis=1), model.predict(new).mean(), atol=1e-6)


def test_an_unseen_level_makes_a_class_less_certain():
    model = fit(DATA.assign(y=DATA.y > DATA.y.median()))
    new = DATA[:8].assign(x=1.0, idle=0.0, shop=sorted(set(DATA.shop)))
    average = model.predict(new).probabilities()[True].mean()
    assert model.predict(new.assign(shop="new")).probabilities()[True].iloc[0] == pytest.approx(average, abs=0.07)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shop": ["s1", "new"]}, "'shop' has a level unseen"),
        ({"x": [0, None]}, "'x' is missing"),
        ({"x": [0, np.inf]}, "absurd"),
    ],
)
def test_a_service_can_refuse_them(change, cause):
    model = fit(DATA)
    assert len(model.predict(DATA, on_invalid="raise")) == 400
    with pytest.raises(an.InputError, match=f"{cause}.* row 2"):
        model.predict(DATA[:2].assign(**change), on_invalid="raise")
    with pytest.raises(an.InputError, match="Did you mean 'raise'"):
        model.predict(DATA, on_invalid="rais")


def test_a_service_refuses_an_unseen_group_unless_its_rows_are_given():
    model, new = fit(DATA, group="shop"), DATA[:6].assign(shop="new")
    with pytest.raises(an.InputError, match="group of 'shop' unseen"):
        model.predict(new, on_invalid="raise")
    assert len(model.predict(new[:2], given=new[2:], on_invalid="raise")) == 2


@pytest.mark.parametrize("method", ["erm", "linear", "spline", "nngp", an.Linear(prior="flat")], ids=str)
@allow("no maximum", "decide")
@pytest.mark.slow
def test_a_handful_of_rows_gives_wide_intervals_and_a_warning(method):
    covered, test = [], base(400, 99)
    for seed in range(8):
        with pytest.warns(an.FitWarning, match=f"only {5 + seed % 4} rows"):
            covered.append(coverage(an.fit("y ~ .", base(5 + seed % 4, seed), method=method), test))
    assert np.mean(covered) > 0.85 and np.median(covered) > 0.88


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::anchornet.FitWarning")
@pytest.mark.parametrize("gaps", [2, 8, 25])
@pytest.mark.parametrize("shift", [0, 10], ids=["at random", "telling"])
def test_gaps_that_were_rare_in_training_get_their_mean_and_intervals_that_cover(gaps, shift):
    new, found = base(500, 99), []
    for seed in range(8):
        data = base(400, seed)
        data.loc[: gaps - 1, "a"], data.loc[: gaps - 1, "y"] = np.nan, data.y[:gaps] + shift
        lower, upper = an.fit("y ~ .", data, method="linear", family="normal").predict(new.assign(a=np.nan)).interval()
        found.append([(new.y + shift).between(lower, upper).mean(), np.mean(upper - lower)])
    covered, width = np.mean(found, 0)
    assert covered > 0.84 and width < 7.5 + 8 / gaps  # the truth's is 6.8, were the gaps' mean known
