import numpy as np
import pandas as pd
import pytest
import torch
from families.cases import Logistic, make, tensor
from scipy import stats

from anchornet.errors import InputError
from anchornet.families import Family
from anchornet.model.distribution.marginals import Marginals
from anchornet.model.distribution.predictive import Predictive


def build(family, eta, covariance=None, **options):
    family = make(family) if isinstance(family, str) else family
    marginals = Marginals(tensor([1]), tensor([eta] * 3)[None], covariance)
    found = Predictive(family, marginals, index=pd.Index([7, 7, 2]), **options)
    found.extrapolating[1] = True
    return found


def test_frame_rows_and_repr():
    p = build("normal", [1, np.log(2)])
    frame = p.to_frame(0.8)
    assert list(frame) == ["mean", "sd", "lower", "upper"] and list(frame.index) == [7, 7, 2]
    np.testing.assert_allclose(frame.iloc[0], [1, 2, *stats.norm.interval(0.8, 1, 2)])
    np.testing.assert_allclose(p.quantile(np.array([0.1, 0.5, 0.7])), stats.norm.ppf([0.1, 0.5, 0.7], 1, 2))
    assert len(p[p.extrapolating]) == 1 and list(p[-1].index) == [2]
    assert repr(p).startswith("Predictive: normal, 3 rows, 1 extrapolating\n")


def test_y_in_any_container_and_missing():
    p, expected = build("normal", [0, 0]), stats.norm.logpdf([1, np.nan, 2])
    series = pd.Series([1, pd.NA, 2], index=[2, 1, 0], dtype="Int64")
    for y in ([1, None, 2], [1, pd.NA, 2], series, series.to_frame(), tensor([1, np.nan, 2])):
        np.testing.assert_allclose(p.log_prob(y), expected)
        assert all(np.isnan(score(y)).tolist() == [False, True, False] for score in (p.cdf, p.crps, p.pit))
    np.testing.assert_array_equal(p.cdf([-np.inf, 0, np.inf]), [0, 0.5, 1])


def test_censoring_in_every_spelling():
    p, y, law = build("weibull", [0, np.log(2)]), [0.5, 1.0, 2.0], stats.weibull_min(2)
    expected = [law.logcdf(0.5), law.logpdf(1), law.logsf(2)]
    for censored in (["left", "none", "right"], [-1, 0, 1], pd.Series(["Left", "None", "RIGHT"], dtype="category")):
        np.testing.assert_allclose(p.log_prob(y, censored=censored), expected)
    np.testing.assert_allclose(p.log_likelihood(tensor(y), torch.tensor([-1, 0, 1])), expected)
    np.testing.assert_allclose(p.log_prob(y, event=[True, 1, False])[1:], expected[1:])


def test_y_outside_the_support():
    assert (build("poisson", [0]).log_prob([-1, 1.5, np.inf]) == -np.inf).all()
    assert build("gamma", [0, 0]).log_prob(0, censored=["right", "none", "left"]).tolist() == [0, -np.inf, -np.inf]
    np.testing.assert_allclose(build("gamma", [0, 0]).crps(-2), 2.5, rtol=1e-5)


def test_each_row_has_its_own_trials():
    trials = np.array([0, 10, 1000])
    p = build("binomial", [0.0], trials=tensor(trials))
    np.testing.assert_array_equal(p.quantile(0.8), stats.binom.ppf(0.8, trials, 0.5))
    np.testing.assert_allclose(p[1:].log_prob(11), stats.binom.logpmf(11, trials[1:], 0.5))
    np.testing.assert_allclose(p.sample(2000, seed=0).mean(0), trials / 2, rtol=0.03)


def test_labels():
    p = build("categorical", np.log([2, 4, 3]), classes=["a", "b", "<c>", 4])
    np.testing.assert_allclose(p.probabilities().iloc[0], [0.1, 0.2, 0.4, 0.3])
    assert list(p.to_frame()) == ["label", "p_a", "p_b", "p_<c>", "p_4"] and set(p.to_frame()["label"]) == {"<c>"}
    np.testing.assert_allclose(p.log_prob(["b", None, "4"]), np.log([0.2, np.nan, 0.3]))
    assert set(p.sample(100, seed=0).ravel()) == {"a", "b", "<c>", 4}
    for summary in (p.mean, p.std, p.interval, lambda: p.quantile(0.5), lambda: p.cdf("a"), lambda: p.crps("a")):
        with pytest.raises(InputError, match=r"Use probabilities\(\)"):
            summary()
    with pytest.raises(InputError, match="'z' in row 2"):
        p.log_prob(["a", "z", "a"])


def test_ordinal_scores_are_in_the_users_numbers():
    scores, eta = np.array([0, 2, 4, 10]), [1, -0.3, 0.4]
    p, words = build("ordinal", eta, classes=scores.tolist()), build("ordinal", eta, classes=list("dcba"))
    masses = p.probabilities().to_numpy()[0]
    assert p.mean()[0] == pytest.approx(masses @ scores)
    assert p.quantile(np.array([0.01, 0.6, 0.99])).tolist() == [0, 4, 10]
    assert words.quantile(np.array([0.01, 0.6, 0.99])).tolist() == ["d", "b", "a"]
    np.testing.assert_allclose(p.cdf([-1, 3, 10]), [0, masses[:2].sum(), 1])
    np.testing.assert_allclose(words.cdf("c"), masses[:2].sum())
    y, spread = np.array([-1, 3, 10]), masses @ np.abs(scores - scores[:, None]) @ masses
    np.testing.assert_allclose(p.crps(y), np.abs(scores - y[:, None]) @ masses - spread / 2)
    assert list(p.to_frame())[:6] == ["mean", "sd", "lower", "upper", "label", "p_0"]
    with pytest.raises(InputError, match="Labels have no mean"):
        words.mean()


def test_a_family_with_only_a_density_can_be_scored():
    bare, covariance = type("Bare", (Logistic,), {"cdf": Family.cdf})(), tensor([[1, 0], [0, 0]])
    expected = build(Logistic(), [0, 0], covariance).log_prob(1.0)
    np.testing.assert_allclose(build(bare, [0, 0], covariance).log_prob(1.0), expected, atol=1e-5)


def test_samples_depend_on_the_seed_alone():
    p, before = build("gamma", [0, 0], torch.eye(2).double()), (torch.get_rng_state(), np.random.get_state()[1].copy())
    np.testing.assert_array_equal(p.sample(5, seed=1), p.sample(5, seed=1))
    assert (p.sample(5, seed=1) != p.sample(5, seed=2)).all()
    assert torch.equal(torch.get_rng_state(), before[0]) and (np.random.get_state()[1] == before[1]).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.quantile(90), "above 0 and below 1, not 90"),
        (lambda p: p.interval(1), "level must be"),
        (lambda p: p.cdf([1, 2]), "each of the 3 rows"),
        (lambda p: p.crps("high"), "must hold numbers"),
        (lambda p: p.log_prob(1, event=[1, 2, 0]), "'2' in row 2"),
        (lambda p: p.log_prob(1, event=True, censored="left"), "not both"),
        (lambda p: p.sample(10**12), "draws must be"),
        (lambda p: p.sample(1, seed=-1), "seed must be"),
        (lambda p: p.probabilities(), "has no classes"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call(build("normal", [0, 0]))
