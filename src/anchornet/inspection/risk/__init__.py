"""Bounds on the risk of a predictor, from the rows at hand."""

from anchornet.inspection.risk.certificate import RiskCertificate
from anchornet.inspection.risk.procedure import certify_risk

__all__ = ["RiskCertificate", "certify_risk"]
