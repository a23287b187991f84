"""Formula + table + options -> `Fit`."""

from anchornet.fitting.api import fit, load
from anchornet.fitting.guarantees.api import conformalize
from anchornet.fitting.reports.evaluation import Evaluation
from anchornet.fitting.reports.targets import Quantile, RestrictedMean, Survival
from anchornet.fitting.result import Fit, fitted_of, guarantees_of, report_of

__all__ = [
    "Evaluation",
    "Fit",
    "Quantile",
    "RestrictedMean",
    "Survival",
    "conformalize",
    "fit",
    "fitted_of",
    "guarantees_of",
    "load",
    "report_of",
]
