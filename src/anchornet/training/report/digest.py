"""One digest of a whole table, by which it is known again even if it was rounded, or a good part of it was dropped."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import special
from torch import Tensor

from anchornet.data.overlap import UNLIKELY
from anchornet.features.rows import Rows
from anchornet.runtime import lottery

WAVES, ROWS_A_WAVE = 64, 10  # at most; and the rows for each, so that the digest cannot tell whether one row is in
FEWEST_WAVES = 8  # independent ones. Fewer could be matched by a stratified split
BLOCKS = 200  # that the waves read
CHUNK = 2**14


@dataclass(frozen=True, eq=False)
class Digest:
    """The means of some fixed waves of x and y. Independent rows cannot come closer to them than chance allows."""

    rows: int
    centre: float  # of y
    scale: float
    means: Tensor

    def __post_init__(self) -> None:
        sized = self.rows > 0 and self.means.ndim == 1 and 0 < len(self.means) <= WAVES
        if not (sized and 0 < self.scale < math.inf and math.isfinite(self.centre) and self.means.isfinite().all()):
            raise ValueError("its digest makes no sense")

    @classmethod
    def of(cls, rows: Rows) -> "Digest":
        assert rows.y is not None
        centre, count = float(rows.y.mean()), min(WAVES, max(len(rows) // ROWS_A_WAVE, FEWEST_WAVES))
        bare = cls(len(rows), centre, float((rows.y - centre).abs().mean()) or 1.0, torch.zeros(count))
        return cls(bare.rows, centre, bare.scale, bare._moments(rows)[0])

    def matches(self, rows: Rows) -> bool:
        means, covariance = self._moments(rows)
        if len(rows) == self.rows and torch.allclose(means, self.means.double(), rtol=0, atol=1e-6):
            return True
        variances, axes = torch.linalg.eigh(covariance * (1 / len(rows) + 1 / self.rows))
        kept = variances > 1e-4 * variances[-1]
        if (free := int(kept.sum())) < FEWEST_WAVES or len(rows) < 2 * free:
            return False
        squares = ((means - self.means) @ axes[:, kept]).square() / variances[kept]
        return bool(special.chdtr(free, float(squares.sum())) < UNLIKELY)

    def _moments(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Over a typical row's x, and over its y, each wave's phase moves by about two radians."""
        inputs = min(rows.x.shape[1], BLOCKS)
        uniform = torch.from_numpy(lottery(np.arange((inputs + 2) * len(self.means)), 0)).view(inputs + 2, -1)
        phases, slopes = 2 * np.pi * uniform[0], torch.special.ndtri(uniform[1:])
        total, squares = torch.zeros((), dtype=torch.float64), torch.zeros((), dtype=torch.float64)
        for chunk in rows.chunks(CHUNK):
            assert chunk.y is not None
            y, x = (chunk.y[:, None] - self.centre) / self.scale, chunk.x[:, :inputs].double() / max(inputs, 1) ** 0.5
            waves = (2 * torch.cat([y, x], 1).asinh() @ slopes + phases).cos()
            total, squares = total + waves.sum(0), squares + waves.T @ waves
        means = total / len(rows)
        return means, squares / len(rows) - means.outer(means)
