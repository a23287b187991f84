"""Effects where the confounders are very many, or the rows are."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import anchornet as an
from anchornet.features import streaming
from anchornet.training.methods.erm import errors
from anchornet.training.methods.neural import sampling_error

METHOD = an.ERM(members=3, steps=150)


def confounded(rows, columns, seed=0):
    """The arm does nothing."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x")
    cause = data.sum(axis=1) / np.sqrt(columns)
    arm = np.where(1.5 * cause + random.normal(size=rows) > 0, "treated", "control")
    return data.assign(arm=arm, y=cause + random.normal(size=rows))


def effect_of(fit, data):
    line = fit.effects(data[:200], columns=["arm"], base={"arm": "control"}).iloc[0]
    return line.effect, (line.upper - line.lower) / (2 * 1.645)


def least_squares(data):
    x = sm.add_constant(data.drop(columns="y").assign(arm=1.0 * (data.arm == "treated")))
    found = sm.OLS(data.y, x).fit()
    return found.params["arm"], found.bse["arm"]


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.slow
def test_a_wide_table_s_effect_is_that_of_least_squares_wherever_the_column_stands(first, tmp_path):
    data = confounded(1_200, 320)
    an.fit("y ~ arm + ." if first else "y ~ .", data, method=METHOD).save(tmp_path / "model")
    (effect, sd), (expected, error) = effect_of(an.load(tmp_path / "model"), data), least_squares(data)
    assert effect == pytest.approx(expected, abs=error) and 0.9 < sd / error < 1.6


@pytest.mark.slow
def test_with_more_columns_than_rows_the_interval_says_how_little_is_known():
    data = confounded(200, 400)
    effect, sd = effect_of(an.fit("y ~ .", data, method=METHOD), data)
    assert 0.12 < sd < 0.6 and effect < 3 * sd


def test_blocks_by_themselves_agree_with_the_joint_error_beside_groups_and_levels(monkeypatch):
    data = confounded(900, 6).assign(site=np.arange(900) % 30, kind=list("pqr") * 300)
    data["y"] += np.sin(data.site) + (data.kind == "q")
    joint = an.fit("y ~ .", data, group="site", method=METHOD).effects(data[:200])
    monkeypatch.setattr(sampling_error, "MAX_TERMS", 4)
    apart = an.fit("y ~ .", data, group="site", method=METHOD).effects(data[:200])
    width = joint.upper - joint.lower
    assert ((apart.effect - joint.effect).abs() < 0.25 * width).all()
    np.testing.assert_allclose(apart.upper - apart.lower, width, rtol=0.3)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_long_table_is_debiased_on_all_its_rows(streamed, monkeypatch, tmp_path):
    monkeypatch.setattr(errors, "ROWS", 1_000)
    monkeypatch.setattr(streaming, "STREAM_FROM", 100 if streamed else 10**6)
    monkeypatch.setattr(streaming, "SAMPLE_ROWS", 1_000)
    (data := confounded(8_000, 20)).to_parquet(tmp_path / "rows.parquet")
    fit = an.fit("y ~ .", tmp_path / "rows.parquet", method=an.ERM(members=3, steps=60))
    (effect, sd), (expected, error) = effect_of(fit, data), least_squares(data)
    assert effect == pytest.approx(expected, abs=error) and 0.8 < sd / error < 1.4


@pytest.mark.slow
@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("pooled", [False, True])
def test_a_varying_slope_s_average_takes_nothing_from_the_columns_or_the_levels(wide, pooled, monkeypatch, tmp_path):
    if wide:
        monkeypatch.setattr(sampling_error, "MAX_TERMS", 4)
    data, random = confounded(1_500, 40), np.random.default_rng(1)
    shop = random.integers(300, size=len(data))
    if pooled:
        data["y"] += 2 * (data.arm == "treated").groupby(shop).transform("mean")
        data["shop"] = [f"s{at}" for at in shop]
    _, error = least_squares(pd.get_dummies(data, columns=["shop"] * pooled, drop_first=True, dtype=float))
    data["arm"] = 1.0 * (data.arm == "treated")
    an.fit("y ~ .", data, varying=["arm"], family="normal", method=METHOD).save(tmp_path / "model")
    found = an.load(tmp_path / "model").effects(data[:500], columns=["arm"])
    assert len(found) == 2 and (found.effect.abs() < 2 * error).all()
    widest = 2.5 if wide and pooled else 1.5  # there one step leaves a part of the members' disagreement
    assert ((found.upper - found.lower) / (2 * 1.645 * error)).between(0.8, widest).all()
