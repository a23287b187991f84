"""The default method's posterior: calibrated members, and the sampling error that they share."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.latent import LatentGaussian
from anchornet.model.predictors.ensemble.calibration import Calibration
from anchornet.model.predictors.ensemble.level_effects import LevelEffects
from anchornet.model.predictors.ensemble.residualised import Residualised
from anchornet.model.predictors.ensemble.time_input import with_time_input
from anchornet.model.predictors.ensemble.unseen_groups import UnseenGroups
from anchornet.model.predictors.ensemble.within import Within
from anchornet.model.predictors.neural.networks import Networks
from anchornet.model.predictors.neural.predictor import NetworkPredictor, evenly
from anchornet.model.predictors.neural.sampling_error import SamplingError
from anchornet.model.problem import UNSTORED
from anchornet.runtime import Stream, derive_seed


@dataclass(frozen=True, kw_only=True, eq=False)
class Ensemble(NetworkPredictor):
    sampling_error: SamplingError
    calibration: Calibration
    correction: Tensor  # (members, terms): the e of the sampling error that undoes each member's shrinkage
    loosening: Tensor | None = None  # (terms, terms): times the sampling error, gives the one for effects
    # Whether those two are applied.
    corrected: bool = field(default=False, metadata=UNSTORED)
    level_effects: LevelEffects | None = None
    residualised: Residualised | None = None  # in a wide table, in place of the loosening and the correction
    within: Within | None = None
    within_error: SamplingError | None = None  # with pooled levels, the loosening and the correction are of this one
    unseen_groups: UnseenGroups | None = None
    given: Tensor | None = None  # the groups whose own rows place them, so that `unseen_groups` must not
    # Whether the networks run in float32.
    single: bool = field(default=False, metadata=UNSTORED)

    @property
    def shares(self) -> Tensor:
        return self.calibration.shares

    @cached_property
    def members(self) -> Networks:
        return self.calibration.networks(self.networks.apply(Tensor.float if self.single else Tensor.double))

    def quick(self) -> Self:
        return replace(self, single=True) if self.networks.is_fused(self.function) else self

    def inputs(self, batch: Rows) -> Rows:
        return with_time_input(self.level_effects.filled(batch, self.problem.inputs) if self.level_effects else batch)

    def paths(self, batch: Rows, count: int, seed: int) -> LatentGaussian:
        within = self.within if self.corrected else None
        latent = super().paths(within.centred(batch) if within else batch, count, seed)
        centres = latent.mean[..., : self.problem.family.leading]
        if within and batch.focus is not None:
            centres += within.draws(batch, count, derive_seed(seed, Stream.LEVEL_EFFECTS))
        if self.residualised and self.corrected:
            latent.mean.add_(self.residualised.draws(self.problem, batch, count, seed))
        return latent

    def of_members(self, batch: Rows, chosen: Tensor | None = None) -> LatentGaussian:
        mean, loading = self.members.at(self.function, self.inputs(batch))
        mean, loading = mean.double(), None if loading is None else loading.double()
        latent = self.calibration.latent(mean, loading)
        if self.unseen_groups:
            latent = self.unseen_groups.latent(latent, batch, self._new(batch))
        if self.corrected:  # the rescaled disagreement suits single rows, so averages over rows leave it out
            undone = torch.einsum("nqt,mt->mnq", self.sampling_error.factor(batch), self.correction)
            if self.residualised:
                undone += self.residualised.shifts(self.problem, batch)
            latent = latent._replace(mean=mean + undone)
        return latent if chosen is None else evenly(latent, chosen)

    def components(self, batch: Rows) -> dict[str, Tensor]:
        found = super().components(batch)
        if self.unseen_groups and (new := self._new(batch)).any():
            loading = self.members.at(self.function, self.inputs(batch))[1]
            assert loading is not None
            found["reference"] += torch.tensordot(
                self.shares, self.unseen_groups.shift(loading.double(), batch, new), 1
            )
        return found

    def loosened(self, groups: Tensor) -> Self:
        return replace(super().loosened(groups), given=groups)

    def _new(self, batch: Rows) -> Tensor:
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
        return replace(
            self, corrected=True, unseen_groups=None, sampling_error=self.within_error or self.sampling_error
        )
