"""Networks under a stated prior: variational inference and sampling."""

from anchornet.methods.bayes.hmc import HMC
from anchornet.methods.bayes.svi import SVI

__all__ = ["HMC", "SVI"]
