"""Rows that belong together though no role says so: within units, and along dates."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from fit_cases import allow, base, coverage, noted

import anchornet as an
from anchornet.cli import main
from anchornet.inspection.fit import model_of

METHOD, FORMULA = an.ERM(members=6, steps=500), "y ~ age + height + arm + week"


def visits(subjects, seed, spread=2.0, each=8):
    random = np.random.default_rng(seed)
    people = pd.DataFrame(random.normal(size=(subjects, 3)), columns=["age", "height", "level"])
    people = people.assign(arm=np.arange(subjects) % 2, subject=[f"person-{seed}-{at}" for at in range(subjects)])
    data = people.loc[people.index.repeat(each)].assign(week=np.tile(np.arange(each), subjects)).reset_index(drop=True)
    return data.assign(y=data.age + 0.2 * data.week + spread * data.pop("level") + random.normal(0, 0.5, len(data)))


def wandering(seed, step=0.3, rows=500):
    data = base(rows + 90, seed).assign(date=pd.date_range("2021-01-01", periods=rows + 90))
    data["y"] += np.random.default_rng(100 + seed).normal(0, step, len(data)).cumsum()
    return data[:rows], data[rows:]


DATA, NEW = visits(80, 8), visits(300, 1, each=3)  # whose subjects vary about as much as the population's


@pytest.mark.parametrize(
    ("data", "formula", "said"),
    [
        (DATA, FORMULA, "rows that share 'subject'"),
        (DATA.drop(columns="subject"), FORMULA, "rows that share 'age' and 'height'"),
        (DATA.drop(columns="subject").round({"age": 1, "height": 1}), FORMULA, "rows that share 'age' and 'height'"),
        (DATA, "y ~ .", "went on as with group='subject'"),
    ],
    ids=["named", "unnamed", "rounded", "in the formula"],
)
@allow("unseen in training")
def test_new_subjects_are_covered(data, formula, said):
    fit = an.fit(formula, data, method=METHOD)
    assert noted(fit, said) and 0.84 < coverage(fit, NEW) < 0.96


def test_it_can_be_turned_off(tmp_path, capsys):
    assert coverage(an.fit(FORMULA, DATA, method=METHOD, group=False), NEW) < 0.78
    wandering(0)[0].join(DATA.subject).to_csv(tmp_path / "rows.csv", index=False)
    for more in ([], ["--no-group", "--no-time"]):
        main(["fit", str(tmp_path / "rows.csv"), "y ~ a + date", "--method", "linear", *more])
        assert ("turns that off" in capsys.readouterr().out) == (not more)


def test_units_whose_rows_are_independent_are_left_alone():
    found = [model_of(an.fit(FORMULA, visits(60, seed, spread=0), method="linear")).spec.units for seed in range(4)]
    assert found == [None] * 4


def test_the_settings_of_a_designed_experiment_are_no_units():
    data = visits(20, 0, spread=0, each=12)
    data["y"] = np.exp(data.week / 2 + 0.02 * data.age * (data.week - 4))
    assert (
        model_of(an.fit(FORMULA, data.drop(columns="subject"), family="lognormal", method="linear")).spec.units is None
    )


def test_a_linear_fit_s_errors_are_those_of_clusters():
    fit = an.fit(FORMULA, DATA, method=an.Linear(prior="flat"), family="normal", constant=["scale"])
    x, codes = sm.add_constant(DATA[["age", "height", "arm", "week"]]), pd.factorize(DATA.subject)[0]
    clustered = sm.OLS(DATA.y, x).fit(cov_type="cluster", cov_kwds={"groups": codes}).bse[1:]
    np.testing.assert_allclose(fit.coefficients.loc["mean", "sd"][1:], clustered, rtol=0.08)


def test_an_effect_between_units_is_as_unsure_as_their_number_makes_it():
    line = an.fit(FORMULA, DATA, method=METHOD).effects(DATA, columns=["arm"]).iloc[0]
    assert (line.upper - line.lower) / (2 * 1.645) == pytest.approx(2 * 2 / np.sqrt(80), rel=0.3)


def test_a_found_group_keeps_its_small_units_names_to_itself(tmp_path):
    data = visits(100, 2, each=3)
    fit = an.fit("y ~ .", data, method="linear")
    fit.save(tmp_path / "model")
    assert b"person-" not in (tmp_path / "model").read_bytes() + pickle.dumps(fit)
    np.testing.assert_allclose(an.load(tmp_path / "model").predict(data).mean(), fit.predict(data).mean())
    assert np.std(fit.predict(data).mean() - data.y) < 0.5


def test_levels_that_a_linear_formula_asks_for_stay_levels():
    assert "subject[person-8-1]" in an.fit("y ~ week + subject", DATA, method="linear").coefficients.loc["mean"].index


def test_proofs_say_which_units_they_are_about():
    fit = an.fit(FORMULA, DATA, method="linear", reserve=0.2, seed=0)
    assert "of the table's own units" in fit.summary()
    with pytest.warns(an.FitWarning, match="rows that share 'subject' are not independent"):
        assert an.conformalize(fit, NEW).guarantees["coverage"]["status"] == "estimated"
    assert an.conformalize(fit, NEW[::3]).guarantees["coverage"]["status"] == "proved"


def test_comparisons_hold_out_the_units_that_a_loaded_fit_found(tmp_path):
    an.fit(FORMULA, DATA, method="linear").save(tmp_path / "model")
    fits = {"all": an.load(tmp_path / "model"), "age": an.fit("y ~ age", DATA, method="linear")}
    assert "by whole units (80)" in str(an.compare(fits, DATA, folds=2))


@pytest.mark.parametrize("method", ["linear", METHOD])
def test_a_wandering_level_makes_the_date_the_fit_s_time(method):
    past, future = wandering(1)
    fit, declared = (an.fit("y ~ .", past, method=method, time=time) for time in (None, "date"))
    assert noted(fit, "went on as with time='date'")
    np.testing.assert_array_equal(fit.predict(future).interval(), declared.predict(future).interval())


@pytest.mark.parametrize("trend", [0.0, 0.01])
def test_a_date_without_a_wandering_level_stays_a_column(trend):
    past = wandering(2, step=0)[0]
    fit = an.fit("y ~ .", past.assign(y=past.y + trend * np.arange(500)), method="linear")
    assert "date" in fit.formula and not noted(fit, "time=")


def test_a_date_that_the_formula_leaves_out_is_not_needed_to_predict():
    past, future = wandering(3)
    past["slow"] = np.sin(np.arange(500) / 40)
    with pytest.warns(an.FitWarning, match="among the table's own dates"):
        fit = an.fit("y ~ a + b + slow", past, method="linear")
    shuffled = an.fit("y ~ a + b + slow", past, method="linear", time=False)
    assert len(fit.predict(future[["a", "b"]].assign(slow=0.0))) == 90
    assert fit.coefficients.loc[("mean", "slow"), "sd"] > 2.5 * shuffled.coefficients.loc[("mean", "slow"), "sd"]


def test_a_rounded_measurement_with_a_sharp_effect_marks_no_units():
    random = np.random.default_rng(0)
    sugar = random.choice([*np.arange(60, 80) / 10, 7.01, *range(9, 20)], 600)
    table = pd.DataFrame({"sugar": sugar, "y": np.sin(9 * sugar) + 0.3 * random.normal(size=600)})
    assert model_of(an.fit("y ~ sugar", table, effort="quick", family="normal")).spec.units is None
