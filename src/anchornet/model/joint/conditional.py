"""One response's distribution once the others are known."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import special

from anchornet.errors import check_whole
from anchornet.model.distribution import arguments
from anchornet.model.distribution.mixture import Mixture
from anchornet.model.distribution.predictive import MAX_SAMPLES, Predictive
from anchornet.model.joint.copula import FARTHEST
from anchornet.runtime import seed_or_fresh

HALVINGS = 45  # of the range of normal scores, which leave 5e-13 of it
NODES = np.linspace(-5, 5, 201)  # normal scores, over which moments and the CRPS are summed
SUMMED = 300  # counts, up to which those are summed exactly


class Conditional(Predictive):
    """The margin with its normal score no longer standard, but a mixture of normals."""

    normals: np.ndarray  # (3, rows, parts): their shares, means and sds
    order: list[int]  # of the classes along that score

    @classmethod
    def of(cls, margin: Predictive, normals: np.ndarray, order: list[int]) -> "Conditional":
        found = cls.__new__(cls)
        vars(found).update(vars(margin), normals=normals, order=order or list(range(len(margin.classes or ()))))
        return found

    def __getitem__(self, key: Any) -> "Conditional":
        return self.of(super().__getitem__(key), self.normals[:, np.arange(len(self))[key].flatten()], self.order)

    def mean(self) -> np.ndarray:
        return super().mean() if self.classes else np.einsum("nk,nk->n", *self._outcomes())

    def std(self) -> np.ndarray:
        if self.classes:
            return super().std()
        shares, values = self._outcomes()
        return np.sqrt((shares * (values - (shares * values).sum(1, keepdims=True)) ** 2).sum(1))

    def crps(self, y: Any) -> np.ndarray:
        if self.classes:
            return super().crps(y)
        shares, values = self._outcomes()
        misses = values - self._response(y)[:, None]
        return 2 * (shares * misses * ((misses > 0) - shares.cumsum(1) + shares / 2)).sum(1)

    def survival(self, times: Any, *, entry: Any = None) -> np.ndarray:
        grid = np.asarray(times, dtype=object).ravel()
        found = np.array([1 - self.cdf(time) for time in grid]).reshape(len(grid), len(self)).T
        return found if entry is None else (found / (1 - np.nan_to_num(self.cdf(entry)))[:, None]).clip(max=1)

    def log_prob(
        self, y: Any, event: Any = None, *, censored: Any = None, upper: Any = None, entry: Any = None
    ) -> np.ndarray:
        seen = arguments.seen(self._response(y), event, censored, upper, entry)
        if self.family.kind == "label":
            chances = self._table()[np.arange(len(self)), np.nan_to_num(seen.y).astype(int)]
            return np.where(np.isnan(seen.y), np.nan, np.log(chances.clip(1e-300)))
        (low, high), (shares, means, sds) = self.rank_range(seen), self.normals
        z = special.ndtri(super()._cdf(seen.y).clip(FARTHEST, 1 - FARTHEST))[:, None]
        gain = special.logsumexp((z**2 - ((z - means) / sds) ** 2) / 2, 1, shares / sds)
        lasted = 0.0 if seen.entry is None else np.log1p(-self._cdf(seen.entry))
        density = super().log_prob(y) + gain - lasted
        return np.where(high > low, np.log((high - low).clip(1e-300)), density)

    def sample(self, draws: int, seed: int | None = None) -> np.ndarray:
        check_whole("draws", draws, 1, max(1, MAX_SAMPLES // max(len(self), 1)))
        random, (shares, means, sds) = np.random.default_rng([seed_or_fresh(seed), 2]), self.normals
        rows, edges = np.arange(len(self))[:, None], shares.cumsum(1)[:, :-1].copy()
        part = torch.searchsorted(torch.from_numpy(edges), torch.from_numpy(random.random((len(self), draws)))).numpy()
        return self._at_scores(random.normal(means[rows, part], sds[rows, part])).T

    def to_frame(self, level: float = 0.9) -> pd.DataFrame:
        if self.classes:
            return super().to_frame(level)
        lower, upper = self.interval(level)
        return pd.DataFrame({"mean": self.mean(), "sd": self.std(), "lower": lower, "upper": upper}, self.index)

    def _below(self, z: np.ndarray) -> np.ndarray:
        """The chance that the score is at most each of (rows, any number)."""
        parts = zip(*self.normals.transpose(0, 2, 1)[..., None], strict=True)
        return np.sum([share * special.ndtr((z - mean) / sd) for share, mean, sd in parts], 0).clip(0, 1)

    def _cdf(self, values: np.ndarray, cdf: Callable[..., np.ndarray] = Mixture.cdf) -> np.ndarray:
        return self._below(special.ndtri(super()._cdf(values, cdf))[:, None])[:, 0]

    def _edges(self) -> np.ndarray:
        """The scores between the classes."""
        return special.ndtri(super()._table()[:, self.order].cumsum(1)[:, :-1].clip(0, 1))

    def _table(self) -> np.ndarray:
        return np.diff(self._below(self._edges()), prepend=0, append=1)[:, np.argsort(self.order)].clip(0)

    def _quantiles(self, levels: np.ndarray) -> np.ndarray:
        if self.classes:
            return super()._quantiles(levels)
        z, step = np.zeros(levels.shape), -special.ndtri(FARTHEST) / 2
        for halving in range(HALVINGS):
            z += np.where(self._below(z) < levels, step, -step) / 2**halving
        return self._at_scores(z)

    def _at_scores(self, z: np.ndarray) -> np.ndarray:
        if self.classes:
            return self._labels(np.array(self.order)[(self._edges()[:, None] < z[..., None]).sum(-1)])
        return super()._quantiles(special.ndtr(z).clip(1e-12, 1 - 1e-12))

    def _outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """Shares, and rising values that stand for the distribution: each (rows, any number)."""
        shares, means, sds = self.normals
        centre = (shares * means).sum(1, keepdims=True)
        # Close about the centre, and far enough apart at the ends to reach a stray row's scores.
        spread = np.sqrt((shares * (sds**2 + (means - centre) ** 2)).sum(1, keepdims=True))
        z = centre + spread * NODES + (1 - spread).clip(0) * NODES**5 / NODES[-1] ** 4
        if self.family.kind == "count" and (top := self._at_scores(z[:, -1:]).max(initial=0)) <= SUMMED:
            counts = np.arange(top + 1)
            edges = special.ndtri(1 - super().survival(counts[:-1]))
            return np.diff(self._below(edges), prepend=0, append=1), np.broadcast_to(counts, (len(self), len(counts)))
        return np.diff(self._below((z[:, 1:] + z[:, :-1]) / 2), prepend=0, append=1), self._at_scores(z)
