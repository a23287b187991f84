"""What `Fit.predict` returns."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from anchornet import display
from anchornet.errors import InputError, check_number, check_whole, warn
from anchornet.families import Family
from anchornet.families.causes import Causes
from anchornet.model.distribution import arguments
from anchornet.model.distribution.arguments import Seen
from anchornet.model.distribution.marginals import Marginals
from anchornet.model.distribution.mixture import Mixture
from anchornet.model.distribution.quadrature import CELLS, blocks, chunks
from anchornet.runtime import seed_or_fresh
from anchornet.threads import side_by_side, single_thread

MAX_SAMPLES = 10**9
SHOWN_ROWS = 5


class Strangeness(NamedTuple):
    extrapolating: np.ndarray
    novelty: np.ndarray
    reason: np.ndarray

    @classmethod
    def none(cls, rows: int) -> "Strangeness":
        return cls(np.zeros(rows, dtype=bool), np.zeros(rows), np.full(rows, None))


class Predictive(display.Shown):
    """A distribution of the response for each row, as `Fit.predict` returns it.

    The uncertainty of each row's parameters is integrated out. Summaries are NumPy arrays in the response's units. They
    are deterministic, and a row's do not depend on the other rows. `p[rows]` picks rows by position or mask.

    Example:
        >>> p = fit.predict(new)
        >>> len(p[:5])
        5
    """

    def __init__(
        self,
        family: Family,
        marginals: Marginals,
        *,
        trials: Tensor | None = None,
        classes: list | None = None,
        index: pd.Index | None = None,
        floor: float | None = None,
        steady: bool = False,
    ) -> None:
        """Only a model from a file of format 2 has a `floor`, at which its quantiles stop.

        A `steady` mean takes a rule that does not change with the location, so that it has no steps however small.
        """
        self.family, self.marginals = family, marginals
        self._strangeness: Strangeness | Callable[[], Strangeness] = partial(Strangeness.none, len(self))
        self.trials, self.classes, self.floor, self.steady = trials, classes, floor, steady
        self.follow_up: float | None = None  # the longest in training, where a `Fit` made it
        self.index = pd.RangeIndex(len(self)) if index is None else index
        if classes is None and family.kind in ("label", "ordinal"):
            self.classes = list(range(family.probabilities(marginals.mean[:1, :0]).shape[-1]))

    @property
    def extrapolating(self) -> np.ndarray:
        """(rows,), true for a row that is unlike the training rows."""
        return self._flags.extrapolating

    @property
    def novelty(self) -> np.ndarray:
        """(rows,), from 0 to 1: the estimated share of the training table that is less strange than the row."""
        return self._flags.novelty

    @property
    def novelty_reason(self) -> np.ndarray:
        """(rows,), the column in which each row is strangest. It is None where no column is to blame."""
        return self._flags.reason

    def flag(self, strangeness: Callable[[], Strangeness]) -> None:
        self._strangeness = strangeness

    @property
    def _flags(self) -> Strangeness:
        if callable(found := self._strangeness):
            self._strangeness = found = found()
        return found

    def __getstate__(self) -> dict[str, Any]:
        """Without the model."""
        return vars(self) | {"_strangeness": self._flags}

    def __len__(self) -> int:
        return self.marginals.mean.shape[1]

    def __getitem__(self, key: Any) -> "Predictive":
        """Some rows, by position: an integer, a slice, a list or a mask."""
        rows = np.arange(len(self))[key].flatten()
        found = Predictive(
            self.family,
            self.marginals.rows(rows),
            trials=None if self.trials is None else self.trials[rows],
            classes=self.classes,
            index=self.index[rows],
            floor=self.floor,
            steady=self.steady,
        )
        found.follow_up = self.follow_up
        found.flag(lambda: Strangeness(*(own[rows] for own in self._flags)))
        return found

    def _sections(self) -> list[display.Section]:
        head = f"Predictive: {self.family.name}, {len(self):,} rows, {int(self.extrapolating.sum()):,} extrapolating"
        if not len(self):
            return [head]
        ends = "lower and upper bound a 90% interval. " if self.classes is None else ""
        return [head, display.cells(self[:SHOWN_ROWS].to_frame()), f"{ends}to_frame() gives every row."]

    def mean(self) -> np.ndarray:
        """Each row's mean, (rows,). Labels have none, unless they are two numbers. With causes or cures it is NaN."""
        if self.classes is None:
            return self._map(Mixture.mean, steady=self.steady)
        return self._table() @ self._scores("mean")

    def std(self) -> np.ndarray:
        """Each row's standard deviation, (rows,), noise included."""
        if self.classes is None:
            return self._map(Mixture.std)
        scores, table = self._scores("standard deviation"), self._table()
        return np.sqrt((table * (scores - (table @ scores)[:, None]) ** 2).sum(1))

    def quantile(self, q: Any) -> np.ndarray:
        """The smallest y with cdf(y) >= q.

        Args:
            q: one level, or a NumPy array with one for each row. For several levels in every row, use `quantiles`.

        Returns:
            (rows,). For ordered text labels, labels.

        Example:
            >>> medians = p.quantile(0.5)
        """
        return self._quantiles(arguments.row_levels(q, len(self))[:, None])[:, 0]

    def quantiles(self, levels: Any) -> np.ndarray:
        """Several quantiles of every row.

        Args:
            levels: each between 0 and 1.

        Returns:
            (rows, levels).

        Example:
            >>> p.quantiles([0.1, 0.5, 0.9]).shape
            (40, 3)
        """
        grid = arguments.levels(np.ravel(levels), np.size(levels))
        return self._quantiles(np.broadcast_to(grid, (len(self), len(grid))))

    def interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """An interval for each row's response, with equal tails. It is an estimate unless the fit is conformal.

        Args:
            level: the chance that it holds the response; for counts and scores, the least chance.

        Returns:
            lower and upper, each (rows,).

        Example:
            >>> lower, upper = p.interval(0.8)
        """
        lower, upper = self._quantiles(self._tails(level)).T
        return lower, upper

    def cdf(self, y: Any) -> np.ndarray:
        """The probability that the response is at most y.

        Args:
            y: one value, or one for each row.

        Returns:
            (rows,).

        Example:
            >>> below_zero = p.cdf(0)
        """
        self._need_order("cdf")
        if self.classes is not None and self.is_numeric:
            values = arguments.numbers("y", y, len(self))
            codes = np.searchsorted(self._scores("cdf"), values, side="right") - 1
            return self._cdf(np.where(np.isnan(values), np.nan, codes))
        return self._cdf(self._response(y))

    def survival(self, times: Any, *, entry: Any = None) -> np.ndarray:
        """The probability that the response exceeds each time.

        Args:
            times: in the response's units.
            entry: a time that the row is known to have outlived: one, or one for each row.

        Returns:
            (rows, times).

        Example:
            >>> p.survival([1, 2]).shape
            (40, 2)
        """
        self._need_order("survival")
        grid = np.asarray(times, dtype=object).ravel() if self.classes else arguments.grid("times", times)
        if self.classes is not None:
            found = np.array([1 - self.cdf(time) for time in grid]).reshape(len(grid), len(self)).T
        else:
            found = self._map(Mixture.survival, np.broadcast_to(grid, (len(self), len(grid))), shape=grid.shape)
        if entry is None:
            return found
        starts = np.nan_to_num(self._response(entry), nan=-np.inf)
        return (found / self._map(Mixture.survival, starts[:, None], shape=(1,))).clip(max=1)

    def incidence(self, times: Any, *, cause: Any, entry: Any = None) -> np.ndarray:
        """With several causes: the probability of an event of one cause by each time. With `survival`, they sum to 1.

        Args:
            times: in the response's units.
            cause: one of the values of `event`.
            entry: as in `survival`.

        Returns:
            (rows, times).

        Example:
            >>> lives = an.fit("z ~ x", data.assign(end=data.index % 3), event="end", method="linear")
            >>> lives.predict(new).incidence([1, 2], cause=2).shape
            (40, 2)
        """
        code, grid = np.full(len(self), arguments.cause_code(cause, self.family)), arguments.grid("times", times)
        if self.follow_up is not None and grid.max(initial=0) > self.follow_up:
            warn(
                f"No row was followed beyond {self.follow_up:g}, so an incidence at {grid.max():g} is a guess. "
                "Check the unit of the times, or ask about an earlier one."
            )
        found = self._map(Mixture.incidence, np.broadcast_to(grid, (len(self), len(grid))), code, shape=grid.shape)
        if entry is None:
            return found
        starts = np.nan_to_num(self._response(entry), nan=0.0).clip(0)[:, None]
        before = self._map(Mixture.incidence, starts, code, shape=(1,))
        return ((found - before) / self._map(Mixture.survival, starts, shape=(1,))).clip(0, 1)

    def log_cause(self, y: np.ndarray, cause: np.ndarray) -> np.ndarray:
        return self._map(Mixture.log_cause, y, cause)

    def log_prob(
        self, y: Any, event: Any = None, *, censored: Any = None, upper: Any = None, entry: Any = None
    ) -> np.ndarray:
        """The log density or mass at y; for a censored row, the log probability of its range.

        Args:
            y: one value, or one for each row.
            event, censored, upper, entry: the values of those roles of `fit`.

        Returns:
            (rows,), in nats. It is -inf outside the support, and NaN where y is missing.

        Example:
            >>> nll = -p.log_prob(new["y"]).mean()
        """
        seen, cause = self._seen(y, event, censored, upper, entry)
        exact = True if seen.censored is None else seen.censored == 0
        impossible = self.family.rules_out(seen.y) & ~np.isnan(seen.y) & exact
        found = np.where(impossible, -np.inf, self._map(Mixture.log_likelihood, *seen))
        return found if cause is None else found + self.log_cause(np.where(np.isfinite(found), seen.y, 1.0), cause)

    def log_likelihood(
        self, y: Tensor, censored: Tensor | None = None, *, upper: Tensor | None = None, entry: Tensor | None = None
    ) -> Tensor:
        """log_prob for the fields of a `Rows`. It is finite for any `valid` y."""
        return torch.from_numpy(self._map(Mixture.log_likelihood, *Seen.of(y, censored, upper, entry)))

    def crps(self, y: Any) -> np.ndarray:
        """The continuous ranked probability score, which judges the whole distribution. Lower is better.

        Args:
            y: one value, or one for each row. Ordered text labels count as 0, 1, ...

        Returns:
            (rows,), in the response's units.

        Example:
            >>> score = p.crps(new["y"]).mean()
        """
        self._need_order("CRPS")
        if self.classes is None:
            values = self._response(y)
            finite = np.isfinite(values)
            return np.where(finite, self._map(Mixture.crps, np.where(finite, values, 0.0)), np.abs(values))
        scores = self.class_scores
        values = arguments.numbers("y", y, len(self)) if self.is_numeric else self._response(y)
        cdf, gaps = self._table().cumsum(1)[:, :-1], np.diff(scores)
        above = np.clip((scores[1:] - values[:, None]) / gaps, 0, 1)
        return (cdf**2 + above * (1 - 2 * cdf)) @ gaps + np.abs(values - values.clip(scores[0], scores[-1]))

    def pit(
        self, y: Any, event: Any = None, *, censored: Any = None, upper: Any = None, entry: Any = None, seed: int = 0
    ) -> np.ndarray:
        """Where y falls in its distribution: cdf(y), drawn at random within a jump or a censored range.

        Args:
            y, event, censored, upper, entry: as in `log_prob`.
            seed: of those draws.

        Returns:
            (rows,), uniform between 0 and 1 if the fit is calibrated.

        Example:
            >>> ranks = p.pit(new["y"])
        """
        return self.ranks(self._seen(y, event, censored, upper, entry)[0], seed)

    def ranks(self, seen: Seen, seed: int) -> np.ndarray:
        low, high = self.rank_range(seen)
        return low + _generator(seed, 1).random(len(self)) * (high - low)

    def rank_range(self, seen: Seen) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that each row's PIT can be."""
        y, sides, upper, entry = seen
        low = high = self._cdf(y)
        if self.family.kind not in ("continuous", "mixed"):
            low = self._cdf(y, Mixture.cdf_below)
        elif (heaped := np.isin(y, self.family.heaps)).any():
            low = high.copy()
            low[heaped] = self[heaped]._cdf(y[heaped], Mixture.cdf_below)  # noqa: SLF001
        if sides is not None:
            low = np.select([sides > 0, sides < 0], [high, 0.0], low)
            high = np.where(sides == 1, 1.0, high if upper is None else self._cdf(upper))
        if entry is None:
            return low, high
        before = self._cdf(entry).clip(max=1 - 1e-15)
        return (low - before).clip(0) / (1 - before), (high - before).clip(0) / (1 - before)

    def sample(self, draws: int, seed: int | None = None) -> np.ndarray:
        """Draws that are independent across rows. For a total, use `Fit.sample`.

        Args:
            draws: how many.
            seed: of the draws. With None, every call draws afresh.

        Returns:
            (draws, rows).

        Example:
            >>> p.sample(100).shape
            (100, 40)
        """
        check_whole("draws", draws, 1, max(1, MAX_SAMPLES // max(len(self), 1)))
        generator, marginals = _generator(seed_or_fresh(seed), 0), self.marginals
        members, count, size = marginals.mean.shape
        result, shares = np.empty(count * draws), marginals.weights.numpy()
        step = max(1, CELLS // (size * max(size, members)))
        with single_thread():
            for first in range(0, len(result), step):
                rows = np.arange(first, min(first + step, len(result))) // draws
                part, within = marginals.rows(slice(rows[0], rows[-1] + 1)), rows - rows[0]
                member = generator.choice(members, len(rows), p=shares / shares.sum())
                eta = part.mean[member, within]
                if part.covariance is not None:
                    root = part.root().expand(*part.mean.shape, size)[member, within]
                    eta = eta + (root * torch.from_numpy(generator.standard_normal((len(rows), 1, size)))).sum(-1)
                result[first : first + step] = self._family(rows).sample(eta, generator).numpy()
        table = result.reshape(count, draws).T
        return table if self.classes is None else self._labels(table)

    def probabilities(self) -> pd.DataFrame:
        """For labels and ordinal scores, a DataFrame of probabilities (rows, classes)."""
        if self.classes is None:
            raise InputError(f"The family {self.family.name!r} has no classes. Use cdf(y), log_prob(y) or interval().")
        return pd.DataFrame(self._table(), index=self.index, columns=self.classes)

    def label_sets(self, level: float = 0.9) -> pd.DataFrame:
        """The fewest classes that together have some probability; for a conformal fit, sets with proved coverage.

        Args:
            level: that probability.

        Returns:
            A DataFrame of truth values (rows, classes).

        Example:
            >>> sets = an.fit("kind ~ y + x", data, method="linear").predict(new).label_sets(0.8)
        """
        check_number("level", level, 0, 1)
        table = self.probabilities()
        order = np.argsort(-table.to_numpy(), kind="stable")
        ranked = np.take_along_axis(table.to_numpy(), order, 1)
        needed = np.take_along_axis(ranked.cumsum(1) - ranked < level, order.argsort(), 1)
        return pd.DataFrame(needed, table.index, table.columns)

    def to_frame(self, level: float = 0.9) -> pd.DataFrame:
        """The predictions as a table, under the rows' own index.

        Args:
            level: of the interval.

        Returns:
            A DataFrame of mean, sd, lower and upper; for classes, of the likeliest label and each p_CLASS. Numeric
            scores get both.

        Example:
            >>> table = new.join(p.to_frame(0.95))
        """
        tails, names = self._tails(level), pd.Index(np.array(["mean", "sd", "lower", "upper"], dtype=object))
        if self.classes is None:
            frame = pd.DataFrame(self._map(self._summary, tails, shape=(4,)), index=self.index, columns=names)
            return frame.assign(mean=self.mean()) if self.steady else frame
        table, columns = self._table(), {}
        if self.is_numeric:
            columns = dict(zip(names, (self.mean(), self.std(), *self.interval(level)), strict=True))
        columns["label"] = self._labels(table.argmax(1))
        columns |= {f"p_{label}": column for label, column in zip(self.classes, table.T, strict=True)}
        return pd.DataFrame(columns, index=self.index)

    @property
    def class_scores(self) -> np.ndarray:
        """The classes where they are increasing numbers, and else 0, 1, ..."""
        return self._scores("scores") if self.is_numeric else np.arange(len(self.classes or ()), dtype=float)

    def _family(self, rows: np.ndarray) -> Family:
        return self.family.given(None if self.trials is None else self.trials[rows])

    def _map(
        self, summary: Callable[..., np.ndarray], *values: Any, shape: tuple[int, ...] = (), steady: bool = False
    ) -> np.ndarray:
        result = np.empty((len(self), *shape))

        def fill(block: slice) -> None:
            for rows, weights, eta in chunks(self.family, self.marginals, self.trials, block, steady=steady):
                mixture = Mixture.of(self._family(rows).plain, weights, eta)
                result[rows] = summary(mixture, *(None if value is None else value[rows] for value in values))

        with single_thread(), torch.no_grad(), np.errstate(over="ignore", invalid="ignore"):
            side_by_side(fill, blocks(self.marginals))
        return result

    def _table(self) -> np.ndarray:
        return self._map(Mixture.probabilities, shape=(len(self.classes or ()),))

    def _tails(self, level: float) -> np.ndarray:
        check_number("level", level, 0, 1)
        return np.broadcast_to([(1 - level) / 2, (1 + level) / 2], (len(self), 2))

    def _quantiles(self, levels: np.ndarray) -> np.ndarray:
        self._need_order("quantiles")
        if self.classes is None:
            return self._map(self._floored, levels, shape=levels.shape[1:])
        return self._labels((self._table().cumsum(1)[:, None, :-1] < levels[..., None]).sum(-1))

    def _floored(self, mixture: Mixture, levels: np.ndarray) -> np.ndarray:
        """A row whose mean is below the floor is a sign that there is none, so it is left as it is."""
        found = mixture.quantiles(levels)
        if self.floor is None:
            return found
        return np.where(mixture.mean()[:, None] > self.floor, found.clip(min=self.floor), found)

    def _summary(self, mixture: Mixture, tails: np.ndarray) -> np.ndarray:
        return np.column_stack([mixture.mean(), mixture.std(), self._floored(mixture, tails)])

    def _cdf(self, values: np.ndarray, cdf: Callable[..., np.ndarray] = Mixture.cdf) -> np.ndarray:
        finite = np.isfinite(values)
        return np.where(finite, self._map(cdf, np.where(finite, values, 0.0)), values.clip(0, 1))

    def _response(self, y: Any) -> np.ndarray:
        if self.classes is None:
            return arguments.numbers("y", y, len(self))
        return arguments.class_codes(y, self.classes, len(self))

    def _seen(self, y: Any, event: Any, *window: Any) -> tuple[Seen, np.ndarray | None]:
        """With each row's cause, where there are several."""
        cause = None
        if event is not None and isinstance(self.family, Causes) and len(self.family.causes) > 1:
            event, cause = arguments.events(event, self.family.causes, len(self))
        return arguments.seen(self._response(y), event, *window), cause

    def _labels(self, codes: np.ndarray) -> np.ndarray:
        return pd.Series(self.classes).to_numpy()[codes.astype(np.int64)]

    @property
    def is_numeric(self) -> bool:
        """Whether the classes are increasing numbers, so that arithmetic on them means something."""
        classes = self.classes or []
        plain = not any(isinstance(label, str | bool) for label in classes)
        return (
            (self.family.kind == "ordinal" or self.family.name == "bernoulli") and plain and classes == sorted(classes)
        )

    def _scores(self, what: str) -> np.ndarray:
        if not self.is_numeric:
            raise self._labels_lack(what)
        return np.array(self.classes, dtype=np.float64)

    def _need_order(self, what: str) -> None:
        if self.family.kind == "label" and not self.is_numeric:
            raise self._labels_lack(what)

    def _labels_lack(self, what: str) -> InputError:
        return InputError(f"Labels have no {what}. Use probabilities(), or to_frame() for the likeliest label.")


def _generator(seed: int, purpose: int) -> np.random.Generator:
    """A stream of its own, since simulated data often come from default_rng with the same seed."""
    check_whole("seed", seed, 0, 2**63 - 1)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, 0)))
