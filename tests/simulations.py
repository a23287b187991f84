"""Tables whose truth is known."""

from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from scipy import signal, stats

import anchornet as an
from anchornet.families import FAMILIES
from anchornet.model.stages.drift.observations import Observations
from anchornet.model.stages.drift.process import Process


def anchored(rows, groups, seed, *, b=1.0, w=1.0, s=1.0, noise_columns=0, first_group=0):
    """y = r + a(x) + b(x) r + W(r) x + noise, with r ~ Normal(0, s^2). The truth is in columns of its own."""
    random = np.random.default_rng(seed)
    references, extra = s * random.normal(size=groups), random.normal(size=(groups, noise_columns))
    references -= references.mean() * (first_group == 0)
    group, x = random.integers(groups, size=rows), random.normal(size=(rows, 3))
    r = references[group]
    truth = {
        "reference": r,
        "additive": np.sin(1.5 * x[:, 0]) + 0.5 * x[:, 1] * x[:, 2],
        "multiplicative": b * 0.8 * (np.cos(1.5 * x[:, 1]) - np.exp(-1.125)) * r,
        "modulated": w * (0.7 * np.tanh(r) * x[:, 0] + 0.4 * r * x[:, 2]),
    }
    mean = sum(truth.values())
    table = pd.DataFrame(x, columns=["x1", "x2", "x3"]).assign(g=group + first_group, truth=mean, **truth)
    table = table.assign(**{f"z{index}": column[group] for index, column in enumerate(extra.T)})
    return table.assign(y=mean + 0.5 * random.normal(size=rows))


def trial(rows, seed, shape="bent"):
    """A randomised treatment t whose effect differs by row."""
    random = np.random.default_rng(seed)
    x, t = random.normal(size=(rows, 6)), random.integers(2, size=rows)
    effects = {"constant": 1.0, "linear": 1 + 0.5 * x[:, 0], "bent": 1 + np.tanh(2 * x[:, 0]) + 0.5 * (x[:, 1] > 0)}
    effect = effects[shape]
    y = np.sin(2 * x[:, 2]) + x[:, 3] * x[:, 0] + t * effect + random.normal(size=rows)
    return pd.DataFrame(x).add_prefix("x").assign(t=t, effect=effect, y=y)


def known_effects(rows, seed):
    """The average effects are 0.5 per unit of x1, 2 exp(-2) of x2, 0 of x3, and 0.4 for the level b against a."""
    random = np.random.default_rng(seed)
    x, level = random.normal(size=(rows, 3)), random.choice(["a", "b"], rows)
    y = 0.5 * x[:, 0] + np.sin(2 * x[:, 1]) + 0.4 * (level == "b") + random.normal(size=rows)
    return pd.DataFrame(x, columns=["x1", "x2", "x3"]).assign(level=level, y=y)


def confounded(rows, seed):
    """A unit of the dose t adds 0.3. The first three of 12 columns raise the dose and lower y, which hides that."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 12))
    t = x[:, :3].sum(1) + 0.7 * random.normal(size=rows)
    y = 0.3 * t - 0.4 * x[:, :3].sum(1) + random.normal(size=rows)
    return pd.DataFrame(x).add_prefix("x").assign(t=t, y=y)


def _shape(mean, noise, columns=5):
    """A table maker, from the truth's mean and its noise as functions of uniform columns and a generator."""

    def make(rows, seed):
        random = np.random.default_rng(seed)
        x = random.uniform(-2, 2, (columns, rows))
        return pd.DataFrame(x.T).add_prefix("x").assign(y=mean(x) + noise(x, random))

    return make


def _normal(sd):
    return lambda x, random: sd * random.normal(size=x.shape[1])


def _smooth(x):
    return np.sin(2 * x[0]) + x[1] * x[2] / 2


# By name: the number of rows, and the maker.
SHAPES = {
    "few rows": (30, _shape(lambda x: x[0], _normal(0.5), columns=3)),
    "no signal": (300, _shape(lambda x: 0 * x[0], _normal(1.0), columns=15)),
    "linear": (200, _shape(lambda x: 2 * x[0] + x[1], _normal(0.5))),
    "smooth": (600, _shape(_smooth, _normal(0.5))),
    "slight noise": (400, _shape(_smooth, _normal(0.02))),
    "varying noise": (800, _shape(_smooth, lambda x, random: 0.2 * np.exp(x[3]) * random.normal(size=x.shape[1]))),
    "heavy tails": (600, _shape(_smooth, lambda x, random: 0.3 * random.standard_t(4, x.shape[1]))),
    "steps": (800, _shape(lambda x: np.floor(x[0]) + (x[1] > 0.3) * x[2], _normal(0.2))),
}


def layered(rows, sizes, seed, *, nested, spreads=(0.8, 0.6, 0.5), noise=0.6):
    """y = a(x) + one effect from each factor + noise. Nested factors run from the coarsest to the finest.

    The effects are in the columns u0, u1, ..., and the mean of y in truth.
    """
    random = np.random.default_rng(seed)
    finest = random.integers(sizes[-1], size=rows)
    if nested:
        codes = [finest]
        for parents, children in reversed(list(pairwise(sizes))):  # the first parents have the most children
            codes.insert(0, (codes[0] / children) ** 1.15 * parents // 1)
    else:
        codes = [random.integers(size, size=rows) for size in sizes[:-1]] + [finest]
    table = pd.DataFrame(random.normal(size=(rows, 2)), columns=["x1", "x2"])
    table["truth"] = 0.7 * table.x1 - 0.4 * table.x2
    for at, (size, own) in enumerate(zip(sizes, codes, strict=True)):
        table[f"g{at}"] = own.astype(int)
        table[f"u{at}"] = spreads[at] * random.normal(size=size)[own.astype(int)]
        table["truth"] += table[f"u{at}"]
    return table.assign(y=table.truth + noise * random.normal(size=rows))


def covered(sizes, method, seed):
    """Whether 90% intervals hold each new row and its mean. Three factors are nested. A fifth of the groups are new."""
    table, random = layered(5_000, sizes, seed, nested=len(sizes) > 2), np.random.default_rng(seed + 1_000)
    factors = [f"g{at}" for at in range(len(sizes))]
    unseen = np.any([(random.random(size) < 0.2)[table[name]] for name, size in zip(factors, sizes, strict=True)], 0)
    train = table[~unseen & (random.random(len(table)) < 0.7)]
    fit, test = an.fit("y ~ x1 + x2", train, group=factors, method=method), table.drop(index=train.index)
    seen = np.column_stack([np.where(test[name].isin(train[name]), "seen", "new") for name in factors])
    row, mean = test.y.between(*fit.predict(test).interval(0.9)), fit.parameters(test)
    found = pd.DataFrame({"row": row, "mean": test.truth.between(mean.mean_lower, mean.mean_upper)})
    return found.assign(groups=[", ".join(own) for own in seen])


def drifting(times, seed, *, walk=0.1, passing=0.6, fade=0.8, noise=0.5, groups=0, own=0.0):
    """y = x + a daily walk + an AR(1) + noise. Each of the `groups` has a level, and a walk of its `own` besides."""
    random, series = np.random.default_rng(seed), max(groups, 1)
    shocks = passing * np.sqrt(1 - fade**2) * random.normal(size=times)
    shared = walk * random.normal(size=times).cumsum() + signal.lfilter([1], [1, -fade], shocks)
    drift = (
        shared + own * random.normal(size=(series, times)).cumsum(1) + bool(groups) * random.normal(size=(series, 1))
    )
    table = pd.DataFrame({"t": np.tile(np.arange(times), series), "g": np.arange(series).repeat(times)})
    table = table.assign(x=random.normal(size=len(table)), drift=drift.ravel())
    return table.assign(y=table.x + table.drift + noise * random.normal(size=len(table)))


def reviews(rows, seed):
    """y = x + a half for each kind word of the notes - a half for each harsh one + noise."""
    random = np.random.default_rng(seed)
    words = np.array(["good", "great", "lovely", "bad", "awful", "stale", *(f"w{at}" for at in range(24))])
    chosen, x = random.integers(len(words), size=(rows, 10)), random.normal(size=rows)
    truth = x + ((chosen < 3).sum(1) - ((chosen >= 3) & (chosen < 6)).sum(1)) / 2
    notes = [" ".join(own) for own in words[chosen]]
    return pd.DataFrame({"x": x, "notes": notes, "truth": truth, "y": truth + 0.3 * random.normal(size=rows)})


def mapped(rows, seed):
    """y = x + 150 small hills and hollows on a map + noise."""
    random, land = np.random.default_rng(seed), np.random.default_rng(100)
    places, x = random.uniform(-1, 1, (rows, 2)), random.normal(size=rows)
    squares = np.square(places[:, None] - land.uniform(-1, 1, (150, 2))).sum(-1)
    truth = x + np.exp(-squares / 0.01) @ land.normal(size=150)
    table = pd.DataFrame({"x": x, "lat": 10 + places[:, 0], "lon": 20 + places[:, 1], "truth": truth})
    return table.assign(y=truth + 0.3 * random.normal(size=rows))


# By name: the family that is fitted, and y from a signal, a level's noise and a generator.
WRONG_FAMILIES = {
    "heavy tails": ("normal", lambda f, sd, random: f + sd * random.standard_t(1.5, len(f))),
    "skew": ("normal", lambda f, sd, random: np.exp(f / 2 + sd * random.normal(size=len(f)))),
    "counts": ("poisson", lambda f, sd, random: random.poisson(np.exp(1 + f / 2 + sd * random.normal(size=len(f))))),
    "labels": ("categorical", lambda f, sd, random: np.digitize(f + sd * random.standard_cauchy(len(f)), [0, 1])),
}


def conformal_coverage(kind, seed):
    """Of 90% intervals or sets: the fit's own, the conformal ones, and those by level within each level.

    With 100 rows the conformal coverage is 91/101, and with 50 in a level 46/51: each within 0.002 of 0.9.
    """
    random, (family, response) = np.random.default_rng(seed), WRONG_FAMILIES[kind]
    x, noisy = random.normal(size=(700, 2)), random.random(700) < 0.5
    table = pd.DataFrame(x, columns=["a", "b"]).assign(level=np.where(noisy, "noisy", "quiet"))
    table["y"] = response(x[:, 0] + x[:, 1] ** 2 / 2, np.where(noisy, 1.0, 0.3), random)
    fit, rows, new = an.fit("y ~ a + b", table[:150], family=family, method="linear"), table[150:350], table[350:]

    def held(own):
        if kind == "labels":
            return pd.Series(own.predict(new).label_sets().to_numpy()[range(len(new)), new.y], new.index)
        return new.y.between(*own.predict(new).interval())

    within = held(an.conformalize(fit, rows.groupby("level").head(50), by="level")).groupby(new.level).mean()
    return {"plain": held(fit).mean(), "conformal": held(an.conformalize(fit, rows[:100])).mean(), **within}


def unseen_bound_fails(seed, *, ordered):
    """Whether a classifier's true error rate is above the bound from its reserved rows. An `ordered` table is sorted
    by label and column. The seed of the split stands for a fresh one.
    """
    random, grid = np.random.default_rng(seed), pd.DataFrame({"x": np.linspace(-1, 1, 2_001)})
    table = pd.DataFrame({"x": random.uniform(-1, 1, 400)})
    table["y"] = np.where(random.random(400) < (1 + np.sin(2 * table.x)) / 2, "yes", "no")
    table = table.sort_values(["y", "x"]) if ordered else table
    fit = an.fit("y ~ x", table, reserve=0.5, method="linear", seed=int(random.integers(2**32)))
    says = np.where(fit.predict(grid).probabilities()["yes"] > 0.5, 1, -1)
    return np.mean((1 - says * np.sin(2 * grid.x)) / 2) > fit.guarantees["risk"]["bound"]


def response_for(name, centre):
    """A response that this family takes, and that rises with `centre`. Trials are 9."""
    random, family, share = np.random.default_rng(0), FAMILIES[name], 1 / (1 + np.exp(-centre))
    if family.needs_trials:
        return random.binomial(9, share)
    if family.bounds[1] == 1:
        found = random.beta(8 * share, 8 * (1 - share)).clip(1e-6, 1 - 1e-6)
        return (1.4 * found - 0.2).clip(0, 1) if family.kind == "mixed" else found
    if family.kind in ("label", "ordinal"):
        return random.binomial(1 if name == "bernoulli" else 3, share)
    counts = random.poisson(np.exp(centre + random.normal(0.5, 0.4, len(centre))))
    return {"count": counts, "mixed": random.gamma(2 * counts)}.get(family.kind, random.gamma(6, np.exp(centre)))


def _lifetime(x, arm):
    return stats.weibull_min(1.5, scale=5 * np.exp(0.3 * x + 0.4 * arm))


def lifetimes(rows, seed):
    """Weibull times, censored by 12 at the latest. `low` and `high` are the visits, 2 apart, on each side of one."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"x": random.normal(size=rows), "arm": random.integers(2, size=rows)})
    law, end = _lifetime(table.x, table.arm), random.uniform(3, 12, rows)
    true = law.rvs(random_state=random)
    low = np.minimum(true, end) // 2 * 2
    table = table.assign(true=true, time=np.minimum(true, end), event=true <= end, entry=random.uniform(0, 4, rows))
    return table.assign(low=low, high=np.where(low + 2 <= end, low + 2, np.inf), truth_at_4=law.sf(4))


def survival_effects_cover(seed, method):
    """Whether the 90% intervals of the arm's effects on survival, the restricted mean and a quantile hold the truth."""
    table, grid = lifetimes(600, seed), np.linspace(0, 8, 401)[:, None]
    figures = {
        an.Survival(5): lambda law: law.sf(5),
        an.RestrictedMean(8): lambda law: np.trapezoid(law.sf(grid), grid, axis=0),
        an.Quantile(0.25): lambda law: law.ppf(0.25),
    }
    fit, rows = (
        an.fit("time ~ x + arm", table, event="event", family="weibull", method=method, progress=False),
        table[:200],
    )
    found = []
    for target, figure in figures.items():
        (line,) = fit.effects(rows, columns="arm", of=target).itertuples()
        found.append(line.lower <= np.mean(figure(_lifetime(rows.x, 1)) - figure(_lifetime(rows.x, 0))) <= line.upper)
    return found


def observations(time, value, series=0, precision=1.0, loading=1.0):
    arrays = np.broadcast_arrays(series, time, value, precision, loading, 0.0)
    return Observations(*(torch.tensor(own) for own in arrays))


def process(**changes):
    """For every series of a track."""
    fields = {"walk": 2.0, "slope": 9.0, "slope_memory": 0.25, "passing": 0.5, "memory": 0.1, "noise": 0.3}
    fields |= {"unknown": 1.0, "spread": [], "wander": []} | changes
    return Process(**{name: torch.tensor([own], dtype=torch.float64) for name, own in fields.items()})
