"""`Audit`: the verdict and the findings, as text, JSON, figures and a page."""

import html
import os
import textwrap
from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure

from anchornet.auditing import page
from anchornet.auditing.finding import Finding, plain
from anchornet.runtime import replacing


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """`verdict` is one word, `reason` says why, and `advice` what to do."""

    verdict: str
    reason: str
    advice: str
    _about: dict[str, Any]
    _findings: dict[str, Finding]

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON. Each part of the audit has a status and a summary, and then its own figures."""
        parts = {name: finding.to_dict() for name, finding in self._findings.items()}
        return {"verdict": self.verdict, "reason": self.reason, "advice": self.advice, **plain(self._about), **parts}

    def figures(self) -> dict[str, Figure]:
        """The page's plots by name, drawn afresh."""
        return {name: picture.draw() for name, picture in page.pictures(self._findings).items()}

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained page. A failure leaves an earlier file at that path intact."""
        with replacing(path) as temporary:
            temporary.write_text(self._page(), encoding="utf-8")

    def _page(self) -> str:
        return page.render(self._findings, verdict=self.verdict, reason=self.reason, advice=self.advice, **self._about)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        style = "width: 100%; height: 44em; border: 0"
        return f'<iframe title="Audit" sandbox style="{style}" srcdoc="{html.escape(self._page())}"></iframe>'

    def __repr__(self) -> str:
        lines = [textwrap.fill(text, 110) for text in (*self._about["guarantees"], self._about["small_print"]) if text]
        lines += [f"Verdict: {self.verdict}", textwrap.fill(f"{self.reason} {self.advice}", 110)]
        lines += [
            textwrap.fill(note, 110, initial_indent="- ", subsequent_indent="  ") for note in self._about["notes"]
        ]
        for name, title in page.STEPS.items():
            lines += ["", f"{title}: {self._findings[name].status}", _indented(self._findings[name].summary)]
        lines.append("")
        for name, title in page.DETAILS.items():
            finding = self._findings[name]
            lines += [title if finding.ran else f"{title}: skipped", _indented(finding.summary)]
        rows = self._findings["questions"].tables["evidence"].to_numpy()
        return "\n".join(lines + [_indented(f"{at}. {' '.join(row)}") for at, row in enumerate(rows, 1)])


def _indented(text: str) -> str:
    return textwrap.indent(textwrap.fill(text, 108), "  ")
