"""Treatment effects in simulations with a known truth, beside DoubleML with LightGBM; and on a real experiment.

python benchmarks/treatment.py [--seeds 200] [--workers 2] [--only simulations|work]
"""

import argparse
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path

import causaldata
import doubleml
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor

import anchornet as an
from anchornet.inspection.treatment import overlap

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from studies import FORMULA, KINDS, study

TREES = {"n_estimators": 300, "learning_rate": 0.03, "num_leaves": 6}  # LightGBM's defaults overfit 1,000 rows


def peer(table, target, seed):
    """For the overlap, its partially linear model has the same estimand."""
    np.random.seed(seed)
    data = doubleml.DoubleMLData(table.drop(columns=["propensity", "effect"]), "y", "t")
    learners = [kind(**TREES, n_jobs=1, verbose=-1) for kind in (LGBMRegressor, LGBMClassifier)]
    if target == "overlap":
        model = doubleml.DoubleMLPLR(data, *learners).fit()
    else:
        model = doubleml.DoubleMLIRM(data, *learners, score="ATE" if target == "all" else "ATTE").fit()
    return model.coef[0], *model.confint(level=0.9).iloc[0]


def simulated(case):
    """The fits do not depend on the target, so one call serves all three."""
    warnings.simplefilter("ignore")
    (seed, kind), lines = case, []
    table = study(kind, seed)
    found = an.treatment_effect(FORMULA, table, treatment="t", target="overlap", seed=seed, threads=1, progress=False)
    e = table["propensity"]
    for target, weights in {"all": None, "treated": e, "overlap": e * (1 - e)}.items():
        truth, own = np.average(table["effect"], weights=weights), replace(found._scores, target=target)
        if overlap.share_of(own, overlap.unmatched(own)) > overlap.REFUSED:
            continue
        ours = replace(found, _scores=own)
        each = {"anchornet": (ours.effect, ours.lower, ours.upper), "DoubleML": peer(table, target, seed)}
        for name, (effect, lower, upper) in each.items():
            varies = found.heterogeneity < 0.05 if name == "anchornet" else np.nan
            lines.append((kind, target, name, effect - truth, lower <= truth <= upper, varies))
    return lines


def simulations(seeds, workers):
    with ProcessPoolExecutor(workers) as pool:
        lines = [line for own in pool.map(simulated, product(range(seeds), KINDS)) for line in own]
    table = pd.DataFrame(lines, columns=["kind", "target", "method", "error", "covers", "varies"])
    figures = table.astype({"varies": float}).groupby(["kind", "target", "method"], sort=False)
    rmse = ("error", lambda errors: np.sqrt(np.mean(errors**2)))
    means = {"bias": ("error", "mean"), "rmse": rmse, "covers": ("covers", "mean"), "varies": ("varies", "mean")}
    print(figures.agg(answered=("error", "size"), **means).round(3).to_string(), flush=True)


def work(threads):
    """The National Supported Work's treated men, with the Current Population Survey's as their controls."""
    trial, survey = (own.load_pandas().data for own in (causaldata.nsw_mixtape, causaldata.cps_mixtape))
    print(f"the experiment: {trial.groupby('treat')['re78'].mean().diff().iloc[-1]:.0f}")
    table = pd.concat([trial[trial["treat"] == 1], survey], ignore_index=True).drop(columns="data_id")
    options = {"treatment": "treat", "threads": threads, "progress": False}
    for seed in range(5):
        start = time.perf_counter()
        found = an.treatment_effect("re78 ~ .", table, target="treated", seed=seed, **options)
        figures = f"{found.effect:.0f} ({found.lower:.0f} to {found.upper:.0f})"
        print(f"seed {seed}: {figures} in {time.perf_counter() - start:.0f} s", flush=True)
    try:
        print(an.treatment_effect("re78 ~ .", table, **options))
    except an.InputError as error:
        print(error)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--only", choices=["simulations", "work"])
    args = parser.parse_args()
    if args.only != "work":
        simulations(args.seeds, args.workers)
    if args.only != "simulations":
        work(args.workers)
