"""The figures that a summary and an audit lead with, against known truths and their definitions."""

import numpy as np
import pandas as pd
import pytest
from fit_cases import table
from simulations import lifetimes

import anchornet as an
from anchornet import display
from anchornet.inspection.fit import report_of

MEAN_MISS, WIDTH = np.sqrt(2 / np.pi), 2 * 1.645  # of a standard normal


def bent(rows, seed=0):
    """The noise has sd 1. No straight line gains anything on a constant, whose errors have sd 2."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(rows, 3)), columns=["x", "z", "noise"])
    return data.assign(y=np.sqrt(3) * np.sign(data.x * data.z) + random.normal(size=rows))


@pytest.fixture(scope="module")
def network():
    return an.fit("y ~ .", bent(4_000), family="normal")


def test_a_network_is_set_beside_a_linear_fit_and_a_constant(network):
    found = report_of(network).headline
    own, linear, constant = found.figures.values()
    assert (own["error"], own["width"]) == pytest.approx((MEAN_MISS, WIDTH), rel=0.15)
    assert own["coverage"] == pytest.approx(0.9, abs=0.04)
    assert linear["error"] == pytest.approx(constant["error"], rel=0.02)
    assert constant["error"] == pytest.approx(bent(10**5).y.abs().mean(), rel=0.08)
    assert found.unseen and set(list(found.columns)[:2]) == {"x", "z"} and found.columns.get("noise", 0) < 0.05


def test_the_summary_leads_with_them_and_keeps_them_in_a_file(network, tmp_path):
    text = network.summary(details=True)
    places = [text.index(part) for part in ("typical error", "only a part", "move its", "is proved", "Details", "NLL")]
    assert places == sorted(places) and text.startswith(network.summary() + "\n\nDetails")
    assert text.count("cover ") == text.count("Estimated on") == 1
    network.save(tmp_path / "model")
    assert an.load(tmp_path / "model").summary(details=True) == text


def test_a_summary_fits_one_screen_however_much_there_is_to_note():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(300, 60))).add_prefix("a long name ").mask(random.random((300, 60)) < 0.1)
    data = data.assign(y=random.normal(size=300), z=random.normal(size=300), g=np.arange(300) % 10)
    fit, joint = (an.fit(f"{left} ~ .", data, group="g", method="linear") for left in ("y", "y + z"))
    for own in (fit, joint):
        assert sum(1 + len(line) // 100 for line in own.summary().splitlines()) <= 30
        assert all(note in own.summary(details=True) for note in (fit if own is fit else joint["z"]).notes)
    assert f"{len(fit.notes) - 4} more note(s)" in fit.summary()


def test_the_linear_fit_never_saw_its_rows():
    """With as many columns of noise as this, it would otherwise seem far better than a constant."""
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(120, 80))).add_prefix("x").assign(y=random.normal(size=120))
    _, linear, constant = report_of(an.fit("y ~ .", data, family="normal")).headline.figures.values()
    assert linear["error"] > 0.95 * constant["error"]


def test_other_methods_are_scored_on_their_training_rows_and_say_so():
    data = table(300)
    fit = an.fit("y ~ .", data, method="linear")
    p, found = fit.predict(data), report_of(fit).headline.figures
    lower, upper = p.interval()
    expected = [(data.y - p.quantile(0.5)).abs().mean(), data.y.between(lower, upper).mean(), (upper - lower).mean()]
    assert list(found["this fit"].values()) == pytest.approx(expected, rel=1e-4)
    assert "a linear fit" not in found and "300 training rows, which flatter" in fit.summary()


def test_labels_and_censored_rows_get_figures_of_their_own():
    data = table(300).assign(y=lambda own: own.y > 2)
    fit = an.fit("y ~ .", data, method="spline")
    p, found = fit.predict(data), report_of(fit).headline.figures
    expected = {"wrong": (p.to_frame().label != data.y).mean(), "likelihood": np.exp(p.log_prob(data.y).mean())}
    assert found["this fit"] == pytest.approx(expected, rel=1e-4)
    assert found["a constant"]["wrong"] == pytest.approx(min(data.y.mean(), 1 - data.y.mean()))
    fit = an.fit("time ~ x", lifetimes(300, 0), family="weibull", event="event", method="linear")
    own, constant = report_of(fit).headline.figures.values()
    assert own["concordance"] > 0.55 and constant["concordance"] == pytest.approx(0.5)


def test_the_audit_gives_them_for_held_out_rows():
    data = table(300)
    found = an.audit(an.fit("y ~ .", data, method="linear"), data)
    own, constant = found.to_dict()["errors"]["fits"].values()
    assert (own["error"], own["width"]) == pytest.approx((MEAN_MISS, WIDTH), rel=0.13)  # 3 standard errors
    assert constant["error"] == pytest.approx((data.y - data.y.mean()).abs().mean(), rel=0.01)
    assert str(found).index("typical error") < str(found).index("1. Stability")


def test_a_notebook_gets_tables_and_users_text_stays_text():
    data = table().rename(columns={"x": "<b>"}).assign(kind=lambda own: "<i>" + own.kind)
    fit = an.fit("kind ~ .", data, method="linear")
    for shown in (fit, fit.summary(), fit.predict(data), fit.evaluate(data.assign(z=data.z + 1))):
        page = shown._repr_html_()
        assert "<table" in page and "<b>" not in page and "<i>" not in page


@pytest.mark.parametrize(
    ("value", "text"), [(0.012345, "0.0123"), (999.7, "1,000"), (-12345.6, "-12,346"), (2e15, "2e+15")]
)
def test_numbers_are_shown_as_people_write_them(value, text):
    assert display.number(value) == text


def test_rare_claims_are_scored_on_more_rows_and_noise_is_called_so():
    random = np.random.default_rng(0)
    x = random.normal(size=8_000)
    data = pd.DataFrame({"x": x, "y": random.poisson(0.1 * np.exp(0.8 * x))})
    fit = an.fit("y ~ x", data, family="poisson", monotone={"x": 1}, effort="quick")
    found = report_of(fit).headline
    assert found.rows > 1_000 and found.figures["this fit"]["error"] < found.figures["a constant"]["error"]
    assert "too noisy" not in fit.summary()
    noise = (an.fit("z ~ x", data[:500].assign(z=random.normal(size=500)), method="linear") for _ in range(20))
    assert sum("too noisy" in own.summary() for own in noise) >= 15
