"""The stage that makes the predicted total of the training rows their actual one, as a GLM's is."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.model import Model, Prediction, Query, Stage


@dataclass(frozen=True, eq=False)
class Balance(Stage):
    title: ClassVar[str] = "balance of totals"

    shift: Tensor  # (q,): added to z

    def apply(self, before: Model, rows: Rows, query: Query) -> Prediction:
        found = before.run(rows, query)
        return found._replace(latent=found.latent.moved(self.shift))

    @property
    def level(self) -> Tensor:
        return self.shift
