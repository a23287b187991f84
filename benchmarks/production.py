"""One row from the graph, from Python and from CatBoost; updates; and the monitor's alarms. Run it on an idle machine.

python benchmarks/production.py [--parts row updates monitor]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import reduce

import numpy as np
import pandas as pd
from common import print_row

import anchornet as an

YEARS, DAILY_ROWS, FITS = 200, 20, 20
TABLE = """
import numpy as np
def table(rows, seed):
    random = np.random.default_rng(seed)
    data = {f"x{at}": random.normal(size=rows) for at in range(16)}
    data |= {f"c{at}": random.choice(list("abcde"), rows).astype(object) for at in range(4)}
    return data, data["x0"] + np.sin(2 * data["x1"]) + (data["c0"] == "a") + random.normal(size=rows)
"""
# Each scorer runs in a process of its own, and prints its median milliseconds and its peak megabytes.
TIMED = """
import time
data, times = table(2_000, 1)[0], []
for row in [prepared({name: values[at : at + 1] for name, values in data.items()}) for at in range(2_000)]:
    start = time.perf_counter()
    score(row)
    times.append(time.perf_counter() - start)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(1e3 * np.median(times), int(peak.split()[1]) / 1024)
"""
FIT = """
import anchornet as an
data, y = table(5_000, 0)
fit = an.fit("y ~ .", data | {"y": y}, progress=False)
fit.save("model")
hasattr(fit, "export") and fit.export("model.onnx")
"""
FIT_CATBOOST = """
import catboost, pandas as pd
data, y = table(5_000, 0)
options = {"loss_function": "RMSEWithUncertainty", "cat_features": [16, 17, 18, 19], "allow_writing_files": False}
catboost.CatBoostRegressor(verbose=0, **options).fit(pd.DataFrame(data), y).save_model("trees")
"""
GRAPH = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session, prepared = onnxruntime.InferenceSession("model.onnx", options), dict
score = lambda row: session.run(["mean", "lower", "upper"], row)
"""
AS_DICT = "prepared = lambda row: {name: values.item() for name, values in row.items()}\n"
PYTHON = "import anchornet as an\nfit = an.load('model')\nscore = lambda row: fit.predict(row).interval(0.9)\n"
CATBOOST = """
import catboost
trees, prepared = catboost.CatBoostRegressor().load_model("trees"), lambda row: [own.item() for own in row.values()]
def score(row):
    mean, variance = trees.predict(row, prediction_type="RMSEWithUncertainty", thread_count=1)
    return mean - 1.645 * variance**0.5, mean + 1.645 * variance**0.5
"""


def one_row():
    def run(program):
        done = subprocess.run([sys.executable, "-c", TABLE + program], cwd=folder, check=True, stdout=subprocess.PIPE)
        return [float(own) for own in done.stdout.split()]

    def show(name, program):
        milliseconds, megabytes = min(run(program + TIMED) for _ in range(3))
        print_row(name, f"{milliseconds:.2f}", f"{megabytes:.0f}")

    print_row("one row with its 90% interval, from", "ms", "peak MB", header=True)
    with tempfile.TemporaryDirectory() as folder:
        run(FIT + FIT_CATBOOST)
        show("the graph", GRAPH)
        show("CatBoost", CATBOOST)
        show("`fit.predict`", AS_DICT + PYTHON)


def shops(count=50, days=500):
    random = np.random.default_rng(0)
    data = pd.MultiIndex.from_product([range(days), range(count)], names=["day", "shop"]).to_frame(index=False)
    walks = 0.05 * (random.normal(size=(days, count)) + random.normal(size=(days, 1))).cumsum(0)
    data["price"], data["level"] = random.normal(size=len(data)), np.tile(random.normal(size=count), days)
    steady = data.level - data.price / 2 + random.normal(0, 0.5, len(data))
    return data.assign(steady=steady, drifting=steady + walks.ravel())


def updates():
    data = shops()
    past, later, future = data[data.day < 390], data[data.day.between(390, 489)], data[data.day >= 490]
    print_row("fit", "its seconds", "one day's update", "ratio", "100 updates against one, in sds", header=True)
    for response, roles in (("drifting", {"time": "day"}), ("steady", {"time": False})):
        start = time.perf_counter()
        fit = an.fit(f"{response} ~ price", past, group="shop", progress=False, **roles)
        fitting, days = time.perf_counter() - start, [own for _, own in later.groupby("day")]
        start = time.perf_counter()
        stepwise = reduce(an.Fit.update, days, fit)
        each = (time.perf_counter() - start) / len(days)
        ours, once = (own.predict(future).to_frame() for own in (stepwise, fit.update(later)))
        gap = ((ours - once).abs().max(axis=1) / once.sd).max()
        print_row(f"50 shops, {response}", f"{fitting:.1f}", f"{each:.3f}", f"{each / fitting:.4f}", f"{gap:.0e}")


def patients(rows, random):
    data = pd.DataFrame({"age": random.integers(18, 90, rows), "weight": random.lognormal(4.3, 0.2, rows)})
    data["dose"] = random.exponential(20, rows) * (random.random(rows) < 0.5)
    data["clinic"] = random.choice(list("abcd"), rows, p=[0.5, 0.3, 0.15, 0.05])
    signal = data.age / 40 + np.log1p(data.dose) / 4 - data.weight / 50 + 0.5 * (data.clinic == "b")
    return data.assign(y=signal + random.standard_t(6, rows), age=data.age.mask(random.random(rows) < 0.05))


def monitors():
    """An alarm stays once it is raised, so one look at the end of a year shows whether any day's look had one."""
    random, false, found = np.random.default_rng(0), [], {}
    for _ in range(FITS):
        fit = an.fit("y ~ .", patients(2_000, random), progress=False)
        for _ in range(YEARS // FITS):
            year, start = patients(365 * DAILY_ROWS, random), random.integers(364 * DAILY_ROWS - 1_000)
            false.append(fit.monitor(year).alarm)
            changes = {
                "weight in pounds": ("weight", year.weight * 2.2, 50),
                "age in months": ("age", year.age * 12, 50),
                "dose in grams": ("dose", year.dose / 1_000, 50),
                "the response, by half its sd": ("y", year.y + random.choice([-0.5, 0.5]) * year.y.std(), 300),
            }
            for name, (column, values, limit) in changes.items():
                rows = pd.concat([year[:start], year.assign(**{column: values})[start : start + 1_000]])
                raised, early = fit.monitor(rows).table.raised_at.min(), fit.monitor(rows[: start + limit])
                is_named = early.alarm and early.table["column"][0] == column
                found.setdefault((name, limit), []).append((np.inf if pd.isna(raised) else raised - start, is_named))
    print(f"{sum(false)} of {len(false)} years without a change raised the alarm.\n")
    print_row("change", "median rows to the alarm", "raised and named first within", "share", header=True)
    for (name, limit), own in found.items():
        delays, named = np.array(own).T
        print_row(name, f"{np.median(delays):.0f}", f"{limit} rows", f"{named.mean():.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["row", "updates", "monitor"])
    options = parser.parse_args()
    for part in options.parts:
        {"row": one_row, "updates": updates, "monitor": monitors}[part]()
        print()


if __name__ == "__main__":
    main()
