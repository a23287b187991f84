"""The default method's posterior: calibrated members, and the sampling error that they share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.contract import Field
from anchornet.methods.erm.calibration import Calibration
from anchornet.methods.neural.networks import Networks
from anchornet.methods.neural.posterior import NetworkPosterior, evenly
from anchornet.methods.neural.sampling_error import SamplingError


@dataclass(frozen=True, kw_only=True, eq=False)
class Ensemble(NetworkPosterior):
    sampling_error: SamplingError
    calibration: Calibration
    correction: Tensor  # (members, terms): the e of the sampling error that undoes each member's shrinkage
    loosening: Tensor | None = None  # (terms, terms): times the sampling error, gives the one for effects
    corrected: bool = False  # whether those two are applied

    @property
    def shares(self) -> Tensor:
        return self.calibration.shares

    @cached_property
    def members(self) -> Networks:
        return self.calibration.networks(self.networks.apply(Tensor.double))

    def of_members(self, batch: Batch, chosen: Tensor | None = None) -> Field:
        mean, loading = self.members.at(self.function, batch)
        field = self.calibration.field(mean, loading)
        if self.corrected:  # the rescaled disagreement suits single rows, so averages over rows leave it out
            undone = torch.einsum("nqt,mt->mnq", self.sampling_error.factor(batch), self.correction)
            field = field._replace(mean=mean + undone)
        return field if chosen is None else evenly(field, chosen)

    @cached_property
    def error(self) -> SamplingError:
        if self.corrected and self.loosening is not None:
            return self.sampling_error.times(self.loosening)
        return self.sampling_error

    def debiased(self) -> Self:
        return replace(self, corrected=True)
