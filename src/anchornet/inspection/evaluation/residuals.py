"""Quantile residuals, which are independent and standard normal wherever a fit is right (Dunn and Smyth 1996)."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy  # which loads its parts only when they are used
from scipy import special

from anchornet import display
from anchornet.data.columns import words
from anchornet.errors import InputError, check_whole
from anchornet.features.clock import Clock
from anchornet.features.factors import groups_of
from anchornet.features.rows import Rows
from anchornet.model import scoring
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.joint.copula import FARTHEST
from anchornet.model.joint.predictive import ranks_of
from anchornet.model.model import Model
from anchornet.runtime import derive_seed
from anchornet.spec.formula import column

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEWEST_ROWS = 4  # that have a kurtosis
LAGS, FEWEST_PAIRS = 24, 10


@dataclass(frozen=True, repr=False, eq=False)
class Residuals(display.Shown):
    """What `Fit.residuals` returns. Every figure is an estimate, and counts each row once, whatever its weight.

    Attributes:
        values: each row's residual, missing where it has no response.

    Example:
        >>> bool(abs(fit.residuals(new).shape.loc["mean", "value"]) < 1)
        True
    """

    values: pd.Series
    _predicted: pd.Series  # of the rows that have a residual, as are the rest
    _columns: pd.DataFrame
    _groups: dict[str, np.ndarray]  # by name, numbered from 0
    _time: pd.Series | None

    @cached_property
    def shape(self) -> pd.DataFrame:
        """Their mean, sd, skewness and kurtosis: each one's `value`, and what is `expected`, give or take `sd`."""
        found = [self._known.mean(), self._known.std(ddof=1), scipy.stats.skew(self._known)]
        found.append(scipy.stats.kurtosis(self._known, fisher=False))
        columns = {
            "value": found,
            "expected": [0.0, 1.0, 0.0, 3.0],
            "sd": np.sqrt(np.r_[1, 0.5, 6, 24] / len(self._known)),
        }
        return pd.DataFrame(columns, pd.Index(["mean", "sd", "skewness", "kurtosis"], name="moment"))

    @cached_property
    def correlation(self) -> pd.DataFrame:
        """The `correlation` of a group's rows, and of rows some steps of time apart; and the `sd` that chance gives."""
        scaled, lines = (self._known - self._known.mean()) / (self._known.std() or 1.0), {}
        for name, codes in self._groups.items():
            sizes = np.bincount(codes)
            if pairs := sizes @ (sizes - 1.0) / 2:
                products = (np.bincount(codes, scaled) ** 2).sum() - scaled @ scaled
                lines[name, 0] = products / 2 / pairs, pairs**-0.5
        if self._time is not None:
            # Rows of one series at one time count as one, so that each step has a pair or none.
            step = pd.factorize(self._time, sort=True)[0]
            cells = pd.Series(scaled).groupby([*self._groups.values(), step])
            each = cells.sum() / cells.size() ** 0.5
            keys = each.index.to_frame(index=False).to_numpy()
            place = (
                np.r_[0, (np.diff(keys[:, :-1], axis=0) != 0).any(1).cumsum()] * (step.max() + LAGS + 1) + keys[:, -1]
            )
            each = each.set_axis(place) / (np.sqrt(np.mean(each**2)) or 1.0)
            for lag in range(1, LAGS + 1):
                if len(products := (each * each.set_axis(place + lag)).dropna()) >= FEWEST_PAIRS:
                    lines[str(self._time.name), lag] = products.sum() / len(products), len(products) ** -0.5
        index = pd.MultiIndex.from_tuples(list(lines), names=["along", "lag"])
        return pd.DataFrame(list(lines.values()), index, ["correlation", "sd"], dtype=float)

    def plot(self) -> "Figure":
        """Draw them against the prediction, as a worm plot, by their correlations, and against each column.

        Of more than 12 columns, it draws those along which the residuals' mean and size change most.

        Returns:
            A matplotlib Figure.

        Example:
            >>> figure = fit.residuals(new).plot()
        """
        from anchornet.inspection.plots.residuals import residuals

        return residuals(self._known, self._predicted, self._columns, self.correlation)

    def to_dict(self) -> dict[str, Any]:
        """`shape` and `correlation` as lists of plain records."""
        return {name: display.records(getattr(self, name)) for name in ("shape", "correlation")}

    def _sections(self) -> list[display.Section]:
        first = self.correlation.query("lag <= 1")
        names = [f"{'one step apart along' if lag else 'within groups of'} {name}" for name, lag in first.index]
        return [
            f"Quantile residuals of {len(self._known):,} rows. A value three sds from the expected one is a misfit.",
            display.cells(self.shape.rename_axis(None).round(3), 3),
            *([display.cells(first.set_axis(names).round(3), 3)] if names else []),
        ]

    @cached_property
    def _known(self) -> np.ndarray:
        return self.values.dropna().to_numpy()


def residuals(model: Model, frame: pd.DataFrame, time: str | None, group: str | None, seed: int) -> Residuals:
    check_whole("seed", seed, 0, 2**62)
    for role, name in (("time", time), ("group", group)):
        if not isinstance(name, str | None):
            raise InputError(f"{role}= takes the name of a column, not a {type(name).__name__}.")
    if len(rows := model.observed(frame)) < FEWEST_ROWS:
        raise InputError(f"Residuals need {FEWEST_ROWS} rows with a response or more, and the table has {len(rows)}.")
    encoder, predictive, kept = model.encoder, model.predictive(rows), frame.iloc[rows.row.numpy()]
    values = np.full(len(frame), np.nan)
    values[rows.row.numpy()] = special.ndtri(_ranks(predictive, rows, seed).clip(FARTHEST, 1 - FARTHEST))
    groups = {own.name: groups_of(own, kept) for own in encoder.factors}
    if group is not None:
        groups = {group: pd.factorize(words(column(group).evaluate(kept)), use_na_sentinel=False)[0]}
    clock = encoder.clock if time is None else Clock.bare(column(time), kept)
    along = None if clock is None else pd.Series(clock.read(kept), name=clock.term.name)
    prose = {term.name for term in encoder.terms.covariates if term.scored == "text"}
    hidden = prose | {name for term in encoder.terms.grouping_terms for name in term.columns}
    shown = [name for name in dict.fromkeys([*encoder.predicting, *([time] if time else [])]) if name not in hidden]
    found = pd.Series(values, frame.index, name="residual")
    return Residuals(found, _predicted(predictive, encoder.outcome.name), kept[shown], groups, along)


def _ranks(predictive: Predictive, rows: Rows, seed: int) -> np.ndarray:
    """Labels have no cdf, but any fixed order of the classes gives them one."""
    if predictive.family.kind != "label":
        return scoring.pit(predictive, rows, seed)
    low, high = ranks_of(predictive, scoring.seen(rows), list(range(len(predictive.classes or ()))))
    return high - (high - low) * np.random.default_rng(derive_seed(seed, 1)).random(len(rows))


def _predicted(predictive: Predictive, name: str) -> pd.Series:
    if times := predictive.family.milestones:
        return pd.Series(predictive.survival(times[1])[:, 0], name=f"predicted survival to {times[1]:.3g}")
    if predictive.classes is None:
        has_steps = predictive.family.kind != "continuous" or len(predictive.family.heaps)
        kind, values = ("mean", predictive.mean()) if has_steps else ("median", predictive.quantile(0.5))
        return pd.Series(values, name=f"predicted {kind} of {name}")
    chances = predictive.probabilities()
    title = f"probability of {chances.columns[1]}" if chances.shape[1] == 2 else "expected position of the class"
    return pd.Series(chances.to_numpy() @ np.arange(chances.shape[1]), name=title)
