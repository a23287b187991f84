"""`Audit`: the verdict and the findings, as text, JSON, figures and a page."""

import html
import os
from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure

from anchornet import display
from anchornet.data.io import targets
from anchornet.inspection.audit import page
from anchornet.inspection.audit.finding import Finding, plain
from anchornet.runtime import replacing
from anchornet.training.report import errors


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """What `audit` returns. A notebook shows its page.

    Attributes:
        verdict: "richer_structure", "no_advantage", "mixed", "not_identified", "misspecified" or "inconclusive".
        reason: why, in a sentence.
        advice: what to do.

    Example:
        >>> errors = an.audit(fit, data).to_dict()["errors"]["fits"]
    """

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
        """Write the audit as one page, with no scripts and no network access.

        Args:
            path: where. It may replace an earlier page, which a failure leaves intact, but no other file.
        """
        targets.check_replaceable(path, targets.PAGE)
        with replacing(path) as temporary:
            temporary.write_text(self._page(), encoding="utf-8")

    def _page(self, *, framed: bool = False) -> str:
        verdict = {"verdict": self.verdict, "reason": self.reason, "advice": self.advice}
        return page.render(self._findings, framed=framed, **verdict, **self._about)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        style = "width: 100%; height: 44em; border: 0"
        return (
            f'<iframe title="Audit" sandbox style="{style}" srcdoc="{html.escape(self._page(framed=True))}"></iframe>'
        )

    def __repr__(self) -> str:
        about, found = self._about, self._findings
        claims = "\n".join(filter(None, [*about["guarantees"], about["small_print"]]))
        glance = [errors.table(found["errors"].values["fits"]), found["errors"].summary] if found["errors"].ran else []
        notes = [about["unproved"], *(f"- {note}" for note in about["notes"])]
        questions = found["questions"].tables["evidence"].to_numpy()
        blocks = [
            claims,
            f"Verdict: {self.verdict}\n{self.reason} {self.advice}",
            *glance,
            "\n".join(filter(None, notes)),
            *(f"{title}: {found[name].label}\n  {found[name].summary}" for name, title in page.STEPS.items()),
            display.Heading("Details"),
            *(
                f"{title}{'' if found[name].ran else ': skipped'}\n  {found[name].summary}"
                for name, title in page.DETAILS.items()
            ),
            "\n".join(f"  {at}. {' '.join(row)}" for at, row in enumerate(questions, 1)),
        ]
        return display.as_text(block for block in blocks if len(block))
