"""`Fit.update`: later rows, taken in once, in any number of steps, and kept in a file."""

import pickle
from functools import reduce

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from fit_cases import allow
from scipy import linalg

import anchornet as an
from anchornet.cli import main
from anchornet.inspection.fit import model_of
from anchornet.model.stages.drift.stage import timeline_in
from anchornet.model.stages.drift.static import Static

ERM = an.ERM(members=3, steps=80)
PLAIN = {"method": "linear", "family": "normal", "constant": ["scale"], "components": ["additive"]}


def panel(shops=6, days=220, walk=0.1, seed=0):
    random = np.random.default_rng(seed)
    data = pd.MultiIndex.from_product([range(days), range(shops)], names=["t", "shop"]).to_frame(index=False)
    level = random.normal(size=shops) + walk * (
        random.normal(size=(days, shops)) + random.normal(size=(days, 1))
    ).cumsum(0)
    data["x"], data["item"] = random.normal(size=len(data)), random.integers(9, size=len(data))
    data["signal"] = data.x + level.ravel() + np.sin(data["item"]) * (walk == 0)
    return data.assign(
        y=data.signal + random.normal(0, 0.7, len(data)), sold=random.poisson(np.exp(1 + data.signal / 2))
    )


def day_by_day(fit, rows):
    return reduce(an.Fit.update, (own for _, own in rows.groupby("t")), fit)


def gap(ours, theirs, rows):
    """The largest, in sds."""
    ours, theirs = ours.predict(rows).to_frame(), theirs.predict(rows).to_frame()
    return ((ours - theirs)[["mean", "sd"]].abs().max(axis=1) / theirs.sd).max()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "options", "shops"),
    [
        ("y ~ x", {"method": ERM, "group": "shop"}, 6),
        ("sold ~ x", {"method": "linear", "group": "shop"}, 6),
        ("y ~ x", PLAIN, 1),
    ],
)
def test_a_hundred_updates_of_a_drift_equal_one(formula, options, shops):
    data = panel(shops)
    data = data[np.random.default_rng(0).random(len(data)) < 0.9]
    fit, later = an.fit(formula, data[data.t < 110], time="t", **options), data[data.t.between(110, 209)]
    once, future = fit.update(later.sample(frac=1, random_state=0)), data[data.t >= 210]
    assert gap(day_by_day(fit, later), once, future) < 1e-6 < 0.3 < gap(fit, once, future)


@pytest.mark.parametrize(
    ("formula", "options", "close"),
    [
        ("y ~ x", PLAIN | {"group": "shop"}, 1e-5),
        ("y ~ x", PLAIN | {"group": ["shop", "item"]}, 1e-4),
        ("y ~ x", {"method": ERM, "group": "shop", "family": "normal"}, 0.02),
        ("sold ~ x", {"method": "linear", "group": "shop", "family": "poisson"}, 0.05),
    ],
)
@allow("unseen in training")
def test_many_updates_of_groups_equal_one(formula, options, close):
    """Exactly where the likelihood is Gaussian in the references."""
    data = panel(12, 45, walk=0)
    fit, later = an.fit(formula, data[(data.t < 10) & (data.shop < 9)], **options), data[data.t.between(10, 39)]
    later = later[np.random.default_rng(0).random(len(later)) < 0.7]
    once, future = fit.update(later), data[data.t >= 40]
    assert gap(day_by_day(fit, later), once, future) < close < 0.3 < gap(fit, once, future)


def test_one_series_is_filtered_as_statsmodels_does():
    data = panel(1, 400, walk=0.2)
    fit = an.fit("y ~ 1", data[:300].assign(y=data.y - data.x), time="t", **PLAIN)
    later = data[300:].assign(y=data.y - data.x)
    (track,), problem = timeline_in(model_of(fit)).strands[0].tracks, model_of(fit).problem
    after = timeline_in(model_of(fit.update(later))).strands[0].tracks[0].ends
    own, step = track.process[:1], torch.tensor([1 / 299]).double()
    move, noise = (linalg.block_diag(part[0], growth) for part, growth in zip(own.over(step), (1, 0), strict=True))
    peer = sm.tsa.statespace.MLEModel(np.r_[np.nan, (later.y - fit.references["mean"].iloc[0]) / problem.unit[0]], 4)
    peer["design"] = np.array([[1, 0, 1, at / 299] for at in range(101)]).T[None]
    noisy = own.noise * Static.at(model_of(fit).predictor, model_of(fit).observed(later), located=True).sd[0] ** 2
    peer["obs_cov"], peer["selection"], peer["transition"], peer["state_cov"] = [noisy.tolist()], np.eye(4), move, noise
    peer.ssm.initialize_known(track.ends.state.mean[0].numpy(), track.ends.state.covariance[0].numpy())
    found = peer.ssm.filter()
    np.testing.assert_allclose(after.state.mean[0], found.filtered_state[:, -1], atol=1e-3)
    np.testing.assert_allclose(after.state.covariance[0], found.filtered_state_cov[..., -1], rtol=0.01)


@pytest.mark.slow
def test_a_panel_s_next_days_are_covered_after_each_update():
    data, hits = panel(20, 260), []
    fit = an.fit("y ~ x", data[data.t < 120], time="t", group="shop", **PLAIN)
    for _, rows in data[data.t >= 120].groupby("t"):
        hits.append(np.abs(fit.predict(rows).pit(rows.y) - 0.5) < 0.45)
        fit = fit.update(rows[rows.shop % 10 != rows.t % 10])
    assert 0.87 < np.mean(hits) < 0.93


@pytest.mark.parametrize(
    "roles", [{"group": "shop"}, {"group": ["shop", "item"]}, {"group": "shop", "time": "t"}], ids=str
)
@pytest.mark.parametrize("method", [ERM, "linear"], ids=["erm", "linear"])
def test_it_is_saved_whole_and_goes_on(roles, method, tmp_path):
    data = panel(8, 60, walk=0.05 * ("time" in roles))
    fit = an.fit("y ~ x", data[(data.t < 40) & (data.shop < 6)], method=method, family="normal", **roles)
    first, second, future = (data[data.t.between(at, at + 5)] for at in (40, 46, 54))
    later = fit.update(first)
    later.save(tmp_path / "model")
    for copy in (an.load(tmp_path / "model"), pickle.loads(pickle.dumps(later))):
        assert gap(copy.update(second), later.update(second), future) < 1e-12
    np.testing.assert_allclose(fit.predict(future, given=first).mean(), later.predict(future).mean())
    assert not later.predict(future).extrapolating[future.x.abs() < 1].any() and "48 later rows" in later.summary()
    assert first.y.to_numpy()[:1].tobytes() not in (tmp_path / "model").read_bytes()


def test_the_references_show_it():
    data = panel(12, 60, walk=0)
    fit = an.fit("y ~ x", data[(data.t < 5) & (data.shop < 10)], group="shop", **PLAIN)
    later = fit.update(data[data.t >= 5])
    at_average = later.predict({"shop": range(12), "x": data[(data.t < 5) & (data.shop < 10)].x.mean()})
    np.testing.assert_allclose(later.references["mean"].iloc[2:], at_average.mean(), atol=1e-6)
    assert list(later.references.index[-2:]) == ["10", "11"] and later.plot_references().axes
    assert (later.references.mean_sd.iloc[2:12] < fit.references.mean_sd.iloc[2:] / 2).all()


@allow("taken as one series")
@pytest.mark.parametrize("roles", [{"group": "shop"}, {"time": "t"}], ids=str)
def test_a_job_that_runs_twice_counts_its_rows_once(roles, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = panel(8, 50, walk=0.05 * ("time" in roles))
    an.fit("y ~ x", data[(data.t < 40) & (data.shop < 7)], **PLAIN, **roles).save("model")
    data[data.t == 40].to_csv("day.csv", index=False)
    contents = []
    for passed_over in (False, True):
        assert main(["update", "model", "day.csv", "--out", "model"]) == 0
        assert ("8 row(s)" in capsys.readouterr().err) == passed_over
        contents.append(an.load("model"))
    assert gap(*contents, data[data.t > 40]) == 0


def test_nothing_is_proved_after_an_update():
    data = panel(8, 90, walk=0)
    fit = an.fit("y ~ x", data[data.t < 60], group="shop", reserve=0.3, seed=0, **PLAIN)
    with pytest.warns(an.FitWarning, match="only estimated"):
        later = fit.update(data[data.t >= 60])
    assert fit.guarantees and not later.guarantees
    with pytest.warns(an.FitWarning, match="cannot tell the rows that updated it"):
        assert an.conformalize(later, data[data.t >= 60]).guarantees["coverage"]["status"] == "estimated"
    with pytest.raises(an.InputError, match="updated it"):
        an.certify_risk(later, data[data.t >= 60], unseen=True)


def test_a_fit_without_references_is_refused_and_no_rows_change_nothing():
    data = panel(4, 30, walk=0)
    with pytest.raises(an.InputError, match="only a fit with group= or time="):
        an.fit("y ~ x", data, method="linear").update(data)
    fit = an.fit("y ~ x", data, group="shop", time="t", method="linear")
    assert fit.update(data[:0]) is fit and fit.update(data.assign(y=np.nan, t=99)) is fit


def test_groups_that_the_fit_found_keep_their_names_out_of_the_file(tmp_path):
    data = panel(60, 6, walk=0).assign(patient=lambda rows: "person-" + rows.shop.astype(str))[["patient", "x", "y"]]
    new = data.patient == "person-7"
    later = an.fit("y ~ .", data[~new], method=ERM).update(data[new])
    later.save(tmp_path / "model")
    assert b'person-7"' not in (tmp_path / "model").read_bytes()
    assert gap(an.load(tmp_path / "model"), later, data[new]) < 1e-12
