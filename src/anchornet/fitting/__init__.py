"""Formula + table + options -> `Fit`."""

from anchornet.fitting.api import fit, load
from anchornet.fitting.result import Fit, fitted_of, report_of

__all__ = ["Fit", "fit", "fitted_of", "load", "report_of"]
