"""Model files that a release has written must open in every later one. Add to them, and never replace them."""

import json
import re

import numpy as np
import pytest
from fit_cases import allow
from kept_models import DRAWS, FILES, FOLDER, inspections, predictions, rows_of

import anchornet as an
from anchornet.storage import file
from anchornet.storage.names import NAMES
from anchornet.training.methods import METHODS

pytestmark = allow("unseen in training", "missing or absurd", "follow", "assumed tail", "extreme draws")
each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)


def test_every_method_has_a_file():
    assert {getattr(an.load(path), "method", "linear") for path in FILES} == set(METHODS)


@each_file
def test_opens_and_predicts_as_it_did(path):
    fit, expected = an.load(path), json.loads(path.with_suffix(".json").read_text())
    assert " ~ " in fit.summary(details=True)
    found = predictions(fit, rows_of(path))
    for name in expected.keys() - {"rows"}:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-5, err_msg=name)


@each_file
def test_its_effects_draws_explanations_and_guarantees_are_as_they_were(path):
    found = inspections(an.load(path), rows_of(path))
    expected = json.loads((FOLDER / "inspections" / f"{path.stem}.json").read_text())
    assert found.keys() == expected.keys()
    for name in ("contrasts", "guarantees"):
        assert found[name] == expected.pop(name)
    # Draws may come from another stream, so their moments agree only to five standard errors.
    moments = np.array(expected.pop("draws"))
    assert (np.abs(found["draws"] - moments) <= 5 * moments[1] * (2 / DRAWS) ** 0.5 + 1e-3).all()
    for name, values in expected.items():
        scale = np.abs(np.nan_to_num(values, posinf=0, neginf=0)).max(axis=-1, keepdims=True, initial=0)
        assert np.isclose(found[name], values, rtol=0, atol=1e-3 * scale + 1e-5, equal_nan=True).all(), name


@pytest.mark.parametrize("name", ["v1-erm", "v2-groups"])
def test_an_earlier_file_keeps_its_scores(name):
    path = FOLDER / f"{name}.anchornet"
    assert f"NLL {file.read(path)[0]['report']['scores'][0]:.3f}" in an.load(path).summary(details=True)


def test_the_newest_files_hold_every_stated_kind():
    records = [file.read(path)[0] for path in FILES if path.stem.startswith(f"v{file.VERSION}-")]
    held = set(re.findall(r'"@": "(\w+)"', json.dumps(records)))
    assert {name for name, _ in NAMES.values()} - held == {"quantile_floor"}  # which only a migration makes
