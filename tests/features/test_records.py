"""Copies of a row stay together, and the order of the rows does not matter."""

import numpy as np
import pandas as pd
import pytest
from fit_cases import QUICK, allow, base, coverage, fit, noted, numbers
from hypothesis import given, settings
from hypothesis import strategies as st

import anchornet as an
from anchornet.data.records import Records
from anchornet.features import streaming
from anchornet.inspection.audit.subject import Subject
from anchornet.runtime import Runtime
from anchornet.spec.spec import Spec
from anchornet.training.preparation.prepared import prepare

DATA, TEST = base(seed=1), base(2_000, 2)
TWICE = pd.concat([DATA, DATA])
SVI = an.SVI(steps=30, draws=4)


def records(data):
    return Records.of(data, data["y"], [name for name in data if name != "y"], np.ones(len(data)))


@pytest.mark.parametrize("data", [TWICE, DATA.sample(frac=1, replace=True, random_state=0)], ids=["twice", "bootstrap"])
def test_copies_do_not_narrow_the_intervals(data):
    model = an.fit("y ~ .", data)
    assert 0.85 < coverage(model, TEST) < 0.95
    assert noted(model, "are copies of another row") and f"{len(data)} rows" in model.summary()


@settings(derandomize=True, max_examples=14, deadline=None)
@given(st.sampled_from(list(QUICK)), st.integers(0, 99), st.booleans())
@allow("not converged")
@pytest.mark.slow
def test_the_order_of_the_rows_changes_nothing(method, seed, labelled):
    data = base(60, seed).round(1).assign(site=np.arange(60) % 5, c=lambda rows: rows.c > 0)
    data = data.assign(y=data.y > 0) if labelled else data
    shuffled, in_order = data.sample(frac=1, random_state=seed), data.sort_values(["site", "y"])
    first, second = (numbers(fit(rows, method=method, group="site"), data) for rows in (shuffled, in_order))
    np.testing.assert_allclose(first, second, atol=1e-9)


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.sampled_from(["erm", "linear", "svi"]), st.integers(2, 5), st.sampled_from([0, 3]))
@pytest.mark.slow
def test_repeating_a_table_is_a_weight(method, times, digits):
    data = DATA[:90].round(digits).assign(y=DATA.y + 0.01)
    repeated, weighted = (
        fit(pd.concat([data] * times), method=method),
        fit(data.assign(w=times), method=method, weights="w"),
    )
    np.testing.assert_allclose(numbers(repeated, data), numbers(weighted, data), atol=1e-9)


@pytest.mark.parametrize("units", [89, 144])
def test_a_panel_sorted_by_wave(units):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"unit": np.tile(np.arange(units), 8), "a": random.normal(size=8 * units)})
    truth = random.normal(size=units)[data.unit] + data.a
    model = an.fit("y ~ a + C(unit)", data.assign(y=truth + 0.5 * random.normal(size=len(data))))
    assert (model.predict(data).mean() - truth).std() < 0.3


@pytest.mark.parametrize(
    "columns",
    [
        lambda r: {"y": r.random(900) < 0.3},
        lambda r: {"y": r.random(900) < 0.3, "x": r.choice([0, 0.1, 1_000], 900)},
        lambda r: {"y": r.lognormal(size=900) * (r.random(900) < 0.07)},
        lambda r: {"y": r.poisson(2, 900), "x": r.integers(20, 80, 900), "sex": r.choice(["f", "m"], 900)},
        lambda r: {"y": r.random(900) < 0.1, "shop": (shop := r.integers(50, size=900)), "size": np.sqrt(shop)},
        lambda r: {"x": (x := r.choice([0, 10, 100], 900)), "y": (x + r.normal(size=900)).round(1)},
    ],
)
def test_rows_that_are_alike_by_chance_are_no_copies(columns):
    data = pd.DataFrame(columns(np.random.default_rng(0)))
    assert data.duplicated().mean() > 0.2 and records(data).copies < 10
    assert records(pd.concat([data] * 3)).copies >= (1_800 if len(data.drop_duplicates()) >= 20 else 0)


def test_copies_are_found_among_levels_and_beside_a_heap():
    levels = DATA.assign(a=DATA.a > 0)[["a", "y"]]
    assert records(pd.concat([levels, levels[:40]])).copies == 40
    assert records(pd.concat([DATA, DATA[:40], DATA[:100] * 0])).copies == 40


def test_a_repeated_table_keeps_its_identifier_out():
    named = DATA.assign(name=[f"row {index}" for index in range(300)])
    assert fit(pd.concat([named, named])).formula == "y ~ a + b + c"


@pytest.mark.slow
def test_compare_holds_copies_out_together():
    fits = {"all": fit(DATA, method="erm"), "one": fit(DATA, "y ~ a")}
    found, shuffled = (an.compare(fits, rows, folds=3) for rows in (TWICE, TWICE.sample(frac=1, random_state=0)))
    pd.testing.assert_frame_equal(found.table, shuffled.table)
    pd.testing.assert_frame_equal(found.table, an.compare(fits, DATA, folds=3).table, rtol=0.1, atol=0.02)
    assert "300 of the 600 rows are copies" in str(found)


@pytest.mark.slow
def test_the_audit_holds_copies_out_together():
    once, twice = (Subject.of(fit(DATA), rows, 5_000, 0, Runtime()) for rows in (DATA[::-1], TWICE))
    assert (once.folds(10).fold == twice.folds(10).fold).all() and (twice.weight == 2).all()
    assert any("copies" in note for note in an.audit(fit(DATA), TWICE, seed=0).to_dict()["notes"])


@allow("no better than a constant")
def test_a_certificate_counts_a_copy_once():
    model = an.fit("y ~ .", TWICE, method=SVI, family="normal")
    once, twice = (an.certify_risk(model, rows, seed=3, clip=20) for rows in (DATA, TWICE))
    assert (twice.bound_rows, twice.holdout_bound) == (200, once.holdout_bound)
    assert "300 of the 600 rows are copies" in twice.notes[0]


def test_streamed_copies_share_their_number(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "STREAM_FROM", 100)
    TWICE.to_parquet(tmp_path / "twice.parquet", row_group_size=250)
    source = prepare(Spec("y ~ .", None, an.ERM()), tmp_path / "twice.parquet", Runtime()).source
    rows = np.concatenate([batch.row for batch in source])
    assert (rows[:300] == rows[300:]).all() and len(set(rows)) == 300
    assert (source.sample.row.numpy() == rows).all()
