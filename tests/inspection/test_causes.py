"""Competing risks and cures, against closed forms, lifelines and simulations."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from fit_cases import QUICK, allow
from lifelines import AalenJohansenFitter
from numpy.testing import assert_allclose
from scipy import integrate

import anchornet as an
from anchornet.inspection.evaluation.incidence import aalen_johansen
from anchornet.inspection.fit import model_of

pytestmark = allow("beyond the longest follow-up")
LINEAR = {"method": "linear", "group": False}


def rates(x):
    return 0.3 * np.exp(0.7 * x), np.full(len(x), 0.2)


def table(rows=2_000, seed=0):
    """Relapse and death, each with a constant hazard."""
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    times = np.stack([random.uniform(0, 10, rows), *(random.exponential(1 / own) for own in rates(x))])
    return pd.DataFrame(
        {"x": x, "years": times.min(0), "end": np.array(["censored", "relapse", "death"])[times.argmin(0)]}
    )


def truth(x, time):
    relapse, death = rates(x)
    return relapse / (relapse + death) * -np.expm1(-(relapse + death) * time)


NEW = table(400, 1)


@pytest.fixture(scope="module")
def fit():
    return an.fit("years ~ .", table(), event="end", **LINEAR)


def test_incidences_are_the_true_ones_and_sum_with_survival_to_one(fit):
    p, times = fit.predict(NEW), [0, 0.5, 2, 6]
    relapse, death = (p.incidence(times, cause=own) for own in ("relapse", "death"))
    assert fit.family == "competing_risks" and fit.causes == ["death", "relapse"] and fit.formula == "years ~ x"
    assert_allclose(relapse + death + p.survival(times), 1, atol=1e-9)
    assert np.abs(relapse - np.column_stack([truth(NEW.x, own) for own in times])).mean() < 0.015
    assert np.abs(p.incidence(3, cause="relapse", entry=1)[:, 0] - truth(NEW.x, 2)).mean() < 0.03
    assert_allclose(p.cdf(p.quantile(0.4)), 0.4, atol=1e-4)
    assert fit.coefficients[["sd", "lower", "ratio_upper", "p"]].isna().all(axis=None)
    assert np.isnan(p.mean()).all() and "gives no mean" in fit.summary() and "never have" not in fit.summary()


def test_the_likelihood_of_a_cause_is_the_slope_of_its_incidence(fit):
    p = fit.predict(NEW[:3])
    slopes = np.diff(p.incidence([1.999, 2.001], cause="death"))[:, 0] / 0.002
    assert_allclose(np.exp(p.log_prob(2, "death")), slopes, rtol=1e-4)
    assert_allclose(np.exp(p.log_prob(2, 0)), p.survival(2)[:, 0])
    assert fit.evaluate(NEW).table.fit["nll"] == pytest.approx(-fit.predict(NEW).log_prob(NEW.years, NEW.end).mean())


def test_its_information_is_the_variance_of_its_score(fit):
    model = model_of(fit)
    family, eta = model.family, torch.tensor(model.problem.origin, dtype=torch.float64)

    def products(log_y):
        y = torch.tensor(np.exp(log_y))
        scores = torch.autograd.functional.jacobian(lambda own: family.log_densities(y, own)[0], eta)
        return (scores.T * family.log_densities(y, eta)[0].exp() * y @ scores).numpy()

    assert_allclose(integrate.quad_vec(products, -30, 6, epsabs=1e-6)[0], family.information(eta), atol=1e-4)


@pytest.mark.slow
def test_effects_scores_and_the_plot(fit, tmp_path):
    fit.save(tmp_path / "model")
    fit = an.load(tmp_path / "model")
    effect = fit.effects(NEW, of=an.Incidence(2, "relapse"), step={"x": 1}, level=0.99).iloc[0]
    assert effect.lower < (truth(NEW.x + 1, 2) - truth(NEW.x, 2)).mean() < effect.upper < effect.lower + 0.08
    scores = fit.evaluate(table(3_000, 2), time=2).table.loc["brier_relapse"]
    assert (
        scores.fit == pytest.approx(np.mean(truth(NEW.x, 2) * (1 - truth(NEW.x, 2))), abs=0.015)
        and scores["diff"] < -0.02
    )
    (figure := fit.plot_incidence(NEW, by="x")).savefig(io.BytesIO())
    assert len(figure.axes) == 2 and len(fit.plot_incidence(NEW[["x"]]).axes) == 2
    assert fit.explain(NEW[:2], of=an.Incidence(2, "death")).sum(axis=1).to_numpy() == pytest.approx(
        fit.predict(NEW[:2]).incidence(2, cause="death")[:, 0], abs=1e-3
    )
    assert abs(fit.residuals(NEW).shape.value["sd"] - 1) < 0.1


def test_aalen_and_johansens_estimate_is_that_of_lifelines(fit):
    ours = aalen_johansen(model_of(fit).observed(NEW), 1).iloc[1:-1]
    theirs = AalenJohansenFitter(calculate_variance=False).fit(
        NEW.years, NEW.end.map({"censored": 0, "relapse": 1, "death": 2}), 1
    )
    assert_allclose(ours, theirs.cumulative_density_.loc[ours.index].iloc[:, 0], atol=1e-9)


@allow("not converged")
@pytest.mark.slow
@pytest.mark.parametrize("method", [own for own in QUICK if own != "ntk"])
def test_every_method_takes_causes_with_groups_and_late_entry(method):
    data = table(1_200).assign(g=np.arange(1_200) % 8, start=np.arange(1_200) % 2 * 0.5).query("years > start")
    found = an.fit("years ~ x", data, event="end", entry="start", group="g", method=QUICK[method]).predict(
        NEW.assign(g=0)
    )
    assert np.abs(found.incidence(2, cause="relapse")[:, 0] - truth(NEW.x, 2)).mean() < (
        0.15 if method in ("svi", "hmc") else 0.07
    )


def cured(rows=1_500, seed=0):
    random = np.random.default_rng(seed)
    x, end = random.normal(size=rows), random.uniform(4, 20, rows)
    life = np.where(random.logistic(x - 0.4) > 0, np.inf, 2 * random.weibull(1.5, rows))
    return pd.DataFrame({"x": x, "years": np.minimum(life, end), "relapsed": life < end})


@pytest.mark.parametrize("method", ["linear", "erm"])
@pytest.mark.slow
def test_a_curve_that_levels_off_is_a_cure_and_has_no_mean(method):
    fit, new = an.fit("years ~ x", cured(), event="relapsed", method=method), pd.DataFrame({"x": [-1.5, 0, 1.5]})
    p, never = fit.predict(new), 1 / (1 + np.exp(0.4 - new.x.to_numpy()))
    assert fit.family == "cure" and np.isnan(p.to_frame()[["mean", "sd"]]).all(axis=None)
    assert_allclose(p.survival([2, 15]), never[:, None] + np.outer(1 - never, [np.exp(-1), 0]), atol=0.05)
    assert np.isfinite(p.quantile(0.5)).tolist() == [True, True, False]
    assert_allclose(np.isinf(fit.sample(new, 4_000, seed=0)).mean(0), never, atol=0.06)
    with pytest.warns(an.FitWarning, match="mean time up to 19"):
        assert fit.effects(cured()).equals(fit.effects(cured(), of=an.RestrictedMean(19)))
    with pytest.raises(an.InputError, match="after the follow-up"):
        fit.effects(cured(), of="mean")


@pytest.mark.parametrize("life", ["exponential", "lognormal", "pareto"])
def test_a_tail_that_only_thins_out_is_no_cure(life):
    random = np.random.default_rng(0)
    times = {
        "exponential": random.exponential(8, 1_500),
        "lognormal": random.lognormal(1, 2, 1_500),
        "pareto": random.pareto(0.7, 1_500),
    }[life]
    end = random.uniform(4, 20, 1_500)
    data = pd.DataFrame({"years": np.minimum(times, end), "died": times < end})
    assert an.fit("years ~ 1", data, event="died", **LINEAR).family != "cure"


def test_causes_beside_a_cure():
    data = cured().assign(end=lambda own: own.relapsed * (1 + own.index % 2))
    p = an.fit("years ~ x", data, event="end", **LINEAR).predict(data)
    assert p.survival(1e6).mean() == pytest.approx(1 - data.relapsed.mean(), abs=0.02)


def test_one_named_cause_is_an_ordinary_event():
    data = table(300).replace("relapse", "death")
    named, plain = (
        an.fit("years ~ x", own, event="end", **LINEAR) for own in (data, data.assign(end=data.end == "death"))
    )
    assert_allclose(named.predict(NEW).mean(), plain.predict(NEW).mean())


@pytest.mark.parametrize(
    ("ends", "options", "message"),
    [
        ([1, 2], {}, r"I\(end - 1\)"),
        ([0, 1] * 49 + [0, 11], {}, "'11' in row 100"),
        ([1, 2, 3], {}, r"holds 1, 2, 3, .*the rest\.$"),
        ([0, "death", "lost to follow-up"], {}, "would count as an event"),
        (range(12), {}, "up to 10 causes"),
        ([0, "Death", "death"], {}, "Spell them alike"),
        ([0, 1, 2], {"family": "weibull"}, "2 causes"),
        ([0, 1, 2], {"monotone": {"x": 1}}, "no mean"),
        ([0, 1], {"family": "competing_risks"}, "two causes or more"),
    ],
)
def test_mistakes_are_named(ends, options, message):
    data = table(120).assign(end=np.resize(np.array(ends, dtype=object), 120))
    with pytest.raises(an.InputError, match=message):
        an.fit("years ~ x", data, event="end", **LINEAR | options)


def test_mistaken_questions_are_named(fit, tmp_path):
    plain = an.fit("years ~ x", NEW, **LINEAR)
    cases = {
        "cause": lambda: fit.predict(NEW).incidence(1, cause="cure"),
        "exported": lambda: fit.export(tmp_path / "a.onnx"),
    }
    cases |= {
        "several causes": lambda: plain.plot_incidence(NEW),
        "one of the causes": lambda: fit.evaluate(NEW.assign(end="x")),
    }
    for message, ask in cases.items():
        with pytest.raises(an.InputError, match=message):
            ask()


@pytest.mark.slow
def test_the_intervals_of_effects_cover():
    covered = []
    for seed in range(40):
        rows = table(300, seed)
        found = an.fit("years ~ x", rows, event="end", **LINEAR).effects(rows[["x"]], of=an.Incidence(3, "relapse"))
        covered.append(found.lower[0] < (truth(rows.x + 0.01, 3) - truth(rows.x, 3)).mean() / 0.01 < found.upper[0])
    assert np.mean(covered) >= 0.8


def test_a_time_beyond_the_follow_up_is_called_a_guess_and_events_are_those_of_the_cause(fit):
    with pytest.warns(an.FitWarning, match="incidence at 1095 is a guess"):
        fit.predict(NEW)[:2].incidence([1, 1095], cause="relapse")
    assert fit.effects(NEW, of=an.Incidence(3, "relapse")).events[0] == (NEW.end == "relapse").sum()
