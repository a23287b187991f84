"""Times and memory, each as a ratio within one run. Run it on an idle machine.

python benchmarks/speed.py [--parts NAME ...]. It needs glum.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_row

import anchornet as an
from anchornet.families import FAMILIES
from anchornet.model.distribution.mixture import Mixture
from anchornet.threads import using

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from simulations import response_for

CONCRETE = pd.read_csv(Path(__file__).parents[1] / "examples" / "concrete.csv")
FORMULA = "y ~ " + " + ".join(f"x{at}" for at in range(8))
SCORED_ROWS, CHECKED_ROWS = 600, 30
# Each runs in a process of its own, under either release, and prints its seconds and its peak megabytes.
PROGRAM = """
import resource, time, numpy as np, pandas as pd, anchornet as an
random = np.random.default_rng(0)
data = pd.DataFrame(random.normal(size={shape})).add_prefix("x")
data["y"] = {y}
fit, start = an.fit, time.perf_counter()  # the name imports torch
fit("y ~ .", data, method={method})
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""
WIDE = PROGRAM.format(shape=(50, 2_000), y="data.x0 + random.normal(size=50)", method="'linear'")
CLASSES = PROGRAM.format(
    shape=(2_000, 10),
    y="[f'c{int(own) % 100}' for own in 30 * data.x0 + random.normal(size=2_000)]",
    method="an.ERM(members=3, steps=200)",
)


def least(task, repeats=3):
    return min(timeit.repeat(task, number=1, repeat=repeats))


def simulated(family="normal", rows=10_000):
    random = np.random.default_rng(0)
    table, group = pd.DataFrame(random.normal(size=(rows, 8))).add_prefix("x"), random.integers(200, size=rows)
    centre = 0.5 * np.sin(2 * table.x0) + 0.3 * table.x1 * table.x2 + 0.3 * table.x3
    if family == "normal":
        return table.assign(g=group, y=centre + 0.5 * random.normal(size=200)[group] + 0.5 * random.normal(size=rows))
    return table.assign(y=response_for(family, centre.to_numpy()), n=9)


def cores():
    print_row("default fit", "s, 1 thread", "2 threads", "speed-up", "beside a busy core, over 1", "same", header=True)
    cases = {"concrete": ("compressive_strength ~ .", CONCRETE)}
    cases |= {f"{rows:,} simulated rows": (FORMULA, simulated(rows=rows)) for rows in (10_000, 50_000)}
    for name, (formula, table) in cases.items():
        fit = partial(an.fit, formula, table)
        same = np.array_equal(*(fit(threads=count).predict(table[:500]).mean() for count in (1, 2)))
        one, two = (least(partial(fit, threads=count), 2) for count in (1, 2))
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            loaded = least(partial(fit, threads=2), 2)
            busy.kill()
        print_row(name, *(f"{own:.2f}" for own in (one, two, one / two, loaded / one)), "yes" if same else "no")


def fits():
    from glum import GeneralizedLinearRegressor

    def fit(family, **options):
        return least(partial(an.fit, FORMULA, simulated(family), family=family, threads=1, **options), 2)

    costs, glm = simulated("tweedie"), GeneralizedLinearRegressor(family="tweedie (1.5)", alpha=0)
    glum = least(lambda: glm.fit(costs.filter(like="x"), costs.y))
    pairs = {
        "200 groups, against none": (fit("normal", group="g"), fit("normal")),
        "`tweedie`, against `negative_binomial`": (fit("tweedie"), fit("negative_binomial")),
        "`tweedie` under `linear`, against glum": (fit("tweedie", method="linear"), glum),
    }
    print_row("10,000 rows, one thread", "seconds", "the other's", "ratio", header=True)
    for name, (own, other) in pairs.items():
        print_row(name, f"{own:.2f}", f"{other:.3g}", f"{own / other:.1f}")


def scores():
    print_row("family", "interval and CRPS, µs a row", "over the normal's", "largest error of the CRPS", header=True)
    found = {}
    for name in (name for name, kind in FAMILIES.items() if kind.kind != "label"):
        table, trials = simulated(name, 3_000 + SCORED_ROWS), "n" if FAMILIES[name].needs_trials else None
        p = an.fit(FORMULA, table[:-SCORED_ROWS], family=name, trials=trials).predict(table[-SCORED_ROWS:])
        y = table.y[-SCORED_ROWS:].to_numpy(float)
        with using(1):
            found[name] = 1e6 * (least(p.interval) + least(partial(p.crps, y))) / SCORED_ROWS
        few, y, error = p[:CHECKED_ROWS], y[:CHECKED_ROWS], "exact"
        if p.classes is None:
            error = f"{np.abs(few.crps(y) / few._map(Mixture.integrated_crps, y) - 1).max():.0e}"
        print_row(f"`{name}`", f"{found[name]:.0f}", f"{found[name] / found['normal']:.1f}", error)


def processes():
    def run(*arguments):
        start, variables = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": folder}
        done = subprocess.run([sys.executable, *arguments], env=variables, capture_output=True, text=True, check=True)
        return time.perf_counter() - start, done.stdout.split()

    compileall.compile_dir(Path(an.__file__).parent, quiet=1)  # as pip does when it installs
    with tempfile.TemporaryDirectory() as folder:
        CONCRETE[:40].to_csv(table := Path(folder, "forty.csv"), index=False)
        first, *later = (run("-m", "anchornet", "fit", table, "compressive_strength ~ .")[0] for _ in range(3))
        wide, classes = (run("-c", own)[1] for own in (WIDE, CLASSES))
    print_row("in a new process", "result", header=True)
    print_row("the first `anchornet fit` of 40 rows", f"{first:.1f} s")
    print_row("a later one", f"{min(later):.1f} s")
    print_row("`linear` on 50 rows by 2,000 columns", f"{float(wide[0]):.1f} s")
    print_row("100 classes, at the peak", f"{float(classes[1]):,.0f} MB")


def latency():
    formula, command = "compressive_strength ~ .", [sys.executable, "-m", "anchornet", "--help"]
    fit, one = an.fit(formula, CONCRETE), least(partial(an.fit, formula, CONCRETE))
    with tempfile.TemporaryDirectory() as folder:
        audit = least(lambda: an.audit(fit, CONCRETE).to_html(Path(folder, "audit.html")), 2)
    print_row("measure", "result", header=True)
    print_row("`anchornet --help`", f"{least(partial(subprocess.run, command, capture_output=True)):.2f} s")
    print_row(
        "`predict(one_row).to_frame()`", f"{1e3 * least(lambda: fit.predict(CONCRETE[:1]).to_frame(), 50):.1f} ms"
    )
    print_row("the audit of concrete with its page; one fit", f"{audit:.1f} s; {one:.2f} s, so {audit / one:.0f} fits")


def main():
    parts = {part.__name__: part for part in (cores, fits, scores, processes, latency)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.parts:
        parts[name]()
        print()


if __name__ == "__main__":
    main()
