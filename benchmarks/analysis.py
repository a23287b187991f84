"""What a monotone constraint costs, how survival effects' intervals cover, and how long explanations take."""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_row, with_error
from scipy import stats
from sklearn.ensemble import HistGradientBoostingRegressor

import anchornet as an

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from simulations import survival_effects_cover

ROWS, TEST_ROWS, SEEDS = 2_000, 2_000, 3
LEVELS = np.arange(1, 20) / 20
TRUTHS = {  # the mean, and the columns in which it rises
    "smooth": (lambda x: np.tanh(2 * x.x0) + np.sin(2 * x.x1) + x.x2 * x.x3, ["x0"]),
    "steps": (lambda x: 1.0 * (x.x0 > 0) + (x.x0 > 1) + 0.5 * x.x1.clip(0) + np.cos(x.x2), ["x0", "x1"]),
    "interacting": (lambda x: np.exp(x.x0 / 2) * np.exp(x.x1 / 3) * (1 + (x.x2 > 0)), ["x0", "x1"]),
    "flat": (lambda x: np.sin(2 * x.x1) + x.x2, ["x0"]),
    "five columns": (lambda x: np.tanh(x.iloc[:, :5] * [1, 2, 3, 1, 2]).sum(axis=1), [f"x{at}" for at in range(5)]),
}


def simulate(truth, rows, seed, columns=6):
    random = np.random.default_rng(seed)
    x = pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x")
    return x.assign(y=truth(x) + 0.5 * random.normal(size=rows))


def pinball(quantiles, y):
    """Twice the mean over LEVELS, which is nearly the CRPS."""
    errors = np.asarray(y)[:, None] - quantiles
    return 2 * np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean()


def boosted(train, test, directions):
    """A monotone mean, stopped early, with normal errors of the size that held-out rows show. The noise is normal."""
    x, y, held = train.drop(columns="y"), train.y, np.arange(len(train)) % 5 == 0
    model = HistGradientBoostingRegressor(monotonic_cst=directions, max_iter=1_000, early_stopping=True, random_state=0)
    sd = np.std(y[held] - model.fit(x[~held], y[~held]).predict(x[held]))
    return stats.norm.ppf(LEVELS, model.fit(x, y).predict(test.drop(columns="y"))[:, None], sd)


def monotone():
    print_row(
        "truth",
        "columns held",
        "CRPS over the free fit's",
        "over monotone boosting's",
        "ms to predict a row",
        header=True,
    )
    for name, (truth, rising) in TRUTHS.items():
        directions, found = dict.fromkeys(rising, 1), []
        for seed in range(SEEDS):
            train, test = simulate(truth, ROWS, seed), simulate(truth, TEST_ROWS, 100 + seed)
            free, held = (an.fit("y ~ .", train, monotone=own, progress=False) for own in (None, directions))
            start, p = time.process_time(), held.predict(test)
            milliseconds = 1e3 * (time.process_time() - start) / TEST_ROWS
            others = (free.predict(test).quantiles(LEVELS), boosted(train, test, directions))
            found.append(
                [*(pinball(p.quantiles(LEVELS), test.y) / pinball(own, test.y) for own in others), milliseconds]
            )
        cost, against, milliseconds = np.transpose(found)
        print_row(name, len(rising), with_error(cost), with_error(against), f"{milliseconds.mean():.2f}")


def survival():
    print_row("method", "trials", "survival at a time", "restricted mean", "quantile", header=True)
    for method, trials in (("linear", 300), ("erm", 150)):
        found = np.array([survival_effects_cover(seed, method) for seed in range(trials)], dtype=float)
        print_row(f"`{method}`", trials, *map(with_error, found.T))


def explain():
    print_row("rows", "seconds to fit", "to explain 100 rows of 20 columns", header=True)
    for rows in (200, 1_000, 5_000):
        table, start = simulate(TRUTHS["smooth"][0], rows, 0, columns=20), time.perf_counter()
        fit = an.fit("y ~ .", table, progress=False)
        model = time.perf_counter()
        fit.explain(table[:100])
        if rows > 200:  # the first loads the compiled loops
            print_row(f"{rows:,}", f"{model - start:.2f}", f"{time.perf_counter() - model:.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (monotone, survival, explain)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    warnings.simplefilter("ignore", an.FitWarning)
    for part in parser.parse_args().parts:
        parts[part]()
        print()
