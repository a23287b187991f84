"""Time and peak memory against rows, from Parquet, with boosted trees given the same time at a million rows."""

import argparse
import multiprocessing
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import peak_megabytes, print_row
from scipy import stats

import anchornet as an

FILE_ROWS, PEER_ROWS = 100_000, 1_000_000
COLUMNS = [f"x{index}" for index in range(10)]


def simulate(seed):
    """Friedman's first function, with noise that depends on two more columns."""
    random = np.random.default_rng(seed)
    x = random.random((10, FILE_ROWS))
    mean = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    sd = np.exp(2 * x[5] * x[6] - 1)
    return pd.DataFrame(x.T, columns=COLUMNS).assign(y=random.normal(mean, sd)), mean, sd


def ours(folder, device):
    start = time.perf_counter()
    fit = an.fit("y ~ .", folder, device=device, progress=False)
    seconds, test = time.perf_counter() - start, simulate(0)[0]
    return seconds, -fit.predict(test).log_prob(test.y).mean(), peak_megabytes()


def ngboost(folder, seconds):
    """A tenth of the rows a stage and a step of 0.3, since its defaults would hardly start in this time."""
    from ngboost import NGBRegressor

    table, test, start = pd.read_parquet(folder), simulate(0)[0], time.perf_counter()
    model = NGBRegressor(n_estimators=5, learning_rate=0.3, minibatch_frac=0.1, verbose=False, random_state=0)
    model.fit(table[COLUMNS].to_numpy(), table.y.to_numpy())
    model.n_estimators, start = max(5, int(5 * seconds / (time.perf_counter() - start))), time.perf_counter()
    model.fit(table[COLUMNS].to_numpy(), table.y.to_numpy())
    return (
        time.perf_counter() - start,
        -model.pred_dist(test[COLUMNS].to_numpy()).logpdf(test.y).mean(),
        peak_megabytes(),
    )


def lightgbm(folder, seconds):
    """One model for the mean and one for the squared residuals, each stopped early or by the clock."""
    import lightgbm as lgb

    table, test, start = pd.read_parquet(folder), simulate(0)[0], time.perf_counter()

    def boost(target, objective, until):
        def clock(state):
            if time.perf_counter() - start > until:
                raise lgb.EarlyStopException(state.iteration, state.evaluation_result_list)

        rows, held = (lgb.Dataset(table[COLUMNS][part], target[part]) for part in (slice(50_000, None), slice(50_000)))
        options = {"objective": objective, "num_leaves": 63, "num_threads": 1, "verbose": -1}
        return lgb.train(options, rows, 10_000, [held], callbacks=[lgb.early_stopping(30, verbose=False), clock])

    mean = boost(table.y, "l2", 0.6 * seconds)
    variance = boost((table.y - mean.predict(table[COLUMNS], num_threads=1)) ** 2 + 1e-9, "gamma", seconds)
    elapsed, (centre, spread) = (
        time.perf_counter() - start,
        (model.predict(test[COLUMNS]) for model in (mean, variance)),
    )
    return elapsed, -stats.norm.logpdf(test.y, centre, np.sqrt(spread)).mean(), peak_megabytes()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000, 1_000_000, 10_000_000])
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    test, mean, sd = simulate(0)
    print(f"The true model's test NLL is {-stats.norm.logpdf(test.y, mean, sd).mean():.4f}.\n")
    print_row("rows", "model", "seconds", "test NLL", "peak MB", header=True)
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, context.Pool(1, warnings.simplefilter, ["ignore"], 1) as pool:
        for rows in sorted(args.rows):
            for part in range(len(list(Path(folder).iterdir())), rows // FILE_ROWS):
                simulate(part + 1)[0].to_parquet(Path(folder) / f"{part:04}.parquet")
            results = {"anchornet": pool.apply(ours, (folder, args.device))}
            for peer in (ngboost, lightgbm) * (rows == PEER_ROWS):
                results[peer.__name__] = pool.apply(peer, (folder, results["anchornet"][0]))
            for name, (seconds, nll, memory) in results.items():
                print_row(f"{rows:,}", name, f"{seconds:.0f}", f"{nll:.4f}", f"{memory:.0f}")


if __name__ == "__main__":
    main()
