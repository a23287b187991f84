"""Learning conformal coverage from rows that a model never saw."""

from dataclasses import replace

import numpy as np
import pandas as pd

from anchornet.data import disclosure
from anchornet.errors import DETAIL, InputError, Revealing
from anchornet.features.blocks.levels import level_codes, levels_of
from anchornet.features.encoder import Strata
from anchornet.model.distribution.conformal import Ranking, depths
from anchornet.model.model import Model
from anchornet.model.stages.coverage import SHOWN_LEVEL, Coverage
from anchornet.spec.formula import column
from anchornet.training.guarantees.unseen import Unseen, equal_units

MAX_STRATA = 1_000


def conformalized(model: Model, unseen: Unseen, frame: pd.DataFrame, by: str | None) -> tuple[Model, list[str]]:
    """With that as its last stage; and the warnings."""
    model, rows, levels, strata = model.without(Coverage), unseen.rows, [], np.zeros(len(unseen.rows), dtype=np.int64)
    assert rows.y is not None
    if by is not None:
        values = column(by).evaluate(frame).iloc[rows.row.numpy()]
        if len(levels := levels_of(values)) > MAX_STRATA:
            raise InputError(f"by={by!r} has {len(levels):,} levels; the limit is {MAX_STRATA:,}. Bin it first.")
        strata = level_codes(values, levels)

    def ranked(scores: np.ndarray) -> list[Ranking]:
        scores, units = np.where(unseen.strange | np.isnan(scores), -np.inf, scores), unseen.units
        each = (strata == at for at in range(max(len(levels), 1)))
        return [Ranking.of(scores[own], equal_units(units[own], rows.weight[own]), unseen.refused) for own in each]

    predictive, y, sets = model.predictive(rows), rows.y.numpy(), []
    if predictive.classes is not None:
        sets = ranked(predictive.probabilities().to_numpy()[np.arange(len(y)), y.astype(int)])
    coverage = Coverage(
        intervals=[] if predictive.family.kind == "label" else ranked(depths(predictive, y)),
        sets=sets,
        by=by,
        rows=len(rows),
        scope=unseen.scope.words,
        caveats=unseen.scope.caveats,
        new_factor=unseen.scope.new_factor,
    )
    encoder = replace(model.encoder, strata=None if by is None else Strata(by, levels))
    return without_rare_strata(replace(model, encoder=encoder).then(coverage)), _warnings(coverage, levels)


def without_rare_strata(model: Model) -> Model:
    """A level of so few rows has no finite interval at the usual levels, so it goes, and its name with it."""
    coverage, strata = model.stage(Coverage), model.encoder.strata
    if coverage is None or strata is None:
        return model
    kept = [at for at, own in enumerate(coverage.intervals or coverage.sets) if own.size >= disclosure.FEW_ROWS]
    levels = [strata.levels[at] for at in kept] or [f"{disclosure.HIDDEN}levels)"]
    intervals, sets = (own and [own[at] for at in kept or [0]] for own in (coverage.intervals, coverage.sets))
    model = replace(model, encoder=replace(model.encoder, strata=replace(strata, levels=levels)))
    return model.swapped(replace(coverage, intervals=intervals, sets=sets))


def _warnings(coverage: Coverage, levels: list) -> list[str]:
    rankings, by = coverage.intervals or coverage.sets, coverage.by
    short = [at for at, own in enumerate(rankings) if own.threshold(SHOWN_LEVEL) == -np.inf]
    if not short:
        return []
    where = f" in {len(short):,} level(s) of {by!r}{DETAIL}" if by else ""
    units = "rows" if coverage.new_factor is None else "groups"
    text = (
        f"The {SHOWN_LEVEL:.0%} {'intervals' if coverage.intervals else 'sets'} rule out nothing{where}: they take at "
        f"least {rankings[0].rows_needed(SHOWN_LEVEL)} unseen {units}, with few responses that the fit rules out."
    )
    return [Revealing.of(text, f", such as {levels[short[0]]!r}" if by else "")]
