"""Simulated studies of a treatment, with each row's true propensity and effect."""

import numpy as np
import pandas as pd
from scipy import special

KINDS = ("strong confounding", "poor overlap", "no effect")
FORMULA = "y ~ " + " + ".join(f"x{at}" for at in range(8))


def study(kind, seed, rows=1_000):
    """Each seed draws its own functions. One index, with bends and an interaction, drives both the arm and y."""
    random = np.random.default_rng([KINDS.index(kind), seed])
    x = random.normal(size=(rows, 8)) @ np.linalg.cholesky(0.3 ** np.abs(np.subtract.outer(range(8), range(8)))).T
    x[:, 7] = x[:, 7] > 0.5
    terms = np.column_stack(
        [x[:, [0, 1, 2, 7]], np.sin(2 * x[:, 0]), np.abs(x[:, 1]) - 0.8, np.tanh(x[:, 2] * x[:, 3])]
    )
    shared, own = (terms @ (weights / np.linalg.norm(weights)) for weights in random.normal(size=(2, 7)))
    shared = (shared - shared.mean()) / shared.std()
    logit = {"strong confounding": 1.2 * shared, "poor overlap": 2.5 * shared - 2, "no effect": 0.8 * shared - 0.5}[
        kind
    ]
    effect = {"strong confounding": 1 + 0.5 * x[:, 4], "poor overlap": np.ones(rows), "no effect": np.zeros(rows)}[kind]
    t = random.random(rows) < special.expit(logit)
    noise = (
        (random.gamma(4, 0.5, rows) - 2) * np.exp(0.3 * x[:, 1]) if kind == "no effect" else random.normal(size=rows)
    )
    table = pd.DataFrame(x).add_prefix("x").assign(t=t.astype(int), y=2 * shared + own + effect * t + noise)
    return table.assign(propensity=special.expit(logit), effect=effect)
