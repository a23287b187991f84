"""A file, a pickle, a summary and a page hold no training row."""

import copy
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import torch
from fit_cases import QUICK, base, numbers
from kept_models import FILES, FOLDER, planted, predictions, rows_of
from matplotlib.figure import Figure
from simulations import drifting

import anchornet as an
from anchornet.cli import main
from anchornet.storage import file

pytestmark = pytest.mark.filterwarnings("ignore::anchornet.FitWarning")
ROWS = 307  # a prime, which no other array has as a length
DATA = planted(ROWS).assign(
    w=lambda own: own.dose.round(3) / 2,
    treated=np.arange(ROWS) % 2,
    seen=np.arange(ROWS) % 5 > 0,
    side=np.resize(["none", "left", "none", "right"], ROWS),
    high=lambda own: 1.25 * own.y,
    start=lambda own: own.y / 7,
    n=20,
    wins=np.arange(ROWS) % 17,
    label=lambda own: np.where(own.y > 5, "high", "low"),
)
PERSON, FORMULA = DATA.iloc[-1], "y ~ x + dose + kind"
ROLES = {
    "groups": {"group": "site"},
    "time": {"time": "day", "group": "site"},
    "weights": {"weights": "w", "weight_type": "sampling"},
    "offset": {"offset": "x", "family": "gamma"},
    "varying": {"varying": ["dose"]},
    "event": {"event": "seen", "family": "weibull"},
    "censored": {"censored": "side", "family": "lognormal"},
    "upper": {"upper": "high", "entry": "start", "family": "lognormal"},
    "trials": {"formula": "wins ~ x + dose + kind", "trials": "n"},
    "labels": {"formula": "label ~ x + dose + kind"},
    "monotone": {"monotone": {"x": 1, "dose": 1}},
    "flexible": {"family": "flexible"},
    "reserve": {"reserve": 0.3, "seed": 0},
    "validation": {"validation": planted(101, 1)},
    "interaction": {"formula": "y ~ x * kind + dose + day", "method": "linear"},
}


def reachable(value, seen):
    """Every array, number and text that can be reached from an object."""
    if id(value) in seen or isinstance(value, type | type(re)):
        return
    seen[id(value)] = value
    if isinstance(value, torch.Tensor | pd.DataFrame | pd.Series | pd.Index):
        value = np.asarray(value)
    if isinstance(value, str | float) or (isinstance(value, np.ndarray) and value.dtype.kind in "fiub"):
        yield value
    if isinstance(value, dict):
        parts = [*value, *value.values()]
    elif isinstance(value, list | tuple | set) or (isinstance(value, np.ndarray) and value.dtype == object):
        parts = list(value)
        yield from [np.array(parts)] if all(isinstance(own, float | int) for own in parts) else []
    else:
        parts = [*getattr(value, "__dict__", {}).values(), *getattr(value, "args", ())]
    for part in parts:
        yield from reachable(part, seen)


def leaks(held, data=DATA):
    parts, person = list(reachable(held, {})), data.iloc[-1]
    text = " ".join(part for part in parts if isinstance(part, str))
    arrays = [np.asarray(part, dtype=float) for part in parts if not isinstance(part, str)]
    values = np.concatenate([np.zeros(0), *(own.ravel() for own in arrays)]).clip(-1e30, 1e30).astype(np.float32)
    found = [name for name in ("x", "dose", "y") if np.float32(person[name]) in values or f"{person[name]:g}" in text]
    found += ["name"] * (person.kind in text) + ["a value for each row"] * any(len(data) in own.shape for own in arrays)
    return found + [f"many of {name}" for name in ("x", "y") if np.isin(np.float32(data[name]), values).sum() > 40]


def passed_on(fit, path):
    fit.save(path)
    return {
        "file": file.read(path),
        "pickle": pickle.loads(pickle.dumps(fit)),
        "summary": str(fit.summary(details=True)),
    }


def test_the_walk_finds_what_there_is_to_find():
    assert leaks(an.fit(FORMULA, DATA, method="linear")) == ["x", "dose", "y", "name", *leaks(DATA.to_dict("list"))[4:]]
    assert {"y", "name", "many of y"} <= set(leaks(file.read(FOLDER / "v2-planted-panel.anchornet"), planted()))


@pytest.mark.parametrize("case", ["erm", "svi", "hmc", "linear", "spline", *ROLES])
def test_no_row_response_or_rare_name_is_passed_on(case, tmp_path):
    options = {"formula": FORMULA, "method": QUICK.get(case, QUICK["erm"])} | ROLES.get(case, {})
    fit = an.fit(data=DATA, **options)
    held = passed_on(fit, tmp_path / "model")
    assert {name: leaks(own) for name, own in held.items()} == {name: [] for name in held}
    for other in (an.load(tmp_path / "model"), held["pickle"]):
        np.testing.assert_allclose(numbers(other, DATA[-9:]), numbers(fit, DATA[-9:]), rtol=1e-10)


def test_nor_by_calibration_rows_an_estimator_or_a_certificate(tmp_path):
    fit = an.fit("y ~ x + dose", planted(200, 1)[:-1], method="linear")
    assert not leaks(passed_on(an.conformalize(fit, DATA, by="kind"), tmp_path / "model"))
    regressor = an.Regressor(method="linear").fit(DATA[["x", "dose", "kind"]], DATA.y)
    assert not leaks(pickle.loads(pickle.dumps([regressor, an.certify_risk(fit, DATA, unseen=True)])))


@pytest.mark.parametrize("options", [{}, {"reserve": 0.5, "seed": 0}, {"time": "t"}], ids=str)
def test_a_file_does_not_grow_with_the_rows(options, tmp_path):
    sizes = []
    for rows in (1_000, 3_000):
        an.fit("y ~ x", drifting(rows, 0), method="linear", **options).save(tmp_path / "model")
        sizes.append((tmp_path / "model").stat().st_size)
    assert sizes[1] - sizes[0] < 2 * 2_000


def test_a_forecaster_does_not_give_back_its_responses():
    table = drifting(500, 0, walk=1.0, passing=1.0)
    fit = an.fit("y ~ x", table, time="t", method="linear")
    misses = table.y - fit.predict(table).mean()
    assert misses.std() > 0.9 and 0.85 < np.mean(np.abs(fit.predict(table).pit(table.y) - 0.5) < 0.45) < 0.97


def test_a_rare_level_keeps_its_effect_and_takes_its_name_from_the_rows(tmp_path):
    data = base(200).assign(code=np.resize([1, 2], 200), town=np.resize(["Lyon", "Nice"], 200))
    data.loc[:2, ["code", "town", "y"]] = 75_011, "Évry", 9.0
    fit = an.fit("y ~ a + C(code) + town", data, method="linear")
    fit.save(tmp_path / "model")
    loaded, typed = an.load(tmp_path / "model"), data.assign(code=data.code.astype(str) + ".0")
    np.testing.assert_allclose(numbers(loaded, typed), numbers(fit, data))
    pd.testing.assert_frame_equal(loaded.effects(data, base={"town": "Évry"}), fit.effects(data, base={"town": "Évry"}))
    assert "Évry" in str(copy.deepcopy(fit).coefficients) and "Évry" not in str(loaded.coefficients)


def test_a_loaded_fit_cannot_tell_whether_a_row_was_in_training(tmp_path, recwarn):
    an.fit("y ~ .", base(), method="linear").save(tmp_path / "model")
    an.load(tmp_path / "model").evaluate(base()[:3])
    assert not recwarn.list
    with pytest.warns(an.FitWarning, match="trained on all or most of these rows"):
        an.load(tmp_path / "model").evaluate(base())


@pytest.mark.parametrize("method", ["nngp", "ntk"])
def test_a_process_is_saved_only_with_consent(method, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fit = an.fit(FORMULA, DATA[-60:], method=QUICK[method])
    with pytest.raises(an.InputError, match="keep_rows=True"):
        fit.save("model")
    np.testing.assert_allclose(numbers(pickle.loads(pickle.dumps(fit)), DATA), numbers(fit, DATA))
    DATA[:60].to_csv("rows.csv")
    command = ["fit", "rows.csv", "y ~ x", "--method", method, "--out", "model"]
    assert main(command) == 2 and "--keep-rows" in capsys.readouterr().err and not (tmp_path / "model").exists()
    assert main([*command, "--keep-rows"]) == 0 and an.load("model").method == method


@pytest.mark.parametrize("name", ["reserved", "panel"])
def test_an_earlier_file_is_saved_again_without_its_rows(name, tmp_path):
    held = passed_on(an.load(FOLDER / f"v2-planted-{name}.anchornet"), tmp_path / "model")
    assert {name: leaks(own, planted()) for name, own in held.items()} == {name: [] for name in held}
    assert len(held["file"][1]["model.support.centres"]) <= 300 // 20


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_an_earlier_file_saved_again_predicts_as_it_did(path, tmp_path):
    fit, rows = an.load(path), an.read_table(rows_of(path), text=["code"]).dropna(subset="x")
    fit.save(tmp_path / "model", keep_rows=True)
    if path.stem in ("v2-time", "v2-planted-panel"):
        rows = rows.assign(day=pd.Timestamp("2025-06-01"))  # its past is now in blocks
    found, expected = predictions(an.load(tmp_path / "model"), rows), predictions(fit, rows)
    for name in expected.keys() - {"extrapolating"}:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-6, atol=1e-7, err_msg=name)


def test_the_audit_holds_bins_and_no_rare_name(tmp_path):
    audit = an.audit(an.fit(FORMULA, DATA, method=QUICK["spline"]), DATA, seed=0)
    audit.to_html(tmp_path / "page.html")
    assert not leaks([(tmp_path / "page.html").read_text(), audit.to_dict(), str(audit)])
    figures = pickle.loads(pickle.dumps(audit)).figures()
    assert isinstance(figures["predictions"], Figure) and not leaks(pickle.loads(pickle.dumps(audit)))
    assert max(len(line.get_xdata()) for line in figures["predictions"].axes[0].lines) <= ROWS // 20
