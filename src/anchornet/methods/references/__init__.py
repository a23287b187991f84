"""Inference about the groups' references, for every method.

Rows give each group a score, and each combination of groups an information (`statistics`). With the prior
Normal(0, s^2) those make the references' `precision`. One factor's groups are solved for one at a time, and several
factors through their `links`. The references can then be taken out of a fit (`elimination`), and s estimated from
them (`spread`). What a fit keeps of the dependence between factors is a `joint` error.
"""

from anchornet.methods.references.elimination import Elimination
from anchornet.methods.references.joint import JointError
from anchornet.methods.references.precision import Precision, conditional_root, times
from anchornet.methods.references.spread import determined, mackay
from anchornet.methods.references.statistics import Cells, add_by_group, at_rows, by_factor, by_group, for_groups

__all__ = [
    "Cells",
    "Elimination",
    "JointError",
    "Precision",
    "add_by_group",
    "at_rows",
    "by_factor",
    "by_group",
    "conditional_root",
    "determined",
    "for_groups",
    "mackay",
    "times",
]
