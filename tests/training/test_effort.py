"""The three efforts, and the nearest neighbours of the best."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

import anchornet as an
from anchornet.inspection.fit import model_of
from anchornet.model.stages.neighbours import COUNT, Kriging, Neighbours
from anchornet.training.stages import neighbours

SHORT = an.ERM(members=12, steps=100, effort="best")


def rough(rows, seed, *, height=1.0):
    """Fine ripples in two columns of three, which a short run of the networks cannot learn."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.uniform(-1, 1, (rows, 3)), columns=list("abc"))
    table["truth"] = table.c + height * np.sin(11 * (table.a + table.b)) * np.sin(9 * (table.a - table.b))
    return table.assign(y=table.truth + 0.1 * random.normal(size=rows))


@pytest.fixture(scope="module")
def best():
    return an.fit("y ~ a + b + c", rough(1_500, 0), method=SHORT, family="normal")


def test_kriging_is_a_gaussian_process_on_the_nearest_rows():
    random = np.random.default_rng(0)
    x, y, metric, new = random.normal(size=(60, 2)), random.normal(size=60), np.array([[2, 1], [0, 0.5]]), [[0.1, 0.2]]
    kriging = Kriging(
        *(torch.tensor(own, dtype=torch.float64) for own in (metric, 0.3, 1.0, [[0, 0], [0, 1]], [[0], [0]]))
    )
    points, training = torch.tensor(new, dtype=torch.float64), torch.tensor(x)
    near = kriging.nearest(points, training)
    assert set(near[0].tolist()) == set(np.linalg.norm((x - new) @ metric, axis=1).argsort()[:COUNT])
    shift, explained = kriging.move(points, training[near], torch.tensor(y)[near, None], torch.ones(1, COUNT)).shift[0]
    process = GaussianProcessRegressor(Matern(nu=0.5), alpha=0.3, optimizer=None).fit(x[near[0]] @ metric, y[near[0]])
    mean, sd = process.predict(new @ metric, return_std=True)
    np.testing.assert_allclose([shift, explained], [mean[0], 1 - sd[0] ** 2], atol=1e-4)


def test_neighbours_find_ripples_and_the_summary_is_not_flattered(best):
    new, model = rough(2_000, 1), model_of(best)
    found, without = (own.predictive(model.observed(new)) for own in (model, model.without(Neighbours)))
    assert np.std(found.mean() - new.truth) < 0.6 * np.std(without.mean() - new.truth)
    assert new.y.between(*found.interval(0.9)).mean() == pytest.approx(0.9, abs=0.05)
    stated = float(re.search(r"\(NLL\) is (-?[\d.]+\d)", best.summary(details=True))[1])
    assert -0.05 < stated + found.log_prob(new.y).mean() < 0.3  # one fold's networks and rows are fewer
    assert "nearest neighbours" in best.summary(details=True)


def test_draws_and_components_pass_through_the_neighbours(best):
    new = rough(30, 1)
    mean = best.predict(new).mean()
    np.testing.assert_allclose(best.sample(new, 2_000, seed=0).mean(0), mean, atol=0.04)
    np.testing.assert_allclose(best.components(new).sum(axis=1), mean, atol=1e-6)


def test_its_rows_leave_only_when_that_is_asked_for(best, tmp_path):
    for leave in (best.save, best.export):
        with pytest.raises(an.InputError, match="neighbours=False"):
            leave(tmp_path / "model")
    assert not list(tmp_path.iterdir())
    best.save(tmp_path / "model", keep_rows=True)
    new = rough(20, 1)
    np.testing.assert_array_equal(an.load(tmp_path / "model").predict(new).mean(), best.predict(new).mean())


@pytest.mark.parametrize(("height", "options"), [(0.0, {}), (1.0, {"neighbours": False}), (1.0, {"effort": "quick"})])
def test_no_rows_are_kept_without_a_gain_or_without_leave(height, options, tmp_path):
    method = an.ERM(**vars(SHORT) | options)
    fit = an.fit("y ~ a + b + c", rough(800, 0, height=height), method=method, family="normal")
    assert model_of(fit).stage(Neighbours) is None
    fit.save(tmp_path / "model")


def test_no_descent_can_multiply_a_residual_without_limit():
    logs = neighbours._Logs(*(torch.full(shape, 50.0) for shape in ([1], [1, 1], [2], [2, 1], [2, 1])))
    kriging = logs._replace(rest=torch.tensor([-50.0, 50.0])).kriging()
    on_a_row = kriging.move(torch.zeros(1, 1), torch.zeros(1, 1, 1), torch.ones(1, 1, 1), torch.ones(1, 1))
    assert 1 < on_a_row.shift.item() - 50 < 2


def test_a_quick_fit_is_a_whole_model(tmp_path):
    table = rough(500, 0, height=0.0)
    fit = an.Regressor(effort="quick").fit(table[["a", "c"]], table.y).fit_
    assert any("averages 6 networks" in note for note in fit.notes)
    assert fit.effects(table).set_index("column").effect["c"] == pytest.approx(1, abs=0.05)
    fit.export(tmp_path / "graph.onnx")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effort": "bets"}, "best"),
        ({"effort": 2}, "effort"),
        ({"effort": "best", "method": "linear"}, "default method"),
    ],
)
def test_a_wrong_effort_is_refused(options, message):
    with pytest.raises(an.InputError, match=message):
        an.fit("y ~ a", rough(30, 0), **options)
