"""The UCI regression benchmark with default settings. --models also takes any family, and NGBoost.

python benchmarks/uci.py FOLDER, where FOLDER holds NAME.csv.gz and NAME.test-rows.csv.gz.
"""

import argparse
import multiprocessing
import warnings

import pandas as pd
from common import peak_megabytes, print_row, print_warnings, run_anchornet, run_ngboost, uci_splits, with_error

import anchornet as an

# How many splits NGBoost gets, fewer where it is slow.
PEER_SPLITS = {"concrete": 5, "energy": 5, "wine": 5, "yacht": 5, "power": 2, "kin8nm": 1, "naval": 1, "protein": 1}
TIED = 0.05  # of the rows. Where more have a mass, the NLL cannot be set beside that of a density


def measure(folder, name, model, splits):
    """Runs in a process of its own, so that the peak memory is this table's."""
    warnings.simplefilter("ignore")
    results = []
    for seed, (train, test) in enumerate(uci_splits(folder, name, splits)):
        if model == "NGBoost":
            arrays = [part for rows in (train, test) for part in (rows.drop(columns="y").to_numpy(), rows.y.to_numpy())]
            results.append(run_ngboost(*arrays, seed))
            continue
        if seed == 0:  # imports and compiled code are loaded before the clock starts, as NGBoost's are
            an.fit("y ~ .", train.sample(200, random_state=0), family=model, method=an.ERM(steps=2))
        results.append(run_anchornet("y ~ .", train, test, family=model, seed=seed))
    print_warnings(f"{name}, {model}", results)
    scores = pd.DataFrame(results)
    means = [f"{scores[column].mean():.3g}" for column in ("RMSE", "CRPS")]
    timing = [f"{scores.cover.mean():.3f}", f"{scores.seconds.median():.1f}", f"{peak_megabytes():.0f}"]
    if model == "auto":
        model = f"auto, flexible in {scores.warped.sum()}"
    nll = "ties" if "heaped" in scores and scores.heaped.max() > TIED else with_error(scores.NLL)
    return name, model, len(scores), nll, *means, *timing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--tables", nargs="+", default=list(PEER_SPLITS))
    parser.add_argument("--models", nargs="+", default=["auto", "normal"])
    parser.add_argument("--splits", type=int, help="all, by default")
    parser.add_argument("--jobs", type=int, default=1, help="processes side by side, one core each")
    args = parser.parse_args()
    print_row("table", "model", "splits", "NLL", "RMSE", "CRPS", "90% covers", "s a fit", "peak MB", header=True)
    with multiprocessing.get_context("spawn").Pool(args.jobs, maxtasksperchild=1) as pool:
        tasks = [
            pool.apply_async(
                measure, (args.folder, name, model, PEER_SPLITS[name] if model == "NGBoost" else args.splits)
            )
            for name in args.tables
            for model in args.models
        ]
        for task in tasks:
            print_row(*task.get())


if __name__ == "__main__":
    main()
