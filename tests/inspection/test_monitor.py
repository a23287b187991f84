"""`Fit.monitor`: no false alarms however often it is asked, and a change found soon, with its cause."""

import json

import browser
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from fit_cases import allow

import anchornet as an
from anchornet.cli import main
from anchornet.inspection.monitoring import evidence


def policies(rows, seed):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"age": random.integers(18, 85, rows), "weight": random.lognormal(7, 0.3, rows)})
    data["bonus"] = random.exponential(10, rows) * (random.random(rows) < 0.3)
    data["region"], data["years"] = (
        random.choice(list("nsew"), rows, p=[0.5, 0.3, 0.15, 0.05]),
        random.uniform(0.2, 1, rows),
    )
    data["rate"] = np.exp(-1.5 + data.bonus / 40 - (data.age - 50) / 60)
    data["y"] = np.log(data.rate) + data.weight / 2_000 + random.normal(0, 0.5, rows)
    data["claims"], data["lapsed"] = (
        random.poisson(data.rate * data.years),
        random.random(rows) < data.rate.clip(upper=1),
    )
    return data.assign(age=data.age.mask(random.random(rows) < 0.1))


COLUMNS, DATA, NEW = "age + weight + bonus + region", policies(3_000, 0), policies(6_000, 1)


@pytest.fixture(scope="module")
def fit():
    return an.fit(f"y ~ {COLUMNS}", DATA, method=an.ERM(members=3, steps=200))


def first(monitor):
    assert monitor.alarm
    return tuple(monitor.table.loc[0, ["column", "check"]])


def changed_from(row, rows, **columns):
    return pd.concat([NEW[:row], NEW[row : row + rows].assign(**columns)])


@pytest.mark.parametrize("claims", ["share", "higher", "lower"])
def test_at_the_very_tolerance_a_stake_has_a_mean_of_at_most_one_and_seldom_grows(claims):
    random, peaks, factors = np.random.default_rng(0), [], []
    for _ in range(200):
        if claims == "share":
            own = evidence.within("", 1.0 * (random.random(1_000) < 0.25), 0.2, 0.05, both=False)
        else:
            y, ones = random.poisson(1.1 if claims == "higher" else 0.9, 1_000), np.ones(1_000)
            own = [evidence.totals("", y, ones, ones, 0.1)[claims == "lower"]]
        peaks.append(evidence.against(own, np.ones(1_000)).path.max())
        factors.append([np.exp(own[0].log_factors(bet)).mean() for bet in evidence.BETS])
    assert np.mean(np.exp(peaks) >= 5) <= 0.2 and np.mean(factors, 0).max() < 1.005


def test_rows_as_before_raise_no_alarm_in_any_order(fit):
    for rows in (NEW, NEW.drop(columns="y"), NEW.sort_values("weight"), NEW.sort_values("region"), NEW[:1]):
        found = fit.monitor(rows)
        assert not found.alarm and found.table.evidence.max() < 1 and found.verdict == "No alarm."
    assert "sorted by 'y'" in str(fit.monitor(NEW.sort_values("y")))


@pytest.mark.parametrize(
    ("column", "factor"), [("weight", 2.2), ("weight", 1e-3), ("age", 12), ("bonus", 100), ("bonus", 1e-3)]
)
@pytest.mark.parametrize("start", [0, 5_000])
def test_new_units_are_named_within_fifty_rows(fit, column, factor, start):
    found = fit.monitor(changed_from(start, 50, **{column: NEW[column] * factor}))
    assert first(found)[0] == column and start < found.table.raised_at[0] <= start + 50
    assert abs(found.table.since[0] - start) < 15 and repr(column) in found.verdict


@pytest.mark.parametrize("sign", [1, -1])
def test_a_response_that_moves_is_named_within_300_rows(fit, sign):
    assert first(fit.monitor(changed_from(2_000, 300, y=NEW.y + sign * NEW.y.std() / 2))) == ("y", "level")


def test_other_changes(fit):
    assert first(fit.monitor(changed_from(500, 60, region="N"))) == ("region", "unseen levels")
    assert first(fit.monitor(changed_from(500, 60, region="w"))) == ("region", "levels")
    assert first(fit.monitor(changed_from(500, 60, age=np.nan))) == ("age", "gaps")
    assert first(fit.monitor(changed_from(500, 600, y=NEW.y + np.resize([0.8, -0.8], len(NEW))))) == ("y", "coverage")


def test_an_alarm_stays_where_it_was_as_more_rows_come(fit):
    rows = pd.concat([changed_from(300, 100, weight=NEW.weight * 3), NEW[400:]])
    early, late = (
        fit.monitor(own).table.query("column == 'weight' and check == 'values'") for own in (rows[:400], rows)
    )
    assert early.raised_at.item() == late.raised_at.item() and late.found.item() != pytest.approx(
        late.expected.item(), abs=0.3
    )


def test_totals_of_counts_and_of_labels_and_an_exposure_in_days():
    counts = an.fit(f"claims ~ {COLUMNS}", DATA, family="poisson", offset="log(years)", method="linear")
    labels = an.fit(f"lapsed ~ {COLUMNS}", DATA, method="linear")
    assert not counts.monitor(NEW).alarm and not labels.monitor(NEW).alarm
    for factor in (0.4, 1.7):
        claims = np.random.default_rng(0).poisson(factor * NEW.rate * NEW.years)
        assert first(counts.monitor(NEW.assign(claims=claims)))[0] == "claims"
    assert first(counts.monitor(changed_from(100, 50, years=NEW.years * 365))) == ("log(years)", "range")
    assert first(labels.monitor(NEW.assign(lapsed=NEW.lapsed | (NEW.index % 4 == 0)))) == ("lapsed", "total")


@allow("unseen in training")
def test_new_groups_and_later_dates_are_no_change():
    def visits(first, seed):
        rows = policies(1_500, seed).assign(clinic=first + np.arange(1_500) // 50)
        rows["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(first * 9 + rows.index % 200, "D")
        return rows.assign(y=rows.y + np.random.default_rng(seed).normal(size=30)[rows.clinic - first])

    fit = an.fit("y ~ age + day", visits(0, 0), group="clinic", method="linear")
    assert not fit.monitor(visits(30, 1)).alarm


def test_the_command_its_status_and_its_page(fit, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    name = "<b>$kg$</b>"
    an.fit(f"y ~ `{name}`", DATA.rename(columns={"weight": name}), method="linear").save("model")
    for factor, status in ((1, 0), (2.2, 3)):
        NEW[:200].assign(**{name: NEW.weight * factor}).to_csv("rows.csv", index=False)
        assert main(["monitor", "model", "rows.csv", "--out", "page.html", "--plot", "plot.png", "--json"]) == status
        assert json.loads(capsys.readouterr().out)["alarm"] == bool(status)
    page = BeautifulSoup((tmp_path / "page.html").read_text(), "html.parser")
    assert name in page.header.text and not page.find("b") and page.img
    with pytest.raises(an.InputError, match="no row"):
        fit.monitor(NEW[:0])


@browser.needs_chromium
@pytest.mark.parametrize("width", [browser.PHONE, browser.DESK])
def test_the_page_fits_its_window(width, tmp_path):
    name = "weight_in_kilograms_as_measured_at_the_first_visit_to_the_clinic"
    fit = an.fit(f"y ~ {name}", DATA.rename(columns={"weight": name}), method="linear")
    fit.monitor(NEW[:200].assign(**{name: NEW.weight * 2.2})).to_html(tmp_path / "page.html")
    browser.assert_fits(tmp_path / "page.html", width)
