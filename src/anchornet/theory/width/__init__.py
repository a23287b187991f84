"""How far a network's prior is from its Gaussian process. docs/theory/width-proofs.md states and proves each result."""

from anchornet.theory.width.certificate import WidthCertificate, certify_width
from anchornet.theory.width.regions import Ball, Box

__all__ = ["Ball", "Box", "WidthCertificate", "certify_width"]
