"""Conformal intervals and sets, by the counting argument that proves them and as a user meets them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fit_cases import QUICK, allow, base, noted
from hypothesis import given, settings
from hypothesis import strategies as st
from simulations import WRONG_FAMILIES, anchored, conformal_coverage, drifting

import anchornet as an
from anchornet.cli import main
from anchornet.families import FAMILIES
from anchornet.model.distribution.conformal import Ranking

pytestmark = allow("probably", "far from", "outlier", "far outside")
DATA = base(900).assign(kind=np.resize(["u", "v", "1.10"], 900))
TRAIN, ROWS, NEW = DATA[:300], DATA[300:600], DATA[600:]


@pytest.fixture(scope="module")
def fit():
    return an.fit("y ~ a + b", TRAIN, method="linear")


def held(predictive, y, level):
    if predictive.family.kind == "label":
        sets = predictive.label_sets(level)
        return (sets.to_numpy() & (np.asarray(y)[:, None] == sets.columns.to_numpy())).any(1)
    lower, upper = predictive.interval(level)
    return np.asarray((lower <= y) & (y <= upper))


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(0, 12), min_size=2, max_size=25), st.integers(1, 99))
def test_each_row_left_out_in_turn_is_covered_often_enough(scores, percent):
    """Given the set of all the scores, that share is the coverage."""
    scores, level, ones = np.array(scores, dtype=float), percent / 100, np.ones(len(scores) - 1)
    covered = np.mean(
        [own >= Ranking.of(np.delete(scores, at), ones).threshold(level) for at, own in enumerate(scores)]
    )
    assert covered >= level - 1e-9
    assert len(set(scores)) < len(scores) or covered < level + 1 / len(scores) + (0.05 if level < 0.5 else 0)


def response(name, random, x):
    kind = FAMILIES[name].kind
    if FAMILIES[name].needs_trials:
        return random.binomial(9, random.beta(np.exp(x), 1))
    if kind in ("label", "ordinal"):
        return np.digitize(x + random.standard_t(2, len(x)), [0] if name == "bernoulli" else [-1, 0, 1])
    wild = np.exp(x + random.standard_t(4, len(x)) / 2)
    if kind != "continuous":
        return np.floor(wild).clip(0, 200) if FAMILIES[name].bounds[1] > 1 else (wild / 3 - 0.1).clip(0, 1)
    return wild / (1 + wild) if FAMILIES[name].bounds[1] == 1 else wild


@pytest.mark.filterwarnings("ignore::anchornet.FitWarning")
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_the_calibration_rows_are_covered_to_the_row(family):
    """With n rows, floor((n + 1)(1 - level)) - 1 of them score too low. That tests score and interval together."""
    table = DATA.assign(y=response(family, np.random.default_rng(0), DATA.a.to_numpy()), n=9)
    options = {"family": family, "trials": "n" if FAMILIES[family].needs_trials else None}
    rows = table[300:400]
    predictive = an.conformalize(an.fit("y ~ a + b", table[:300], method="linear", **options), rows).predict(rows)
    for level, missed in ((0.8, 19), (0.9, 9), (0.98, 1), (0.99, 0)):
        assert missed - 1 <= (~held(predictive, rows.y, level)).sum() <= missed
        if predictive.family.kind == "ordinal":
            assert (~predictive.label_sets(level).to_numpy()[range(100), rows.y]).sum() == missed


def test_rows_far_beyond_where_the_cdf_rounds_off_get_finite_intervals(fit):
    wild = ROWS.assign(y=ROWS.y + 1e3 * np.random.default_rng(0).standard_cauchy(300))
    lower, upper = an.conformalize(fit, wild).predict(wild).interval(0.9)
    assert np.isfinite([lower, upper]).all() and (~wild.y.between(lower, upper)).sum() == 29


def test_an_interval_passes_a_floor_that_the_unseen_rows_pass():
    table = DATA.assign(y=DATA.y + 9)
    fit = an.fit("y ~ a + b", table[:300], method=QUICK["erm"])
    fit = replace(fit, _model=fit._model.with_settings({"floor": 0.0}))
    rows = table[300:].assign(y=lambda own: own.y.where(own.c > -0.5, -1.0))
    assert (
        fit.predict(rows).cdf(-1).max() == 0
        and held(an.conformalize(fit, rows).predict(rows), rows.y, 0.9).mean() >= 0.9
    )


def test_only_the_intervals_change_and_they_survive_a_file_and_slicing(fit, tmp_path):
    safe = an.conformalize(fit, ROWS.assign(y=ROWS.y + ROWS.c), by="kind")
    safe.save(tmp_path / "model")
    NEW.to_csv(tmp_path / "new.csv")
    plain, ours = fit.predict(NEW), an.load(tmp_path / "model").predict(tmp_path / "new.csv")
    np.testing.assert_allclose([ours.mean(), ours.quantile(0.95)], [plain.mean(), plain.quantile(0.95)])
    np.testing.assert_allclose(ours.interval(0.8), safe.predict(NEW).interval(0.8))
    np.testing.assert_allclose(ours[5:9].to_frame()[["lower", "upper"]].T, np.array(ours.interval())[:, 5:9])
    assert (np.diff(ours.interval(), axis=0) > 1.7 * np.diff(plain.interval(), axis=0)).all()
    assert fit.guarantees == {} and safe.guarantees["coverage"]["status"] == "proved"
    claim = "On new rows like these, the 90% intervals hold the truth at least 90% of the time, also within each level"
    assert claim in " ".join(an.load(tmp_path / "model").summary().split())
    assert len(safe.predict(NEW[:0]).to_frame()) == 0


def test_too_few_rows_give_an_unbounded_interval_and_say_so(fit):
    assert np.isfinite(an.conformalize(fit, ROWS[:10]).predict(NEW).interval(0.9)).all()
    with pytest.warns(an.FitWarning, match="rule out nothing: they take at least 10 unseen rows"):
        few = an.conformalize(fit, ROWS[:9])
    with pytest.warns(an.FitWarning, match="300 row.*90% intervals are unbounded.*at least 10 calibration rows"):
        assert np.isinf(few.predict(NEW).interval(0.9)).all()
    with pytest.warns(an.FitWarning, match="For 100 row"):
        upper = an.conformalize(fit, ROWS[ROWS.kind != "u"], by="kind").predict(NEW).interval()[1]
    np.testing.assert_array_equal(np.isinf(upper), NEW.kind == "u")


def test_label_sets_without_calibration_are_the_fewest_likeliest_classes():
    table = DATA.assign(y=np.array(["low", "=mid", "high"])[np.digitize(DATA.y + 2 * DATA.c, [-1, 1])])
    predictive = an.fit("y ~ a + b", table, method="linear").predict(table)
    sets, chances = predictive.label_sets(0.8), predictive.probabilities()
    mass, least = chances[sets].sum(axis=1), chances[sets].min(axis=1)
    assert (mass >= 0.8).all() and (mass - least < 0.8).all() and not chances[~sets].gt(least, axis=0).any(axis=None)


def test_a_label_that_training_lacked_counts_as_missed():
    table = DATA.assign(y=np.where(DATA.y + 2 * DATA.c > 0, "yes", "no"))
    rows = table[300:400].assign(y=lambda own: own.y.mask(np.arange(100) < 5, "maybe"))
    with pytest.warns(an.FitWarning, match="5 unseen row.*label that training lacked"):
        safe = an.conformalize(an.fit("y ~ a + b", table[:300], method="linear"), rows)
    assert (~held(safe.predict(rows), rows.y, 0.9)).sum() == 9
    with pytest.warns(an.FitWarning, match="sets rule out no class"):
        assert safe.predict(rows).to_frame(0.97)[["in_no", "in_yes"]].all(axis=None)


@pytest.mark.parametrize("call", [an.conformalize, lambda *own: an.certify_risk(*own, unseen=True)])
def test_training_rows_are_refused_however_they_come(fit, call, tmp_path):
    fit.save(tmp_path / "model")
    pd.concat([NEW, TRAIN[:20]]).to_csv(tmp_path / "mixed.csv", float_format="%.12g")
    shuffled, rounded = DATA.sample(frac=1, random_state=0), [TRAIN[:60].round(digits) for digits in (1, 2, 6)]
    for rows in (TRAIN, TRAIN[:1], shuffled, tmp_path / "mixed.csv", *rounded, TRAIN[:30].astype({"y": "float32"})):
        with pytest.raises(an.InputError, match="The fit was trained on"):
            call(fit, rows)
    for rows in (TRAIN, TRAIN.round(1), TRAIN.sample(frac=0.9, random_state=0), DATA[:340]):
        with pytest.raises(an.InputError, match="The fit was trained on all or most"):
            call(an.load(tmp_path / "model"), rows)
    with pytest.warns(an.FitWarning, match="1 row.*equal a training row, and were left out"):
        call(fit, DATA[299:])
    with pytest.raises(an.InputError, match="The fit was trained on"):
        call(an.fit("y ~ a + b", TRAIN, validation=ROWS, method=QUICK["erm"]), ROWS)


@allow("copies of another row")
def test_copies_on_both_sides_of_a_split_are_left_out_and_not_refused():
    table = pd.concat([DATA, DATA[:100]]).sample(frac=1, random_state=0)
    train, rows = table[:400], table[400:]
    fit, leaked = an.fit("y ~ a + b", train, method="linear"), rows.index.isin(train.index)
    with pytest.warns(an.FitWarning, match=f"{leaked.sum()} row.*equal a training row, and were left out"):
        safe = an.conformalize(fit, rows)
    assert safe.guarantees["coverage"]["rows"] == rows[~leaked].index.nunique()
    with pytest.raises(an.InputError, match="The fit was trained on"):
        an.conformalize(fit, table)


@pytest.mark.slow
@allow("equal a training row")
@pytest.mark.parametrize("digits", [0, 1, 2])
def test_rows_that_recur_by_chance_are_not_taken_for_training_rows(digits):
    for table in (base(1_000, seed).round(digits) for seed in range(8)):
        fit = an.fit("y ~ a", table[:500], method="linear")
        assert an.conformalize(fit, table[500:]).guarantees["coverage"]["rows"] > 480
        with pytest.raises(an.InputError, match="The fit was trained on"):
            an.conformalize(fit, table[:500])
    assert noted(an.conformalize(fit, table[500:]), "taken on trust") == (digits == 0)


@allow("unseen in training", "no better than a constant")
def test_with_groups_it_says_whom_the_promise_is_for():
    table = anchored(3_000, 150, 0, b=0, w=0)
    old, new = table[table.g < 60], table[table.g >= 60]
    fit = an.fit("y ~ x1", old[:800], group="g", method="linear")
    same, others = an.conformalize(fit, old[800:]), an.conformalize(fit, new)
    assert "same groups of 'g'" in same.summary() and "a new group of 'g'" in others.summary()
    assert same.guarantees["coverage"]["status"] == others.guarantees["coverage"]["status"] == "proved"
    assert 0.9 <= pd.Series(held(others.predict(new), new.y, 0.9)).groupby(new.g.to_numpy()).mean().mean() < 0.915
    assert (
        an.certify_risk(fit, new, unseen=True, clip=9).bound
        > 1.3 * an.certify_risk(fit, old[800:], unseen=True, clip=9).bound
    )
    for safe, rows, options in ((same, new, {}), (others, old, {}), (others, new, {"given": new[:5]})):
        with pytest.warns(an.FitWarning, match="only estimated"):
            safe.predict(rows, **options)
    with pytest.warns(an.FitWarning, match="not proved, since the rows that share a new group of 'g'"):
        an.conformalize(fit, pd.concat([old[800:], new[new.g < 70]]))
    with pytest.warns(an.FitWarning, match="at least 10 unseen groups"):
        an.conformalize(fit, new[new.g < 65])


@pytest.mark.parametrize(("options", "reason"), [({"time": "t"}, "time order"), ({"weights": "w"}, "weighted rows")])
def test_what_the_theorem_does_not_cover_is_only_estimated(options, reason):
    table = drifting(300, 0).assign(w=np.resize([1, 2], 300))
    fit = an.fit("y ~ x", table[:200], method="linear", **options)
    with pytest.warns(an.FitWarning, match=f"estimated and not proved, since.*{reason}"):
        safe = an.conformalize(fit, table[200:])
    assert safe.guarantees["coverage"]["status"] == "estimated" and "(proved" not in safe.summary()
    with pytest.raises(an.InputError, match="independent draws"):
        an.certify_risk(fit, table[200:], unseen=True)


def test_refusals(fit):
    censored = an.fit("y ~ a", TRAIN.assign(seen=TRAIN.c > -1), event="seen", method="linear", family="normal")
    for arguments, by, message in [
        ((censored, ROWS), None, "no censored fit"),
        (("fit", ROWS), None, "result of an.fit"),
        ((fit, ROWS), "y", "is the response"),
        ((fit, ROWS), "knd", "Did you mean 'kind'"),
        ((fit, ROWS), ["kind"], "name of a column"),
        ((fit, base(1_200, 1)), "c", "the limit is 1,000"),
        ((fit, ROWS.assign(y=np.nan)), None, "None of the unseen rows"),
    ]:
        with pytest.raises(an.InputError, match=message):
            an.conformalize(*arguments, by=by)


def test_the_commands(fit, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit.save("model")
    ROWS.to_csv("rows.csv")
    assert main(["conformalize", "model", "rows.csv", "--by", "kind", "--out", "safe"]) == 0
    assert main(["certify", "safe", "rows.csv", "--unseen"]) == 0
    assert capsys.readouterr().out.count("(proved") == 2
    assert main(["predict", "safe", "rows.csv", "--out", "out.csv", "--level", "0.8"]) == 0
    expected = an.conformalize(fit, ROWS, by="kind").predict(ROWS).interval(0.8)
    np.testing.assert_allclose(pd.read_csv("out.csv")[["lower", "upper"]].T, expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::anchornet.FitWarning")
@pytest.mark.parametrize("kind", WRONG_FAMILIES)
def test_coverage_under_a_wrong_family(kind):
    found = pd.DataFrame(conformal_coverage(kind, seed) for seed in range(125)).drop(columns="plain")
    assert ((found.mean() - 0.9).abs() < 3 * found.sem()).all(), found.mean()
