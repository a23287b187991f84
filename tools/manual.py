"""Rebuild what the manual generates: the API page, and what its examples print and draw.

python tools/manual.py [api | PAGE ...]. A fence marked `output` holds what the example before it printed.

Long training magnifies a processor's rounding, so no test can expect a page's own figures. Brief training does not.
So each page also gets a record of what it prints after that. It is sealed to the page, and tests compare all of it.
"""

import io
import re
import shlex
import shutil
import sys
import tempfile
import warnings
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from unittest.mock import patch

import api_page
import pandas as pd

import anchornet as an
from anchornet.cli import main

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *(path.relative_to(ROOT).as_posix() for path in sorted(ROOT.glob("[de]*/**/*.md")))]
BLOCK = re.compile(r"^```(python|sh|output)\n(.*?)^```", re.M | re.S)
COMMAND = re.compile(r"(?:^|\.venv/bin/)anchornet (.*)", re.M)
IMAGE = re.compile(r"\]\((?:docs/|\.\./)?images/(.*?)\)")
CUT = "...\n"  # an output that ends so is shown up to its details
BRIEF_STEPS = 40
DISPLAY = ("display.width", 120, "display.max_columns", 20, "display.precision", 3)


def read(page):
    return (ROOT / page).read_text("utf-8")


def has_examples(page):
    return any(kind == "python" or COMMAND.search(code) for kind, code in BLOCK.findall(read(page)))


def run(page, folder):
    """Run a page's examples in an empty folder. Gives the page with fresh outputs, and the names that they defined."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "inputs.csv").write_text("a,b\n0,1\n1,0.5\n-1,2\n")
    names, printed = {}, []

    def visit(block):
        kind, code = block.groups()
        if kind == "output":
            shown = printed[-1].partition("\nDetails\n")[0] + CUT if code.endswith(CUT) else printed[-1]
            return "\n".join(["```output", *(line.rstrip() for line in shown.splitlines()), "```"])
        with redirect_stdout(io.StringIO()) as stream:
            if kind == "python":
                exec(compile(code, page, "exec"), names)  # noqa: S102
            for command in COMMAND.findall(code) * (kind == "sh"):
                if main(shlex.split(command)):
                    raise RuntimeError(f"anchornet {command} failed.")
        printed.append(stream.getvalue())
        return block[0]

    with chdir(folder), pd.option_context(*DISPLAY):
        return BLOCK.sub(visit, read(page)), names


@contextmanager
def brief_training():
    plan, minimise = an.ERM.plan, an.SVI.minimise
    with (
        patch.object(an.ERM, "plan", lambda self, *rest: plan(replace(self, steps=BRIEF_STEPS), *rest)),
        patch.object(an.SVI, "minimise", lambda self, *a, **k: minimise(replace(self, steps=BRIEF_STEPS), *a, **k)),
    ):
        yield


def outputs(text):
    return "".join(code for kind, code in BLOCK.findall(text) if kind == "output")


def seal(page):
    return sha256(outputs(read(page)).encode()).hexdigest()


def record_of(page):
    """Its first line is the seal."""
    return ROOT / "tests" / "manual" / f"{Path(page).stem}.txt"


def printed_briefly(page):
    with tempfile.TemporaryDirectory() as name, brief_training(), warnings.catch_warnings(action="ignore"):
        return outputs(run(page, Path(name))[0])


def refresh(page):
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="always", category=an.FitWarning):
        text, _ = run(page, folder := Path(name))
        (ROOT / page).write_text(text, "utf-8")
        for image in IMAGE.findall(text):
            if (folder / image).exists():
                shutil.copy(folder / image, ROOT / "docs" / "images")
    record_of(page).write_text(f"{seal(page)}\n{printed_briefly(page)}", "utf-8")


if __name__ == "__main__":
    (ROOT / api_page.PATH).write_text(api_page.page(), "utf-8")
    for page in sys.argv[1:] or PAGES:
        if page != "api" and "```output" in read(page):
            refresh(page)
