"""The three efforts on tables of TabArena, beside the errors published for the same test rows.

python benchmarks/accuracy.py FOLDER [--efforts NAME ...] [--seeds 3] [--claims FILE]
"""

import argparse
import json
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_row
from sklearn.metrics import roc_auc_score

import anchornet as an


def error(metric, y, predicted):
    if metric == "rmse":
        return np.sqrt(np.mean((y - predicted.mean()) ** 2))
    table = predicted.probabilities()
    if metric == "1-auc":
        return 1 - roc_auc_score(y == table.columns[-1], table.iloc[:, -1])
    return -np.log(sum(table[label].to_numpy() * (y == label) for label in table)).mean()


def scored(folder, seeds, **options):
    """For each table, its error over default CatBoost's and its CPU seconds, as means over the seeds."""
    found = {}
    for name, task in json.loads((folder / "tasks.json").read_text()).items():
        table, runs = pd.read_csv(folder / "data" / f"{name}.csv.gz"), []
        tested = table.pop("test") == 1
        if not found:  # so that nothing is timed while it loads
            an.fit("target ~ .", table[:200], progress=False, threads=1)
        for seed in range(seeds):
            start = time.process_time()
            fit = an.fit("target ~ .", table[~tested], seed=seed, progress=False, threads=1, **options)
            own = error(task["metric"], table.target[tested].to_numpy(), fit.predict(table[tested]))
            runs.append((own / task["published"]["catboost_default"], time.process_time() - start))
        found[name] = np.mean(runs, 0).tolist()
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--efforts", nargs="+", default=["quick", "normal", "best"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--claims", help="the file of claims.py, which is then run too, with text.py and the timed groups"
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    found = {effort: scored(args.folder, args.seeds, effort=effort) for effort in args.efforts}
    figures = np.array([list(own.values()) for own in found.values()]).transpose(1, 0, 2)
    print_row("table", *found, "CPU seconds, in that order", header=True)
    lines = zip(
        [*next(iter(found.values())), "geometric mean"], [*figures, np.exp(np.log(figures).mean(0))], strict=True
    )
    for name, line in lines:
        print_row(name, *(f"{own:.3f}" for own in line[:, 0]), ", ".join(f"{own:.1f}" for own in line[:, 1]))
    for script, *arguments in (
        [["claims.py", args.claims], ["text.py"], ["speed.py", "--parts", "fits"]] if args.claims else []
    ):
        print(flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=True)


if __name__ == "__main__":
    main()
