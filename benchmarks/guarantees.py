"""Conformal coverage under a wrong family, the unseen-row bound's failures, and widths beside MAPIE's.

With --uci FOLDER, also how often a loaded fit takes a part of its own training rows for unseen ones.
"""

import argparse
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import boosting
import numpy as np
import pandas as pd
import real_tables
from common import print_row, with_error
from scipy import stats

import anchornet as an

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from simulations import WRONG_FAMILIES, conformal_coverage, unseen_bound_fails

TABLES, BOUNDS = 500, 500
LEAK_SEEDS = {"concrete": 3, "energy": 3, "yacht": 3, "wine": 3, "power": 1, "kin8nm": 1}


def coverage():
    print_row("truth", "fitted as", "its own", "conformal", "by level: noisy", "quiet", header=True)
    for kind, (family, _) in WRONG_FAMILIES.items():
        found = pd.DataFrame(conformal_coverage(kind, seed) for seed in range(TABLES))
        print_row(kind, family, *(with_error(found[name]) for name in found))


def bound():
    for ordered in (False, True):
        share = np.mean([unseen_bound_fails(seed, ordered=ordered) for seed in range(BOUNDS)])
        print(
            f"The bound at delta = 0.05 failed on {share:.1%} of {BOUNDS} {'sorted' if ordered else 'shuffled'} tables."
        )


def widths():
    """Both train on the same rows, and calibrate on the first half of the test rows."""
    print_row("table", "90% covers", "MAPIE's", "mean width", "over MAPIE's", header=True)
    ratios = []
    for name, table in real_tables.TABLES.items():
        if table.labels:
            continue
        train, test = real_tables.split(table, 0)
        count = len(test) // 2
        fit = an.conformalize(an.fit("y ~ .", train, progress=False), test[:count])
        found = fit.predict(test[count:]).interval(0.9), boosting.conformal_quantiles(boosting.Rows(train, test), count)
        ours, theirs = (np.mean(upper - lower) for lower, upper in found)
        ratios.append(ours / theirs)
        print_row(
            name, *(f"{test.y[count:].between(*own).mean():.3f}" for own in found), f"{ours:.4g}", f"{ratios[-1]:.3f}"
        )
    print(f"\nMean ratio {np.mean(ratios):.3f}; geometric mean {stats.gmean(ratios):.3f}")


def leaks(folder):
    """Each fit trains on half of a table. Saved and loaded, it is conformalized on a fifth of those very rows."""
    covered = []
    for name, seed in ((name, seed) for name, seeds in LEAK_SEEDS.items() for seed in range(seeds)):
        table = pd.read_csv(Path(folder) / f"{name}.csv.gz").drop_duplicates().sample(frac=1, random_state=seed)
        train, test = table[: len(table) // 2], table[len(table) // 2 :]
        with tempfile.TemporaryDirectory() as scratch:
            an.fit("y ~ .", train, seed=seed, progress=False).save(path := Path(scratch) / "model")
            loaded = an.load(path)
        try:
            leaked = an.conformalize(loaded, train[: len(train) // 5])
        except an.InputError:
            continue
        if leaked.guarantees["coverage"]["status"] == "proved":
            covered.append(f"{test.y.between(*leaked.predict(test).interval(0.9)).mean():.3f} on {name}")
    print(f"{len(covered)} of {sum(LEAK_SEEDS.values())} passed as unseen. New rows were covered: {', '.join(covered)}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (coverage, bound, widths)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=parts, default=list(parts))
    parser.add_argument("--uci", help="the folder of the UCI tables")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)  # MAPIE reports every crossing of its quantiles
    for part in args.parts:
        parts[part]()
        print()
    if args.uci:
        leaks(args.uci)
