"""The spread s between the groups, by empirical Bayes."""

from torch import Tensor

NO_FREEDOM = 1e-14  # stands for a count of zero, where the data say nothing and the squares are zero too


def determined(variance: Tensor, prior_variance: Tensor) -> Tensor:
    """How far the data, and not the prior, decide a reference with this posterior variance: from 0 to 1."""
    return (1 - variance / prior_variance).clamp_min(0)


def mackay(squares: Tensor, freedom: Tensor) -> Tensor:
    """The next s^2, from the references' sum of squares and the sum of how far each is `determined`.

    Its fixed point is that of expectation maximisation, which it reaches in far fewer steps (MacKay 1992).
    """
    return squares / freedom.clamp_min(NO_FREEDOM)
