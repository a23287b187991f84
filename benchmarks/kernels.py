"""Both kernels at depth 3 in float64, between two sets of rows with 32 inputs, beside neural-tangents.

python -m venv /tmp/nt-venv
/tmp/nt-venv/bin/pip install --no-deps -r benchmarks/requirements-neural-tangents.txt
python benchmarks/kernels.py --peer /tmp/nt-venv/bin/python
"""

import argparse
import json
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from anchornet.kernels import both
from anchornet.theory.networks import Network

ACTIVATIONS = ("relu", "gelu", "erf", "tanh")
PEER_TANH_ROWS = 256
CORNER = 4
REPEATS = 3


def timed(task):
    """The least wall and CPU seconds, after one call that may compile."""
    times = []
    for _ in range(1 + REPEATS):
        wall, cpu = time.perf_counter(), time.process_time()
        task()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return np.min(times[1:], 0)


def write_only(rows):
    threads = torch.get_num_threads()
    results = [np.empty((rows, rows)) for _ in range(2)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda part: part.fill(1.0), [part for r in results for part in np.array_split(r, threads)]))


def peer(python, net, x1, x2):
    job = {"network": net.to_json(), "x1": x1.tolist(), "x2": x2.tolist(), "corner": CORNER, "repeats": REPEATS}
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "job.json"), Path(folder, "result.npz")
        source.write_text(json.dumps(job))
        subprocess.run([python, Path(__file__).with_name("kernels_peer.py"), source, target], check=True)
        with np.load(target) as result:
            return result["times"], result["values"]


def quadrature(net, x, y):
    """Both kernels of two rows, by Gauss-Legendre in polar coordinates, in sectors that end where relu has a kink."""
    nodes, weights = np.polynomial.legendre.leggauss(120)
    radius = 5 * (1 + nodes)
    q1, q2, k = (net.weight_var * a @ b / len(x) + net.bias_var for a, b in ((x, x), (y, y), (x, y)))

    def moments(q1, q2, k):
        between = np.arccos(np.clip(k / np.sqrt(q1 * q2), -1, 1))
        edges = np.array([0, between, np.pi, np.pi + between, 2 * np.pi])
        half = np.diff(edges)[:, None] / 2
        angle = (edges[:-1, None] + half * (1 + nodes)).ravel()
        mass = np.outer((half * weights).ravel(), 5 * weights * radius * np.exp(-(radius**2) / 2)) / (2 * np.pi)
        sines = [q1**0.5 * np.sin(angle), q2**0.5 * np.sin(angle - between)]
        z = torch.tensor(np.multiply.outer(sines, radius), requires_grad=True)
        value = net.phi.function(z)
        (slope,) = torch.autograd.grad(value.sum(), z)
        return [(part.detach().numpy().prod(0) * mass).sum() for part in (value, slope)]

    tangent = k
    hidden = [(net.weight_var, net.bias_var)] * (net.depth - 1)
    for weight, bias in [*hidden, (net.output_weight_var, net.output_bias_var)]:
        value, slope = moments(q1, q2, k)
        q1, q2 = (weight * moments(q, q, q)[0] + bias for q in (q1, q2))
        k = weight * value + bias
        tangent = k + weight * slope * tangent
    return k, tangent


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", required=True, help="a Python that has neural-tangents")
    parser.add_argument("--rows", type=int, default=4096)
    args = parser.parse_args()
    x1, x2 = np.random.default_rng(0).normal(size=(2, args.rows, 32))
    print(f"{args.rows:,} x {args.rows:,} entries, {torch.get_num_threads()} threads. Wall (CPU) ns an entry.\n")
    print("| activation | anchornet | neural-tangents | speed-up | only writing | error | its error |")
    print("|---|---|---|---|---|---|---|")
    for activation in ACTIVATIONS:
        net = Network(depth=3, activation=activation, weight_var=1.5, bias_var=0.1)
        rows = min(args.rows, PEER_TANH_ROWS) if activation == "tanh" else args.rows
        seconds, their_values = peer(args.peer, net, x1[:rows], x2[:rows])
        theirs = seconds / rows**2 * 1e9
        ours = timed(partial(both, net, x1, x2)) / args.rows**2 * 1e9
        floor = timed(partial(write_only, args.rows)) / args.rows**2 * 1e9
        exact = np.moveaxis([[quadrature(net, x, y) for y in x2[:CORNER]] for x in x1[:CORNER]], -1, 0)
        our_values = np.array([part[:CORNER, :CORNER] for part in both(net, x1, x2)])
        cells = [f"{wall:,.1f} ({cpu:,.1f})" for wall, cpu in (ours, theirs)]
        cells += ["{:,.1f}x ({:,.1f}x)".format(*theirs / ours), "{:.1f} ({:.1f})".format(*floor)]
        cells += [f"{abs(values - exact).max():.0e}" for values in (our_values, their_values)]
        print(f"| {activation} | {' | '.join(cells)} |", flush=True)
    print(
        f"\nErrors are the largest against quadrature, over {CORNER} x {CORNER} entries of both kernels. For tanh, "
        f"neural-tangents uses its 25-point rule, on at most {PEER_TANH_ROWS} x {PEER_TANH_ROWS} entries."
    )


if __name__ == "__main__":
    main()
