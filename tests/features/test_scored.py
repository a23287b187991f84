"""Free text and places, whose scores are learnt from the response."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from simulations import mapped, reviews
from sklearn.linear_model import Ridge as Reference

import anchornet as an
from anchornet.features.blocks import ridge
from anchornet.features.blocks.place import coordinates
from anchornet.features.blocks.ridge import PARTS, Ridge, Target
from anchornet.features.blocks.text import _hashed, is_prose
from anchornet.inspection.fit import model_of

QUICK = {"effort": "quick", "family": "normal"}


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


@pytest.fixture(scope="module")
def of_text():
    return an.fit("y ~ . - truth", reviews(1_500, 0), **QUICK)


@pytest.fixture(scope="module")
def of_place():
    return an.fit("y ~ . - truth", mapped(2_000, 0), **QUICK)


def learnt(y, counts, part, controls):
    return Ridge.learn(counts, part, np.ones(len(y)), [Target(y[:, None], controls)], by_rarity=False)


def test_each_parts_weights_are_a_ridge_regression_on_the_other_parts(monkeypatch):
    for name, value in {"PENALTIES": (2.0,), "STEPS": 200, "SETTLED": 1e-5}.items():
        monkeypatch.setattr(ridge, name, value)
    random = np.random.default_rng(0)
    x, part = 1.0 * (random.random((300, 40)) < 0.2), random.integers(PARTS, size=300)
    y = x @ random.normal(size=40) + random.normal(size=300)
    found = learnt(y, sparse.csr_array(x), part, x[:, :0]).weights[:, 1:, 0].numpy()
    scaled = x / rms(np.linalg.norm(x, axis=1))
    wanted = np.array([Reference(2.0).fit(scaled[part != own], y[part != own]).coef_ for own in range(PARTS)])
    np.testing.assert_allclose(found / rms(found), wanted / rms(wanted), atol=2e-3)


def test_a_score_knows_nothing_of_its_own_rows_response(monkeypatch):
    """Nor does it learn of it through the controls, whose regression on all the rows would carry it."""
    monkeypatch.setattr(ridge, "PENALTIES", (1.0,))
    random = np.random.default_rng(0)
    counts, part = sparse.csr_array(1.0 * (random.random((400, 4_000)) < 0.03)), random.integers(PARTS, size=400)
    y, controls = random.normal(size=400), random.normal(size=(400, 40))
    first, second = (learnt(own, counts, part, controls) for own in (y, np.where(part == 0, -y, y)))
    alike = [np.corrcoef(first.weights[at, 1:, 0], second.weights[at, 1:, 0])[0, 1] for at in (0, 1)]
    assert alike[0] > 0.99999 and alike[1] < 0.9


def test_text_is_recognised_and_predicts_new_rows(of_text):
    new = reviews(1_000, 1)
    predicted = of_text.predict(new)
    assert of_text.formula == "y ~ x + text(notes)"
    assert rms(predicted.mean() - new.truth) < 0.4 * rms(new.truth - new.x)
    assert new.y.between(*predicted.interval(0.9)).mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(("formula", "spelt"), [("y ~ notes", "y ~ text(notes)"), ("y ~ C(notes)", "y ~ C(notes)")])
def test_a_named_column_of_prose_is_text_unless_levels_are_asked_for(formula, spelt):
    assert an.fit(formula, reviews(60, 0), method="linear", family="normal").formula == spelt


def test_labels_codes_and_dates_are_no_prose():
    days = pd.Series(pd.date_range("2020-01-01", periods=200).strftime("%d %B %Y %H:%M"))
    answers = pd.Series(np.resize(["I agree with this a lot", "I do not agree with this"], 200))
    notes = reviews(200, 0).notes
    assert is_prose(notes) and not any(map(is_prose, [days, answers, notes.astype("category"), notes.str[:5]]))


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.text(max_size=30), min_size=1, max_size=4))
def test_any_text_is_scored_alone_as_in_company_whatever_its_spacing(of_text, texts):
    block = model_of(of_text).encoder.blocks[-1]

    def values(own):
        return block.encode(pd.DataFrame({"notes": [f"good {text}" for text in own]})).values

    assert np.isfinite(values(texts)).all()
    np.testing.assert_allclose(values(texts)[:1], values([f"\n {texts[0]}  "]), atol=1e-12)


def test_a_gap_that_training_never_had_is_any_text(of_text):
    predicted = of_text.predict(pd.DataFrame({"x": 0.0, "notes": [None, "good w1 w2 w3 w4 bad w5 w6 w7 w8"]}))
    assert abs(predicted.mean()[0]) < 0.2 and predicted.std()[0] > 1.4 * predicted.std()[1]


def test_a_text_of_an_unheard_of_length_is_no_outlier():
    fit = an.fit("y ~ notes", reviews(300, 0), method="linear", family="normal")  # whose texts all have ten words
    predicted = fit.predict(pd.DataFrame({"notes": ["good", "good " * 5_000]}))
    assert np.abs(predicted.mean()).max() < 10 and predicted.std().max() < 20


def test_text_does_not_take_the_effect_of_a_column_that_it_tells_of():
    table = reviews(2_000, 0)
    table = table.assign(x=table.truth - table.x + 0.5 * table.x, y=table.y - table.x)
    fit = an.fit("y ~ x + notes", table.assign(y=table.y + table.x), method="linear", family="normal")
    assert fit.effects(table, columns=["x"]).effect[0] == pytest.approx(1, abs=0.25)  # it is 1.8 without the text


def test_classes_get_a_score_each():
    table = reviews(1_200, 0).assign(
        y=lambda own: pd.qcut(own.truth - own.x + 0.01 * own.x, 5, labels=list("abcde")).astype(str)
    )
    fit = an.fit("y ~ notes", table[:900], effort="quick")
    assert (fit.predict(table[900:]).probabilities().idxmax(axis=1) == table.y[900:]).mean() > 0.45


@pytest.mark.parametrize(
    ("kind", "name", "table"), [("of_text", "notes", reviews), ("of_place", "place(lat, lon)", mapped)]
)
def test_effects_and_explanations_take_it_as_one_column(request, kind, name, table):
    fit, new = request.getfixturevalue(kind), table(400, 1)
    effects, own = fit.effects(new).set_index("column"), (new.truth - new.x).sort_values()
    assert list(effects.index) == ["x", name] and effects.importance[name] > 0.2
    assert effects.effect[name] == pytest.approx(own[200:].mean() - own[:200].mean(), rel=0.25)
    explained = fit.explain(new[:50])
    assert list(explained) == ["baseline", "x", name] and explained[name].corr(new.truth - new.x) > 0.85
    np.testing.assert_allclose(explained.sum(axis=1), fit.predict(new[:50]).mean(), atol=1e-4)


def test_a_file_holds_no_word_and_nothing_of_a_rare_one(tmp_path):
    table = reviews(300, 0)
    table.loc[:3, "notes"] += " Quuxzyphrenia"
    fit = an.fit("y ~ notes", table, method="linear", family="normal")
    fit.save(path := tmp_path / "model")
    assert not any(
        word in own for word in (b"Quux", b"quux", b"awful") for own in (path.read_bytes(), pickle.dumps(fit))
    )
    np.testing.assert_array_equal(an.load(path).predict(table).mean(), fit.predict(table).mean())
    block = model_of(fit).encoder.blocks[0]
    assert not np.isin(_hashed(np.array(["Quuxzyphrenia"], object))[0].indices, block.ridge.features).any()
    assert np.isin(_hashed(np.array(["awful"], object))[0].indices, block.ridge.features).all()
    with pytest.raises(an.InputError, match="free text of 'notes'"):
        fit.export(tmp_path / "graph.onnx")


def test_a_place_is_recognised_and_finds_what_its_coordinates_alone_do_not(of_place):
    new, apart = mapped(1_000, 1), an.fit("y ~ . - truth - place(lat, lon)", mapped(2_000, 0), **QUICK)
    assert (of_place.formula, apart.formula) == ("y ~ x + lat + lon + place(lat, lon)", "y ~ x + lat + lon")
    together, alone = (rms(own.predict(new).mean() - new.truth) for own in (of_place, apart))
    assert together < 0.7 * alone
    assert new.y.between(*of_place.predict(new).interval(0.9)).mean() == pytest.approx(0.9, abs=0.04)


def test_a_place_is_exported_with_gaps_and_far_rows(of_place, tmp_path):
    import onnxruntime

    new = mapped(20, 1)
    new.loc[:2, "lat"] = np.nan, 1e30, -33.0
    of_place.export(path := tmp_path / "graph.onnx")
    (mean,) = onnxruntime.InferenceSession(path).run(
        ["mean"], {own: new[own].to_numpy() for own in ("x", "lat", "lon")}
    )
    with pytest.warns(an.FitWarning):
        np.testing.assert_allclose(mean, of_place.predict(new).mean(), atol=1e-4)


def test_the_rows_that_stand_for_the_table_are_at_no_ones_place():
    table = mapped(400, 0)
    made = an.fit("y ~ place(lat, lon)", table, method="linear", family="normal")._report.population.columns
    distances = np.hypot(*(table[name].to_numpy()[:, None] - made[name] for name in ("lat", "lon")))
    assert len(set(made["lat"])) <= 400 / 20 and np.median(distances.min(0)) > 0.01


@pytest.mark.parametrize(
    ("names", "found"),
    [
        (("Latitude", "Longitude"), True),
        (("pickup_lat", "pickup_lng"), True),
        (("homeLat", "homeLong"), True),
        (("pickup_lat", "dropoff_lon"), False),
        (("flat", "flon"), False),
        (("latency", "longest"), False),
    ],
)
def test_coordinates_are_known_by_their_names(names, found):
    table = mapped(200, 0)[["lat", "lon"]].set_axis(names, axis=1)
    assert list(coordinates(table, names)) == [names] * found
    assert not list(coordinates(table * 100, names))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ text(x)", "needs a column of text"),
        ("y ~ text(notes, x)", "takes one column"),
        ("y ~ place(lat)", "takes two columns"),
        ("y ~ place(lat, lat)", "takes two columns"),
        ("y ~ place(lat, notes)", "two columns of numbers"),
        ("y ~ place(lat, lon) - lat", "needs 'lat' as a term"),
        ("y ~ x * text(notes)", "no part in an interaction"),
        ("y ~ log(text(notes))", "no part in arithmetic"),
        ("place(lat, lon) ~ x", "only be a term on the right"),
    ],
)
def test_a_wrong_term_is_refused_with_its_cause(formula, message):
    with pytest.raises(an.InputError, match=message):
        an.fit(formula, mapped(60, 0).assign(notes=reviews(60, 0).notes), method="linear")
