"""The findings as one HTML page, with its figures inside it."""

import math
from collections.abc import Mapping
from typing import Any

from anchornet.inspection import pages
from anchornet.inspection.audit.finding import Finding, Picture, plain
from anchornet.training.report import errors

TITLES = {
    "richer_structure": "Better than a linear model",
    "no_advantage": "No better than a linear model",
    "mixed": "Better predictions, with a flaw",
    "not_identified": "Too unstable to rely on",
    "misspecified": "The stated uncertainty is wrong",
    "inconclusive": "No verdict yet",
}
STEPS = {
    "stability": "1. Stability",
    "prediction": "2. Prediction",
    "calibration": "3. Calibration",
    "components": "4. Components",
}
DETAILS = {
    "gains": "Gain by column",
    "columns": "Main columns",
    "norms": "Component norms",
    "subsets": "Subsets of components",
    "regime": "Regime",
    "spectrum": "Spectrum",
    "optimisation_gap": "Optimisation gap",
    "architecture_gap": "Architecture gap",
    "risk": "Risk certificate",
    "width": "Width certificate",
    "finite_width": "Finite width",
    "questions": "Open questions",
}
PICTURED = ("calibration", "columns", "gains", "norms", "spectrum", "width")


def pictures(findings: Mapping[str, Finding]) -> dict[str, Picture]:
    return {name: picture for part in PICTURED for name, picture in findings[part].pictures.items()}


def render(findings: Mapping[str, Finding], **about: Any) -> str:
    shown = {name: own for name, own in pictures(findings).items() if not (name in findings and findings[name].vacuous)}
    glance = errors.table(findings["errors"].values["fits"]) if findings["errors"].ran else None
    parts = {"titles": TITLES, "steps": STEPS, "details": DETAILS, "pictures": shown, "glance": glance}
    return pages.render("audit/page.html", {"cell": _cell}, findings=findings, **parts, **about)


def _cell(value: Any) -> str:
    value = plain(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}" if not value or -3 <= math.log10(abs(value)) < 3 else f"{value:.3g}"
    return "-" if value is None else str(value)
