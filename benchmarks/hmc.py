"""The Bayesian methods: hmc's effective samples a second beside Pyro's NUTS, and svi on the UCI tables.

python benchmarks/hmc.py FOLDER

FOLDER holds NAME.csv.gz, whose response is y, and NAME.test-rows.csv.gz, with a column of test rows for each split.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import torch
from arviz_stats.base import array_stats

import anchornet as an
from anchornet.training.methods.bayes.hmc import NETWORK
from anchornet.training.methods.bayes.prior import Prior

TABLES = ("yacht", "energy", "concrete", "wine", "kin8nm", "power", "naval", "protein")


def nuts(prior, rows, options):
    """Pyro at its fastest: a bare potential, written out here so that it pays for none of anchornet's generality."""
    shapes = [block[:2] for block in prior.function.blocks.values() if block.rows]
    sizes, scales, problem = [height * width for height, width in shapes], prior.scales, prior.problem
    y = ((rows.y - problem.origin[0]) / problem.unit[0]).float()

    def potential(point):
        origin, first, bias, second, _ = (point["u"] * scales).split(sizes)
        hidden = torch.addmm(bias, rows.x, first.view(shapes[1])).tanh()
        mean, log_scale = torch.addmm(origin, hidden, second.view(shapes[3])).unbind(1)
        return (log_scale + ((y - mean) / log_scale.exp()).square() / 2).sum() + point["u"].square().sum() / 2

    points = torch.stack([prior.start(0, 0), 2 * prior.start(0, 1)])
    ours = points.square().sum(1) / 2 - problem.log_likelihood(prior.z(points, rows), rows).sum(1)
    assert abs(ours.diff() - torch.stack([potential({"u": u}) for u in points]).diff()) < 0.01, "the models differ"
    pyro.set_rng_seed(0)
    kernel = pyro.infer.NUTS(potential_fn=potential, max_tree_depth=7)
    chain = pyro.infer.MCMC(kernel, options.draws, an.HMC().warmup, {"u": points[0]}, disable_progbar=True)
    chain.run()
    return chain.get_samples()["u"][None]


def efficiency(options):
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 4))
    data = pd.DataFrame(x).add_prefix("x").assign(y=np.sin(2 * x[:, 0]) + x[:, 1] + 0.5 * random.normal(size=300))
    start = time.perf_counter()
    model = an.fit("y ~ .", data, method="hmc", progress=False)._model
    middle, prior, rows = time.perf_counter(), Prior(model.problem, NETWORK), model.observed(data)
    theirs = nuts(prior, rows, options)
    end = time.perf_counter()
    ours = (model.predictor.networks.weights / prior.scales).nan_to_num(0.0).unflatten(0, (an.HMC().chains, -1))
    print("| sampler | chains x draws | seconds | least ESS | median ESS | least ESS/s | median ESS/s |")
    print("|---" * 7 + "|")
    rates = []
    for name, draws, seconds in (("hmc, whole fit", ours, middle - start), ("Pyro's NUTS", theirs, end - middle)):
        functions = prior.z(draws.flatten(0, 1), rows[:50]).flatten(1).T.unflatten(1, draws.shape[:2])
        least, median = np.quantile(array_stats.ess(functions.double().numpy()), [0, 0.5])
        rates.append(np.array([least, median]) / seconds)
        print(
            f"| {name} | {draws.shape[0]} x {draws.shape[1]} | {seconds:.1f} | {least:.0f} | {median:.0f} "
            f"| {rates[-1][0]:.2f} | {rates[-1][1]:.2f} |"
        )
    print("| ratio | | | | | {:.1f} | {:.1f} |".format(*rates[0] / rates[1]))
    print("\nThe ESS is of the mean and the log scale at 50 of 300 rows, and the seconds include the warm-up.\n")


def coverage(options):
    print("| svi | splits | test NLL | 90% coverage | seconds a fit |\n" + "|---" * 5 + "|")
    for name in options.tables:
        table, found = pd.read_csv(options.folder / f"{name}.csv.gz"), []
        splits = pd.read_csv(options.folder / f"{name}.test-rows.csv.gz").iloc[:, : 1 if name == "protein" else 3]
        for _, held in splits.items():
            start, test = time.perf_counter(), table.loc[held]
            fit = an.fit("y ~ .", table.drop(index=held), method="svi", progress=False)
            seconds, predictive = time.perf_counter() - start, fit.predict(test)
            inside = np.abs(predictive.cdf(test["y"]) - 0.5) <= 0.45
            found.append([-predictive.log_prob(test["y"]).mean(), inside.mean(), seconds])
        print("| {} | {} | {:.3f} | {:.3f} | {:.1f} |".format(name, len(found), *np.mean(found, 0)), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--draws", type=int, default=400, help="of Pyro's chain")
    parser.add_argument("--tables", nargs="*", default=TABLES, choices=TABLES)
    options = parser.parse_args()
    warnings.simplefilter("ignore", an.FitWarning)
    torch.set_num_threads(1)
    efficiency(options)
    coverage(options)


if __name__ == "__main__":
    main()
