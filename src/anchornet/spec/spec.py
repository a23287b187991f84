"""The spec: every choice of the user's that decides a fit, so that it can be made again on other rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import pandas as pd

from anchornet.errors import InputError, check_whole, unknown
from anchornet.families import Family
from anchornet.spec.formula import parse
from anchornet.spec.options import Options
from anchornet.spec.units import Units
from anchornet.theory.networks import Network

COMPONENTS = ("additive", "multiplicative", "modulated")

OUTCOME_ROLES = ("weights", "offset", "trials", "event", "censored", "upper", "entry")
WEIGHT_TYPES = ("auto", "frequency", "sampling")


@dataclass(frozen=True)
class Spec:
    """In a finished fit "." is spelt out, and the family, the classes and the weights' type are settled."""

    formula: str
    family: Family | None  # None is "auto"
    method: Options
    network: Network | None = None
    group: str | Sequence[str] | None = None
    weights: str | None = None
    offset: str | None = None
    trials: str | None = None
    event: str | None = None
    censored: str | None = None
    varying: Sequence[str] = ()
    constant: Sequence[str] = ()
    components: Sequence[str] | None = None  # None is "auto"
    classes: Sequence[Any] | None = None
    seed: int = 0
    weight_type: str = "auto"
    picked: bool = False  # whether the rows, and not the user, chose a family for its numbers
    time: str | None = None
    upper: str | None = None
    entry: str | None = None
    monotone: Mapping[str, int] | None = None
    units: Units | None = None  # that the fit found, and holds out whole
    found_group: bool = False  # whether it found its group too, whose names are then as private as any level's
    without_networks: bool = False  # whether it found nothing for them to learn, and so fitted only the references
    formulas: Mapping[str, str] | None = None  # by parameter, the first one's first. `formula` then has all their terms
    causes: Sequence[Any] | None = None  # as the outcome's, once they are settled

    def __post_init__(self) -> None:
        parse(self.formula)
        check_whole("seed", self.seed, 0, 2**62)
        object.__setattr__(self, "seed", int(self.seed))
        if self.weight_type not in WEIGHT_TYPES:
            raise unknown("weight_type", self.weight_type, WEIGHT_TYPES)
        if not isinstance(self.group, str | None):
            object.__setattr__(self, "group", factor_names(self.group) or None)
        for role in ("time", *OUTCOME_ROLES):
            if not isinstance(getattr(self, role), str | None):
                raise InputError(f"{role}= takes the name of a column, not a {type(getattr(self, role)).__name__}.")
        for name in ("varying", "constant", "components", "classes"):
            value = getattr(self, name)
            if value is None and name in ("components", "classes"):
                continue
            value = tuple(value) if hasattr(value, "__iter__") and not isinstance(value, str) else (value,)
            if name != "classes" and not all(isinstance(item, str) for item in value):
                raise InputError(f"{name}= takes a list of names, not {getattr(self, name)!r}.")
            object.__setattr__(self, name, value if name == "classes" else tuple(dict.fromkeys(value)))
        for name in self.components or ():
            if name not in COMPONENTS:
                raise unknown("component", name, COMPONENTS)
            if name != "additive" and self.group is None:
                raise InputError(f"The {name} component exists only where references differ, so it needs group=.")
        if self.event and self.censored:
            raise InputError("Give event= or censored=, not both.")
        object.__setattr__(self, "monotone", _directions(self.monotone))
        if not isinstance(self.network, Network | None):
            raise InputError(f"network= takes an an.Network, not a {type(self.network).__name__}.")

    @property
    def group_names(self) -> Sequence[str]:
        return factor_names(self.group)

    @property
    def parameters(self) -> set[str]:
        """Those of the family that it names."""
        return {*self.constant, *(name for name in self.formulas or () if not name.startswith("slope_"))}

    @property
    def censors(self) -> bool:
        """Whether some rows may show their y only in part."""
        return bool(self.event or self.censored or self.upper or self.entry)


def factor_names(value: Any) -> tuple[str, ...]:
    """Of `group=`. A column of labels is not a list of names, though it may hold text."""
    if isinstance(value, str | None):
        return () if value is None else (value,)
    if not isinstance(value, list | tuple | pd.Index) or not all(isinstance(item, str) for item in value):
        raise InputError(f"group= takes the name of a column or a list of names, not this {type(value).__name__}.")
    return tuple(dict.fromkeys(value))


def _directions(value: Any) -> dict[str, int] | None:
    """Of `monotone=`. A 0 means no constraint, as it does in the boosting libraries."""
    if value is None:
        return None
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise InputError(f"monotone= takes columns with their directions, such as {{'price': -1}}, not {value!r:.60}.")
    for name, direction in value.items():
        if not isinstance(direction, Real) or isinstance(direction, bool) or direction not in (-1, 0, 1):
            raise InputError(f"In monotone=, {name!r} needs 1 (never falls) or -1 (never rises), not {direction!r}.")
    return {name: int(direction) for name, direction in value.items() if direction} or None
