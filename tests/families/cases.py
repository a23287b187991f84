"""For each family, parameter values and the same distribution written without anchornet."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import special, stats

from anchornet.families import Family, Parameter, resolve

TRIALS = 14
CONFIGURATIONS = {
    "categorical": {"classes": 4},
    "ordinal": {"classes": 4},
    "tweedie": {"unit": 2.0},
    "normal_mixture": {"resolution": 0.2},
    "flexible": {
        "middle": 2.0,
        "width": 3.0,
        "scores": [-2.0, -0.5, 0.4, 1.0, 2.5],
        "values": [-1.0, 0.0, 1.5, 4.0, 12.0],
        "closed": [False, False],
        "heaps": [],
    },
}


def tensor(values):
    return torch.tensor(np.asarray(values, dtype=np.float64))


def make(name):
    return resolve(name).configured(CONFIGURATIONS.get(name, {})).given(tensor(TRIALS))


class Logistic(Family):
    """What a user would write."""

    name = "logistic"
    parameters = (Parameter("location"), Parameter("scale", "log", role="scale"))

    def log_prob(self, y, eta):
        z = (y - eta[..., 0]) / eta[..., 1].exp()
        return -z - 2 * torch.logaddexp(-z, torch.zeros_like(z)) - eta[..., 1]

    def cdf(self, y, eta):
        return torch.sigmoid((y - eta[..., 0]) / eta[..., 1].exp())


class Geometric(Family):
    name, kind, parameters = "geometric", "count", (Parameter("mean", "log", role="shape"),)

    def log_prob(self, y, eta):
        return y * eta[..., 0] - (y + 1) * eta[..., 0].exp().log1p()

    def cdf(self, y, eta):
        return 1 - eta[..., 0].sigmoid() ** (y.floor() + 1).clamp(min=0)


class Table:
    """Masses on 0, 1, ..., summed directly."""

    def __init__(self, masses):
        self.masses, self.values = np.asarray(masses), np.arange(len(masses))

    def logpmf(self, y):
        return np.log(self.masses[y.astype(int)])

    def cdf(self, y):
        return (self.values <= y[:, None]) @ self.masses

    def sf(self, y):
        return (self.values > y[:, None]) @ self.masses

    def mean(self):
        return self.values @ self.masses

    def var(self):
        return (self.values - self.mean()) ** 2 @ self.masses


class Blend:
    """Weighted parts, given as one SciPy distribution with array parameters, and a mass at zero."""

    def __init__(self, weights, parts, zero=0.0):
        self.weights, self.parts, self.zero = weights, parts, zero

    def logpdf(self, y):
        density = special.logsumexp(self.parts.logpdf(y[:, None]), b=self.weights, axis=1)
        return np.where(y == 0, np.log(self.zero), density) if self.zero else density

    def cdf(self, y):
        return self.parts.cdf(y[:, None]) @ self.weights + self.zero * (y >= 0)

    def sf(self, y):
        return self.parts.sf(y[:, None]) @ self.weights + self.zero * (y < 0)

    def mean(self):
        return self.parts.mean() @ self.weights

    def var(self):
        return (self.parts.var() + self.parts.mean() ** 2) @ self.weights - self.mean() ** 2


class Ends:
    """A beta between 0 and 1, and a mass at each."""

    def __init__(self, between, zero, one):
        self.between, self.zero, self.one, self.inside = between, zero, one, 1 - zero - one

    def logpdf(self, y):
        return np.log(np.select([y == 0, y == 1], [self.zero, self.one], self.inside * self.between.pdf(y)))

    def cdf(self, y):
        return self.zero * (y >= 0) + self.inside * self.between.cdf(y) + self.one * (y >= 1)

    def sf(self, y):
        return self.zero * (y < 0) + self.inside * self.between.sf(y) + self.one * (y < 1)

    def mean(self):
        return self.inside * self.between.mean() + self.one

    def var(self):
        return self.inside * self.between.moment(2) + self.one - self.mean() ** 2


class Warped:
    """A rising function of a normal score, inverted by bisection and integrated on a grid."""

    def __init__(self, warp, score):
        self.function, self.score = lambda s: warp.forward(tensor(s)).numpy(), score
        self.grid = np.linspace(*score.ppf([1e-14, 1 - 1e-14]), 400_001)
        self.masses = special.softmax(score.logpdf(self.grid))

    def inverse(self, y):
        low, high = np.full(len(y), -1e4), np.full(len(y), 1e4)
        for _ in range(70):
            middle = (low + high) / 2
            low, high = np.where(self.function(middle) <= y, (middle, high), (low, middle))
        return low

    def logpdf(self, y):
        score = self.inverse(y)
        return self.score.logpdf(score) - np.log((self.function(score + 1e-7) - self.function(score - 1e-7)) / 2e-7)

    def cdf(self, y):
        return self.score.cdf(self.inverse(y))

    def sf(self, y):
        return self.score.sf(self.inverse(y))

    def mean(self):
        return self.function(self.grid) @ self.masses

    def var(self):
        return (self.function(self.grid) - self.mean()) ** 2 @ self.masses


@dataclass
class Case:
    family: Family
    eta: torch.Tensor
    oracle: Any

    def log_prob(self, y):
        return self.oracle.logpmf(y) if hasattr(self.oracle, "logpmf") else self.oracle.logpdf(y)

    def sample(self, count, seed=0):
        return self.family.sample(self.eta.expand(count, -1), np.random.default_rng(seed))


def negative_binomial(mean, dispersion):
    return stats.nbinom(1 / dispersion, 1 / (1 + mean * dispersion))


def altered(count, zero, hurdle):
    masses = count.pmf(np.arange(2000))
    masses[0] *= not hurdle
    masses *= (1 - zero) / masses.sum()
    masses[0] += zero
    return Table(masses)


def tweedie(mean, dispersion, power):
    eta = [np.log(mean), np.log(dispersion / 2 ** (2 - power)), special.logit((power - 1.05) / 0.9)]
    rate, j = mean ** (2 - power) / (dispersion * (2 - power)), np.arange(1, 1500)
    parts = stats.gamma(j * (2 - power) / (power - 1), scale=dispersion * (power - 1) * mean ** (power - 1))
    return "tweedie", eta, Blend(stats.poisson.pmf(j, rate), parts, np.exp(-rate))


def _cases():
    log, logit = np.log, special.logit
    three = stats.norm([1, -3, 6], np.hypot([0.5, 0.8, 1.2], 0.1))
    poisson, overdispersed = stats.poisson(4), negative_binomial(6, 0.4)
    return [
        ("normal", [2, log(3)], stats.norm(2, 3)),
        ("flexible", [2.6, log(2.4)], Warped(make("flexible").warp, stats.norm(0.2, 0.8))),
        ("student_t", [2, log(3), log(4)], stats.t(6, 2, 3)),
        ("normal_mixture", [1, *log([0.5, 0.8, 1.2]), -4, 5, *log([0.6, 0.4])], Blend(np.r_[0.5, 0.3, 0.2], three)),
        ("sqrt_normal", [9, log(0.8)], stats.ncx2(1, (9 / 0.8) ** 2, scale=0.64)),
        ("lognormal", [1, log(0.5)], stats.lognorm(0.5, scale=np.e)),
        ("gamma", log([5, 2.5]), stats.gamma(2.5, scale=2)),
        ("gamma", log([1, 0.2]), stats.gamma(0.2, scale=5)),
        ("weibull", log([3, 1.7]), stats.weibull_min(1.7, scale=3)),
        tweedie(3.0, 2.0, 1.5),
        tweedie(30.0, 1.0, 1.15),
        tweedie(5.0, 0.03, 1.8),
        tweedie(0.5, 8.0, 1.75),
        ("hurdle_gamma", [*log([5, 2.5]), logit(0.3)], Blend(np.r_[0.7], stats.gamma([2.5], scale=2), 0.3)),
        ("hurdle_lognormal", [1, log(0.5), logit(0.3)], Blend(np.r_[0.7], stats.lognorm([0.5], scale=np.e), 0.3)),
        ("beta", [logit(0.3), log(8)], stats.beta(2.4, 5.6)),
        ("binomial", [logit(0.3)], stats.binom(TRIALS, 0.3)),
        ("beta_binomial", [logit(0.3), log(8)], Table(stats.betabinom(TRIALS, 2.4, 5.6).pmf(range(TRIALS + 1)))),
        ("beta_binomial", [logit(0.4), log(1)], Table(stats.betabinom(TRIALS, 0.4, 0.6).pmf(range(TRIALS + 1)))),
        ("zero_one_inflated_beta", [logit(0.3), *log([8, 0.2, 0.05])], Ends(stats.beta(2.4, 5.6), 0.16, 0.04)),
        ("poisson", [log(4)], poisson),
        ("poisson", [log(5000)], stats.poisson(5000)),
        ("negative_binomial", log([6, 0.4]), overdispersed),
        ("negative_binomial", log([300, 2.0]), negative_binomial(300, 2.0)),
        ("zero_inflated_poisson", [log(4), logit(0.3)], altered(poisson, 0.3, False)),
        ("zero_inflated_negative_binomial", [*log([6, 0.4]), logit(0.3)], altered(overdispersed, 0.3, False)),
        ("hurdle_poisson", [log(4), logit(0.3)], altered(poisson, 0.3, True)),
        ("hurdle_negative_binomial", [*log([6, 0.4]), logit(0.3)], altered(overdispersed, 0.3, True)),
        ("bernoulli", [logit(0.3)], stats.bernoulli(0.3)),
        ("categorical", log([2, 3, 4]), Table([0.1, 0.2, 0.3, 0.4])),
        ("ordinal", [1, *log([0.7, 1.5])], Table(np.diff(stats.logistic(1).cdf([-np.inf, 0, 0.7, 2.2, np.inf])))),
        (Logistic, [2, log(3)], stats.logistic(2, 3)),
        (Geometric, [log(4)], stats.geom(0.2, loc=-1)),
    ]


CASES = [Case(make(name), tensor(eta), oracle) for name, eta, oracle in _cases()]
NOISE = {"shares": [0.8, 0.2], "centres": [-0.25, 1.0], "sds": [0.5, 1.6]}
CASES.append(
    Case(
        resolve("normal").configured({"noise": NOISE}),
        tensor([2, np.log(3)]),
        Blend(np.r_[0.8, 0.2], stats.norm([1.25, 5], [1.5, 4.8])),
    )
)
