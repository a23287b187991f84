"""What `JointFit.predict` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor

from anchornet import display
from anchornet.data.io.files import as_frame
from anchornet.data.readings import Reading, conform
from anchornet.errors import InputError, check_whole, unknown
from anchornet.model.distribution.arguments import Seen
from anchornet.model.distribution.predictive import MAX_SAMPLES, SHOWN_ROWS, Predictive
from anchornet.model.joint import copula
from anchornet.model.joint.conditional import Conditional
from anchornet.model.joint.copula import Copula, Scores
from anchornet.model.latent import symmetric_root
from anchornet.runtime import derive_seed, seed_or_fresh
from anchornet.spec.outcome import Outcome, refuse
from anchornet.threads import single_thread

FEWEST_DRAWS = 100  # of each margin, whose ranks then stand for its normal scores


@dataclass(frozen=True, repr=False, eq=False)
class JointPredictive(display.Shown):
    """The joint distribution of several responses for each row, as `JointFit.predict` returns it.

    `p[name]` is one response's `Predictive`, and `p[rows]` picks rows by position or mask.

    Example:
        >>> joint.predict(new)["z"].mean().shape
        (40,)
    """

    _margins: Sequence[Predictive]
    _outcomes: Sequence[Outcome]
    _readings: dict[str, Reading]
    _copula: Copula
    _angles: Tensor  # of each row

    @property
    def responses(self) -> list[str]:
        """Their names, in the order of every array."""
        return [own.name for own in self._outcomes]

    def __len__(self) -> int:
        return len(self._angles)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._margins[self._position(key)]
        rows = np.arange(len(self))[key].flatten()
        return replace(self, _margins=[own[rows] for own in self._margins], _angles=self._angles[rows])

    def __getattr__(self, name: str) -> Any:
        hint = (
            f" That is for one response, as in p[NAME].{name}." if name[0] != "_" and hasattr(Predictive, name) else ""
        )
        raise AttributeError(f"A prediction of several responses has no {name!r}.{hint}")

    def correlation(self) -> np.ndarray:
        """(rows, responses, responses): the correlations of the responses' normal scores, given each row's columns."""
        stray = self._copula.stray
        return (1 - stray) * copula.correlations(self._angles).numpy() + stray * np.eye(len(self._margins))

    def log_prob(self, y: Any) -> np.ndarray:
        """The joint log density or mass of the responses that each row has.

        Args:
            y: a table of the responses, with any columns that say how they were censored.

        Returns:
            (rows,), in nats. It is NaN for a row that has none.

        Example:
            >>> nll = -joint.predict(new).log_prob(new).mean()
        """
        return np.add(*self.log_probs(y))

    @single_thread()
    def log_probs(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """The sum of the margins', and what the dependence adds."""
        each, parts = self._seen(y), []
        for margin, seen in zip(self._margins, each, strict=True):
            values, censored, upper, entry = (None if own is None else torch.tensor(own) for own in seen)
            assert values is not None
            parts.append(margin.log_likelihood(values, censored, upper=upper, entry=entry).numpy())
        gains = copula.log_density(self._angles, self._scores(each), self._copula.stray)
        return np.where(np.isnan(parts).all(0), np.nan, np.nansum(parts, 0)), gains.numpy()

    @single_thread()
    def conditional(self, response: str, known: Any) -> Predictive:
        """One response's distribution, once others are known.

        Args:
            response: its name.
            known: a table of the other responses, in the rows' order. Any may be absent, or missing in some rows.

        Returns:
            A `Predictive`. Its intervals are estimates.

        Example:
            >>> closer = joint.predict(new).conditional("y", new[["z"]]).mean()
        """
        at = self._position(response)
        each = self._seen(known, at)
        for name, margin, seen in zip(self.responses, self._margins, each, strict=True):
            impossible = ~np.isnan(seen.y) & ~margin.family.valid(np.nan_to_num(seen.y))
            refuse(name, pd.Series(seen.y), impossible & (seen.censored is None), margin.family.support)
        normals = copula.conditional(self._angles, self._scores(each), self._copula.stray, at)
        return Conditional.of(self._margins[at], normals.numpy(), self._copula.orders[at])

    def sample(self, draws: int, seed: int | None = None) -> np.ndarray:
        """Draws that are independent across rows. For a total over rows, use `JointFit.sample`.

        Args:
            draws: how many.
            seed: of the draws. With None, every call draws afresh.

        Returns:
            (draws, rows, responses), of objects if some labels are text.

        Example:
            >>> sums = joint.predict(new).sample(100).sum(axis=2)
        """
        pool, seed = self.pool_for(draws), seed_or_fresh(seed)
        each = [own.sample(pool, derive_seed(seed, at)) for at, own in enumerate(self._margins)]
        return self.joined(each, seed)[:draws]

    def pool_for(self, draws: int) -> int:
        check_whole("draws", draws, 1, max(1, MAX_SAMPLES // max(len(self) * len(self._margins), 1)))
        return max(draws, FEWEST_DRAWS)

    @single_thread()
    def joined(self, each: list[np.ndarray], seed: int) -> np.ndarray:
        """Each margin's draws, (draws, rows), put in an order that correlates them (Iman and Conover 1982).

        Their own normal scores are mixed, and no fresh ones. So what the rows of a draw shared, they still do.
        """
        random, count = np.random.default_rng([seed, 3]), len(each[0])
        ladder, found = special.ndtri((np.arange(count) + 0.5) / count), [own.copy() for own in each]
        step = max(1, copula.CELLS // (len(each) * max(count, len(each))))
        for rows in (slice(first, first + step) for first in range(0, len(self), step)):
            keys = np.stack([self._keys(at, own[:, rows]) for at, own in enumerate(each)], -1)
            order = np.lexsort([random.random(keys.shape), keys], axis=0)
            own = ladder[order.argsort(0)]
            mixed = np.einsum("nij,dnj->dni", symmetric_root(copula.correlations(self._angles[rows])).numpy(), own)
            mixed = np.where(random.random((*keys.shape[:2], 1)) < self._copula.stray, own, mixed)
            places = np.take_along_axis(order, mixed.argsort(0).argsort(0), 0)
            for at, draws in enumerate(each):
                found[at][:, rows] = np.take_along_axis(draws[:, rows], places[..., at], 0)
        return np.stack(found, -1)

    def to_frame(self, level: float = 0.9) -> pd.DataFrame:
        """Each response's `Predictive.to_frame` side by side, with its name in front, and each pair's correlation.

        Args:
            level: of the intervals.

        Returns:
            A DataFrame under the rows' own index.

        Example:
            >>> list(joint.predict(new).to_frame())[-3:]
            ['z_lower', 'z_upper', 'correlation_y_z']
        """
        names, matrix = self.responses, self.correlation()
        parts = [own.to_frame(level).add_prefix(f"{name}_") for name, own in zip(names, self._margins, strict=True)]
        pairs = {f"correlation_{names[a]}_{names[b]}": matrix[:, a, b] for a, b in combinations(range(len(names)), 2)}
        return pd.concat([*parts, pd.DataFrame(pairs, parts[0].index)], axis=1)

    def _sections(self) -> list[display.Section]:
        head = f"JointPredictive: {', '.join(self.responses)}; {len(self):,} rows"
        return (
            [head, display.cells(self[:SHOWN_ROWS].to_frame()), "to_frame() gives every row."] if len(self) else [head]
        )

    def _position(self, response: str) -> int:
        if response not in self.responses:
            raise unknown("response", response, self.responses)
        return self.responses.index(response)

    def _keys(self, at: int, draws: np.ndarray) -> np.ndarray:
        """Numbers in the order of their normal scores."""
        if (classes := self._margins[at].classes) is None:
            return draws
        order = self._copula.orders[at] or range(len(classes))
        return pd.Index([classes[own] for own in order], dtype=object).get_indexer(draws.ravel()).reshape(draws.shape)

    def _seen(self, table: Any, skipped: int | None = None) -> list[Seen]:
        table = table.to_frame() if isinstance(table, pd.Series) and table.name in self.responses else table
        frame = conform(as_frame(table, self._readings), self._readings)
        if len(frame) != len(self):
            raise InputError(f"The responses must have one row for each of the {len(self):,}, not {len(frame):,}.")
        wanted = [own for at, own in enumerate(self._outcomes) if at != skipped]
        if not (present := [own for own in wanted if {*own.terms[0].columns} <= {*frame.columns}]):
            raise InputError(f"The table has none of the responses {', '.join(repr(own.name) for own in wanted)}.")
        return [seen_in(own, frame) if own in present else Seen(np.full(len(frame), np.nan)) for own in self._outcomes]

    def _scores(self, each: list[Seen]) -> Scores:
        return Scores.of([ranks_of(*own) for own in zip(self._margins, each, self._copula.orders, strict=True)])


def seen_in(outcome: Outcome, frame: pd.DataFrame) -> Seen:
    y = outcome.y(frame)
    window = outcome.window(frame, ~np.isnan(y))
    sides = window["censored"]
    return Seen(y, None if sides is None else np.where(np.isnan(y), 0, sides), window.get("upper"), window.get("entry"))


def ranks_of(margin: Predictive, seen: Seen, order: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that each row's PIT can be, with any classes in this order. They are NaN where y is."""
    if not order:
        low, high = margin.rank_range(seen)
    else:
        edges = np.pad(margin.probabilities().to_numpy()[:, order].cumsum(1), ((0, 0), (1, 0)))
        rows, place = np.arange(len(margin)), np.argsort(order)[np.nan_to_num(seen.y).astype(int)]
        low, high = edges[rows, place], edges[rows, place + 1]
    return np.where(np.isnan(seen.y), np.nan, low), np.where(np.isnan(seen.y), np.nan, high)
