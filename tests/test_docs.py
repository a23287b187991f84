"""The examples in the README and the manual run as written, with a short training budget."""

import inspect
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from fit_cases import allow

import anchornet as an
from anchornet.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in sorted(ROOT.glob("[de]*/*.md"))}
PAGES["README.md"] = (ROOT / "README.md").read_text("utf-8")
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.M | re.S)
COMMAND = re.compile(r"(?:^|\.venv/bin/)anchornet (.*)", re.M)


def examples(page):
    blocks = BLOCK.findall(PAGES[page])
    return [(kind, code) for kind, code in blocks if kind == "python" or COMMAND.search(code)]


@pytest.fixture
def run(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "inputs.csv").write_text("a,b\n0,1\n1,0.5\n-1,2\n")
    monkeypatch.chdir(tmp_path)
    plan, minimise = an.ERM.plan, an.SVI.minimise
    monkeypatch.setattr(an.ERM, "plan", lambda self, *rest: plan(replace(self, steps=40), *rest))
    monkeypatch.setattr(an.SVI, "minimise", lambda self, *a, **k: minimise(replace(self, steps=60), *a, **k))

    def run(page):
        names = {}
        for kind, code in examples(page):
            if kind == "python":
                exec(compile(code, page, "exec"), names)  # noqa: S102
            for command in COMMAND.findall(code) * (kind == "sh"):
                assert main(shlex.split(command)) == 0
        return names

    return run


MARKS = {"docs/methods.md": allow("chains have not converged")}  # as the page says
MARKS |= dict.fromkeys(["docs/width.md", "docs/command-line.md", "docs/index.md", "docs/time.md"], pytest.mark.slow)
RUN = [page for page in PAGES if examples(page) and page != "docs/effects.md"]


@pytest.mark.parametrize("page", [pytest.param(page, marks=MARKS.get(page, ())) for page in RUN])
def test_examples_run(run, page):
    run(page)


@allow("'poisson' probably does not suit", "group of 'school' unseen")
@pytest.mark.slow
def test_the_three_jobs_give_the_answers_that_the_page_describes(run):
    found = run("docs/effects.md")
    assert found["ranking"].best == "negative_binomial"
    assert 1 < found["effects"].ratio_lower[0] < found["effects"].ratio_upper[0] < 1.6
    (low, high), (narrow_low, narrow_high) = found["joint"], found["too_narrow"]
    assert high - low > 1.5 * (narrow_high - narrow_low)
    assert "rownames" not in found["spam"].formula
    assert found["certificate"].false_positive.holdout_bound < 0.1


@pytest.mark.parametrize("name", an.__all__)
def test_the_reference_has_each_name_with_its_arguments(name):
    text = " ".join(PAGES["docs/api.md"].split())
    assert f"an.{name}" in text
    calls = {f"an.{name}": getattr(an, name)} if f"an.{name}(" in text else {}
    if name == "Fit":
        calls = {key: value for key, value in vars(an.Fit).items() if inspect.isfunction(value) and key[0] != "_"}
    for key, function in calls.items():
        parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
        assert f"{key}{inspect.Signature([p for p in parameters if p.name != 'self'])}" in text
