"""A small table and quick fits of it."""

import warnings

import numpy as np
import pandas as pd

import anchornet as an

QUICK = {
    "erm": an.ERM(members=3, steps=60),
    "svi": an.SVI(steps=30, draws=10),
    "hmc": an.HMC(chains=2, warmup=20, draws=10, max_steps=4),
    "nngp": an.NNGP(scales=False),
    "ntk": an.NTK(scales=False),
    "linear": an.Linear(),
    "spline": an.Spline(knots=5),
}


def table(rows=80, seed=0):
    random = np.random.default_rng(seed)
    x, z, kind = random.normal(size=rows), random.uniform(0, 5, rows), random.choice(["a", "b", "c"], rows)
    y = 2 * x + 0.5 * z + (kind == "b") + random.normal(size=rows)
    return pd.DataFrame({"y": y, "x": x, "z": z, "kind": kind})


def fit(data=None, formula="y ~ .", method="linear", **options):
    """Warnings are silenced here, and stay in `notes`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", an.FitWarning)
        return an.fit(formula, table() if data is None else data, method=QUICK[method], **options)


def numbers(fitted, data):
    return fitted.predict(data).to_frame().select_dtypes("number").to_numpy()


def noted(fitted, text):
    return any(text in note for note in fitted.notes)
