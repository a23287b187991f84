"""Problems with a closed-form posterior, for svi and hmc."""

import math

import numpy as np
import pandas as pd
import torch

import anchornet as an

NOISE = 0.5


class KnownScale(an.Family):
    """A normal with sd NOISE, whose mean is z itself."""

    name = "known_scale"
    parameters = (an.Parameter("mean"),)

    def start(self, y, weights, offset):
        return np.zeros(1), np.ones(1)

    def log_prob(self, y, eta):
        return -0.5 * ((y - eta[..., 0]) / NOISE) ** 2 - math.log(NOISE * math.sqrt(2 * math.pi))

    def cdf(self, y, eta):
        return torch.special.ndtr((y - eta[..., 0]) / NOISE)

    def quantile(self, q, eta):
        return eta[..., 0] + NOISE * torch.special.ndtri(q)


def frame(x, y):
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def standardised(x):
    """As the design would make it, so that the model's inputs are x itself."""
    return (x - x.mean(0)) / x.std(0)


def linear_kernel(x):
    """Of Network(depth=0), with the intercept's prior sd of 3."""
    return 9 + x @ x.T / x.shape[1]


def posterior(kernel, y, weight=1.0):
    """The mean and sd of the function at the training rows."""
    gain = kernel @ np.linalg.inv(kernel + np.eye(len(y)) * NOISE**2 / weight)
    return gain @ y, np.sqrt(np.diag(kernel - gain @ kernel))


def fitted(fit, data):
    table = fit.parameters(data)
    return table["mean"].to_numpy(), table["mean_sd"].to_numpy()


def grouped():
    """A table, and its groups' true references."""
    random = np.random.default_rng(0)
    references, group, x = 20 + 2 * random.normal(size=12), np.arange(180) % 12, random.normal(size=180)
    return pd.DataFrame({"g": group, "x": x, "y": references[group] + x + random.normal(size=180)}), references
