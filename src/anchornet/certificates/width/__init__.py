"""How far a network's prior is from its Gaussian process. docs/width.md states and proves each result."""

from anchornet.certificates.width.certificate import WidthCertificate, certify_width
from anchornet.certificates.width.regions import Ball, Box

__all__ = ["Ball", "Box", "WidthCertificate", "certify_width"]
