"""Fits from files of formats 1 and 2, which hold training rows. They answer by those rows, and are saved without."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from anchornet.data import disclosure, labels
from anchornet.data.overlap import Overlap
from anchornet.errors import Revealing
from anchornet.features.blocks.block import STAND_INS, Block
from anchornet.features.blocks.levels import LOOKALIKES, LevelBlock, is_rare
from anchornet.features.blocks.numbers import NumberBlock
from anchornet.features.blocks.products import ProductBlock
from anchornet.features.encoder import Encoder
from anchornet.features.rows import Rows
from anchornet.features.support import Support
from anchornet.model.novelty import Novelty
from anchornet.model.stages.coverage import Coverage
from anchornet.model.stages.drift.stage import Drift
from anchornet.runtime import scrambled
from anchornet.storage.serialiser import Unpacker
from anchornet.storage.soundness import Contents
from anchornet.training.drift.condensing import condensed_timeline
from anchornet.training.guarantees.coverage import without_rare_strata
from anchornet.training.report import surprise
from anchornet.training.report.constant import Constant
from anchornet.training.report.population import Population
from anchornet.training.report.surprise import Surprise
from anchornet.training.report.training_rows import TrainingRows

HASHES = 2**16  # format 2 kept the lowest so many
# What those formats' messages quote of single rows, and what is said in its place.
QUOTES = {
    r"[-+.\w]+(?= in row \d)": "far out",
    r", such as [-+.\w]+(?=, which were treated)|, with values as far out as \S+(?=\. Mend)": "",
    r" at \S+,(?= far from its other)|, such as .*(?=: they take at least)": "",
    r"\[.*?\](?=['\"] duplicates |['\"], so the two share)": "[a level]",
    r"the labels .*(?=, which were kept apart)": LOOKALIKES,
    r"(?<=which made ).*(?= one label)": "two spellings",
    r"(?<=comes from beyond )\S+, ": "",
}


@dataclass(frozen=True, eq=False)
class Hashes:
    """Format 2's way to know its training rows: a hash of each one's encoded values in float32."""

    encoder: Encoder
    hashes: np.ndarray  # distinct and increasing
    counts: np.ndarray
    copies: float

    def overlap(self, frame: pd.DataFrame) -> Overlap:
        rows, found = self.encoder.observed(frame), np.zeros(len(frame), dtype=np.uint64)
        for values in (rows.x, rows.y, rows.group, rows.t, rows.offset, rows.trials, rows.levels, rows.time):
            if values is not None:
                for column in (values.reshape(len(rows), -1).float() + 0.0).numpy().view(np.uint32).T:  # and -0 is 0
                    found = scrambled(found + column)
        hashes, size = found.view(np.int64), int(self.counts.sum())
        matches, chance = np.isin(hashes, self.hashes), self.counts[self.counts > 1].sum() / size
        compared = hashes[hashes <= self.hashes[-1]] if len(self.hashes) == HASHES else hashes
        if np.array_equal(np.sort(compared), self.hashes.repeat(self.counts)):
            return Overlap(matches, chance, by_chance=False, by_copies=False)
        return Overlap.of(matches, len(compared), chance, size, self.copies)


def completed(contents: Contents, record: dict[str, Any], unpack: Unpacker) -> Contents:
    """With what format 3 keeps in place of rows, and with its rare names and its quotes marked as such."""
    (model, report, guarantees), encoder = contents, contents.model.encoder
    rows = 0 if encoder.outcome.weights else report.rows  # a level's share of the weight says nothing of its rows
    model = replace(model, encoder=replace(encoder, blocks=[_with_rare(item, rows) for item in encoder.blocks]))
    model = replace(model, novelty=Novelty.of_distances(model.support.among_centres()))  # which are rows
    report = replace(report, warnings=_marked(report.warnings), notes=_marked(report.notes), holds_rows=True)
    if sketch := record["report"].get("sketch"):
        hashes, counts = (unpack(sketch[name], Tensor).numpy() for name in ("hashes", "counts"))
        matcher = Hashes(encoder, hashes, counts, unpack(sketch.get("copies", 0.0), float))
        nominal = Surprise(*surprise.CALIBRATED, rows=min(report.rows, surprise.ROWS), trained=0.0)
        constant = Constant.learn(model.problem, unpack(sketch["responses"], Rows), encoder.outcome.classes)
        report = replace(report, training=TrainingRows([], nominal, matcher), constant=constant)
    return Contents(model, report, guarantees and replace(guarantees, warnings=_marked(guarantees.warnings)))


def without_rows(contents: Contents) -> Contents:
    """Knots stay as they are, since every prediction rests on them."""
    model, report, guarantees = contents
    encoder, support, population = model.encoder, model.support, report.population
    if population is not None:
        population = Population.of(model, population.frame(model), np.array(population.weight))
    encoder = replace(
        encoder,
        blocks=[_rounded(item, report.rows) for item in encoder.blocks],
        ranges={source: list(disclosure.outer_range(np.array(ends))) for source, ends in encoder.ranges.items()},
        readings={name: replace(own, aliases=_common(own.aliases, encoder)) for name, own in encoder.readings.items()},
    )
    clustered = Support.around(support.whitening, support.centres)
    novelty = Novelty.of_distances(clustered.nearest(support.centres.double() @ support.whitening.pinverse())[0])
    model = replace(model, encoder=encoder, support=clustered, novelty=novelty)
    if drift := model.stage(Drift):
        model = model.swapped(Drift(condensed_timeline(drift.timeline, None)))
    largest = report.largest and disclosure.outer_range(np.array([0.0, report.largest]))[report.largest > 0]
    report = replace(
        report, population=population, largest=largest, follow_up=report.follow_up and largest, holds_rows=False
    )
    report = replace(report, training=None)  # without the hashes, and with no digest, it could prove what is false
    if coverage := model.stage(Coverage):
        intervals, sets = ([own.thinned() for own in each] for each in (coverage.intervals, coverage.sets))
        model = without_rare_strata(model.swapped(replace(coverage, intervals=intervals, sets=sets)))
    return Contents(model, report, guarantees)


def _marked(messages: list[str]) -> list[str]:
    found = [Revealing(message) for message in messages]
    for message in found:
        message.public = str(message)
        for pattern, replacement in QUOTES.items():
            message.public = re.sub(pattern, replacement, message.public)
    return [*found]


def _with_rare(item: Any, rows: int) -> Any:
    """An indicator's mean gives its level's share. A level without one may be rare."""
    if isinstance(item, ProductBlock):
        return replace(item, parts=[_with_rare(part, rows) for part in item.parts])
    if not isinstance(item, LevelBlock):
        return item
    shares = np.zeros(len(item.levels))
    shares[item.shown] = np.array(item.means[: len(item.shown)]) / 2
    if len(item.levels) == 2 and item.common is None:
        shares[0] = 1 - shares[1]
    rare = [at for at, level in enumerate(item.levels) if is_rare(level, round(shares[at] * rows))]
    return item.with_rare(rare, item.means)


def _rounded(item: Any, rows: int) -> Block:
    if isinstance(item, ProductBlock):
        return replace(item, parts=[_rounded(part, rows) for part in item.parts])  # type: ignore[misc]
    if not isinstance(item, NumberBlock):
        return item
    typical = np.array(item.typical)
    if len(typical) and rows < 2 * STAND_INS:  # so many quantiles are most of the column
        typical = disclosure.microaggregated(typical, np.ones(len(typical)))
    least, most = disclosure.outer_range(np.array([item.least, item.most]))
    return replace(item, least=least, most=most, typical=typical.tolist())


def _common(aliases: list[str], encoder: Encoder) -> list[str]:
    levelled = (item for item in encoder.blocks if isinstance(item, LevelBlock))
    rare = {labels.key(item.levels[at]) for item in levelled for at in item.rare} if aliases else set()
    return [alias for alias in aliases if labels.key(alias) not in rare]
