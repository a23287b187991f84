"""The references, solved for given everything that the groups share. Leading dimensions are members."""

from typing import NamedTuple

from torch import Tensor

from anchornet.training.references.precision import Precision


class Elimination(NamedTuple):
    """When the shared terms move by e, a group's reference moves by -coupling @ e."""

    coupling: Tensor  # (..., groups, q, terms)
    absorbed: Tensor  # (..., terms, terms): the information about the shared terms that the references take away

    @classmethod
    def of(cls, precision: Precision, cross: Tensor) -> "Elimination":
        """`cross` is the information between each reference and the shared terms: (..., groups, q, terms)."""
        coupling = precision.solve(cross)
        absorbed = cross.flatten(-3, -2).mT @ coupling.flatten(-3, -2)
        return cls(coupling, (absorbed + absorbed.mT) / 2)  # an iterative solve leaves it not quite symmetric
