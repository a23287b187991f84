"""Model files that a release has written must open in every later one. Add to them, and never replace them."""

import json
from pathlib import Path

import numpy as np
import pytest
from fit_cases import allow

import anchornet as an
from anchornet.methods import METHODS

pytestmark = allow("unseen in training", "missing or absurd", "beyond the longest follow-up")

FOLDER = Path(__file__).parents[1] / "models"
FILES = sorted(FOLDER.glob("*.anchornet"))


def answers(fit, rows):
    tables = {"predictions": fit.predict(rows).to_frame(), "parameters": fit.parameters(rows)}
    tables |= {"components": fit.components(rows), "references": fit.references}
    found = {name: table.select_dtypes("number").fillna(0).to_numpy() for name, table in tables.items()}
    return found | {"extrapolating": fit.predict(rows).extrapolating}


def test_every_method_has_a_file():
    assert {an.load(path).method for path in FILES} == set(METHODS)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_opens_and_answers_as_it_did(path):
    fit, expected = an.load(path), json.loads(path.with_suffix(".json").read_text())
    assert fit.formula in fit.summary()
    found = answers(fit, FOLDER / expected.pop("rows", "rows.csv"))
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-5, err_msg=name)
