"""How the members of an ensemble are combined."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from anchornet.model.latent import LatentGaussian
from anchornet.model.predictors.neural.networks import Networks


@dataclass(frozen=True, eq=False)
class Calibration:
    shares: Tensor  # (members,): each member's weight in the mixture
    gates: Tensor  # (3, q): a factor on each component
    shifts: Tensor  # (members, q): added to z
    disagreement: Tensor  # (q, q): multiplies each member's difference from the mixture's mean
    noise: Tensor | None = None  # (q,): a further variance of z, which only fits saved in format 1 have

    def networks(self, trained: Networks) -> Networks:
        """The same weights, gated and shifted."""
        offsets = trained.offsets.clone()
        offsets[:, 0] += self.shifts
        return replace(trained, gates=trained.gates * self.gates.to(trained.gates), offsets=offsets)

    def latent(self, mean: Tensor, loading: Tensor | None) -> LatentGaussian:
        """From the moments of those networks."""
        centre = (self.shares[:, None, None] * mean).sum(0)
        mean = centre + (mean - centre) @ self.disagreement
        return LatentGaussian(
            self.shares, mean, None if self.noise is None else torch.diag(self.noise)[None, None], loading
        )
