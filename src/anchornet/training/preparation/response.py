"""Settling the family and the classes, and checking that the response suits them."""

import re

import numpy as np
import pandas as pd

from anchornet import families
from anchornet.data import labels
from anchornet.data.columns import numbers
from anchornet.errors import InputError, Notes
from anchornet.families import Family
from anchornet.families.base import Responses
from anchornet.families.causes import Causes, CompetingRisks
from anchornet.features.rows import Rows
from anchornet.runtime import GOLDEN
from anchornet.spec.formula import parse
from anchornet.spec.spec import Spec

MAX_CLASSES = 100
BINARY_ROWS = 10  # fewer may have two values by chance
LOGGED = re.compile(r"log|(\b|_)ln(\b|_)", re.IGNORECASE)


def has_classes(spec: Spec, *, numeric: bool) -> bool:
    if spec.family is None:
        return spec.classes is not None or not numeric
    return spec.family.kind in ("label", "ordinal")


def settle(spec: Spec, values: pd.Series, name: str, notes: Notes) -> tuple[Family, list | None]:
    """The family and its classes, from the values of the response."""
    if not has_classes(spec, numeric=values.dtype == np.float64):
        if spec.classes is not None:
            raise InputError("classes= is for the families bernoulli, categorical and ordinal.")
        return spec.family or families.resolve("binomial" if spec.trials else "normal"), None
    classes = labels.distinct(values)
    if spec.classes is not None:
        spelling = {labels.key(label): label for label in classes}
        given = pd.Series(spec.classes, dtype=object)
        if values.dtype == np.float64:  # the command line gives text
            given = pd.Series(numbers(given.rename("classes=")))
        classes = [spelling.get(labels.key(label), labels.plain(label)) for label in given]
        if len({labels.key(label) for label in classes}) < len(classes):
            raise InputError("classes= names a class twice.")
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"The response {name!r} has {len(classes):,} different labels; the limit is {MAX_CLASSES}. "
            "Merge the rare ones, or if they are numbers, mend the cells that are not."
        )
    if len(classes) < 2:
        raise InputError(f"The response {name!r} is constant (it has one class), so there is nothing to fit.")
    family = spec.family or families.resolve("bernoulli" if len(classes) == 2 else "categorical")
    if family.name == "bernoulli" and len(classes) > 2:
        row = int((labels.codes(values, classes[:2] if 0 not in classes else [0, 1]) == labels.UNSEEN).argmax())
        raise InputError(
            f"Column {name!r} has {len(classes)} labels, with {labels.key(values.iloc[row])!r} in row {row + 1}, and "
            "'bernoulli' takes two. Try family='categorical'."
        )
    if family.kind == "ordinal" and spec.classes is None and len(classes) > 2:
        _check_order(values, classes, name, notes)
    return family, classes


def has_exposure(spec: Spec) -> bool:
    """Whether the offset is a logarithm, and the response is not."""
    return bool(LOGGED.search(spec.offset or "")) and not LOGGED.search(parse(spec.formula).response.source)


def is_binary(spec: Spec, values: np.ndarray) -> bool:
    """Whether "auto" takes these numbers as two labels. Events over an exposure are counts, however few."""
    if (
        spec.family
        or spec.trials
        or spec.censors
        or spec.constant
        or len(spec.formulas or ()) > 1
        or has_exposure(spec)
    ):
        return False
    found = np.unique(values).tolist()
    return len(found) == 2 and (found == [0, 1] or len(values) >= BINARY_ROWS) and bool(np.isfinite(found).all())


def _check_order(values: pd.Series, classes: list, name: str, notes: Notes) -> None:
    if not any(isinstance(label, str) for label in classes):
        return
    if not isinstance(values.dtype, pd.CategoricalDtype):
        raise InputError(f"The labels of {name!r} have no known order. List them from low to high in classes=.")
    if not values.dtype.ordered:
        notes.warn(
            f"The labels of {name!r} have no stated order, and were taken as {' < '.join(map(str, classes))}. To "
            "choose it, make the response an ordered pandas Categorical."
        )


def responses(rows: Rows, classes: list | None, causes: list | None = None) -> Responses:
    """For a family's settings, which need only be rough: rows with an upper end are spread evenly up to it."""
    assert rows.y is not None
    y, censored = rows.y.numpy(), None if rows.censored is None else rows.censored.numpy()
    if rows.upper is not None and censored is not None:
        within = (censored == labels.INTERVAL) | (censored == -1) * (y.min() > 0)
        low = np.where(censored == -1, 0.0, y)
        y = np.where(within, low + (rows.upper.numpy() - low) * (np.arange(1, len(y) + 1) * GOLDEN % 1), y)
        censored = np.where(within, 0, censored)
    entry, cause = (None if own is None else own.numpy() for own in (rows.entry, rows.cause))
    return Responses(y, rows.weight.numpy(), censored, len(classes or ()), entry, cause, causes)


def start(family: Family, rows: Rows) -> tuple[list[float], list[float]]:
    """The origin and the unit of each parameter."""
    assert rows.y is not None
    offset = np.zeros(len(rows)) if rows.offset is None else rows.offset.numpy()
    y = rows.y if rows.upper is None or family.kind == "count" else (rows.y + rows.upper) / 2
    origin, unit = family.given(rows.trials).start(y.numpy(), rows.weight.numpy(), offset)
    return origin.tolist(), unit.tolist()


def check_roles(spec: Spec, family: Family) -> None:
    if family.needs_trials != bool(spec.trials):
        raise InputError(f"The family {family.name!r} {'needs' if family.needs_trials else 'takes no'} trials=.")
    if family.kind == "label" and spec.censors:
        raise InputError(
            "Labels have no order, so they cannot be censored. "
            "Leave out event= and censored=, or give a response of numbers."
        )
    if family.kind == "ordinal" and (spec.upper or spec.entry):
        raise InputError("upper= and entry= are for numbers, and 'ordinal' has classes.")
    if isinstance(family, CompetingRisks) and (len(spec.causes or ()) < 2 or spec.upper):
        raise InputError(
            "'competing_risks' needs event= with two causes or more, at exact times and so without upper=. "
            "Leave family= out."
        )
    if isinstance(family, Causes) and spec.time:
        raise InputError(f"time= is for forecasts, which {family.name!r} cannot make. A lifetime goes left of the ~.")
    if isinstance(family, Causes) and (not spec.censors or spec.offset or spec.varying or spec.monotone):
        raise InputError(
            f"{family.name!r} needs censored rows, and takes no offset=, varying= or monotone=, since it has "
            "no mean for those to move. Leave them out."
        )
    if family.leading > 1 and (spec.offset or spec.varying):
        raise InputError(
            "More than two unordered labels take no offset= or varying=. Put those columns in the formula."
        )
