"""Pages as Chromium shows them."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
PHONE, DESK = 360, 1280  # pixels
# A headless window is never as narrow as a phone, so the page is measured in a frame.
MEASURE = """<script>
onload = () => {
  const page = document.querySelector("iframe").contentDocument, all = name => [...page.querySelectorAll(name)];
  document.title = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    broken: all("img").filter(own => !own.naturalWidth).length,
    pictures: all("img").length,
    verdict: page.querySelector("#verdict").getBoundingClientRect().top,
  });
};
</script>"""


def shown(page, *flags):
    """The document, once it has loaded."""
    command = [
        shutil.which("chromium"), "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
        "--disable-background-networking", "--disable-component-update", "--disable-sync",
        f"--user-data-dir={page.parent / 'profile'}", *(["--no-sandbox"] if os.geteuid() == 0 else []),
        *flags, "--dump-dom", page.as_uri(),
    ]  # fmt: skip
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout


def assert_fits(page, width):
    """Nothing but a table scrolls sideways, every picture is drawn, and the verdict is on the first screen."""
    frame = f'<iframe width="{width}" height="640" srcdoc="{html.escape(page.read_text("utf-8"))}"></iframe>'
    (framed := page.with_name("framed.html")).write_text(f'<meta charset="utf-8">{MEASURE}{frame}', "utf-8")
    found = json.loads(re.search("<title>(.*?)</title>", shown(framed))[1])
    assert found["overflow"] == found["broken"] == 0 < found["pictures"] and found["verdict"] < 500, found
