"""monotone= holds exactly, for any row and any value."""

import numpy as np
import pandas as pd
import pytest
import torch
from fit_cases import QUICK, allow, base, noted
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from simulations import drifting, response_for
from sklearn.isotonic import IsotonicRegression

import anchornet as an
from anchornet.cli import main
from anchornet.families import FAMILIES
from anchornet.model.stages.monotone.grid import Grid

quiet = pytest.mark.filterwarnings("ignore::anchornet.FitWarning")
VALUES = np.r_[-np.inf, -1e300, -1e6, -30, np.linspace(-4, 4, 41), 30, 1e6, 1e300, np.inf]
ROUNDING = 1e-6  # of the means' range: the networks run in float32


def wavy(rows, seed):
    table = base(rows, seed)
    return table.assign(y=np.sin(3 * table.a) + 0.3 * table.a - table.b * table.c + 0.2 * table.y.mod(1))


def along(fit, rows, column, values=VALUES, **options):
    """(rows, values): the mean, or for classes the mean of their numbers."""
    grid = rows.loc[rows.index.repeat(len(values))].assign(**{column: np.tile(values, len(rows))})
    p = fit.predict(grid, **options)
    found = p.mean() if p.classes is None else p.probabilities().to_numpy() @ np.arange(len(p.classes))
    return found.reshape(len(rows), -1)


def assert_holds(fit, rows, directions, **options):
    for column, direction in directions.items():
        means = along(fit, rows, column, **options).clip(max=1e100)  # a wild row's mean may overflow
        size = np.abs(means).max(1, keepdims=True)
        if fit._model.family.plain is not fit._model.family:  # its parts' shifts cancel only to a rounding of the sd
            size += 1e-9 * fit.predict(rows.assign(**{column: VALUES[0]})).std()[:, None]
        assert (direction * np.diff(means) >= -ROUNDING * size).all()


@quiet
@settings(max_examples=12, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(
    seed=st.integers(0, 10_000),
    method=st.sampled_from(["erm", "spline", "linear", "nngp"]),
    family=st.sampled_from(["normal", "flexible", "gamma", "weibull", "negative_binomial", "bernoulli"]),
    directions=st.dictionaries(st.sampled_from("abc"), st.sampled_from([-1, 1]), min_size=1, max_size=2),
    far=st.sampled_from([1, 10, 1e4]),
)
@pytest.mark.slow
def test_no_violation_over_random_tables_rows_and_values(seed, method, family, directions, far):
    table = wavy(150, seed)
    table["y"] = response_for(family, table.y.to_numpy() / 2)
    fit = an.fit("y ~ .", table, family=family, method=QUICK[method], monotone=directions)
    rows = wavy(3, seed + 1).mul([1, far, -far], axis=0)
    assert_holds(fit, rows.mask(np.eye(3, 4, dtype=bool)), directions)


@pytest.mark.slow
@quiet
@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "categorical"])
def test_every_family(family):
    table = wavy(200, 0).assign(n=9)
    table["y"] = response_for(family, table.y.to_numpy() / 2)
    trials = "n" if FAMILIES[family].needs_trials else None
    fit = an.fit("y ~ a + b", table, family=family, method=QUICK["spline"], trials=trials, monotone={"a": -1})
    assert_holds(fit, table[:2], {"a": -1})


@quiet
@pytest.mark.parametrize("method", QUICK)
@pytest.mark.slow
def test_every_method_with_groups_and_after_a_file(method, tmp_path):
    table = wavy(150, 0).assign(g=np.arange(150) % 5, k=np.arange(150) % 3)
    fit = an.fit("y ~ a + I(a ^ 2) + b + C(k)", table, group="g", method=QUICK[method], monotone={"a": 1})
    fit.save(tmp_path / "model", keep_rows=True)
    rows = table[:3].assign(g=[0, 1, 77], k=[0, 9, 1])
    loaded = an.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(rows).to_frame(), fit.predict(rows).to_frame())
    assert_holds(loaded, rows, {"a": 1}, values=VALUES[2:-2:3], given=table[:9].assign(g=77))


@quiet
@pytest.mark.slow
def test_with_time_and_with_many_columns():
    series = drifting(120, 0)
    assert_holds(an.fit("y ~ x", series, time="t", method="spline", monotone={"x": -1}), series[-2:], {"x": -1})
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 10))).add_prefix("x")
    wide["y"], directions = np.sin(2 * wide).sum(axis=1), dict.fromkeys(wide.columns, 1)
    assert_holds(an.fit("y ~ .", wide, method="spline", monotone=directions), wide[:1], directions)


def test_a_true_constraint_changes_little_and_all_reports_agree():
    table, new = base(400), base(100, 1).clip(-2, 2)
    free, held = (an.fit("y ~ a + b", table, method="linear", monotone=own) for own in (None, {"a": 1, "b": 1}))
    np.testing.assert_allclose(held.predict(new).to_frame(), free.predict(new).to_frame(), atol=1e-3)
    means = held.predict(new * 3).mean()
    np.testing.assert_allclose(held.components(new * 3).sum(axis=1), means, atol=1e-6)
    np.testing.assert_allclose(held.parameters(new * 3)["mean"], means, atol=1e-6)
    np.testing.assert_allclose(held.sample(new * 3, 4_000, seed=0).mean(0), means, atol=0.06)


def test_a_false_constraint_is_kept_and_named():
    with pytest.warns(an.FitWarning, match="go against monotone="):
        fit = an.fit("y ~ a + b", base(), method="linear", monotone={"a": -1})
    assert -1e-3 < fit.effects(base(), columns="a").effect[0] <= 1e-2
    assert noted(fit, "go against")


@pytest.mark.parametrize("direction", [1, -1])
def test_ordering_is_isotonic_regression(direction):
    random = np.random.default_rng(0)
    means, shares = random.normal(size=(20, 9)), random.uniform(size=9)
    grid = Grid(0, direction, [], [], torch.arange(9.0), torch.zeros(9, 0), torch.tensor(shares))
    model = IsotonicRegression(increasing=direction > 0)
    expected = [model.fit_transform(range(9), own, sample_weight=shares) for own in means]
    np.testing.assert_allclose(grid.ordered(torch.tensor(means)), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a", {"monotone": ["a"]}, "takes columns with their directions"),
        ("y ~ a", {"monotone": {"a": 2}}, "needs 1 .never falls."),
        ("y ~ a", {"monotone": {"b": 1}}, "columns of the formula"),
        ("y ~ k", {"monotone": {"k": 1}}, "has levels or dates"),
        ("y ~ I(a / b)", {"monotone": {"a": 1}}, "combines it"),
        ("y ~ a", {"monotone": {"a": 1}, "offset": "a"}, "another role"),
        ("k ~ a", {"monotone": {"a": 1}}, "or two labels"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(an.InputError, match=message):
        an.fit(formula, base().assign(k=list("xyz") * 100), method="linear", **options)


@pytest.mark.slow
@allow("go against", "missing or absurd")
def test_the_command_and_the_estimator(tmp_path):
    (table := wavy(200, 0)).to_csv(tmp_path / "t.csv", index=False)
    flags = ["--method", "spline", "--monotone", "a=-1", "--out", str(tmp_path / "m")]
    assert main(["fit", str(tmp_path / "t.csv"), "y ~ .", *flags]) == 0
    regressor = an.Regressor(method="spline", monotone={"a": -1}).fit(table.drop(columns="y"), table.y)
    for fit in (an.load(tmp_path / "m"), regressor.fit_):
        assert_holds(fit, table[:2], {"a": -1})


@pytest.mark.parametrize("method", ["linear", "erm"])
def test_it_goes_on_rising_beyond_the_training_range(method):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.uniform(0, 10, 400)}).assign(y=lambda own: 2 * own.x + random.normal(size=400))
    fit = an.fit("y ~ x", table, family="normal", method=method, monotone={"x": 1})
    free, new = an.fit("y ~ x", table, family="normal", method=method), {"x": [10, 11, 13]}
    assert fit.predict(new).mean() == pytest.approx(free.predict(new).mean(), rel=0.03)
    assert np.diff(fit.predict(new).mean()).min() > 1


def test_a_column_of_mostly_zeros_keeps_its_curve_above_zero():
    random, gains = np.random.default_rng(0), np.geomspace(1, 400, 30)
    table = pd.DataFrame({"gain": random.lognormal(3, 1.8, 2_000) * (random.random(2_000) > 0.95)})
    table["y"] = 2 * np.log1p(table.gain) + random.normal(0, 0.3, 2_000)
    fit = an.fit("y ~ log1p(gain)", table, method="linear", family="normal", monotone={"gain": 1})
    assert np.abs(fit.predict({"gain": gains}).mean() - 2 * np.log1p(gains)).max() < 0.35
