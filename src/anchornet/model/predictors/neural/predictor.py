"""What the posteriors of all methods with finite networks share."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from anchornet.features.rows import Rows
from anchornet.model.latent import LatentGaussian
from anchornet.model.predictor import Estimates, PlainNetwork, Predictor, References
from anchornet.model.predictors.joint_error import JointError
from anchornet.model.predictors.neural.anchored import Anchored, Architecture
from anchornet.model.predictors.neural.networks import Networks, member_at
from anchornet.model.predictors.neural.sampling_error import SamplingError
from anchornet.runtime import Stream, generator

PROJECTED = 1_000  # b is projected off at most this many inputs


@dataclass(frozen=True, eq=False)
class Centring:
    """Each member's mean z over all rows, and the regression of its b on 1 and x.

    Moving them into the references and W changes no prediction, so the model's constraints hold exactly at no cost.
    """

    population: Tensor  # (members, q)
    projection: Tensor  # (members, 1 + inputs, q)


def projected_on(function: Anchored, x: Tensor) -> Tensor:
    columns = function.seen[:PROJECTED] if function.has_b and function.has_w else []
    return torch.cat([x.new_ones(len(x), 1), x[:, columns]], 1).double()


@dataclass(frozen=True, kw_only=True, eq=False)
class NetworkPredictor(Predictor):
    """A mixture of networks. Predictions are in float64, so that they do not depend on the batching."""

    architecture: Architecture
    networks: Networks
    centring: Centring
    sampling_error: SamplingError | None  # what the networks' disagreement does not show
    joint_error: JointError | None = None  # with several factors, unless the members draw their references

    @property
    @abstractmethod
    def shares(self) -> Tensor:
        """Each member's weight in the mixture."""

    @cached_property
    def members(self) -> Networks:
        """The networks as they predict."""
        return self.networks.apply(Tensor.double)

    @cached_property
    def error(self) -> SamplingError | None:
        """The sampling error as it is drawn."""
        return self.sampling_error

    @cached_property
    def function(self) -> Anchored:
        return Anchored(self.problem, self.architecture)

    @property
    def plain_network(self) -> PlainNetwork:
        additions = "the input scales, ramps, sines and linear path that the fit adds" if self.function.stretch else ""
        return PlainNetwork(self.architecture.network, finite=True, additions=additions)

    def inputs(self, batch: Rows) -> Rows:
        """With x as the function takes it."""
        return batch

    def of_members(self, batch: Rows, chosen: Tensor | None = None) -> LatentGaussian:
        """z from all the members or of the `chosen` ones, without the sampling error."""
        if chosen is None:
            mean, loading = self.members.at(self.function, batch)
            return LatentGaussian(self.shares, mean, None, loading)
        used, position = chosen.unique(return_inverse=True)  # there may be many more members than are asked for
        mean, loading = self.members.apply(lambda tensor: tensor[used]).at(self.function, batch)
        return evenly(LatentGaussian(self.shares[used], mean, None, loading), position)

    def latent(self, batch: Rows) -> LatentGaussian:
        latent = self.of_members(batch)
        if self.joint_error:
            latent = self.joint_error.latent(latent, batch.group)
        if self.error is None:
            return latent
        return latent.widened(torch.cat([factor @ factor.mT for factor in self.error.factors(batch)])[None])

    def paths(self, batch: Rows, count: int, seed: int) -> LatentGaussian:
        random = generator(seed, Stream.PATHS)
        places = torch.randperm(count, generator=random) + torch.rand(1, generator=random, dtype=torch.float32)
        latent = self.of_members(batch, member_at(self.shares, (places / count).double()))
        if self.joint_error:
            latent = self.joint_error.paths(latent, batch.group, seed)
        if self.error is None:
            return latent
        moves = torch.randn(count, self.error.terms, generator=random, dtype=torch.float64)
        return latent._replace(mean=latent.mean + torch.einsum("nqt,ct->cnq", self.error.factor(batch), moves))

    def loosened(self, groups: Tensor) -> Self:
        return replace(self, joint_error=self.joint_error and self.joint_error.loosened())

    def components(self, batch: Rows) -> dict[str, Tensor]:
        """The constant in b belongs to the reference, and the part of b that is linear in x to W."""
        members, projection, batch = self.members, self.centring.projection, self.inputs(batch)
        outputs, population = members.outputs(self.function, batch.x), self.centring.population[:, None]
        deviation = modulated = torch.zeros_like(outputs.a)
        if batch.group is not None:
            deviation = members.reference(batch.group)[0]
            modulated = members.over_reference(outputs.modulated, batch.group)[0]
        constant, linear = projection[:, :1], projected_on(self.function, batch.x)[:, 1:] @ projection[:, 1:]
        b = torch.zeros_like(outputs.a) if outputs.b is None else outputs.b
        found = {
            "reference": population + (1 + constant) * deviation,
            "additive": outputs.z() - population,
            "multiplicative": (b - constant - linear) * deviation,
            "modulated": modulated + linear * deviation,
        }
        return {name: torch.tensordot(self.shares, value.double(), 1) for name, value in found.items()}

    def references(self) -> References:
        """Each tensor here has the population first, and then the groups."""
        shares, members, error = self.shares, self.members, self.sampling_error
        gain, population = 1 + self.centring.projection[:, :1], self.centring.population[:, None]
        values = torch.cat([population, population + gain * members.mean], 1)
        within = torch.cat([torch.zeros_like(population), gain.square() * members.root.square().sum(-1)], 1)
        mean = torch.tensordot(shares, values, 1)
        variance = torch.tensordot(shares, within + (values - mean).square(), 1)
        if error is not None:
            variance += torch.cat([error.root[:1], error.root[:1] - error.coupling]).square().sum(-1)
        if self.joint_error:
            variance[1:] += self.joint_error.variances
        spread = torch.tensordot(shares, (gain * members.spread).square(), 1).sqrt()
        return References(mean[0], variance[0].sqrt(), spread, mean[1:], variance[1:].sqrt())

    def coefficients(self, output: int, contrasts: Tensor) -> Estimates:
        if self.architecture.network.depth:
            return super().coefficients(output, contrasts)
        inputs = self.problem.inputs
        z = self.members.outputs(self.function, torch.eye(inputs + 1, inputs)).z()[..., output]
        each = contrasts @ torch.column_stack([z[:, -1], z[:, :-1] - z[:, -1:]]).T
        variance = (each - (each @ self.shares)[:, None]).square() @ self.shares
        if self.sampling_error is not None:
            root = self.sampling_error.root[:, output]
            variance += (contrasts[:, : len(root)] @ root).square().sum(1)
        return Estimates(each @ self.shares, variance.sqrt(), torch.full_like(variance, torch.nan))


def evenly(latent: LatentGaussian, chosen: Tensor) -> LatentGaussian:
    """These members of a mixture, each with the same weight."""
    weights = torch.full((len(chosen),), 1 / len(chosen), dtype=torch.float64)
    return LatentGaussian(
        weights, latent.mean[chosen], latent.covariance, None if latent.loading is None else latent.loading[chosen]
    )
