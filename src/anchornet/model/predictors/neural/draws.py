"""Draws of the weights as a predictor."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from anchornet.model.predictors.joint_error import JointError
from anchornet.model.predictors.neural.networks import Networks
from anchornet.model.predictors.neural.predictor import NetworkPredictor


@dataclass(frozen=True, kw_only=True, eq=False)
class Draws(NetworkPredictor):
    sampled_references: bool  # whether each draw fixes the references too, or keeps a Gaussian for them

    @cached_property
    def shares(self) -> Tensor:
        return equal_shares(self.networks)

    def loosened(self, groups: Tensor) -> Self:
        groups = groups[groups < self.problem.groups]
        if not self.sampled_references or not len(groups):
            return self
        mean = self.members.mean.clone()
        mean[:, groups] = mean[:, groups].mean(0)
        errors = (self.members.mean - mean).movedim(0, -1) / math.sqrt(len(mean) - 1)
        errors = errors + (self.joint_error.root if self.joint_error else 0.0)  # of groups that were loosened before
        joint = JointError.of(self.problem.factors, errors)
        return replace(self, networks=replace(self.networks, mean=mean), joint_error=joint and joint.loosened())


def equal_shares(networks: Networks) -> Tensor:
    return torch.full((len(networks),), 1 / len(networks), dtype=torch.float64)
