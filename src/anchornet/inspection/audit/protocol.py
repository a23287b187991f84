"""`audit`: the four steps, the verdict, and everything that is reported beside it."""

from typing import Any

import torch

from anchornet.errors import InputError, check_whole, public
from anchornet.inspection import summary
from anchornet.inspection.audit import description, functions, gaps, heldout, regime, theory
from anchornet.inspection.audit.finding import Finding, attempt, skipped
from anchornet.inspection.audit.result import Audit
from anchornet.inspection.audit.subject import FEWEST_ROWS, Subject
from anchornet.inspection.audit.verdict import decide, of_forecasts, on_a_part, within_dates
from anchornet.inspection.comparison.refits import held_out_factor
from anchornet.inspection.fit import Fit, claims_of, model_of, report_of
from anchornet.runtime import Runtime, check_device
from anchornet.threads import single_thread, takes_threads

__all__ = ["Audit", "audit"]

MAX_ROWS = 5_000


@takes_threads
def audit(
    fit: Fit,
    data: Any,
    *,
    by_group: bool | str = False,
    subsets: bool = False,
    max_rows: int = MAX_ROWS,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    client: Any = None,
    progress: bool = True,
) -> Audit:
    """Refit a fit's specification many times, test it against the linear fit, and say how far to trust it.

    Args:
        fit: a `Fit`.
        data: its training table, or the path of that.
        by_group: whether to hold out whole groups, or the name of the factor, so that the verdict is about new ones.
        subsets: with groups, whether to cross-validate the eight subsets of the components, in 40 more fits.
        max_rows: a larger table is cut to a random part of this size.
        seed: with None the certificates draw a fresh one, as their proofs need, and everything else uses 0.
        threads, device, client, progress: as in `fit`.

    Returns:
        An `Audit`.

    Example:
        >>> an.audit(fit, data).to_html("audit.html")
    """
    if not isinstance(fit, Fit):
        raise InputError(f"audit takes the result of an.fit for one response, not a {type(fit).__name__}.")
    if not isinstance(subsets, bool):
        raise InputError(f"subsets must be True or False, not {subsets!r}.")
    check_whole("max_rows", max_rows, FEWEST_ROWS, 10**9)
    if seed is not None:
        check_whole("seed", seed, 0, 2**62)
    runtime, factor = Runtime(check_device(device), client, progress), held_out_factor([model_of(fit)], by_group)
    with single_thread(), torch.inference_mode(False), torch.no_grad():
        subject = Subject.of(fit, data, int(max_rows), int(seed or 0), runtime, factor)
        ranked, found = description.ranked_inputs(subject), steps(subject)
        found |= {
            "errors": attempt(heldout.misses, subject),
            "gains": attempt(description.gains, subject, ranked),
            "columns": attempt(description.columns, subject, ranked),
            "norms": description.anatomy(subject),
            "subsets": attempt(gaps.subsets, subject) if subsets else skipped("It runs on request, with groups."),
            "regime": attempt(regime.regime, subject),
            "spectrum": attempt(regime.spectrum, subject),
            "optimisation_gap": attempt(gaps.optimisation, subject),
            "architecture_gap": attempt(gaps.architecture, subject),
            "risk": attempt(theory.risk, subject, seed),
            "width": attempt(theory.width, subject, seed),
            "finite_width": attempt(theory.posterior, subject),
        }
        found["questions"] = theory.questions(subject, found)
    about = {"formula": subject.spec.formula, "family": fit.family, "method": fit.method, "seed": subject.seed}
    about |= {"rows": len(subject.records.table), "table_rows": subject.table_rows, "notes": _notes(subject)}
    *claims, small_print = claims_of(fit) or [""]
    about |= {"guarantees": claims, "small_print": small_print}
    about |= {
        "unproved": "" if claims else summary.unproved(subject.model),
        "warnings": public(report_of(fit).warnings),
    }
    verdict = decide(found, subject.name, is_linear=subject.is_linear)
    verdict = on_a_part(verdict) if len(subject.records.table) < subject.table_rows else verdict
    verdict = of_forecasts(verdict) if subject.forwards else verdict
    along = report_of(fit).serial
    return Audit(*(within_dates(verdict, along) if along else verdict), about, found)


def steps(subject: Subject) -> dict[str, Finding]:
    """All that the verdict rests on."""
    parts = (functions.stability, heldout.prediction, heldout.calibration, functions.components)
    return {part.__name__: attempt(part, subject) for part in parts}


def _notes(subject: Subject) -> list[str]:
    rows, notes = len(subject.records.table), []
    if subject.forwards:
        notes.append("The later half of the rows was forecast by refits to earlier rows, up to half of the span ahead.")
    if rows < subject.table_rows:
        which = "the latest" if subject.forwards else "a random"
        notes.append(
            f"The audit used {which} {rows:,} of the {subject.table_rows:,} rows, to stay within its budget. "
            "A network may gain more on them all; raise max_rows to see."
        )
    elif rows != report_of(subject.fit).rows:
        notes.append(
            f"The fit was trained on {report_of(subject.fit).rows:,} rows. The verdict is about its "
            f"specification, refitted to these {rows:,}."
        )
    if subject.records.copies:
        notes.append(f"{subject.records.describe_copies()}, and were held out with it.")
    if subject.factor is not None:
        notes.append(f"Whole groups of {subject.factor.name!r} were held out, so the verdict is about new ones.")
    elif (units := subject.spec.units) and not subject.forwards:
        notes.append(f"Whole units were held out, so the verdict is about new ones. They are {units.describe()}.")
    elif names := [repr(factor.name) for factor in subject.model.encoder.factors]:
        notes.append(f"Rows were held out, not groups. For new groups, audit it with by_group={' or '.join(names)}.")
    return notes + public(report_of(subject.fit).warnings)
