"""Each verdict, from data built to deserve it."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from fit_cases import allow

import anchornet as an
from anchornet.inspection.audit import heldout
from anchornet.inspection.audit.finding import Finding
from anchornet.inspection.audit.protocol import steps
from anchornet.inspection.audit.subject import LINEAR, Subject
from anchornet.inspection.audit.verdict import Verdict, decide, of_forecasts, on_a_part
from anchornet.runtime import Runtime
from anchornet.threads import single_thread
from anchornet.training.folds.folds import Folds

SMALL = an.ERM(members=3, steps=100)


def table(truth, rows=300, columns=3):
    random = np.random.default_rng(0)
    x = random.normal(size=(columns, rows))
    return pd.DataFrame(x.T).add_prefix("x").assign(y=truth(x, random.normal(size=rows)))


@single_thread()
def judge(data, method=SMALL, **options):
    subject = Subject.of(an.fit("y ~ .", data, method=method, **options), data, len(data), 0, Runtime())
    found = steps(subject)
    return decide(found, subject.name), found


@pytest.mark.slow
def test_richer_structure():
    verdict, found = judge(table(lambda x, noise: 2 * np.sin(1.5 * x[0]) + np.abs(x[1]) + 0.5 * noise))
    assert (verdict.name, verdict.advice) == ("richer_structure", "Trust the network.")
    assert [step.status for step in found.values()] == ["passed", "passed", "passed", "skipped"]


@pytest.mark.slow
def test_no_advantage():
    """With four folds, since one fold's seed alone would put it as far from the linear fit as is material."""
    verdict, _ = judge(table(lambda x, noise: x[0] - x[1] + noise), an.ERM(steps=100))
    assert (verdict.name, verdict.advice) == ("no_advantage", "Prefer the linear fit.")


@pytest.mark.parametrize(("gain", "label"), [(0.5, "passed"), (0.0, "tie"), (-0.5, "failed")])
def test_a_tie_is_not_called_a_failure(gain, label):
    linear = np.tile([1.0, 2.0, 2.0, 1.0], 50)
    rows = {"y": linear, "mass": np.zeros(200, bool)}
    scores = {"network": rows | {"nll": 3 - linear - gain}, LINEAR: rows | {"nll": linear}}
    held = {"held_out": scores, "scored_weight": np.ones(200), "scored": slice(None), "clusters": None}
    subject = SimpleNamespace(name="network", is_linear=False, folds=lambda count: Folds(np.arange(200) // 20), **held)
    assert heldout.prediction(subject).label == label


@allow("'poisson' probably does not suit")
def test_misspecified():
    counts = table(lambda x, noise: np.floor(np.exp(2 + 0.3 * x[0] + noise)))
    verdict, found = judge(counts, "spline", family="poisson")
    assert verdict.name == "misspecified"
    assert found["calibration"].tables["checks"].eval("stated - observed").min() > 0.15


@pytest.mark.slow
def test_not_identified():
    """A rough random network that barely trains is mostly its seed."""
    data = table(lambda x, noise: x[0] + noise, rows=200, columns=10)
    network = an.Network(width=8, depth=2, activation="tanh", weight_var=900.0, output_weight_var=100.0)
    verdict, _ = judge(data, an.SVI(steps=20, draws=20, learning_rate=0.05), network=network)
    assert (verdict.name, verdict.advice) == ("not_identified", "Trust the linear fit.")


@pytest.mark.slow
def test_mixed_by_miscalibration():
    """The noise takes two values. Only a fit that explains the rest is left with residuals that far from normal."""
    verdict, found = judge(
        table(lambda x, noise: 2 * np.sin(3 * x[0]) + 2 * np.cos(3 * x[1]) + np.sign(noise)), "spline"
    )
    assert verdict.name == "mixed"
    assert found["calibration"].values.items() >= {"calibrated": False, "linear_calibrated": True}.items()
    assert "its 50% intervals cover 3" in verdict.reason and verdict.advice == "Use its point predictions only."


@pytest.mark.slow
def test_mixed_by_a_dormant_component():
    """The curve is real, but it is a hundredth of the differences between groups."""
    group = np.arange(300) % 6
    data = table(lambda x, noise: 60 * group + np.cos(2 * x[0]) + 0.4 * noise, columns=1).assign(g=group.astype(str))
    verdict, found = judge(data, "spline", group="g", constant=["scale"], components=["additive"])
    assert (verdict.name, found["calibration"].status, found["components"].status) == ("mixed", "passed", "failed")


def test_inconclusive():
    data = table(lambda x, noise: x[0] + noise)
    verdict, found = judge(data.head(30), "spline")
    assert verdict.name == "inconclusive"
    assert "at least 50 rows" in verdict.reason
    assert {step.status for step in found.values()} == {"skipped"}
    verdict, found = judge(data, "linear")
    assert (verdict.name, found["calibration"].status) == ("inconclusive", "passed")


def test_no_advice_trusts_a_miscalibrated_fit_or_a_skipped_step():
    both, three = (True, False), ("passed", "failed", "skipped")
    for stable, wins, active, own, linear in itertools.product((*three, "caveat"), three, three, both, both):
        found = {"stability": Finding(stable, ""), "prediction": Finding(wins, ""), "components": Finding(active, "")}
        found["calibration"] = Finding(
            "passed" if own else "failed", "", {"calibrated": own, "linear_calibrated": linear}
        )
        verdict = decide(found, "network")
        assert own or not verdict.advice.startswith(("Trust the network", "Keep the network"))
        assert linear or not verdict.advice.startswith(("Trust the linear", "Prefer the linear"))
        assert (verdict.name == "richer_structure") == (own and wins == "passed" and "failed" not in (stable, active))


@pytest.mark.parametrize("rows", [60, 400])
@pytest.mark.slow
def test_calibrated_predictions_rarely_fail_and_others_do(rows):
    random, weight = np.random.default_rng(1), np.random.default_rng(2).uniform(0.2, 3, rows)

    def failures(check, make):
        tables = [check(make(), weight, None) for _ in range(300)]
        return np.mean([((own.observed - own.stated).abs() > own.tolerance).any() for own in tables])

    def labels(stated, true):
        return {"probabilities": np.column_stack([1 - stated, stated]), "y": random.random(rows) < true}

    p = random.uniform(0.1, 0.9, rows)
    assert failures(heldout._coverage, lambda: {"pit": random.random(rows)}) < 0.04
    assert failures(heldout._reliability, lambda: labels(p, p)) < 0.04
    assert failures(heldout._coverage, lambda: {"pit": random.beta(0.3, 0.3, rows)}) > 0.95
    assert failures(heldout._reliability, lambda: labels(np.full(rows, 0.5), 0.95)) > 0.95


def test_a_verdict_says_where_its_evidence_ends():
    ahead, level = Verdict("richer_structure", "Better.", "Trust the network."), Verdict("no_advantage", "Level.", "")
    assert of_forecasts(ahead).advice.startswith("Prefer the network. Its lead may fade")
    assert "raise max_rows" in on_a_part(level).reason
    assert (on_a_part(ahead), of_forecasts(level)) == (ahead, level)
