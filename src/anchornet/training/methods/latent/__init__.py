"""Methods with a Gaussian prior on z: linear and spline fits, and the two infinite-width limits."""

from anchornet.training.methods.latent.linear import Linear
from anchornet.training.methods.latent.process import NNGP, NTK
from anchornet.training.methods.latent.spline import Spline

__all__ = ["NNGP", "NTK", "Linear", "Spline"]
