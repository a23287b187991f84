"""Width certificates: the published claim, how the bounds compare, and their speed."""

import itertools
import sys
import time
from pathlib import Path

import numpy as np

import anchornet as an

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from width_truths import sampled_shift, true_distance

SQUARE, CUBE = an.Polynomial([0, 0, 1]), an.Polynomial([0, 0, 0, 1])
NAMES = {SQUARE: "z^2", CUBE: "z^3"}
FIGURES = ("published", "bound", "estimate", "coupling", "lower")


def network(activation, width=10_000, depth=1):
    return an.Network(width=width, depth=depth, activation=activation, bias_var=1.0)


def cube(inputs):
    return an.Box([-1] * inputs, 1)


def scatter(points, inputs):
    return np.random.default_rng(0).uniform(-1, 1, (points, inputs))


def table(title, header, rows):
    def cell(value):
        return "none" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)

    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(cell, row))} |", flush=True)


def slope(x, y):
    return f"{np.polyfit(np.log(x), np.log(y), 1)[0]:.3f}"


def refinement():
    sizes, rows = [8, 16, 32, 64, 128, 256, 512], []
    for n in sizes:
        constants = an.certify_width(network(SQUARE), cube(1).midpoints(n)).constants
        rows.append([n, constants["nu"], constants["C"], constants["C"] / n**0.5, constants["C_a"] / n**0.5])
    rows.append(["log-log slope", *(slope(sizes, column) for column in list(zip(*rows, strict=True))[1:])])
    header = ["points n", "lambda+ / n", "published C", "C / sqrt(n)", "spectral C_a / sqrt(n)"]
    table("z^2 on midpoint grids of [-1, 1]:", header, rows)


def rate():
    widths, rows = [100, 1_000, 10_000, 100_000, 1_000_000], []
    for width in widths:
        c = an.certify_width(network(SQUARE, width), cube(1).midpoints(16), seed=width)
        rows.append([width, c.published, c.bound, c.coupling, c.lower])
    table("z^2 on 16 points, per point:", ["width", "published", "bound", "coupling", "lower"], rows)


def comparison():
    cases = [(phi, 1, f"[-1, 1]^{d}", cube(d)) for phi in (SQUARE, CUBE) for d in (1, 3, 8)]
    cases += [("relu", 1, "[-1, 1]", cube(1)), ("gelu", 1, "[-1, 1]^2", cube(2))]
    for phi in ("tanh", "relu", "gelu"):
        cases += [
            (phi, 1, "50 points, 1 input", np.linspace(-1, 1, 50)),
            (phi, 1, "50 points, 8 inputs", scatter(50, 8)),
        ]
    cases.append(("tanh", 5, "50 points, 8 inputs", scatter(50, 8)))
    rows = []
    for phi, depth, label, where in cases:
        c = an.certify_width(network(phi, depth=depth), where)
        rows.append([NAMES.get(phi, phi), depth, label, c.size, *(getattr(c, name) for name in FIGURES)])
    table("Width 10,000, bias_var 1:", ["activation", "depth", "where", "output size", *FIGURES], rows)


def one_input():
    widths, rows = [10**4, 10**5, 10**6, 10**9], []
    for phi in (SQUARE, "relu", "gelu", "tanh"):
        nets = [network(phi, width) for width in widths]
        ratios = (an.certify_width(net, [[1.0]]).bound / true_distance(net.phi.function, net.width) for net in nets)
        rows.append([NAMES.get(phi, phi), *map(float, ratios)])
    table("The bound over the true distance, at one input:", ["activation", *(f"{m:,}" for m in widths)], rows)


def posterior():
    """20 rows of sin(2x) with noise of sd 0.3, in three draws, and a new input beyond them."""
    rows, x = [], np.linspace(-1, 1, 20)
    for phi, width in itertools.product(("tanh", "relu"), (64, 256)):
        net, ratios = network(phi, width), []
        for seed in range(3):
            y = np.sin(2 * x) + 0.3 * np.random.default_rng(seed).normal(size=20)
            shift = an.certify_width(net, [1.8], given=(x, y), noise=0.3).posterior.shift
            sampled = sampled_shift(net, np.r_[x, 1.8], y, 0.3, 100)
            ratios.append(None if shift is None else float(shift["shift"][0] / sampled))
        rows.append([phi, width, *ratios])
    table("The shift over that of 200,000 drawn networks:", ["activation", "width", "first", "second", "third"], rows)


def speed():
    rows = []
    for label, net, where in [
        ("degree 3, box in 8 inputs", network(CUBE), cube(8)),
        ("degree 3, box in 1,000 inputs", network(CUBE), cube(1000)),
        ("gelu, 2,000 points in 8 inputs", network("gelu", 256), scatter(2000, 8)),
    ]:
        start = time.perf_counter()
        c = an.certify_width(net, where)
        bound, proved = c.bound, time.perf_counter() - start
        c.to_dict()
        rows.append([label, bound, proved, time.perf_counter() - start])
    table("Seconds:", ["case", "bound", "for the bound", "for every figure"], rows)


def confident():
    rows = []
    for activation, depth in (("relu", 1), ("gelu", 1), ("tanh", 5)):
        c, start = an.certify_width(network(activation, depth=depth), scatter(50, 8), seed=0), time.perf_counter()
        found, seconds = c.confident(0.05), time.perf_counter() - start
        rows.append([activation, depth, found, found / c.estimate, c.bound / found, seconds])
    header = ["activation", "depth", "confident", "over the estimate", "the bound over it", "seconds"]
    table("At width 10,000, on 50 points in 8 inputs:", header, rows)


def extensions():
    widths, rows = [10**4, 10**6, 10**8], []
    for activation, depth, order in ((SQUARE, 1, 1), (SQUARE, 2, 0), (SQUARE, 3, 0), ("tanh", 1, 1)):
        each = [an.certify_width(network(activation, m, depth), cube(1), derivatives=order) for m in widths]
        bounds = [own.bound for own in each]
        rows.append(
            [NAMES.get(activation, activation), depth, order, each[0].size, *bounds, slope(widths[1:], bounds[1:])]
        )
    header = ["activation", "depth", "derivatives", "output size", *(f"{m:,}" for m in widths), "last slope"]
    table("The bound on [-1, 1], by width:", header, rows)


if __name__ == "__main__":
    parts = {
        own.__name__: own for own in (refinement, rate, comparison, confident, extensions, one_input, posterior, speed)
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
