"""Default fits of 300 tables with known truth: coverage, totals and effects, overall and for each kind of table."""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_row

import anchornet as an

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import known_tables

BANDS = {"60 to 299 rows": 300, "300 to 2,999 rows": 3_000, "3,000 rows or more": np.inf}
SHOWN = ["0.5", "0.8", "0.95", "lowest third", "highest third", "total", "effect covered"]


def run(seed, largest, method):
    table, start = known_tables.draw(seed, (known_tables.SIZES[0], largest)), time.process_time()
    try:
        found = known_tables.judge(table, method=method)
    except an.InputError as error:
        print(f"Table {seed} was refused: {error}", file=sys.stderr)
        found = table.about
    return {str(name): value for name, value in found.items()} | {"seconds": time.process_time() - start}


def report(found):
    fitted = found.dropna(subset="family").astype({"effect covered": float})
    sizes = pd.cut(fitted.rows, [0, *BANDS.values()], right=False, labels=list(BANDS))
    kinds = {"all": fitted}
    for key in (fitted.response, "structure: " + fitted.structure, sizes):
        kinds |= dict(list(fitted.groupby(key, sort=key is sizes, observed=True)))
    kinds |= {f"with {name}": fitted[fitted[name]] for name in ("gaps", "weights", "offset")}
    print_row(
        "tables", "count", "50%", "80%", "95%", "80%, low", "80%, high", "total", "effects", "worst 90%", header=True
    )
    for name, own in kinds.items():
        print_row(
            name, len(own), *(f"{value:.3f}" for value in (*own[SHOWN].mean(), own["0.9"][own.rows >= 300].min()))
        )
    print(f"\n{len(found) - len(fitted)} refused. {found.seconds.sum():.0f} CPU seconds.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=300)
    parser.add_argument("--first", type=int, default=0, help="the first seed; tune on others than those reported")
    parser.add_argument("--largest", type=int, default=known_tables.SIZES[1], help="rows")
    parser.add_argument("--method", default="erm")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--out", help="a CSV file for each table's figures")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.tables)
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        found = pd.DataFrame(pool.map(partial(run, largest=options.largest, method=options.method), seeds))
    if options.out:
        found.to_csv(options.out, index=False)
    report(found)


if __name__ == "__main__":
    main()
