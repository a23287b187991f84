"""How often the audit's verdict is right, and what an audit costs.

python benchmarks/audit.py               verdicts on simulated tables, and the cost on the concrete table
python benchmarks/audit.py --stability   the simulation behind the stability limits for erm
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import anchornet as an
from anchornet.inspection.audit import functions
from anchornet.inspection.audit.protocol import steps
from anchornet.inspection.audit.subject import Subject
from anchornet.inspection.audit.verdict import decide
from anchornet.runtime import Runtime

TRUTHS = {
    "linear": lambda x: x[0] - x[1],
    "nonlinear": lambda x: np.sin(2 * x[0]) + x[1] * x[2],
    "weak interaction": lambda x: x[0] + 0.25 * x[1] * x[2],
    "parity": lambda x: 2 * np.sign(x[0] * x[1] * x[2]),
    "noise": lambda x: 0 * x[0],
}
STABILITY_CASES = [
    ("linear", 100, 5), ("linear", 400, 5), ("noise", 100, 20), ("nonlinear", 100, 5), ("nonlinear", 400, 5),
    ("nonlinear", 200, 20), ("weak interaction", 400, 5), ("parity", 150, 5), ("parity", 400, 10),
]  # fmt: skip


def simulate(truth, rows, columns, random):
    x = random.normal(size=(rows, columns))
    return pd.DataFrame(x).add_prefix("x").assign(y=TRUTHS[truth](x.T) + 0.5 * random.normal(size=rows))


def subject_of(data, method):
    return Subject.of(an.fit("y ~ .", data, method=method, progress=False), data, len(data), 0, Runtime())


def verdicts(simulations):
    print("| truth | simulations | richer_structure | other verdicts |\n|---|---|---|---|")
    for at, truth in enumerate(("linear", "nonlinear")):
        tables = (simulate(truth, 500, 4, np.random.default_rng([at, seed])) for seed in range(simulations))
        found = Counter(decide(steps(subject_of(data, "erm")), "network").name for data in tables)
        richer = found.pop("richer_structure", 0)
        others = ", ".join(f"{name} {count}" for name, count in found.most_common())
        print(f"| {truth} | {simulations} | {richer} | {others or '-'} |", flush=True)


def cost():
    data, seconds = an.read_table(Path(__file__).parents[1] / "examples" / "concrete.csv"), []
    for _ in range(4):  # the first loads the libraries
        start = time.perf_counter()
        fit = an.fit("compressive_strength ~ .", data, progress=False)
        seconds.append(time.perf_counter() - start)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        found = an.audit(fit, data, progress=False)
        found.to_html(Path(folder) / "audit.html")
        whole, one = time.perf_counter() - start, np.median(seconds[1:])
    print("\n| table | one fit | audit and page | ratio | verdict |\n|---|---|---|---|---|")
    print(f"| concrete | {one:.2f} s | {whole:.1f} s | {whole / one:.1f} | {found.verdict} |")


def stability():
    print("| truth | rows | columns | members | ratio | distance | seeds that beat linear on new rows |")
    print("|---|---|---|---|---|---|---|")
    for truth, rows, columns in STABILITY_CASES:
        for members in (12, 1):
            random = np.random.default_rng(rows + columns)
            data, new = (simulate(truth, count, columns, random) for count in (rows, 2_000))
            subject = subject_of(data, an.ERM(members=members))
            found, scores = functions.stability(subject).values, []
            for model in (subject.linear, *subject.restarts):
                batch = model.observed(new)
                scores.append(float(model.predictive(batch).log_likelihood(batch.y).mean()))
            ahead = sum(score > scores[0] for score in scores[1:])
            figures = f"{found['ratio']:.2f} | {found['distance']:.3f} | {ahead} of 5"
            print(f"| {truth} | {rows} | {columns} | {members} | {figures} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--simulations", type=int, default=20, help="of each truth")
    parser.add_argument("--stability", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.stability:
        stability()
    else:
        verdicts(args.simulations)
        cost()
