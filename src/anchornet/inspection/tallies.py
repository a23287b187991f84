"""How many rows, and how much exposure and how many events, stand behind a figure."""

import numpy as np
import pandas as pd

from anchornet.data.columns import kind_of, numbers
from anchornet.errors import InputError
from anchornet.features.rows import Rows
from anchornet.model.model import Model
from anchornet.spec.formula import column

FEW_VALUES = 10  # a number with more is cut into quarters


def exposure_of(model: Model, rows: Rows) -> np.ndarray | None:
    """The trials, or what an offset is the logarithm of."""
    if rows.trials is not None:
        return rows.trials.numpy()
    if rows.offset is not None and model.family.parameters[0].link == "log":
        return rows.offset.exp().numpy()
    return None


def counted(model: Model, frame: pd.DataFrame, weight: np.ndarray, chosen: list[int]) -> dict[str, np.ndarray]:
    """What each row adds to each tally that this fit and this table have: (rows, chosen classes or 1)."""
    outcome, found = model.encoder.outcome, {"rows": np.ones((len(frame), 1))}
    if (exposure := exposure_of(model, model.encoder.encode(frame).rows)) is not None:
        found["exposure"] = (weight * exposure)[:, None]
    if has_responses(model, frame):
        y = outcome.y(frame)
        if outcome.censors:
            found["events"] = (weight * ~np.isnan(y) * (outcome.censoring(frame, ~np.isnan(y)) != 1))[:, None]
        elif chosen:
            found["events"] = weight[:, None] * (y[:, None] == chosen)
        elif model.family.kind == "count":
            found["events"] = (weight * np.nan_to_num(y))[:, None]
        elif 0.0 in model.family.heaps and model.family.name != "normal":  # such as the policies with a claim
            found["events"] = (weight * (y > 0))[:, None]
    return {name: np.broadcast_to(own, (len(frame), len(chosen) or 1)) for name, own in found.items()}


def weights_in(model: Model, frame: pd.DataFrame) -> np.ndarray:
    """Ones, if the table lacks the fit's column of weights."""
    outcome = model.encoder.outcome
    weighted = outcome.weights and set(outcome.terms[1].columns) <= set(frame.columns)
    return outcome.weight(frame) if weighted else np.ones(len(frame))


def has_responses(model: Model, frame: pd.DataFrame) -> bool:
    return {name for term in model.encoder.outcome.terms for name in term.columns} <= set(frame.columns)


def sets_by(name: str, frame: pd.DataFrame, most: int, like: pd.DataFrame | None = None) -> tuple[np.ndarray, list]:
    """Each row's set, and the sets' names: a column's levels or quarters. The rows `like` decide them, if given."""
    if not isinstance(name, str):
        raise InputError(f"by= takes the name of a column, not a {type(name).__name__}.")
    values, usual = column(name).evaluate(frame), column(name).evaluate(frame if like is None else like)
    if kind_of(usual) == "number" and usual.nunique() > FEW_VALUES:
        usual, edges = pd.qcut(pd.Series(numbers(usual)), 4, duplicates="drop", retbins=True)
        values = pd.cut(pd.Series(numbers(values)), [-np.inf, *edges[1:-1], np.inf], labels=usual.cat.categories)
    names = pd.factorize(usual, sort=True, use_na_sentinel=False)[1]
    if len(names) > most:
        raise InputError(f"by={name!r} has {len(names):,} levels; the limit is {most:,}. Merge or bin them first.")
    known = pd.Index(np.asarray(names, dtype=object), dtype=object)
    missing = known.isna().argmax() if known.hasnans else -1
    return np.where(values.isna(), missing, known.get_indexer(pd.Index(values, dtype=object))), list(names)
