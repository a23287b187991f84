"""A mixture of three normals, for a response with several modes or a skew."""

import copy
import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from anchornet.errors import check_number
from anchornet.families.base import Family, Parameter, Responses
from anchornet.families.numerics import (
    LOG_ROOT_TWO_PI,
    hermite,
    in_front,
    log_normal_cdf,
    moments,
    normal_cdf,
    on_host,
    quantiles,
)

BLOCKS = [1, 3, 2, 2]  # of the parameters: the location, the log scales, the shifts and the logits


class NormalMixture(Family):
    """Component 1 is at `location`; component k is `shift_k` from it, and has log odds `logit_k` against it.

    Each variance is (resolution / 2)**2 + exp(2 * eta), so that no component can collapse onto tied values: the
    density times the resolution, summed over the grid of values, stays below 1.015.
    """

    name = "normal_mixture"
    parameters = (
        Parameter("location", role="location"),
        *(Parameter(f"scale_{k}", "log", role="scale") for k in (1, 2, 3)),
        *(Parameter(f"shift_{k}", role="shape") for k in (2, 3)),
        *(Parameter(f"logit_{k}", role="share") for k in (2, 3)),
    )
    swaps_roles = True
    resolution = 0.0

    def settings_from(self, responses: Responses) -> dict[str, Any]:
        gaps = np.diff(np.unique(responses.y))  # The median, since one stray value would set the smallest.
        return {"resolution": float(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else 0.0}

    def configured(self, settings: dict[str, Any]) -> Self:
        self._expect(settings, "resolution")
        check_number("The resolution of 'normal_mixture'", settings["resolution"], 0, 1e150, closed=True)
        family = copy.copy(self)
        family.resolution = float(settings["resolution"])
        return family

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        deviation = moments(y - offset, weights)[1]
        low, median, high = quantiles(y - offset, weights, [1 / 6, 1 / 2, 5 / 6])
        shifts = min(low - median, -deviation / 4), max(high - median, deviation / 4)
        origin = np.array([median, *(math.log(deviation * share) for share in (0.4, 0.6, 0.8)), *shifts, 0.0, 0.0])
        return origin, np.array([deviation, 1.0, 1.0, 1.0, deviation, deviation, 1.0, 1.0])

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        log_shares, z, scales = self._standardised(y, eta)
        return torch.addcmul(log_shares - scales.log(), z, z, value=-0.5).logsumexp(-1) - LOG_ROOT_TWO_PI

    def normals(self, eta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each component's share, mean and sd: (3, ...). With the components first, each step takes whole vectors."""
        location, log_scales, shifts, logits = eta.movedim(-1, 0).contiguous().split(BLOCKS)
        zero = torch.zeros_like(location)
        return torch.cat([zero, logits]).softmax(0), location + torch.cat([zero, shifts]), self._scales(log_scales)

    def log_tail(self, y: Tensor, eta: Tensor, upper: bool) -> Tensor:
        log_shares, z, _ = self._standardised(y, eta)
        return (log_shares + log_normal_cdf(-z if upper else z)).logsumexp(-1)

    def outcomes(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        log_shares, shifts, scales = (part.movedim(-1, 0) for part in self._components(eta))
        z, weights = (in_front(part, shifts) for part in hermite(16))
        return (eta[..., 0] + shifts + scales * z).flatten(0, 1), (weights * log_shares.exp()).flatten(0, 1)

    def absorb(self, eta: Tensor, variance: Tensor) -> Tensor | None:
        log_scales = 0.5 * ((2 * eta[..., 1:4]).exp() + variance[..., None]).log()
        eta = eta.expand(*log_scales.shape[:-1], -1)
        return torch.cat([eta[..., :1], log_scales, eta[..., 4:]], -1)

    def natural(self, eta: Tensor) -> dict[str, Tensor]:
        scales = self._components(eta)[2]
        return super().natural(eta) | {f"scale_{k + 1}": scales[..., k] for k in range(3)}

    def mean(self, eta: Tensor) -> Tensor:
        log_shares, shifts, _ = self._components(eta)
        return eta[..., 0] + (log_shares.exp() * shifts).sum(-1)

    def variance(self, eta: Tensor) -> Tensor:
        log_shares, shifts, scales = self._components(eta)
        centred = shifts - (log_shares.exp() * shifts).sum(-1, keepdim=True)
        return (log_shares.exp() * (centred.square() + scales.square())).sum(-1)

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        log_shares, z, _ = self._standardised(y, eta)
        return (log_shares.exp() * normal_cdf(z)).sum(-1)

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        log_shares, shifts, scales = self._components(eta)
        chosen = on_host(generator.gumbel, log_shares).argmax(-1, keepdim=True)
        return eta[..., 0] + on_host(generator.normal, shifts.gather(-1, chosen), scales.gather(-1, chosen))[..., 0]

    def _components(self, eta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(log shares, shifts, scales), each (..., rows, 3)."""
        _, log_scales, shifts, logits = eta.split(BLOCKS, -1)
        return pad(logits, (1, 0)).log_softmax(-1), pad(shifts, (1, 0)), self._scales(log_scales)

    def _scales(self, log_scales: Tensor) -> Tensor:
        return ((2 * log_scales).exp() + (self.resolution / 2) ** 2).sqrt()

    def _standardised(self, y: Tensor, eta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        log_shares, shifts, scales = self._components(eta)
        return log_shares, ((y - eta[..., 0])[..., None] - shifts) / scales, scales
