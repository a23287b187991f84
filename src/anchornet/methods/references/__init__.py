"""Inference about the groups' references, for every method.

Rows give each group a score and an information about its reference (`statistics`). With the prior Normal(0, s^2) the
references can be solved for one group at a time (`elimination`), and s estimated from them (`spread`).
"""

from anchornet.methods.references.elimination import Elimination, conditional_root, times
from anchornet.methods.references.spread import determined, mackay
from anchornet.methods.references.statistics import add_by_group, by_group

__all__ = ["Elimination", "add_by_group", "by_group", "conditional_root", "determined", "mackay", "times"]
