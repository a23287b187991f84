"""Ways to fit the anchored model, all with the contract of `Method`."""

from typing import Any

from anchornet.errors import InputError, unknown
from anchornet.spec.spec import Spec
from anchornet.training.methods.bayes import HMC, SVI
from anchornet.training.methods.erm import ERM
from anchornet.training.methods.latent import NNGP, NTK, Linear, Spline
from anchornet.training.methods.method import Method

__all__ = [
    "ERM",
    "HMC",
    "METHODS",
    "NNGP",
    "NTK",
    "SVI",
    "Linear",
    "Method",
    "Spline",
    "method_of",
    "resolve",
]

METHODS: dict[str, type[Method]] = {method.name: method for method in (ERM, SVI, HMC, NNGP, NTK, Linear, Spline)}


def resolve(method: Any, effort: str = "normal") -> Method:
    if isinstance(method, str):
        if method not in METHODS:
            raise unknown("method", method, METHODS)
        method = METHODS[method]()
    if not isinstance(method, Method):
        raise InputError(f"method must be a name or options such as an.ERM(members=16), not {method!r}.")
    return method if effort == "normal" else method.with_effort(effort)


def method_of(spec: Spec) -> Method:
    """The one that fits."""
    assert isinstance(spec.method, Method)
    return Linear() if spec.without_networks else spec.method
