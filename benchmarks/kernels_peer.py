"""neural-tangents' side of benchmarks/kernels.py, run by the Python of its own environment.

Reads a job from the JSON file named first, and writes its times and a corner of each kernel to the .npz named second.
"""

import json
import sys
import time
import types
import warnings
from pathlib import Path

import jax
import numpy as np

# The archived package imports these for features that its kernels do not use.
for name in ("tensorflow", "tf2jax", "neural_tangents.experimental"):
    sys.modules[name] = types.ModuleType(name)
warnings.filterwarnings("ignore", "Numerical Activation Layer")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")

from neural_tangents import stax  # noqa: E402

ACTIVATIONS = {
    "relu": stax.Relu,
    "gelu": stax.Gelu,
    "erf": stax.Erf,
    "tanh": lambda: stax.ElementwiseNumerical(jax.numpy.tanh, deg=25, df=lambda z: 1 - jax.numpy.tanh(z) ** 2),
}


def main():
    job = json.loads(Path(sys.argv[1]).read_text())
    net, corner = job["network"], job["corner"]
    layers = []
    for _ in range(net["depth"]):
        layers += [stax.Dense(1, net["weight_var"] ** 0.5, net["bias_var"] ** 0.5), ACTIVATIONS[net["activation"]]()]
    layers.append(stax.Dense(1, net["output_weight_var"] ** 0.5, net["output_bias_var"] ** 0.5))
    kernel = jax.jit(stax.serial(*layers)[2], static_argnames="get")
    x1, x2 = jax.numpy.array(job["x1"]), jax.numpy.array(job["x2"])
    times = []
    for _ in range(1 + job["repeats"]):
        wall, cpu = time.perf_counter(), time.process_time()
        result = jax.block_until_ready(kernel(x1, x2, get=("nngp", "ntk")))
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
        values = np.array([part[:corner, :corner] for part in result])
        del result
    np.savez(sys.argv[2], times=np.min(times[1:], 0), values=values)


if __name__ == "__main__":
    main()
