"""What the accuracy benchmarks share: NGBoost as its paper runs it, scores, and Markdown tables."""

import resource
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import anchornet as an


def uci_splits(folder, name, count=None):
    """(training rows, test rows) for each of the first `count` splits."""
    table = pd.read_csv(Path(folder) / f"{name}.csv.gz")
    for _, rows in list(pd.read_csv(Path(folder) / f"{name}.test-rows.csv.gz").items())[:count]:
        yield table.drop(index=rows.to_numpy()), table.iloc[rows.to_numpy()]


def run_anchornet(formula, train, test, **options):
    start = time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", an.FitWarning)
        fit = an.fit(formula, train, progress=False, **options)
    seconds = time.perf_counter() - start
    predictive, y = fit.predict(test), test[formula.split("~")[0].strip()].to_numpy(float)
    lower, upper = predictive.interval(0.9)
    covered = (lower <= y) & (y <= upper)
    scores = _scores(-predictive.log_prob(y), y - predictive.mean(), predictive.crps(y), covered, seconds)
    scores |= {"warped": predictive.family.warped, "heaped": np.isin(y, predictive.family.heaps).mean()}
    return scores | {"warnings": [str(warning.message) for warning in caught]}


def run_ngboost(x, y, test_x, test_y, seed=0):
    """Defaults, with up to 2,000 stages stopped on a fifth of the rows after 50 without a gain."""
    from ngboost import NGBRegressor

    held = np.random.default_rng(seed).permutation(len(y)) < len(y) // 5
    start = time.perf_counter()
    model = NGBRegressor(n_estimators=2_000, verbose=False, random_state=seed)
    model.fit(x[~held], y[~held], X_val=x[held], Y_val=y[held], early_stopping_rounds=50)
    seconds = time.perf_counter() - start
    found = model.pred_dist(test_x, max_iter=model.best_val_loss_itr + 1).params
    z, sd = (test_y - found["loc"]) / found["scale"], found["scale"]
    crps = sd * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    return _scores(np.log(sd) - stats.norm.logpdf(z), z * sd, crps, np.abs(z) <= stats.norm.ppf(0.95), seconds)


def _scores(nll, errors, crps, covered, seconds):
    rmse = np.sqrt(np.mean(errors**2))
    return {"NLL": nll.mean(), "RMSE": rmse, "CRPS": crps.mean(), "cover": covered.mean(), "seconds": seconds}


def print_warnings(name, results):
    """To standard error, beside the table."""
    if warned := [own["warnings"] for own in results if own.get("warnings")]:
        print(f"{name}: {len(warned)} of {len(results)} fits warned, as in {warned[0]}", file=sys.stderr)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def with_error(values, digits=3):
    error = f" ± {stats.sem(values):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{error}"


def print_row(*cells, header=False):
    print("| " + " | ".join(map(str, cells)) + " |" + ("\n" + "|---" * len(cells) + "|") * header, flush=True)
