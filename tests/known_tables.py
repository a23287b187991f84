"""Seeded tables whose truth is known, and how right a default fit of one is.

Each has six columns, of which `arm` is a treatment that the column `a` confounds. Its response, its structure and its
size are crossed, and gaps, weights and offsets fall at random.
"""

import warnings
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import anchornet as an

RESPONSES = ("labels", "counts", "costs", "shares", "lifetimes", "heavy tails")
STRUCTURES = ("none", "units", "groups", "dates")
KINDS = list(product(STRUCTURES, RESPONSES))
LEVELS = (0.5, 0.8, 0.9, 0.95)
SIZES = (60, 20_000)
NEW_ROWS, EFFECT_ROWS = 2_000, 500
DAYS, AHEAD = 730, 120  # of a dated table, and of the rows after it
START = pd.Timestamp("2021-01-01")


class Table(NamedTuple):
    about: dict
    rows: pd.DataFrame
    roles: dict  # only those that a user could not leave out
    effect: float  # of the treatment on the mean, over the first EFFECT_ROWS
    new: pd.DataFrame  # rows as they will come: of new units, of the same groups, or of later dates
    new_means: np.ndarray


def labels(random, signal, variant):
    chance = special.expit(1.5 * signal - (0.5, 2.0, 0.0)[variant])
    return (random.random(len(signal)) < chance).astype(int), chance


def counts(random, signal, variant, exposure=1.0):
    """Poisson, overdispersed, or with extra zeros."""
    mean, rows = exposure * np.exp(0.7 + 0.8 * signal), len(signal)
    factor = (1.0, random.gamma(1.5, 1 / 1.5, rows), (random.random(rows) < 0.7) / 0.7)[variant]
    return random.poisson(mean * factor), mean


def costs(random, signal, variant, exposure=1.0):
    """Sums of claims; zeros at random; or zeros that follow the columns, with lognormal amounts."""
    size, rows = 200 * exposure * np.exp(0.7 * signal), len(signal)
    if variant == 0:
        return random.gamma(2 * random.poisson(size / 200), 100), size
    chance = 0.65 if variant == 1 else special.expit(0.5 + signal)
    amount = random.gamma(6, 1 / 6, rows) if variant == 1 else random.lognormal(-0.32, 0.8, rows)
    return size * amount * (random.random(rows) < chance), size * chance


def shares(random, signal, variant):
    """Close to their mean; far from it; or at times exactly 0 or 1."""
    mean, shape = special.expit(signal - 0.5), (30, 5, 10)[variant]
    y = random.beta(mean * shape, (1 - mean) * shape).clip(1e-9, 1 - 1e-9)
    ends = random.random(len(signal)) < (0.2 if variant == 2 else 0.0)
    return np.where(ends, random.random(len(signal)) < mean, y), mean


def lifetimes(random, signal, variant):
    """Exponential, wearing out, or lognormal."""
    scale, rows = 100 * np.exp(0.6 * signal), len(signal)
    noise = (
        random.exponential(1, rows),
        random.weibull(2, rows) / special.gamma(1.5),
        random.lognormal(-0.18, 0.6, rows),
    )
    return scale * noise[variant], scale


def heavy_tails(random, signal, variant):
    """Student's errors; errors skewed to the right; or a rare large addition."""
    mean, rows = 20 + 3 * signal, len(signal)
    large = (random.random(rows) < 0.05) * random.gamma(25, 1.2, rows) - 1.5
    noise = (random.standard_t(3, rows), random.lognormal(0, 0.9, rows) - 1.5, random.normal(size=rows) + large)
    return mean + noise[variant], mean


DRAWS = dict(zip(RESPONSES, (labels, counts, costs, shares, lifetimes, heavy_tails), strict=True))


def columns(random, rows):
    frame = pd.DataFrame(random.normal(size=(rows, 4)), columns=list("abcd"))
    treated = random.random(rows) < special.expit(0.8 * frame.a)
    return frame.assign(kind=random.choice(list("pqr"), rows), arm=np.where(treated, "treated", "control"))


def in_units(random, rows, spread):
    """A unit keeps its a, its b and its arm. Half of these tables have no column that names it."""
    size, named = random.integers(3, 9), random.random() < 0.5
    unit = np.sort(random.integers(rows // size, size=rows))
    own, frame, new = columns(random, rows // size).iloc[unit], columns(random, rows), columns(random, NEW_ROWS)
    frame[["a", "b"]], frame["arm"] = own[["a", "b"]].to_numpy(), own.arm.to_numpy()
    if named:
        frame["subject"], new["subject"] = [f"s{at}" for at in unit], [f"new{at}" for at in range(NEW_ROWS)]
    return frame, random.normal(0, spread, rows // size)[unit], new, random.normal(0, spread, NEW_ROWS)


def in_groups(random, rows, spread):
    levels = random.normal(0, spread, int(np.clip(rows // random.integers(10, 100), 4, 150)))
    old, new = (random.integers(len(levels), size=count) for count in (rows, NEW_ROWS))
    frame, later = (columns(random, len(own)).assign(site=[f"g{at}" for at in own]) for own in (old, new))
    return frame, levels[old], later, levels[new]


def along_dates(random, rows, spread):
    """The level is a random walk. Each new row has a future of its own, so that no one path decides the coverage."""
    step = spread * np.sqrt(6 / DAYS)  # its sd about its own mean is then the spread
    walk = random.normal(0, step, DAYS).cumsum()
    walk -= walk.mean()
    old, ahead = np.sort(random.integers(DAYS, size=rows)), random.integers(1, AHEAD + 1, size=NEW_ROWS)
    frame, new = (
        columns(random, len(own)).assign(date=START + pd.to_timedelta(own, "D")) for own in (old, DAYS - 1 + ahead)
    )
    return frame, walk[old], new, walk[-1] + random.normal(0, step * np.sqrt(ahead))


def independent(random, rows, spread):
    return columns(random, rows), 0.0, columns(random, NEW_ROWS), 0.0


ARRANGE = dict(zip(STRUCTURES, (independent, in_units, in_groups, along_dates), strict=True))


def draw(seed, sizes=SIZES):
    random, (structure, response) = np.random.default_rng([28, seed]), KINDS[seed % len(KINDS)]
    rows, variant = round(np.exp(random.uniform(*np.log(sizes)))), seed // len(KINDS) % 3
    gaps, weighted, exposed = random.random(3) < (0.4, 0.25, 0.5 * (response in ("counts", "costs")))
    frame, level, new, new_level = ARRANGE[structure](random, rows, random.uniform(0.3, 0.8))
    slopes, bend, effect = random.normal(0, 0.35, 3), random.uniform(0, 0.4), random.uniform(0, 0.5)

    def respond(own, level, treated):
        signal = own[["a", "b", "c"]].to_numpy() @ slopes + bend * np.sin(2 * own.c + own.a) + 0.3 * (own.kind == "q")
        exposure = {"exposure": own.years.to_numpy()} if exposed else {}
        return DRAWS[response](random, (signal + effect * treated + level).to_numpy(), variant, **exposure)

    roles = {"offset": "log(years)"} if exposed else {}
    for own in (frame, new) if exposed else ():
        own["years"] = random.uniform(0.2, 2, len(own))
    frame["y"] = respond(frame, level, frame.arm == "treated")[0]
    new["y"], new_means = respond(new, new_level, new.arm == "treated")
    changes, weight = respond(frame, level, True)[1] - respond(frame, level, False)[1], np.ones(rows)
    if weighted:
        frame["weight"] = weight = 500 * random.lognormal(0.2 * frame.b.to_numpy(), 0.4)
        roles["weights"] = "weight"
    if response == "lifetimes":
        followed = random.exponential(400, rows)
        frame["y"], frame["died"], roles["event"] = np.minimum(frame.y, followed), frame.y <= followed, "died"
    for own in (frame, new) if gaps else ():
        own.loc[random.random(len(own)) < 0.1, "c"] = np.nan
    order = random.permutation(rows)
    first = order[:EFFECT_ROWS]
    about = {"seed": seed, "response": response, "structure": structure, "variant": variant, "rows": rows}
    about |= {"gaps": gaps, "weights": weighted, "offset": exposed}
    return Table(about, frame.iloc[order], roles, np.average(changes[first], weights=weight[first]), new, new_means)


def judge(table, **options):
    """Coverage is by the PIT, drawn at random within a jump, so that it can equal its level for labels and counts."""
    with warnings.catch_warnings(action="ignore", category=an.FitWarning):
        fit = an.fit("y ~ .", table.rows, progress=False, threads=1, **table.roles, **options)
        predictive, y = fit.predict(table.new), table.new.y.to_numpy()
        line = fit.effects(table.rows[:EFFECT_ROWS], columns=["arm"], base={"arm": "control"}).iloc[0]
    if fit.classes is None:
        means, pit = predictive.mean(), predictive.pit(y)
    else:
        means, within = predictive.probabilities()[1].to_numpy(), np.random.default_rng(0).random(len(y))
        pit = np.where(y == 1, 1 - means * within, (1 - means) * within)
    found = {level: np.mean(np.abs(pit - 0.5) <= level / 2) for level in LEVELS}
    inside = np.abs(pit - 0.5)[np.argsort(means)] <= 0.4
    found |= {"lowest third": inside[: len(y) // 3].mean(), "highest third": inside[-len(y) // 3 :].mean()}
    found |= {"total": means.sum() / table.new_means.sum(), "effect covered": line.lower <= table.effect <= line.upper}
    found["effect miss"] = (line.effect - table.effect) / (line.upper - line.lower) * 2 * special.ndtri(0.95)
    found["error"] = np.sqrt(np.mean((means - table.new_means) ** 2)) / table.new_means.std()
    found["allowed for"] = " ".join(role for role in ("group", "time") if f"{role}=False" in " ".join(fit.notes))
    return table.about | {"family": fit.family} | found
