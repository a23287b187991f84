"""Rows that a fit has seen never pass for new ones."""

import pickle

import numpy as np
import pandas as pd
import pytest
from fit_cases import QUICK, allow, base, noted, numbers

import anchornet as an
from anchornet.training.guarantees import reserve

pytestmark = allow("unseen in training", "only estimated")


def in_small_groups(rows, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"x": random.normal(size=rows), "g": random.integers(0, 300, rows)})
    return table.assign(y=table.x + 1.5 * random.normal(size=300)[table.g] + random.normal(size=rows))


WHOLE = in_small_groups(6_000, 0)
TABLE, NEW = WHOLE[:1_000], WHOLE[1_000:]


@pytest.fixture(scope="module", params=["linear", "erm"])
def fit(request):
    return an.fit("y ~ x", TABLE, group="g", method=request.param)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [TABLE, TABLE[:300], pd.concat([TABLE[:200].round(3), NEW[:100]])])
def test_no_reserved_row_reaches_the_fit_as_a_validation_row(rows, monkeypatch):
    masks, chosen = [], reserve.chosen
    monkeypatch.setattr(reserve, "chosen", lambda *own: masks.append(chosen(*own)) or masks[-1])

    def model(table, validation):
        with pytest.warns(an.FitWarning, match="validation row.*are in the table too"):
            return an.fit("y ~ x", table, group="g", reserve=0.2, seed=0, validation=validation, method=QUICK["erm"])

    def moved(table):
        return table.assign(y=table.y + 9 * table.index.isin(TABLE.index[masks[0]]))

    first = model(TABLE, rows)
    np.testing.assert_allclose(
        model(moved(TABLE), moved(rows)).predict(NEW).mean(), first.predict(NEW).mean(), atol=0.5
    )
    assert NEW.y.between(*first.predict(NEW).interval(0.9)).mean() > 0.87


def test_training_rows_do_not_stop_and_calibrate_their_own_fit():
    with pytest.warns(an.FitWarning, match="300 validation row.*held out as usual"):
        ours = an.fit("y ~ .", base(), validation=base(), method=QUICK["erm"])
    np.testing.assert_allclose(numbers(ours, base()), numbers(an.fit("y ~ .", base(), method=QUICK["erm"]), base()))


@pytest.mark.parametrize("call", [an.conformalize, lambda *own: an.certify_risk(*own, unseen=True)])
def test_rounded_training_rows_and_parts_of_them_are_refused(fit, call):
    loaded = pickle.loads(pickle.dumps(fit))
    for own, rows in ((fit, TABLE[:20].round(6)), (loaded, TABLE.round(6)), (loaded, TABLE[:300].round(2))):
        with pytest.raises(an.InputError, match="The fit was trained on"):
            call(own, rows)
    assert "(proved" in str(call(loaded, NEW[:500]).summary() if call is an.conformalize else call(loaded, NEW[:500]))


@allow("some may be training rows")
def test_a_file_proves_nothing_from_rows_that_may_be_its_own(fit):
    loaded, statuses = pickle.loads(pickle.dumps(fit)), []
    for rows in np.array_split(TABLE.index, 10):
        try:
            statuses.append(an.conformalize(loaded, TABLE.loc[rows]).guarantees["coverage"]["status"])
        except an.InputError:
            statuses.append("refused")
    assert "estimated" in statuses and statuses.count("proved") <= 2
    assert noted(an.conformalize(loaded, NEW[:200]), "taken on trust")


def test_given_training_rows_do_not_count_twice(fit):
    later, rows = NEW[:500], NEW[500:700]
    np.testing.assert_allclose(fit.predict(rows, given=TABLE).std(), fit.predict(rows).std())
    both = fit.predict(rows, given=pd.concat([TABLE.round(4), later]))
    np.testing.assert_allclose(both.std(), fit.predict(rows, given=later).std(), rtol=1e-6)
    for given in (TABLE, pd.concat([TABLE, later])):
        with pytest.raises(an.InputError, match=r"trained on.*count twice"):
            pickle.loads(pickle.dumps(fit)).predict(rows, given=given)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::anchornet.FitWarning")
def test_honest_rows_are_seldom_turned_away():
    statuses = []
    for seed in range(60):
        table = in_small_groups(2_800, seed)
        fit = an.fit("y ~ x", table[:1_000], group="g", method="erm" if seed % 3 == 0 else "linear")
        for rows in (table[1_000:1_030], table[1_030:1_130], table[1_130:1_400], table[1_400:]):
            an.conformalize(fit, rows)
            statuses.append(an.conformalize(pickle.loads(pickle.dumps(fit)), rows).guarantees["coverage"]["status"])
    assert statuses.count("estimated") <= 0.05 * len(statuses)
