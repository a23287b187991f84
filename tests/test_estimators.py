import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from fit_cases import QUICK, allow, fit, table
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import anchornet as an

DATA = table()
X, Y = DATA[["x", "z"]].to_numpy(), DATA["y"].to_numpy()


@parametrize_with_checks(
    [an.Regressor(method=QUICK["erm"]), an.Classifier(method=QUICK["erm"])],
)
@allow("only .* rows", "effective sample size", "were left out", "almost determines")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_a_table_with_words_gives_the_same_fit_as_the_formula(convert):
    inputs = convert(DATA.drop(columns="y"))
    model, expected = an.Regressor(method="linear").fit(inputs, Y), fit().predict(DATA)
    np.testing.assert_array_equal(model.predict(inputs, return_std=True), (expected.mean(), expected.std()))
    assert isinstance(model.predict_dist(inputs), an.Predictive)


def test_a_column_of_y_is_the_same_as_a_vector():
    with pytest.warns(DataConversionWarning):
        column = an.Regressor(method="linear").fit(X, Y[:, None])
    np.testing.assert_array_equal(column.predict(X), clone(column).fit(X, Y).predict(X))


def test_every_column_is_used_whatever_its_name():
    inputs = pd.DataFrame({"y": X[:, 0], "sample_weight": X[:, 1], "row id": range(len(X))}, index=[7] * len(X))
    model = an.Regressor(method="linear").fit(inputs, DATA["y"], sample_weight=np.ones(len(X)))
    assert model.fit_.formula == "y_ ~ y + sample_weight + `row id`"
    assert model.score(inputs, Y) > 0.7


def test_group_and_offset_name_columns_of_x():
    counts = np.random.default_rng(0).poisson(3 * DATA["z"])
    model = an.Regressor(family="poisson", method="linear", group="kind", offset="log(z)")
    assert model.fit(DATA[["x", "z", "kind"]], counts).fit_.formula == "y ~ x"
    assert np.exp(model.fit_.references["log_mean"].iloc[0]) == pytest.approx(3, rel=0.15)


@allow("never negative", "had not converged")
def test_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), an.Regressor())
    grid = {"regressor__method": ["linear", QUICK["spline"]]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, X[:, 0] ** 2 + 0.1 * Y)
    assert search.best_params_["regressor__method"] == QUICK["spline"]


def test_labels_that_spell_missing_are_classes():
    labels = np.where(Y > 1, "NA", "EU")
    model = an.Classifier(method="linear").fit(X, labels)
    assert list(model.predict_dist(X).probabilities()) == list(model.classes_) == ["EU", "NA"]
    assert model.score(X, labels) > 0.75


@pytest.mark.parametrize("method", QUICK)
@allow("chains have not converged")
def test_pickle_after_predicting(method):
    model = an.Regressor(method=QUICK[method]).fit(X, Y)
    before = model.predict(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), before)


def test_a_family_of_the_wrong_kind_is_refused():
    with pytest.raises(an.InputError, match="Classifier"):
        an.Regressor(family="bernoulli").fit(X, Y > 0)
    with pytest.raises(an.InputError, match="bernoulli, categorical and ordinal"):
        an.Classifier(family="normal").fit(X, Y > 0)


def test_a_table_may_come_back_as_an_array_of_objects():
    inputs = DATA.drop(columns="y").assign(day=pd.date_range("2024-01-01", periods=80), flag=DATA["z"] > 2)
    model = an.Regressor(method="linear").fit(inputs, Y)
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_array_equal(model.predict(inputs.to_numpy()), model.predict(inputs))


def test_an_ordinal_classifier_keeps_the_given_order():
    grades = pd.qcut(Y, 3, ["low", "medium", "high"])
    model = an.Classifier(family="ordinal", method="linear").fit(X, pd.Series(grades))
    assert model.fit_.classes == ["low", "medium", "high"] and model.score(X, grades) > 0.6
    pd.testing.assert_frame_equal(
        pd.DataFrame(model.predict_proba(X), columns=list(model.classes_)),
        model.predict_dist(X).probabilities()[["high", "low", "medium"]],
    )
    with pytest.warns(an.FitWarning, match="taken as high < low < medium"):
        clone(model).fit(X, np.asarray(grades))


@pytest.mark.parametrize("method", ["linear", an.Linear()], ids=["name", "options"])
def test_search_over_a_methods_options(method):
    grid = {"method__prior": ["flat", "hierarchical"]}
    search = GridSearchCV(an.Regressor(method=method), grid, cv=2, error_score="raise").fit(X, Y)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert search.best_estimator_.get_params()["method__prior"] == search.best_params_["method__prior"]
    assert an.Regressor().set_params(network__width=8).network == an.Network(width=8)
    with pytest.raises(an.InputError, match="Did you mean 'prior'"):
        an.Regressor(method=method).set_params(method__priors="flat")


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_a_sparse_x_is_the_dense_one(kind):
    random = np.random.default_rng(0)
    dense = np.column_stack([np.eye(4)[random.integers(4, size=80)], random.normal(size=80)])
    y = dense @ np.arange(5) + random.normal(size=80)
    found, wanted = (an.Regressor(method="linear").fit(x, y).predict(x) for x in (kind(dense), dense))
    np.testing.assert_array_equal(found, wanted)
    with pytest.raises(an.InputError, match="need no encoding"):
        an.Classifier().fit(kind((80, 2**20)), y > 0)
