"""Each method and the kernels on a GPU, against the same machine's processor."""

import argparse
import time
import warnings

import pandas as pd
import torch
from common import print_row
from scale import FILE_ROWS, simulate

import anchornet as an

GROUPS = 200
FITS = [
    ("erm", 1_000, None),
    ("erm", 100_000, None),
    ("erm", 100_000, "g"),
    ("erm", 1_000_000, None),
    ("svi", 10_000, None),
    ("hmc", 1_000, None),
    ("nngp", 3_000, None),
    ("spline", 100_000, None),
    ("linear", 1_000_000, None),
]
KERNEL_ROWS, KERNEL_INPUTS = 10_000, 32


def timed(work):
    torch.cuda.synchronize()
    start, result = time.perf_counter(), work()
    torch.cuda.synchronize()
    return time.perf_counter() - start, result


def table_of(rows, first_seed):
    table = pd.concat([simulate(first_seed + part)[0] for part in range(-(-rows // FILE_ROWS))], ignore_index=True)
    table["g"] = table.index % GROUPS
    return table.assign(y=table.y + table.g % 7 / 3)[:rows]


def fit_row(method, rows, group, devices):
    train, test, cells = table_of(rows, 1), table_of(10_000, 0), []
    for device in devices:
        options = {"method": method, "group": group, "family": "normal", "device": device, "progress": False}
        seconds, fit = timed(lambda: an.fit("y ~ . - g", train, **options))  # noqa: B023
        cells += [f"{seconds:.1f}", f"{-fit.predict(test).log_prob(test.y).mean():.3f}"]
    return f"`{method}`" + (f", {GROUPS} groups" if group else ""), f"{rows:,}", *cells


def kernel_row(activation, dtype):
    net, x = an.Network(activation=activation, depth=3), torch.randn(KERNEL_ROWS, KERNEL_INPUTS, dtype=dtype)
    ways = [(x, False), (x.cuda(), False), (x.cuda(), True)]
    best = [min(timed(lambda: an.ntk(net, at, fused=fused))[0] for _ in range(3)) for at, fused in ways]  # noqa: B023
    return activation, str(dtype).removeprefix("torch."), *(f"{1000 * seconds:.0f}" for seconds in best)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", help="methods, or kernels")
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda"])
    args = parser.parse_args()
    warnings.simplefilter("ignore", an.FitWarning)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    if fits := [case for case in FITS if not args.only or case[0] in args.only]:
        fit_row("erm", 200, "g", args.devices)  # so that no timing includes compiling or loading
        columns = [f"{device} {what}" for device in args.devices for what in ("seconds", "NLL")]
        print_row("method", "rows", *columns, header=True)
        for case in fits:
            print_row(*fit_row(*case, args.devices))
    if not args.only or "kernels" in args.only:
        print()
        print_row("activation", "type", "cpu ms", "cuda ms", "fused ms", header=True)
        for activation in ("relu", "gelu", "tanh"):
            for dtype in (torch.float64, torch.float32):
                print_row(*kernel_row(activation, dtype))


if __name__ == "__main__":
    main()
