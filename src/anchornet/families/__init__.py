"""Likelihoods: the distribution of one row's response, given its parameters."""

from typing import Any

import numpy as np

from anchornet.errors import InputError, unknown
from anchornet.families.base import Family, Parameter
from anchornet.families.classes import Bernoulli, Categorical, Ordinal
from anchornet.families.counts import NegativeBinomial, Poisson
from anchornet.families.normal_mixture import NormalMixture
from anchornet.families.positive import Gamma, LogNormal, Weibull
from anchornet.families.proportions import Beta, Binomial
from anchornet.families.real import Normal, StudentT
from anchornet.families.tweedie import Tweedie
from anchornet.families.zeros import (
    HurdleNegativeBinomial,
    HurdlePoisson,
    ZeroInflatedNegativeBinomial,
    ZeroInflatedPoisson,
)

__all__ = ["FAMILIES", "Family", "Parameter", "resolve", "suggest"]

_BUILT_IN: tuple[type[Family], ...] = (
    Normal,
    StudentT,
    NormalMixture,
    LogNormal,
    Gamma,
    Weibull,
    Tweedie,
    Beta,
    Binomial,
    Poisson,
    NegativeBinomial,
    ZeroInflatedPoisson,
    ZeroInflatedNegativeBinomial,
    HurdlePoisson,
    HurdleNegativeBinomial,
    Bernoulli,
    Categorical,
    Ordinal,
)
FAMILIES: dict[str, type[Family]] = {family.name: family for family in _BUILT_IN}
_KINDS = ("continuous", "count", "mixed", "label", "ordinal")


def resolve(family: Any) -> Family:
    """The family for a name, a subclass of Family or an instance of one."""
    if isinstance(family, str):
        if family not in FAMILIES:
            raise unknown("family", family, FAMILIES)
        return FAMILIES[family]()
    if isinstance(family, type) and issubclass(family, Family):
        family = family()
    if not isinstance(family, Family):
        raise InputError(f"family must be a name or an anchornet.Family, not {family!r}.")
    title, name, parameters = type(family).__name__, getattr(family, "name", None), getattr(family, "parameters", ())
    if not isinstance(name, str) or not name:
        raise InputError(f"The family {title} needs a `name`.")
    if FAMILIES.get(name, type(family)) is not type(family):
        raise InputError(f"The family {title} needs a `name` of its own: {name!r} is built in.")
    listed = isinstance(parameters, tuple | list) and all(isinstance(item, Parameter) for item in parameters)
    if not listed or not parameters or len({item.name for item in parameters}) < len(parameters):
        raise InputError(f"The family {title} needs `parameters`, a tuple of anchornet.Parameter with distinct names.")
    if family.kind not in _KINDS:
        raise unknown("kind of family", family.kind, _KINDS)
    return family


def suggest(y: np.ndarray) -> str | None:
    """The name of a family that suits these numbers better than the normal, if they are 0/1, scores or counts."""
    values, counts = np.unique(y[np.isfinite(y)], return_counts=True)
    if len(values) < 2:
        return None
    if len(values) == 2 and (counts.sum() >= 10 or values.tolist() == [0, 1]):
        return "bernoulli"
    whole = values[0] >= 0 and bool((values == np.floor(values)).all())
    # Counts start at zero and thin out; a score's top values are about as common as the others.
    thinning = whole and values[0] == 0 and counts[-1] < 0.02 * counts.sum()
    if len(values) <= 10 and counts.sum() >= 5 * len(values) and not thinning:
        return "ordinal"
    # Whole numbers far from zero, such as prices or years, are served well by the normal.
    if whole and values[0] <= 1 and np.median(np.repeat(values, counts)) <= 30:
        return "negative_binomial"
    return None
