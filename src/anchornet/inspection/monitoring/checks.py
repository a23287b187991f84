"""What a monitor claims of later rows, from what a model file holds. Each claim has a tolerance."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from anchornet import display
from anchornet.data import labels
from anchornet.features.blocks.levels import LevelBlock
from anchornet.features.blocks.numbers import MARK, NumberBlock, beyond
from anchornet.features.encoder import Encoding
from anchornet.features.rows import Rows
from anchornet.inspection.monitoring.evidence import Claim, totals, within
from anchornet.model import scoring
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.model import Model
from anchornet.spec.formula import parse_term

# Tolerances, to each of which come so many standard errors of the training table's own figure.
SHARE, RARE, LEVEL, TOTAL, ERRORS = 0.05, 0.01, 0.05, 0.1, 2.5
CUTS = (3, 8, 16, 24, 29)  # of a number's 32 typical values, below which each share is watched
LEVELS = 10  # the commonest of a column or of a label
NOVEL = 0.9
WILD = 2.0  # a normal score beyond which a row counts no further
ALL_COLUMNS = "(all columns)"


class Check(NamedTuple):
    column: str
    name: str
    claims: list[Claim]
    places: np.ndarray  # of the rows that they are about
    rank: int  # a cause comes before its symptoms
    alpha: float  # its share of the false alarms, before those of one rank are divided among its checks


COLUMNS, LEVEL_OF_Y, REST_OF_Y, NOVELTY = (0, 0.25), (1, 0.5), (2, 0.2), (3, 0.05)  # each one's rank and share


@dataclass(frozen=True, eq=False)
class Checks:
    model: Model
    trained: float  # how many independent rows the training table is worth
    frame: pd.DataFrame
    encoding: Encoding
    predictive: Predictive

    def _share(
        self, figure: str, found: np.ndarray, expected: float, *, rows: float | None = None, both: bool = True
    ) -> list[Claim]:
        error = math.sqrt(expected * (1 - expected) / (rows or self.trained))
        return within(figure, 1.0 * found, expected, SHARE + ERRORS * error, both=both)

    def _rare(self, figure: str, found: np.ndarray, rows: float) -> list[Claim]:
        """Of something that new rows should show no more often than so many training rows did."""
        return within(
            figure, 1.0 * found, rows / self.trained, RARE + ERRORS * math.sqrt(rows + 1) / self.trained, both=False
        )

    def of_columns(self) -> Iterator[Check]:
        """With time= a column may follow the season, so only what training never had counts. Dates move on."""
        encoder, everywhere, steady = self.model.encoder, np.arange(len(self.frame)), not self.model.encoder.clock
        for item in encoder.covariates:
            name, raw = item.term.name, item.read(self.frame)
            if isinstance(item, LevelBlock):
                yield Check(
                    name,
                    "unseen levels",
                    self._rare("share of unseen levels", raw < 0, len(item.rare)),
                    everywhere,
                    *COLUMNS,
                )
                if steady:
                    yield Check(name, "levels", self._of_levels(item, raw), everywhere, *COLUMNS)
            elif isinstance(item, NumberBlock):
                gaps, known = np.isnan(raw), np.flatnonzero(~np.isnan(raw))
                claims = (
                    self._share("share of gaps", gaps, item.means[-1] / MARK)
                    if item.marked
                    else self._rare("share of gaps", gaps, 0)
                )
                yield Check(name, "gaps", claims, everywhere, *COLUMNS)
                if not item.date:
                    figure = f"share far outside {display.number(item.least)} to {display.number(item.most)}"
                    yield Check(
                        name, "range", self._rare(figure, beyond(raw[known], item.least, item.most), 1), known, *COLUMNS
                    )
                if steady and not item.date:
                    yield Check(name, "values", self._of_values(item, raw[known]), known, *COLUMNS)
                    yield from self._of_nonzero_values(item, raw)
        for name in (parse_term(source).name for source in encoder.ranges):
            outside = self.encoding.outside.get(name, np.zeros(len(self.frame), dtype=bool))
            yield Check(
                name, "range", self._rare("share far outside the training range", outside, 1), everywhere, *COLUMNS
            )

    def _of_levels(self, item: LevelBlock, codes: np.ndarray) -> list[Claim]:
        shares = sorted(zip((own / 2 for own in item.means), item.shown, strict=False), reverse=True)[:LEVELS]
        shown = ((share, at) for share, at in shares if at not in item.rare)
        return [
            own
            for share, at in shown
            for own in self._share(f"share of {item.levels[at]!r}", codes == at, min(share, 1.0))
        ]

    def _of_values(self, item: NumberBlock, raw: np.ndarray) -> list[Claim]:
        """A cut lies between two typical values that differ, so that ties fall on one side."""
        typical, known = np.array(item.typical), self.trained * (1 - item.means[-1] / MARK if item.marked else 1.0)
        steps = np.flatnonzero(np.diff(typical) > 0) + 1
        chosen = {int(steps[np.abs(steps - at).argmin()]) for at in CUTS if len(steps)}
        cuts = {at / len(typical): float(typical[at - 1] / 2 + typical[at] / 2) for at in sorted(chosen)}
        figures = ((f"share below {display.number(cut)}", raw < cut, share) for share, cut in cuts.items())
        return [claim for own in figures for claim in self._share(*own, rows=max(known, 1.0))]

    def _of_nonzero_values(self, item: NumberBlock, raw: np.ndarray) -> Iterator[Check]:
        """Many zeros would hide a move to larger units from every cut, so the other values are watched apart."""
        positive = [own for own in item.typical if own > 0]
        if len(positive) < 3 or item.typical[0] != 0:
            return
        places, rows = np.flatnonzero(raw > 0), self.trained * len(positive) / len(item.typical)
        claims = []
        for at, cut in enumerate(positive[:2], 1):  # each typical value stands for an equal share of the rows
            figure = f"share of them below {display.number(cut)}"
            claims += self._share(figure, raw[places] < cut, at / len(positive), rows=rows, both=False)
        yield Check(item.term.name, "values above 0", claims, places, *COLUMNS)

    def of_novelty(self) -> Iterator[Check]:
        """A new group or a later date is novel, and no sign of a change."""
        model, group = self.model, self.encoding.rows.group
        if model.encoder.clock or any(isinstance(item, NumberBlock) and item.date for item in model.encoder.blocks):
            return
        known = np.arange(len(self.frame)) if group is None else np.flatnonzero((group < model.problem.groups).all(1))
        tolerance = SHARE + ERRORS * math.sqrt(NOVEL * (1 - NOVEL) / min(self.trained / 5, 1_000))
        claims = within(
            f"share with a novelty above {NOVEL}",
            1.0 * (self.predictive.novelty[known] > NOVEL),
            1 - NOVEL,
            tolerance,
            both=False,
        )
        yield Check(ALL_COLUMNS, "novelty", claims, known, *NOVELTY)

    def of_responses(self, rows: Rows) -> Iterator[Check]:
        assert rows.y is not None
        name, places, y = self.model.encoder.outcome.name, rows.row.numpy(), rows.y.numpy()
        predictive, family = self.predictive[places], self.model.family
        if family.kind == "label":
            table = predictive.probabilities()
            commonest = table.mean().to_numpy().argsort()[::-1][:LEVELS]
            each = (
                (f"share of {labels.plain(table.columns[at])!r}", 1.0 * (y == at), table.iloc[:, at].to_numpy())
                for at in commonest
            )
            claims = [own for figure, hit, p in each for own in self._totals(figure, hit, p, p * (1 - p))]
            yield Check(name, "total", claims, places, *LEVEL_OF_Y)
            return
        pit = scoring.pit(predictive, rows)
        scores, tolerance = special.ndtri(pit).clip(-WILD, WILD), LEVEL + ERRORS / math.sqrt(self.trained)
        yield Check(
            name, "level", within("mean error, in sds", scores, 0.0, tolerance, (-WILD, WILD)), places, *LEVEL_OF_Y
        )
        claims = self._share(
            "share inside the 90% interval", scoring.covered(pit), 0.9, rows=min(self.trained / 2, 2_000)
        )
        yield Check(name, "coverage", claims, places, *REST_OF_Y)
        if family.never_negative and predictive.classes is None and not rows.hides_responses:
            yield Check(
                name,
                "total",
                self._totals("mean response", y, predictive.mean(), predictive.std() ** 2),
                places,
                *REST_OF_Y,
            )

    def _totals(self, figure: str, y: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> list[Claim]:
        error = math.sqrt(np.median(variance / mean.clip(1e-300) ** 2) / self.trained)
        return totals(figure, y, mean, variance, min(TOTAL + ERRORS * error, 1.0))
