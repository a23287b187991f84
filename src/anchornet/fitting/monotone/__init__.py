"""`monotone=`: predicted means that never fall, or never rise, along some columns. docs/constraints.md has the method.

A `Ladder` holds one column's rungs. `Constraint` sets a row on each rung, puts its means there in order and reads off
the mean that the row is to have. `Constrained` then moves any posterior's fields to that mean.
"""

from anchornet.fitting.monotone.constraint import Constrained, Constraint
from anchornet.fitting.monotone.learning import check_columns, learn
from anchornet.fitting.monotone.means import Means

__all__ = ["Constrained", "Constraint", "Means", "check_columns", "learn"]
