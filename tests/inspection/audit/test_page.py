"""Whole audits: their text, JSON, figures and page."""

import base64
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import browser
import matplotlib.image
import numpy as np
import pandas as pd
import pytest
import torch

import anchornet as an

SCRIPT, MATH = "<script>", "$x_$"


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    x, z, noise = random.normal(size=(3, 260))
    frame = pd.DataFrame({SCRIPT: x, MATH: z, "level": random.choice(["<b>", "$a^$"], 260), "g": np.arange(260) % 6})
    frame["y"] = 2 * np.abs(x) + z + 0.3 * frame.g + 0.4 * noise
    frame["day"] = (pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(260), "D")).where(np.arange(260) % 20 > 0)
    frame["label"] = pd.qcut(z + noise, 3, labels=["<i>", "$_$", "c"]).astype(str)
    frame["time"], frame["seen"], frame["w"] = (
        np.exp(np.minimum(z + noise, 1)),
        z + noise < 1,
        random.uniform(1, 2, 260),
    )
    return frame


@pytest.fixture(scope="module")
def grouped(data):
    fit = an.fit(f"y ~ `{SCRIPT}` + `{MATH}` + level", data, group="g", method=an.ERM(members=1, steps=30))
    state = torch.get_rng_state(), torch.get_num_threads()
    found = an.audit(fit, data, max_rows=200)
    assert torch.equal(state[0], torch.get_rng_state()) and state[1] == torch.get_num_threads()
    return found


@pytest.fixture(scope="module")
def page(grouped, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "audit.html"
    grouped.to_html(path)
    return path


class Document(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def drawings(self):
        """The text inside each picture, by its title."""
        images = {attrs["alt"]: attrs["src"].split(",")[1] for tag, attrs in self.tags if tag == "img"}
        return {alt: "".join(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for alt, svg in images.items()}


def skipped(found):
    record = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert record == found.to_dict()
    return {name for name, part in record.items() if isinstance(part, dict) and part["status"] == "skipped"}


def test_a_network_with_groups_gets_every_part(grouped):
    record = grouped.to_dict()
    assert skipped(grouped) == {"subsets"}
    assert (record["rows"], record["table_rows"]) == (200, 260)
    assert "a random 200 of the 260 rows" in str(grouped)
    assert str(grouped).startswith(f"Verdict: {grouped.verdict}\n")
    assert len(record["questions"]["evidence"]) == 7
    assert "without the input scales, ramps, sines and linear path" in record["width"]["scope"]
    assert sum(row["share"] for row in record["components"]["difference"]) == pytest.approx(1)


def test_the_page_is_self_contained_and_repeatable(grouped, page):
    text = page.read_text("utf-8")
    assert not re.search(r"https?:|href=\"(?!#)|url\(|@import|src=\"(?!data:)", text)
    ((tag, attrs),) = Document(grouped._repr_html_()).tags
    assert (tag, attrs["srcdoc"].partition("<meta")[2]) == ("iframe", text.partition("<meta")[2])
    links = re.findall(r'href="#(.*?)"', text)
    assert len(links) > 10 and all(f'id="{link}"' in text for link in links)
    with pytest.raises(an.InputError, match="Cannot write"):
        grouped.to_html(page.parent / "missing" / "audit.html")


@browser.needs_chromium
@pytest.mark.parametrize("width", [browser.PHONE, browser.DESK])
def test_the_page_fits_its_window(page, width):
    browser.assert_fits(page, width)


@browser.needs_chromium
def test_a_browser_shows_the_verdict_the_plots_and_odd_names_as_text(grouped, page, tmp_path):
    document = Document(browser.shown(page, "--window-size=1280,1000", f"--screenshot={tmp_path / 'top.png'}"))
    drawings = document.drawings()
    assert f"{grouped.reason} {grouped.advice}" in document.text
    assert document.text.index("typical error") < document.text.index("nats")
    assert not {"script", "b"} & {tag for tag, _ in document.tags}
    assert len(drawings) == 10  # the width bound says nothing here, and has no figure
    for name in (SCRIPT, MATH):
        assert f"Effect of {name}" in document.text
        assert name in drawings[f"Effect of {name}"]
    assert "$a^$" in drawings["Effect of level"]
    # The plots' blue is nowhere else on the page, so finding it shows that the browser drew them.
    pixels = matplotlib.image.imread(tmp_path / "top.png")[..., :3]
    assert (np.abs(255 * pixels - [0x21, 0x66, 0xAC]).max(-1) < 2).sum() > 300


@pytest.mark.slow
def test_labels_get_reliability_and_a_confusion_matrix(data, tmp_path):
    found = an.audit(an.fit(f"label ~ `{MATH}` + day", data, method="linear"), data)
    assert list(found.figures()) == ["confusion", "reliability", f"effect of {MATH}", "effect of day", "components"]
    assert {"prediction", "regime", "width"} < skipped(found)
    found.to_html(tmp_path / "labels.html")
    assert "$_$" in Document((tmp_path / "labels.html").read_text("utf-8")).drawings()["Confusion matrix"]


@pytest.mark.slow
def test_weights_and_censoring_skip_the_risk_certificate(data):
    fit = an.fit(f"time ~ `{MATH}` + day", data, method="spline", family="lognormal", event="seen", weights="w")
    found = an.audit(fit, data, max_rows=100, subsets=True)
    record = found.to_dict()
    assert {"risk", "subsets"} < skipped(found)
    assert "weights=" in record["risk"]["summary"]
    assert record["calibration"]["calibrated"]
    assert "(missing)" in [row["bin"] for row in record["gains"]["bins"]]
    assert np.isfinite(found.figures()["predictions"].axes[0].lines[-1].get_ydata()).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_rows": 10}, "max_rows must"),
        ({"subsets": ["g"]}, "True or False"),
        ({"fit": "y ~ g"}, "result of an.fit"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(an.InputError, match=message):
        an.audit(**{"fit": an.fit("y ~ g", data, method="linear"), "data": data, **options})


@pytest.mark.slow
def test_a_warped_fit_with_many_levels_is_audited_and_its_warp_drawn():
    random = np.random.default_rng(0)
    x, shop = random.normal(size=900), random.integers(150, size=900)
    score = 0.3 * x + random.normal(size=150)[shop] + 0.5 * random.normal(size=900)
    table = pd.DataFrame({"y": np.expm1(score + 0.5).clip(0), "x": x, "shop": [f"shop {own}" for own in shop]})
    fit = an.fit("y ~ x + shop", table, family="flexible", method=an.ERM(members=1, steps=60))
    found = an.audit(fit, table)
    curve = found.figures()["warp"].axes[0].lines[1].get_ydata()
    assert curve[0] == curve[50] == 0 and curve[-1] > 10
    assert "main columns are 'shop', 'x'" in json.dumps(found.to_dict())
