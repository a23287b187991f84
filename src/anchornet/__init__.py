"""A probability distribution for every row of a table, and how far to trust it.

Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from anchornet.errors import FitWarning, InputError

if TYPE_CHECKING:
    from anchornet.api import conformalize, fit, load
    from anchornet.data.io.files import read_table
    from anchornet.estimators import Classifier, Regressor
    from anchornet.families import Family, Parameter
    from anchornet.inspection.audit.protocol import audit
    from anchornet.inspection.audit.result import Audit
    from anchornet.inspection.comparison import Backtest, Comparison, backtest, compare
    from anchornet.inspection.effects.targets import Incidence, Quantile, RestrictedMean, Survival
    from anchornet.inspection.evaluation.evaluation import Evaluation
    from anchornet.inspection.evaluation.joint import JointEvaluation
    from anchornet.inspection.evaluation.residuals import Residuals
    from anchornet.inspection.fit import Fit
    from anchornet.inspection.joint import JointFit
    from anchornet.inspection.monitoring.monitor import Monitor
    from anchornet.inspection.risk import RiskCertificate, certify_risk
    from anchornet.inspection.treatment.api import treatment_effect
    from anchornet.inspection.treatment.result import TreatmentEffect
    from anchornet.kernels import empirical_ntk, nngp, ntk
    from anchornet.model.distribution.predictive import Predictive
    from anchornet.model.joint.predictive import JointPredictive
    from anchornet.theory.networks import Network, Polynomial
    from anchornet.theory.width import Ball, Box, WidthCertificate, certify_width
    from anchornet.training.methods import ERM, HMC, NNGP, NTK, SVI, Linear, Spline

__version__ = "0.1.0"

_HOMES = {
    "api": ("conformalize", "fit", "load"),
    "data.io.files": ("read_table",),
    "estimators": ("Classifier", "Regressor"),
    "families": ("Family", "Parameter"),
    "inspection.audit.protocol": ("Audit", "audit"),
    "inspection.comparison": ("Backtest", "Comparison", "backtest", "compare"),
    "inspection.effects.targets": ("Incidence", "Quantile", "RestrictedMean", "Survival"),
    "inspection.evaluation.evaluation": ("Evaluation",),
    "inspection.evaluation.joint": ("JointEvaluation",),
    "inspection.joint": ("JointFit",),
    "model.joint.predictive": ("JointPredictive",),
    "inspection.evaluation.residuals": ("Residuals",),
    "inspection.fit": ("Fit",),
    "inspection.monitoring.monitor": ("Monitor",),
    "inspection.risk": ("RiskCertificate", "certify_risk"),
    "inspection.treatment.api": ("TreatmentEffect", "treatment_effect"),
    "kernels": ("empirical_ntk", "nngp", "ntk"),
    "model.distribution.predictive": ("Predictive",),
    "theory.networks": ("Network", "Polynomial"),
    "theory.width": ("Ball", "Box", "WidthCertificate", "certify_width"),
    "training.methods": ("ERM", "HMC", "NNGP", "NTK", "SVI", "Linear", "Spline"),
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
    "Incidence",
    "InputError",
    "JointEvaluation",
    "JointFit",
    "JointPredictive",
    "Linear",
    "Monitor",
    "Network",
    "Parameter",
    "Polynomial",
    "Predictive",
    "Quantile",
    "Regressor",
    "Residuals",
    "RestrictedMean",
    "RiskCertificate",
    "Spline",
    "Survival",
    "TreatmentEffect",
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
    "treatment_effect",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"anchornet.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'anchornet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
