"""The exported graph gives what `predict` does, for each family, method and role."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from fit_cases import allow
from scipy import special

import anchornet as an
from anchornet import families
from anchornet.cli import main
from anchornet.model.export import file

pytestmark = allow("")
QUICK = {"erm": an.ERM(members=9, steps=40), "linear": "linear", "spline": an.Spline(knots=4)}
LEVELS = [0.05, 0.5, 0.95]


def table(rows=300, seed=0, first=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.normal(size=rows), "dose": random.uniform(1, 5, rows)})
    data["kind"], data["flag"] = random.choice(["a", "b", "\xe9 c"], rows), random.random(rows) < 0.4
    data["site"], data["ward"] = random.integers(8, size=rows), random.choice(list("pqr"), rows)
    data["day"] = pd.Timestamp("2024-03-01") + pd.to_timedelta((first + np.arange(rows)) // 3, "D")
    data["years"], data["tries"] = random.uniform(0.5, 2, rows), random.integers(1, 30, rows)
    data["signal"] = 0.6 * data.x + 0.2 * data.dose + 0.5 * (data.kind == "a") + np.sin(data.site) - 0.8
    return data.assign(y=data.signal + random.normal(0, 0.5, rows))


def response(name, data):
    random, family, rows = np.random.default_rng(1), families.resolve(name), len(data)
    zeros, size = random.random(rows) < 0.3, np.exp(data.y)
    if family.needs_trials:
        return random.binomial(data.tries, special.expit(data.y))
    if family.kind in ("label", "ordinal"):
        return np.digitize(data.y, [0] if name == "bernoulli" else [-0.7, 0, 0.7])
    if family.kind == "count":
        return random.poisson(3 * size) * ~(zeros & ("zero" in name or "hurdle" in name))
    if family.bounds == (0, 1):
        return np.where(zeros & (family.kind == "mixed"), data.y > 0, special.expit(data.y))
    return (
        size * ~(zeros & (family.kind == "mixed" or name == "flexible"))
        if family.never_negative or name == "flexible"
        else data.y
    )


def unusual(rows):
    rows = rows.astype({"kind": object}).reset_index(drop=True)
    rows.loc[0, "x"], rows.loc[1, "kind"], rows.loc[2, "kind"], rows.loc[3, "site"] = np.nan, "new", None, 99
    rows.loc[4, "dose"], rows.loc[5, ["x", "kind", "site"]] = 9.0, [np.nan, "new", 98]
    return rows


def score(path, rows):
    """As the manual's script does."""
    session = onnxruntime.InferenceSession(path)
    dates, feed = json.loads(session.get_modelmeta().custom_metadata_map["dates"]), {}
    for given in session.get_inputs():
        values = rows[given.name]
        if given.name in dates:
            values = (pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
        feed[given.name] = (
            values.astype(str).to_numpy(object) if given.type == "tensor(string)" else values.to_numpy(float)
        )
    return dict(zip((own.name for own in session.get_outputs()), session.run(None, feed), strict=True))


def assert_agrees(fit, rows, path, levels=LEVELS):
    fit.export(path, quantiles=levels if fit.family not in ("bernoulli", "categorical") else None)
    found, p = score(path, rows), fit.predict(rows)
    np.testing.assert_allclose(found["novelty"], p.novelty, atol=2e-3)
    if fit.classes:
        np.testing.assert_allclose(found["probabilities"], p.probabilities(), rtol=1e-4, atol=1e-7)
    if fit.family == "categorical" or isinstance((fit.classes or [0])[0], str | bool):
        return found
    wanted = {"mean": p.mean(), "sd": p.std()}
    if fit.family != "bernoulli":
        wanted |= dict(zip(("lower", "upper"), p.interval(0.9), strict=True)) | {"quantiles": p.quantiles(levels)}
    for name, own in wanted.items():
        np.testing.assert_allclose(found[name].T / p.std(), own.T / p.std(), rtol=0, atol=1e-4, err_msg=name)
    return found


@pytest.fixture(autouse=True)
def the_runtime_has_nothing_to_say(capfd):
    yield
    assert "onnxruntime" not in capfd.readouterr().err


DATA, NEW = table(), unusual(table(12, 1, first=290))
FORMULA = "y ~ x + dose + kind + flag"
COMMON = ("normal", "flexible", "poisson", "gamma", "categorical")


@pytest.mark.parametrize(
    ("name", "method"),
    [
        pytest.param(name, method, marks=[pytest.mark.slow] * (method == "linear" or name not in COMMON))
        for name in families.FAMILIES
        for method in ("erm", "linear")
    ],
)
def test_every_family(name, method, tmp_path):
    roles = {"trials": "tries"} if families.resolve(name).needs_trials else {}
    fit = an.fit(FORMULA, DATA.assign(y=response(name, DATA)), family=name, method=QUICK[method], **roles)
    assert_agrees(fit, NEW, tmp_path / "model.onnx")


ROLES = {
    "a group": {"group": "site"},
    "nested groups": {"group": "ward/site", "varying": ["flag"]},
    "an offset": {"offset": "log(years / 2)", "family": "poisson", "varying": ["dose"], "group": "site"},
    "monotone": {"monotone": {"x": 1}},
    "monotone counts": {"monotone": {"x": 1, "dose": 1}, "family": "negative_binomial"},
    "monotone labels": {"monotone": {"x": -1}, "family": "bernoulli"},
    "conformal": {"reserve": 0.3, "seed": 0},
    "conformal counts": {"reserve": 0.3, "seed": 0, "family": "poisson"},
    "conformal scores": {"reserve": 0.3, "seed": 0, "family": "ordinal"},
    "a series": {"time": "day"},
    "many series": {"time": "day", "group": "site", "monotone": {"x": 1}},
    "series of labels": {"time": "day", "group": "site", "family": "categorical"},
    "lifetimes": {"event": "flag", "family": "weibull", "constant": ["shape"]},
}
OFTEN = [
    ("a group", "erm"),
    ("nested groups", "linear"),
    ("monotone", "spline"),
    ("conformal", "linear"),
    ("a series", "linear"),
]


@pytest.mark.parametrize(
    ("role", "method"),
    [
        pytest.param(role, method, marks=[pytest.mark.slow] * ((role, method) not in OFTEN))
        for role in ROLES
        for method in QUICK
    ],
)
def test_every_role(role, method, tmp_path):
    options = {"family": "normal"} | ROLES[role]
    fit = an.fit(
        "y ~ x + dose + kind", DATA.assign(y=response(options["family"], DATA)), method=QUICK[method], **options
    )
    assert_agrees(fit, pd.concat([NEW, DATA[::60]]), tmp_path / "model.onnx")


@pytest.mark.parametrize(
    "roles", [{"group": "site"}, {"group": "ward/site"}, {"group": "site", "time": "day"}], ids=str
)
def test_an_updated_fit(roles, tmp_path):
    later = table(60, 2, first=300).assign(site=lambda rows: rows.site + 3)
    fit = an.fit("y ~ x + kind", DATA, method="linear", family="normal", **roles).update(later[:30]).update(later[30:])
    assert_agrees(fit, pd.concat([NEW, later[::5], table(9, 3, first=370).assign(site=10)]), tmp_path / "model.onnx")


def test_dates_zones_arithmetic_and_interactions(tmp_path):
    data = DATA.assign(day=pd.date_range("2024-03-20", periods=300, freq="7h", tz="Europe/Paris"))
    data.loc[:50, "x"] = np.nan
    new = NEW.assign(day=pd.date_range("2024-03-30 22:00", periods=12, freq="h", tz="Europe/Paris"))
    fit = an.fit(
        "y ~ x * kind + log(dose) + I(dose ^ 2 / years) + day", data, method="linear", family="normal", time=False
    )
    assert_agrees(fit, new, tmp_path / "model.onnx")
    data["y"] += 2 * np.sin(data.day.dt.hour / 4)
    assert_agrees(an.fit("y ~ x", data, method="linear", family="normal", time="day"), new, tmp_path / "model.onnx")


@pytest.mark.parametrize("method", ["erm", "linear"])
def test_rare_levels_are_known_without_their_names(method, tmp_path):
    data = table(600).assign(who=[f"person{at % 200}@example.org" for at in range(600)], code=np.arange(600) % 150 * 7)
    data["y"] += np.sin(np.arange(600) % 200) + np.cos(data.code)
    an.fit("y ~ x + who + C(code)", data, method=QUICK[method], family="normal", group=False).save(tmp_path / "model")
    rows = pd.concat([data[::50], data[:1].assign(who="a stranger", code=1)])
    assert_agrees(an.load(tmp_path / "model"), rows, tmp_path / "model.onnx")
    content = (tmp_path / "model.onnx").read_bytes()
    assert b"example.org" not in content
    assert not any(own.tobytes() in content for kind in (np.float32, float) for own in data.y.to_numpy(kind)[:3])


def test_strata_and_label_sets(tmp_path):
    fit = an.conformalize(an.fit(FORMULA, DATA, method="linear"), table(150, 5), by="ward")
    found = assert_agrees(fit, NEW.assign(ward=[*"pqr" * 3, "other", None, "p"]), tmp_path / "model.onnx")
    assert np.isinf(found["upper"]).tolist() == [False] * 9 + [True, True, False]
    labels = an.fit("kind ~ y + x", DATA, method="linear", reserve=0.3, seed=0)
    rows = NEW.drop(columns="kind")
    found = assert_agrees(labels, rows, tmp_path / "model.onnx")
    np.testing.assert_array_equal(found["label_sets"], labels.predict(rows).label_sets(0.9))


def test_large_counts_and_far_quantiles(tmp_path):
    data = DATA.assign(y=np.random.default_rng(0).poisson(2e4 * np.exp(DATA.y)))
    for family in ("negative_binomial", "lognormal"):
        fit = an.fit("y ~ x + kind", data, family=family, method="linear")
        assert_agrees(fit, NEW[:4], tmp_path / "model.onnx", levels=[1e-4, 0.999])


def test_a_row_that_predict_refuses_gets_no_number(tmp_path):
    an.fit(
        "y ~ x", DATA.assign(y=response("poisson", DATA)), family="poisson", offset="log(years)", method="linear"
    ).export(tmp_path / "m.onnx")
    found = score(tmp_path / "m.onnx", DATA[:4].assign(years=[1, 0, np.nan, -1]))
    for values in found.values():
        assert np.isnan(values).reshape(4, -1).all(1).tolist() == [False, True, True, True]


class Logistic(an.Family):
    name, parameters = "logistic", (an.Parameter("mean"),)

    def log_prob(self, y, eta):
        return -2 * (2 * ((y - eta[..., 0]) / 2).cosh()).log()

    def cdf(self, y, eta):
        return (y - eta[..., 0]).sigmoid()


@pytest.mark.parametrize(
    ("formula", "options", "said"),
    [
        ("y ~ x", {"method": "nngp"}, "method 'nngp'"),
        ("y ~ x", {"family": Logistic()}, "family 'logistic'"),
        ("y ~ C(floor(dose))", {}, r"C\(floor\(dose\)\)"),
        ("y ~ 1", {}, "reads no column"),
        ("y ~ mean", {}, "column 'mean'"),
        (
            "y ~ x",
            {"method": an.ERM(members=1, steps=5), "network": an.Network(width=4, activation=torch.atan)},
            "atan",
        ),
    ],
)
def test_what_a_graph_cannot_express_is_refused_by_name(formula, options, said, tmp_path):
    fit = an.fit(formula, DATA[:60].assign(mean=DATA.x), **{"method": "linear", "family": "normal"} | options)
    with pytest.raises(an.InputError, match=said):
        fit.export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_graph_that_misses_is_not_written(monkeypatch, tmp_path):
    fit, traced = an.fit("y ~ x", DATA, method="linear"), file.Answers.traced
    monkeypatch.setattr(file.Answers, "traced", lambda *given: (own := traced(*given)) | {"mean": own["mean"] + 1e-3})
    with pytest.raises(an.InputError, match="'mean' misses"):
        fit.export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


SCRIPT = """
import sys, numpy as np, onnxruntime
print(onnxruntime.InferenceSession("model.onnx").run(["quantiles"], {"x": np.array([0.5])})[0][0, 0])
assert not {"torch", "pandas", "anchornet"} & set(sys.modules)
"""


@pytest.mark.slow
@pytest.mark.parametrize("frequency", ["MS", "QE", "D"])
def test_seasons_holidays_and_adapted_intervals(frequency, tmp_path):
    day, random = pd.date_range("2001-12-01", periods=60, freq=frequency, tz="Europe/Paris"), np.random.default_rng(0)
    data = pd.DataFrame({"day": day.repeat(3), "site": [*"abc"] * 60, "x": random.normal(size=180)})
    data["y"] = (
        np.tile([20, 50, 400], 60) * (1.5 + (data.day.dt.month == 12)) * np.exp(0.05 * random.standard_t(3, 180))
    )
    formula = {"MS": "y ~ 1", "QE": "y ~ x", "D": "y ~ holidays(day, 'FR')"}[frequency]
    fit = an.fit(formula, data[:150], time="day", group="site", method="erm" if frequency == "MS" else "linear")
    later = fit.update(data[150:165])
    assert_agrees(later, data.assign(day=data.day + pd.Timedelta(days=3)), tmp_path / "model.onnx")


def test_the_command_writes_a_valid_file_that_needs_only_the_runtime(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (fit := an.fit("y ~ x", DATA, method="linear")).save("model")
    DATA.to_csv("rows.onnx")
    assert main(["export", "model", "--out", "rows.onnx"]) == main(["export", "model", "--out", "model"]) == 2
    assert main(["export", "model", "--out", "model.onnx", "--quantiles", "0.3"]) == 0
    onnx.checker.check_model("model.onnx", full_check=True)
    printed = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True).stdout
    assert float(printed) == pytest.approx(fit.predict({"x": [0.5]}).quantile(0.3)[0], abs=1e-5)
    assert score("model.onnx", DATA[:0])["mean"].shape == (0,)
