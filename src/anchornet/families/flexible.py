"""A normal on a warp of y that is learnt from the table, for a response with skew, bounds or heaps."""

import copy
import math
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anchornet.errors import InputError, check_number
from anchornet.families import knots
from anchornet.families.base import RULED_OUT, Family, Parameter, Responses
from anchornet.families.noise import reshaped
from anchornet.families.numerics import (
    LOG_ROOT_TWO_PI,
    log_normal_cdf,
    log_normal_mass,
    moments,
    normal_cdf,
    normal_density,
    robust_moments,
)
from anchornet.families.real import Normal
from anchornet.families.warp import FAR, IDENTITY, Warp

GRID = (384, 48)  # locations and log scales


class Flexible(Family):
    """y = warp((u - middle) / width), where u is normal with the mean eta[0] and the log sd eta[1].

    `middle` and `width` are y's own, so u is y itself where y is normal. `natural` gives y's mean and sd.
    """

    name = "flexible"
    parameters = (Parameter("mean", role="location"), Parameter("scale", "log", role="scale"))
    capturable, warped = False, True
    warp, middle, width = IDENTITY, 0.0, 1.0

    def settings_from(self, responses: Responses) -> dict[str, Any]:
        middle, width = robust_moments(responses.y, responses.weight)
        return {"middle": middle, "width": width, **asdict(knots.learn(responses))}

    def rewarped(self, settings: dict[str, Any], weight: Tensor, eta: Tensor) -> dict[str, Any]:
        centre, sd = (own.numpy() for own in self._of_score(eta))
        return settings | {"scores": knots.matched(self.warp, weight.numpy(), centre, sd)}

    def configured(self, settings: dict[str, Any]) -> Family:
        names = [item.name for item in fields(Warp)]
        self._expect(settings, "middle", "width", *names, optional=["noise"])
        warp = Warp(**{name: settings[name] for name in names})
        if not warp.is_sound() or not isinstance(settings["middle"], float) or not math.isfinite(settings["middle"]):
            raise InputError("The settings of 'flexible' do not make a rising warp.")
        check_number("The width of 'flexible'", settings["width"], 0, 1e300)
        family = copy.copy(self)
        family.warp, family.middle, family.width = warp, settings["middle"], settings["width"]
        return reshaped(family, settings.get("noise"))

    @property
    def latent(self) -> Family:
        return Normal()

    @property
    def heaps(self) -> list[float]:
        return self.warp.heaps

    @property
    def reach(self) -> tuple[float, float]:
        (below, above), values = self.warp.closed, self.warp.values
        return values[0] if below else -math.inf, values[-1] if above else math.inf

    def from_latent(self, u: Tensor) -> Tensor:
        return self.warp.forward((u - self.middle) / self.width)

    def to_latent(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the most u that give y. They differ for a heap, and are NaN for a value that is ruled out."""
        found = self.warp.inverse(y)
        low, high = (torch.where(found.ruled_out, math.nan, end) for end in (found.low, found.high))
        return self.middle + self.width * low, self.middle + self.width * high

    def up_to(self, y: Tensor) -> Tensor:
        """The most u that gives y or less."""
        return self.middle + self.width * self.warp.inverse(y).high

    def rules_out(self, y: np.ndarray) -> np.ndarray:
        return self.warp.inverse(torch.tensor(y)).ruled_out.numpy()

    def start(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores are standard normal by construction, so only an offset moves the start."""
        shift, spread = moments(offset, weights)
        unit = math.hypot(self.width, spread) if np.ptp(offset) else self.width
        return np.array([self.middle - shift, math.log(unit)]), np.array([unit, 1.0])

    def log_prob(self, y: Tensor, eta: Tensor) -> Tensor:
        found, (centre, sd) = self.warp.inverse(y), self._of_score(eta)
        high = (found.high - centre) / sd
        stretch = torch.where(found.slope > 0, found.slope, 1.0).log()
        result = -LOG_ROOT_TWO_PI - sd.log() - stretch - 0.5 * high.square()
        if self.heaps:
            low = (torch.where(found.heaped, found.low, found.high - 1) - centre) / sd
            result = torch.where(found.heaped, log_normal_mass(low, high), result)
        return torch.where(found.ruled_out, RULED_OUT, result)

    def log_tail(self, y: Tensor, eta: Tensor, upper: bool) -> Tensor:
        edge, (centre, sd) = self.warp.inverse(y).high, self._of_score(eta)
        sign = -1.0 if upper else 1.0
        return torch.where(sign * edge <= -FAR, RULED_OUT, log_normal_cdf(sign * (edge - centre) / sd))

    def information(self, eta: Tensor) -> Tensor:
        """The normal's, less the variance of its score within each heap, which the heap hides."""
        centre, sd = (own[..., None] for own in self._of_score(eta))
        low, high = ((end.to(eta.device) - centre) / sd for end in self.warp.heap_scores)
        mass = log_normal_mass(low, high).exp()
        d0, d1, d2, d3 = (low**power * normal_density(low) - high**power * normal_density(high) for power in range(4))
        share = torch.where(mass > 1e-300, 1 / mass, 0.0)
        of_mean = 1 - (mass + d1 - d0 * d0 * share).sum(-1)
        of_both = -(d0 + d2 - d0 * d1 * share).sum(-1)
        of_scale = 2 - (2 * mass + d1 + d3 - d1 * d1 * share).sum(-1)
        per_unit = (-eta[..., 1]).exp()
        entries = [of_mean.clamp_min(0) * per_unit**2, of_both * per_unit, of_both * per_unit, of_scale.clamp_min(0)]
        return torch.stack(entries, -1).unflatten(-1, (2, 2))

    def absorb(self, eta: Tensor, variance: Tensor) -> Tensor | None:
        return self.latent.absorb(eta, variance)

    def natural(self, eta: Tensor) -> dict[str, Tensor]:
        return {"mean": self.mean(eta), "scale": self.variance(eta).sqrt()}

    def centre(self, eta: Tensor) -> Tensor:
        return self.from_latent(eta[..., 0])

    def mean(self, eta: Tensor) -> Tensor:
        return self.warp.mean(*self._of_score(eta))

    def rough_mean(self, eta: Tensor) -> Tensor:
        """Read off a grid over the range of eta."""
        if eta.numel() < 4 * math.prod(GRID):
            return self.mean(eta)
        least, most = eta.flatten(0, -2).aminmax(dim=0)
        axes = (torch.linspace(a, b, size, dtype=eta.dtype) for a, b, size in zip(least, most, GRID, strict=True))
        means = self.mean(torch.stack(torch.meshgrid(*axes, indexing="xy"), -1))
        places = 2 * (eta - least) / (most - least).clamp_min(1e-300) - 1
        found = torch.nn.functional.grid_sample(means[None, None], places.view(1, 1, -1, 2), align_corners=True)
        return found.view(eta.shape[:-1])

    def variance(self, eta: Tensor) -> Tensor:
        return self.warp.variance(*self._of_score(eta))

    def cdf(self, y: Tensor, eta: Tensor) -> Tensor:
        centre, sd = self._of_score(eta)
        return normal_cdf((self.warp.inverse(y).high - centre) / sd)

    def cdf_below(self, y: Tensor, eta: Tensor) -> Tensor:
        centre, sd = self._of_score(eta)
        return normal_cdf((self.warp.inverse(y).low - centre) / sd)

    def survival(self, y: Tensor, eta: Tensor) -> Tensor:
        centre, sd = self._of_score(eta)
        return normal_cdf((centre - self.warp.inverse(y).high) / sd)

    def quantile(self, q: Tensor, eta: Tensor) -> Tensor:
        return self.from_latent(self.latent.quantile(q, eta))

    def sample(self, eta: Tensor, generator: np.random.Generator) -> Tensor:
        return self.from_latent(self.latent.sample(eta, generator))

    def _of_score(self, eta: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the sd of the warp's score."""
        return (eta[..., 0] - self.middle) / self.width, eta[..., 1].exp() / self.width
