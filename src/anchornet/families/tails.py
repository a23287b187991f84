"""For a family whose cdf is a sum: only its smaller tail is summed, so that both keep their digits."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class ByOuterTail(ABC):
    @abstractmethod
    def _outer_tail(self, y: Tensor, eta: Tensor) -> tuple[Tensor, Tensor]:
        """The probability beyond y on the side away from the mean, and whether that is the upper side."""

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        tail, upper = self._outer_tail(y, eta)
        return torch.where(upper, 1 - tail, tail)

    def survival(self, y: Tensor, eta: Tensor) -> Tensor:
        tail, upper = self._outer_tail(y, eta)
        return torch.where(upper, tail, 1 - tail)
