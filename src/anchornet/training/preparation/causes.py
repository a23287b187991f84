"""The causes that `event=` tells apart, where it holds more than true and false."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from anchornet.data import disclosure, labels
from anchornet.data.columns import words
from anchornet.errors import InputError
from anchornet.families.causes import MAX_CAUSES, CompetingRisks
from anchornet.spec.formula import parse_term
from anchornet.spec.outcome import Outcome, refuse
from anchornet.spec.spec import Spec

UNENDED = re.compile(r"\b(alive|lost|ltfu|censor|withdr|ongoing)", re.IGNORECASE)


def settled(spec: Spec, outcome: Outcome, frame: pd.DataFrame, keep: np.ndarray) -> Spec:
    """With its causes, and the family that several of them need."""
    if outcome.event is None or spec.causes is not None:
        return spec
    column = parse_term(outcome.event).evaluate(frame)
    values, sides = words(column).where(keep), labels.censoring(column, as_event=True)
    if not (values.notna() & (sides == labels.NO_SIDE)).any():
        return spec
    if not (keep & (sides == 1)).any():
        found = labels.distinct(values)
        hint = f" For R's coding of 1 and 2, give event='I({outcome.event} - 1)'." if found == [1, 2] else ""
        raise InputError(
            f"{column.name!r} holds {repr(found)[1:-1]:.80}, and none says that a row was censored. Write 0 or "
            f"'censored' for such rows, and true or a cause for the rest.{hint}"
        )
    causes = labels.distinct(values[sides != 1])
    if len(causes) > MAX_CAUSES:
        raise InputError(
            f"event= takes true or false, or up to {MAX_CAUSES} causes, and {column.name!r} has {len(causes):,}."
        )
    codes = labels.codes(values, causes)
    rare = np.isin(codes, np.flatnonzero(np.bincount(codes[codes >= 0]) < disclosure.FEW_ROWS))
    refuse(column.name, column, rare, f"true or false, or a cause that {disclosure.FEW_ROWS} rows or more have")
    if alike := labels.lookalikes(causes):
        raise InputError(f"{column.name!r} has the causes {' and '.join(map(repr, alike[0]))}. Spell them alike.")
    if unended := [own for own in causes if UNENDED.search(str(own))]:
        raise InputError(
            f"{column.name!r} holds {unended[0]!r}, which would count as an event. If it means censored, write 0 "
            "or 'censored' there; if not, give that cause another name."
        )
    if len(causes) == 1:
        return replace(spec, causes=causes)
    if spec.family is not None and not isinstance(spec.family, CompetingRisks):
        raise InputError(
            f"{column.name!r} has {len(causes)} causes, and {spec.family.name!r} knows only one. "
            "Leave family= out, or give event= a column of true or false."
        )
    return replace(spec, causes=causes, family=CompetingRisks())
