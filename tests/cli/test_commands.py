import inspect
import io
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fit_cases import fit, numbers, table

import anchornet as an
from anchornet import cli
from anchornet.features import streaming

DATA = table(150).round(4).assign(site=np.arange(150) % 5)
COMMAND = [sys.executable, "-m", "anchornet"]


@pytest.fixture(scope="module")
def model():
    return fit(DATA, group="site")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, model):
    """In a folder with t.csv and its model m. Gives (standard output, the lines of standard error)."""
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("t.csv", index=False)
    model.save("m")

    def run(line, status=0):
        assert cli.main(line.split()) == status
        out, err = capsys.readouterr()
        return out, err.splitlines()

    return run


def test_help_imports_nothing_heavy():
    script = "import sys; from anchornet.cli import main; main(['fit', '--help']); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "--family" in words and not {"torch", "numpy", "pandas"} & set(words)


@pytest.mark.parametrize(
    ("command", "function"),
    [
        ("fit", "fit"),
        ("fit", "read_table"),
        ("effects", "Fit.effects"),
        ("certify", "certify_risk"),
        ("audit", "audit"),
    ],
)
def test_every_option_has_a_flag(run, command, function):
    function = an.Fit.effects if function == "Fit.effects" else getattr(an, function)
    renamed = {"client": "scheduler", "progress": "quiet", "network": "width", "text": "help"}
    words = run(f"{command} --help")[0].split()
    for item in inspect.signature(function).parameters.values():
        assert item.kind != item.KEYWORD_ONLY or f"--{renamed.get(item.name, item.name).replace('_', '-')}" in words


@pytest.mark.slow
def test_fit_is_the_librarys(run):
    flags = "--option members=3 --option steps=60 --width 8,4 --varying z --constant scale --group site --seed 2"
    out, _ = run(f"fit t.csv y~. {flags} --out new")
    options = {"network": an.Network(width=[8, 4]), "varying": ["z"], "constant": ["scale"], "group": "site", "seed": 2}
    expected = fit(DATA, method="erm", **options)
    assert out == expected.summary() + "\n"
    np.testing.assert_array_equal(numbers(an.load("new"), DATA), numbers(expected, DATA))


def test_a_saved_model_s_summary(run):
    first, _ = run("fit t.csv y~x --method linear --details --out new")
    assert run("summary new --details")[0] == first and "Details" in first
    assert run("summary new")[0] == an.load("new").summary() + "\n"


def test_ordered_classes(run):
    run("fit t.csv kind~x --method linear --family ordinal --classes c,a,b --out new")
    assert run("predict new t.csv")[0].startswith("label,p_c,p_a,p_b,extrapolating,novelty,novelty_reason\n")
    run("fit t.csv site~x --method linear --family ordinal --classes 0,1,2,3,4,5 --out new")
    assert an.load("new").classes == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("out", ["", "p.csv", "p.parquet", "p.xlsx"])
def test_predict(run, model, out):
    later = DATA[:9].assign(y=DATA.y + 1)
    later.to_csv("few.csv", index=False, sep=";", decimal=",")
    text, _ = run("predict m t.csv --level 0.5 --given few.csv" + f" --out {out}" * bool(out))
    found = pd.read_csv(io.StringIO(text)) if not out else an.read_table(out)
    assert list(found) == ["mean", "sd", "lower", "upper", "extrapolating", "novelty", "novelty_reason"]
    np.testing.assert_allclose(found.iloc[:, :4], model.predict(DATA, given=later).to_frame(0.5), rtol=1e-12)


def test_predict_streams_parquet_and_warns_once(run, monkeypatch):
    DATA.assign(kind="new").to_parquet("t.parquet", row_group_size=40)
    whole = pd.read_csv(io.StringIO(run("predict m t.parquet")[0]))
    sizes, predict = [], an.Fit.predict
    monkeypatch.setattr(streaming, "STREAM_FROM", 100)
    monkeypatch.setattr(an.Fit, "predict", lambda fit, new, **_: sizes.append(len(new)) or predict(fit, new))
    (warning,) = run("predict m t.parquet --out p.parquet")[1]
    assert warning.startswith("anchornet: warning: 'kind' has a level unseen") and sizes == [40, 40, 40, 30]
    pd.testing.assert_frame_equal(pd.read_parquet("p.parquet").astype({"novelty_reason": object}), whole)


def test_an_error_part_way_leaves_the_old_output(run, monkeypatch):
    monkeypatch.setattr(streaming, "STREAM_FROM", 100)
    DATA.assign(x=["1"] * 149 + ["oops"]).to_parquet("t.parquet", row_group_size=40)
    Path("p.csv").write_text("old")
    assert "'oops' in row 30" in run("predict m t.parquet --out p.csv", 2)[1][0]
    assert Path("p.csv").read_text() == "old" and len(list(Path().iterdir())) == 4


def test_effects(run, model):
    line = "effects m t.csv --columns x,kind --step x=2 --base kind=b --level 0.8 --draws 50"
    expected = model.effects(DATA, columns=["x", "kind"], step={"x": 2}, base={"kind": "b"}, level=0.8, draws=50)
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads(run(line + " --json")[0])), expected)
    assert "a against b" in run(line)[0]


@pytest.mark.slow
def test_certify(run):
    run("fit t.csv y~x --option members=3 --option steps=60 --width 8 --out new")
    found = json.loads(run("certify new t.csv --loss absolute --clip 4 --delta 0.1 --json")[0])
    assert found["delta"] == 0.1 and found["empirical_risk"] < found["bound"]


@pytest.mark.slow
def test_audit_and_report(run):
    assert "Verdict: inconclusive" in run("fit t.csv y~x+z --method linear --out new --report fit.html")[0]
    verdict = json.loads(run("audit new t.csv --json --out audit.html")[0])["verdict"]
    assert verdict == "inconclusive" and all(verdict in Path(page).read_text() for page in ("fit.html", "audit.html"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit none.csv y~x", "Cannot read none.csv"),
        ("fit t.csv y~x --option member=2", "Did you mean 'members'"),
        ("fit t.csv y~x --option members=many", "members must be a whole number"),
        ("fit t.csv y~x --family gamma", "Try --family 'normal'"),
        ("fit t.csv y~x --out ./t.csv", "would change an input"),
        ("fit t.csv y~x --out a --report a", "Two outputs"),
        ("fit none.csv y~x --out nowhere/m", "Cannot write nowhere/m"),
        ("fit t.csv y~x --out .", "a folder or a device"),
        ("predict m t.csv --out m", "would change an input"),
        ("predict m . --out p.parquet", "would change an input"),
        ("predict m none.csv --out p.doc", "must end in"),
        ("predict m t.csv --level 90", "--level"),
        ("predict t.csv m", "not an anchornet model"),
        ("audit m t.csv --out t.csv", "would change an input"),
        ("effects m t.csv --step x=big", "step of 'x'"),
    ],
)
def test_a_mistake_gives_one_line_and_changes_no_file(run, line, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    out, (error,) = run(line, 2)
    assert out == "" and error.startswith("anchornet: error: ") and cause in error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.slow
def test_a_closed_pipe_is_quiet(run):
    process = subprocess.Popen([*COMMAND, "predict", "m", "t.csv"], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.close()
    assert (process.communicate()[1], process.returncode) == (b"", 141)


@pytest.mark.slow
def test_ctrl_c_ends_a_fit_and_leaves_no_file(run):
    DATA.assign(y=DATA["y"].shift()).to_csv("t.csv", index=False)
    line = "fit t.csv y~x --method svi --option steps=10000000 --out new"
    with subprocess.Popen(
        [*COMMAND, *line.split()],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert b"left out" in process.stderr.readline()  # the last step before training
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            assert (process.wait(60), process.stderr.read()) == (130, b"")
        finally:
            process.kill()
    assert sorted(path.name for path in Path().iterdir()) == ["m", "t.csv"]


def test_a_formula_for_each_parameter_and_its_table(run):
    run("fit t.csv mean=y~s(z)+x scale=~x --method linear --family normal --out each")
    expected = an.fit({"mean": "y ~ s(z) + x", "scale": "~ x"}, DATA, method="linear", family="normal")
    lines = json.loads(run("coefficients each --level 0.95 --json --out table.csv")[0])
    assert [line["upper"] for line in lines] == pytest.approx(list(expected.coefficient_table(0.95).upper))
    assert list(pd.read_csv("table.csv").term) == ["(intercept)", "x"] * 2 and "(intercept)" in run("coefficients m")[0]
    assert "in quotes" in run("fit t.csv y ~ x", 2)[1][0]


def test_residuals(run, model):
    assert "within groups of site" in run("residuals m t.csv --rows r.csv --plot r.png")[0] and Path("r.png").exists()
    np.testing.assert_allclose(pd.read_csv("r.csv").residual, model.residuals(DATA).values)
    assert json.loads(run("residuals m t.csv --json --time z")[0])["correlation"][1]["along"] == "z"


def test_treatment(run):
    DATA.assign(t=DATA.kind == "b", rule=DATA.x > 0).to_csv("t.csv", index=False)
    line = "treatment t.csv y~x+z --treatment t --method linear --no-group --by x --rule rule"
    found = json.loads(run(f"{line} --json --rows rows.csv --plot t.png")[0])
    assert found["table"][0]["lower"] < 1 < found["table"][0]["upper"] and len(found["by"]) == len(found["rule"]) == 4
    assert list(pd.read_csv("rows.csv")) == ["effect", "propensity"] and "the rule" in run(line)[0]


def test_several_responses(run):
    run("fit t.csv y+z~x+kind --method linear --family y=normal,z=gamma --constant y=scale --out both")
    joint = an.load("both")
    assert joint.family == {"y": "normal", "z": "gamma"} and np.ptp(joint["y"].parameters(DATA).scale) < 1e-9
    found = pd.read_csv(io.StringIO(run("predict both t.csv --quantiles 0.5")[0]))
    np.testing.assert_allclose(found.correlation_y_z, joint.predict(DATA).correlation()[:, 0, 1])
    known = pd.read_csv(io.StringIO(run("predict both t.csv --response y --known")[0]))
    assert (known.sd < found.y_sd).mean() > 0.9 and "z_q_0.5" in found
    assert {line["response"] for line in json.loads(run("effects both t.csv --json")[0])} == {"y", "z"}
    assert json.loads(run("evaluate both t.csv --json")[0])["table"][0]["diff"] < 0
    assert (
        "--response: y, z" in run("coefficients both", 2)[1][0]
        and "log_mean" in run("coefficients both --response z")[0]
    )
    assert "has one" in run("predict m t.csv --response y", 2)[1][0]


def test_several_causes(run):
    DATA.assign(end=np.resize(["censored", "relapse", "death"], len(DATA))).to_csv("t.csv", index=False)
    run("fit t.csv z~x --event end --method linear --out lives")
    found = pd.read_csv(io.StringIO(run("predict lives t.csv --incidence 2 --survival 2")[0]))
    np.testing.assert_allclose(found.incidence_death_2 + found.incidence_relapse_2 + found.survival_2, 1)
    assert "per unit" in run("effects lives t.csv --of incidence=2,death")[0]
    run("survival lives t.csv --incidence --plot lives.png")
    assert Path("lives.png").exists()
