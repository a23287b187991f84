"""`reserve=` and the bound from unseen rows."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from fit_cases import QUICK, allow, base, noted, packed, table
from scipy import stats
from simulations import unseen_bound_fails

import anchornet as an
from anchornet.cli import main
from anchornet.model.stages.coverage import Coverage
from anchornet.training.guarantees import reserve
from anchornet.training.report.training_rows import REFUSED

DATA = base(500)


@pytest.fixture
def reserved(monkeypatch):
    """The masks of the fits so far."""
    masks, chosen = [], reserve.chosen
    monkeypatch.setattr(reserve, "chosen", lambda *own: masks.append(chosen(*own)) or masks[-1])
    return masks


@allow("no better than a constant")
@pytest.mark.parametrize("group", [None, "g"])
@pytest.mark.slow
def test_the_reserved_rows_values_change_nothing_in_the_fit(reserved, group):
    data, random = (
        table(600).assign(g=np.arange(600) % 7, user=[f"u{at % 150}" for at in range(600)]),
        np.random.default_rng(0),
    )
    first = an.fit("y ~ .", data, reserve=0.25, seed=3, method=QUICK["erm"], group=group)
    other, aside = data.copy(), reserved[0]
    other.loc[aside, ["y", "x"]] = 50 * random.standard_cauchy((150, 2))
    other.loc[aside, ["kind", "user", "g", "z"]] = ["never seen", "new", 99, np.nan]
    second = an.fit("y ~ .", other, reserve=0.25, seed=3, method=QUICK["erm"], group=group)
    alone = an.fit("y ~ .", data[~aside], seed=3, method=QUICK["erm"], group=group)
    record, tensors = packed(first._model.without(Coverage))
    for own in (second, alone):
        assert (
            packed(own._model.without(Coverage))[0] == record
            and own._model.problem.origin == first._model.problem.origin
        )
        torch.testing.assert_close(packed(own._model.without(Coverage))[1], tensors, rtol=0, atol=0)
    assert second.guarantees["risk"]["bound"] > 2 * first.guarantees["risk"]["bound"]


def test_it_does_what_the_two_calls_do(reserved):
    fit = an.fit("y ~ .", DATA, reserve=0.2, method="linear")
    rows, seed = DATA[reserved[0]], int(re.search(r"fresh seed (\d+)", fit.notes[0])[1])
    assert (
        len(rows) == 100 and 0 < an.certify_risk(fit, rows, unseen=True).bound - fit.guarantees["risk"]["bound"] < 1e-4
    )
    np.testing.assert_array_equal(fit.predict(DATA).interval(), an.conformalize(fit, rows).predict(DATA).interval())
    again = an.fit("y ~ .", DATA, reserve=0.2, method="linear", seed=seed)
    assert again.guarantees == fit.guarantees and noted(again, "For a sorted table, leave seed= out")
    assert an.fit("y ~ .", DATA, reserve=0.2, method="linear").guarantees != fit.guarantees


def test_copies_go_to_one_side_and_count_once(reserved):
    fit = an.fit("y ~ .", pd.concat([DATA] * 3), reserve=0.2, method="linear", seed=0)
    assert (reserved[0].reshape(3, -1) == reserved[0][:500]).all()
    assert fit.guarantees["coverage"]["rows"] == reserved[0][:500].sum()


@pytest.mark.slow
def test_the_summary_and_the_audit_lead_with_the_two_figures(tmp_path, capsys):
    DATA[:150].to_csv(tmp_path / "table.csv", index=False)
    files = ["--out", str(tmp_path / "model"), "--report", str(tmp_path / "page.html")]
    assert main(["fit", str(tmp_path / "table.csv"), "y ~ .", "--method", "linear", "--reserve", "0.4", *files]) == 0
    coverage, risk = (own["claim"] for own in an.load(tmp_path / "model").guarantees.values())
    assert coverage == "On new rows like these, the 90% intervals hold the truth at least 90% of the time (proved)."
    assert re.match(r"On new rows like these, the predicted mean misses 'y' by at most 0\.\d+ on average", risk)
    assert " ".join(capsys.readouterr().out.split()).split("rows ", 1)[1].startswith(f"{coverage} {risk}")
    page = (tmp_path / "page.html").read_text()
    assert page.index(coverage) < page.index("with 95% confidence") < page.index("<h1>")
    assert "Neither bound covers" not in page


def test_the_bound_is_clopper_and_pearsons_for_this_very_fit():
    data = DATA.assign(y=np.where(DATA.y + 2 * DATA.c > 0, "ill", "well"))
    fit, rows = an.fit("y ~ a + b", data[:200], method="linear"), data[200:]
    found, wrong = an.certify_risk(fit, rows, unseen=True, delta=0.1), fit.predict(rows).to_frame().label != rows.y

    def upper(misses):
        return (
            stats.binomtest(int(misses.sum()), len(misses), alternative="less")
            .proportion_ci(1 - 0.1 * (1 - REFUSED))
            .high
        )

    assert found.fit is found.holdout_fit is fit and found.empirical_risk == pytest.approx(wrong.mean())
    assert found.bound == found.holdout_bound == pytest.approx(upper(wrong)) and found.bound < found.mcallester
    assert found.false_negative.bound == pytest.approx(upper(wrong[rows.y == "well"]))
    assert found.score(rows)["fit"] == pytest.approx(wrong.mean()) and "this very fit" in str(found)
    assert json.loads(json.dumps(found.to_dict()))["bound_rows"] == 300 and len(found.predict(rows)) == 300


@allow("no better than a constant")
@pytest.mark.parametrize("loss", ["absolute", "nll"])
def test_the_loss_takes_its_range_from_the_training_rows(loss):
    fit = an.fit("y ~ .", DATA[:200], method="linear")
    found = (an.certify_risk(fit, DATA[200:].assign(y=scale * DATA.y), unseen=True, loss=loss) for scale in (1, 9))
    assert next(found).to_dict()["settings"] == next(found).to_dict()["settings"]


@allow("unseen in training", "missing or absurd")
def test_a_file_that_does_not_know_its_training_rows_proves_nothing():
    folder = Path(__file__).parents[2] / "models"
    fit, rows = an.load(folder / "v1-linear.anchornet"), an.read_table(folder / "rows.csv")
    rows = pd.concat([rows] * 9).assign(**{fit.formula.split()[0]: np.arange(9 * len(rows)) % 40 + 1})
    with pytest.warns(an.FitWarning, match="too old to know its training rows"):
        assert an.conformalize(fit, rows).guarantees["coverage"]["status"] == "estimated"
    with pytest.raises(an.InputError, match="too old"):
        an.certify_risk(fit, rows, unseen=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reserve": 20}, "a share of the rows"),
        ({"reserve": 1e-4}, "leaves none on one side"),
        ({"time": "c"}, "with time="),
        ({"weights": "c"}, "with weights="),
        ({"event": "c"}, "with event="),
        *(({"family": "gamma", "seed": seed}, "-1 in row 400") for seed in (0, 3, 4)),
    ],
)
def test_refusals(options, message):
    data = DATA.assign(y=np.exp(DATA.y / 4).mask(DATA.index == 399, -1))
    with pytest.raises(an.InputError, match=message):
        an.fit("y ~ a", data, **{"reserve": 0.5, "method": "linear", **options})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::anchornet.FitWarning")
@pytest.mark.parametrize("ordered", [False, True], ids=["shuffled", "sorted"])
def test_the_bound_fails_no_more_often_than_delta(ordered):
    failures = sum(unseen_bound_fails(seed, ordered=ordered) for seed in range(200))
    assert stats.binom.sf(failures - 1, 200, 0.05) > 0.01
