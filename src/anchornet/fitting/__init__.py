"""Formula + table + options -> `Fit`."""

from anchornet.fitting.api import fit, load
from anchornet.fitting.result import Fit

__all__ = ["Fit", "fit", "load"]
