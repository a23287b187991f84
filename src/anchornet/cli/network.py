"""The flags that describe a network."""

import argparse
from typing import TYPE_CHECKING, Any

from anchornet.errors import InputError

if TYPE_CHECKING:
    from anchornet.theory.networks import Network

_VARIANCES = {
    "weight_var": "of hidden weights, times the number of their inputs (default 1)",
    "bias_var": "of hidden biases (default 0.1)",
    "output_weight_var": "of output weights, times the width (default 1)",
    "output_bias_var": "of the output bias (default 0)",
}


def add_network_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("network")
    group.add_argument("--width", metavar="M[,M...]", help="neurons in each hidden layer: one number, or one a layer")
    group.add_argument("--depth", type=int, metavar="L", help="number of hidden layers")
    group.add_argument(
        "--activation",
        metavar="NAME",
        help="gelu (default), relu, leaky_relu, tanh, erf, sigmoid, softplus or silu; or the coefficients of a "
        "polynomial from the constant term up, such as 0,0,1 for z^2",
    )
    for name, meaning in _VARIANCES.items():
        group.add_argument(f"--{name.replace('_', '-')}", type=float, metavar="V", help=f"prior variance {meaning}")
    group.add_argument("--parametrization", choices=("ntk", "mean_field"), help="scaling with width (default ntk)")


def network_from(args: argparse.Namespace) -> "Network | None":
    """The network that the flags describe, or None if there were none."""
    names = ("width", "depth", "activation", *_VARIANCES, "parametrization")
    given: dict[str, Any] = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    if not given:
        return None
    from anchornet.theory.networks import Network, Polynomial

    if "width" in given:
        widths = [int(value) if value.is_integer() else value for value in numbers("--width", given["width"])]
        given["width"] = widths if len(widths) > 1 else widths[0]
    if "activation" in given and not given["activation"][:1].isalpha():
        given["activation"] = Polynomial(numbers("--activation", given["activation"]))
    return Network(**given)


def numbers(flag: str, text: str) -> list[float]:
    try:
        return [float(item) for item in text.split(",")]
    except ValueError:
        raise InputError(f"{flag} takes numbers separated by commas, not {text!r}.") from None
