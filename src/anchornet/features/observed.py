"""The rows that have a response, which must lie in the family's support."""

import numpy as np
import pandas as pd

from anchornet.data.columns import numbers
from anchornet.errors import InputError
from anchornet.families import Family, advice
from anchornet.features.encoder import Encoder
from anchornet.features.rows import Rows
from anchornet.spec.formula import parse_term
from anchornet.spec.outcome import Outcome


def check_support(outcome: Outcome, family: Family, frame: pd.DataFrame) -> None:
    trials = numbers(parse_term(outcome.trials).evaluate(frame)) if outcome.trials else np.inf
    if outcome.classes is not None:
        if family.kind == "ordinal" and outcome.censors:
            _check_room_above(outcome, frame, len(outcome.classes) - 1)
        return
    y = outcome.y(frame)
    used = ~np.isnan(y) & (outcome.weight(frame) > 0) & ~outcome.vacuous(frame)
    finite = np.isfinite(y)
    bad = used & ~(finite & family.valid(np.where(finite, y, 0.0)))
    if bad.any():
        row = int(bad.argmax())
        remedy = "No family takes that: mend or empty it."
        if finite[row]:
            remedy = advice.for_support(family, y[used & finite], censored=outcome.censors)
        raise InputError(
            f"Column {outcome.name!r} has {y[row]:g} in row {row + 1}, but {family.name!r} "
            f"takes {family.support}. {remedy}"
        )
    if (over := used & (y > trials) & (trials >= 0)).any():
        raise InputError(
            f"Column {outcome.name!r} has more successes than trials in row {over.argmax() + 1}. Mend that row."
        )
    if outcome.trials:
        _check_room_above(outcome, frame, trials)


def _check_room_above(outcome: Outcome, frame: pd.DataFrame, top: np.ndarray | float) -> None:
    highest = (outcome.y(frame) == top) & (outcome.weight(frame) > 0)
    censored = outcome.censoring(frame, highest)
    if censored is not None and (bad := highest & (censored == 1)).any():
        raise InputError(
            f"Row {bad.argmax() + 1} is right-censored at the highest value that {outcome.name!r} can take. "
            "Censored means above the value given, so mark it as observed."
        )


def observed(encoder: Encoder, family: Family, frame: pd.DataFrame) -> Rows:
    """The rows with a response, which must lie in the family's support."""
    check_support(encoder.outcome, family, frame)
    return encoder.observed(frame)
