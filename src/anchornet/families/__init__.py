"""Likelihoods: the distribution of one row's response, given its parameters."""

from typing import Any

from anchornet.errors import InputError, unknown
from anchornet.families.amounts import HurdleGamma, HurdleLogNormal
from anchornet.families.base import Family, Parameter
from anchornet.families.beta_binomial import BetaBinomial
from anchornet.families.causes import CompetingRisks, Cure
from anchornet.families.classes import Bernoulli, Categorical, Ordinal
from anchornet.families.counts import NegativeBinomial, Poisson
from anchornet.families.flexible import Flexible
from anchornet.families.inflated_beta import ZeroOneInflatedBeta
from anchornet.families.normal_mixture import NormalMixture
from anchornet.families.positive import Gamma, LogNormal, Weibull
from anchornet.families.proportions import Beta, Binomial
from anchornet.families.real import Normal, SqrtNormal, StudentT
from anchornet.families.tweedie import Tweedie
from anchornet.families.zeros import (
    HurdleNegativeBinomial,
    HurdlePoisson,
    ZeroInflatedNegativeBinomial,
    ZeroInflatedPoisson,
)

__all__ = ["FAMILIES", "NAMED", "Family", "Parameter", "resolve"]

_BUILT_IN: tuple[type[Family], ...] = (
    Normal,
    StudentT,
    NormalMixture,
    LogNormal,
    Gamma,
    Weibull,
    Tweedie,
    HurdleGamma,
    HurdleLogNormal,
    Beta,
    ZeroOneInflatedBeta,
    Binomial,
    BetaBinomial,
    Poisson,
    NegativeBinomial,
    ZeroInflatedPoisson,
    ZeroInflatedNegativeBinomial,
    HurdlePoisson,
    HurdleNegativeBinomial,
    Bernoulli,
    Categorical,
    Ordinal,
    Flexible,
    SqrtNormal,
)
FAMILIES: dict[str, type[Family]] = {family.name: family for family in _BUILT_IN}
NAMED = FAMILIES | {own.name: own for own in (Cure, CompetingRisks)}  # with those that are only for censored rows
_KINDS = ("continuous", "count", "mixed", "label", "ordinal")


def resolve(family: Any) -> Family:
    """The family for a name, a subclass of Family or an instance of one."""
    if isinstance(family, str):
        if family not in NAMED:
            raise unknown("family", family, NAMED)
        return NAMED[family]()
    if isinstance(family, type) and issubclass(family, Family):
        family = family()
    if not isinstance(family, Family):
        raise InputError(f"family must be a name or an anchornet.Family, not {family!r}.")
    title, name, parameters = type(family).__name__, getattr(family, "name", None), getattr(family, "parameters", ())
    if not isinstance(name, str) or not name:
        raise InputError(f"The family {title} needs a `name`.")
    if NAMED.get(name, type(family)) is not type(family):
        raise InputError(f"The family {title} needs a `name` of its own: {name!r} is built in.")
    listed = isinstance(parameters, tuple | list) and all(isinstance(item, Parameter) for item in parameters)
    if not listed or not parameters or len({item.name for item in parameters}) < len(parameters):
        raise InputError(f"The family {title} needs `parameters`, a tuple of anchornet.Parameter with distinct names.")
    if family.kind not in _KINDS:
        raise unknown("kind of family", family.kind, _KINDS)
    return family
