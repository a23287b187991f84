"""The examples in the README, the manual and the docstrings run as written, and print what the pages show."""

import doctest
import inspect
import re
from difflib import SequenceMatcher
from itertools import zip_longest

import api_page
import manual
import numpy as np
import pytest
from fit_cases import allow, table

import anchornet as an

NUMBER = re.compile(r"[-+]?\d[\d,]*\.?\d*(?:e[-+]\d+)?")
SHOWING = [page for page in manual.PAGES if "```output" in manual.read(page)]
MARKS = {
    "README.md": pytest.mark.slow,
    "docs/reference/methods.md": allow("chains have not converged"),  # as the page says
    "docs/reference/command-line.md": pytest.mark.slow,
    "docs/jobs/width.md": pytest.mark.slow,
    "docs/jobs/trial.md": allow("beyond the longest follow-up", "which flatters it"),
    "docs/jobs/effects.md": allow("'poisson' probably does not suit"),
    "docs/jobs/groups.md": allow("group of 'school' unseen"),
}
DOCUMENTED = {name: getattr(an, name) for name in an.__all__}
DOCUMENTED |= {f"{name}.{key}": own for name in an.__all__ for key, own in api_page.members(name).items()}


def marked(pages):
    return pytest.mark.parametrize("page", [pytest.param(page, marks=MARKS.get(page, ())) for page in pages])


@marked(page for page in manual.PAGES if manual.has_examples(page) and page not in SHOWING)
def test_examples_run_with_a_short_budget(page, tmp_path):
    with manual.brief_training():
        assert manual.run(page, tmp_path)[0] == manual.read(page)


def effects(found):
    assert found["ranking"].best == "negative_binomial"
    assert 1 < found["effects"].ratio_lower[0] < found["effects"].ratio_upper[0] < 1.6


def groups(found):
    (low, high), (narrow_low, narrow_high) = found["joint"], found["too_narrow"]
    assert high - low > 1.5 * (narrow_high - narrow_low)


def guarantees(found):
    assert "rownames" not in found["spam"].formula
    assert found["r"].false_positive.holdout_bound < 0.1


def tariff(found):
    rates, lift = found["rates"], found["result"].deciles["lift"]
    assert (np.diff(rates, axis=0) <= 1e-6).all() and (np.diff(rates, axis=1) >= -1e-6).all()
    assert found["mean"][0] == pytest.approx(rates.loc[0, 10], rel=1e-3)
    assert lift.iloc[-1] > 2 * lift.iloc[0]


def trial(found):
    assert 0 < found["five_years"].lower.iloc[-1] < found["five_years"].upper.iloc[-1] < 0.25
    assert found["recurrences"].lower.iloc[-1] < -0.165 < found["recurrences"].upper.iloc[-1] < 0  # the steps' gap


def centiles(found):
    assert (np.diff(found["chart"], axis=1) > 0).all() and abs(found["below"] - 0.1) < 0.05


def treatments(found):
    assert found["found"].lower < 3.5 < found["found"].upper < found["found"].lower + 2.5


def several(found):
    assert found["knowing"].std().mean() < 0.85 * found["p"]["math"].std().mean()


CHECKS = effects, groups, guarantees, tariff, trial, centiles, treatments, several
CLAIMS = {f"docs/jobs/{check.__name__}.md": check for check in CHECKS}


def differences(fresh, recorded):
    """The lines that differ in a word, or in a figure by more than 1% and its last digit."""

    def agree(new, old):
        digits, _, power = old.partition("e")
        unit = 10.0 ** (int(power or 0) - len(digits.partition(".")[2]))
        whole = "." not in old and float(old.replace(",", "")) > 100  # a count, and not a rounded percentage
        new, old = (float(own.replace(",", "")) for own in (new, old))
        return new == old if whole else abs(new - old) <= 0.01 * abs(old) + 1.01 * unit

    return [
        (new, old)
        for new, old in zip_longest(fresh.splitlines(), recorded.splitlines(), fillvalue="(no line)")
        if NUMBER.sub("0", new).split() != NUMBER.sub("0", old).split()
        or not all(map(agree, NUMBER.findall(new), NUMBER.findall(old)))
    ]


def test_one_wrong_word_figure_or_line_is_a_difference():
    text = "family normal, 1,030 rows\nthis fit   2.82   92%   -1.2e-05\n"
    assert not differences(text.replace("2.82   92", "2.83  93"), text)
    changes = [("normal", "flexible"), ("1,030", "1,031"), ("2.82", "2.92"), ("92%", "95%"), ("-1.2", "1.2")]
    for old, new in [*changes, ("2.82   92", "92   2.82"), ("-05\n", "-05\nmore\n")]:
        assert len(differences(text.replace(old, new), text)) == 1, new


@pytest.mark.parametrize("page", SHOWING)
def test_a_pages_outputs_are_as_they_were_printed(page):
    assert manual.record_of(page).read_text("utf-8").startswith(manual.seal(page)), f"Run tools/manual.py {page}."


@pytest.mark.slow
@pytest.mark.parametrize("page", SHOWING)
def test_every_figure_is_still_what_the_examples_print(page):
    """See tools/manual.py, which also mends it."""
    recorded = manual.record_of(page).read_text("utf-8").partition("\n")[2]
    assert not differences(manual.printed_briefly(page), recorded)


@pytest.mark.slow
@marked(SHOWING)
def test_fully_trained_examples_bear_out_their_page(page, tmp_path):
    text, names = manual.run(page, tmp_path)
    words = (NUMBER.sub("0", manual.outputs(own)).split() for own in (text, manual.read(page)))
    assert SequenceMatcher(None, *words, False).ratio() > 0.93
    if page in CLAIMS:
        CLAIMS[page](names)


def test_the_api_page_is_built_from_the_docstrings():
    assert sorted(" ".join(api_page.SECTIONS.values()).split()) == sorted(an.__all__)
    assert manual.read(api_page.PATH) == api_page.page(), "Run python tools/manual.py api."


@pytest.fixture(scope="module")
def names():
    data, new = table(), table(40, seed=1)
    fit = an.fit("y ~ .", data, method="linear")
    joint = an.fit("y + z ~ .", data, method="linear")
    return {"an": an, "joint": joint, "data": data, "new": new, "fit": fit, "p": fit.predict(new)}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow if name.endswith(".confident") else ()) for name in DOCUMENTED]
)
def test_a_docstring_has_each_argument_and_an_example_that_runs(name, names, tmp_path, monkeypatch):
    own, parts = DOCUMENTED[name], api_page.parts(DOCUMENTED[name])
    if callable(own) and name not in api_page.UNSIGNED:
        described = [key for keys, _ in api_page.entries(parts["Args"]) for key in keys] if "Args" in parts else []
        assert sorted(described) == sorted(parameter.name for parameter in api_page.parameters(own))
    assert parts[""] and ("Example" in parts or "." in name)
    assert "Returns" in parts or "." in name or not inspect.isfunction(own)
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(parts.get("Example", ""), dict(names), name, None, None)
    assert not doctest.DocTestRunner(verbose=False).run(example).failed
