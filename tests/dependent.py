"""Simulated pairs of responses, with each row's true correlation."""

import numpy as np
import pandas as pd
from scipy import special, stats

KINDS = ("two numbers", "a count and a cost", "independent")


def pair(kind, rows, seed):
    """The correlation of their normal scores runs from -0.8 to 0.8 with x0. x3 and x4 are noise."""
    random = np.random.default_rng([KINDS.index(kind), seed])
    table = pd.DataFrame(random.uniform(-1, 1, (rows, 5))).add_prefix("x")
    correlation = 0.8 * table.x0 * (kind != "independent")
    first, other = random.normal(size=(2, rows))
    second = correlation * first + np.sqrt(1 - correlation**2) * other
    if kind == "a count and a cost":
        a = stats.poisson.ppf(special.ndtr(first), np.exp(0.5 + 0.6 * table.x1))
        b = stats.gamma.ppf(special.ndtr(second), 3) * np.exp(0.5 * table.x2 - 0.3 * table.x1) / 1.5
    else:
        a, b = np.sin(3 * table.x1) + first * np.exp(0.3 * table.x2), table.x1 * table.x2 + table.x0 + second
    return table.assign(a=a, b=b), correlation.to_numpy()
