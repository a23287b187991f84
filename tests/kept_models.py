"""What a kept model file must answer. `python tests/kept_models.py NAME ...` records the answers of new files."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import anchornet as an

FOLDER = Path(__file__).parent / "models"
FILES = sorted(FOLDER.glob("*.anchornet"))
DRAWS = 4_000


def numbers(table):
    return table.select_dtypes("number").fillna(0).to_numpy()


def rows_of(path):
    return FOLDER / json.loads(path.with_suffix(".json").read_text()).get("rows", "rows.csv")


def predictions(fit, rows):
    tables = {"predictions": fit.predict(rows).to_frame(), "parameters": fit.parameters(rows)}
    tables |= {"components": fit.components(rows), "references": fit.references}
    return {name: numbers(table) for name, table in tables.items()} | {"extrapolating": fit.predict(rows).extrapolating}


def inspections(fit, rows):
    """Beyond predictions: effects, explanations, guarantees, and the moments of joint draws and of their total."""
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


if __name__ == "__main__":
    warnings.simplefilter("ignore", an.FitWarning)
    for path in (FOLDER / f"{name}.anchornet" for name in sys.argv[1:]):
        fit = an.load(path)
        if not path.with_suffix(".json").exists():
            found = {name: own.tolist() for name, own in predictions(fit, FOLDER / "rows.csv").items()}
            path.with_suffix(".json").write_text(json.dumps(found) + "\n")
        with (FOLDER / "inspections" / f"{path.stem}.json").open("x") as file:
            print(json.dumps(inspections(fit, rows_of(path))), file=file)
