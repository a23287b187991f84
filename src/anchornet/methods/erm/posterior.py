"""The default method's posterior: calibrated members, and the sampling error that they share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from anchornet.data.batches import Batch
from anchornet.methods.contract import Field
from anchornet.methods.erm.calibration import Calibration
from anchornet.methods.erm.era import with_era
from anchornet.methods.erm.level_effects import LevelEffects
from anchornet.methods.erm.newcomers import Newcomers
from anchornet.methods.erm.within import Within
from anchornet.methods.neural.networks import Networks
from anchornet.methods.neural.posterior import NetworkPosterior, evenly
from anchornet.methods.neural.sampling_error import SamplingError
from anchornet.runtime import Stream, derive_seed


@dataclass(frozen=True, kw_only=True, eq=False)
class Ensemble(NetworkPosterior):
    sampling_error: SamplingError
    calibration: Calibration
    correction: Tensor  # (members, terms): the e of the sampling error that undoes each member's shrinkage
    loosening: Tensor | None = None  # (terms, terms): times the sampling error, gives the one for effects
    corrected: bool = False  # whether those two are applied
    level_effects: LevelEffects | None = None
    within: Within | None = None
    within_error: SamplingError | None = None  # with pooled levels, the loosening and the correction are of this one
    newcomers: Newcomers | None = None
    given: Tensor | None = None  # groups whose own rows are about to place them, so that `newcomers` must not
    single: bool = False  # whether the networks run in float32

    @property
    def shares(self) -> Tensor:
        return self.calibration.shares

    @cached_property
    def members(self) -> Networks:
        return self.calibration.networks(self.networks.apply(Tensor.float if self.single else Tensor.double))

    def quick(self) -> Self:
        return replace(self, single=True) if self.networks.is_fused(self.function) else self

    def inputs(self, batch: Batch) -> Batch:
        return with_era(self.level_effects.filled(batch, self.problem.inputs) if self.level_effects else batch)

    def paths(self, batch: Batch, count: int, seed: int) -> Field:
        if not (self.corrected and self.within):
            return super().paths(batch, count, seed)
        field = super().paths(self.within.centred(batch), count, seed)
        if batch.focus is not None:
            shifts = self.within.draws(batch, count, derive_seed(seed, Stream.LEVEL_EFFECTS))
            field.mean[..., : shifts.shape[-1]] += shifts
        return field

    def of_members(self, batch: Batch, chosen: Tensor | None = None) -> Field:
        mean, loading = self.members.at(self.function, self.inputs(batch))
        mean, loading = mean.double(), None if loading is None else loading.double()
        field = self.calibration.field(mean, loading)
        if self.newcomers:
            field = self.newcomers.field(field, batch, self._new(batch))
        if self.corrected:  # the rescaled disagreement suits single rows, so averages over rows leave it out
            undone = torch.einsum("nqt,mt->mnq", self.sampling_error.factor(batch), self.correction)
            field = field._replace(mean=mean + undone)
        return field if chosen is None else evenly(field, chosen)

    def components(self, batch: Batch) -> dict[str, Tensor]:
        found = super().components(batch)
        if self.newcomers and (new := self._new(batch)).any():
            loading = self.members.at(self.function, self.inputs(batch))[1]
            assert loading is not None
            found["reference"] += torch.tensordot(self.shares, self.newcomers.shift(loading.double(), batch, new), 1)
        return found

    def loosened(self, groups: Tensor) -> Self:
        return replace(super().loosened(groups), given=groups)

    def _new(self, batch: Batch) -> Tensor:
        assert batch.group is not None
        unseen = batch.group >= self.problem.groups
        return unseen if self.given is None else unseen & ~torch.isin(batch.group, self.given)

    @cached_property
    def error(self) -> SamplingError:
        if self.corrected and self.loosening is not None:
            return self.sampling_error.times(self.loosening)
        return self.sampling_error

    def debiased(self) -> Self:
        """Effects are those within groups, also within new ones."""
        return replace(self, corrected=True, newcomers=None, sampling_error=self.within_error or self.sampling_error)
