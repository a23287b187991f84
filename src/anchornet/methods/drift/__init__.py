"""References that move in time, beside any method's fit.

A `Process` says how, and a `Track` filters the series that follow it. A `Timeline` has a track for the population and
one for each factor's groups, which `scoring` makes of a fit's residuals. `fit_in_time` makes the fit and its
timeline, and `Drifting` predicts with the two.
"""

from anchornet.methods.drift.fields import Drifting
from anchornet.methods.drift.fitting import fit_in_time
from anchornet.methods.drift.residuals import Static
from anchornet.methods.drift.scoring import Adding
from anchornet.methods.drift.timeline import Timeline

__all__ = ["Adding", "Drifting", "Static", "Timeline", "fit_in_time"]
