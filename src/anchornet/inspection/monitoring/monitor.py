"""`Fit.monitor`: every check of later rows, and whether any raises the alarm."""

import math
import os
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from anchornet import display
from anchornet.data.io import targets
from anchornet.errors import InputError
from anchornet.features.blocks.numbers import NumberBlock
from anchornet.features.rows import Rows
from anchornet.inspection import tallies
from anchornet.inspection.monitoring import evidence
from anchornet.inspection.monitoring.checks import Check, Checks
from anchornet.model.model import Model
from anchornet.runtime import lottery, replacing
from anchornet.training.report.report import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ALPHA = 0.05
POINTS, SHOWN = 400, 8  # of a line in the plot; and the checks in it and in the text
SORTED_ROWS = 20  # from which a column that never falls, or never rises, has been sorted
PROMISE = (
    "An evidence of 1 raises the alarm. "
    "Proved: while each figure stays within its tolerance, the chance that the alarm is ever raised is at most "
    f"{ALPHA:.0%}, however often you look. The figures themselves are estimates."
)


@dataclass(frozen=True, repr=False, eq=False)
class Monitor(display.Shown):
    """What `Fit.monitor` returns.

    Attributes:
        alarm: whether the rows have changed, or the predictions no longer hold.
        table: a row for each `column` and `check`, with the likely cause first. An `evidence` of 1 raises its `alarm`,
            which happened at the row `raised_at`. From the row `since` on, its `figure` was `found` and not `expected`.

    Example:
        >>> fit.monitor(new).alarm
        False
    """

    alarm: bool
    table: pd.DataFrame
    _paths: pd.DataFrame  # the evidence by row, of the first checks
    _about: str

    @property
    def verdict(self) -> str:
        """One sentence, which names the likely cause of an alarm."""
        if not self.alarm:
            return "No alarm."
        first = self.table.iloc[0]
        found, expected = (display.number(first[name]) for name in ("found", "expected"))
        return (
            f"Alarm at row {self.table['raised_at'].min():,}: {first['column']!r} has changed. "
            f"Since row {first['since']:,}, the {first['figure']} is {found}, where {expected} was expected."
        )

    def plot(self) -> "Figure":
        """A matplotlib Figure: how the evidence of the first checks grew, row by row."""
        from anchornet.inspection.plots.monitoring import paths

        return paths(self._paths)

    def to_dict(self) -> dict[str, Any]:
        """The alarm, the verdict, and the table as plain records."""
        table = self.table.astype(object).where(self.table.notna(), None)
        return {"alarm": self.alarm, "verdict": self.verdict, "table": table.to_dict("records")}

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the verdict, the plot and the table as one page, with no scripts and no network access.

        Args:
            path: where. It may replace an earlier page, which a failure leaves intact, but no other file.
        """
        from anchornet.inspection import pages

        targets.check_replaceable(path, targets.PAGE)
        about = {"monitor": self, "about": self._about, "promise": PROMISE, "cells": self._cells(len(self.table))}
        with replacing(path) as temporary:
            temporary.write_text(pages.render("monitoring/page.html", **about), encoding="utf-8")

    def _cells(self, rows: int) -> pd.DataFrame:
        shown = self.table[:rows].assign(evidence=self.table["evidence"].round(2)).set_index(["column", "check"])
        return display.cells(shown[["evidence", "figure", "expected", "found", "since"]].astype(object), 3)

    def _sections(self) -> list[display.Section]:
        return [self.verdict, self._cells(SHOWN), f"{self._about}\n{PROMISE}"]


def monitor(model: Model, report: Report, frame: pd.DataFrame) -> Monitor:
    if not len(frame):
        raise InputError("There is no row to monitor.")
    encoding = model.encoder.encode(frame)
    checks = Checks(model, report.rows, frame, encoding, model.flagged(model.predictive(encoding.rows), encoding))
    listed, answered = [*checks.of_columns(), *checks.of_novelty()], 0
    if tallies.has_responses(model, frame) and (answered := len(rows := model.observed(frame))):
        listed += checks.of_responses(rows)
    turn, note = _turns(model, frame, encoding.rows)
    weight = tallies.weights_in(model, frame) * _counted(model, frame, encoding.rows)
    listed = [own for own in listed if own.claims and weight[own.places].any()]
    if not listed:
        raise InputError("These rows have nothing to monitor. Give their responses too.")
    sharing = Counter(own.rank for own in listed)
    lines, paths = zip(
        *(_tested(own, ALPHA * own.alpha / sharing[own.rank], turn, weight) for own in listed), strict=True
    )
    table = pd.DataFrame(lines).astype({"raised_at": "Int64"})
    ranks = np.where(table["alarm"], [own.rank for own in listed], max(sharing) + 1)
    order = np.lexsort([-table["evidence"], ranks])
    shown = pd.DataFrame({f"{listed[at].column}: {listed[at].name}": paths[at] for at in order[:SHOWN]})
    about = f"{len(table)} checks of {len(frame):,} rows, of which {answered:,} have a response.{note}"
    return Monitor(bool(table["alarm"].any()), table.iloc[order].reset_index(drop=True), shown, about)


def _tested(check: Check, alpha: float, turn: np.ndarray, weight: np.ndarray) -> tuple[dict[str, Any], pd.Series]:
    """Its line of the table, and its evidence at some of the rows."""
    order = turn[check.places].argsort()
    claims = [own.in_order(order) for own in check.claims]
    places, weight = check.places[order], weight[check.places][order]
    path, claim, rows = evidence.against(claims, weight / weight.max())
    path = (path / -math.log(alpha)).clip(0)
    alarm = bool(path.max() >= 1)
    rows = slice(rows.start if alarm else 0, rows.stop if path[-1] < 1 and alarm else None)
    found, expected = (
        np.average(np.broadcast_to(own, len(path))[rows], weights=weight[rows] + 1e-300)
        for own in (claim.found, claim.expected)
    )
    line = {"column": check.column, "check": check.name, "alarm": alarm, "evidence": path.max(), "figure": claim.figure}
    line |= {
        "expected": expected,
        "found": found,
        "since": places[rows][0] + 1,
        "raised_at": places[(path >= 1).argmax()] + 1 if alarm else None,
    }
    step = math.ceil(len(turn) / POINTS)
    return line, pd.Series(path).groupby((turn[places] // step * step + step).clip(max=len(turn))).max()


def _turns(model: Model, frame: pd.DataFrame, rows: Rows) -> tuple[np.ndarray, str]:
    """When each row came, and a note if that is not the table's order. A sorted table would pass for a change."""
    if rows.time is not None:
        return rows.time.argsort(stable=True).argsort().numpy(), ""
    columns = {
        item.term.name: item.read(frame)
        for item in model.encoder.covariates
        if not (isinstance(item, NumberBlock) and item.date)
    }
    if tallies.has_responses(model, frame):
        columns[model.encoder.outcome.name] = model.encoder.outcome.y(frame)
    for name, values in columns.items() if len(frame) >= SORTED_ROWS else ():
        steps = np.sign(np.diff(values[~np.isnan(values)]))
        if len(set(steps[steps != 0])) == 1 and len(steps) >= SORTED_ROWS:
            return lottery(
                np.arange(len(frame)), 0
            ).argsort().argsort(), f" They are sorted by {name!r}, so they were taken in a random order."
    return np.arange(len(frame)), ""


def _counted(model: Model, frame: pd.DataFrame, rows: Rows) -> np.ndarray:
    """The rows of one unit or of one new group rise and fall together, so only the first of them counts."""
    counted, units = np.ones(len(frame), dtype=bool), model.spec.units
    if units and not units.days and set(units.columns) <= set(frame.columns):
        counted &= ~pd.Series(units.of(frame)).duplicated().to_numpy()
    for codes in () if rows.group is None else rows.group.T.numpy():
        counted &= ~pd.Series(codes).duplicated().to_numpy() | (codes < model.problem.groups + len(model.encoder.met))
    return counted
