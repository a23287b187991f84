"""Which columns may mark the rows of one unit: an identifier, or fine-grained numbers that repeat together."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from anchornet.data.columns import kind_of, numbers
from anchornet.errors import InputError
from anchornet.features.encoder import Encoder
from anchornet.spec.units import Units

FEWEST_UNITS = 10
REPEATED = 1.3  # rows for each unit, on average
# Of the rows, that may be alone in their unit where no column names it. With more, the table is a sample of rows that
# sometimes meet, and rows that are held out at random meet their unit as often as new ones will.
LONE = 0.15
COLUMNS = 200  # that are looked at
ANCHORS = 3  # of the finest repeating numbers, from which the search starts
STEADY = 0.7  # the likeness of a column within units, from which a network could tell the units apart by it
LIFT = 3.0  # times chance, that rows which share some columns must share another
# A column may mark units by itself if it is no grid of rounded values: its least gap is under this share of its usual
# one, and no one size has this share of its gaps.
SPARSE, ALIKE = 0.2, 0.25
_NAME = re.compile(
    r"(.*[_ .])?(id|subject|subj|patient|participant|person|individual|user|customer)s?([_ .]?id)?", re.I
)


def pair_sums(values: np.ndarray, units: np.ndarray) -> tuple[float, float]:
    """The sum of the products of standardised values, over the pairs of rows within units; and how many there are."""
    values, codes = (values - values.mean()) / (values.std() or 1.0), pd.factorize(units)[0]
    return (np.square(np.bincount(codes, values)).sum() - values @ values) / 2, _pairs(codes)


def identifiers(encoder: Encoder, frame: pd.DataFrame, x: np.ndarray) -> list[str]:
    """Those named as one, and text within whose values an input hardly changes. The coarsest come first."""
    roles, found = set(encoder.terms._replace(covariates=[]).columns), {}
    for name in [own for own in frame.columns if own not in roles and isinstance(own, str)][:COLUMNS]:
        if not (is_named_as_one(name) or _is_text(frame[name])) or frame[name].isna().any():
            continue
        codes = pd.factorize(frame[name].astype(str))[0]
        if _could_be_units(codes) and (is_named_as_one(name) or steady_inputs(encoder, x, name, codes)):
            found[name] = codes.max()
    return sorted(found, key=found.__getitem__)


def _is_text(values: pd.Series) -> bool:
    with suppress(InputError):  # a column that the fit does not use need not be readable
        return not pd.api.types.is_numeric_dtype(values) and kind_of(values.iloc[:COLUMNS]) == "category"
    return False


def is_named_as_one(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def steady_inputs(encoder: Encoder, x: np.ndarray, name: str, units: np.ndarray) -> list[int]:
    """Of other columns than this one, among the first few."""
    spans = (span for item, span in zip(encoder.blocks, encoder.spans, strict=True) if name not in item.term.columns)
    sums = {span[0]: pair_sums(x[:, span[0]].astype(float), units) for span in list(filter(None, spans))[:COLUMNS]}
    return [at for at, (products, pairs) in sums.items() if products > STEADY * pairs]


def shared_numbers(encoder: Encoder, frame: pd.DataFrame) -> Units | None:
    """Columns of the formula whose values come again together far more often than chance would have it."""
    names = [name for item in encoder.covariates for name in item.term.columns][:COLUMNS]
    codes = {name: _codes(frame[name]) for name in names if kind_of(frame[name]) == "number"}
    fine = {name: own for name, own in codes.items() if FEWEST_UNITS <= own.max() + 1 <= len(own) / REPEATED}
    for anchor in sorted(fine, key=lambda name: _pairs(fine[name]))[:ANCHORS]:
        chosen, units = [anchor], fine[anchor]
        while (further := _most_shared({name: fine[name] for name in fine if name not in chosen}, units)) is not None:
            chosen, units = [*chosen, further], _crossed(units, fine[further])
        if _could_be_units(units) and _lone(units) <= LONE and (len(chosen) > 1 or _is_sparse(frame[anchor])):
            return Units([name for name in fine if name in chosen])
    return None


def _most_shared(columns: dict[str, np.ndarray], units: np.ndarray) -> str | None:
    """The column that most pairs within these units share too, if that is beyond chance and leaves units."""
    everywhere, within, found = _pairs(np.zeros_like(units)), _pairs(units), {}
    for name, codes in columns.items():
        finer = _crossed(units, codes)
        if _pairs(finer) > LIFT * within * _pairs(codes) / everywhere and finer.max() < len(units) / REPEATED:
            found[name] = _pairs(finer)
    return max(found, key=found.__getitem__, default=None)


def _codes(values: pd.Series) -> np.ndarray:
    """Each gap is a value of its own."""
    codes = pd.factorize(numbers(values))[0]
    return np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)


def _crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return pd.factorize(first * (second.max() + 1) + second)[0]


def _pairs(codes: np.ndarray) -> float:
    sizes = np.bincount(codes).astype(float)
    return float(sizes @ (sizes - 1) / 2)


def _could_be_units(codes: np.ndarray) -> bool:
    """Many and small. A few large sets, such as months or regions, are levels."""
    count, sizes = codes.max() + 1, np.bincount(codes)
    return FEWEST_UNITS <= count <= len(codes) / REPEATED and sizes @ sizes / len(codes) <= 2 * count


def _lone(codes: np.ndarray) -> float:
    return float((np.bincount(codes) == 1).sum() / len(codes))


def _is_sparse(values: pd.Series) -> bool:
    gaps = np.diff(np.unique(numbers(values.dropna())))
    sizes = np.unique(np.log(gaps).round(3), return_counts=True)[1]
    return bool(gaps.min() < SPARSE * np.median(gaps) and sizes.max() < ALIKE * len(gaps))
