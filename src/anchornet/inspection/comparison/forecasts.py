"""`Backtest`: the forecasts from rolling origins, their scores by horizon, and how they print."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from anchornet import display
from anchornet.data.records import Records
from anchornet.errors import InputError, unknown
from anchornet.families.real import Normal
from anchornet.features import factors
from anchornet.features.clock import Clock
from anchornet.features.encoder import Encoder
from anchornet.features.spacing import MONTH
from anchornet.inspection.comparison.result import Comparison
from anchornet.model import metrics, scoring
from anchornet.model.distribution.marginals import Marginals
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.scoring import Scores
from anchornet.training.drift import naive
from anchornet.training.drift.naive import Naive, Repeated
from anchornet.training.folds.folds import Folds

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FAN = {"lower": 0.05, "lower_50": 0.25, "median": 0.5, "upper_50": 0.75, "upper": 0.95}
BINS = 4  # of horizons
METRICS = ("nll", "crps", "coverage", "error", "mase")
SHOWN_SERIES = 4


@dataclass(frozen=True, repr=False, eq=False)
class Backtest(display.Shown):
    """What `backtest` returns. Every figure is an estimate.

    Attributes:
        table: each fit's scores by horizon and over "all", with standard errors that take each origin as one draw.
            Its horizons are in days, D, or months, M. The seasonal naive forecast comes last.
        rows: every forecast beside what happened, under the table's own index.
        comparison: the fits ranked, as a `Comparison`.

    Example:
        >>> len(an.backtest(fit, data.assign(day=range(80)), time="day", horizon=10, origins=3).rows)
        30
    """

    table: pd.DataFrame
    rows: pd.DataFrame
    comparison: Comparison
    _title: str
    _response: str

    @classmethod
    def of(
        cls,
        scores: Mapping[str, list[Scores]],
        origins: list[float],
        folds: Folds,
        records: Records,
        clock: Clock,
        encoder: Encoder,
    ) -> "Backtest":
        at = np.argsort(folds.fold, kind="stable")[(~folds.scored).sum() :]
        origin = folds.fold[at]
        about, weight = _about(records, at, origins, origin, clock, encoder), records.weight[at]
        joined = {
            name: {key: np.concatenate([own[key] for own in parts]) for key in parts[0]}
            for name, parts in scores.items()
        }
        size, unit = (MONTH, "M") if clock.months else (1.0, "D" if clock.date else "")
        bins = _bins((about["horizon"].to_numpy() / size).round(9), unit)
        repeated = _repeated(records, origins, at, origin, clock, encoder)
        if repeated is not None and encoder.outcome.classes is None:
            about["naive"] = repeated.value
        lines = {
            (name, label): _line(own, weight, origin, chosen)
            for name, own in _beside_naive(joined, repeated, encoder).items()
            for label, chosen in bins.items()
        }
        table = pd.DataFrame.from_dict(lines, orient="index").rename_axis(["fit", "horizon"])
        rows = pd.concat([_rows(name, own, about, encoder) for name, own in joined.items()])
        title = f"Forecasts of {encoder.outcome.name!r} from {len(origins)} origins, on {len(at):,} rows"
        return cls(table, rows, Comparison.of(joined, weight, title, origin), title, encoder.outcome.name)

    def plot(self, fit: str | None = None, *, series: Any = None) -> "Figure":
        """Draw the forecasts as a fan chart.

        Args:
            fit: the name of one. None is the best.
            series: with groups, the name of one. None is the four largest.

        Returns:
            A matplotlib Figure.
        """
        from anchornet.inspection.plots.forecasts import fans

        if "median" not in self.rows:
            raise InputError("A fan chart needs a response that is a number. For labels, see .table and .rows.")
        names = self.rows["fit"].unique().tolist()
        if fit is not None and fit not in names:
            raise unknown("fit", fit, names)
        rows = self.rows[self.rows["fit"] == (self.comparison.best if fit is None else fit)]
        if "series" not in rows:
            return fans({"": rows}, self._response)
        largest = rows.groupby("series")["y"].mean().sort_values(ascending=False).index
        if series is not None and str(series) not in largest:
            raise unknown("series", series, largest)
        shown = largest[:SHOWN_SERIES] if series is None else [str(series)]
        return fans({name: rows[rows["series"] == name] for name in shown}, self._response)

    def _conclusion(self) -> str:
        ranking = self.comparison.conclusion() if len(self.comparison.table) > 1 else "All figures are estimates."
        lines = ["Coverage is that of 90% intervals. Standard errors take each origin as one draw."]
        if "mase" in self.table:
            lines.append("MASE is the median's miss, over that of repeating the last season before the origin.")
        return "\n".join([*lines, ranking])

    def _sections(self) -> list[display.Section]:
        return [self._title, display.cells(self.table.round(12), missing="-"), self._conclusion()]


def _about(
    records: Records, at: np.ndarray, origins: list[float], origin: np.ndarray, clock: Clock, encoder: Encoder
) -> pd.DataFrame:
    """Which row each forecast is of, and from when."""
    frame, time = records.frame, clock.read(records.frame)
    written, last = clock.values(frame), np.array([np.argmax(time == own) for own in origins])[origin]
    columns = {"origin": written.array[last], "time": written.array[at], "horizon": (time[at] - time[last]).round(6)}
    about = pd.DataFrame(columns, index=frame.index[at])
    if encoder.factors:
        labels = pd.concat([own.grouping.evaluate(frame) for own in encoder.factors], axis=1).iloc[at]
        about["series"] = labels.loc[:, ~labels.columns.duplicated()].map(str).agg("/".join, axis=1).to_numpy()
    return about


def _bins(horizon: np.ndarray, unit: str) -> dict[str, np.ndarray]:
    """Masks of rows, each with about as many of the distinct horizons."""
    distinct, bins = np.unique(horizon), {}
    for own in np.array_split(distinct, min(BINS, len(distinct))):
        label = " to ".join(dict.fromkeys(f"{end:.4g}{unit}" for end in own[[0, -1]]))
        bins[label] = (horizon >= own[0]) & (horizon <= own[-1])
    return bins | {"all": np.ones(len(horizon), dtype=bool)}


def _repeated(
    records: Records, origins: list[float], at: np.ndarray, origin: np.ndarray, clock: Clock, encoder: Encoder
) -> Repeated | None:
    """The seasonal naive forecasts of the rows `at`. Censored rows have none."""
    frame, outcome = records.frame, encoder.outcome
    if outcome.event or outcome.censored or outcome.upper:
        return None
    groups = factors.encode(encoder.factors, frame, {})[0] if encoder.factors else np.zeros((len(frame), 1))
    series, time, y = np.unique(groups, axis=0, return_inverse=True)[1].ravel(), clock.read(frame), outcome.y(frame)
    found = [
        Naive(clock, series[past], time[past], y[past]).at(series[own], time[own], np.full(len(own), start))
        for index, start in enumerate(origins)
        for past, own in [(time <= start, at[origin == index])]
    ]
    return Repeated(*np.hstack(found))


def _beside_naive(scores: Mapping[str, Scores], repeated: Repeated | None, encoder: Encoder) -> dict[str, Scores]:
    """With each fit's scaled errors. The naive forecast's intervals take each place in the season for a random walk."""
    y = next(iter(scores.values()))["y"]
    if repeated is None:
        return dict(scores)
    if encoder.outcome.classes is not None:
        return {
            **scores,
            naive.NAME: {"error": np.where(np.isnan(repeated.value), np.nan, repeated.value != y)},
            **scores,
        }
    found = {
        name: own | {"mase": naive.scaled_errors(y, own["fan"][:, list(FAN).index("median")], repeated)}
        for name, own in scores.items()
    }
    known = np.isfinite(repeated.sd)
    eta = torch.tensor(np.where(known[:, None], np.column_stack([repeated.value, np.log(repeated.sd)]), 0.0))
    normal = Predictive(Normal(), Marginals(eta.new_ones(1), eta[None], None))
    own = {
        "crps": normal.crps(y),
        "coverage": scoring.covered(normal.cdf(y)),
        "mase": naive.scaled_errors(y, repeated.value, repeated),
    }
    return found | {naive.NAME: {name: np.where(known, values, np.nan) for name, values in own.items()}} | found


def _line(scores: Scores, weight: np.ndarray, origin: np.ndarray, chosen: np.ndarray) -> dict[str, float]:
    """The scores that rest on the naive forecast leave out the rows that have none."""
    scores, weight, clusters = {key: own[chosen] for key, own in scores.items()}, weight[chosen], origin[chosen]
    found = metrics.measure(scores, weight, ranks=False) if "nll" in scores else {}
    for name in (name for name in METRICS if name in scores and name not in found):
        if (known := np.isfinite(scores[name])).any():
            found[name] = metrics.mean(np.where(known, scores[name], 0.0), weight * known)
    clusters, line = np.unique(clusters, return_inverse=True)[1], {"rows": chosen.sum()}
    for name in (name for name in METRICS if name in found):
        line |= {name: found[name].value, f"{name}_se": found[name].error(clusters)}
    return line


def _rows(name: str, scores: Scores, about: pd.DataFrame, encoder: Encoder) -> pd.DataFrame:
    classes = encoder.outcome.classes
    columns = {"y": scores["y"] if classes is None else pd.Series(classes).to_numpy()[scores["y"].astype(int)]}
    if classes is None:
        columns |= {"mean": scores["mean"], **dict(zip(FAN, scores["fan"].T, strict=True))}
    else:
        columns |= {f"p_{label}": own for label, own in zip(classes, scores["probabilities"].T, strict=True)}
    rows = about.assign(**columns, **{key: scores[key] for key in ("nll", "crps", "pit") if key in scores})
    rows.insert(0, "fit", [name] * len(rows))
    return rows.sort_values("time", kind="stable")
