"""Columns with many levels under the default method."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from erm_cases import planned
from fit_cases import allow
from scipy import special

import anchornet as an
from anchornet.features import streaming
from anchornet.features.sources import MemorySource
from anchornet.inspection.fit import model_of
from anchornet.model.predictors.ensemble.level_effects import UNIT
from anchornet.training.methods.erm.level_effects import CrossFitted

pytestmark = allow("unseen in training", "longest follow-up")

SMALL = an.ERM(members=6, steps=300)


def table(rows, levels, spread=1.0, confounding=0.0, seed=0):
    effects, random = spread * np.random.default_rng(9).normal(size=levels), np.random.default_rng(seed)
    level = random.integers(levels, size=rows)
    x = random.normal(size=rows) + confounding * effects[level]
    truth = 0.5 * x + effects[level]
    names = [f"level {own}" for own in level]
    return pd.DataFrame({"y": truth + random.normal(size=rows), "x": x, "level": names, "truth": truth})


def nll(fit, rows):
    return -fit.predict(rows).log_prob(rows.y).mean()


def covers(fit, rows):
    return np.mean(np.abs(fit.predict(rows).pit(rows.y) - 0.5) <= 0.45)


@pytest.fixture(scope="module")
def fit():
    return an.fit("y ~ x + level", table(4_000, 500), method=SMALL)


def test_the_fit_is_as_good_as_the_true_mixed_model(fit):
    train, test = table(4_000, 500), table(4_000, 500, seed=1)
    sums = (train.y - 0.5 * train.x).groupby(train.level).agg(["sum", "count"]).reindex(test.level).fillna(0)
    mean, variance = (
        0.5 * test.x + (sums["sum"] / (sums["count"] + 1)).to_numpy(),
        1 + 1 / (sums["count"].to_numpy() + 1),
    )
    assert nll(fit, test) < np.mean(np.log(2 * np.pi * variance) + (test.y - mean) ** 2 / variance) / 2 + 0.02
    assert covers(fit, test) == pytest.approx(0.9, abs=0.02)
    assert model_of(fit).problem.inputs == 1


def test_an_unseen_or_missing_level_is_any_level(fit):
    test = table(2_000, 500, seed=1)
    for level in ("new", None):
        assert covers(fit, test.assign(level=level)) == pytest.approx(0.9, abs=0.04)


def test_it_survives_save_and_load(fit, tmp_path):
    rows = table(50, 500, seed=1)
    fit.save(tmp_path / "model")
    loaded = an.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict(rows).to_frame(), fit.predict(rows).to_frame())
    pd.testing.assert_frame_equal(loaded.effects(rows, draws=10), fit.effects(rows, draws=10))
    np.testing.assert_allclose(fit.components(rows).sum(axis=1), fit.predict(rows).mean(), atol=1e-5)


@pytest.mark.slow
def test_five_thousand_levels_of_noise_gain_nothing_and_still_cover():
    train, test = table(10_000, 5_000, spread=0), table(4_000, 5_000, spread=0, seed=1)
    noisy, plain = (an.fit(formula, train, method=SMALL) for formula in ("y ~ x + level", "y ~ x"))
    assert nll(noisy, test) == pytest.approx(nll(plain, test), abs=0.004)
    assert covers(noisy, test) == pytest.approx(0.9, abs=0.015)
    held_out = [own._report.headline.nll for own in (noisy, plain)]
    assert held_out[0] == pytest.approx(held_out[1], abs=0.004)


def test_no_input_depends_on_its_own_response_or_on_a_held_out_one():
    data = table(1_500, 300).assign(other=lambda own: own.level.str[:-1] + "/" + (own.index % 5).astype(str))
    plan, members = planned("y ~ x + level + other", data, family="normal")
    problem, rows = plan.function.problem, plan.source.sample
    rows, folds = replace(rows, x=rows.x[:, : problem.inputs]), plan.split.holdout([]).fold_of(rows)
    assert len(problem.levels) == 2

    def inputs(changed):
        source = MemorySource(replace(rows, y=torch.where(changed, 5 - rows.y, rows.y)))
        return CrossFitted.learn(problem, source, plan.split).source(source, members[0].fold).sample.x

    usual = inputs(folds < 0)
    assert torch.equal(inputs(folds == members[0].fold), usual)
    assert torch.equal(inputs(folds == 5)[folds == 5], usual[folds == 5])
    assert (inputs(folds == 5)[folds != 5] - usual[folds != 5]).abs().max() > 0.1


def test_effects_are_shrunk_by_the_rows_of_their_level():
    data = table(6_000, 2_000)
    plan, _ = planned("y ~ level", data.assign(y=data.y - 0.5 * data.x), family="normal")
    rows, unit = plan.source.sample, plan.function.problem.unit[0]
    found = (plan.levels.whole.filled(rows, 0).x.sinh() * UNIT * unit).numpy()
    grouped = pd.Series(rows.y - rows.y.mean()).groupby(rows.levels[:, 0].numpy())
    count = grouped.transform("count")
    np.testing.assert_allclose(found[:, 0], grouped.transform("sum") / (count + 1), atol=0.25)
    np.testing.assert_allclose(found[:, 2], (count + 1) ** -0.5, rtol=0.1)


@pytest.mark.slow
def test_a_column_that_goes_with_the_levels_is_not_given_their_effect():
    data = table(3_000, 400, confounding=1.5)
    found = an.fit("y ~ x + level", data, method=SMALL).effects(data.drop(columns="y"), draws=200)
    slope, levels = found.iloc[0], found.iloc[1:]
    assert slope.lower < 0.5 < slope.upper < slope.lower + 0.1 and slope.predicted > 0.6
    effect = (data.truth - 0.5 * data.x).groupby(data.level).first()
    truth = [effect[first] - effect[second] for first, second in levels.contrast.str.split(" against ")]
    assert ((levels.lower < truth) & (truth < levels.upper)).mean() > 0.7


@pytest.mark.parametrize("kind", ["two labels", "many labels", "counts", "groups", "sampling weights", "censored"])
@pytest.mark.slow
@allow("No row was followed beyond")
def test_other_families_and_roles_gain_from_the_levels(kind):
    data, random = table(5_000, 250), np.random.default_rng(2)
    data = data.assign(e=random.uniform(0.2, 2, 5_000), g=random.integers(10, size=5_000), seen=data.y < 1)
    y, options = {
        "two labels": (np.where(random.random(5_000) < special.expit(2 * data.truth), "yes", "no"), {}),
        "many labels": (pd.qcut(data.y, 9, labels=list("abcdefghi")).astype(str), {}),
        "counts": (random.poisson(data.e * np.exp(data.truth)), {"family": "poisson", "offset": "log(e)"}),
        "groups": (data.y + data.g / 5, {"group": "g"}),
        "sampling weights": (data.y, {"weights": "e", "weight_type": "sampling"}),
        "censored": (data.y.clip(upper=1), {"event": "seen"}),
    }[kind]
    train, test = data.assign(y=y)[:3_000], data.assign(y=y)[3_000:]
    fit, event = an.fit("y ~ x + level", train, method=SMALL, **options), test.seen if "event" in options else None
    right, wrong = (
        fit.predict(rows).log_prob(test.y, event) for rows in (test, test.assign(level=test.level.to_numpy()[::-1]))
    )
    assert right.mean() > wrong.mean() + 0.3
    assert np.isfinite(fit.effects(test[:200], draws=10).effect).all()


def test_a_streamed_table_has_the_levels_that_its_sample_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "STREAM_FROM", 1_000)
    monkeypatch.setattr(streaming, "SAMPLE_ROWS", 700)
    train, test = table(4_000, 500), table(2_000, 500, seed=1)
    train.sort_values("level").to_parquet(tmp_path / "rows.parquet", index=False, row_group_size=500)
    streamed = an.fit("y ~ x + level", tmp_path / "rows.parquet", method=SMALL)
    assert model_of(streamed).problem.levels == [train.level.nunique()]
    assert nll(streamed, test) < nll(an.fit("y ~ x + level", train, method=SMALL), test) + 0.03


def test_levels_of_noise_do_not_flatten_an_effect_on_a_probability():
    data = table(4_000, 2_000, spread=0)
    chance = special.expit(data.x)
    data = data.assign(y=np.where(np.random.default_rng(3).random(4_000) < chance, "yes", "no"))
    found = an.fit("y ~ x + level", data, method=SMALL).effects(data.drop(columns="y"), columns=["x"], draws=100)
    assert found.effect[0] == pytest.approx(np.mean(chance * (1 - chance)), rel=0.1)
