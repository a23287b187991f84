"""What the default method's members are given beside x, and how it treats rare classes."""

import numpy as np
import pandas as pd
import pytest
import torch
from erm_cases import planned
from scipy import special, stats

import anchornet as an
from anchornet.features.bends import Bends
from anchornet.features.rows import Rows
from anchornet.runtime import Runtime


def test_a_skewed_input_gets_a_nearly_normal_score_and_every_input_ramps():
    random = np.random.default_rng(0)
    columns = [random.normal(size=2_000), random.lognormal(size=2_000), random.integers(2, size=2_000)]
    x = torch.tensor(stats.zscore(np.column_stack(columns)))
    bends = Bends.learn(Rows(x=x, row=torch.arange(2_000), weight=torch.ones(2_000)), [0, 1, 2])
    scores, ramps = bends.forward(x)
    assert bends.scored == [1] and bends.ramped == [0] * 8 + [1] * 8
    assert np.corrcoef(scores[:, 0], np.log(columns[1]))[0, 1] > 0.99
    assert scores.std().item() == pytest.approx(1, abs=0.03) and ramps.mean(0).abs().max() < 0.01


def test_what_a_member_does_not_see_stays_switched_off():
    data = pd.DataFrame(np.random.default_rng(0).lognormal(size=(300, 3)), columns=["y", "a", "b"])
    plan, members = planned("y ~ a + b", data.assign(y=data.y + 3 * np.log(data.a)), family="normal")
    weights = an.ERM().train(plan, Runtime(), members[:2]).networks.weights
    plain, bent = plan.function.weights(weights).views["stretch"][:, 0, : plan.function.fixed] != 0
    assert plain.tolist() == [True] * 2 + [False] * 18
    assert bent.tolist() == [False] * 2 + [True] * 18


def test_steps_in_a_few_of_many_columns_are_found():
    random = np.random.default_rng(0)
    x = random.lognormal(size=(4_000, 20))
    truth = 2.0 * (x[:, 0] > 1) + 2.0 * (x[:, 1] > 0.5) * (x[:, 2] < 2)
    data = pd.DataFrame(x).add_prefix("x").assign(y=truth + random.normal(size=4_000))
    assert (an.fit("y ~ .", data[:2_000]).predict(data[2_000:]).mean() - truth[2_000:]).std() < 0.62


@pytest.mark.parametrize(("rows", "intercept", "slope"), [(3_000, -6.2, 0.0), (6_000, -6.5, 1.0)])
def test_a_rare_class_is_predicted_at_its_rate(rows, intercept, slope):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows + 5_000, 8))
    events = random.random(len(x)) < special.expit(intercept + slope * x[:, 0])
    data = pd.DataFrame(x).add_prefix("x").assign(y=np.where(events, "yes", "no"))
    found = an.fit("y ~ .", data[:rows]).predict(data[rows:]).probabilities()["yes"]
    assert found.mean() == pytest.approx(events[:rows].mean(), rel=0.25)
    assert found.quantile(0.05) > found.mean() / 30


def test_a_rare_class_among_many():
    random = np.random.default_rng(0)
    x = random.normal(size=(6_000, 5))
    y = np.where(random.random(6_000) < 0.003, "rare", np.where(x[:, 0] + random.normal(size=6_000) > 0, "a", "b"))
    data = pd.DataFrame(x).add_prefix("x").assign(y=y)
    found = an.fit("y ~ .", data[:3_000], method=an.ERM(steps=400)).predict(data[3_000:]).probabilities()
    assert found["rare"].mean() == pytest.approx(np.mean(y[:3_000] == "rare"), rel=0.25)
