"""Fixed functions of single numeric inputs, which a network would need many rows to learn for itself."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import special
from torch import Tensor

from anchornet.data.disclosure import with_outer_ends
from anchornet.features.rows import Rows

RAMPS = 8  # of one input, between its quantiles (Gorishniy et al. 2022)
MOST_RAMPS = 256  # over all inputs, beyond which they cost more time than the rest of the network
SKEWED = 0.95  # an input's correlation with its normal scores, below which a few rows take up most of its range
SCORED_VALUES = 10  # fewer are easy to tell apart, and a score would only bend the gaps between them
LEVELS = (np.arange(200) + 0.5) / 200  # of the quantiles from which a score is learnt
CENTRES = (0.0, 0.25, 0.5, 0.75, 1.0)  # the quantiles at which a score may be steepest
WIDTHS = (0.03, 0.1, 0.3, 1.0)  # in sds, of its steep part. The least keeps a heap from becoming a jump


@dataclass(frozen=True, eq=False)
class Bends:
    """A score, asinh((x - centre) / width) standardised, makes a skewed input nearly normal.

    A ramp rises from 0 to 1 between two quantiles of an input, less its mean. A few of them make a step.
    """

    scored: list[int]  # the input of each score
    scores: Tensor  # (4, scores): centre, width, mean and sd
    ramped: list[int]
    ramps: Tensor  # (3, ramps): start, length and mean

    @classmethod
    def learn(cls, rows: Rows, numeric: list[int]) -> "Bends":
        x, weight = rows.x.double().numpy(), rows.weight.numpy()
        count = min(RAMPS, MOST_RAMPS // max(len(numeric), 1))
        scores: dict[int, list[float]] = {}
        ramps: list[tuple[int, list[float]]] = []
        for index in numeric:
            quantiles = np.quantile(with_outer_ends(x[:, index]), LEVELS, weights=weight, method="inverted_cdf")
            values = len(np.unique(quantiles))
            if values < 3:  # any function of two values is a straight line
                continue
            if values >= SCORED_VALUES and (score := _score(quantiles)):
                scores[index] = score
            ramps += [(index, ramp) for ramp in _ramps(quantiles, count)]
        return cls(
            scored=list(scores),
            scores=torch.tensor(list(scores.values()), dtype=torch.float32).view(-1, 4).T.contiguous(),
            ramped=[index for index, _ in ramps],
            ramps=torch.tensor([ramp for _, ramp in ramps], dtype=torch.float32).view(-1, 3).T.contiguous(),
        )

    @cached_property
    def _placed(self) -> dict[tuple[torch.device, torch.dtype], tuple[Tensor, ...]]:
        """Copied to each device once, so that a captured step makes no transfer."""
        return {}

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_placed"}

    def forward(self, x: Tensor) -> list[Tensor]:
        """The scores and the ramps, each (..., rows, its count)."""
        key = (x.device, x.dtype)
        if key not in self._placed:
            columns = (torch.tensor(own, dtype=torch.long, device=x.device) for own in (self.scored, self.ramped))
            self._placed[key] = (*columns, *self.scores.to(x), *self.ramps.to(x))
        scored, ramped, centre, width, mean, sd, start, length, middle = self._placed[key]
        scores = (((x.index_select(-1, scored) - centre) / width).asinh() - mean) / sd
        return [scores, ((x.index_select(-1, ramped) - start) / length).clamp(0, 1) - middle]

    def straightened(self, x: Tensor) -> Tensor:
        """With each skewed input's score in its place."""
        return x.index_copy(-1, torch.tensor(self.scored, dtype=torch.long), self.forward(x)[0])


def _score(quantiles: np.ndarray) -> list[float] | None:
    """The one that is most nearly normal, if the input is skewed."""
    _, position, counts = np.unique(quantiles, return_inverse=True, return_counts=True)
    normal = special.ndtri((counts.cumsum() - counts / 2) / len(quantiles))[position]
    if np.corrcoef(quantiles, normal)[0, 1] >= SKEWED:
        return None
    centres, widths = np.array(list(itertools.product(np.quantile(quantiles, CENTRES), WIDTHS))).T
    values = np.arcsinh((quantiles - centres[:, None]) / widths[:, None])
    best = np.corrcoef(normal, values)[0, 1:].argmax()
    return [centres[best], widths[best], values[best].mean(), values[best].std()]


def _ramps(quantiles: np.ndarray, count: int) -> list[list[float]]:
    if count < 2:
        return []
    knots = np.unique(np.quantile(quantiles, np.linspace(0, 1, count + 1), method="nearest"))
    spans = zip(knots, np.diff(knots), strict=False)
    return [[start, length, ((quantiles - start) / length).clip(0, 1).mean()] for start, length in spans]
