"""Learning the encoder: a block for each term of the formula."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from anchornet.data import disclosure
from anchornet.data.readings import Reading
from anchornet.errors import InputError, Notes
from anchornet.features.blocks.block import Block, Column, TermBlock
from anchornet.features.blocks.calendar import CalendarBlock
from anchornet.features.blocks.levels import LevelBlock
from anchornet.features.blocks.numbers import NumberBlock
from anchornet.features.blocks.place import PlaceBlock
from anchornet.features.blocks.products import ProductBlock, size_of
from anchornet.features.blocks.text import TextBlock
from anchornet.features.clock import Clock
from anchornet.features.encoder import Encoder
from anchornet.features.factors import Factor
from anchornet.features.slopes import Slope
from anchornet.spec.formula import Term
from anchornet.spec.options import Tails
from anchornet.spec.terms import Terms
from anchornet.training.preparation.targets import Targets

# Each term goes to the first of these that takes it.
BLOCKS: list[type[TermBlock]] = [LevelBlock, NumberBlock, TextBlock, PlaceBlock]

MAX_INPUTS = 10_000


def learn_encoder(
    terms: Terms,
    frame: pd.DataFrame,
    weight: np.ndarray,
    notes: Notes,
    *,
    readings: dict[str, Reading],
    tails: Tails,
    factors: list[Factor],
    clock: Clock | None,
    pooled: dict[str, list],
) -> Encoder:
    """Learn from rows that all have a response. `pooled` has the levels of each term that is to be pooled."""
    blocks = _blocks(terms, frame, weight, notes, tails, pooled, clock)
    blocks += _products(terms.products, blocks, frame, weight)
    if clock and clock.date and (calendar := CalendarBlock.learn(clock, frame, weight)):
        blocks.append(calendar)
    slopes = [Slope.learn(term, frame, weight, notes) for term in terms.varying]
    unscaled = {slope.source: slope.read(frame) for slope in slopes}
    if terms.outcome.offset:
        unscaled[terms.outcome.offset] = terms.outcome.exposure(frame)["offset"]
    ranges = {source: list(disclosure.outer_range(values)) for source, values in unscaled.items()}
    return Encoder(terms.outcome, blocks, slopes, factors, readings=readings, ranges=ranges, clock=clock)


def _blocks(
    terms: Terms,
    frame: pd.DataFrame,
    weight: np.ndarray,
    notes: Notes,
    tails: Tails,
    pooled: dict[str, list],
    clock: Clock | None,
) -> list[Block]:
    """Those that are scored come last, since they are learnt beside the others."""
    blocks: list[Block] = []
    size = 0
    for term in sorted(terms.covariates, key=lambda term: bool(term.scored)):
        others = [item for item in blocks if not {*item.term.columns} & {*term.columns}] if term.scored else []
        targets = Targets(terms.outcome, frame, others, clock)
        own: Tails = "guarded" if term.smooth and tails == "straight" else tails
        column = Column(term, frame, weight, notes, own, pooled.get(term.source), targets)
        item = next(kind for kind in BLOCKS if kind.takes(column)).learn(column)
        if item is None:
            notes.note(f"{term.name!r} is constant or wholly missing, and was left out.")
            continue
        blocks.append(item)
        size += len(item.names)
        if size > MAX_INPUTS:
            raise InputError(f"The columns and their levels make more than {MAX_INPUTS:,} inputs, the limit.")
    if size > len(frame):
        notes.note(
            f"There are more inputs ({size:,}) than rows ({len(frame):,}), so effects are rough. "
            "Fewer columns would sharpen them."
        )
    return blocks


def _products(
    products: Sequence[Sequence[Term]], blocks: list[Block], frame: pd.DataFrame, weight: np.ndarray
) -> list[Block]:
    """Without those of which a part was constant, and left out."""
    known = {item.term.name: item for item in blocks if isinstance(item, NumberBlock | LevelBlock)}
    each = [[known[term.name] for term in own] for own in products if all(term.name in known for term in own)]
    if sum(len(item.names) for item in blocks) + sum(map(size_of, each)) > MAX_INPUTS:
        raise InputError(f"With their interactions, the columns make more than {MAX_INPUTS:,} inputs, the limit.")
    return [ProductBlock.bare(parts).centred(frame, weight) for parts in each]
