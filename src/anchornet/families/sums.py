"""Sums of masses, as compiled loops. Import it where it is needed, since numba is slow to load."""

import numpy as np

from anchornet.compiled import compiler

NEGLIGIBLE = 1e-17  # of a sum


@compiler()
def beta_binomial_sums(last: np.ndarray, trials: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The masses from 0 to `last`, over the mass at `last`."""
    sums = np.zeros(len(last))
    for at in range(len(last)):
        count, term = last[at], 1.0
        # With a under 1 the masses rise again towards 0.
        while count >= 0 and (term > NEGLIGIBLE * sums[at] or a[at] < 1):
            sums[at] += term
            term *= count * (trials[at] - count + b[at]) / ((trials[at] - count + 1) * (count - 1 + a[at]))
            count -= 1
    return sums
