"""A probability distribution for every row of a table, and how far to trust it.

Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from anchornet.errors import FitWarning, InputError

if TYPE_CHECKING:
    from anchornet.auditing.protocol import Audit, audit
    from anchornet.certificates.risk import RiskCertificate, certify_risk
    from anchornet.certificates.width import Ball, Box, WidthCertificate, certify_width
    from anchornet.comparison import Backtest, Comparison, backtest, compare
    from anchornet.data.io.files import read_table
    from anchornet.estimators import Classifier, Regressor
    from anchornet.families import Family, Parameter
    from anchornet.fitting import Evaluation, Fit, Quantile, RestrictedMean, Survival, conformalize, fit, load
    from anchornet.kernels import empirical_ntk, nngp, ntk
    from anchornet.methods import ERM, HMC, NNGP, NTK, SVI, Linear, Spline
    from anchornet.networks import Network, Polynomial
    from anchornet.predictive import Predictive

__version__ = "0.1.0"

_HOMES = {
    "auditing.protocol": ("Audit", "audit"),
    "certificates.risk": ("RiskCertificate", "certify_risk"),
    "certificates.width": ("Ball", "Box", "WidthCertificate", "certify_width"),
    "comparison": ("Backtest", "Comparison", "backtest", "compare"),
    "data.io.files": ("read_table",),
    "estimators": ("Classifier", "Regressor"),
    "families": ("Family", "Parameter"),
    "fitting": ("Evaluation", "Fit", "Quantile", "RestrictedMean", "Survival", "conformalize", "fit", "load"),
    "kernels": ("empirical_ntk", "nngp", "ntk"),
    "methods": ("ERM", "HMC", "NNGP", "NTK", "SVI", "Linear", "Spline"),
    "networks": ("Network", "Polynomial"),
    "predictive": ("Predictive",),
}

__all__ = [
    "ERM",
    "HMC",
    "NNGP",
    "NTK",
    "SVI",
    "Audit",
    "Backtest",
    "Ball",
    "Box",
    "Classifier",
    "Comparison",
    "Evaluation",
    "Family",
    "Fit",
    "FitWarning",
    "InputError",
    "Linear",
    "Network",
    "Parameter",
    "Polynomial",
    "Predictive",
    "Quantile",
    "Regressor",
    "RestrictedMean",
    "RiskCertificate",
    "Spline",
    "Survival",
    "WidthCertificate",
    "audit",
    "backtest",
    "certify_risk",
    "certify_width",
    "compare",
    "conformalize",
    "empirical_ntk",
    "fit",
    "load",
    "nngp",
    "ntk",
    "read_table",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"anchornet.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'anchornet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
