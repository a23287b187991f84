"""Which family suits a response."""

import numpy as np

from anchornet.families.base import Family


def for_bounds(y: np.ndarray) -> str | None:
    """The name of a family whose support ends where these numbers do, if they are never negative."""
    if y.min() < 0:
        return None
    if (y % 1 == 0).all() and y.min() == 0:
        return "negative_binomial"
    if y.min() == 0:
        return "tweedie"
    return "beta" if y.max() < 1 else "gamma"


def for_outliers(family: Family) -> str | None:
    """The name of a family for the same values that is moved less by far ones."""
    better: str | None
    if family.kind == "count":
        better = "negative_binomial"
    elif family.bounds[0] == 0 and (family.kind == "continuous" or family.bounds[1] == 1):
        better = "lognormal" if family.bounds[1] > 1 else None
    else:
        better = "student_t"
    return None if better == family.name else better


def for_support(family: Family, y: np.ndarray, *, censored: bool) -> str:
    """What to do about finite numbers, some of which the family does not take."""
    shares = y.min() >= 0 and y.max() <= 1 and (y % 1 != 0).any()
    if shares and family.needs_trials:
        return (
            "These look like shares. Give the number of successes, as in 'I(floor(share * trials + 0.5)) ~ ...', or "
            "try family='beta'."
        )
    if shares and family.bounds == (0, 1):
        return "Try family='zero_one_inflated_beta', or if they are shares of a count, 'binomial' with trials=."
    if censored and y.min() == 0 and family.bounds[0] == 0:
        return "An event at time 0 has no density. Give it a small time, such as half of the least step of the times."
    if y.min() < 0:
        return "Try family='normal', or mend that row."
    if (y % 1 == 0).all():
        return "Try family='poisson', or mend that row."
    return f"Try family='tweedie'{'' if y.min() == 0 else ' or ' + repr(for_bounds(y))}, or mend that row."
