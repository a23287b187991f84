"""The likelihood of a row whose y is known only to lie in an interval, or that is in the table only by outliving
its entry. The same steps serve a family at some parameters, and a whole predictive distribution.
"""

from collections.abc import Callable

import torch
from torch import Tensor

Tail = Callable[[Tensor, bool], Tensor]  # log P(Y > y) if true, else log P(Y <= y)


def windowed(
    plain: Tensor, tail: Tail, y: Tensor, censored: Tensor | None, upper: Tensor | None, entry: Tensor | None
) -> Tensor:
    """`plain` is the log likelihood without those two. Where a row has neither, `upper` is y and `entry` is -inf."""
    if upper is not None and (within := upper > y).any():
        plain = torch.where(within, _log_mass(tail, y, upper), plain)
    if entry is None or not (delayed := entry.isfinite()).any():
        return plain
    entry = torch.where(delayed, entry, y)
    if censored is not None and (left := delayed & (censored == -1)).any():
        plain = torch.where(left, _log_mass(tail, entry, y), plain)
    return plain - torch.where(delayed, tail(entry, True), 0.0)


def _log_mass(tail: Tail, low: Tensor, high: Tensor) -> Tensor:
    """log P(low < Y <= high), as a difference of the two smaller tails, which keep their precision."""
    up_to_high, above_low = tail(high, False), tail(low, True)
    from_below = up_to_high < above_low
    whole = torch.where(from_below, up_to_high, above_low)
    outside = torch.where(from_below, tail(low, False), tail(high, True))
    gap = torch.where(whole.isfinite(), outside - whole, -1.0)
    return whole + (-gap.clamp_max(-1e-300).expm1()).log()
