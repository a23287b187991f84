"""The spread s between the groups, by empirical Bayes."""

import torch
from torch import Tensor

from anchornet.model.problem import Problem
from anchornet.training.references.statistics import by_factor

NO_FREEDOM = 1e-14  # stands for a count of zero, where the data say nothing and the squares are zero too
LONGEST = 20.0  # times MacKay's step
# Of a count's log dispersion. Rows without overdispersion bound that only from above, so its spread would run away.
OF_DISPERSION = 1.5


def largest(problem: Problem) -> Tensor:
    """The most that s may be, for each entry of z."""
    return torch.where(problem.spreads & (problem.family.kind == "count"), OF_DISPERSION, torch.inf)


def determined(factors: list[range], variance: Tensor, prior_variance: Tensor, counted: Tensor | float = 1.0) -> Tensor:
    """For each factor, how many of its references with these posterior variances the data decide, and not the prior."""
    return by_factor(factors, (1 - variance / prior_variance) * counted).clamp_min(0)


def mackay(squares: Tensor, freedom: Tensor) -> Tensor:
    """The next s^2, from the references' sum of squares and how many of them are `determined`.

    Its fixed point is that of expectation maximisation, which it reaches in far fewer steps (MacKay 1992).
    """
    return squares / freedom.clamp_min(NO_FREEDOM)


def hastened(factors: list[range], shares: Tensor, old: Tensor, new: Tensor) -> Tensor:
    """Fisher's scoring step for s^2, from MacKay's. `shares` are how far the data decide each reference.

    Where every group says little, as two labels do, MacKay's step is short by about that share.
    """
    longer = by_factor(factors, shares) / by_factor(factors, shares.square()).clamp_min(NO_FREEDOM)
    return (old + longer.clamp(1, LONGEST) * (new - old)).maximum(new.minimum(old / 4))
