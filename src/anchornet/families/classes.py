"""Families for labels and ordered scores, which arrive as codes 0, 1, ..."""

import copy
import math
from typing import Any, Self

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from anchornet.errors import InputError, check_whole
from anchornet.families.base import Family, Parameter, Responses

MAX_CLASSES = 1000


def _pick(table: Tensor, codes: Tensor) -> Tensor:
    """table[..., code] for each code, with broadcasting."""
    table, index = torch.broadcast_tensors(table, codes.long()[..., None])
    return table.gather(-1, index[..., :1]).squeeze(-1)


class Classes(Family):
    kind = "label"
    support = "labels"
    classes = 2

    def valid(self, y: np.ndarray) -> np.ndarray:
        return super().valid(y) & (y < self.classes)

    def mean(self, eta: Tensor) -> Tensor:
        """The mean code."""
        return self.probabilities(eta) @ torch.arange(self.classes, dtype=eta.dtype, device=eta.device)

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        return _pick(pad(self.probabilities(eta).cumsum(-1), (1, 0)), (y.floor() + 1).clamp(0, self.classes))

    def quantile(self, q: Tensor, eta: Tensor) -> Tensor:
        return (self.probabilities(eta).cumsum(-1)[..., :-1] < q[..., None]).sum(-1).to(eta.dtype)

    def log_tail(self, y: Tensor, eta: Tensor, upper: bool) -> Tensor:
        raise InputError(f"The family {self.name!r} is for labels, which have no order and cannot be censored.")


class Bernoulli(Classes):
    name = "bernoulli"
    support = "two labels, or 0 and 1"
    parameters = (Parameter("probability", "logit", role="share"),)

    def settings_from(self, responses: Responses) -> dict[str, Any]:
        if responses.classes > 2:
            raise InputError(f"The family 'bernoulli' takes two labels, not {responses.classes:,}. Use 'categorical'.")
        return {}

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        return logsigmoid((2 * y - 1) * eta.squeeze(-1))

    def information(self, eta: Tensor) -> Tensor:
        return (eta.sigmoid() * (-eta).sigmoid())[..., None]

    def probabilities(self, eta: Tensor) -> Tensor:
        return torch.cat([-eta, eta], -1).sigmoid()


class ManyClasses(Classes):
    """A family whose parameters follow from the number of classes."""

    def settings_from(self, responses: Responses) -> dict[str, Any]:
        return {"classes": responses.classes or int(responses.y.max()) + 1}

    def configured(self, settings: dict[str, Any]) -> Self:
        self._expect(settings, "classes")
        check_whole(f"The number of classes for {self.name!r}", settings["classes"], 2, MAX_CLASSES)
        family = copy.copy(self)
        family.classes = settings["classes"]
        return family

    def _shares(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each class's share, with half a row added so that none is zero."""
        counts = np.bincount(y.astype(np.int64), weights / weights.mean(), self.classes) + 0.5
        return counts / counts.sum()


class Categorical(ManyClasses):
    """logit_k is the log odds of class k against class 0."""

    name = "categorical"

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        return tuple(Parameter(f"logit_{index}", role="share") for index in range(1, self.classes))

    @property
    def leading(self) -> int:
        return self.classes - 1

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shares = self._shares(y, weights)
        origin = np.log(shares[1:] / shares[0])
        origin[0] -= np.average(offset, weights=weights)
        return origin, np.ones(self.leading)

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        return _pick(pad(eta, (1, 0)).log_softmax(-1), y)

    def information(self, eta: Tensor) -> Tensor:
        shares = self.probabilities(eta)[..., 1:]
        return torch.diag_embed(shares) - shares[..., None] * shares[..., None, :]

    def probabilities(self, eta: Tensor) -> Tensor:
        return pad(eta, (1, 0)).softmax(-1)


class Ordinal(ManyClasses):
    """P(Y <= k) = sigmoid(cutpoint k - location). The first cutpoint is 0, and gap_k is from the kth to the next."""

    name = "ordinal"
    kind = "ordinal"
    support = "ordered scores or labels"

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        gaps = (Parameter(f"gap_{index}", "log", shared=True, role="shape") for index in range(1, self.classes - 1))
        return (Parameter("location", role="location"), *gaps)

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cutpoints = special.logit(self._shares(y, weights).cumsum()[:-1])
        origin = np.append(-cutpoints[0] - np.average(offset, weights=weights), np.log(np.diff(cutpoints)))
        return origin, np.ones(len(origin))

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        return _pick(self._log_masses(eta), y)

    def log_tail(self, y: Tensor, eta: Tensor, upper: bool) -> Tensor:
        margins = self._margins(eta)
        tails = logsigmoid(-margins if upper else margins)
        return _pick(pad(tails, (0, 1), value=-math.inf if upper else 0.0), y)

    def probabilities(self, eta: Tensor) -> Tensor:
        return self._log_masses(eta).exp()

    def _margins(self, eta: Tensor) -> Tensor:
        return pad(eta[..., 1:].exp().cumsum(-1), (1, 0)) - eta[..., :1]

    def _log_masses(self, eta: Tensor) -> Tensor:
        """A difference of two sigmoids as a product, which does not cancel in the tails."""
        margins, widths = self._margins(eta), (-(-eta[..., 1:].exp()).expm1()).log()
        return pad(logsigmoid(margins), (0, 1)) + pad(logsigmoid(-margins), (1, 0)) + pad(widths, (1, 1))
