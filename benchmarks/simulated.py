"""The default method on tables whose truth is known: components, unseen groups, effects, and the cost of groups."""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from common import print_row
from scipy import stats
from sklearn.ensemble import HistGradientBoostingRegressor

import anchornet as an

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from simulations import anchored, trial

FORMULA, NAMES = "y ~ x1 + x2 + x3", ("additive", "multiplicative", "modulated")


def components():
    table = anchored(8_000, 60, 10)
    fit, test = an.fit(FORMULA, table[:4_000], group="g"), table[4_000:]
    found = fit.components(test)
    print_row(
        "correlation of a, b and W with their truth", ", ".join(f"{found[name].corr(test[name]):.3f}" for name in NAMES)
    )
    nll, best = -fit.predict(test).log_prob(test.y).mean(), -stats.norm.logpdf(test.y, test.truth, 0.5).mean()
    print_row("test NLL; the true model's", f"{nll:.3f}; {best:.3f}")
    table = anchored(4_000, 60, 11, b=0, w=0)
    found = an.fit(FORMULA, table, group="g").components(table)
    shares = [found[name].std() / found.sum(axis=1).std() for name in NAMES[1:]]
    print_row("with b = W = 0, their rms over that of theta - r0", ", ".join(f"{share:.3f}" for share in shares))


def unseen_groups():
    rows, means = [], []
    for seed in range(8):
        groups, options = (60, 300)[seed % 2], {"b": 0, "w": 0, "noise_columns": 5}
        fit = an.fit(FORMULA + " + z0 + z1 + z2 + z3 + z4", anchored(1_500, groups, seed, **options), group="g")
        new = anchored(4_000, 200, 100 + seed, first_group=1_000, **options)
        rows.append(np.mean(np.abs(fit.predict(new).cdf(new.y) - 0.5) <= 0.45))
        draws = fit.sample(new, 400, seed=0)
        for members in new.groupby("g").indices.values():
            lower, upper = np.quantile(draws[:, members].mean(1), [0.05, 0.95])
            means.append(lower <= new.y.iloc[members].mean() <= upper)
    print_row(
        "90% intervals in unseen groups, with 5 group-level noise columns: rows; means",
        f"{np.mean(rows):.3f}; {np.mean(means):.3f}",
    )


def treatment():
    errors = []
    for seed in range(1, 4):
        table = trial(10_000, seed)
        train, test, x = table[:5_000], table[5_000:], [f"x{index}" for index in range(6)]
        found = an.fit("y ~ . - effect", train, varying=["t"]).parameters(test)
        arms = [
            HistGradientBoostingRegressor(early_stopping=True, random_state=0).fit(arm[x], arm.y).predict(test[x])
            for _, arm in train.groupby("t")
        ]
        covered = test.effect.between(found.slope_t_lower, found.slope_t_upper).mean()
        errors.append(
            [*(np.sqrt(np.mean((e - test.effect) ** 2)) for e in (found.slope_t, arms[1] - arms[0])), covered]
        )
    ours, peer, covered = np.mean(errors, 0)
    print_row("RMSE of per-row effects in a trial of 5,000 rows; a boosted T-learner's", f"{ours:.3f}; {peer:.3f}")
    print_row("90% intervals for those per-row effects cover", f"{covered:.2f}")


def many_groups():
    seconds = []
    for groups in (100, 10_000):
        table, start = anchored(40_000, groups, 0), time.perf_counter()
        an.fit(FORMULA, table, group="g")
        seconds.append(f"{time.perf_counter() - start:.1f}")
    print_row("seconds for 40,000 rows in 100 groups; in 10,000", "; ".join(seconds))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (components, unseen_groups, treatment, many_groups)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    warnings.simplefilter("ignore")
    print_row("measure", "result", header=True)
    for name in parser.parse_args().parts:
        parts[name]()
