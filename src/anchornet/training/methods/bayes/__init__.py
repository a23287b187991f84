"""Networks under a stated prior: variational inference and sampling."""

from anchornet.training.methods.bayes.hmc import HMC
from anchornet.training.methods.bayes.svi import SVI

__all__ = ["HMC", "SVI"]
