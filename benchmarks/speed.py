"""Start-up, latency, a fit beside a busy core, and the share of the matrix-multiply rate that training reaches."""

import subprocess
import sys
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import print_row

import anchornet as an
from anchornet.families import resolve
from anchornet.fitting.preparation import prepare
from anchornet.fitting.recipe import Recipe
from anchornet.methods.erm.training import Run
from anchornet.runtime import Runtime

TABLE = Path(__file__).parents[1] / "examples" / "concrete.csv"
FORMULA = "compressive_strength ~ ."


def median(task, repeats):
    return float(np.median(timeit.repeat(task, number=1, repeat=repeats)))


def training_rate(table):
    """Floating-point operations a second in matrix products, over whole steps, without scoring."""
    prepared = prepare(Recipe(FORMULA, resolve("normal"), an.ERM()), table, Runtime())
    plan = prepared.recipe.method.plan(prepared.problem, prepared.source, 0)
    members = prepared.recipe.method.line_up(plan)
    function, run, network = plan.function, Run(plan, members, "cpu"), plan.function.architecture.network
    later = sum(layer.fan_in * layer.fan_out for layer in network.layers(0, function.problem.q))
    fixed, waving = (np.mean(seen) for seen in run.stepper.fused.views)
    products = 3 * later + network.widths[0] * (2 * fixed + 3 * waving * len(function.waved))
    batches = run.stepper.feed(prepared.source).minibatches(plan.batch_size, 0)
    start = time.perf_counter()
    for step, batch in zip(range(300), batches, strict=False):
        run.stepper.step(step, batch)
    return 2 * products * 12 * plan.batch_size * 300 / (time.perf_counter() - start)


def main():
    table, command = pd.read_csv(TABLE), [sys.executable, "-m", "anchornet", "--help"]
    print_row("measure", "result", header=True)
    print_row(
        "`anchornet --help`", f"{median(lambda: subprocess.run(command, capture_output=True, check=True), 5):.2f} s"
    )
    fit, row = an.fit(FORMULA, table), table[:1]
    print_row("`predict(one_row).to_frame()`", f"{1e3 * median(lambda: fit.predict(row).to_frame(), 200):.1f} ms")
    quiet = median(lambda: an.fit(FORMULA, table), 3)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            loaded = median(lambda: an.fit(FORMULA, table), 3)
        finally:
            busy.kill()
    print_row("a fit of the example table; with one core kept busy", f"{quiet:.2f} s; {loaded:.2f} s")
    torch.set_num_threads(1)
    square = torch.randn(1_024, 1_024)
    peak = 2 * 1_024**3 / median(lambda: square @ square, 20)
    jittered = pd.concat([table * (1 + 1e-6 * copy) for copy in range(100)])  # exact copies would be merged
    for name, rows in (("1,030", table), ("103,000", jittered)):
        rate = training_rate(rows)
        print_row(
            f"training on {name} rows, against torch's {peak / 1e9:.0f} GFLOP/s on one core",
            f"{rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%}",
        )


if __name__ == "__main__":
    main()
