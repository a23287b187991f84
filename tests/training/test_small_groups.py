"""Labels and counts in many small groups, against the likelihood's own maximum by Gauss and Hermite's rule."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import anchornet as an


def exact(data, size, family):
    nodes, masses = np.polynomial.hermite_e.hermegauss(41)
    x, y = data.x.to_numpy()[:, None], data.y.to_numpy()[:, None]

    def nll(point):
        eta = point[0] + point[1] * x + point[2] * nodes
        terms = y * eta - (np.logaddexp(0, eta) if family == "bernoulli" else np.exp(eta))
        return -special.logsumexp(terms.reshape(-1, size, len(nodes)).sum(1), b=masses, axis=1).sum()

    return optimize.minimize(nll, [0, 1, 1]).x


@pytest.mark.parametrize("method", ["linear", an.ERM(members=3, steps=200)])
@pytest.mark.parametrize(
    ("family", "size", "spread"), [("bernoulli", 2, 1.5), ("bernoulli", 4, 2.5), ("poisson", 2, 1.2)]
)
def test_the_spread_and_the_slope_are_not_shrunk(method, family, size, spread):
    random, group = np.random.default_rng(0), np.arange(2_400) // size
    x = random.normal(size=2_400)
    eta = -1 + 0.8 * x + random.normal(0, spread, 2_400)[group]
    y = random.binomial(1, special.expit(eta)) if family == "bernoulli" else random.poisson(np.exp(eta - 1))
    data = pd.DataFrame({"group": group, "x": x, "y": y})
    fit, (_, slope, best) = (
        an.fit("y ~ x", data, group="group", family=family, method=method),
        exact(data, size, family),
    )
    assert fit.references.select_dtypes("number").loc["(s)"].iloc[0] == pytest.approx(best, rel=0.13)
    if method == "linear":
        assert fit.coefficients.estimate.iloc[-1] == pytest.approx(slope, rel=0.05)


@pytest.mark.parametrize("method", ["linear", "erm"])
def test_groups_without_overdispersion_keep_the_sd_of_their_counts(method):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"shop": np.arange(600) % 6, "x": random.normal(size=600)})
    rate = np.exp(1 + data.x / 2 + data.shop / 4) * np.where(data.shop == 1, random.gamma(2, 0.5, 600), 1)
    fit = an.fit("y ~ x", data.assign(y=random.poisson(rate)), group="shop", family="negative_binomial", method=method)
    plain = fit.predict(data[data.shop != 1])
    assert 1 < np.median(plain.std() / np.sqrt(plain.mean())) < 1.25
