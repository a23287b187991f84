"""From any posterior's fields to distributions of y: marginals, joint draws, updates from given rows, and scores."""

from anchornet.methods.inference.marginals import ROWS, joint, marginals_of, reference_draws, rows_for, total_covariance
from anchornet.methods.inference.scores import (
    covered,
    log_likelihood,
    log_predictive,
    pit,
    responses,
    row_scores,
    scattered,
    seen,
)
from anchornet.methods.inference.update import Update

__all__ = [
    "ROWS",
    "Update",
    "covered",
    "joint",
    "log_likelihood",
    "log_predictive",
    "marginals_of",
    "pit",
    "reference_draws",
    "responses",
    "row_scores",
    "rows_for",
    "scattered",
    "seen",
    "total_covariance",
]
