"""How strange a row is, and the short cut for one usual row."""

import pickle

import numpy as np
import pandas as pd
import pytest
from fit_cases import allow
from scipy import stats

import anchornet as an
from anchornet.inspection.fit import model_of

ERM = an.ERM(members=6, steps=100)


def people(rows, seed):
    random = np.random.default_rng(seed)
    height = random.normal(170, 10, rows)
    data = pd.DataFrame({"height": height, "weight": height - 100 + random.normal(0, 3, rows)})
    data["age"], data["income"] = random.integers(20, 80, rows), random.lognormal(10, 1, rows)
    data["town"], data["smokes"] = random.choice(["Lyon", "Nice", "Metz"], rows), random.random(rows) < 0.3
    data["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(900, size=rows), "D")
    return data.assign(y=data.weight / 10 + data.smokes + random.normal(size=rows))


DATA, NEW = people(3_000, 0), people(1_000, 1)


@pytest.fixture(scope="module", params=[ERM, "linear"], ids=["erm", "linear"])
def fit(request):
    return an.fit("y ~ .", DATA, method=request.param, family="normal")


def test_it_is_uniform_for_rows_like_the_training_ones(fit):
    assert stats.kstest(fit.predict(NEW).novelty, "uniform").statistic < 0.07


@allow("unseen in training")
def test_the_reason_is_the_column_that_changed(fit):
    usual = NEW[:50]
    for name, values in {"height": usual.height / 100, "income": usual.income / 1_000, "town": "Lille"}.items():
        found = fit.predict(usual.assign(**{name: values}, day=pd.Timestamp("2030-01-01")))
        assert np.mean(found.novelty_reason == name) > 0.6 and (found.novelty == 1).all()
        assert fit.predict(usual.assign(**{name: values})).extrapolating.mean() > 0.6
    broken = fit.predict(usual.assign(height=155, weight=85))  # each is in its range
    assert broken.novelty.min() > 0.98 and set(broken.novelty_reason) <= {"height", "weight"}


def test_it_goes_with_a_part_a_pickle_and_a_file(fit, tmp_path):
    whole, pickled = fit.predict(NEW), pickle.dumps(fit.predict(NEW[5:9]))
    fit.save(tmp_path / "model")
    for part in (whole[5:9], pickle.loads(pickled), an.load(tmp_path / "model").predict(NEW[5:9])):
        np.testing.assert_allclose(part.novelty, whole.novelty[5:9])
        assert list(part.novelty_reason) == list(whole.novelty_reason[5:9])
    assert b"Lyon" not in pickled


def test_a_fit_without_numbers_blames_only_an_unseen_level():
    with pytest.warns(an.FitWarning):
        found = an.fit("y ~ town", DATA, method="linear").predict({"town": ["Lyon", "Lille"]})
    assert list(found.novelty) == [0, 1] and list(found.novelty_reason) == [None, "town"]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ . - day", {"method": ERM}),
        (
            "y ~ log(income) + age * town + day + C(code)",
            {"method": "linear", "offset": "log(height)", "group": "smokes"},
        ),
        ("y ~ weight + C(code)", {"method": ERM, "monotone": {"weight": 1}, "time": "day", "varying": ["smokes"]}),
    ],
)
@allow("unseen in training", "is missing")
def test_one_row_is_encoded_as_it_is_in_a_table(formula, options):
    data, new = DATA[:900].assign(code=np.arange(900) % 150), NEW[:8].assign(code=[*range(7), 999])
    data.loc[:60, "weight"] = new.loc[5, "weight"] = np.nan
    new.loc[6, ["age", "weight"]] = 300
    fit = an.fit(formula, data, family="normal", **options)
    model, whole, taken = model_of(fit), fit.predict(new), []
    for at in range(len(new)):
        for row in (new[at : at + 1], new.iloc[at].to_dict()):
            taken.append((found := model.usual_row.encode(row)) is not None)
            for name, expected in model.encoder.encode(model.encoder.read(row)).rows.fields().items() if found else ():
                assert found[0].rows.fields()[name].equal(expected), name
        one = fit.predict(new[at : at + 1])
        pd.testing.assert_frame_equal(one.to_frame(), whole[at].to_frame(), rtol=1e-5)
        assert one.extrapolating == whole.extrapolating[at]
    assert all(taken[:10]) and not any(taken[-4:])
