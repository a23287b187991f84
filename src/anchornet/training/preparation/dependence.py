"""Finding dependence that no role declares, in the errors of a pilot fit, and preparing the table again for it."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # which loads its parts only when they are used
import torch

from anchornet.data.columns import days, kind_of
from anchornet.errors import InputError
from anchornet.features.blocks.numbers import NumberBlock
from anchornet.features.clock import FEWEST_TIMES
from anchornet.features.rows import Rows
from anchornet.model import scoring
from anchornet.model.distribution.predictive import Predictive
from anchornet.runtime import lottery
from anchornet.spec.formula import parse
from anchornet.spec.spec import Spec
from anchornet.spec.units import Units
from anchornet.training.preparation import omissions, pilots, repeats
from anchornet.training.preparation.prepared import Prepared
from anchornet.training.preparation.targets import normal_scores

FEWEST_ROWS = 40
DATE_COLUMNS, LOOKED_AT = 4, 200  # at most; and the rows that show whether text holds dates
WILD = 1e-4  # a PIT beyond which a row counts no further
LEAST = 0.02  # a correlation below which nothing that is predicted would change
# Standard errors that it must reach. Holding units out whole costs little if they are none; a drift costs more.
UNIT_ERRORS, DATE_ERRORS = 2.0, 3.0
# Of the response's variance. Where a pilot leaves less, and unnamed units share only the lesser part of that, they are
# the settings of a designed experiment, and what they share is the pilot's own misfit.
MISFIT = 0.03
SMALL_UNITS = 30  # rows on average, up to which an identifier in the formula stands for a population
STRETCHES = 40  # of the dates, where those are units
FEWEST_STRETCHES = 6  # in the test, which tries fourfold steps from these down to pairs of neighbours


class Likeness(NamedTuple):
    """The correlation between the errors of rows that belong together."""

    value: float
    pairs: float

    @property
    def errors(self) -> float:
        """Its standard errors from none, or 0 where it is too small to matter."""
        return self.value * math.sqrt(self.pairs) if self.value > LEAST else 0.0

    @classmethod
    def of(cls, errors: np.ndarray, sets: np.ndarray, apart: np.ndarray | None = None) -> "Likeness":
        """Pairs that are also in one of the units `apart` do not count."""
        products, pairs = repeats.pair_sums(errors, sets)
        if apart is not None:
            within = repeats.pair_sums(errors, _crossed(sets, apart))
            products, pairs = products - within[0], pairs - within[1]
        return cls(products / max(pairs, 1.0), pairs)


@dataclass(frozen=True)
class Search:
    """`again` prepares the same table under another spec."""

    asked: Spec
    again: Callable[[Spec], Prepared]
    may_forecast: bool

    def run(self, prepared: Prepared, *, units: bool, dates: bool) -> Prepared:
        if len(prepared.frame) >= FEWEST_ROWS:
            prepared = self._with_structure(prepared, units=units, dates=dates)
        rows = prepared.table.frame[prepared.table.keep]
        prepared.notes.warnings.extend(
            omissions.warnings(prepared.spec, prepared.encoder, rows, units=units, dates=dates)
        )
        return prepared

    def _with_structure(self, prepared: Prepared, *, units: bool, dates: bool) -> Prepared:
        spec, notes = self.asked, []
        if units and not spec.group and (found := self._with_units(prepared)):
            spec, prepared, notes = found[0], found[1], [found[2]]
        if dates and not spec.time:
            prepared = self._with_dates(spec, prepared)
        prepared.notes.notes[:0] = notes
        return prepared

    def _with_units(self, prepared: Prepared) -> tuple[Spec, Prepared, str] | None:
        encoder, frame, x = prepared.encoder, prepared.frame, prepared.source.sample.x.numpy()
        listed = [Units([name]) for name in repeats.identifiers(encoder, frame, x)]
        for units in listed or filter(None, [repeats.shared_numbers(encoder, frame)]):
            spec = self._for_identifier(prepared, units) if listed else replace(self.asked, units=units)
            if spec is None or (likeness := _within(prepared, units, named=bool(listed))).errors < UNIT_ERRORS:
                continue
            how = "They are held out together, so intervals are for new units, and effects allow for them."
            if spec.group:
                how = f"So the fit went on as with group={spec.group!r}."
            note = f"The errors of {units.describe()} have a correlation of {likeness.value:.2f}. {how}"
            with suppress(InputError):  # an interaction or another role needs it as a term
                return spec, self.again(spec), f"{note} group=False turns that off."
        return None

    def _for_identifier(self, prepared: Prepared, units: Units) -> Spec | None:
        """One that the formula takes in is the fit's group, unless it serves as well as levels, or was asked to."""
        (name,), encoder, x = units.columns, prepared.encoder, prepared.source.sample.x.numpy()
        terms = [item.term for item in encoder.covariates if name in item.term.columns]
        if not terms:
            return replace(self.asked, units=units)
        codes = units.of(prepared.frame)
        count, steady = len(np.unique(codes)), repeats.steady_inputs(encoder, x, name, codes)
        singled_out = any(len(np.unique(x[:, at])) > min(count / 2, repeats.FEWEST_UNITS) for at in steady)
        asked_for = self.asked.method.readable and terms[0] in parse(self.asked.formula).added
        if asked_for or len(codes) > SMALL_UNITS * count or not (singled_out or repeats.is_named_as_one(name)):
            return None
        formula = " - ".join([self.asked.formula, *(term.source for term in terms)])
        return replace(self.asked, formula=formula, group=name, found_group=True)

    def _with_dates(self, spec: Spec, prepared: Prepared) -> Prepared:
        """A date that the formula leaves out may be known only afterwards, so no prediction may rest on it."""
        found = {name: _along(prepared, name, time) for name, time in _dates(prepared).items()}
        name = max(found, key=lambda name: found[name].errors, default=None)
        if name is None or found[name].errors < DATE_ERRORS:
            return prepared
        finding = f"The errors of neighbouring rows along {name!r} have a correlation of {found[name].value:.2f}"
        if self.may_forecast and name in prepared.encoder.columns and prepared.table.pieces is None:
            with suppress(InputError):  # some are missing or astray, or an interaction needs them as a term
                forecasting = self.again(replace(spec, time=name))
                note = f"{finding}, so the fit went on as with time={name!r}. time=False turns that off."
                forecasting.notes.notes.insert(0, note)
                return forecasting
        if not spec.units and not spec.group:
            time = days(prepared.frame[name])
            units = Units([name], float(np.nanmax(time) - np.nanmin(time)) / STRETCHES)
            prepared = self.again(replace(spec, units=units))
            finding += f", so {units.describe()} are held out whole"
        prepared.notes.warn(
            f"{finding}. The predictions are for rows among the table's own dates. To forecast later ones, fit with "
            f"time={name!r}; time=False turns this off."
        )
        return replace(prepared, serial=name)


def _within(prepared: Prepared, units: Units, *, named: bool) -> Likeness:
    """In a pilot that holds them out whole, and so cannot have memorised them."""
    unit, sample = units.of(prepared.frame), prepared.source.sample
    chosen = np.sort(lottery(unit, 0).argsort(kind="stable")[: pilots.ROWS])
    places, errors, centres = _errors(prepared, replace(sample, unit=torch.from_numpy(unit)), chosen)
    found = Likeness.of(normal_scores(errors), unit[places])
    with np.errstate(invalid="ignore"):  # a pilot may predict a constant
        unexplained = 1 - np.corrcoef(scipy.stats.rankdata([sample.fields()["y"][places], centres], axis=1))[0, 1] ** 2
    return found._replace(value=0.0) if not named and found.value < 0.5 and unexplained < MISFIT else found


def _dates(prepared: Prepared) -> dict[str, np.ndarray]:
    found: dict[str, np.ndarray] = {}
    for name, values in prepared.frame.select_dtypes(exclude=["number", "bool", "category"]).items():
        with suppress(InputError):  # a column that the fit does not use need not be readable
            if len(found) < DATE_COLUMNS and kind_of(values.iloc[:LOOKED_AT]) == "date":
                found[str(name)] = days(values)
    return {name: own for name, own in found.items() if len(np.unique(own[np.isfinite(own)])) >= FEWEST_TIMES}


def _along(prepared: Prepared, name: str, time: np.ndarray) -> Likeness:
    """The clearest, in stretches of any length, over all the rows and within each factor's groups.

    A flexible fit can trace its errors by the date itself, which hides them and forecasts nothing. So here its date is
    held still, and a line in it stands for any true trend.
    """
    rows, encoder, known = prepared.source.sample, prepared.encoder, np.flatnonzero(np.isfinite(time))
    x, inputs = rows.x.clone(), zip(encoder.blocks, encoder.spans, strict=True)
    x[:, [span[0] for item, span in inputs if item.term.name == name and isinstance(item, NumberBlock)]] = 0
    chosen = np.sort(known[lottery(known, 0).argsort()[: pilots.ROWS]])
    if len(chosen) < FEWEST_ROWS:
        return Likeness(0.0, 0.0)
    places, errors, _ = _errors(prepared, replace(rows, x=x), chosen)
    line = np.vander(time[places] - time[places].mean(), 2)
    errors = normal_scores(errors - line @ np.linalg.lstsq(line, errors)[0])
    rank = np.lexsort([lottery(places, 1), time[places]]).argsort()  # records are in the order of their response
    apart, found = None if rows.unit is None else rows.unit[places].numpy(), []
    for count in np.geomspace(FEWEST_STRETCHES, len(rank) / 2, 1 + math.ceil(math.log(len(rank) / 12, 4))):
        stretch = (rank * count / len(rank)).astype(np.int64)
        found.append(Likeness.of(errors, stretch, apart))
        found += [Likeness.of(errors, _crossed(stretch, own[places])) for own in _groups(rows)]
    return max(found, key=lambda own: own.errors)


def _groups(rows: Rows) -> np.ndarray:
    return np.zeros((0, len(rows))) if rows.group is None else rows.group.T.numpy()


def _crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return pd.MultiIndex.from_arrays([first, second]).factorize()[0]


def _errors(prepared: Prepared, rows: Rows, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The places of the rows that a pilot held out, the probits of their PITs, and their centres."""
    rows = replace(rows, row=torch.arange(len(rows)))[chosen]
    problem = (prepared.choice and prepared.choice.provisional()) or prepared.problem
    parts = pilots.predictions(prepared.spec, problem, rows, every_fold=True)
    errors = scipy.special.ndtri(np.concatenate([_error(*part) for part in parts]).clip(WILD, 1 - WILD))
    places, centres = zip(*((own.row, found.marginals.mean[0, :, 0]) for found, own in parts), strict=True)
    return torch.cat(places).numpy(), errors, torch.cat(centres).numpy()


def _error(predictive: Predictive, rows: Rows) -> np.ndarray:
    """The middle of each PIT's range. For labels, that of the commonest class against the rest."""
    assert rows.y is not None
    if predictive.family.kind != "label":
        return np.mean(predictive.rank_range(scoring.seen(rows)), 0)
    table = predictive.probabilities().to_numpy()
    return ((rows.y.numpy() == table.mean(0).argmax()) - table[:, table.mean(0).argmax()] + 1) / 2
