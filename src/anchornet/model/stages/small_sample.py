"""The stage for a table so small that its noise could have been fitted far too closely by chance."""

from dataclasses import dataclass
from typing import ClassVar

from anchornet.features.rows import Rows
from anchornet.model.model import Model, Prediction, Query, Stage

LARGEST = 10.0  # a variance that no fit reaches


@dataclass(frozen=True, eq=False)
class SmallSample(Stage):
    title: ClassVar[str] = "widening for a small table"

    variance: float  # that the first entry of each row's z gains

    def __post_init__(self) -> None:
        if not 0 <= self.variance <= LARGEST:
            raise ValueError("its margins for a small table make no sense")

    def apply(self, before: Model, rows: Rows, query: Query) -> Prediction:
        found = before.run(rows, query)
        covariance = found.latent.row_covariance.clone()
        covariance[..., 0, 0] += self.variance
        return found._replace(latent=found.latent._replace(covariance=covariance))

    def for_effects(self) -> None:
        return None
