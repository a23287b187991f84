"""The cost of method="nngp": an exact fit beside one Cholesky factorisation, and all of protein with inducing points.

python benchmarks/gp.py FOLDER

FOLDER holds protein.csv.gz, whose response is y, and protein.test-rows.csv.gz, whose first column lists the test rows.
"""

import argparse
import resource
import time
from pathlib import Path

import pandas as pd
import torch

import anchornet as an

REPEATS = 3


def timed(task):
    start = time.perf_counter()
    result = task()
    return time.perf_counter() - start, result


def inducing(train, test):
    seconds, fit = timed(lambda: an.fit("y ~ .", train, method="nngp", progress=False))
    nll = -fit.predict(test).log_prob(test["y"]).mean()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return [
        (f"protein, {len(train):,} rows: fit", f"{seconds:.1f} s"),
        ("peak memory of the process", f"{peak:.2f} GB"),
        ("test NLL", f"{nll:.3f}"),
    ]


def exact(table):
    network = an.Network(depth=3, activation="relu", weight_var=2.0)
    method = an.NNGP(noise=float(table["y"].std()) / 2, scales=False, inducing=len(table))
    x = table.drop(columns="y")
    matrix = an.nngp(network, torch.tensor(((x - x.mean()) / x.std()).to_numpy()))
    matrix.diagonal().add_(0.25)
    # In the column order that LAPACK reads, which is the faster one.
    floor = min(timed(lambda: torch.linalg.cholesky(matrix.T))[0] for _ in range(REPEATS))
    fit = min(
        timed(lambda: an.fit("y ~ .", table, method=method, network=network, progress=False))[0] for _ in range(REPEATS)
    )
    return [
        (f"exact fit of {len(table):,} rows, variances given", f"{fit:.2f} s"),
        ("one Cholesky factorisation of that size", f"{floor:.2f} s"),
        ("ratio", f"{fit / floor:.2f}"),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=8_000, help="of the exact fit")
    options = parser.parse_args()
    table = pd.read_csv(options.folder / "protein.csv.gz")
    held = pd.read_csv(options.folder / "protein.test-rows.csv.gz").iloc[:, 0]
    train = table.drop(index=held)
    # The inducing fit goes first, so that the peak memory is its own.
    lines = inducing(train, table.loc[held]) + exact(train.head(options.rows))
    print(f"| threads: {torch.get_num_threads()} | measured |\n|---|---|")
    for line in lines:
        print("|", " | ".join(line), "|")


if __name__ == "__main__":
    main()
