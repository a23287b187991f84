"""A few rows that stand for many, for `explain` to compare a row with."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
import scipy  # which loads its parts only when they are used
from pandas.api import types

from anchornet.data import disclosure, labels
from anchornet.data.columns import days, numbers
from anchornet.features.blocks.levels import LevelBlock
from anchornet.features.blocks.text import ANY
from anchornet.features.encoder import Encoder
from anchornet.features.rows import Rows
from anchornet.model.importance import rough_predictions
from anchornet.model.latent import rows_for
from anchornet.model.model import Model
from anchornet.spec.formula import parse_term

ROWS = 32  # that stand for the training table
CANDIDATES, FEATURES = 2_000, 100  # the most rows to choose among, and columns of x to match
CLUSTERS = 16  # within which columns are shuffled. So many keep most of a correlation
PASSES = 3  # over the strata. A fourth seldom changes a choice
SPARE = 4  # of the rows, for what no stratum shows, such as a flag that few rows have
EXACTLY = 1e3  # times the weight of the other means, with which the shares' sum and the mean prediction are matched
TINY = 1e-12  # keeps a constant from being divided by 0


@dataclass(frozen=True, eq=False)
class Population:
    """Made-up rows, as a model file holds them. Each column's value comes from another row of a cluster, and a number
    is the mean of several rows' values.
    """

    columns: dict[str, list[str | float | None]]
    weight: list[float]

    @classmethod
    def of(cls, model: Model, frame: pd.DataFrame, weight: np.ndarray) -> "Population | None":
        """None where no made-up row has an offset, trials and slopes that can be worked out."""
        encoder = model.encoder
        frame, weight = _candidates(model, frame, weight, ROWS)
        rows = encoder.encode(frame).rows
        x = rows.x[:, :FEATURES].double().numpy()
        weight = _centring(x, weight)
        made = _shuffled(encoder, frame, weight, x)
        usable = _usable(encoder, made)
        if not usable.any():
            return None
        mean = float(np.average(_predicted(model, rows), weights=weight))
        made, shares = standing_for(model, made[usable], np.ones(usable.sum()), ROWS, mean)
        return cls({name: _plain(made[name]) for name in encoder.predicting}, shares.tolist())

    def frame(self, model: Model) -> pd.DataFrame:
        columns = {name: pd.Series(values, dtype=object).infer_objects() for name, values in self.columns.items()}
        return model.encoder.read(pd.DataFrame(columns)) if columns else pd.DataFrame(index=range(len(self.weight)))


def players_of(encoder: Encoder) -> dict[str, list[str]]:
    """Each column is a player. A place's coordinates move together, as do nested factors: a school has one district."""
    factors, sets = {own.name: own for own in encoder.factors}, [[name] for name in encoder.predicting]
    nested = ((factors[own].grouping.terms for own in (factor.name, *factor.parents)) for factor in encoder.factors)
    links = [{name for terms in each for term in terms for name in term.columns} for each in nested]
    for linked in (*links, *map(set, encoder.places.values())):
        together = sorted(
            (name for columns in sets if linked & set(columns) for name in columns), key=encoder.predicting.index
        )
        sets = [columns for columns in sets if not linked & set(columns)] + [together]
    names = {frozenset(columns): name for name, columns in encoder.places.items()}
    return {names.get(frozenset(columns), "/".join(columns)): columns for columns in sets}


def _shuffled(encoder: Encoder, frame: pd.DataFrame, weight: np.ndarray, x: np.ndarray) -> pd.DataFrame:
    random, parts = np.random.default_rng(0), disclosure.clusters(x, CLUSTERS)
    levelled = (item for item in encoder.blocks if isinstance(item, LevelBlock) and item.term.plain)
    rare = {item.term.name: np.isin(item.read(frame), item.rare) for item in levelled}
    for own in (own for own in encoder.factors if own.rare):
        rare[own.name] = np.isin(own.positions(own.grouping.evaluate(frame)), own.rare)
    kept = [*encoder.terms.grouping_terms, *(slope.term for slope in encoder.slopes if slope.levels)]
    named, columns = {term.name for term in kept if term.plain}, {}  # a prediction needs these names anyway
    texts = {item.term.name for item in encoder.blocks if item.term.scored == "text"} - named
    for pair in encoder.places.values():
        frame = frame.assign(
            **dict(zip(pair, _centres(np.column_stack([numbers(frame[own]) for own in pair])).T, strict=True))
        )
    for names in players_of(encoder).values():
        source = np.empty(len(frame), dtype=np.int64)
        for rows in parts:  # by weight, and each row once where the weights are equal
            places = (np.arange(len(rows)) + 0.5) / len(rows) * weight[rows].sum()
            source[rows] = random.permutation(rows[weight[rows].cumsum().searchsorted(places)])
        for name in names:
            values = frame[name].reset_index(drop=True)
            if name in texts:
                values = pd.Series([ANY] * len(frame))
            elif name in rare:
                values = _common(values, rare[name], random)
            elif name not in named:
                values = _averaged(values, weight)
            columns[name] = values.take(source).reset_index(drop=True)
    return pd.DataFrame(columns, index=range(len(frame)))


def _common(values: pd.Series, rare: np.ndarray, random: np.random.Generator) -> pd.Series:
    """A rare level gives way to a common one. Without any it is a gap, which is averaged over the levels."""
    source = np.arange(len(values))
    if rare.all():
        return pd.Series([None] * len(values), dtype=object)
    source[rare] = random.choice(source[~rare], rare.sum())
    return values.take(source)


def _centres(places: np.ndarray) -> np.ndarray:
    """Of clusters, since two coordinates that were each averaged apart would still point to one row."""
    known, found = np.flatnonzero(np.isfinite(places).all(1)), np.full_like(places, np.nan)
    for rows in disclosure.clusters(places[known], len(known)) if len(known) >= disclosure.FEW_ROWS else ():
        found[known[rows]] = places[known[rows]].mean(0)
    return found


def _averaged(values: pd.Series, weight: np.ndarray) -> pd.Series:
    """Whole numbers and whole days stay whole."""
    is_date = types.is_datetime64_any_dtype(values)
    found = days(values) if is_date else numbers(values).copy()
    known = np.isfinite(found)
    if known.any():
        means = disclosure.microaggregated(found[known], weight[known])
        found[known] = means if (found[known] % 1).any() else means.round()
    found[~known] = np.nan
    if not is_date:
        return pd.Series(found)
    stamps = pd.Series((found * 86_400).round().astype("datetime64[s]"))
    return stamps.dt.tz_localize(values.dt.tz, ambiguous=np.ones(len(found), bool), nonexistent="shift_forward")


def _usable(encoder: Encoder, frame: pd.DataFrame) -> np.ndarray:
    """A role such as log(end - start) may fail once its columns come from different rows."""
    sources = [encoder.outcome.offset, *(slope.source for slope in encoder.slopes if not slope.levels)]
    usable = np.ones(len(frame), dtype=bool)
    for source in filter(None, sources):
        usable &= np.isfinite(numbers(parse_term(source).evaluate(frame)))
    if encoder.outcome.trials:
        trials = numbers(parse_term(encoder.outcome.trials).evaluate(frame))
        usable &= (trials >= 0) & (trials % 1 == 0)
    return usable


def _candidates(model: Model, frame: pd.DataFrame, weight: np.ndarray, count: int) -> tuple[pd.DataFrame, np.ndarray]:
    if len(frame) <= (most := max(count, rows_for(model.problem, CANDIDATES))):
        return frame, weight
    some = np.random.default_rng(0).choice(len(frame), most, replace=False)
    return frame.iloc[some], weight[some]


def _predicted(model: Model, rows: Rows) -> np.ndarray:
    return rough_predictions(model, rows)[:, 0].nan_to_num(0, 0, 0).numpy()


def standing_for(
    model: Model, frame: pd.DataFrame, weight: np.ndarray, count: int, mean: float | None = None
) -> tuple[pd.DataFrame, np.ndarray]:
    """Up to `count` rows with their shares. Most come one from each stratum of the prediction, and together they have
    this `mean` of `rough_predictions`, or else the candidates' own, and nearly their mean and variance in each input.
    """
    if len(frame) <= count:
        return frame, weight / weight.sum()
    frame, weight = _candidates(model, frame, weight, count)
    rows, share = model.encoder.encode(frame).rows, weight / weight.sum()
    predicted = _predicted(model, rows)
    x = rows.x[:, :FEATURES].double().numpy()
    features = np.column_stack([predicted, x, x**2])
    features -= share @ features
    features[:, 0] = features[:, 0] if mean is None else predicted - mean
    features /= np.sqrt(share @ features**2).clip(TINY)
    features[:, 0] *= np.sqrt(features.shape[1])  # the prediction counts as much as all the inputs
    order = predicted.argsort(kind="stable")
    ends = share[order].cumsum().searchsorted(np.linspace(0, 1, count - SPARE + 1)).clip(max=len(order) - 1)
    strata = [order[first : last + 1] for first, last in pairwise(ends)]
    chosen = np.array([own[len(own) // 2] for own in strata])
    for at in [*range(len(strata))] * PASSES:
        others = features[chosen].sum(0) - features[chosen[at]]
        chosen[at] = strata[at][np.square(others + features[strata[at]]).sum(1).argmin()]
    for _ in range(SPARE):
        missed = _shares(features[chosen], len(strata), 1.0) @ features[chosen]
        chosen = np.append(chosen, (features @ missed / np.linalg.norm(features, axis=1).clip(TINY)).argmin())
    return frame.iloc[chosen], _shares(features[chosen], len(strata), EXACTLY)


def _shares(features: np.ndarray, strata: int, first: float) -> np.ndarray:
    """Under which each feature averages to 0, and the `first` counts so much more. None is negative, those of the
    strata's rows are nearly equal, and the spare rows get only what is needed.
    """
    count = len(features)
    equations = np.vstack([first * features[:, 0], features[:, 1:].T, np.eye(count), np.full(count, EXACTLY)])
    targets = np.r_[np.zeros(features.shape[1]), np.full(strata, 1 / strata), np.zeros(count - strata), EXACTLY]
    shares = scipy.optimize.nnls(equations, targets, maxiter=100 * count)[0]
    return shares / shares.sum()


def _centring(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Weights under which a sample's inputs average to 0, as the whole table's do (the regression estimator)."""
    share = weight / weight.sum()
    centred = x - share @ x
    return weight * (1 - centred @ np.linalg.lstsq(centred.T * share @ centred, share @ x, rcond=1e-6)[0]).clip(TINY)


def _plain(values: pd.Series) -> list:
    if types.is_timedelta64_dtype(values):
        values = pd.Series(numbers(values))
    return [None if pd.isna(value) else labels.plain(value) for value in values]
