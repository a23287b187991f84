"""A model and its report after later rows, each of which must count once."""

import hashlib
from dataclasses import replace

import pandas as pd
import torch

from anchornet.errors import InputError
from anchornet.features.observed import observed
from anchornet.features.rows import Rows
from anchornet.model.model import Model
from anchornet.model.stages.drift.stage import timeline_in
from anchornet.training.report.report import Report
from anchornet.training.stages.update import updated

FEWEST_ROWS = 5  # from which two tables that agree in every value are one, and not a coincidence


def after(model: Model, report: Report, frame: pd.DataFrame) -> tuple[Model, Report, int]:
    """Also gives how many rows with a response were passed over, since the fit has them already."""
    if not model.encoder.factors and not model.encoder.clock:
        raise InputError(
            "Later rows can update only a fit with group= or time=, and this has neither. Fit it again to all the rows."
        )
    rows = given = observed(model.encoder, model.family, frame)
    model = replace(model, encoder=model.encoder.meeting(frame.iloc[rows.row.numpy()]))
    digest = _digest(rows)
    if timeline := timeline_in(model):
        rows = rows[~timeline.is_observed(rows)]
    elif len(rows) >= FEWEST_ROWS and digest in report.updates:
        rows = rows[:0]
    elif report.training and len(rows):
        if (overlap := report.training.overlap(frame, rows)) and not overlap.are_new_draws:
            rows = rows[~overlap.matches]
        report.training.caveats(model, rows, "They would count twice, so give only later rows.")
    if len(rows):
        report = replace(report, updates=report.updates | {digest: report.updates.get(digest, 0) + len(rows)})
    return updated(model, rows), report, len(given) - len(rows)


def _digest(rows: Rows) -> str:
    """Of their values, in any order."""
    fields = (own.reshape(len(rows), own[:1].numel()).double() for name, own in rows.fields().items() if name != "row")
    lines = sorted(line.tobytes() for line in torch.cat(list(fields), 1).numpy())
    return hashlib.sha256(b"".join(lines)).hexdigest()[:16]
