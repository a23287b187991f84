"""A way to hold rows out, written outside the package."""

import numpy as np
import pandas as pd
import pytest
from fit_cases import coverage

import anchornet as an
from anchornet.training.folds import folds

FORMULA, METHOD = "y ~ a + b + c + week", an.ERM(members=6, steps=500)


def by_patient(spec, frame):
    return "patient" if "patient" in frame.columns else None


def visits(patients, seed):
    """Each patient's own level is most of the noise, and their columns single them out."""
    random = np.random.default_rng(seed)
    people = pd.DataFrame(random.normal(size=(patients, 4)), columns=["a", "b", "c", "level"]).rename_axis("patient")
    data = people.loc[people.index.repeat(8)].reset_index().assign(week=np.tile(np.arange(8), patients))
    return data.assign(y=2 * data.a + 0.2 * data.week + 2 * data.pop("level") + random.normal(0, 0.3, len(data)))


DATA, NEW = visits(100, 0), visits(300, 1)


@pytest.fixture(scope="module")
def fit():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(folds, "UNIT_RULES", [by_patient])
        return an.fit(FORMULA, DATA, family="normal", method=METHOD, group=False)


def test_new_patients_are_covered_only_if_whole_patients_were_held_out(fit):
    by_rows = an.fit(FORMULA, DATA, family="normal", method=METHOD, group=False)
    assert coverage(by_rows, NEW) < 0.75 and 0.83 < coverage(fit, NEW) < 0.96


def test_it_draws_and_has_effects(fit):
    lower, upper = np.quantile(fit.sample(NEW, 400, seed=0), [0.05, 0.95], axis=0)
    assert 0.83 < NEW.y.between(lower, upper).mean() < 0.96
    assert fit.effects(DATA, columns=["week"]).effect[0] == pytest.approx(0.2, abs=0.05)


def test_its_file_opens_without_it(fit, tmp_path):
    fit.save(tmp_path / "model")
    np.testing.assert_array_equal(an.load(tmp_path / "model").predict(NEW).mean(), fit.predict(NEW).mean())


def test_a_comparison_holds_out_the_same_units(monkeypatch):
    fits = {
        "levels": an.fit("y ~ a + C(patient)", DATA, method="linear", group=False),
        "plain": an.fit("y ~ a", DATA, method="linear", group=False),
    }
    assert an.compare(fits, DATA, folds=3).best == "levels"
    monkeypatch.setattr(folds, "UNIT_RULES", [by_patient])
    found = an.compare(fits, DATA, folds=3)
    assert found.best == "plain" and "by whole units (100)" in str(found)
