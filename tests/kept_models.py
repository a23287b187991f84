"""What a kept model file must answer. `python tests/kept_models.py` writes the newest format's missing files."""

import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import anchornet as an
from anchornet.storage.file import VERSION

FOLDER = Path(__file__).parent / "models"
FILES = sorted(FOLDER.glob("*.anchornet"))
DRAWS = 4_000


def numbers(table):
    return table.select_dtypes("number").fillna(0).to_numpy()


def rows_of(path):
    return FOLDER / json.loads(path.with_suffix(".json").read_text()).get("rows", "rows.csv")


def predictions(fit, rows):
    if isinstance(fit, an.JointFit):
        return {"predictions": numbers(fit.predict(rows).to_frame())}
    tables = {"predictions": fit.predict(rows).to_frame(), "parameters": fit.parameters(rows)}
    tables |= {"components": fit.components(rows), "references": fit.references}
    return {name: numbers(table) for name, table in tables.items()} | {"extrapolating": fit.predict(rows).extrapolating}


def inspections(fit, rows):
    """Beyond predictions: effects, explanations, guarantees, and the moments of joint draws and of their total."""
    fit = fit[fit.responses[0]] if isinstance(fit, an.JointFit) else fit
    label = {"label": fit.classes[-1]} if fit.classes else {}
    effects = fit.effects(rows, **label)
    draws = fit.sample(rows, DRAWS, seed=0)
    if fit.classes:
        draws = draws == fit.classes[-1]
    draws = np.arcsinh(np.column_stack([draws, draws.sum(axis=1)]).astype(float))  # so that no far draw decides
    found = {
        "contrasts": (effects["column"] + ": " + effects["contrast"]).tolist(),
        "effects": effects[["effect", "lower", "upper", "predicted"]].to_numpy().tolist(),
        "draws": [draws.mean(axis=0).tolist(), draws.std(axis=0).tolist()],
        "against_rows": numbers(fit.explain(rows, against=rows, **label)).tolist(),
        "guarantees": fit.guarantees,
    }
    try:
        found["explanations"] = numbers(fit.explain(rows, **label)).tolist()
    except an.InputError as error:
        assert "too old" in str(error)
    if fit.guarantees:
        found["intervals"] = np.array([fit.predict(rows).interval(level) for level in (0.5, 0.683, 0.95)]).tolist()
    return found


def planted(rows=300, seed=0):
    """A table whose last row is one person's, with values and a name that no other row has."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.normal(size=rows), "dose": random.uniform(1, 5, rows)})
    data["kind"], data["site"] = random.choice(list("abc"), rows), np.resize(list("nsew"), rows)
    data["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows) // 4, "D")
    data["y"] = np.exp(1 + 0.4 * data.x + 0.2 * data.dose + 0.3 * random.normal(size=rows))
    data.loc[rows - 1, ["x", "dose", "kind", "y"]] = 4.3217891, 5.7654329, "only.one.row@example.org", 987.6543
    return data


def newest():
    """By name, the makers of fits that between them hold every part of the format."""
    data, quick, narrow = planted()[:-1], an.ERM(members=3, steps=60), an.Network(width=8, depth=1)
    place, noise = np.arange(len(data)), np.random.default_rng(1).normal(size=len(data))
    data = data.assign(t=place % 2, long=data.y > 5, size=np.abs(data.dose - 0.6 + 0.7 * noise))
    sites = data.assign(site=np.resize([*"nsew", *map(str, range(36))], len(data)), dose=place % 40 / 10)
    sites = sites.assign(x=sites.x + 2 * sites.dose, y=sites.y - 9 * sites.dose)  # x tells of a new site's level
    counts = data.assign(y=np.exp(4 + data.x).round())
    weekly = data.assign(y=data.y + 5 * (data.day.dt.weekday > 4))
    monthly = data.assign(day=pd.date_range("2018-01-01", periods=75, freq="MS")[place // 4])
    monthly["y"] = (data.y + 5 * (monthly.day.dt.month == 12) + place / 30) * (1 + place % 4)
    visits = data.assign(site=[f"p{at // 4}" for at in place], x=data.x.to_numpy()[place // 4])
    visits["y"] = visits.x + noise[place // 4] + 0.2 * data.y
    zeros = data.assign(y=data.y * (noise > -1))
    notes = data.assign(
        kind=data.kind + " on " + data.site + (place % 7).astype(str), y=data.y * (1 + (data.kind == "a"))
    )
    ripples = data.assign(y=np.sin(6 * data.dose) + 0.1 * noise)
    many = " + ".join(f"C(floor({at} * dose))" for at in (26, 27))

    def maker(formula="y ~ x + dose + kind", rows=data, **options):
        return partial(an.fit, formula, rows, **options)

    return {
        "flexible": maker(family="flexible", method=quick, monotone={"x": 1}, reserve=0.3, seed=0),
        "floored": maker("size ~ dose", method="linear"),
        "reshaped": maker("y ~ x", data.assign(y=30 * data.x + noise * np.abs(noise)), method="linear"),
        "units": maker("y ~ x + dose", visits, method="linear"),
        "found": maker("y ~ x + dose + site", visits, method=quick),
        "wide": maker(f"y ~ kind + {many}", zeros, family="hurdle_gamma", method=quick, network=narrow),
        "pooled": maker("y ~ x + C(floor(50 * dose))", family="normal", method=quick),
        "counts": maker("y ~ x", counts, family="poisson", method=an.ERM(members=3, steps=8)),
        "small": maker("y ~ x", data[:12], method=quick, network=narrow),
        "panel": maker(rows=weekly, group="site", time="day", method=quick, network=narrow),
        "series": lambda: maker("y ~ 1", monthly[:240], group="site", time="day")().update(monthly[240:]),
        "calendar": maker('y ~ x + holidays(day, "US")', monthly.assign(day=data.day), time="day", method="linear"),
        "months": maker("y ~ x", monthly, time="day", method="linear", family="sqrt_normal"),
        "factors": maker("y ~ x", sites, group=["site", "kind"], varying=["t"], method=quick),
        "updated": lambda: maker(
            "y ~ x", sites[:200][sites.site[:200] != "n"], group=["site", "kind"], method=quick
        )().update(sites[200:]),
        "interactions": maker("y ~ x * kind + day", method="linear", group="site"),
        "formulas": maker(
            {"mean": "y ~ s(dose) + x", "scale": "~ x"},
            sites,
            group="site",
            varying=["t"],
            method="linear",
            family="normal",
        ),
        "joint": maker("y + kind + size ~ x + dose", data.assign(size=np.log(data.y) * data.x), method="linear"),
        "causes": maker("y ~ x", data.assign(end=place % 3), event="end", method=quick, network=narrow),
        "strata": lambda: an.conformalize(maker(rows=data[:150], method="linear")(), data[150:], by="t"),
        "spline": maker(rows=data.assign(x=data.x.mask(place < 4)), method="spline", family="weibull", event="long"),
        "nngp": maker(rows=data[:60], method="nngp"),
        "ntk": maker("long ~ x + kind", data[:60], method="ntk"),
        "svi": maker(method=an.SVI(steps=60, draws=8), network=narrow),
        "scored": maker("y ~ text(kind) + place(x, dose)", notes, method="linear", family="normal"),
        "neighbours": maker(
            "y ~ x + dose", ripples, method=an.ERM(steps=20), effort="best", network=narrow, family="normal"
        ),
        "hmc": maker(method=an.HMC(chains=2, warmup=20, draws=8), network=narrow),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", an.FitWarning)
    for name, make in newest().items():
        if (path := FOLDER / f"v{VERSION}-{name}.anchornet").exists():
            continue
        make().save(path, keep_rows=True)
        fit, rows = an.load(path), FOLDER / "rows.csv"
        answers = {name: own.tolist() for name, own in predictions(fit, rows).items()}
        path.with_suffix(".json").write_text(json.dumps(answers) + "\n")
        (FOLDER / "inspections" / f"{path.stem}.json").write_text(json.dumps(inspections(fit, rows)) + "\n")
