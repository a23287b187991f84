"""`Comparison`: the table of held-out scores, and how it prints."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from anchornet import display
from anchornet.errors import InputError
from anchornet.model.metrics import measure
from anchornet.model.scoring import Scores

HEADINGS = {
    "nll": "NLL",
    "crps": "CRPS",
    "coverage": "90% coverage",
    "error": "error rate",
    "auc": "AUC",
    "calibration_slope": "calibration slope",
}


def _cell(value: float, gap: float, error: float, *, first: bool) -> str:
    if np.isnan(value):
        return "-"
    return f"{value:.4g}" if first or np.isnan(error) else f"{value:.4g} ({gap:+.2g} ± {error:.2g})"


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(display.Shown):
    """What `compare` returns. Every figure is an estimate.

    Attributes:
        table: a row for each fit, from the best down. Each score has three columns: NAME, NAME_diff (less the first
            row's) and NAME_se (the paired standard error of that difference).
        ranked_by: "nll"; or "crps", where one fit gives a probability to rows that another gives a density.

    Example:
        >>> nll = an.compare({"linear": fit}, data, folds=3).table["nll"]
    """

    table: pd.DataFrame
    _title: str
    ranked_by: str = "nll"

    @classmethod
    def of(
        cls, scores: Mapping[str, Scores], weight: np.ndarray, title: str, clusters: np.ndarray | None = None
    ) -> "Comparison":
        found = {name: measure(own, weight) for name, own in scores.items()}
        masses = [own["mass"] for own in scores.values()]
        by = "nll" if all(np.array_equal(own, masses[0]) for own in masses) else "crps"
        if not all(by in own for own in found.values()):
            raise InputError(
                "These fits cannot be ranked. One gives a probability to rows that another gives a density, and "
                "censored rows have no CRPS. Compare families of one kind."
            )
        names = sorted(found, key=lambda name: (np.isnan(found[name][by].value), found[name][by].value))
        table = pd.DataFrame(index=pd.Index(names, name="fit", tupleize_cols=False))
        for metric in HEADINGS:
            best, values = found[names[0]].get(metric), np.full((len(names), 3), np.nan)
            for row, name in zip(values, names, strict=True):
                if (own := found[name].get(metric)) is not None:
                    row[0] = own.value
                    if best is not None and (metric != "nll" or by == "nll"):
                        row[1:] = own.minus(best).value, own.minus(best).error(clusters)
            if any(metric in own for own in found.values()):
                table[[metric, f"{metric}_diff", f"{metric}_se"]] = values
        return cls(table, title, by)

    @property
    def best(self) -> str:
        """The fit with the best held-out score."""
        return self.table.index[0]

    def _cells(self) -> pd.DataFrame:
        """The table as text, with one cell for each fit and metric."""
        cells = {}
        for metric in (name for name in HEADINGS if name in self.table):
            rows = self.table[[metric, f"{metric}_diff", f"{metric}_se"]].to_numpy()
            cells[HEADINGS[metric]] = [_cell(*row, first=at == 0) for at, row in enumerate(rows)]
        return pd.DataFrame(cells, self.table.index.rename(None))

    def conclusion(self) -> str:
        if len(self.table) == 1:
            return "Estimated from rows that each refit never saw."
        rest, by = self.table.iloc[1:], self.ranked_by
        why = (
            ""
            if by == "nll"
            else "The NLLs cannot be compared, since only some fits give single values a probability. "
        )
        near = ", ".join(map(repr, rest.index[rest[f"{by}_diff"] <= 2 * rest[f"{by}_se"]]))
        margin = f"but is within two standard errors of {near}" if near else "by more than two standard errors"
        return (
            f"{why}{self.best!r} has the lowest {HEADINGS[by]}, {margin}.\n"
            "In brackets: the difference from it ± one paired standard error. All figures are estimates."
        )

    def _sections(self) -> list[display.Section]:
        return [self._title, self._cells(), self.conclusion()]
