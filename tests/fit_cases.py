"""A small table and quick fits of it."""

import numpy as np
import pandas as pd
import pytest

import anchornet as an
from anchornet.storage.serialiser import pack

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
    return an.fit(formula, table() if data is None else data, method=QUICK[method], **options)


def base(rows=300, seed=0):
    """y = 2a + b + Normal(0, 0.5), and c is noise."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(rows, 3)), columns=["a", "b", "c"])
    return data.assign(y=2 * data.a + data.b + 0.5 * random.normal(size=rows))


def coverage(model, data):
    return np.mean(np.abs(model.predict(data).pit(data["y"]) - 0.5) <= 0.45)


def allow(*messages):
    """A mark for a test whose table deserves the warnings that hold these words, though they are not its subject."""
    return pytest.mark.filterwarnings(*(f"ignore:.*{words}:anchornet.FitWarning" for words in messages))


def numbers(model, data):
    return model.predict(data).to_frame().select_dtypes("number").to_numpy()


def noted(model, text):
    return any(text in note for note in model.notes)


def packed(value):
    """As a model file holds it: a record and its tensors."""
    tensors = {}
    return pack(value, "own", tensors), tensors
